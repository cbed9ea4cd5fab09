//! A lab with booted guests, from start to finish: what `exec`, `up`, `demo` and `bench` share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ib_protocol::text::shell_quoted;
use qemu_glue::guest::{Guest, GuestError};
use qemu_glue::{GuestServer, Transport};
use runtime::control::Conclusion;
use runtime::files::private_folder;

use crate::files::claims;
use crate::guest_args::GuestArgs;
use crate::lab_args::LabArgs;
use crate::launchers::Launchers;
use crate::output::with_transcript;
use crate::progress::Progress;
use crate::signals::catch_signals;
use crate::status::Status;

/// Ports take a second or two, or more with many guests on few CPUs.
const PORTS_LIMIT: Duration = Duration::from_secs(30);

pub struct Session {
    pub launchers: Launchers,
    /// Each host's cards.
    sockets: Vec<Vec<PathBuf>>,
    gdb: bool,
    /// Those that were started on Linux.
    pub guests: Arc<Vec<Guest>>,
    /// The last host, if it was started on iPXE.
    pub netbooted: Option<Guest>,
    server: GuestServer,
    cancel: Arc<AtomicBool>,
    /// How many of each guest's ports a subnet manager will bring up.
    managed_ports: Vec<usize>,
}

impl Session {
    /// Starts a lab for `hosts` guests, does `work`, which boots them, and reports whatever went
    /// wrong in them meanwhile. The nodes in `uml` are User-Mode Linux.
    pub fn run(
        lab_args: &LabArgs,
        guest_args: &GuestArgs,
        uml: &[usize],
        hosts: usize,
        work: impl FnOnce(&mut Self) -> Result<Status, GuestError>,
    ) -> anyhow::Result<Status> {
        Self::run_leaving(0, lab_args, guest_args, uml, hosts, work)
    }

    /// As [`Self::run`], where the last `spare` hosts will not be started on Linux.
    pub fn run_leaving(
        spare: usize,
        lab_args: &LabArgs,
        guest_args: &GuestArgs,
        uml: &[usize],
        hosts: usize,
        work: impl FnOnce(&mut Self) -> Result<Status, GuestError>,
    ) -> anyhow::Result<Status> {
        let mut options = guest_args.options();
        options.families = lab_args.profiles.load(hosts)?.families();
        options.has_ethernet = lab_args.layers.has_ethernet();
        claims::guest_files(&options)?;
        if guest_args.fetches_symbols() && (1..=hosts).any(|node| !uml.contains(&node)) {
            crate::kit::fetch_symbols()?;
        }
        let cancel = options.cancel.clone();
        let launchers = match Launchers::new(options, uml, hosts) {
            Ok(launchers) => launchers,
            Err(error) => return error.downcast().map(|error| report(&error)),
        };
        let signal = catch_signals(&cancel)?;

        let sockets = private_folder()?;
        let transport_of = |host| launchers.transport(host + 1);
        let server = GuestServer::new(hosts - spare, lab_args.strictness(), cancel.clone());
        let lab = lab_args.start(hosts, sockets.path(), Some(&server), transport_of)?;
        let managed_ports = (0..hosts).map(|host| lab.managed_ports(host)).collect();

        let mut session = Self {
            launchers,
            sockets: (0..hosts).map(|host| lab.sockets(host).to_vec()).collect(),
            gdb: guest_args.gdb,
            guests: Arc::default(),
            netbooted: None,
            server: server.clone(),
            cancel,
            managed_ports,
        };
        let outcome = work(&mut session);
        server.close();
        let (status, report) = with_transcript(|| {
            let guest_status = session.conclude(outcome);
            let lab_status = lab_args.conclude(lab.finish());
            if guest_status == Status::Success { lab_status } else { guest_status }
        });
        drop(sockets);
        server.conclude(&Conclusion { status: status as u8, report });
        signal.die_if_any()?;
        Ok(status)
    }

    /// The sockets of guest `node`'s cards.
    pub fn sockets(&self, node: usize) -> &[PathBuf] {
        &self.sockets[node - 1]
    }

    pub fn offer_gdb(&self, guest: &Guest) {
        if self.gdb {
            let node = guest.node();
            let is_user_mode = self.launchers.transport(node) == Transport::VhostUser;
            let process = is_user_mode.then(|| guest.process_id());
            let symbols = self.launchers.of(node).kernel_symbols();
            let command = gdb_command(symbols, guest.gdb_script(), process, &guest.gdb_socket());
            eprintln!("hcasim: to debug node{node}: {command}");
        }
    }

    /// Whether a signal, or `hcasim down`, has asked for the end.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    /// Perhaps waits for active ports, and then lets the commands of `exec --join` start.
    pub fn open(&self, waits_for_ports: bool) -> Result<(), GuestError> {
        let outcome = if waits_for_ports { self.wait_for_ports() } else { Ok(()) };
        self.server.open();
        outcome
    }

    fn wait_for_ports(&self) -> Result<(), GuestError> {
        let progress = Progress::new();
        progress.step("waiting for active ports");
        let managed = self.guests.iter().chain(&self.netbooted).zip(&self.managed_ports);
        managed.filter(|(_, ports)| **ports > 0).try_for_each(|(guest, &ports)| {
            unless_off(
                guest.wait_until_ready().and_then(|()| guest.wait_for_ports(ports, PORTS_LIMIT)),
            )
        })
    }

    /// Boots the first `count` hosts.
    pub fn boot(&mut self, count: usize) -> Result<(), GuestError> {
        let mut guests = Vec::new();
        for node in 1..=count {
            let guest =
                self.launchers.of(node).start(node, self.sockets.len(), self.sockets(node))?;
            self.offer_gdb(&guest);
            guests.push(guest);
        }
        self.guests = Arc::new(guests);
        self.server.adopt(&self.guests, &self.managed_ports);
        let progress = Progress::new();
        progress.step("booting");
        self.guests.iter().try_for_each(|guest| unless_off(guest.wait_until_ready()))
    }

    /// Ends the guests. A kernel's report fails even work that succeeded.
    fn conclude(self, outcome: Result<Status, GuestError>) -> Status {
        let shown = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let mut status = outcome.unwrap_or_else(|error| report(&error));
        for guest in self.guests.iter().chain(&self.netbooted) {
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

/// Nothing is expected of a guest whose power a fault has cut.
fn unless_off(outcome: Result<(), GuestError>) -> Result<(), GuestError> {
    match outcome {
        Err(GuestError::PoweredOff { .. }) => Ok(()),
        outcome => outcome,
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

/// It attaches to User-Mode Linux's `process`, or else to QEMU's `socket`.
fn gdb_command(
    symbols: Option<&Path>,
    script: Option<PathBuf>,
    process: Option<u32>,
    socket: &Path,
) -> String {
    let quoted = |file: &Path| shell_quoted(&file.to_string_lossy());
    let script = script.map(|file| format!(" -x {}", quoted(&file))).unwrap_or_default();
    let symbols = symbols.map(|file| format!(" {}{script}", quoted(file)));
    let target = match process {
        // The kernel takes its own page faults, timer ticks and interrupts as signals.
        Some(id) => format!("-p {id} -ex 'handle SIGSEGV SIGALRM SIGIO nostop noprint pass'"),
        None => format!("-ex {}", shell_quoted(&format!("target remote {}", socket.display()))),
    };
    format!("gdb{} {target}", symbols.unwrap_or_default())
}

#[test]
fn paths_stay_text_in_the_command_for_gdb() {
    let script = Some(PathBuf::from("/a b"));
    assert_eq!(
        gdb_command(Some(Path::new("/it's/vmlinux")), script, None, Path::new("/it's/gdb")),
        r"gdb '/it'\''s/vmlinux' -x '/a b' -ex 'target remote /it'\''s/gdb'"
    );
}
