//! A client's command in a guest, from its request to its end.

use std::ffi::OsStr;
use std::io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ib_protocol::text::printable;
use lab::control::ControlError;
use runtime::control::{
    Bytes, Caller, Cause, FromCommand, MAX_LINE, Run, Terminal, ToCommand, line,
};
use serde_json::json;

use crate::guest::{Command, Guest, GuestError, Process, Signaller, TerminalSize};

/// How often the client, the time limit and the lab's end are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long a lab that is ending waits for a client to take what it has to say.
pub(super) const LAST_WORDS: Duration = Duration::from_secs(2);
/// Shells add this to the number of the signal that ended a program.
const SIGNALLED: i32 = 128;

pub(super) fn serve(
    guest: &Guest,
    run: &Run,
    timeout: Option<Duration>,
    caller: Caller,
    cancel: &AtomicBool,
) {
    let ready = guest.wait_until_ready().map_err(refusal);
    if caller.has_hung_up() {
        return;
    }
    match ready.and_then(|()| start(guest, run, timeout)) {
        // An error says only that the client has gone.
        Ok((process, stdin)) => _ = attend(process, stdin, &caller, cancel),
        Err(error) => caller.answer(Err(error)),
    }
}

fn start(
    guest: &Guest,
    run: &Run,
    timeout: Option<Duration>,
) -> Result<(Process, Option<PipeWriter>), ControlError> {
    let arguments = run.arguments.iter().map(|word| OsStr::from_bytes(word.as_bytes()));
    let mut command = Command::new(arguments).paced().timeout(timeout.unwrap_or(Duration::MAX));
    if let Some(terminal) = run.terminal {
        command = command.terminal(size(terminal));
    }
    let (source, stdin) = run.stdin.then(io::pipe).transpose().map_err(refusal)?.unzip();
    if let Some(source) = source {
        command = command.stdin(source);
    }
    Ok((guest.spawn(command).map_err(refusal)?, stdin))
}

fn attend(
    process: Process,
    stdin: Option<PipeWriter>,
    caller: &Caller,
    cancel: &AtomicBool,
) -> io::Result<()> {
    let stream = caller.keep()?;
    stream.set_write_timeout(Some(TICK))?;
    let (input, (complain, complaints)) = (caller.input(), mpsc::channel());
    let mut client = Client { caller, stream, cancel, cancelled_at: None };
    let signaller = process.signaller();
    thread::scope(|scope| {
        let read = move || read_client(input, stdin, &signaller, &complain);
        thread::Builder::new().name("client's input".into()).spawn_scoped(scope, read)?;
        let outcome = client.follow(process, &complaints);
        // It ends the other thread's wait.
        let _ = stream.shutdown(Shutdown::Both);
        outcome
    })
}

/// A client that closes only its writing side has ended the command's input, and no more.
fn read_client(
    input: impl Read,
    mut stdin: Option<PipeWriter>,
    process: &Signaller,
    complain: &Sender<String>,
) {
    let mut input = BufReader::new(input);
    loop {
        let mut text = Vec::new();
        if !matches!((&mut input).take(MAX_LINE as u64).read_until(b'\n', &mut text), Ok(1..)) {
            return;
        }
        match serde_json::from_slice(&text) {
            Ok(ToCommand::Stdin(Bytes(data))) => {
                stdin.take_if(|pipe| data.is_empty() || pipe.write_all(&data).is_err());
            }
            Ok(ToCommand::Signal(number)) => process.signal(number.into()),
            Ok(ToCommand::Resize(terminal)) => process.resize(size(terminal)),
            Err(error) => {
                let problem = match text.len() {
                    MAX_LINE => format!("a line has {MAX_LINE} bytes at most"),
                    _ => {
                        format!("the line is not for a command: {}", printable(&error.to_string()))
                    }
                };
                let _ = complain.send(problem);
                // So that the command does not take it for the proper end of its input.
                return drop(io::copy(&mut input, &mut io::sink()));
            }
        }
    }
}

struct Client<'a> {
    caller: &'a Caller,
    stream: &'a UnixStream,
    cancel: &'a AtomicBool,
    cancelled_at: Option<Instant>,
}

impl Client<'_> {
    /// However it returns, the command has ended or been killed.
    fn follow(&mut self, process: Process, complaints: &Receiver<String>) -> io::Result<()> {
        self.send(&line(&json!({ "ok": {} })), Some(&process))?;
        while let Some([stdout, stderr]) = process.read(TICK) {
            if !stdout.is_empty() {
                self.send(&line(&FromCommand::Stdout(Bytes(stdout))), Some(&process))?;
            }
            if !stderr.is_empty() {
                self.send(&line(&FromCommand::Stderr(Bytes(stderr))), Some(&process))?;
            }
            if self.caller.has_hung_up() {
                return Ok(());
            }
            let problem = match complaints.try_recv() {
                Ok(message) => GuestError::BadInput(message),
                // A command that never stops writing would not notice.
                Err(_) if self.cancel.load(Ordering::Relaxed) => GuestError::Cancelled,
                Err(_) => continue,
            };
            drop(process);
            return self.send(&line(&loss(&problem)), None);
        }
        let ending = process.wait().map_or_else(
            |error| loss(&error),
            |output| {
                let signal = output.status.signal();
                let status = output.status.code().unwrap_or(SIGNALLED + signal.unwrap_or(0));
                FromCommand::Exit { status, signal }
            },
        );
        self.send(&line(&ending), None)
    }

    /// Waits for as long as the client does not read, and the lab lasts.
    fn send(&mut self, mut bytes: &[u8], process: Option<&Process>) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                Err(error) => return Err(error),
            }
            process.into_iter().for_each(Process::kill_if_late);
            if self.cancel.load(Ordering::Relaxed)
                && self.cancelled_at.get_or_insert_with(Instant::now).elapsed() > LAST_WORDS
            {
                return Err(TimedOut.into());
            }
        }
        Ok(())
    }
}

fn loss(error: &GuestError) -> FromCommand {
    let cause = match error {
        GuestError::TimedOut { .. } => Cause::TimedOut,
        GuestError::Rebooted { .. } => Cause::Rebooted,
        GuestError::PoweredOff { .. } => Cause::PoweredOff,
        GuestError::BadInput(_) => Cause::BadInput,
        GuestError::Cancelled => {
            let message = "the lab has ended before the command".to_owned();
            return FromCommand::Lost { cause: Cause::LabEnded, message };
        }
        _ => Cause::GuestFailed,
    };
    FromCommand::Lost { cause, message: error.to_string() }
}

fn refusal(error: impl ToString) -> ControlError {
    ControlError::new(error.to_string())
}

fn size(Terminal { rows, columns }: Terminal) -> TerminalSize {
    TerminalSize { rows, columns }
}
