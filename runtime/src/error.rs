use std::io;
use std::path::PathBuf;

/// Why a lab could not start, or did not end well.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot write the capture {}: {cause}", path.display())]
    Capture { path: PathBuf, cause: io::Error },
    #[error("cannot write the recording {}: {cause}", path.display())]
    Recording { path: PathBuf, cause: io::Error },
    #[error("cannot listen on {}: {cause}", path.display())]
    Listen { path: PathBuf, cause: io::Error },
    #[error("the lab's event loop failed: {0}")]
    EventLoop(io::Error),
    #[error("the lab stopped on a bug in hcasim: {0}")]
    Panicked(String),
    #[error("the lab has stopped")]
    Stopped,
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::EventLoop(errno.into())
    }
}

impl Error {
    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Self::Panicked(text.or(panic.downcast_ref().copied()).unwrap_or("a panic").to_owned())
    }
}
