//! Marks each line of a guest's output with the guest's name.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ib_protocol::text::printable;

/// A longer line is broken, so that output with no line ends takes bounded memory.
const LINE_LIMIT: usize = 1 << 20;

/// Writes whole lines only, so that several guests' lines never mix. Clones share one line.
pub struct Prefixed<W>(Arc<Mutex<Line<W>>>);

struct Line<W> {
    destination: W,
    prefix: String,
    text: Vec<u8>,
}

impl<W: Write> Prefixed<W> {
    pub fn new(node: usize, destination: W) -> Self {
        let prefix = format!("node{node}: ");
        Self(Arc::new(Mutex::new(Line { destination, prefix, text: Vec::new() })))
    }

    /// Writes out a last line that had no end.
    pub fn finish(&self) {
        // The lock is taken only if a reader has stopped reading, and then nothing can be written.
        if let Ok(mut line) = self.0.try_lock()
            && !line.text.is_empty()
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
    /// What follows a carriage return would paint over the prefix, so it gets a line of its own.
    fn end(&mut self) -> io::Result<()> {
        let mut parts = self.text.split(|&byte| byte == b'\r').filter(|part| !part.is_empty());
        let mut shown = Vec::new();
        for part in [parts.next().unwrap_or_default()].into_iter().chain(parts) {
            shown.extend(self.prefix.as_bytes());
            escape(part, &mut shown);
            shown.push(b'\n');
        }
        self.text.clear();
        self.destination.write_all(&shown)
    }
}

/// Spells out whatever would steer a terminal. Tabs stay, and so do the letters of other encodings.
fn escape(bytes: &[u8], shown: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        let columns: Vec<_> = chunk.valid().split('\t').map(printable).collect();
        shown.extend(columns.join("\t").as_bytes());
        for &byte in chunk.invalid() {
            match char::from(byte).is_control() {
                true => shown.extend(byte.escape_ascii()),
                false => shown.push(byte),
            }
        }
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

    #[test]
    fn a_guest_cannot_paint_over_its_prefix() {
        for (written, shown) in [
            (&b"a\rnode1: b\n"[..], "node2: a\nnode2: node1: b\n"),
            (b"\ra\tb\r\r\n\r\n", "node2: a\tb\nnode2: \n"),
            (b"\x1b[1G\x08\x0b\n", "node2: \\u{1b}[1G\\u{8}\\u{b}\n"),
            (b"\x9bG \xc2\x9bG \xe2\x80\xae \xc3\xa9\n", "node2: \\x9bG \\u{9b}G \\u{202e} é\n"),
        ] {
            let mut writer = Prefixed::new(2, Vec::new());
            written.chunks(1).for_each(|byte| writer.write_all(byte).unwrap());
            assert_eq!(String::from_utf8_lossy(&writer.lock().destination), shown);
        }
    }
}
