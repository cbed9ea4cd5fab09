//! Writing a lab's [journal](lab::journal) to a file, on a thread of its own.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use lab::journal::{Header, Packer, Unrecordable};
use lab::{Lab, LabError, LabOptions};

use crate::Error;
use crate::files::{Stream, copy_of};

/// The writer wakes after this time, or for this many bytes. So a kill loses little more.
const PERIOD: Duration = Duration::from_millis(100);
const BATCH: usize = 1 << 20;
/// Past this many bytes that the writer has not taken, the lab goes at its pace.
const MAX_WAITING: usize = 16 << 20;

/// The recording of one lab. Its file can be replayed at any moment, as far as it has got.
pub struct Recording {
    path: PathBuf,
    options: Option<LabOptions>,
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    entries: Vec<u8>,
    has_writer: bool,
    is_closed: bool,
    failure: Option<io::Error>,
}

impl Recording {
    /// Builds a lab. With a path it is recorded from its start, and its entries wait for
    /// [`Self::open`].
    pub fn build(
        options: &LabOptions,
        path: Option<&Path>,
    ) -> Result<(Lab, Option<Self>), LabError> {
        let Some(path) = path else { return Ok((Lab::new(options)?, None)) };
        let shared = Arc::new(Shared::default());
        let sink = Arc::clone(&shared);
        let lab = Lab::journaled(options, move |entry| sink.push(entry))?;
        let (path, options) = (path.to_owned(), Some(options.clone()));
        Ok((lab, Some(Self { path, options, shared, writer: None })))
    }

    /// Creates the file, which only its owner may read. `start` is that of the lab's
    /// [capture](crate::Capture::create), so that a replay's has the same time stamps.
    pub fn open(&mut self, start: Duration) -> Result<(), Error> {
        let Some(options) = self.options.take() else { return Ok(()) };
        let open = || {
            let mut packer = Packer::new(&Header::new(options, start))?;
            let mut file = Stream::create_private(&self.path)?;
            file.write_all(&packer.pack(&[])?)?;
            let shared = Arc::clone(&self.shared);
            std::thread::Builder::new().name("recording".into()).spawn(move || {
                if let Err(error) = shared.write(packer, file) {
                    shared.fail(error);
                }
            })
        };
        let writer = open().map_err(|cause| Error::Recording { path: self.path.clone(), cause })?;
        (self.writer, self.shared.lock().has_writer) = (Some(writer), true);
        Ok(())
    }

    /// After an error the file gets no more, and what it has can still be replayed.
    pub fn check(&self) -> Result<(), Error> {
        let Some(cause) = self.shared.lock().failure.as_ref().map(copy_of) else { return Ok(()) };
        Err(Error::Recording { path: self.path.clone(), cause })
    }

    /// Completes the file. The lab must have had its last input.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.shared.lock().is_closed = true;
        self.shared.changed.notify_all();
        if let Some(Err(panic)) = self.writer.take().map(JoinHandle::join) {
            return Err(Error::from_panic(&*panic));
        }
        self.check()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail(&self, error: io::Error) {
        self.lock().failure.get_or_insert(error);
        self.changed.notify_all();
    }

    fn push(&self, entry: Result<&[u8], Unrecordable>) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => return self.fail(io::Error::other(error)),
        };
        let mut queue = self.lock();
        if queue.has_ended() {
            return;
        }
        let before = queue.entries.len();
        queue.entries.extend_from_slice(entry);
        if before < BATCH && queue.entries.len() >= BATCH {
            self.changed.notify_all();
        }
        let is_full =
            |it: &mut Queue| it.entries.len() >= MAX_WAITING && it.has_writer && !it.has_ended();
        drop(self.changed.wait_while(queue, is_full));
    }

    fn write(&self, mut packer: Packer, mut file: Stream) -> io::Result<()> {
        let mut batch = Vec::new();
        loop {
            let is_early = |queue: &mut Queue| queue.entries.len() < BATCH && !queue.has_ended();
            let waited = self.changed.wait_timeout_while(self.lock(), PERIOD, is_early);
            let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
            batch.clear();
            std::mem::swap(&mut batch, &mut queue.entries);
            let (has_ended, is_whole) = (queue.has_ended(), queue.failure.is_none());
            drop(queue);
            self.changed.notify_all();
            for piece in batch.chunks(BATCH) {
                file.write_all(&packer.pack(piece)?)?;
            }
            if has_ended {
                if is_whole {
                    file.write_all(&packer.finish()?)?;
                }
                return file.finish();
            }
        }
    }
}

impl Queue {
    fn has_ended(&self) -> bool {
        self.is_closed || self.failure.is_some()
    }
}
