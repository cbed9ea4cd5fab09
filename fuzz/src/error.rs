//! What stops the fuzzer. Whatever the driver does wrong is a finding instead.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a campaign or a trial could not go on.
#[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// An option or a stored input is wrong.
    #[error("{0}")]
    BadInput(String),
    /// The kernel did not get as far as a working driver, with nothing spoiled.
    #[error("{0}")]
    NeverBooted(String),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// A process, a socket or LibAFL failed.
    #[error("{0}")]
    System(String),
}

pub(crate) fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { path: path.to_owned(), cause: cause.to_string() }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::System(error.to_string())
    }
}

impl From<libafl::Error> for Error {
    fn from(error: libafl::Error) -> Self {
        Self::System(format!("LibAFL: {error}"))
    }
}
