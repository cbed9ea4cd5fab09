//! Makes the socket for back-end requests close-on-exec.
//!
//! The `vhost` crate receives it without that flag, and does not give its number. So it is found as
//! the socket that lacks the flag and was not there when the client came.

use std::collections::HashSet;
use std::fs;
use std::os::fd::RawFd;
use std::path::PathBuf;

/// The sockets that child processes would inherit, by their names under `/proc`.
pub struct Inheritable(HashSet<PathBuf>);

#[allow(unsafe_code, reason = "the descriptors have other owners, so they are only numbers here")]
impl Inheritable {
    pub fn now() -> Self {
        Self(Self::sockets().map(|(_, name)| name).collect())
    }

    pub fn close_newer_on_exec(&self) {
        for (number, _) in Self::sockets().filter(|(_, name)| !self.0.contains(name)) {
            // SAFETY: it takes no pointer, and fails if the descriptor has been closed.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }

    fn sockets() -> impl Iterator<Item = (RawFd, PathBuf)> {
        fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().filter_map(|entry| {
            let number: RawFd = entry.file_name().to_str()?.parse().ok()?;
            // SAFETY: it takes no pointer, and fails if the descriptor has been closed.
            let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
            let name = (flags == 0).then(|| fs::read_link(entry.path()))?.ok()?;
            name.to_str()?.starts_with("socket:").then_some((number, name))
        })
    }
}
