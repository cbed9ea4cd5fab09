//! Running a program with the library preloaded, and clearing up after it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::{fs, io, thread};

use anyhow::Context;
use runtime::ibsim::{ToolLibrary, ToolNews, ToolSeat};
use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGPIPE};
use signal_hook::iterator::Signals;

/// A lab that is joined counts the rest.
const DIAGNOSES_PRINTED: usize = 10;

pub struct Program<'a> {
    pub command: &'a [OsString],
    pub library: &'a ToolLibrary,
    /// A folder that goes away afterwards.
    pub scratch: &'a Path,
    pub prints_diagnoses: bool,
}

pub struct Ending {
    pub succeeded: bool,
    /// The signal that hcasim was sent and that the program died of.
    pub shared_signal: Option<i32>,
}

impl Program<'_> {
    pub fn run(&self, seat: &ToolSeat) -> anyhow::Result<Ending> {
        let name = self.command[0].display();
        let mut signals = Signals::new(crate::signals::stopping().into_iter().chain([SIGCHLD]))?;
        let mut child = self.prepare(seat).spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow::anyhow!(
                "cannot run {name}: {error}. Debian has the usual tools in infiniband-diags and opensm"
            ),
            _ => anyhow::anyhow!("cannot run {name}: {error}"),
        })?;
        let (lab_gone, mut passed_on) = (signals.handle(), Vec::new());
        let (status, folders) = thread::scope(|scope| {
            let listener = scope.spawn(|| {
                let folders = self.follow_news(seat);
                lab_gone.close();
                folders
            });
            let status = wait(&mut child, &mut signals, &mut passed_on);
            seat.leave();
            (status, listener.join().unwrap_or_default())
        });
        folders.iter().for_each(|folder| remove_if_abandoned(folder));

        let Some(status) = status.with_context(|| format!("cannot wait for {name}"))? else {
            eprintln!("hcasim: the lab has stopped, so {name} was ended");
            return Ok(Ending { succeeded: false, shared_signal: None });
        };
        let shared_signal = status.signal().filter(|signal| passed_on.contains(signal));
        if !status.success() && shared_signal.is_none() && status.signal() != Some(SIGPIPE) {
            eprintln!("hcasim: {name} failed ({status})");
        }
        Ok(Ending { succeeded: status.success(), shared_signal })
    }

    fn prepare(&self, seat: &ToolSeat) -> Command {
        let mut command = Command::new(&self.command[0]);
        self.library.attach(command.args(&self.command[1..]), seat, self.scratch);
        if rustix::fs::access(".", Access::WRITE_OK).is_err() {
            eprintln!(
                "hcasim: libumad2sim must write in the current folder; using a temporary one"
            );
            command.current_dir(self.scratch);
        }
        qemu_glue::end_with_this_thread(&mut command, Signal::KILL);
        command
    }

    /// Returns the library's scratch folders.
    fn follow_news(&self, seat: &ToolSeat) -> Vec<PathBuf> {
        let (mut folders, mut printed) = (Vec::new(), 0);
        for news in seat.news() {
            match news {
                ToolNews::ScratchFolder(folder) => folders.push(folder),
                ToolNews::Diagnosis(line)
                    if self.prints_diagnoses && printed < DIAGNOSES_PRINTED =>
                {
                    printed += 1;
                    eprintln!("hcasim: {line}");
                }
                _ => {}
            }
        }
        folders
    }
}

/// Passes signals on until the child ends. If `signals` is closed first, it kills the child, which
/// would wait for ever, and returns `None`.
fn wait(
    child: &mut Child,
    signals: &mut Signals,
    passed_on: &mut Vec<i32>,
) -> io::Result<Option<ExitStatus>> {
    for signal in signals.forever() {
        if let Some(named) = Signal::from_named_raw(signal).filter(|_| signal != SIGCHLD) {
            passed_on.push(signal);
            kill_process(Pid::from_child(child), named)?;
        } else if let Some(status) = child.try_wait()? {
            // Ctrl-C reaches both, and its signal may still be waiting here.
            passed_on.extend(signals.pending());
            return Ok(Some(status));
        }
    }
    child.kill()?;
    child.wait().map(|_| None)
}

/// Removes a `sys-PID`, unless its process still runs in the background.
fn remove_if_abandoned(folder: &Path) {
    let Some(pid) = folder.file_name().and_then(|name| name.to_str()?.strip_prefix("sys-")) else {
        return;
    };
    // A process that has ended has no current folder, even before it is reaped.
    if fs::read_link(format!("/proc/{pid}/cwd")).is_err() {
        let _ = fs::remove_dir_all(folder.join("sys/class"));
        let _ = fs::remove_dir(folder.join("sys"));
        let _ = fs::remove_dir(folder);
    }
}
