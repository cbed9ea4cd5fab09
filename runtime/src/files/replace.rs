//! Replacing a regular file in one step.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

pub(super) fn check_access(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// Returns the new file, open at its end.
pub(super) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<File> {
    let Some(mut new) = aside(path)? else {
        let mut file = File::create(path)?;
        return fill(&mut file).map(|()| file);
    };
    fill(new.as_file_mut())?;
    if let Ok(old) = path.metadata() {
        // Only root can give a file away, and not every file system has modes.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        let _ = new.as_file().set_permissions(old.permissions());
        // NFS tells of a full disk only now.
        new.as_file().sync_data()?;
    }
    new.persist(path).or_else(|refusal| {
        if !is_fixed(&refusal.error) {
            return Err(refusal.error);
        }
        let mut file = File::create(path)?;
        io::copy(&mut refusal.file.reopen()?, &mut file).map(|_| file)
    })
}

/// A new file beside `path`, or `None` if the user may write that file but not its folder.
pub(super) fn aside(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let exists = path.exists();
    if exists {
        check_access(path)?;
    }
    let folder = path.parent().unwrap_or(path);
    match tempfile::Builder::new().prefix(".hcasim-").make_in(folder, |it| File::create_new(it)) {
        Err(error) if exists && is_fixed(&error) => Ok(None),
        made => made.map(Some),
    }
}

/// Whether the name cannot be given to another file, as with one that is mounted in a container.
fn is_fixed(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}
