//! The process of one guest: QEMU, or User-Mode Linux.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process_group, prlimit, waitid,
};

use super::accelerator::Accelerator;
use super::link::Link;
use crate::child::{end_with_this_thread, last_lines};
use crate::kit::UmlKernel;

const KEPT_MESSAGES: usize = 10;
pub(super) const POWERED_OFF: &str = "the guest powered off";

/// What runs a guest.
#[derive(Clone)]
pub(super) enum Engine {
    Qemu(Accelerator),
    UserMode(Arc<UmlKernel>),
}

impl Engine {
    pub fn is_user_mode(&self) -> bool {
        matches!(self, Self::UserMode(_))
    }

    pub fn name(&self) -> &'static str {
        if self.is_user_mode() { "User-Mode Linux" } else { "QEMU" }
    }
}

/// Dropping this kills the process. So does the end of this program, however it comes.
pub(super) struct Machine(pub Child);

impl Machine {
    pub fn start(engine: &Engine, mut command: Command, link: Arc<Link>) -> io::Result<Self> {
        // In a group of its own, Ctrl-C reaches hcasim alone, which then stops things in order.
        command.stderr(Stdio::piped()).process_group(0);
        end_with_this_thread(&mut command, Signal::KILL);
        let (name, is_user_mode) = (engine.name(), engine.is_user_mode());
        let ((started, start), cuts) = (mpsc::channel(), link.lock().cuts);
        thread::Builder::new().name(format!("node{} machine", link.node)).spawn(move || {
            let mut spawned = command.spawn();
            // It holds the guest's ends of the sockets.
            drop(command);
            let running = spawned.as_mut().map(|c| (Pid::from_child(c), c.stderr.take())).ok();
            if is_user_mode && let Some((pid, _)) = running {
                // Each panic would dump the guest's memory and the sanitizer's.
                let none = Rlimit { current: Some(0), maximum: Some(0) };
                let _ = prlimit(Some(pid), Resource::Core, none);
            }
            let _ = started.send(spawned);
            if let Some((pid, Some(messages))) = running {
                let reason = watch(name, link.node, pid, messages);
                link.update(|state| {
                    // After a cut, another machine may have taken this one's place.
                    if state.cuts == cuts {
                        state.stopped = Some(reason);
                    }
                });
            }
        })?;
        start.recv().map_err(io::Error::other)?.map(Self)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // User-Mode Linux has a process for each of the guest's.
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits for the process to end, and says how it did.
fn watch(name: &str, node: usize, pid: Pid, messages: impl Read) -> String {
    let last = last_lines(messages, KEPT_MESSAGES, |line| tracing::info!("node{node}: {line}"));
    // Reaping is left to `drop`, so that the process ID cannot be reused before it is killed.
    let status = waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    // QEMU also ends with status 0 when it is asked to by a signal.
    let was_signalled = last.iter().any(|line| line.contains("terminating on signal"));
    let how = match status.ok().flatten().map(|s| (s.exit_status(), s.terminating_signal())) {
        Some((Some(0), _)) if !was_signalled => POWERED_OFF.to_owned(),
        Some((Some(code), _)) => format!("{name} ended with status {code}"),
        Some((_, Some(signal))) => format!("{name} was killed by signal {signal}"),
        _ => format!("{name} has ended"),
    };
    last.iter().fold(how, |text, line| text + "\n  " + line)
}
