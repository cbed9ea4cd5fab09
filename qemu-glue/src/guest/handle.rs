//! A running guest.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lab::GuestId;
use runtime::clock::Instant;
use serde_json::Value;
use tempfile::TempDir;

use super::chassis::Chassis;
use super::link::{Link, State};
use super::{Command, ConsoleLine, GuestError, KernelReport, Output, Process, Result, qmp};
use crate::kit::Kit;

pub(super) const QMP_SOCKET: &str = "qmp.sock";
pub(super) const GDB_SOCKET: &str = "gdb.sock";
/// How much longer than its own limit a script may take on a busy host.
const GRACE: Duration = Duration::from_secs(30);

/// A running guest, which threads can share. Dropping it ends it.
pub struct Guest {
    pub(super) chassis: Arc<Chassis>,
    pub(super) link: Arc<Link>,
    pub(super) boot_timeout: Option<Duration>,
    pub(super) folder: TempDir,
    pub(super) _kit: Arc<Kit>,
}

/// What a guest is doing.
#[derive(Debug)]
pub enum GuestState {
    /// It has yet to load its drivers.
    Booting,
    /// It takes commands.
    Ready,
    /// The lab has stopped its processors.
    Frozen,
    /// The lab has cut its power.
    Off,
    /// Its kernel has panicked, or its machine has ended by itself.
    Failed(GuestError),
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.chassis.remove();
    }
}

impl Guest {
    /// The guest's number, from 1. It is called `nodeN`.
    pub fn node(&self) -> usize {
        self.link.node
    }

    /// What its lab knows it as.
    pub fn id(&self) -> GuestId {
        GuestId(u32::try_from(self.node() - 1).unwrap_or(u32::MAX))
    }

    /// The process ID of its QEMU, or of its kernel if that is User-Mode Linux. It gets another
    /// each time that it is powered on.
    pub fn process_id(&self) -> u32 {
        self.chassis.process_id()
    }

    /// What it is doing now.
    pub fn state(&self) -> GuestState {
        let is_frozen = self.chassis.is_frozen();
        let mut state = self.link.lock();
        match self.link.check_running(&mut state) {
            Err(GuestError::PoweredOff { .. }) => GuestState::Off,
            Err(error) => GuestState::Failed(error),
            Ok(()) if is_frozen => GuestState::Frozen,
            Ok(()) if state.drivers_loaded => GuestState::Ready,
            Ok(()) => GuestState::Booting,
        }
    }

    /// The socket for gdb's `target remote`, if the guest was started with one.
    pub fn gdb_socket(&self) -> PathBuf {
        self.folder.path().join(GDB_SOCKET)
    }

    /// Waits until the guest has booted and loaded its drivers.
    pub fn wait_until_ready(&self) -> Result<()> {
        self.wait_for_boot(1).map_err(|error| match error {
            _ if self.link.lock().boots > 0 => error,
            GuestError::Failed { node, reason, console } => {
                GuestError::NeverBooted { node, reason, console }
            }
            GuestError::TimedOut { node, console, .. } => {
                let seconds = self.boot_timeout.unwrap_or_default().as_secs_f64();
                let reason = format!("it was not up after {seconds} s");
                GuestError::NeverBooted { node, reason, console }
            }
            other => other,
        })
    }

    /// Waits until `count` ports are active and, if the guest has IPoIB, can carry IP.
    pub fn wait_for_ports(&self, count: usize, limit: Duration) -> Result<()> {
        let script = ["wait-for-ports".to_owned(), count.to_string(), limit.as_secs().to_string()];
        // The script keeps the limit itself, unless the driver hangs it.
        // A guest with no limit on its boot may be sitting in a debugger.
        let patience = self.boot_timeout.map_or(Duration::MAX, |_| limit.saturating_add(GRACE));
        let output = self.run(Command::new(script).timeout(patience))?;
        if output.status.success() {
            return Ok(());
        }
        let reason = format!("{} after {} s", output.stderr_text().trim(), limit.as_secs());
        Err(self.link.failure(&self.link.current(), reason))
    }

    /// Runs a command to its end. A command that fails is not an error: see [`Output::status`].
    pub fn run(&self, command: Command) -> Result<Output> {
        self.spawn(command)?.wait()
    }

    /// Starts a command beside any others.
    pub fn spawn(&self, command: Command) -> Result<Process> {
        Process::start(&self.link, command)
    }

    /// Reboots the guest, and waits until it has loaded its drivers again.
    pub fn reboot(&self) -> Result<()> {
        let next = self.link.lock().boots + 1;
        let _reboot = self.spawn(Command::new(["reboot"]))?;
        self.wait_for_boot(next)
    }

    /// The console's last 50,000 lines, over all boots.
    pub fn kernel_log(&self) -> Vec<ConsoleLine> {
        self.link.current().console.lines.iter().cloned().collect()
    }

    /// Those of [`Self::kernel_log`] that came after the first `seen` lines, and how many lines
    /// there have been in all.
    pub fn kernel_log_since(&self, seen: usize) -> (Vec<ConsoleLine>, usize) {
        let console = &self.link.current().console;
        let new = console.lines.iter().skip(seen.saturating_sub(console.dropped));
        (new.cloned().collect(), console.dropped + console.lines.len())
    }

    /// The first 16 and the latest 16 panics, oopses, warnings and sanitizer reports, over all boots.
    pub fn kernel_reports(&self) -> Vec<KernelReport> {
        self.link.current().console.reports.clone()
    }

    /// Fails if the guest has panicked or its process has ended, unless the lab cut its power.
    pub fn check_alive(&self) -> Result<()> {
        let is_calm = |state: &mut State| (!state.console.panicked).then_some(());
        let alive = self.link.check_alive(&mut self.link.lock());
        match alive.and_then(|()| self.link.wait("the end of a panic", None, is_calm)) {
            Err(GuestError::PoweredOff { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Runs a command of QEMU's machine protocol, such as `system_reset`; `arguments` is an object.
    /// User-Mode Linux has no such thing.
    pub fn qmp(&self, command: &str, arguments: &Value) -> Result<Value> {
        qmp::execute(&self.folder.path().join(QMP_SOCKET), command, arguments).map_err(|error| {
            let reason = format!("QEMU did not carry out {command}: {error}");
            GuestError::Failed { node: self.node(), reason, console: Vec::new() }
        })
    }

    fn wait_for_boot(&self, count: u64) -> Result<()> {
        let deadline = self.boot_timeout.and_then(|limit| Instant::now().checked_add(limit));
        self.link.wait("the boot", deadline, |state| (state.boots >= count).then_some(()))?;
        self.link.wait("the drivers to load", deadline, |s| s.drivers_loaded.then_some(()))
    }
}
