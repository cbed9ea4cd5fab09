//! A pipe, a device or a standard stream, whose reader may stop reading.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Place;

const TICK: Duration = Duration::from_millis(20);
/// After [`hurry`], how long a reader may take nothing, and how long it may take in all.
const HURRIED_PAUSE: Duration = Duration::from_secs(1);
const HURRIED_TOTAL: Duration = Duration::from_secs(10);
/// What a descriptor that polls as writable takes with no wait.
const PIPE_BUF: usize = 4096;

static IS_HURRIED: AtomicBool = AtomicBool::new(false);

/// From now on no output waits long for its reader. A signal handler may call this.
pub fn hurry() {
    IS_HURRIED.store(true, Ordering::Relaxed);
}

/// As a [`Write`], it waits for its reader until [`hurry`] is called.
#[derive(Debug)]
pub struct Sink {
    place: Place,
    /// Empty while a FIFO has had no reader.
    file: OnceLock<File>,
    /// Whether it is a terminal or socket that other processes share, so that it must stay blocking.
    can_block: bool,
    hurried_since: OnceLock<Instant>,
    is_given_up: AtomicBool,
}

impl Sink {
    /// Does not wait for a FIFO's reader.
    pub fn open(place: Place) -> io::Result<Self> {
        let (file, can_block) = match place {
            Place::Stdout => standard(&place, io::stdout().as_fd())?,
            Place::Stderr => standard(&place, io::stderr().as_fd())?,
            _ => (open_now(&place)?, false),
        };
        Ok(Self {
            place,
            file: file.map_or_else(OnceLock::new, OnceLock::from),
            can_block,
            hurried_since: OnceLock::new(),
            is_given_up: AtomicBool::new(false),
        })
    }

    pub(super) fn is_standard(&self) -> bool {
        matches!(self.place, Place::Stdout | Place::Stderr)
    }

    /// Writes as much as fits now, which may be nothing.
    pub(super) fn offer(&self, mut bytes: &[u8]) -> io::Result<usize> {
        if self.file.get().is_none()
            && let Some(file) = open_now(&self.place)?
        {
            let _ = self.file.set(file);
        }
        let Some(file) = self.file.get() else { return Ok(0) };
        if self.can_block {
            if !has_room(file, Duration::ZERO) {
                return Ok(0);
            }
            bytes = &bytes[..bytes.len().min(PIPE_BUF)];
        }
        match rustix::io::write(file, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            written => Ok(written?),
        }
    }

    /// Waits a moment for room.
    pub(super) fn pause(&self) {
        match self.file.get() {
            Some(file) => _ = has_room(file, TICK),
            None => std::thread::sleep(TICK),
        }
    }

    /// Fails when it is time to give up a reader that last took something at `moved`.
    pub(super) fn check_patience(&self, moved: Instant, patience: Duration) -> io::Result<()> {
        let is_late = IS_HURRIED.load(Ordering::Relaxed)
            && (moved.elapsed() > HURRIED_PAUSE
                || self.hurried_since.get_or_init(Instant::now).elapsed() > HURRIED_TOTAL);
        if is_late || moved.elapsed() > patience || self.is_given_up.load(Ordering::Relaxed) {
            self.is_given_up.store(true, Ordering::Relaxed);
            return Err(io::Error::other(match self.file.get() {
                Some(_) => "its reader has stopped reading",
                None => "nobody has opened it for reading",
            }));
        }
        Ok(())
    }
}

impl Write for &Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let started = Instant::now();
        loop {
            let count = self.offer(bytes)?;
            if count > 0 || bytes.is_empty() {
                return Ok(count);
            }
            self.check_patience(started, Duration::MAX)?;
            self.pause();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A pipe is opened anew, as its blocking mode is shared. A file keeps its shared position.
fn standard(place: &Place, descriptor: BorrowedFd<'_>) -> io::Result<(Option<File>, bool)> {
    let shared = File::from(descriptor.try_clone_to_owned()?);
    let kind = shared.metadata()?.file_type();
    Ok(match kind.is_fifo().then(|| open_now(place)) {
        Some(Ok(Some(own))) => (Some(own), false),
        _ => (Some(shared), !kind.is_file()),
    })
}

/// `None` for a FIFO with no reader.
fn open_now(place: &Place) -> io::Result<Option<File>> {
    let flags =
        OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match rustix::fs::open(place.path(), flags, Mode::empty()) {
        Err(Errno::NXIO) if place.path().metadata()?.file_type().is_fifo() => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

/// An error counts as room, so that the write finds it.
fn has_room(file: &File, within: Duration) -> bool {
    let within = Timespec::try_from(within).unwrap_or_default();
    poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&within)).is_ok_and(|ready| ready > 0)
}
