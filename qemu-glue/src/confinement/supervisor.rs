//! A thread that decides the calls that a filter cannot, because they depend on the file.
//!
//! The set-group-ID bit is a privilege on a program, but an everyday setting on a team's folder.

#![allow(unsafe_code, reason = "neither std nor rustix has seccomp's requests")]

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;

use libc::{c_long, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const MAX_PATH: usize = 4096;
/// `SECCOMP_USER_NOTIF_FLAG_CONTINUE`: the kernel carries the call out as it was made.
const CONTINUE: u32 = 1;

/// A system call that changes a file's attributes, and the places of its arguments.
pub(super) struct Call {
    pub number: c_long,
    descriptor: Option<usize>,
    path: Option<usize>,
    pub mode: Option<usize>,
}

pub(super) const CALLS: &[Call] = &[
    Call { number: libc::SYS_chmod, descriptor: None, path: Some(0), mode: Some(1) },
    Call { number: libc::SYS_fchmod, descriptor: Some(0), path: None, mode: Some(1) },
    Call { number: libc::SYS_fchmodat, descriptor: Some(0), path: Some(1), mode: Some(2) },
    Call { number: libc::SYS_chown, descriptor: None, path: Some(0), mode: None },
    Call { number: libc::SYS_fchown, descriptor: Some(0), path: None, mode: None },
    Call { number: libc::SYS_fchownat, descriptor: Some(0), path: Some(1), mode: None },
    Call { number: libc::SYS_utimensat, descriptor: Some(0), path: Some(1), mode: None },
];

/// Starts the thread, and gives the line for [`hand_over`]. The thread ends with the filter's last
/// process, or with the line if no filter comes.
pub(super) fn start(share: PathBuf) -> io::Result<UnixStream> {
    let (near, far) = UnixStream::pair()?;
    thread::Builder::new().name("share".into()).spawn(move || {
        if let Some(listener) = take_over(near) {
            while has_request(&listener) {
                serve(&listener, &share);
            }
        }
    })?;
    Ok(far)
}

/// Runs between fork and exec.
pub(super) fn hand_over(line: &UnixStream, listener: BorrowedFd<'_>) -> io::Result<()> {
    let listener = [listener];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&listener));
    Ok(sendmsg(line, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

fn take_over(line: UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(|| recvmsg(&line, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}

fn has_request(listener: &OwnedFd) -> bool {
    let mut source = [PollFd::new(listener, PollFlags::IN)];
    retry_on_intr(|| poll(&mut source, None)).is_ok()
        && !source[0].revents().intersects(PollFlags::HUP | PollFlags::NVAL)
}

/// A signal can take a request back at any time, and then the call is made again.
fn serve(listener: &OwnedFd, share: &Path) {
    let listener = listener.as_raw_fd();
    // SAFETY: it holds only numbers.
    let mut request: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the structure is the one that this request writes.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
        return;
    }
    let (error, flags) = match decide(&request, share) {
        Ok(flags) => (0, flags),
        Err(error) => (-error.raw_os_error().unwrap_or(libc::EPERM), 0),
    };
    let mut answer = seccomp_notif_resp { id: request.id, val: 0, error, flags };
    // SAFETY: the structure is the one that this request reads.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
}

/// Gives the answer's flags. A mode is set here, on the very file that was looked at.
fn decide(request: &seccomp_notif, share: &Path) -> io::Result<u32> {
    let call = CALLS.iter().find(|call| call.number == c_long::from(request.data.nr));
    let call = call.ok_or(Errno::NOSYS)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(target(call, request)?, flags, Mode::empty())?);
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    if !fs::read_link(&handle)?.starts_with(share) {
        return Err(Errno::PERM.into());
    }
    let Some(mode) = call.mode else { return Ok(CONTINUE) };
    let kept = if file.metadata()?.is_dir() { 0o3777 } else { 0o1777 };
    let mode = low_half(request.data.args[mode]) & kept;
    fs::set_permissions(handle, Permissions::from_mode(mode)).map(|()| 0)
}

/// A path by which this process reaches the file that the caller means.
fn target(call: &Call, request: &seccomp_notif) -> io::Result<PathBuf> {
    let caller = PathBuf::from(format!("/proc/{}", request.pid));
    let argument = |place: Option<usize>| place.map(|place| request.data.args[place]);
    let start = match argument(call.descriptor).map(|it| low_half(it).cast_signed()) {
        None | Some(libc::AT_FDCWD) => caller.join("cwd"),
        Some(descriptor) => caller.join(format!("fd/{descriptor}")),
    };
    let Some(address) = argument(call.path).filter(|&address| address != 0) else {
        return Ok(start);
    };
    let mut bytes = [0; MAX_PATH];
    let length = File::open(caller.join("mem"))?.read_at(&mut bytes, address)?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).or(Err(Errno::NAMETOOLONG))?;
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    Ok(match path.strip_prefix("/proc/self") {
        _ if path.as_os_str().is_empty() => start,
        Ok(rest) => caller.join(rest),
        Err(_) => start.join(path),
    })
}

#[allow(clippy::cast_possible_truncation, reason = "the kernel reads no more of an `int`")]
fn low_half(argument: u64) -> u32 {
    argument as u32
}
