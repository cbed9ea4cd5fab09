//! The thread that sits at an iPXE machine's serial ports.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::dialogue::{Dialogue, Progress, Reaction};
use crate::guest::command::Sink;

/// After so long a silence, a line is shown before it has ended: it may be a prompt.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub(super) struct Terminal {
    pub dialogue: Dialogue,
    /// Published once the lines that tell of it have been shown.
    pub progress: Arc<Mutex<Progress>>,
    /// Feeds the guest's log, and its scan for a kernel's reports.
    pub log: UnixStream,
    pub display: Sink,
    /// What the display has of an unfinished line.
    pub shown: String,
}

impl Terminal {
    /// Runs until QEMU ends. UEFI shares the first port; a BIOS has one of its own.
    pub fn serve(mut self, first: UnixStream, bios: Option<UnixListener>) -> io::Result<()> {
        let Some(listener) = bios else { return self.relay(&first, None) };
        // If the first port stirs before QEMU has connected, QEMU has ended.
        while readable([&listener, &first])? == [false; 2] {}
        listener.set_nonblocking(true)?;
        self.relay(&listener.accept()?.0, Some(&first))
    }

    fn relay(&mut self, mut console: &UnixStream, serial: Option<&UnixStream>) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            let ready = readable([console, serial.unwrap_or(console)])?;
            let mut heard = 0;
            if ready[0] {
                let length = console.read(&mut buffer).unwrap_or(0);
                let reaction = self.dialogue.hear_console(&buffer[..length]);
                // If QEMU has gone, the next read says so.
                let _ = console.write_all(&reaction.keys);
                self.show(&reaction);
                heard += length;
            }
            if let Some(mut serial) = serial.filter(|_| ready[1]) {
                let length = serial.read(&mut buffer).unwrap_or(0);
                let reaction = self.dialogue.hear_serial(&buffer[..length]);
                self.show(&reaction);
                heard += length;
            }
            let progress = self.dialogue.progress.clone();
            if heard == 0 || progress.text_seen || progress.stuck.is_some() {
                self.display(self.dialogue.unfinished(), false);
            }
            *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = progress;
            if heard == 0 && ready != [false; 2] {
                if !self.shown.is_empty() {
                    self.display(self.shown.clone(), true);
                }
                return Ok(());
            }
            // A port writes a byte at a time; waking for each would slow the guest.
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    fn show(&mut self, reaction: &Reaction) {
        for line in &reaction.lines {
            let _ = self.log.write_all(format!("{line}\n").as_bytes());
            self.display(line.clone(), true);
        }
    }

    fn display(&mut self, line: String, ends: bool) {
        // iPXE will erase a progress figure.
        if !ends && (line.is_empty() || line.ends_with('%')) {
            return;
        }
        let fresh = line.strip_prefix(&self.shown).map_or_else(|| format!("\n{line}"), From::from);
        let end = if ends { "\n" } else { "" };
        // A reader that has gone away does not stop the boot.
        let _ = write!(self.display, "{fresh}{end}").and_then(|()| self.display.flush());
        self.shown = if ends { String::new() } else { line };
    }
}

/// Which of the two can be read, or have closed; neither, after a silence.
fn readable(sources: [&dyn AsFd; 2]) -> io::Result<[bool; 2]> {
    let mut polled = sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&SILENCE)))?;
    Ok(polled.map(|source| !source.revents().is_empty()))
}
