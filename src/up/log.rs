//! The log of a lab that stays up, which is also the lock on its directory.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use runtime::control::Client;
use rustix::fs::{Mode, OFlags};

use crate::progress::Progress;

const NAME: &str = "hcasim.log";

pub struct Log {
    reader: File,
    /// The start of a line.
    unshown: Vec<u8>,
}

impl Log {
    /// Empties it, unless a lab runs in `directory`. The file holds the lock for as long as the
    /// lab's process writes to it.
    pub fn create(directory: &Path) -> anyhow::Result<(Self, File)> {
        let path = directory.join(NAME);
        let cannot = || format!("cannot write {}", path.display());
        let is_taken = || {
            let name = directory.display();
            format!("a lab already runs in {name}; end it, or choose another directory")
        };
        ensure!(Client::connect(directory).is_err(), is_taken());
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot)?;
        let flags =
            OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR);
        let file = File::from(file.with_context(cannot)?);
        let found = file.metadata()?;
        ensure!(
            found.is_file() && found.uid() == rustix::process::geteuid().as_raw(),
            "{}: it is not a file of yours",
            cannot()
        );
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(is_taken()),
            locked => locked.with_context(cannot)?,
        }
        file.set_len(0).with_context(cannot)?;
        Ok((Self { reader: File::open(&path)?, unshown: Vec::new() }, file))
    }

    pub fn show_news(&mut self, progress: &Progress) -> io::Result<()> {
        self.reader.read_to_end(&mut self.unshown)?;
        if let Some(last) = self.unshown.iter().rposition(|&byte| byte == b'\n') {
            progress.show(&String::from_utf8_lossy(self.unshown.drain(..=last).as_slice()));
        }
        Ok(())
    }
}
