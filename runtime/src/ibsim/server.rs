//! The front end: its descriptors, its programs, and which of them a MAD is for.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Diagnosis, Time};
use lab::{Lab, PortId};
use rustix::net::sockopt;
use rustix::process::{Pid, Uid};

use super::client::{self, Client};
use super::launcher::{self, Launcher};
use super::{rmpp, wire};
use crate::entrance::Entrance;
use crate::{Error, FrontEnd, Watched, Watcher};

/// The most programs at one time, and the most launchers.
const MOST_PROGRAMS: u16 = 4096;
/// How long a request's deadline waits on a busy fabric, in which its answer may be queued.
const BUSY_GRACE: Duration = Duration::from_secs(5);

/// What a descriptor is for. Its key has this in the upper half, and a number in the lower.
pub(super) mod role {
    pub const CONTROL: u16 = 0;
    pub const LISTENER: u16 = 1;
    pub const LAUNCHER: u16 = 2;
    pub const MADS: u16 = 3;
    pub const EXIT: u16 = 4;
}

pub(super) fn key(role: u16, number: u16) -> u32 {
    u32::from(role) << 16 | u32::from(number)
}

/// A process that has used the control socket. It is known until it exits.
pub(super) struct Program {
    pub pid: Pid,
    pub label: String,
    /// The process that `hcasim tool` runs in, if it started this one.
    pub launcher: Option<Pid>,
    pub control_answers: u32,
    pub client: Option<Client>,
    pub _exit: Watched<OwnedFd>,
}

/// Serves `libumad2sim.so`, and [`ToolSeat`](super::ToolSeat).
pub struct ToolServer {
    pub(super) name: String,
    /// Abstract sockets have no permissions, so each request's sender is checked against this.
    pub(super) owner: Uid,
    pub(super) watcher: Watcher,
    pub(super) control: Watched<OwnedFd>,
    pub(super) programs: BTreeMap<u16, Program>,
    pub(super) launchers: BTreeMap<u16, Launcher>,
    entrance: Entrance,
    last_number: u16,
}

impl ToolServer {
    /// Listens under a socket name of its own, and for launchers at `directory/tools.sock`.
    pub fn bind(watcher: Watcher, directory: &Path) -> Result<Self, Error> {
        let name = format!("hcasim-{:016x}", RandomState::new().hash_one(std::process::id()));
        let control = wire::datagram_socket().and_then(|socket| {
            sockopt::set_socket_passcred(&socket, true)?;
            rustix::net::bind(&socket, &wire::address(&name, "ctl")?)?;
            watcher.watch(socket, key(role::CONTROL, 0))
        });
        let path = directory.join(launcher::SOCKET);
        Ok(Self {
            control: control.map_err(|cause| Error::Listen { path: name.clone().into(), cause })?,
            entrance: Entrance::bind(&path, &watcher, key(role::LISTENER, 0))?,
            name,
            owner: rustix::process::getuid(),
            watcher,
            programs: BTreeMap::new(),
            launchers: BTreeMap::new(),
            last_number: 0,
        })
    }

    /// What its abstract sockets' names start with.
    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Numbers go round, so that a late answer or event does not find a newcomer.
    pub(super) fn free_number(&mut self) -> Option<u16> {
        let is_free = |number: &u16| {
            !self.programs.contains_key(number) && !self.launchers.contains_key(number)
        };
        let mut round = (self.last_number + 1..=MOST_PROGRAMS).chain(1..=self.last_number);
        self.last_number = round.find(is_free)?;
        Some(self.last_number)
    }

    pub(super) fn clients(&self) -> impl Iterator<Item = &Client> {
        self.programs.values().filter_map(|program| program.client.as_ref())
    }

    pub(super) fn client(&mut self, number: u16) -> Option<&mut Client> {
        self.programs.get_mut(&number)?.client.as_mut()
    }

    /// Takes a program off its port.
    pub(super) fn detach(&mut self, number: u16, lab: &mut Lab) {
        self.pass_on_complaints(number, lab);
        let client = self.programs.get_mut(&number).and_then(|program| program.client.take());
        let Some(Client { port, is_sm, .. }) = client else { return };
        let (now, fabric) = (lab.now(), lab.fabric_mut());
        // Both worked for this port when it attached.
        if is_sm {
            let _ = fabric.set_is_sm(port, false, now);
        }
        let _ = fabric.listen(port, self.clients().any(|other| other.port == port));
    }

    /// Tells the lab's user, and whoever started the program.
    pub(super) fn diagnose(&self, number: u16, mut diagnosis: Diagnosis, lab: &mut Lab) {
        let Some(program) = self.programs.get(&number) else { return };
        diagnosis.message = format!("{}: {}", program.label, diagnosis.message);
        self.tell_launcher(program, launcher::DIAGNOSIS, diagnosis.to_string().as_bytes());
        lab.diagnose(None, diagnosis);
    }

    pub(super) fn tell_launcher(&self, program: &Program, letter: u8, text: &[u8]) {
        let is_its = |launcher: &&Launcher| Some(launcher.pid) == program.launcher;
        self.launchers.values().filter(is_its).for_each(|launcher| launcher.tell(letter, text));
    }

    fn pass_on_complaints(&mut self, number: u16, lab: &mut Lab) {
        let complaints = self.client(number).map(|client| std::mem::take(&mut client.complaints));
        for diagnosis in complaints.into_iter().flatten() {
            self.diagnose(number, diagnosis, lab);
        }
    }

    /// Runs `work` on a client, and acts on what came of it.
    fn with_client(
        &mut self,
        number: u16,
        lab: &mut Lab,
        work: impl FnOnce(&mut Client, &mut Lab),
    ) {
        let Some(client) = self.client(number) else { return };
        work(client, lab);
        if client.is_lost {
            self.detach(number, lab);
        } else if !client.complaints.is_empty() {
            self.pass_on_complaints(number, lab);
        }
    }

    fn accept_launcher(&mut self, now: Time) -> Option<()> {
        let stream = self.entrance.accept(now)?;
        let pid = sockopt::socket_peercred(&stream).ok()?.pid;
        let number = self.free_number()?;
        let stream = self.watcher.watch(stream, key(role::LAUNCHER, number)).ok()?;
        self.launchers.insert(number, Launcher::new(pid, stream));
        Some(())
    }

    fn deliver(&mut self, port: PortId, mad: &Mad, from: Address, lab: &mut Lab) {
        let candidates = match client::requester(mad) {
            number if mad.method().is_response() => number..=number,
            _ => 0..=u16::MAX,
        };
        let expects = |client: &Client| client.port == port && client.expects(mad);
        let mut programs = self.programs.range(candidates);
        match programs.find(|(_, program)| program.client.as_ref().is_some_and(expects)) {
            Some((&number, _)) => {
                self.with_client(number, lab, |client, lab| client.receive(mad, from, lab));
            }
            None if rmpp::Segment::of(mad).is_some() => {}
            None => {
                let now = lab.now();
                let _ = lab.fabric_mut().decline(port, mad, from, now);
            }
        }
    }

    fn expire_requests(&mut self, lab: &mut Lab) {
        let grace = if lab.fabric().is_busy() { BUSY_GRACE } else { Duration::ZERO };
        let time = Time::ZERO + (lab.now() - (Time::ZERO + grace));
        if self.next_deadline().is_some_and(|deadline| deadline <= time) {
            for number in self.programs.keys().copied().collect::<Vec<_>>() {
                self.with_client(number, lab, |client, _| client.expire(time));
            }
        }
    }
}

impl FrontEnd for ToolServer {
    #[allow(clippy::cast_possible_truncation, reason = "a key is two halves")]
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let number = key as u16;
        match (key >> 16) as u16 {
            role::MADS => self.with_client(number, lab, Client::ready),
            role::CONTROL => self.serve_control(lab),
            role::LISTENER => drop(self.accept_launcher(lab.now())),
            role::LAUNCHER => {
                if self.launchers.get_mut(&number).is_some_and(|launcher| !launcher.ready()) {
                    self.launchers.remove(&number);
                }
            }
            _ => {
                self.detach(number, lab);
                self.programs.remove(&number);
            }
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        while let Some((port, mad, from)) = lab.poll_mad() {
            self.deliver(port, &mad, from, lab);
        }
        self.expire_requests(lab);
        self.entrance.resume_if_due(lab.now());
        // The library reads its port's LIDs once, so it should not start in the middle of a sweep.
        if !lab.fabric().is_busy() {
            self.launchers.values_mut().for_each(|launcher| launcher.answer_wish(lab, &self.name));
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.clients().filter_map(Client::next_deadline).chain(self.entrance.next_deadline()).min()
    }
}
