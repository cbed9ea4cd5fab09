//! The client library, which `LD_PRELOAD` puts into each program that runs at a node of a lab.
//!
//! It stands between the program and the C library, and makes `/dev/infiniband` and
//! `/sys/class/infiniband*` the node's. The lab does the kernel's work, so this keeps next to no
//! state. Every shell and `cat` loads it too: a call about anything else goes straight through,
//! with no lock taken and nothing allocated.

#![allow(unsafe_code, reason = "it replaces functions of the C library")]

mod c;
mod device;
mod lab;
mod paths;
#[path = "../src/umad/protocol.rs"]
mod protocol;
mod sysfs;

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::fd::BorrowedFd;
use std::{ptr, slice};

use crate::c::{AT_FDCWD, on_behalf, real};
use crate::paths::{Route, Use};

type Text = *const c_char;
type Any = *mut c_void;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // A signal handler may be the first to call these, and must not enter the loader.
    let _ = (real_read(), real_write());
    lab::note_environment();
    paths::note_current_folder();
}

/// What a C function returns for a descriptor, or for -1.
trait Returned {
    fn of(number: c_int) -> Self;
}

impl Returned for c_int {
    fn of(number: c_int) -> Self {
        number
    }
}

impl Returned for isize {
    fn of(number: c_int) -> Self {
        number as Self
    }
}

impl Returned for Any {
    fn of(_: c_int) -> Self {
        ptr::null_mut()
    }
}

/// Replaces functions that take a path. The brackets hold the folder that the path starts from,
/// the path, and what is done with the file.
macro_rules! with_paths {
    ($([$($name:ident),+] $arguments:tt -> $returned:ty = $how:tt;)*) => {
        $($(with_paths!(@one $name $arguments $returned, $how);)+)*
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $returned:ty,
        [$folder:expr, $path:ident, $use:expr]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $returned {
            let real = real!($name: fn($($type),*) -> $returned);
            // SAFETY: the arguments are the caller's, but for a path that outlives the call.
            unsafe {
                if $path.is_null() {
                    return real($($argument),*);
                }
                match paths::route($folder, CStr::from_ptr($path), $use) {
                    Route::Unchanged => real($($argument),*),
                    Route::Moved(moved) => {
                        let $path = moved.as_ptr();
                        real($($argument),*)
                    }
                    Route::Done(number) => Returned::of(number),
                }
            }
        }
    };
}

// `open` and `ioctl` are variadic. Linux's ABIs pass an integer or a pointer alike either way.
with_paths! {
    [open, open64](path: Text, flags: c_int, mode: c_uint) -> c_int
        = [AT_FDCWD, path, Use::Open(flags)];
    [__open_2, __open64_2](path: Text, flags: c_int) -> c_int
        = [AT_FDCWD, path, Use::Open(flags)];
    [openat, openat64](folder: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int
        = [folder, path, Use::Open(flags)];
    [__openat_2, __openat64_2](folder: c_int, path: Text, flags: c_int) -> c_int
        = [folder, path, Use::Open(flags)];
    [fopen, fopen64](path: Text, mode: Text) -> Any
        = [AT_FDCWD, path, Use::of_stream(CStr::from_ptr(mode))];
    [opendir](path: Text) -> Any = [AT_FDCWD, path, Use::Read];
    [scandir, scandir64](path: Text, list: Any, filter: Any, order: Any) -> c_int
        = [AT_FDCWD, path, Use::Read];
    [stat, stat64, lstat, lstat64](path: Text, status: Any) -> c_int = [AT_FDCWD, path, Use::Read];
    [fstatat, fstatat64](folder: c_int, path: Text, status: Any, flags: c_int) -> c_int
        = [folder, path, Use::Read];
    [statx](folder: c_int, path: Text, flags: c_int, mask: c_uint, status: Any) -> c_int
        = [folder, path, Use::Read];
    [access, eaccess, euidaccess](path: Text, mode: c_int) -> c_int = [AT_FDCWD, path, Use::Read];
    [faccessat](folder: c_int, path: Text, mode: c_int, flags: c_int) -> c_int
        = [folder, path, Use::Read];
    [getxattr, lgetxattr](path: Text, name: Text, value: Any, len: usize) -> isize
        = [AT_FDCWD, path, Use::Read];
    [listxattr, llistxattr, readlink](path: Text, text: Any, len: usize) -> isize
        = [AT_FDCWD, path, Use::Read];
    [chdir](path: Text) -> c_int = [AT_FDCWD, path, Use::Enter];
}

fn real_read() -> unsafe extern "C" fn(c_int, Any, usize) -> isize {
    real!(read: fn(c_int, Any, usize) -> isize)
}

fn real_write() -> unsafe extern "C" fn(c_int, Any, usize) -> isize {
    real!(write: fn(c_int, Any, usize) -> isize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, buffer: Any, len: usize) -> isize {
    // SAFETY: the caller gives `len` bytes to fill, and a device's descriptor is open.
    unsafe {
        if buffer.is_null() || !device::is_one(fd) {
            return real_read()(fd, buffer, len);
        }
        device::read(BorrowedFd::borrow_raw(fd), slice::from_raw_parts_mut(buffer.cast(), len))
    }
}

/// `read`, in a program that was built with `_FORTIFY_SOURCE`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __read_chk(fd: c_int, buffer: Any, len: usize, room: usize) -> isize {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if len <= room {
            return read(fd, buffer, len);
        }
        real!(__read_chk: fn(c_int, Any, usize, usize) -> isize)(fd, buffer, len, room)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, buffer: Any, len: usize) -> isize {
    // SAFETY: the caller gives `len` bytes, and a device's descriptor is open.
    unsafe {
        if buffer.is_null() || !device::is_one(fd) {
            return real_write()(fd, buffer, len);
        }
        let (fd, bytes) = (BorrowedFd::borrow_raw(fd), slice::from_raw_parts(buffer.cast(), len));
        on_behalf(|| device::write(fd, bytes)).map_or(-1, |()| len.cast_signed())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: Any) -> c_int {
    // SAFETY: a request says how many bytes its argument has, and a device's descriptor is open.
    unsafe {
        let Some(ours) = device::Request::of(request).filter(|_| device::is_one(fd)) else {
            return real!(ioctl: fn(c_int, c_ulong, Any) -> c_int)(fd, request, argument);
        };
        let argument: &mut [u8] = match argument.is_null() {
            true => &mut [],
            false => slice::from_raw_parts_mut(argument.cast(), ours.len),
        };
        on_behalf(|| device::ioctl(BorrowedFd::borrow_raw(fd), &ours, argument)).map_or(-1, |()| 0)
    }
}
