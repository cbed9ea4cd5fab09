//! The course of a sweep, and what happens when part of it fails.

use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::mad::{SmState, Status};

use super::configure::Stage;
use super::requests::{Call, Read, Request};
use super::routing::Router;
use super::{Phase, SMPS_PER_STEP, SubnetManager};
use crate::codes;
use crate::subnet::OWN;

/// The wait before a sweep that failed in part is tried again. It doubles up to 32 times this.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// A booting guest misses a sweep or two, which is worth no diagnosis.
const QUIET_RETRIES: u32 = 3;

impl SubnetManager {
    pub(super) fn can_advance(&self) -> bool {
        match self.phase {
            Phase::Idle => {
                self.sweep_wanted && matches!(self.state, SmState::DISCOVERING | SmState::MASTER)
            }
            Phase::Writing(_, next) if next < self.subnet.stations.len() => {
                self.requests.waiting() < SMPS_PER_STEP
            }
            Phase::Routing(_) => true,
            Phase::Pausing(_) => false,
            _ => self.requests.are_done(),
        }
    }

    pub(super) fn advance(&mut self, now: Time) {
        match &mut self.phase {
            Phase::Idle => self.start_sweep(),
            Phase::Discovering => self.start_routing(now),
            Phase::Routing(router) => {
                if router.step(&mut self.subnet) {
                    self.plant_trees();
                    self.phase = Phase::Writing(Stage::Routes, 0);
                }
            }
            &mut Phase::Writing(stage, mut next) if next < self.subnet.stations.len() => {
                while next < self.subnet.stations.len() && self.requests.waiting() < SMPS_PER_STEP {
                    self.plan(stage, next);
                    next += 1;
                }
                self.phase = Phase::Writing(stage, next);
            }
            // Linux empties its GID cache on ClientReregister. A join that ends meanwhile fails.
            Phase::Writing(Stage::Addresses, _)
                if self.has_roused_host && !self.options.activation_delay.is_zero() =>
            {
                self.has_roused_host = false;
                self.phase = Phase::Pausing(now + self.options.activation_delay);
            }
            Phase::Pausing(_) => {}
            Phase::Writing(stage, _) => match stage.next() {
                Some(next) => self.phase = Phase::Writing(next, 0),
                None => self.finish_sweep(now),
            },
        }
    }

    fn start_sweep(&mut self) {
        (self.sweep_wanted, self.retry_wanted, self.alarm, self.successor) =
            (false, false, None, None);
        for guid in self.changed.drain() {
            if let Some(at) = self.subnet.with_guid(guid) {
                self.subnet.stations[at].settled = false;
            }
        }
        self.phase = Phase::Discovering;
        self.start_discovery();
    }

    fn start_routing(&mut self, now: Time) {
        let old = self.finish_discovery();
        self.subnet.arbitration.clone_from(&self.options.arbitration);
        let Some(own) = self.subnet.stations.get(OWN) else { return self.finish_sweep(now) };
        self.guid = own.guid();
        self.retry_wanted |= self.has_silent_manager();
        if !self.elect(now) {
            return;
        }
        self.lids.assign(&mut self.subnet.stations, self.options.lmc);
        self.subnet.index_lids();
        if let Some(station) = self.subnet.stations.iter().find(|station| !station.lid.is_unicast())
        {
            self.complain(codes::SUBNET_LIMIT, format!("no LID is left for {}", station.name()));
        }
        self.follow_partitions();
        self.sa.follow(&old, &self.subnet, now);
        self.health.mark(&mut self.subnet, now);
        let router = Router::new(&mut self.subnet, self.options.routing);
        self.fallback = router.fallback(&self.subnet);
        if let Some(why) = self.fallback.clone() {
            self.complain(codes::ROUTING_FALLBACK, why);
        }
        self.phase = Phase::Routing(router.into());
    }

    fn finish_sweep(&mut self, now: Time) {
        self.settle();
        self.was_disturbed = self.sweep_wanted;
        self.phase = Phase::Idle;
        self.sa.reports.announce_arrivals(&self.subnet, now);
        if let Some(at) = self.successor {
            self.requests.push(Request::Call(at, Call::Handover));
        }
        if self.retry_wanted {
            self.retry_later(now);
        } else {
            self.retries = 0;
        }
    }

    fn retry_later(&mut self, now: Time) {
        self.alarm = Some(now + FIRST_RETRY * (1 << self.retries.min(5)));
        self.retries = self.retries.saturating_add(1);
    }

    pub(super) fn give_up(&mut self, lost: &[Request], now: Time) {
        let is_to_switch = |request: &Request| match *request {
            Request::Read(_, Read::OwnNode | Read::Neighbor(_) | Read::Manager)
            | Request::Call(..) => false,
            Request::Read(at, _) => self.found.stations[at].is_switch(),
            Request::Write(at, _) => self.subnet.stations[at].is_switch(),
        };
        // A link has gone, and with it the routes of many more requests.
        let is_outdated = self.sweep_wanted && lost.iter().any(is_to_switch);
        lost.iter().for_each(|&request| self.fail(request, None, now));
        if is_outdated {
            for request in self.requests.cancel() {
                if let Request::Write(at, write) = request {
                    self.fail_write(at, write);
                }
            }
            (self.phase, self.was_disturbed) = (Phase::Idle, true);
        }
    }

    /// Takes a request that was refused with `status`, or never answered.
    pub(super) fn fail(&mut self, request: Request, status: Option<Status>, now: Time) {
        if self.retries >= QUIET_RETRIES && !matches!(request, Request::Call(..)) {
            self.diagnose_failure(request, status);
        }
        match request {
            Request::Read(at, read) => self.fail_read(at, read),
            Request::Write(at, write) => self.fail_write(at, write),
            Request::Call(at, call) => return self.end_call(at, call, None, now),
        }
        self.retry_wanted = true;
        if matches!(self.phase, Phase::Idle) && self.alarm.is_none() {
            self.retry_later(now);
        }
    }

    fn diagnose_failure(&mut self, request: Request, status: Option<Status>) {
        let who = match request {
            Request::Read(_, Read::OwnNode) => "the SM's own node".to_owned(),
            Request::Read(at, Read::Neighbor(port)) => {
                format!("the node beyond port {port} of {}", self.found.stations[at].name())
            }
            Request::Read(at, _) => self.found.stations[at].name(),
            Request::Write(at, _) | Request::Call(at, _) => self.subnet.stations[at].name(),
        };
        let smp = self.smp(request);
        let what = if smp.class().is_subnet() {
            format!("the SM's {} of {}", smp.method(), smp.attribute())
        } else {
            "the SM's settings of congestion control".to_owned()
        };
        match status {
            Some(status) => {
                self.complain(codes::NODE_REFUSED, format!("{who} answers {what} with {status}"))
            }
            None => self.complain(codes::NODE_SILENT, format!("{who} does not answer {what}")),
        }
    }
}
