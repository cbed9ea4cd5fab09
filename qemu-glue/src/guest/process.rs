//! A command that is running in a guest.

use std::io::{ErrorKind, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ib_protocol::text::printable;
use runtime::clock::Instant;
use rustix::process::Signal;

use super::link::{Ending, Link, Slot};
use super::protocol::{CHUNK, FRAME_LIMIT, Message};
use super::{Command, GuestError, Output, Result, TerminalSize};

/// A running command. Dropping this kills it, with its process group.
#[must_use = "dropping a process kills it"]
pub struct Process {
    link: Arc<Link>,
    pub(super) id: u32,
    summary: String,
    deadline: Option<Instant>,
}

impl Process {
    pub(super) fn start(link: &Arc<Link>, command: Command) -> Result<Self> {
        check(&command.arguments).map_err(|problem| GuestError::BadInput(problem.to_owned()))?;
        let summary = format!("`{}`", command.summary());
        let Command { arguments, input, sinks, is_paced, terminal, timeout } = command;
        let (input_taken, taken) = mpsc::sync_channel(1);
        let sinks = sinks.map(|sinks| Arc::new(Mutex::new(sinks)));
        let (collected, ending, taken_output) = Default::default();
        let slot = Slot { collected, sinks, input_taken, ending, is_paced, taken: taken_output };

        let mut state = link.lock();
        link.check_alive(&mut state)?;
        state.last_id = state.last_id.wrapping_add(1);
        let (id, boot) = (state.last_id, state.boot);
        state.processes.insert(id, slot);
        drop(state);

        link.send(&Message::Spawn { boot, id, terminal, arguments });
        match input {
            Some(source) => {
                let link = link.clone();
                thread::spawn(move || feed(&link, id, source, &taken));
            }
            None => link.send(&Message::Input { id, data: Vec::new() }),
        }
        let deadline = timeout.and_then(|limit| Instant::now().checked_add(limit));
        Ok(Self { link: link.clone(), id, summary, deadline })
    }

    /// Waits for the command's end. Daemons that it started live on, and their output is dropped.
    pub fn wait(self) -> Result<Output> {
        let ended = self.link.wait(&self.summary, self.deadline, |state| {
            let slot = state.processes.get_mut(&self.id)?;
            Some((slot.ending.take()?, std::mem::take(&mut slot.collected)))
        });
        match ended.map_err(|error| self.with_last_output(error))? {
            (Ending::Exited(status), [stdout, stderr]) => {
                self.link.lock().processes.remove(&self.id);
                Ok(Output { status: ExitStatus::from_raw(status), stdout, stderr })
            }
            (Ending::Rebooted, _) => Err(GuestError::Rebooted { node: self.link.node }),
            (Ending::PoweredOff, _) => Err(GuestError::PoweredOff { node: self.link.node }),
            (Ending::TimedOut, _) => {
                Err(self.link.timeout(&self.link.current(), self.summary.clone()))
            }
            (Ending::TooMuchOutput, _) => {
                let limit = self.link.lock().processes.get(&self.id).map_or(0, Slot::limit);
                let reason = format!("{} wrote over {} MiB", self.summary, limit >> 20);
                Err(GuestError::Failed { node: self.link.node, reason, console: Vec::new() })
            }
        }
    }

    /// Takes what a [paced](Command::paced) command has written to its two outputs, which is
    /// nothing if `patience` passes first. After `None`, [`Process::wait`] returns at once.
    pub(crate) fn read(&self, patience: Duration) -> Option<[Vec<u8>; 2]> {
        self.kill_if_late();
        let asked = Instant::now();
        let news = self.link.wait(&self.summary, None, |state| {
            let slot = state.processes.get_mut(&self.id)?;
            let outputs = std::mem::take(&mut slot.collected);
            match outputs.iter().map(Vec::len).sum() {
                0 if slot.ending.is_some() => Some(None),
                0 => (asked.elapsed() >= patience).then_some(Some(outputs)),
                count => {
                    self.link.note_taken(self.id, slot, count);
                    Some(Some(outputs))
                }
            }
        });
        news.ok().flatten()
    }

    /// Keeps the time limit of a command that nobody waits for just now.
    pub(crate) fn kill_if_late(&self) {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            && let Some(slot) = self.link.lock().processes.get_mut(&self.id)
            && slot.ending.is_none()
        {
            slot.ending = Some(Ending::TimedOut);
            self.signal(Signal::KILL.as_raw());
        }
    }

    /// Whether [`Process::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        let mut state = self.link.lock();
        state.processes.get(&self.id).is_some_and(|slot| slot.ending.is_some())
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.link.check_alive(&mut state).is_err()
    }

    /// Waits, within the command's time limit, until its collected output holds `text`.
    /// Returns false if the command ends without having written it.
    pub fn wait_for_output(&self, text: &str) -> Result<bool> {
        let awaited = format!("{text:?} from {}", self.summary);
        let found = self.link.wait(&awaited, self.deadline, |state| {
            let slot = state.processes.get(&self.id)?;
            let holds = |output: &Vec<u8>| memchr::memmem::find(output, text.as_bytes()).is_some();
            let found = slot.collected.iter().any(holds);
            (found || slot.ending.is_some()).then_some(found)
        });
        found.map_err(|error| self.with_last_output(error))
    }

    /// Sends a signal, by its number, to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.signaller().signal(signal);
    }

    /// Changes the size of the command's terminal.
    pub fn resize(&self, size: TerminalSize) {
        self.signaller().resize(size);
    }

    pub(crate) fn signaller(&self) -> Signaller {
        Signaller { link: self.link.clone(), id: self.id }
    }

    /// What a command wrote before it hung would otherwise be lost.
    fn with_last_output(&self, mut error: GuestError) -> GuestError {
        if let GuestError::TimedOut { awaited, .. } = &mut error
            && let Some(slot) = self.link.lock().processes.get(&self.id)
        {
            for output in slot.collected.iter().filter(|output| !output.is_empty()) {
                let end = String::from_utf8_lossy(&output[output.len().saturating_sub(2000)..]);
                awaited.extend(end.trim_end().lines().map(|line| format!("\n{}", printable(line))));
            }
        }
        error
    }
}

/// Reaches a command from a thread that does not own it.
pub(crate) struct Signaller {
    link: Arc<Link>,
    id: u32,
}

impl Signaller {
    pub fn signal(&self, signal: i32) {
        self.link.send(&Message::Signal { id: self.id, signal });
    }

    pub fn resize(&self, size: TerminalSize) {
        self.link.send(&Message::Resize { id: self.id, size });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.link.lock().processes.remove(&self.id).is_some() {
            self.signal(Signal::KILL.as_raw());
        }
    }
}

fn check(arguments: &[Vec<u8>]) -> Result<(), &'static str> {
    if arguments.is_empty() {
        Err("the command is empty")
    } else if arguments.iter().any(|argument| argument.contains(&0)) {
        Err("an argument holds a NUL byte")
    } else if arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > FRAME_LIMIT / 2 {
        Err("the command is longer than 2 MiB")
    } else {
        Ok(())
    }
}

/// Sends a chunk whenever the last has been taken, until the source or the command ends.
fn feed(link: &Link, id: u32, mut source: Box<dyn Read + Send>, taken: &Receiver<()>) {
    let mut buffer = vec![0; CHUNK];
    loop {
        let length = match source.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => {
                tracing::warn!("the command's input ends here: {error}");
                0
            }
            Ok(length) => length,
        };
        link.send(&Message::Input { id, data: buffer[..length].to_vec() });
        if length == 0 || taken.recv().is_err() {
            return;
        }
    }
}
