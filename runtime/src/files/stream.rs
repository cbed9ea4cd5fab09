//! A file that grows while a lab runs.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{Place, Readers, Sink, replace};

/// Past this much that a reader has not taken, the writer goes at the reader's pace.
const MAX_QUEUED: usize = 64 << 20;
/// How long a reader may take nothing while the queue is full, and at the end.
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(3);
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(10);

/// A regular file takes an earlier one's place with its first write, and grows by whole writes.
/// What a pipe has no room for is queued. After an error, every call repeats it.
#[derive(Debug)]
pub struct Stream {
    path: PathBuf,
    target: Target,
}

#[derive(Debug)]
enum Target {
    Unwritten(PathBuf, Readers),
    File { file: File, len: u64 },
    Pipe(Arc<Pipe>),
    Failed(io::Error),
}

impl Stream {
    /// Leaves an earlier file as it is for now, and does not wait for a FIFO's reader.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::create_for(path, Readers::Usual)
    }

    /// As [`Self::create`], but only its owner may read a regular file.
    pub fn create_private(path: &Path) -> io::Result<Self> {
        Self::create_for(path, Readers::Owner)
    }

    fn create_for(path: &Path, readers: Readers) -> io::Result<Self> {
        let target = match Place::of(path) {
            Place::Regular(path) => {
                replace::aside(&path, readers).map(|_| Target::Unwritten(path, readers))?
            }
            place => Target::Pipe(Arc::new(Pipe::new(Sink::open(place)?))),
        };
        Ok(Self { path: path.to_owned(), target })
    }

    /// The path that it was created with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits until all that was written has been taken, for as long as its reader reads on.
    pub fn finish(&mut self) -> io::Result<()> {
        let outcome = match &self.target {
            Target::Pipe(pipe) => {
                // A pager may rest on standard output for as long as it likes.
                let patience =
                    if pipe.sink.is_standard() { Duration::MAX } else { PATIENCE_AT_THE_END };
                pipe.drain(&mut pipe.lock(), 0, patience)
            }
            _ => self.append(&[]),
        };
        self.keep_failure(outcome)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.target {
            Target::Unwritten(path, readers) => {
                let file = replace::replace(path, *readers, |file| file.write_all(bytes))?;
                // Not every file system has locks.
                let _ = file.try_lock();
                self.target = Target::File { file, len: bytes.len() as u64 };
            }
            Target::File { file, len } => {
                if let Err(error) = file.write_all(bytes) {
                    // Take back half a record.
                    let _ = file.set_len(*len);
                    return Err(error);
                }
                *len += bytes.len() as u64;
            }
            Target::Pipe(pipe) => pipe.append(bytes)?,
            Target::Failed(error) => return Err(copy_of(error)),
        }
        Ok(())
    }

    fn keep_failure(&mut self, outcome: io::Result<()>) -> io::Result<()> {
        outcome.inspect_err(|error| self.target = Target::Failed(copy_of(error)))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = self.append(bytes);
        self.keep_failure(outcome).map(|()| bytes.len())
    }

    /// Tells of a failure, and waits for no reader.
    fn flush(&mut self) -> io::Result<()> {
        match &self.target {
            Target::Unwritten(..) | Target::File { .. } => Ok(()),
            _ => self.write(&[]).map(drop),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Target::Pipe(_) = self.target {
            let _ = self.finish();
        }
    }
}

pub(crate) fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

#[derive(Debug)]
struct Pipe {
    sink: Sink,
    queue: Mutex<Queue>,
}

#[derive(Debug)]
struct Queue {
    bytes: VecDeque<u8>,
    /// When the reader last took something, or had nothing to take.
    moved: Instant,
    failure: Option<io::Error>,
    has_thread: bool,
}

impl Pipe {
    fn new(sink: Sink) -> Self {
        let (bytes, moved) = (VecDeque::new(), Instant::now());
        Self { sink, queue: Mutex::new(Queue { bytes, moved, failure: None, has_thread: false }) }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn append(self: &Arc<Self>, bytes: &[u8]) -> io::Result<()> {
        let mut queue = self.lock();
        if queue.bytes.is_empty() {
            queue.moved = Instant::now();
        }
        queue.bytes.extend(bytes);
        // While the thread waits for room there is none, and a lab need not ask at every turn.
        if queue.has_thread && queue.bytes.len() <= MAX_QUEUED {
            return Ok(());
        }
        self.drain(&mut queue, MAX_QUEUED, PATIENCE_WHEN_FULL)?;
        if !queue.bytes.is_empty() && !queue.has_thread {
            let pipe = Arc::clone(self);
            std::thread::Builder::new().name("output".into()).spawn(move || pipe.feed_reader())?;
            queue.has_thread = true;
        }
        Ok(())
    }

    fn feed_reader(&self) {
        loop {
            self.sink.pause();
            let mut queue = self.lock();
            if self.drain(&mut queue, usize::MAX, Duration::MAX).is_err() || queue.bytes.is_empty()
            {
                queue.has_thread = false;
                return;
            }
        }
    }

    /// Writes what fits, and then waits until no more than `most` bytes are left.
    fn drain(&self, queue: &mut Queue, most: usize, patience: Duration) -> io::Result<()> {
        while queue.failure.is_none() && !queue.bytes.is_empty() {
            match self.sink.offer(queue.bytes.as_slices().0) {
                Ok(0) if queue.bytes.len() <= most => break,
                Ok(0) => match self.sink.check_patience(queue.moved, patience) {
                    Ok(()) => self.sink.pause(),
                    Err(error) => queue.failure = Some(error),
                },
                Ok(count) => {
                    queue.bytes.drain(..count);
                    queue.moved = Instant::now();
                }
                Err(error) => queue.failure = Some(error),
            }
        }
        queue.failure.as_ref().map_or(Ok(()), |error| Err(copy_of(error)))
    }
}
