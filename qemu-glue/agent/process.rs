//! One command of the host's, with its input and output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::protocol::{CHUNK, Message, OUTPUT_WINDOW, Stream, TerminalSize};
use crate::{Host, owners, system};

/// The most that a pipe can hold, and so the most that a command can have left unread in one.
const PIPE_LIMIT: usize = 1 << 20;
/// How often a command whose output is held up is looked at, in case it has been killed.
const HELD_POLL: Duration = Duration::from_millis(100);

pub struct Process {
    group: u32,
    input: Sender<Vec<u8>>,
    terminal: Option<File>,
    reporter: JoinHandle<()>,
    /// How much of its output the host has taken.
    taken: Arc<AtomicUsize>,
}

struct Started {
    child: Child,
    input: File,
    outputs: Vec<(Stream, File)>,
    terminal: Option<File>,
}

impl Process {
    /// Starts a command. If that fails, tells the host as a shell would.
    pub fn start(
        id: u32,
        arguments: &[Vec<u8>],
        terminal: Option<TerminalSize>,
        host: &Host,
    ) -> Option<Self> {
        let arguments: Vec<&OsStr> = arguments.iter().map(|a| OsStr::from_bytes(a)).collect();
        let program = arguments.first().copied().unwrap_or_default();
        let mut command = Command::new(program);
        command.args(arguments.iter().skip(1));
        let started = match terminal {
            Some(size) => on_terminal(command, size),
            None => on_pipes(command),
        };
        match started.and_then(|started| Self::attend(id, started, host)) {
            Ok(process) => Some(process),
            Err(error) => {
                let data = format!("cannot run {}: {error}\n", program.display()).into_bytes();
                host.send(&Message::Output { id, stream: Stream::Stderr, data });
                let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                host.send(&Message::Exited { id, wait_status: code << 8 });
                None
            }
        }
    }

    fn attend(id: u32, started: Started, host: &Host) -> io::Result<Self> {
        let Started { mut child, input: mut stdin, mut outputs, terminal } = started;
        let group = child.id();
        let (input, chunks) = mpsc::channel::<Vec<u8>>();
        let to_host = host.clone();
        thread::Builder::new().spawn(move || {
            for chunk in chunks {
                if chunk.is_empty() || stdin.write_all(&chunk).is_err() {
                    break;
                }
                to_host.send(&Message::InputTaken { id });
            }
        })?;

        let exited = system::exit_notice(group)?;
        let (host, taken) = (host.clone(), Arc::<AtomicUsize>::default());
        let progress = taken.clone();
        let reporter = thread::Builder::new().spawn(move || {
            forward_output(id, &mut outputs, &exited, &progress, &host);
            let wait_status = child.wait().map_or(1 << 8, ExitStatusExt::into_raw);
            // Whoever waits for the command then finds its name in the diagnoses.
            owners::catch_up();
            host.send(&Message::Exited { id, wait_status });
            // A daemon that the command left behind must not die of a closed pipe.
            for (_, mut output) in outputs {
                thread::spawn(move || io::copy(&mut output, &mut io::sink()));
            }
        })?;
        Ok(Self { group, input, terminal, reporter, taken })
    }

    pub fn is_running(&self) -> bool {
        !self.reporter.is_finished()
    }

    /// Passes a chunk to the command's standard input; an empty one closes it.
    pub fn feed(&self, data: Vec<u8>) {
        // The command may have closed its input.
        let _ = self.input.send(data);
    }

    pub fn note_taken(&self, count: u32) {
        self.taken.fetch_add(count as usize, Ordering::Relaxed);
        self.reporter.thread().unpark();
    }

    pub fn signal(&self, signal: i32) {
        system::signal_group(self.group, signal);
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            system::resize(terminal, size);
        }
    }
}

fn on_pipes(mut command: Command) -> io::Result<Started> {
    let ((stdin, input), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let child = command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn()?;
    let file = |end: OwnedFd| File::from(end);
    let outputs = vec![(Stream::Stdout, file(out.into())), (Stream::Stderr, file(err.into()))];
    Ok(Started { child, input: file(input.into()), outputs, terminal: None })
}

fn on_terminal(mut command: Command, size: TerminalSize) -> io::Result<Started> {
    let terminal = system::attach_terminal(&mut command)?;
    system::resize(&terminal, size);
    Ok(Started {
        child: command.spawn()?,
        input: terminal.try_clone()?,
        outputs: vec![(Stream::Stdout, terminal.try_clone()?)],
        terminal: Some(terminal),
    })
}

/// Forwards output until the command exits, and then what it left in its pipes. Waiting for the
/// pipes' ends instead would also wait for every daemon that it started.
fn forward_output(
    id: u32,
    outputs: &mut Vec<(Stream, File)>,
    exited: &OwnedFd,
    taken: &AtomicUsize,
    host: &Host,
) {
    let mut buffer = vec![0; CHUNK];
    let mut allowance = outputs.len() * PIPE_LIMIT;
    let mut sent = 0;
    while allowance > 0 {
        let mut sources: Vec<_> = outputs.iter().map(|(_, file)| file.as_fd()).collect();
        sources.push(exited.as_fd());
        // Look at the exit first: output that precedes it is then sure to be seen.
        let has_exited = system::readable(&[exited.as_fd()], false)[0];
        if !has_exited && sent >= taken.load(Ordering::Relaxed) + OUTPUT_WINDOW {
            thread::park_timeout(HELD_POLL);
            continue;
        }
        let ready = system::readable(&sources, !has_exited);
        if has_exited && !ready[..outputs.len()].contains(&true) {
            return;
        }
        let mut ready = ready.into_iter();
        outputs.retain_mut(|(stream, file)| {
            if ready.next() != Some(true) {
                return true;
            }
            // A terminal reports its end as an error.
            let length = file.read(&mut buffer).unwrap_or(0);
            if length > 0 {
                host.send(&Message::Output {
                    id,
                    stream: *stream,
                    data: buffer[..length].to_vec(),
                });
            }
            sent += length;
            if has_exited {
                allowance = allowance.saturating_sub(length);
            }
            length > 0
        });
    }
}
