//! Marks each line of a guest's output with the guest's name.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A longer line is broken, so that output with no line ends takes bounded memory.
const LINE_LIMIT: usize = 1 << 20;

/// Writes whole lines only, so that several guests' lines never mix. Clones share one line.
pub struct Prefixed<W>(Arc<Mutex<Line<W>>>);

struct Line<W> {
    destination: W,
    text: Vec<u8>,
    prefix_length: usize,
}

impl<W: Write> Prefixed<W> {
    pub fn new(node: usize, destination: W) -> Self {
        let text = format!("node{node}: ").into_bytes();
        Self(Arc::new(Mutex::new(Line { destination, prefix_length: text.len(), text })))
    }

    /// Writes out a last line that had no end.
    pub fn finish(&self) {
        // The lock is taken only if a reader has stopped reading, and then nothing can be written.
        if let Ok(mut line) = self.0.try_lock()
            && line.text.len() > line.prefix_length
        {
            let _ = line.end();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Line<W>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<W> Clone for Prefixed<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Write> Line<W> {
    fn end(&mut self) -> io::Result<()> {
        self.text.push(b'\n');
        let written = self.destination.write_all(&self.text);
        self.text.truncate(self.prefix_length);
        written
    }
}

impl<W: Write> Write for Prefixed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = self.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let complete = piece.strip_suffix(b"\n");
            line.text.extend(complete.unwrap_or(piece));
            if complete.is_some() || line.text.len() > LINE_LIMIT {
                line.end()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lock().destination.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_marked_however_they_arrive() {
        let mut writer = Prefixed::new(2, Vec::new());
        for piece in [&b"on"[..], b"e\n\n\xfft", b"wo"] {
            writer.write_all(piece).unwrap();
        }
        assert_eq!(writer.lock().destination, b"node2: one\nnode2: \n");
        writer.finish();
        writer.finish();
        assert_eq!(writer.lock().destination, b"node2: one\nnode2: \nnode2: \xfftwo\n");
    }
}
