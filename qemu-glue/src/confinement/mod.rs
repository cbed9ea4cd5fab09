//! Limits what a guest's process can do to the host.
//!
//! User-Mode Linux is kept to its own folders by a mount namespace and by Landlock. Either is
//! enough, and each is used if the host has it. A filter of system calls covers what they leave,
//! and keeps privileged files out of a shared folder under QEMU too.

mod filter;
mod landlock;
mod namespace;
mod supervisor;
#[cfg(test)]
mod tests;

use std::fs::{self};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use runtime::files::private_folder_in;
use rustix::thread::{self, CapabilitySet};
use tempfile::TempDir;

use self::filter::Strictness;

/// What a dynamically linked kernel reads. Not every host has them all.
const SYSTEM: &[&str] = &["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/proc"];
/// With these, root can go on sharing a folder that belongs to someone else.
const FILE_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);
/// The first lets a set-ID file keep its mode when it is written to.
const PRIVILEGED_FILES: CapabilitySet =
    CapabilitySet::FSETID.union(CapabilitySet::MKNOD).union(CapabilitySet::SETFCAP);

/// A file, or a folder with all that is in it, that the process can reach.
struct Grant {
    path: PathBuf,
    is_folder: bool,
    writable: bool,
}

/// What one User-Mode Linux kernel can reach.
pub struct Confinement {
    folder: PathBuf,
    grants: Vec<Grant>,
    share: Option<PathBuf>,
    inherited: Option<RawFd>,
}

impl Confinement {
    /// A private folder for a kernel to run in, which will hold the file of its memory.
    pub fn make_folder() -> io::Result<TempDir> {
        let in_memory = Path::new("/dev/shm");
        let is_usable = std::env::var_os("TMPDIR").is_none() && in_memory.is_dir();
        private_folder_in(&if is_usable { in_memory.to_owned() } else { std::env::temp_dir() })
    }

    /// The kernel runs in `folder`, and can write there.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = folder.canonicalize()?;
        let mut new = Self { folder, grants: Vec::new(), share: None, inherited: None };
        new.grant(new.folder.clone(), true)?;
        new.grant("/dev/null".into(), true)?;
        let mut system = SYSTEM.iter().map(PathBuf::from).filter(|path| path.exists());
        system.try_for_each(|path| new.grant(path, false))?;
        Ok(new)
    }

    /// Lets the kernel read a file or folder, or connect to a socket, at the path that this gives.
    pub fn allow(&mut self, path: &Path) -> io::Result<PathBuf> {
        let path = path.canonicalize()?;
        self.grant(path.clone(), false).map(|()| path)
    }

    /// As [`Self::allow`], for the one folder of the user's that the kernel can write.
    pub fn share(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let folder = self.share.insert(folder.canonicalize()?).clone();
        self.grant(folder.clone(), true).map(|()| folder)
    }

    /// The kernel gets this descriptor, at the path that this gives, and no other but the standard
    /// three. It must stay open until the command is spawned.
    pub fn inherit(&mut self, file: BorrowedFd<'_>) -> PathBuf {
        format!("/proc/self/fd/{}", self.inherited.insert(file.as_raw_fd())).into()
    }

    /// A command that runs `program` so confined, with none of the user's environment. It fails if
    /// the host has no means to confine it.
    pub fn command(self, program: &Path) -> io::Result<Command> {
        self.command_with(program, namespace::works(), landlock::works())
    }

    /// The part that QEMU needs: `command` makes no set-ID file, device node or file with
    /// capabilities. `share` is the folder that it writes for its guest.
    pub fn keep_files_ordinary(command: &mut Command, share: &Path) -> io::Result<()> {
        drop_capabilities(command, PRIVILEGED_FILES);
        filter::install(command, Strictness::Files, Some(share.canonicalize()?))
    }

    fn command_with(
        mut self,
        program: &Path,
        has_namespace: bool,
        has_landlock: bool,
    ) -> io::Result<Command> {
        if !has_namespace && !has_landlock {
            return Err(io::Error::other(
                "this host cannot confine User-Mode Linux, so it is not started: that takes user \
                 namespaces and Linux 5.12, or Landlock and Linux 6.2",
            ));
        }
        let mut command = Command::new(self.allow(program)?);
        command.current_dir(&self.folder).env_clear().env("TMPDIR", &self.folder);
        if has_namespace {
            namespace::enter(&mut command, &self.folder, &self.grants)?;
        }
        drop_capabilities(&mut command, CapabilitySet::from_bits_retain(!FILE_CAPABILITIES.bits()));
        if has_landlock {
            // It needs no mount, but opening it again is checked like any path.
            if let Some(file) = self.inherited {
                self.grant(format!("/proc/self/fd/{file}").into(), false)?;
            }
            landlock::restrict(&mut command, &self.grants)?;
        }
        let strictness = if has_namespace { Strictness::Kernel } else { Strictness::Attributes };
        filter::install(&mut command, strictness, self.share)?;
        close_others(&mut command, self.inherited);
        Ok(command)
    }

    fn grant(&mut self, path: PathBuf, writable: bool) -> io::Result<()> {
        let is_folder = fs::metadata(&path)?.is_dir();
        self.grants.push(Grant { path, is_folder, writable });
        Ok(())
    }
}

/// Also forbids new privileges, as Landlock and the filter require.
#[allow(unsafe_code, reason = "the settings can only be made between fork and exec")]
fn drop_capabilities(command: &mut Command, dropped: CapabilitySet) {
    let arrange = move || {
        // Only root can do this, and only root needs to: an exec that would regain a capability
        // also turns address randomisation back on.
        for bit in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            if dropped.contains(bit) {
                let _ = thread::remove_capability_from_bounding_set(bit);
            }
        }
        let mut sets = thread::capabilities(None)?;
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(dropped);
        }
        thread::set_capabilities(None, sets)?;
        Ok(thread::set_no_new_privs(true)?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}

/// A descriptor that hcasim itself inherited could lead anywhere.
#[allow(unsafe_code, reason = "the settings can only be made between fork and exec")]
fn close_others(command: &mut Command, kept: Option<RawFd>) {
    let arrange = move || {
        let flags = libc::CLOSE_RANGE_CLOEXEC;
        // SAFETY: it takes no pointer, and closes nothing before the exec.
        checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) })?;
        if let Some(kept) = kept {
            // SAFETY: it takes no pointer.
            checked(unsafe { libc::fcntl(kept, libc::F_SETFD, 0) })?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}

/// What a system call returned, or its error.
fn checked(returned: impl Into<i64>) -> io::Result<i32> {
    let value = i32::try_from(returned.into()).ok().filter(|&value| value >= 0);
    value.ok_or_else(io::Error::last_os_error)
}
