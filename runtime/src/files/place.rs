//! Where a path leads.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// What is at the end of a path's links.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A regular file, or nothing yet.
    Regular(PathBuf),
    /// This process's standard output, as `/dev/stdout` names it.
    Stdout,
    /// Its standard error.
    Stderr,
    /// A FIFO, a device, a folder or an open descriptor.
    Other(PathBuf),
}

impl Place {
    /// Follows the links of `path`, also one to a file that is not there yet.
    pub fn of(path: &Path) -> Self {
        let mut path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        for _ in 0..MAX_LINKS {
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { break };
            let folder = real_folder(folder);
            if folder.starts_with("/proc") {
                let is_own = folder == real_folder(Path::new("/proc/self/fd"));
                return match name.to_str() {
                    Some("1") if is_own => Self::Stdout,
                    Some("2") if is_own => Self::Stderr,
                    _ => Self::Other(path),
                };
            }
            path = folder.join(name);
            let Ok(target) = path.read_link() else { break };
            path = folder.join(target);
        }
        match path.metadata() {
            Ok(found) if found.is_file() => Self::Regular(path),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::Regular(path),
            _ => Self::Other(path),
        }
    }

    /// A path that leads there.
    pub fn path(&self) -> &Path {
        match self {
            Self::Regular(path) | Self::Other(path) => path,
            Self::Stdout => Path::new("/proc/self/fd/1"),
            Self::Stderr => Path::new("/proc/self/fd/2"),
        }
    }
}

/// Resolves as much of the folder's path as exists.
fn real_folder(folder: &Path) -> PathBuf {
    folder.canonicalize().unwrap_or_else(|_| match folder.parent().zip(folder.file_name()) {
        Some((parent, name)) => real_folder(parent).join(name),
        None => folder.to_owned(),
    })
}
