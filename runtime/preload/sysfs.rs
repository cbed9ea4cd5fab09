//! The node's files in sysfs, as a tree of real files that any function can read.
//!
//! Each state of a node has a tree of its own, which never changes. So programs share trees with no
//! lock, and a look at a port that has not changed writes nothing.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::c::O_CLOEXEC;
use crate::lab;
use crate::protocol::SYSFS;

/// libibumad lists a port's P_Keys and then reads each of 128 files, which needs only one look. The
/// kernel's copy of that table lags too.
const PKEY_LAG: Duration = Duration::from_millis(10);

struct Look {
    at: Instant,
    node: OsString,
    tree: PathBuf,
}

/// Never waited for: a child of `fork` may find it held.
static LAST_LOOK: Mutex<Option<Look>> = Mutex::new(None);

/// The root of a tree in which `path` is up to date.
pub fn copy_for(path: &Path) -> io::Result<PathBuf> {
    let node = lab::node();
    if path.parent().is_some_and(|folder| folder.ends_with("pkeys"))
        && let Ok(last) = LAST_LOOK.try_lock()
        && let Some(last) = last.as_ref()
        && last.node == node
        && last.at.elapsed() < PKEY_LAG
    {
        return Ok(last.tree.clone());
    }
    let (_, files) = lab::ask(SYSFS, 0, O_CLOEXEC)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&files);
    let tree = lab::trees()?.join(format!("{:016x}", hasher.finish()));
    if !tree.exists() {
        let draft =
            tree.with_extension(RandomState::new().hash_one(std::process::id()).to_string());
        if let Err(error) = write(&draft, &files).and_then(|()| fs::rename(&draft, &tree)) {
            let _ = fs::remove_dir_all(&draft);
            // Another program may have been quicker.
            if !tree.exists() {
                return Err(error);
            }
        }
    }
    if let Ok(mut last) = LAST_LOOK.try_lock() {
        *last = Some(Look { at: Instant::now(), node, tree: tree.clone() });
    }
    Ok(tree)
}

fn write(root: &Path, files: &[u8]) -> io::Result<()> {
    let mut parts = files.split(|&byte| byte == 0);
    let mut last = (PathBuf::new(), None);
    while let Some((name, text)) = parts.next().zip(parts.next()) {
        let mut path = root.as_os_str().to_owned();
        path.push(OsStr::from_bytes(name));
        let path = PathBuf::from(path);
        if let Some(folder) = path.parent().filter(|&folder| Some(folder) != last.0.parent()) {
            fs::create_dir_all(folder)?;
        }
        // Most files are a table's unset entries, and links to one take no room.
        if last.1 != Some(text) || fs::hard_link(&last.0, &path).is_err() {
            fs::write(&path, text)?;
        }
        last = (path, Some(text));
    }
    Ok(())
}
