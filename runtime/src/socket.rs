//! Listening sockets that only the user can use.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::Error;

/// `sun_path` holds 108 bytes, and most clients want the last for a NUL.
const MAX_PATH: usize = 107;
const BACKLOG: i32 = 128;

/// A non-blocking Unix stream socket with mode 0600, whose file goes away with it.
#[derive(Debug)]
pub struct PrivateListener {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl PrivateListener {
    /// Listens at `path`, making any missing directory with mode 0700.
    ///
    /// A socket that a dead process left there is replaced; anything else is an error.
    pub fn bind(path: &Path) -> Result<Self, Error> {
        Self::bind_as(SocketType::STREAM, path)
    }

    /// As [`Self::bind`], for any kind of socket that has connections.
    pub(crate) fn bind_as(kind: SocketType, path: &Path) -> Result<Self, Error> {
        Self::try_bind(kind, path).map_err(|cause| Error::Listen { path: path.to_owned(), cause })
    }

    fn try_bind(kind: SocketType, path: &Path) -> io::Result<Self> {
        let len = path.as_os_str().len();
        if len > MAX_PATH {
            return Err(io::Error::other(format!(
                "the path has {len} bytes and a socket's can have {MAX_PATH}; \
                 choose a shorter directory"
            )));
        }
        if let Some(directory) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        }
        let address = SocketAddrUnix::new(path)?;
        remove_if_stale(path, &address)?;
        let socket = socket(kind)?;
        rustix::net::bind(&socket, &address)?;
        let inode = fs::symlink_metadata(path)?.ino();
        let bound = Self { listener: socket.into(), path: path.to_owned(), inode };
        // Nobody can connect before `listen`, so the umask's mode is never in force.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        rustix::net::listen(&bound.listener, BACKLOG)?;
        Ok(bound)
    }

    /// The next waiting client, non-blocking, if there is one.
    pub fn accept(&self) -> io::Result<Option<UnixStream>> {
        match rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
        {
            Ok(stream) => Ok(Some(stream.into())),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn socket(kind: SocketType) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::UNIX, kind, flags, None)?)
}

fn remove_if_stale(path: &Path, address: &SocketAddrUnix) -> io::Result<()> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("something that is not a socket is already there"));
    }
    match rustix::net::connect(socket(SocketType::STREAM)?, address) {
        Err(Errno::CONNREFUSED) => fs::remove_file(path),
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => {
            Err(io::Error::other("another program is listening there"))
        }
        Err(errno) => Err(errno.into()),
    }
}

impl AsFd for PrivateListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for PrivateListener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
