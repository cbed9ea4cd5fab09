//! Reaching the lab.

use std::env;
use std::ffi::{OsString, c_int};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::c::{self, ENODEV, fail};
use crate::protocol::{MAX_INLINE, NODE_VARIABLE, SOCKET_VARIABLE, TREES_VARIABLE};

struct Places {
    socket: PathBuf,
    trees: PathBuf,
}

static PLACES: OnceLock<Option<Places>> = OnceLock::new();

/// A program may clear its environment later.
pub fn note_environment() {
    let _ = places();
}

/// With no lab the program gets no device at all, and never the machine's real ones.
fn places() -> io::Result<&'static Places> {
    let path = |variable| env::var_os(variable).map(PathBuf::from);
    let read = || Some(Places { socket: path(SOCKET_VARIABLE)?, trees: path(TREES_VARIABLE)? });
    PLACES.get_or_init(read).as_ref().map_or_else(|| fail(ENODEV), Ok)
}

pub fn trees() -> io::Result<&'static Path> {
    Ok(&places()?.trees)
}

pub fn node() -> OsString {
    env::var_os(NODE_VARIABLE).unwrap_or_default()
}

/// Makes a connection, with these flags of `socket`, and returns it with the lab's answer.
pub fn ask(what: u8, number: u8, flags: c_int) -> io::Result<(UnixDatagram, Vec<u8>)> {
    let socket = UnixDatagram::from(c::packet_socket(flags)?);
    through_signals(|| socket.connect(&places()?.socket))?;
    let mut request = [&[what, number], node().as_bytes()].concat();
    request.truncate(MAX_INLINE);
    c::send(socket.as_fd(), &request, None)?;
    let data = answer(socket.as_fd())?;
    Ok((socket, data))
}

/// Waits for an answer, and returns its data or its error.
pub fn answer(socket: BorrowedFd) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; MAX_INLINE];
    match through_signals(|| c::receive(socket, &mut bytes, 0))? {
        (len, None) => bytes.truncate(len),
        (_, Some(file)) => {
            bytes.resize(length_of(&file)?, 0);
            file.read_exact_at(&mut bytes, 0)?;
        }
    }
    match bytes.split_first_chunk() {
        Some(([0, 0, 0, 0], data)) => Ok(data.to_vec()),
        Some((errno, _)) => fail(c_int::from_ne_bytes(*errno)),
        None => fail(ENODEV),
    }
}

pub fn length_of(file: &File) -> io::Result<usize> {
    file.metadata()?.len().try_into().map_err(io::Error::other)
}

/// The kernel would answer at once, so no program expects these waits to be interrupted.
fn through_signals<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
