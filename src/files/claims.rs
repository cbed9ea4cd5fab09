//! The files that this command reads and writes, so that no output lands on another of them.
//!
//! Each is noted here before it is used. Of two that clash, the later one is refused.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::ensure;
use qemu_glue::guest::GuestOptions;
use runtime::files::Place;

static CLAIMS: LazyLock<Mutex<Claims>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Claims {
    inputs: HashSet<Identity>,
    outputs: Vec<Output>,
}

/// Where a file is, and its device and inode if it exists.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    place: Place,
    inode: Option<(u64, u64)>,
}

impl Identity {
    fn of(path: &Path) -> Self {
        let inode = |found: Metadata| (found.dev(), found.ino());
        Self { place: Place::of(path), inode: path.metadata().ok().map(inode) }
    }

    fn is(&self, other: &Self) -> bool {
        self.place == other.place || self.inode.is_some() && self.inode == other.inode
    }
}

/// Which of a folder's names are an output's.
type Names = fn(&str) -> bool;

/// A file that is written, or a folder in which some names are.
pub struct Output {
    path: PathBuf,
    /// Those that exist so far, in a folder.
    files: Vec<Identity>,
    folder: Option<(PathBuf, Names)>,
}

impl Output {
    pub fn file(path: &Path) -> Self {
        // /dev/null and a terminal keep nothing that could be lost.
        let is_device = path.metadata().is_ok_and(|found| found.file_type().is_char_device());
        let files = Vec::from_iter((!is_device).then(|| Identity::of(path)));
        Self { path: path.to_owned(), files, folder: None }
    }

    pub fn folder(path: &Path, names: Names) -> Self {
        let entries = path.read_dir().into_iter().flatten().flatten();
        let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(names));
        let files = entries.flat_map(|entry| Self::file(&entry.path()).files).collect();
        let real = path.canonicalize().unwrap_or_else(|_| Place::of(path).path().to_owned());
        Self { path: path.to_owned(), files, folder: Some((real, names)) }
    }

    /// The consoles of `--logs`.
    pub fn logs(folder: &Path) -> Self {
        Self::folder(folder, |name| {
            let number = name.strip_prefix("node").and_then(|rest| rest.strip_suffix(".log"));
            number.is_some_and(|number| number.parse::<u8>().is_ok())
        })
    }

    fn covers(&self, file: &Identity) -> bool {
        let path = file.place.path();
        let is_named = |(folder, names): &(PathBuf, Names)| {
            let name = path.file_name().and_then(|name| name.to_str());
            path == folder || path.parent() == Some(folder.as_path()) && name.is_some_and(names)
        };
        self.files.iter().any(|own| own.is(file)) || self.folder.as_ref().is_some_and(is_named)
    }

    /// Fails if writing it would destroy `input`.
    pub fn spare(&self, input: &Path) -> anyhow::Result<()> {
        ensure!(!self.covers(&Identity::of(input)), is_an_input(input));
        Ok(())
    }

    /// Fails if writing it would destroy an input that has been noted.
    pub fn spare_inputs(&self) -> anyhow::Result<()> {
        let claims = lock();
        let Some(input) = claims.inputs.iter().find(|input| self.covers(input)) else {
            return Ok(());
        };
        let path = if self.folder.is_some() { input.place.path() } else { &self.path };
        anyhow::bail!(is_an_input(path))
    }

    /// Fails if writing it would destroy an input or another output.
    pub fn check(&self) -> anyhow::Result<()> {
        self.spare_inputs()?;
        let name = self.path.display();
        let hits = |one: &Self, other: &Self| one.files.iter().any(|file| other.covers(file));
        for other in &lock().outputs {
            let other_name = other.path.display();
            ensure!(
                !hits(self, other) && !hits(other, self),
                "the outputs {other_name} and {name} would overwrite each other"
            );
        }
        let standard = [Place::Stdout, Place::Stderr].map(|place| Identity::of(place.path()));
        let mut named = self.files.iter().filter(|file| matches!(file.place, Place::Regular(_)));
        ensure!(
            !named.any(|file| standard.iter().any(|stream| stream.is(file))),
            "standard output or error goes to {name} too: not overwriting it"
        );
        Ok(())
    }

    /// Checks it, and keeps later inputs and outputs off it.
    pub fn claim(self) -> anyhow::Result<()> {
        self.check()?;
        lock().outputs.push(self);
        Ok(())
    }
}

/// Notes a file that is read, also if it fails because an output would destroy that file.
pub fn input(path: &Path) -> anyhow::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let mut claims = lock();
    claims.inputs.insert(Identity::of(path));
    claims.outputs.iter().try_for_each(|output| output.spare(path))
}

/// Notes what guests boot from, and claims their consoles' logs.
pub fn guest_files(options: &GuestOptions) -> anyhow::Result<()> {
    scenarios::guest_inputs(options).iter().try_for_each(|file| input(file))?;
    options.logs.iter().try_for_each(|folder| Output::logs(folder).claim())
}

fn is_an_input(path: &Path) -> String {
    format!("{} is an input: not overwriting it", path.display())
}

fn lock() -> MutexGuard<'static, Claims> {
    CLAIMS.lock().unwrap_or_else(PoisonError::into_inner)
}
