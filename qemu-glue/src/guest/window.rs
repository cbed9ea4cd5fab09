//! Limits how much of its input a guest's agent has yet to read.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A serial line of User-Mode Linux goes deaf for good once its 4 KiB buffer has filled.
const SERIAL_WINDOW: usize = 3072;
const PIECE: usize = 1024;

pub(super) struct Window {
    /// `None` if there is no limit, or no reader any more.
    unread: Mutex<Option<usize>>,
    changed: Condvar,
}

impl Window {
    pub fn new(is_serial: bool) -> Self {
        Self { unread: Mutex::new(is_serial.then_some(0)), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Option<usize>> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes `bytes` as fast as the agent reads them.
    pub fn write(&self, port: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
        if self.lock().is_none() {
            return port.write_all(bytes);
        }
        bytes.chunks(PIECE).try_for_each(|piece| {
            let is_full = |unread: &mut Option<usize>| {
                unread.is_some_and(|n| n + piece.len() > SERIAL_WINDOW)
            };
            let waited = self.changed.wait_while(self.lock(), is_full);
            if let Some(unread) = &mut *waited.unwrap_or_else(PoisonError::into_inner) {
                *unread += piece.len();
            }
            port.write_all(piece)
        })
    }

    pub fn note_read(&self, count: usize) {
        if let Some(unread) = &mut *self.lock() {
            *unread = unread.saturating_sub(count);
        }
        self.changed.notify_one();
    }

    pub fn close(&self) {
        *self.lock() = None;
        self.changed.notify_one();
    }
}
