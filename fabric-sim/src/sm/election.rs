//! Which SM is master: SMInfo, polling and handover (IBA 14.4.1).

use std::cmp::Reverse;
use std::time::Duration;

use ib_protocol::mad::{Address, Attribute, Capabilities, Mad, Method, SmInfo, SmState, Status};
use ib_protocol::{Diagnosis, Guid, Time};

use super::requests::{Call, Request};
use super::{Phase, SubnetManager};
use crate::codes;
use crate::subnet::{OWN, Outgoing, SM_KEY, Subnet};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_MISSED_POLLS: u32 = 3;

/// The modifiers of an SMInfo Set.
const HANDOVER: u32 = 1;
const ACKNOWLEDGE: u32 = 2;
const DISABLE: u32 = 3;
const STANDBY: u32 = 4;
const DISCOVER: u32 = 5;

#[derive(Default)]
pub(super) struct Election {
    /// The station of the SM that a standby watches.
    watched: Option<usize>,
    missed_polls: u32,
    /// The SM that has handed over, and is yet to be acknowledged.
    predecessor: Option<Guid>,
}

pub(super) fn own_info(sm: &SubnetManager, subnet: &Subnet) -> SmInfo {
    SmInfo::default()
        .with_guid(subnet.stations.get(OWN).map_or(sm.guid, |own| own.guid()))
        .with_sm_key(SM_KEY)
        .with_activity(sm.requests.count)
        .with_priority(sm.options.sm_priority)
        .with_state(sm.state)
}

fn rank(sm: &SmInfo) -> (u8, Reverse<Guid>) {
    (sm.priority(), Reverse(sm.guid()))
}

impl SubnetManager {
    /// Decides, after a discovery, whether to go on and configure the subnet.
    pub(super) fn elect(&mut self, now: Time) -> bool {
        let own = rank(&own_info(self, &self.subnet));
        let stations = self.subnet.stations.iter().enumerate();
        let others: Vec<_> = stations.filter_map(|(at, station)| Some((at, station.sm?))).collect();
        let best = |keep: &dyn Fn(&SmInfo) -> bool| {
            let fitting =
                others.iter().filter(|(_, sm)| sm.state() != SmState::NOT_ACTIVE && keep(sm));
            fitting.max_by_key(|(_, sm)| rank(sm)).copied()
        };
        let (master, senior) =
            (best(&|sm| sm.state() == SmState::MASTER), best(&|sm| rank(sm) > own));
        if self.state == SmState::DISCOVERING {
            if let Some((at, _)) = master.or(senior) {
                self.stand_by(at, now);
                return false;
            }
            self.state = SmState::MASTER;
        }
        if let Some(at) =
            self.election.predecessor.take().and_then(|guid| self.subnet.with_guid(guid))
        {
            self.requests.push(Request::Call(at, Call::Acknowledge));
        }
        self.successor =
            senior.filter(|(_, sm)| sm.state() != SmState::DISCOVERING).map(|(at, _)| at);
        // Nothing tells when another SM has made up its mind.
        self.retry_wanted |= senior.or(master).is_some();
        true
    }

    fn stand_by(&mut self, watched: usize, now: Time) {
        let name = self.subnet.stations[watched].name();
        let message = format!("the built-in SM stands by for the SM at {name}");
        self.outgoing.push_back(Outgoing::Diagnosis(Diagnosis::new(codes::SM_STATE, message)));
        self.stop(SmState::STANDBY);
        self.election = Election { watched: Some(watched), ..Election::default() };
        self.alarm = Some(now + POLL_INTERVAL);
    }

    fn stop(&mut self, state: SmState) {
        self.requests.cancel();
        (self.state, self.phase, self.alarm, self.successor) = (state, Phase::Idle, None, None);
        self.sa = crate::sa::Administrator::new(&self.partitions);
    }

    /// Starts afresh, as another SM may have changed anything.
    pub(super) fn start_over(&mut self, state: SmState, why: &str) {
        let message = format!("the built-in SM sweeps the subnet afresh: {why}");
        self.outgoing.push_back(Outgoing::Diagnosis(Diagnosis::new(codes::SM_STATE, message)));
        self.stop(state);
        (self.subnet, self.election, self.sweep_wanted) =
            (Subnet::default(), Election::default(), true);
    }

    pub(super) fn poll_master(&mut self) {
        match self.election.watched {
            Some(at) => self.requests.push(Request::Call(at, Call::Poll)),
            None => self.start_over(SmState::DISCOVERING, "it knows no master"),
        }
    }

    pub(super) fn call_smp(&self, at: usize, call: Call) -> Mad {
        let (method, modifier) = match call {
            Call::Poll => (Method::GET, 0),
            Call::Handover => (Method::SET, HANDOVER),
            Call::Acknowledge => (Method::SET, ACKNOWLEDGE),
        };
        // OpenSM takes an acknowledgement only from an SM that is still a standby.
        let state = if call == Call::Acknowledge { SmState::STANDBY } else { self.state };
        Mad::directed(method, Attribute::SM_INFO, modifier, &self.subnet.stations[at].path)
            .with_data(&own_info(self, &self.subnet).with_state(state))
    }

    /// Takes another SM's answer, or the lack of one.
    pub(super) fn end_call(&mut self, at: usize, call: Call, answer: Option<SmInfo>, now: Time) {
        match (call, answer) {
            (Call::Handover, Some(_)) => self.stand_by(at, now),
            (Call::Poll, _) => {
                let is_alive = answer.is_some_and(|sm| {
                    [SmState::MASTER, SmState::DISCOVERING].contains(&sm.state())
                });
                self.election.missed_polls =
                    if is_alive { 0 } else { self.election.missed_polls + 1 };
                self.alarm = Some(now + POLL_INTERVAL);
                if self.election.missed_polls == MAX_MISSED_POLLS {
                    self.start_over(SmState::DISCOVERING, "the master has gone");
                }
            }
            _ => {}
        }
    }

    pub(super) fn serve_sm_info(&mut self, request: &Mad, from: &Address, now: Time) {
        let caller: SmInfo = request.data();
        let mut status = Status::OK;
        match (request.modifier(), self.state) {
            _ if request.method() == Method::GET => {}
            (command, _) if command != ACKNOWLEDGE && caller.state() != SmState::MASTER => {
                status = Status::INVALID_VALUE;
            }
            (HANDOVER, SmState::DISCOVERING | SmState::STANDBY | SmState::MASTER) => {
                let why = format!("the SM at port {} has handed over", caller.guid());
                self.start_over(SmState::MASTER, &why);
                self.election.predecessor = Some(caller.guid());
            }
            (ACKNOWLEDGE, SmState::STANDBY) => {}
            // The answer to the handover was lost, or is behind this.
            (ACKNOWLEDGE, SmState::MASTER) if let Some(at) = self.successor => {
                self.stand_by(at, now)
            }
            (DISABLE, SmState::STANDBY) => self.stop(SmState::NOT_ACTIVE),
            (STANDBY, SmState::NOT_ACTIVE) => {
                (self.state, self.alarm) = (SmState::STANDBY, Some(now))
            }
            (DISCOVER, SmState::STANDBY) => self.start_over(SmState::DISCOVERING, "it was told to"),
            _ => status = Status::INVALID_VALUE,
        }
        // OpenSM asks with no key, and ignores an SM that shows none: only the M_Key guards it.
        let key = if [0, request.m_key()].contains(&self.options.m_key) { SM_KEY } else { 0 };
        let info = own_info(self, &self.subnet).with_sm_key(key);
        // A master that has nothing to do must still look alive to its standbys.
        self.requests.count = self.requests.count.wrapping_add(1);
        let answer = request.answer(status).with_smp_data([0; 64]).with_data(&info);
        self.outgoing.push_back(Outgoing::Answer(answer, *from));
    }

    /// Whether a port shows IsSM, but its SM has not answered.
    pub(super) fn has_silent_manager(&self) -> bool {
        let mut others = self.subnet.stations.iter().skip(OWN + 1);
        others
            .any(|station| station.sm.is_none() && station.end_port().info.can(Capabilities::IS_SM))
    }
}
