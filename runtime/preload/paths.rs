//! Which paths are the node's, and where they lead.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use crate::c::{self, AT_FDCWD, EACCES, O_ACCMODE, fail, on_behalf};
use crate::protocol::{ISSM, UMAD};
use crate::{device, lab, sysfs};

/// They take in `infiniband_verbs` and the like, so that no real card is seen.
const PREFIXES: [&[u8]; 2] = [b"/sys/class/infiniband", b"/dev/infiniband"];
const DEVICES: [(&str, u8); 2] = [("/dev/infiniband/umad", UMAD), ("/dev/infiniband/issm", ISSM)];

/// Whether the current folder may be one of the node's. Only then is a relative path looked at.
static MAY_BE_INSIDE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Enter,
    /// With the flags of `open`.
    Open(c_int),
}

impl Use {
    /// For a mode of `fopen`.
    pub fn of_stream(mode: &CStr) -> Self {
        let writes = mode.to_bytes().iter().any(|letter| b"wa+".contains(letter));
        if writes { Self::Write } else { Self::Read }
    }
}

pub enum Route {
    Unchanged,
    Moved(CString),
    /// A descriptor, or -1 with `errno` set.
    Done(c_int),
}

pub fn note_current_folder() {
    MAY_BE_INSIDE.store(current_folder().is_some(), Ordering::Relaxed);
}

/// The current folder as the program knows it, if it is in a copy of sysfs.
fn current_folder() -> Option<PathBuf> {
    let before = c::errno();
    let real = env::current_dir();
    c::set_errno(before);
    let real = real.ok()?;
    let mut inside = real.strip_prefix(lab::trees().ok()?).ok()?.components();
    inside.next()?;
    Some(Path::new("/").join(inside))
}

pub fn route(folder: c_int, path: &CStr, what: Use) -> Route {
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    let is_ours =
        |path: &Path| PREFIXES.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix));
    let follow = |path: &Path| on_behalf(|| follow(path, what)).unwrap_or(Route::Done(-1));
    if is_ours(path) {
        return follow(path);
    }
    let is_from_here = folder == AT_FDCWD && path.is_relative() && !path.as_os_str().is_empty();
    // The copy that the program stands in is as old as its `cd`.
    if is_from_here
        && MAY_BE_INSIDE.load(Ordering::Relaxed)
        && let Some(whole) = current_folder().map(|folder| folder.join(path))
        && is_ours(&whole)
    {
        return follow(&whole);
    }
    Route::Unchanged
}

fn follow(path: &Path, what: Use) -> io::Result<Route> {
    let device = DEVICES
        .iter()
        .find_map(|&(stem, kind)| Some((kind, path.to_str()?.strip_prefix(stem)?.parse().ok()?)));
    match (what, device) {
        (Use::Open(flags), Some((kind, number))) => {
            return device::open(kind, number, flags).map(Route::Done);
        }
        (Use::Open(flags), None) if flags & O_ACCMODE != 0 => return fail(EACCES),
        (Use::Write, _) => return fail(EACCES),
        (Use::Enter, _) => MAY_BE_INSIDE.store(true, Ordering::Relaxed),
        _ => {}
    }
    let mut moved = sysfs::copy_for(path)?.into_os_string();
    moved.push(path);
    Ok(Route::Moved(CString::new(moved.into_vec())?))
}
