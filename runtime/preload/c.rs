//! The C library: its own versions of what this library replaces, and what `std` lacks.

use std::ffi::{CStr, c_char, c_int, c_short, c_uint, c_ulong, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, ptr};

pub const AT_FDCWD: c_int = -100;
pub const O_ACCMODE: c_int = 3;
pub const O_NONBLOCK: c_int = 0o4000;
/// Also `SOCK_CLOEXEC`.
pub const O_CLOEXEC: c_int = 0o2_000_000;
pub const EIO: c_int = 5;
pub const EAGAIN: c_int = 11;
pub const ENOMEM: c_int = 12;
pub const EACCES: c_int = 13;
pub const ENODEV: c_int = 19;
pub const EINVAL: c_int = 22;
pub const ENOSPC: c_int = 28;
pub const MSG_PEEK: c_int = 2;
pub const MSG_DONTWAIT: c_int = 0x40;
const MSG_CTRUNC: c_int = 8;
const MSG_TRUNC: c_int = 0x20;
const MSG_NOSIGNAL: c_int = 0x4000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const EMFILE: c_int = 24;
const AF_UNIX: c_int = 1;
const SOCK_SEQPACKET: c_int = 5;
const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const POLLOUT: c_short = 4;
const MFD_CLOEXEC: c_uint = 1;
const PTHREAD_CANCEL_DISABLE: c_int = 1;
const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);

/// `struct iovec`.
#[repr(C)]
struct Bytes(*mut u8, usize);

/// `struct msghdr`.
#[repr(C)]
struct Message {
    name: *mut c_void,
    name_len: c_uint,
    parts: *mut Bytes,
    part_count: usize,
    rights: *mut Rights,
    rights_len: usize,
    flags: c_int,
}

/// A `struct cmsghdr` with one descriptor.
#[repr(C)]
#[derive(Default)]
struct Rights {
    len: usize,
    level: c_int,
    kind: c_int,
    fd: c_int,
}

/// `struct pollfd`.
#[repr(C)]
pub struct Poll(pub c_int, pub c_short, pub c_short);

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn __errno_location() -> *mut c_int;
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn getpeername(fd: c_int, address: *mut u8, len: &mut c_uint) -> c_int;
    fn sendmsg(fd: c_int, message: &Message, flags: c_int) -> isize;
    fn recvmsg(fd: c_int, message: &mut Message, flags: c_int) -> isize;
    fn recv(fd: c_int, buffer: *mut c_void, len: usize, flags: c_int) -> isize;
    pub fn poll(polls: *mut Poll, count: c_ulong, milliseconds: c_int) -> c_int;
}

/// The function of this name that the program would call without this library.
macro_rules! real {
    ($name:ident: fn($($type:ty),*) -> $returned:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let address = $crate::c::next_symbol(&ADDRESS, concat!(stringify!($name), "\0"));
        type Function = unsafe extern "C" fn($($type),*) -> $returned;
        #[allow(unused_unsafe, reason = "some uses are in an unsafe block already")]
        // SAFETY: the C library declares the function with this type.
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(address) }
    }};
}
pub(crate) use real;

pub fn next_symbol(known: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    let mut address = known.load(Ordering::Relaxed);
    if address.is_null() {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("`real!` adds the zero");
        // SAFETY: the name is a C string.
        address = unsafe { dlsym(RTLD_NEXT, name.as_ptr()) };
        assert!(!address.is_null(), "the C library lacks {name:?}");
        known.store(address, Ordering::Relaxed);
    }
    address
}

pub fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

pub fn set_errno(errno: c_int) {
    // SAFETY: this is the thread's own `errno`.
    unsafe { *__errno_location() = errno };
}

/// Does `work` in place of a system call: `errno` changes only if it fails. OpenSM cancels a thread
/// that reads, which must not unwind through a lock or an open file here.
pub fn on_behalf<T>(work: impl FnOnce() -> io::Result<T>) -> Option<T> {
    let (before, mut state) = (errno(), 0);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    let outcome = work();
    pthread_setcancelstate(state, &mut 0);
    set_errno(
        outcome.as_ref().map_or_else(|error| error.raw_os_error().unwrap_or(EIO), |_| before),
    );
    outcome.ok()
}

pub fn fail<T>(errno: c_int) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

/// Takes what a call that makes a descriptor has returned.
pub fn own(fd: c_int) -> io::Result<OwnedFd> {
    // SAFETY: callers give a descriptor that the kernel has just made.
    if fd < 0 { fail(errno()) } else { Ok(unsafe { OwnedFd::from_raw_fd(fd) }) }
}

pub fn packet_socket(flags: c_int) -> io::Result<OwnedFd> {
    own(socket(AF_UNIX, SOCK_SEQPACKET | flags, 0))
}

pub fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the name is a C string.
    own(unsafe { memfd_create(name.as_ptr(), MFD_CLOEXEC) }).map(File::from)
}

/// Whether `fd` is connected to a Unix socket with this file name. It leaves `errno` alone.
pub fn is_connected_to(fd: c_int, name: &str) -> bool {
    let (mut address, mut len, before) = ([0_u8; 112], 112, errno());
    // SAFETY: `address` has `len` bytes.
    unsafe { getpeername(fd, address.as_mut_ptr(), &mut len) };
    set_errno(before);
    let (family, path) = address.split_at(2);
    let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
    c_int::from(u16::from_ne_bytes([family[0], family[1]])) == AF_UNIX
        && path.rsplit(|&byte| byte == b'/').next() == Some(name.as_bytes())
}

impl Message {
    fn new(bytes: &mut Bytes, rights: Option<&mut Rights>) -> Self {
        Self {
            name: ptr::null_mut(),
            name_len: 0,
            parts: bytes,
            part_count: 1,
            rights_len: rights.as_ref().map_or(0, |_| size_of::<Rights>()),
            rights: rights.map_or(ptr::null_mut(), ptr::from_mut),
            flags: 0,
        }
    }
}

/// Waits for room, even if the socket is non-blocking: a umad device always takes a write.
pub fn send(socket: BorrowedFd, bytes: &[u8], attached: Option<BorrowedFd>) -> io::Result<()> {
    let len = std::mem::offset_of!(Rights, fd) + size_of::<c_int>();
    let mut rights =
        attached.map(|fd| Rights { len, level: SOL_SOCKET, kind: SCM_RIGHTS, fd: fd.as_raw_fd() });
    let mut bytes = Bytes(bytes.as_ptr().cast_mut(), bytes.len());
    let message = Message::new(&mut bytes, rights.as_mut());
    // SAFETY: the message points to what lives here, which is only read.
    while unsafe { sendmsg(socket.as_raw_fd(), &message, MSG_NOSIGNAL) } < 0 {
        let error = io::Error::last_os_error();
        if !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) {
            return Err(error);
        }
        // SAFETY: there is one entry.
        unsafe { poll(&mut Poll(socket.as_raw_fd(), POLLOUT, 0), 1, -1) };
    }
    Ok(())
}

/// Gives the message's whole length, however much fits, and the file that came with it.
pub fn receive(
    socket: BorrowedFd,
    buffer: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, Option<File>)> {
    let (mut bytes, mut rights) = (Bytes(buffer.as_mut_ptr(), buffer.len()), Rights::default());
    let mut message = Message::new(&mut bytes, Some(&mut rights));
    let flags = flags | MSG_TRUNC | MSG_CMSG_CLOEXEC;
    // SAFETY: the message points to what lives here, with the true lengths.
    let len = unsafe { recvmsg(socket.as_raw_fd(), &mut message, flags) };
    let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
    if message.flags & MSG_CTRUNC != 0 {
        return fail(EMFILE);
    }
    let attached = (rights.kind == SCM_RIGHTS).then(|| own(rights.fd)).transpose()?;
    Ok((len, attached.map(File::from)))
}

/// Waits for a message, if the socket blocks. Signals and cancellation act as they do on `read`.
pub fn wait_for_message(socket: BorrowedFd) -> bool {
    // SAFETY: no byte is asked for.
    unsafe { recv(socket.as_raw_fd(), ptr::null_mut(), 0, MSG_PEEK) >= 0 }
}
