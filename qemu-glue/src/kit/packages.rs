//! The user's own packages, and the list that remembers them.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::{KitError, Result, at};

const DEB_MAGIC: &[u8; 21] = b"!<arch>\ndebian-binary";

/// Software to add to the kit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Package {
    /// A Debian package as apt names it: `gdb`, `gdb=16.3-1` or `gdb/trixie-backports`.
    Named(String),
    /// A `.deb` file.
    File(PathBuf),
}

impl Package {
    /// Reads `NAME` or `FILE.deb`.
    pub fn parse(text: &str) -> Result<Self> {
        if text.ends_with(".deb") {
            let path = Path::new(text);
            let mut magic = [0; DEB_MAGIC.len()];
            let read = fs::File::open(path).map_err(at(path))?.read_exact(&mut magic);
            if read.is_err() || magic != *DEB_MAGIC {
                return Err(KitError::BadPackage(format!("{text} is not a Debian package file")));
            }
            return Ok(Self::File(path.to_owned()));
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || "+-.=/:~".contains(c);
        // To apt, a hyphen at the end means "remove".
        let has_plain_ends = text.starts_with(char::is_alphanumeric) && !text.ends_with('-');
        if has_plain_ends && text.chars().all(allowed) {
            return Ok(Self::Named(text.to_owned()));
        }
        Err(KitError::BadPackage(format!(
            "{text:?} is neither the name of a Debian package nor a file that ends in .deb"
        )))
    }

    /// What the package is called, without its version: of two with one name the later counts.
    fn name(&self) -> String {
        let (text, separators) = match self {
            Self::Named(text) => (text.into(), ['=', '/']),
            Self::File(path) => (path.file_stem().unwrap_or_default().to_string_lossy(), ['_'; 2]),
        };
        text.split(separators).next().unwrap_or_default().to_owned()
    }
}

/// `packages.txt`, one package a line, and copies of the files in `debs/`.
pub(super) struct PackageList {
    list: PathBuf,
    copies: PathBuf,
}

impl PackageList {
    pub fn in_folder(folder: &Path) -> Self {
        Self { list: folder.join("packages.txt"), copies: folder.join("debs") }
    }

    pub fn read(&self) -> Result<Vec<Package>> {
        let text = match fs::read_to_string(&self.list) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.map_err(at(&self.list))?,
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let package = |line: &str| match line.ends_with(".deb") {
            true => Ok(Package::File(self.copies.join(line))),
            false => Package::parse(line)
                .map_err(|error| KitError::BadPackage(format!("{}: {error}", self.list.display()))),
        };
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(package).collect()
    }

    /// Adds to `packages`. A file is copied, under a name that tells its content, so that a later
    /// rebuild does not depend on the original.
    pub fn add(&self, packages: &mut Vec<Package>, package: &Package) -> Result<()> {
        let kept = match package {
            Package::Named(_) => package.clone(),
            Package::File(path) => {
                let content = fs::read(path).map_err(at(path))?;
                let plain = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
                let name = package.name().replace(|c| !plain(c), "-");
                let copy = self.copies.join(format!("{name}_{}.deb", crate::kit::digest(&content)));
                fs::create_dir_all(&self.copies).map_err(at(&self.copies))?;
                replace_file(&copy, &content)?;
                Package::File(copy)
            }
        };
        packages.retain(|other| other.name() != kept.name());
        packages.push(kept);
        packages.sort();
        Ok(())
    }

    pub fn write(&self, packages: &[Package]) -> Result<()> {
        let text: String = packages.iter().map(|package| line(package) + "\n").collect();
        replace_file(&self.list, text.as_bytes())?;
        for copy in fs::read_dir(&self.copies).into_iter().flatten().flatten() {
            if !packages.contains(&Package::File(copy.path())) {
                fs::remove_file(copy.path()).map_err(at(&copy.path()))?;
            }
        }
        Ok(())
    }
}

/// How a package stands in the list.
pub(super) fn line(package: &Package) -> String {
    match package {
        Package::Named(name) => name.clone(),
        Package::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    }
}

fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let partial = path.with_extension("partial");
    fs::write(&partial, content).and_then(|()| fs::rename(&partial, path)).map_err(at(path))
}
