//! `/dev/infiniband/umadN` and `issmN`. The program gets a socket, so `poll`, `dup`, `fork` and
//! `close` work as they are.

use std::ffi::{c_int, c_ulong};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::c::{
    self, EAGAIN, EINVAL, EIO, ENOMEM, ENOSPC, MSG_DONTWAIT, MSG_PEEK, O_CLOEXEC, O_NONBLOCK, fail,
    on_behalf,
};
use crate::lab;
use crate::protocol::{ATTACHED, IOCTL, MAX_INLINE, MAX_MESSAGE, SOCKET};

/// The older, shorter header of a `read` or a `write`.
const HEADER_LEN: usize = 56;
const MAD_LEN: usize = 256;
/// A MAD's common header and its RMPP header.
const MIN_MAD: usize = 36;
const IOCTL_TYPE: u8 = 0x1b;
const ISSM_POLL: Duration = Duration::from_millis(100);

/// Until this is set, a `read` or a `write` costs nothing more.
static HAS_OPENED_ONE: AtomicBool = AtomicBool::new(false);
/// Held between a look at a message and its removal.
static READING: Mutex<()> = Mutex::new(());

pub fn is_one(fd: c_int) -> bool {
    HAS_OPENED_ONE.load(Ordering::Relaxed) && c::is_connected_to(fd, SOCKET)
}

pub fn open(kind: u8, number: u8, flags: c_int) -> io::Result<c_int> {
    let waits = flags & O_NONBLOCK == 0;
    loop {
        match lab::ask(kind, number, flags & O_CLOEXEC) {
            // Only one may have a port's issm open.
            Err(error) if waits && error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(ISSM_POLL);
            }
            outcome => {
                let (socket, _) = outcome?;
                socket.set_nonblocking(!waits)?;
                HAS_OPENED_ONE.store(true, Ordering::Relaxed);
                return Ok(socket.into_raw_fd());
            }
        }
    }
}

pub fn read(device: BorrowedFd, buffer: &mut [u8]) -> isize {
    let before = c::errno();
    loop {
        if let Some(len) = on_behalf(|| take(device, buffer)) {
            c::set_errno(before);
            return len.cast_signed();
        } else if c::errno() != EAGAIN || !c::wait_for_message(device) {
            return -1;
        }
    }
}

/// A message that does not fit stays for the next read, and its header tells how long it is.
fn take(device: BorrowedFd, buffer: &mut [u8]) -> io::Result<usize> {
    let _alone = READING.lock().unwrap_or_else(PoisonError::into_inner);
    let room = buffer.len();
    let len = match c::receive(device, buffer, MSG_PEEK | MSG_DONTWAIT)? {
        (0, _) => return fail(EIO),
        (len, None) => len,
        (_, Some(file)) => {
            let len = lab::length_of(&file)?;
            file.read_exact_at(&mut buffer[..len.min(room)], 0)?;
            len
        }
    };
    if len > room {
        return fail(if room < HEADER_LEN + MAD_LEN { EINVAL } else { ENOSPC });
    }
    c::receive(device, &mut [], MSG_DONTWAIT)?;
    Ok(len)
}

pub fn write(device: BorrowedFd, bytes: &[u8]) -> io::Result<()> {
    if bytes.len() < HEADER_LEN + MIN_MAD {
        fail(EINVAL)
    } else if bytes.len() <= MAX_INLINE {
        c::send(device, bytes, None)
    } else if bytes.len() <= MAX_MESSAGE {
        let mut file = c::memory_file(c"umad")?;
        file.write_all(bytes)?;
        c::send(device, &[ATTACHED], Some(file.as_fd()))
    } else {
        fail(ENOMEM)
    }
}

/// An ioctl of the kernel's RDMA devices.
pub struct Request {
    number: u8,
    /// The size of its argument.
    pub len: usize,
}

impl Request {
    pub fn of(request: c_ulong) -> Option<Self> {
        let [number, kind, low, high, ..] = request.to_le_bytes();
        let len = u16::from_le_bytes([low, high & 0x3f]).into();
        (kind == IOCTL_TYPE && len < MAD_LEN).then_some(Self { number, len })
    }
}

/// The answer comes on a socket of its own, as another thread may be reading the device.
pub fn ioctl(device: BorrowedFd, request: &Request, argument: &mut [u8]) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    c::send(device, &[&[IOCTL, request.number], &*argument].concat(), Some(theirs.as_fd()))?;
    drop(theirs);
    let changed = lab::answer(ours.as_fd())?;
    argument.iter_mut().zip(changed).for_each(|(byte, new)| *byte = new);
    Ok(())
}
