//! Scripts, and finding them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ib_protocol::text::{decode, printable};
use regex_lite::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::value::unknown;

const MAX_SCRIPT: usize = 4 << 20;
const EXTENSION: &str = "rhai";
/// The name for all of the library.
const WHOLE_LIBRARY: &str = "library";

/// Why there is no script to run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

/// A scenario's text, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    name: String,
    text: String,
    path: Option<PathBuf>,
}

impl Script {
    /// A script that is in no file. Its paths start at the current folder.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), path: None }
    }

    /// The same script, as if it had been read from that file.
    pub fn with_path(self, path: Option<PathBuf>) -> Self {
        Self { path, ..self }
    }

    /// Reads a file, in UTF-8 or UTF-16 and with any line ends.
    pub fn open(path: &Path) -> Result<Self, ScriptError> {
        let bytes = read_file(path, MAX_SCRIPT).map_err(|error| refusal(path, error))?;
        let mut text = decode(&bytes);
        if text.starts_with("#!") {
            text.replace_range(..2, "//");
        }
        Ok(Self { name: path.display().to_string(), text, path: Some(path.to_owned()) })
    }

    /// The scripts that a command line's word stands for: a file, the `.rhai` files in and below a
    /// folder, or else a scenario or group of the [`library`], or `library` for all of it.
    pub fn find(target: &Path) -> Result<Vec<Self>, ScriptError> {
        if target.is_dir() {
            let files = list_scripts(target)?;
            if files.is_empty() {
                return Err(refusal(target, "the folder has no .rhai file"));
            }
            return files.iter().map(|file| Self::open(file)).collect();
        }
        let word = target.to_string_lossy();
        if target.symlink_metadata().is_ok() || word.contains('.') || target.is_absolute() {
            return Ok(vec![Self::open(target)?]);
        }
        let names = |script: &Self| {
            let parts = script.name.split('/').chain([&script.name, WHOLE_LIBRARY]);
            parts.map(str::to_owned).collect::<Vec<_>>()
        };
        let found: Vec<_> =
            library().filter(|s| names(s).iter().any(|name| *name == word)).collect();
        if found.is_empty() {
            let known = library().flat_map(|script| names(&script));
            return Err(ScriptError(printable(&unknown("file or scenario", &word, known).message)));
        }
        Ok(found)
    }

    /// Its path as it was given, or its name in the library.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The script itself.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its file, if it is in one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The first sentence of the comment that it starts with.
    pub fn summary(&self) -> String {
        let lines = self.text.trim_start().lines().map_while(|line| line.trim().strip_prefix("//"));
        let comment = lines.map(str::trim).take_while(|line| !line.is_empty()).collect::<Vec<_>>();
        let comment = comment.join(" ");
        comment.split_inclusive(". ").next().unwrap_or_default().trim().to_owned()
    }

    /// The files that its text names for loading, whether or not a run gets that far.
    pub fn named_files(&self) -> impl Iterator<Item = PathBuf> {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            let field = r#"\b(?:topology|partitions|profile|kernel|image)"?\s*:\s*["`]([^"`\n]+)"#;
            Regex::new(field).expect("the expression is valid")
        });
        FIELD.captures_iter(self.text()).map(|found| self.folder().join(&found[1]))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path().and_then(Path::parent).unwrap_or(Path::new(""))
    }
}

const LIBRARY: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

/// The scenarios that ship with hcasim, under names such as `quick/path-migration`.
pub fn library() -> impl Iterator<Item = Script> {
    LIBRARY.iter().map(|&(name, text)| Script::new(name, text))
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> ScriptError {
    ScriptError(format!("{}: {cause}", printable(&path.to_string_lossy())))
}

/// Each folder is searched once, and under its own name if it has one below `top`.
fn list_scripts(top: &Path) -> Result<Vec<PathBuf>, ScriptError> {
    let (real_top, mut seen) = (top.canonicalize().map_err(|it| refusal(top, it))?, HashSet::new());
    // Editors leave hidden files.
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let is_wanted = |entry: &DirEntry| {
        let real = entry.path().canonicalize().unwrap_or_default();
        let has_own_name = real.strip_prefix(&real_top).is_ok_and(|it| !it.iter().any(is_hidden));
        let is_detour = entry.path_is_symlink() && (has_own_name || real_top.starts_with(&real));
        !is_hidden(entry.file_name())
            && (entry.file_type().is_file() || !is_detour && seen.insert(real))
    };
    let walk = WalkDir::new(top).min_depth(1).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_wanted) {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            Err(error) => match (error.path().unwrap_or(top), error.io_error()) {
                (path, Some(cause)) if path.is_dir() => return Err(refusal(path, cause)),
                // A loop, or a link to nothing.
                (path, _) => path.to_owned(),
            },
        };
        let is_script = path.extension().is_some_and(|it| it.eq_ignore_ascii_case(EXTENSION));
        if is_script && !path.is_dir() && !path.file_name().is_some_and(is_hidden) {
            files.push(path);
        }
    }
    Ok(files)
}

/// Reads a regular file. A pipe or a terminal could keep a run waiting for ever.
pub(crate) fn read_file(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    crate::inputs::announce(path).map_err(io::Error::other)?;
    let mut bytes = Vec::new();
    if File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}
