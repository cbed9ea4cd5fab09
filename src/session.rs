//! A lab with booted guests, from start to finish: what `exec` and `demo` have in common.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Context;
use qemu_glue::Transport;
use qemu_glue::guest::{Guest, GuestError, Launcher};
use signal_hook::{flag, low_level};

use crate::guest_args::GuestArgs;
use crate::lab_args::LabArgs;
use crate::launchers::Launchers;
use crate::progress::Progress;
use crate::status::Status;

/// Ports take a second or two, or more with many guests on few CPUs.
const PORTS_LIMIT: Duration = Duration::from_secs(30);

pub struct Session {
    launchers: Launchers,
    /// Each host's cards.
    sockets: Vec<Vec<PathBuf>>,
    gdb: bool,
    guests: Vec<Guest>,
    /// How many of each guest's ports a subnet manager will bring up.
    managed_ports: Vec<usize>,
}

impl Session {
    /// Boots `hosts` guests, does `work`, and reports whatever went wrong in them meanwhile.
    /// The nodes in `uml` are User-Mode Linux.
    pub fn run(
        lab_args: &LabArgs,
        guest_args: &GuestArgs,
        uml: &[usize],
        hosts: usize,
        work: impl FnOnce(&Self) -> Result<Status, GuestError>,
    ) -> anyhow::Result<Status> {
        Self::run_some(lab_args, guest_args, uml, hosts, hosts, |session| work(session))
    }

    /// As [`Session::run`], but boots only the first `booted` of the lab's hosts.
    pub fn run_some(
        lab_args: &LabArgs,
        guest_args: &GuestArgs,
        uml: &[usize],
        booted: usize,
        hosts: usize,
        work: impl FnOnce(&mut Self) -> Result<Status, GuestError>,
    ) -> anyhow::Result<Status> {
        let options = guest_args.options();
        let cancel = options.cancel.clone();
        let launchers = match Launchers::new(options, uml, hosts) {
            Ok(launchers) => launchers,
            Err(error) => return error.downcast().map(|error| report(&error)),
        };
        let signal = catch_signals(&cancel)?;

        let private = Permissions::from_mode(0o700);
        let sockets = tempfile::Builder::new().prefix("hcasim-").permissions(private).tempdir();
        let sockets = sockets.context("cannot make a folder for the cards' sockets")?;
        let lab = lab_args.start(hosts, sockets.path(), |host| launchers.transport(host + 1))?;
        let managed_ports = (0..hosts).map(|host| lab.managed_ports(host)).collect();

        let mut session = Self {
            launchers,
            sockets: (0..hosts).map(|host| lab.sockets(host).to_vec()).collect(),
            gdb: guest_args.gdb,
            guests: Vec::new(),
            managed_ports,
        };
        let outcome = session.boot(booted).and_then(|()| work(&mut session));
        let guest_status = session.conclude(outcome);
        let lab_status = lab_args.conclude(lab.finish());
        let status = if guest_status == Status::Success { lab_status } else { guest_status };
        drop(sockets);

        // Dying of the signal tells a shell's loop, or git bisect, to stop too.
        if let Ok(signal @ 1..) = i32::try_from(signal.load(Ordering::Relaxed)) {
            low_level::emulate_default_handler(signal)?;
        }
        Ok(status)
    }

    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    pub fn launcher(&self, node: usize) -> &Launcher {
        self.launchers.of(node)
    }

    /// The sockets of guest `node`'s cards.
    pub fn sockets(&self, node: usize) -> &[PathBuf] {
        &self.sockets[node - 1]
    }

    /// Counts a guest that the work started among the session's own.
    pub fn adopt(&mut self, guest: Guest) {
        self.guests.push(guest);
    }

    pub fn offer_gdb(&self, guest: &Guest) {
        if self.gdb {
            let symbols = self
                .launcher(guest.node())
                .kernel_symbols()
                .map(|file| format!(" '{}'", file.display()));
            let (symbols, socket) = (symbols.unwrap_or_default(), guest.gdb_socket());
            let attach = match self.launchers.transport(guest.node()) {
                // The kernel takes its own page faults, timer ticks and interrupts as signals.
                Transport::VhostUser => format!(
                    "gdb{symbols} -p {} -ex 'handle SIGSEGV SIGALRM SIGIO nostop noprint pass'",
                    guest.qemu_id()
                ),
                _ => format!("gdb{symbols} -ex 'target remote {}'", socket.display()),
            };
            eprintln!("hcasim: to debug node{}: {attach}", guest.node());
        }
    }

    pub fn wait_for_ports(&self) -> Result<(), GuestError> {
        let progress = Progress::transient();
        progress.step("waiting for active ports");
        let managed = self.guests.iter().zip(&self.managed_ports);
        managed
            .filter(|(_, ports)| **ports > 0)
            .try_for_each(|(guest, &ports)| guest.wait_for_ports(ports, PORTS_LIMIT))
    }

    fn boot(&mut self, count: usize) -> Result<(), GuestError> {
        for node in 1..=count {
            let guest = self.launcher(node).start(node, self.sockets.len(), self.sockets(node))?;
            self.offer_gdb(&guest);
            self.guests.push(guest);
        }
        let progress = Progress::transient();
        progress.step("booting");
        self.guests.iter().try_for_each(Guest::wait_until_ready)
    }

    /// Ends the guests. A kernel's report fails even work that succeeded.
    fn conclude(self, outcome: Result<Status, GuestError>) -> Status {
        let shown = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let mut status = outcome.unwrap_or_else(|error| report(&error));
        for guest in &self.guests {
            for found in guest.kernel_reports() {
                if !found.lines.iter().all(|line| shown.contains(line)) {
                    eprintln!("hcasim: node{}'s kernel reported: {found}", guest.node());
                }
                if status == Status::Success {
                    status = Status::Failed;
                }
            }
        }
        status
    }
}

fn report(error: &GuestError) -> Status {
    eprintln!("hcasim: {error}");
    match error {
        GuestError::BadInput(_) | GuestError::File { .. } => Status::BadInput,
        GuestError::NeverBooted { .. } | GuestError::KernelOptions { .. } => Status::NeverBooted,
        _ => Status::Failed,
    }
}

/// The first signal sets `cancel` and is noted, so that captures are finished; a second one kills.
pub fn catch_signals(cancel: &Arc<AtomicBool>) -> anyhow::Result<Arc<AtomicUsize>> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in crate::signals::stopping() {
        flag::register_conditional_default(signal, cancel.clone())?;
        flag::register_usize(signal, caught.clone(), signal.try_into()?)?;
        flag::register(signal, cancel.clone())?;
    }
    Ok(caught)
}
