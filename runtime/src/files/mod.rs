//! Output that loses no earlier file, and that no reader can hold up for good.
//!
//! A regular file is written beside its place and then renamed. A pipe or a device is written in
//! place, and never with a call that blocks.

mod place;
mod replace;
mod sink;
mod stream;

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

pub use self::place::Place;
use self::replace::Readers;
pub use self::sink::{Sink, hurry};
pub use self::stream::Stream;
pub(crate) use self::stream::copy_of;

/// Gives a file all its content, or else leaves it as it was.
pub fn write_whole(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &mut dyn Write| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer).and_then(|()| writer.flush())
    };
    match Place::of(path) {
        Place::Regular(path) => {
            replace::replace(&path, Readers::Usual, |file| fill(file)).map(drop)
        }
        place => fill(&mut &Sink::open(place)?),
    }
}

/// Fails if the file cannot be made, and changes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    match Place::of(path) {
        Place::Regular(path) => replace::aside(&path, Readers::Usual).map(drop),
        Place::Stdout | Place::Stderr => Ok(()),
        Place::Other(path) if path.is_dir() => Err(rustix::io::Errno::ISDIR.into()),
        // To open and close a FIFO would end its reader.
        Place::Other(path) => replace::check_access(&path),
    }
}

/// Makes a temporary folder that only the user can enter.
pub fn private_folder_in(parent: &Path) -> io::Result<TempDir> {
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("hcasim-").permissions(private).tempdir_in(parent)
}

/// As [`private_folder_in`], in the usual place.
pub fn private_folder() -> io::Result<TempDir> {
    let explain = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot make a temporary folder: {error}"))
    };
    private_folder_in(&std::env::temp_dir()).map_err(explain)
}
