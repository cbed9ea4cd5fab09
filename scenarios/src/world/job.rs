//! A command that runs in a guest, or on this machine at a node of the fabric.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use qemu_glue::guest::{Command, Guest, Process};
use rhai::Position;
use runtime::umad::{ToolEnding, ToolProgram, ToolSeat};
use rustix::process::Signal;
use tempfile::TempDir;

use super::lock;
use crate::stop::{Result, Stop};
use crate::value::{last_lines, show};

const MAX_OUTPUT: usize = 16 << 20;
/// How long a program's output is read after its end, if something that it started holds the pipe.
const LAST_OUTPUT_LIMIT: Duration = Duration::from_secs(2);
/// How long a script's end waits for a command that has just been launched to fail.
const START_TIME: Duration = Duration::from_secs(1);
/// Shells add this to the number of the signal that ended a program.
const SIGNALLED: i32 = 128;

/// One of a command's two outputs. What comes after the limit is dropped.
#[derive(Clone, Default)]
pub(crate) struct Collected(Arc<Mutex<Vec<u8>>>);

impl Collected {
    fn bytes(&self) -> Result<MutexGuard<'_, Vec<u8>>> {
        let bytes = lock(&self.0);
        if bytes.len() > MAX_OUTPUT {
            return Err(Stop::failed(format!("the command wrote over {} MiB", MAX_OUTPUT >> 20)));
        }
        Ok(bytes)
    }

    /// As much as has come of the line that starts there.
    pub fn line_from(&self, start: usize) -> Result<Option<Vec<u8>>> {
        let bytes = self.bytes()?;
        let mut lines = bytes.get(start..).unwrap_or_default().split_inclusive(|&b| b == b'\n');
        Ok(lines.next().map(<[u8]>::to_vec))
    }

    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }
}

impl Write for Collected {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let mut bytes = lock(&self.0);
        if bytes.len() <= MAX_OUTPUT {
            bytes.extend_from_slice(more);
        }
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Job {
    pub node: String,
    pub command: String,
    /// Standard output and standard error.
    pub outputs: [Collected; 2],
    /// Where in each the next wait starts.
    pub cursors: [usize; 2],
    /// Where it was launched, until the script waits for its end or signals it.
    pub unattended: Option<Position>,
    /// Its place among the chronicle's programs, and what events call its node.
    pub program: Option<(usize, String)>,
    pub is_end_marked: bool,
    started: Instant,
    status: Option<i32>,
    runner: Runner,
}

enum Runner {
    Guest(Option<Process>),
    Host(Program),
}

impl Job {
    fn new(node: String, command: String, outputs: [Collected; 2], runner: Runner) -> Self {
        let (cursors, started) = ([0; 2], Instant::now());
        let (unattended, program, is_end_marked, status) = Default::default();
        Self {
            node,
            command,
            outputs,
            cursors,
            unattended,
            program,
            is_end_marked,
            started,
            status,
            runner,
        }
    }

    pub fn in_guest(node: String, command: String, guest: &Guest) -> Result<Self> {
        guest.wait_until_ready()?;
        let outputs: [Collected; 2] = Default::default();
        let shell = Command::shell(&command).output_to(outputs[0].clone(), outputs[1].clone());
        let runner = Runner::Guest(Some(guest.spawn(shell)?));
        Ok(Self::new(node, command, outputs, runner))
    }

    /// `folder` is the script's.
    pub fn on_host(node: String, command: String, seat: ToolSeat, folder: &Path) -> Result<Self> {
        let outputs = Default::default();
        let runner = Runner::Host(Program::start(&command, &seat, folder, &outputs)?);
        Ok(Self::new(node, command, outputs, runner))
    }

    /// Its exit status, once it has ended and all its output is in.
    pub fn status(&mut self) -> Result<Option<i32>> {
        if self.status.is_none() {
            self.status = match &mut self.runner {
                Runner::Guest(process) => match process.take_if(|process| process.is_finished()) {
                    Some(ended) => as_in_a_shell(ended.wait()?.status),
                    None => None,
                },
                Runner::Host(program) => program.status()?,
            };
        }
        Ok(self.status)
    }

    /// What [`Self::status`] has last given.
    pub fn known_status(&self) -> Option<i32> {
        self.status
    }

    /// Unlike [`Self::status`], this leaves an error for the script to find.
    pub fn has_ended(&self) -> bool {
        match &self.runner {
            Runner::Guest(process) => process.as_ref().is_none_or(Process::is_finished),
            Runner::Host(program) => program.ending.is_some() || program.running.has_ended(),
        }
    }

    /// Whether it may yet turn out not to start.
    pub fn is_starting(&mut self) -> bool {
        self.unattended.is_some()
            && self.started.elapsed() < START_TIME
            && matches!(self.status(), Ok(None))
    }

    pub fn title(&self) -> String {
        format!("{} at {}", show(&self.command.trim().into()), self.node)
    }

    /// The end of what it has written, for a message.
    pub fn all_output(&self) -> Result<String> {
        let [output, errors] = &self.outputs;
        let text = format!("{}\n{}", last_lines(&output.text()?), last_lines(&errors.text()?));
        Ok(match text.trim() {
            "" => "no output".to_owned(),
            text => format!("this output:\n{text}"),
        })
    }

    /// Signals the command and all that it has started.
    pub fn signal(&self, signal: Signal) {
        match &self.runner {
            Runner::Guest(process) => process.iter().for_each(|p| p.signal(signal.as_raw())),
            Runner::Host(program) => program.running.signal(signal),
        }
    }
}

/// Dropping this kills all that the program has started.
struct Program {
    running: ToolProgram,
    readers: Vec<JoinHandle<()>>,
    /// How it ended, and when that was seen.
    ending: Option<(ToolEnding, Instant)>,
    _scratch: TempDir,
}

impl Program {
    fn start(
        script: &str,
        seat: &ToolSeat,
        folder: &Path,
        outputs: &[Collected; 2],
    ) -> Result<Self> {
        let scratch = runtime::files::private_folder().map_err(Stop::failed)?;
        let words = ["bash", "-e", "-o", "pipefail", "-c", script];
        let folder = std::path::absolute(folder.join(".")).unwrap_or_default();
        let variables = [("HCASIM_SCRIPT_DIR", folder.as_os_str())];
        let mut running = ToolProgram::in_background(&words, seat, scratch.path(), &variables)
            .map_err(|error| Stop::invalid(format!("cannot run bash: {error}")))?;
        let readers = running.take_outputs().map_or(Vec::new(), |(output, errors)| {
            vec![collect(output, outputs[0].clone()), collect(errors, outputs[1].clone())]
        });
        Ok(Self { running, readers, ending: None, _scratch: scratch })
    }

    fn status(&mut self) -> Result<Option<i32>> {
        if self.ending.is_none() && self.running.has_ended() {
            let ending = self.running.wait().ok_or(runtime::Error::Stopped)?;
            self.ending = Some((ending, Instant::now()));
        }
        let is_read = |(_, ended_at): &(_, Instant)| {
            self.readers.iter().all(JoinHandle::is_finished)
                || ended_at.elapsed() > LAST_OUTPUT_LIMIT
        };
        Ok(self.ending.filter(is_read).and_then(|(ending, _)| as_in_a_shell(ending.status)))
    }
}

fn as_in_a_shell(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| SIGNALLED + signal))
}

fn collect(mut pipe: impl Read + Send + 'static, mut output: Collected) -> JoinHandle<()> {
    thread::spawn(move || drop(io::copy(&mut pipe, &mut output)))
}
