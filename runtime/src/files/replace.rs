//! Replacing a regular file in one step.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

pub(super) fn check_access(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// Who may read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readers {
    /// As with the file that it replaces, or as the umask says.
    Usual,
    Owner,
}

impl Readers {
    fn mode(self) -> u32 {
        if self == Self::Owner { 0o600 } else { 0o666 }
    }

    /// Empties a file that cannot be replaced.
    fn reuse(self, path: &Path) -> io::Result<File> {
        if self == Self::Owner {
            std::fs::set_permissions(path, Permissions::from_mode(self.mode()))?;
        }
        File::create(path)
    }
}

/// Returns the new file, open at its end.
pub(super) fn replace(
    path: &Path,
    readers: Readers,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let Some(mut new) = aside(path, readers)? else {
        let mut file = readers.reuse(path)?;
        return fill(&mut file).map(|()| file);
    };
    fill(new.as_file_mut())?;
    if let Ok(old) = path.metadata() {
        if readers == Readers::Usual {
            // Only root can give a file away, and not every file system has modes.
            let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
            let _ = new.as_file().set_permissions(old.permissions());
        }
        // NFS tells of a full disk only now.
        new.as_file().sync_data()?;
    }
    new.persist(path).or_else(|refusal| {
        if !is_fixed(&refusal.error) {
            return Err(refusal.error);
        }
        let mut file = readers.reuse(path)?;
        io::copy(&mut refusal.file.reopen()?, &mut file).map(|_| file)
    })
}

/// A new file beside `path`, or `None` if the user may write that file but not its folder.
pub(super) fn aside(path: &Path, readers: Readers) -> io::Result<Option<NamedTempFile>> {
    let exists = path.exists();
    if exists {
        check_access(path)?;
        // A stream holds its file's lock, and would go on writing to a file with no name.
        let lock = File::open(path).map(|old| old.try_lock_shared());
        if let Ok(Err(TryLockError::WouldBlock)) = lock {
            return Err(io::Error::other("another hcasim is still writing it"));
        }
    }
    let folder = path.parent().unwrap_or(path);
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(readers.mode());
    match tempfile::Builder::new().prefix(".hcasim-").make_in(folder, |it| options.open(it)) {
        Err(error) if exists && is_fixed(&error) => Ok(None),
        made => made.map(Some),
    }
}

/// Whether the name cannot be given to another file, as with one that is mounted in a container.
fn is_fixed(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}
