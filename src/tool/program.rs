//! Running a program at a node, and passing on signals and diagnoses meanwhile.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::{io, thread};

use anyhow::anyhow;
use runtime::umad::{ToolProgram, ToolSeat};
use rustix::process::Signal;
use signal_hook::consts::SIGPIPE;
use signal_hook::iterator::Signals;
use tempfile::TempDir;

/// A lab that is joined counts the rest.
const DIAGNOSES_PRINTED: usize = 10;

pub struct Ending {
    pub succeeded: bool,
    /// The signal that hcasim was sent and that the program died of.
    pub shared_signal: Option<i32>,
}

/// `has_joined` says that the lab is another process's, and so goes on afterwards.
pub fn run(
    command: &[OsString],
    seat: &ToolSeat,
    scratch: &mut TempDir,
    has_joined: bool,
) -> anyhow::Result<Ending> {
    let name = command[0].display();
    let mut signals = Signals::new(crate::signals::stopping())?;
    crate::signals::cancel_on_signals(&Default::default())?;
    let program = ToolProgram::in_foreground(command, seat, scratch.path());
    let program = program.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!(
            "cannot run {name}: {error}. Debian has the usual tools in infiniband-diags, opensm and ibutils"
        ),
        _ => anyhow!("cannot run {name}: {error}"),
    })?;
    let (handle, mut passed_on) = (signals.handle(), Vec::new());
    let ending = thread::scope(|scope| {
        scope.spawn(|| {
            for (count, line) in seat.diagnoses().enumerate() {
                if has_joined && count < DIAGNOSES_PRINTED {
                    eprintln!("hcasim: {line}");
                }
            }
        });
        scope.spawn(|| {
            for signal in signals.forever().filter_map(Signal::from_named_raw) {
                passed_on.push(signal.as_raw());
                program.signal(signal);
            }
        });
        let ending = program.wait();
        handle.close();
        seat.leave();
        ending
    });
    // Ctrl-C reaches both, and its signal may still be waiting here.
    passed_on.extend(signals.pending());

    let Some(ending) = ending else {
        eprintln!("hcasim: the lab has stopped, so {name} was ended");
        return Ok(Ending { succeeded: false, shared_signal: None });
    };
    if has_joined && ending.has_left_processes && passed_on.is_empty() {
        scratch.disable_cleanup(true);
        program.leave_running();
    }
    let status = ending.status;
    let shared_signal = status.signal().filter(|signal| passed_on.contains(signal));
    if !status.success() && shared_signal.is_none() && status.signal() != Some(SIGPIPE) {
        eprintln!("hcasim: {name} failed ({status})");
    }
    Ok(Ending { succeeded: status.success(), shared_signal })
}
