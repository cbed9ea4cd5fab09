//! The front end: its descriptors, its connections, and which of them a MAD is for.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use ib_protocol::agent::Port;
use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Diagnosis, Time};
use lab::{Lab, PortId};
use rustix::net::{SocketType, sockopt};
use rustix::process::Pid;

use super::agent::{Context, is_answer};
use super::channel::{self, Channel, Incoming};
use super::device::{self, Device};
use super::launcher::{self, Launcher};
use super::{codes, process, protocol};
use crate::entrance::Entrance;
use crate::{Error, FrontEnd, Watcher};

/// The most connections and launchers at one time.
const MAX_NUMBERS: u16 = 16_384;
const MESSAGES_A_BITE: usize = 16;
/// How long a request's deadline waits on a busy fabric, in which its answer may be queued.
const BUSY_GRACE: Duration = Duration::from_secs(5);

/// What a descriptor is for. Its key has this in the upper half, and a number in the lower.
mod role {
    pub const LAUNCHERS: u16 = 0;
    pub const LAUNCHER: u16 = 1;
    pub const PROGRAMS: u16 = 2;
    pub const PROGRAM: u16 = 3;
}

fn key(role: u16, number: u16) -> u32 {
    u32::from(role) << 16 | u32::from(number)
}

/// What a program has opened.
pub(super) enum Opened {
    Nothing,
    Umad(Device),
    IsSm(PortId),
}

/// Who is behind a connection.
#[derive(Clone)]
pub(super) struct Origin {
    pub label: String,
    /// The process that `hcasim tool` runs in, if it started this one.
    launcher: Option<Pid>,
}

pub(super) struct Connection {
    pub pid: Pid,
    /// Looked up when it is first needed, which for most looks at sysfs is never.
    pub origin: Option<Origin>,
    pub channel: Channel,
    pub opened: Opened,
}

impl Connection {
    pub fn device(&self) -> Option<&Device> {
        if let Opened::Umad(device) = &self.opened { Some(device) } else { None }
    }
}

/// Serves the client library, and [`ToolSeat`](super::ToolSeat).
pub struct ToolServer {
    pub(super) connections: BTreeMap<u16, Connection>,
    /// A program that is refused asks again for each file.
    pub(super) last_refusal: Option<(Pid, String)>,
    launchers: BTreeMap<u16, Launcher>,
    watcher: Watcher,
    launchers_entrance: Entrance,
    programs_entrance: Entrance,
    last_number: u16,
}

impl ToolServer {
    /// Listens in `directory`: for launchers at `tools.sock`, and for programs at `umad.sock`.
    pub fn bind(watcher: Watcher, directory: &Path) -> Result<Self, Error> {
        let bind =
            |name, kind, role| Entrance::bind(kind, &directory.join(name), &watcher, key(role, 0));
        Ok(Self {
            launchers_entrance: bind(launcher::SOCKET, SocketType::STREAM, role::LAUNCHERS)?,
            programs_entrance: bind(protocol::SOCKET, SocketType::SEQPACKET, role::PROGRAMS)?,
            connections: BTreeMap::new(),
            last_refusal: None,
            launchers: BTreeMap::new(),
            watcher,
            last_number: 0,
        })
    }

    /// Numbers go round, so that a late answer or event does not find a newcomer.
    fn free_number(&mut self, pid: Pid, lab: &mut Lab) -> Option<u16> {
        let is_free = |number: &u16| {
            !self.connections.contains_key(number) && !self.launchers.contains_key(number)
        };
        let mut round = (self.last_number + 1..=MAX_NUMBERS).chain(1..=self.last_number);
        let Some(number) = round.find(is_free) else {
            let label = process::label(pid);
            let message = format!("{label}: the lab has {MAX_NUMBERS} connections already");
            lab.diagnose(None, Diagnosis::new(codes::TOOL_REFUSED, message));
            return None;
        };
        self.last_number = number;
        Some(number)
    }

    fn accept_launcher(&mut self, lab: &mut Lab) -> Option<()> {
        let stream = self.launchers_entrance.accept(lab.now())?;
        let pid = sockopt::socket_peercred(&stream).ok()?.pid;
        let number = self.free_number(pid, lab)?;
        let stream = self.watcher.watch(stream, key(role::LAUNCHER, number)).ok()?;
        self.launchers.insert(number, Launcher::new(pid, stream));
        Some(())
    }

    fn accept_program(&mut self, lab: &mut Lab) -> Option<()> {
        let socket = self.programs_entrance.accept(lab.now())?;
        let pid = sockopt::socket_peercred(&socket).ok()?.pid;
        let number = self.free_number(pid, lab)?;
        let channel = Channel::new(self.watcher.watch(socket, key(role::PROGRAM, number)).ok()?);
        let connection = Connection { pid, origin: None, channel, opened: Opened::Nothing };
        self.connections.insert(number, connection);
        Some(())
    }

    pub(super) fn origin(&mut self, number: u16) -> Option<&Origin> {
        let Connection { pid, origin, .. } = self.connections.get_mut(&number)?;
        let is_launcher = |pid: &Pid| self.launchers.values().any(|known| known.pid == *pid);
        Some(origin.get_or_insert_with(|| Origin {
            label: process::label(*pid),
            launcher: process::lineage(*pid).find(is_launcher),
        }))
    }

    /// Tells the lab's user, and whoever started the program.
    pub(super) fn diagnose(&mut self, number: u16, mut diagnosis: Diagnosis, lab: &mut Lab) {
        let Some(origin) = self.origin(number).cloned() else { return };
        diagnosis.message = format!("{}: {}", origin.label, diagnosis.message);
        for launcher in self.launchers.values().filter(|one| Some(one.pid) == origin.launcher) {
            launcher.tell(launcher::DIAGNOSIS, &diagnosis.to_string());
        }
        lab.diagnose(None, diagnosis);
    }

    fn complain(&mut self, number: u16, outcome: Result<(), String>, lab: &mut Lab) {
        if let Err(cause) = outcome {
            self.diagnose(number, Diagnosis::new(codes::TOOL_PROTOCOL, cause), lab);
        }
    }

    /// A connection is read even while its socket is full: a program may write long before it reads.
    fn serve(&mut self, number: u16, lab: &mut Lab) -> Option<()> {
        let flushed = self.connections.get_mut(&number)?.channel.flush();
        self.complain(number, flushed, lab);
        for _ in 0..MESSAGES_A_BITE {
            let connection = self.connections.get(&number)?;
            match (connection.channel.receive().transpose()?, &connection.opened) {
                (Ok(Incoming::Message(request)), Opened::Nothing) => {
                    let answer = channel::answer(self.open(number, &request, lab));
                    let sent = self.connections.get_mut(&number)?.channel.send(answer);
                    self.complain(number, sent, lab);
                }
                (Ok(Incoming::Message(bytes)), _) => {
                    self.with_device(number, lab, |device, port, cx| {
                        device.write(&bytes, port, cx)
                    });
                }
                (Ok(Incoming::Ioctl { number: request, argument, answer_to }), _) => {
                    let answer = channel::answer(self.ioctl(number, request, &argument, lab));
                    let _ = channel::pass(answer_to.as_fd(), &answer);
                }
                (Ok(Incoming::End), _) => self.close(number, lab),
                (Err(cause), _) => {
                    self.complain(number, Err(format!("{cause}, so it is cut off")), lab);
                    self.close(number, lab);
                }
            }
        }
        Some(())
    }

    /// Runs `work` on a connection's umad device, and carries out what comes of it.
    fn with_device(
        &mut self,
        number: u16,
        lab: &mut Lab,
        work: impl FnOnce(&mut Device, &Port, &mut Context) -> Result<(), String>,
    ) {
        let Some(Connection { opened: Opened::Umad(device), channel, .. }) =
            self.connections.get_mut(&number)
        else {
            return;
        };
        let Some(node) = lab.fabric().agent(device.port.node) else { return };
        let mut cx = Context { now: lab.now(), packets: Vec::new(), messages: Vec::new() };
        let mut outcome = work(device, node.port(device.port.port), &mut cx);
        for (mad, to) in cx.packets {
            // What cannot be sent comes back as unanswered.
            lab.give(lab::Input::Mad(device.port, &mad, to));
        }
        for (header, mad) in cx.messages {
            outcome = outcome.and(channel.send(device.readable(header, &mad)));
        }
        self.complain(number, outcome, lab);
    }

    fn deliver(&mut self, port: PortId, mad: &Mad, from: Address, lab: &mut Lab) {
        let candidates = match device::requester(mad).unwrap_or(0) {
            number if is_answer(mad) => number..=number,
            _ => 0..=u16::MAX,
        };
        let takes = |device: &Device| device.port == port && device.agent_for(mad).is_some();
        let mut connections = self.connections.range(candidates);
        match connections.find(|(_, connection)| connection.device().is_some_and(takes)) {
            Some((&number, _)) => self.with_device(number, lab, |device, port, cx| {
                device.receive(mad, from, port, cx);
                Ok(())
            }),
            None => lab.give(lab::Input::Decline(port, mad, from)),
        }
    }

    fn handle_timeout(&mut self, lab: &mut Lab) {
        let grace = if lab.fabric().is_busy() { BUSY_GRACE } else { Duration::ZERO };
        let due = Time::ZERO + (lab.now() - (Time::ZERO + grace));
        let overdue = self.deadlines().filter(|&(_, deadline)| deadline <= due);
        for (number, _) in overdue.collect::<Vec<_>>() {
            self.with_device(number, lab, |device, _, cx| {
                device.handle_timeout(due, cx);
                Ok(())
            });
        }
    }

    fn deadlines(&self) -> impl Iterator<Item = (u16, Time)> {
        let all = self.connections.iter();
        all.filter_map(|(&number, one)| Some((number, one.device()?.next_deadline()?)))
    }
}

impl FrontEnd for ToolServer {
    #[allow(clippy::cast_possible_truncation, reason = "a key is two halves")]
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let number = key as u16;
        match (key >> 16) as u16 {
            role::PROGRAM => _ = self.serve(number, lab),
            role::PROGRAMS => _ = self.accept_program(lab),
            role::LAUNCHERS => _ = self.accept_launcher(lab),
            _ => {
                if self.launchers.get_mut(&number).is_some_and(|launcher| !launcher.ready()) {
                    self.launchers.remove(&number);
                }
            }
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        while let Some((port, mad, from)) = lab.poll_mad() {
            self.deliver(port, &mad, from, lab);
        }
        self.handle_timeout(lab);
        self.launchers_entrance.resume_if_due(lab.now());
        self.programs_entrance.resume_if_due(lab.now());
        // A program that started in the middle of a sweep would find its port not yet up.
        if !lab.fabric().is_busy() {
            self.launchers.values_mut().for_each(|launcher| launcher.answer_wish(lab));
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        let entrances = [&self.launchers_entrance, &self.programs_entrance];
        let pauses = entrances.into_iter().filter_map(|entrance| entrance.paused_until);
        self.deadlines().map(|(_, deadline)| deadline).chain(pauses).min()
    }
}
