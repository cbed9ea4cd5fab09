//! The built-in subnet manager. It learns and changes the subnet through SMPs alone.

mod configure;
mod congestion;
mod console;
mod discovery;
mod election;
mod health;
mod lids;
mod pkeys;
mod reload;
mod requests;
mod routing;
mod sweep;
mod traps;

use std::collections::{BTreeSet, VecDeque};

use configure::Stage;
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method, SmState, Status};
use ib_protocol::{Guid, Time};
pub(crate) use lids::Lids;
use requests::{Request, Requests, Write};
use routing::Router;
use rustc_hash::FxHashSet;

use crate::sa::Administrator;
use crate::subnet::{Outgoing, Subnet, TID_HIGH, trees};
use crate::{FabricOptions, Partitions};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Discovering,
    Routing(Box<Router>),
    /// With the next station to plan for.
    Writing(Stage, usize),
    /// Between addresses and arming, until then.
    Pausing(Time),
}

/// The most SMPs that one step starts.
const SMPS_PER_STEP: usize = 64;

#[derive(Default)]
pub(crate) struct SubnetManager {
    options: FabricOptions,
    partitions: Partitions,
    /// Those that the next sweep puts in their place.
    next_partitions: Option<Partitions>,
    lids: Lids,
    pub state: SmState,
    /// Why the routing of the last sweep is not the one asked for.
    pub fallback: Option<String>,
    /// Its port's GUID, once it has asked.
    guid: Guid,
    election: election::Election,
    /// The station of the SM to hand over to when the sweep ends.
    successor: Option<usize>,
    phase: Phase,
    /// The subnet in force, which the SA answers from while the next is discovered.
    subnet: Subnet,
    found: Subnet,
    ports_found: usize,
    switches_found: usize,
    /// Ports that have told of a change since the sweep began.
    changed: FxHashSet<Guid>,
    health: health::Health,
    pub sweep_wanted: bool,
    /// Whether the sweep has left something undone, which another will try after a while.
    retry_wanted: bool,
    /// How many sweeps in a row have.
    retries: u32,
    /// Whether a link changed while the last sweep was still writing.
    was_disturbed: bool,
    /// When a master tries again, or a standby polls.
    alarm: Option<Time>,
    /// Whether this sweep has asked a CA's port that is not yet Active to reregister.
    has_roused_host: bool,
    is_due: bool,
    requests: Requests,
    outgoing: VecDeque<Outgoing>,
    complaints: FxHashSet<String>,
    pub sa: Administrator,
}

impl SubnetManager {
    pub fn new(mut options: FabricOptions, lids: Lids, first_tid: u32) -> Self {
        let partitions = options.partitions.take().unwrap_or_default();
        let (sa, state) = (Administrator::new(&partitions), SmState::DISCOVERING);
        let mut sm =
            Self { options, partitions, lids, sa, state, sweep_wanted: true, ..Self::default() };
        (sm.requests.first_tid, sm.sa.reports.last_tid) = (first_tid, first_tid);
        sm
    }

    pub fn is_busy(&self) -> bool {
        self.is_due
            || !self.outgoing.is_empty()
            || self.requests.can_send()
            || self.can_advance()
            || self.can_serve() && self.sa.is_busy()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let own = Time::earliest(self.alarm, self.requests.next_deadline());
        let pause = if let Phase::Pausing(until) = self.phase { Some(until) } else { None };
        Time::earliest(Time::earliest(own, pause), self.sa.next_deadline())
    }

    pub fn wake_if_due(&mut self, now: Time) {
        self.is_due |= self.next_deadline().is_some_and(|deadline| deadline <= now);
    }

    /// Gives out all that it and its SA have to send.
    pub fn drain(&mut self, mut take: impl FnMut(&mut Outgoing)) {
        self.outgoing.iter_mut().for_each(&mut take);
        self.outgoing.clear();
        while let Some(outgoing) = &mut self.sa.poll() {
            take(outgoing);
        }
    }

    /// Offers it a MAD that has reached its port, and says whether it took it.
    pub fn receive(&mut self, mad: &Mad, from: &Address, now: Time) -> bool {
        let is_own = mad.tid() >> 32 == TID_HIGH.into();
        match mad.method() {
            _ if mad.class() == Class::ADMINISTRATION => {
                return self.state == SmState::MASTER && self.sa.receive(mad, from, now);
            }
            _ if !mad.class().is_subnet() && mad.class() != Class::CONGESTION => return false,
            Method::GET_RESPONSE if is_own => self.take_answer(mad, now),
            _ if !mad.class().is_subnet() => return false,
            Method::TRAP if mad.attribute() == Attribute::NOTICE => self.take_trap(mad, from, now),
            Method::GET | Method::SET if mad.attribute() == Attribute::SM_INFO => {
                self.serve_sm_info(mad, from, now)
            }
            _ => return false,
        }
        true
    }

    /// Does a bounded part of its work. Switches must have answered all that it sent before.
    pub fn step(&mut self, now: Time) {
        if std::mem::take(&mut self.is_due) {
            self.handle_timeout(now);
        }
        if self.can_serve() {
            self.serve(now);
        }
        if self.can_advance() {
            self.advance(now);
        }
        for _ in 0..SMPS_PER_STEP {
            let Some((tid, request)) = self.requests.send_next(now) else { break };
            self.send(tid, request);
        }
    }

    /// The SA waits while routes are worked out, and for the trees that it has asked for.
    fn can_serve(&self) -> bool {
        self.state == SmState::MASTER
            && !self.subnet.stations.is_empty()
            && !matches!(self.phase, Phase::Routing(_))
            && (self.requests.waiting() == 0 || !self.sa.has_held_answers())
    }

    fn serve(&mut self, now: Time) {
        if self.sa.is_busy() {
            let own = election::own_info(self, &self.subnet);
            self.sa.serve(&self.subnet, own, now);
            let mut switches = BTreeSet::new();
            for (mlid, port) in self.sa.groups.take_changed() {
                if let Some(station) = self.subnet.with_guid(port) {
                    let receives = self.sa.groups.receives(mlid, port);
                    switches.extend(trees::graft(&mut self.subnet, mlid, station, receives));
                }
            }
            switches.into_iter().for_each(|at| self.plan_multicast(at));
        }
    }

    /// Works out every group's tree, for a subnet that has just been routed.
    fn plant_trees(&mut self) {
        for mlid in self.sa.groups.take_mlids() {
            let members = self.sa.groups.members(mlid);
            let locate = |(guid, receives)| Some((self.subnet.with_guid(guid)?, receives));
            let members = members.filter_map(locate).collect();
            trees::plant(&mut self.subnet, mlid, members);
        }
    }

    fn smp(&self, request: Request) -> Mad {
        match request {
            Request::Read(at, read) => self.read_smp(at, read),
            Request::Write(at, write) => self.write_smp(at, write),
            Request::Call(at, call) => self.call_smp(at, call),
        }
    }

    fn send(&mut self, tid: u64, request: Request) {
        let mut smp = self.smp(request);
        smp.set_tid(tid);
        let to = if let Request::Write(at, Write::Congestion(_)) = request {
            Address::gmp(self.subnet.own_lid(), self.subnet.stations[at].lid)
        } else {
            smp.set_m_key(self.options.m_key);
            Address::DIRECTED
        };
        self.outgoing.push_back(Outgoing::Request(smp, to));
    }

    fn take_answer(&mut self, answer: &Mad, now: Time) {
        match self.requests.answered(answer.tid()) {
            None => {}
            Some(request) if answer.status() != Status::OK => {
                self.fail(request, Some(answer.status()), now)
            }
            Some(Request::Read(at, read)) => self.take_read(at, read, answer),
            Some(Request::Write(at, write)) => self.take_write(at, write, answer),
            Some(Request::Call(at, call)) => self.end_call(at, call, Some(answer.data()), now),
        }
    }

    fn handle_timeout(&mut self, now: Time) {
        let (again, lost) = self.requests.expire(now);
        again.into_iter().for_each(|(tid, request)| self.send(tid, request));
        self.give_up(&lost, now);
        if self.alarm.take_if(|alarm| *alarm <= now).is_some() {
            match self.state {
                SmState::STANDBY => self.poll_master(),
                _ => self.sweep_wanted = true,
            }
        }
        if matches!(self.phase, Phase::Pausing(until) if until <= now) {
            self.phase = Phase::Writing(Stage::Arm, 0);
        }
        self.sa.handle_timeout(now);
    }
}
