//! A mount namespace that holds nothing but what is granted, each at its usual path.

#![allow(unsafe_code, reason = "mounts are made between fork and exec, with libc's calls")]

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr::null;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::process::{chdir, getegid, geteuid, pivot_root};

use super::{Confinement, Grant, checked};

struct Bind {
    source: CString,
    target: CString,
    attributes: u64,
}

/// Some hosts let a user make the namespace, and then forbid its mounts. So this tries it all.
pub(super) fn works() -> bool {
    static WORKS: OnceLock<bool> = OnceLock::new();
    let attempt = || {
        let folder = Confinement::make_folder()?;
        let (confinement, mut trial) = (Confinement::new(folder.path())?, Command::new("/"));
        enter(&mut trial, &confinement.folder, &confinement.grants)?;
        // SAFETY: `_exit` is one system call. It ends the trial before there is a program to run.
        unsafe { trial.pre_exec(|| libc::_exit(0)) };
        trial.status()
    };
    *WORKS.get_or_init(|| {
        let outcome = attempt().inspect_err(|error| tracing::info!("no mount namespace: {error}"));
        outcome.is_ok_and(|status| status.success())
    })
}

/// The new root is laid out in `folder`, which is also where the command starts.
pub(super) fn enter(command: &mut Command, folder: &Path, grants: &[Grant]) -> io::Result<()> {
    let root = folder.join("root");
    let mut grants: Vec<&Grant> = grants.iter().collect();
    // A folder comes before what is in it.
    grants.sort_by_key(|&grant| (&grant.path, grant.writable));
    let binds = grants.iter().map(|grant| Bind::prepare(grant, &root));
    let binds = binds.collect::<io::Result<Vec<_>>>()?;
    let (root, folder) = (c_path(&root)?, c_path(folder)?);
    let [user, group] = [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1"));

    let arrange = move || {
        // Root needs no user namespace, in which it would lose its rights to others' files.
        if unshare(libc::CLONE_NEWNS).is_err() {
            unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &user)?;
            write(c"/proc/self/gid_map", &group)?;
        }
        mount(c"", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
        mount(&root, &root, libc::MS_BIND)?;
        // Else it would come again inside each folder that holds it.
        mount(c"", &root, libc::MS_UNBINDABLE)?;
        set_attributes(&root, libc::MOUNT_ATTR_RDONLY)?;
        for bind in &binds {
            mount(&bind.source, &bind.target, libc::MS_BIND | libc::MS_REC)?;
            set_attributes(&bind.target, bind.attributes)?;
        }
        chdir(root.as_c_str())?;
        pivot_root(c".", c".")?;
        // SAFETY: the path is a C string.
        checked(unsafe { libc::umount2(c".".as_ptr(), libc::MNT_DETACH) })?;
        Ok(chdir(folder.as_c_str())?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
    Ok(())
}

impl Bind {
    /// Makes the mount point.
    fn prepare(grant: &Grant, root: &Path) -> io::Result<Self> {
        let target = root.join(grant.path.strip_prefix("/").unwrap_or(&grant.path));
        let attributes = if grant.is_folder {
            fs::create_dir_all(&target)?;
            libc::MOUNT_ATTR_NODEV | if grant.writable { 0 } else { libc::MOUNT_ATTR_RDONLY }
        } else {
            fs::create_dir_all(target.parent().unwrap_or(root))?;
            File::create(&target)?;
            // A device can be written and a socket reached even so.
            libc::MOUNT_ATTR_RDONLY
        };
        Ok(Self { source: c_path(&grant.path)?, target: c_path(&target)?, attributes })
    }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: it takes no pointer, and the process has one thread.
    checked(unsafe { libc::unshare(flags) }).map(drop)
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: both paths are C strings, and these kinds of mount read no type or data.
    checked(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), flags, null()) })
        .map(drop)
}

/// Of a mount and all those below it.
fn set_attributes(target: &CStr, set: u64) -> io::Result<()> {
    // A `struct mount_attr`: what to set and to clear, the propagation, and a user namespace.
    let change = [set, 0, 0, 0];
    let (path, size) = (target.as_ptr(), size_of_val(&change));
    let (call, start, flags) = (libc::SYS_mount_setattr, libc::AT_FDCWD, libc::AT_RECURSIVE);
    // SAFETY: the path is a C string, and `change` has `size` bytes.
    checked(unsafe { libc::syscall(call, start, path, flags, change.as_ptr(), size) }).map(drop)
}
