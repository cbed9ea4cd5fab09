//! Between the ports and their nodes' agents: settings come in, and wait counters go out.

use std::time::Duration;

use ib_protocol::link::Link;
use ib_protocol::mad::Counter;

use super::Timed;
use super::flight::{Flight, Kind};
use super::port::lanes_in;
use crate::network::discard::Discard;
use crate::network::node::Node;
use crate::timing::{HostTiming, NANO, NEVER, NONE, Pace, Picos};
use crate::{NodeId, PortId};

/// Lifetimes are this × 2ⁿ.
const LIFETIME_UNIT: Duration = Duration::from_nanos(4096);
/// A greater n means no limit.
const MAX_LIFETIME: u8 = 19;

/// Takes the whole ticks out of a time.
fn take_ticks(time: &mut Picos, tick: Picos) -> u64 {
    let ticks = *time / tick;
    *time %= tick;
    ticks
}

impl Timed {
    pub fn set_host(&mut self, node: NodeId, timing: HostTiming) {
        self.hosts[node.index()].set(timing);
    }

    pub fn set_cable_length(&mut self, port: PortId, metres: u32) {
        let number = self.number(port);
        self.ports[number as usize].line.set_length(metres);
    }

    /// It takes effect when the node at the cable's other end is next refreshed.
    pub fn withhold(&mut self, nodes: &mut [Node], port: PortId, lanes: u16) {
        let number = self.number(port);
        self.ports[number as usize].rare.withholds = lanes;
        // A watchdog counts from the end of a pause, also while no packet is on its way.
        let peer = self.ports.get(self.ports[number as usize].peer as usize);
        if let Some(peer) = peer.filter(|peer| peer.is_ethernet) {
            self.refresh(nodes, peer.id.node);
        }
    }

    /// Zero is no limit.
    pub fn set_drain(&mut self, port: PortId, mbps: u32) {
        let number = self.number(port);
        self.ports[number as usize].rare.drain = Pace::of_mbps(mbps);
        self.plan_drain(number);
    }

    /// Credits stay with a port across a change of link: each packet still gives its own back.
    pub fn set_link(&mut self, nodes: &mut [Node], end: PortId, link: Option<(Link, PortId)>) {
        self.update_counters(nodes, end);
        let (number, peer) = (self.number(end), link.map_or(NONE, |(_, peer)| self.number(peer)));
        let to_switch = link.is_some_and(|(_, peer)| nodes[peer.node.index()].switch.is_some());
        let port = &mut self.ports[number as usize];
        (port.peer, port.session) = (peer, port.session.wrapping_add(1));
        port.rare.link = link.map(|(link, _)| link);
        port.line.pace = Pace::of_mbps(link.map_or(0, |(link, _)| link.data_mbps()));
        port.onward = if to_switch { Picos::from(self.settings.switch_nanos) * NANO } else { 0 };
        port.is_open = false;
        port.lanes.iter_mut().for_each(|lane| (lane.stalled_until, lane.expired) = (0, 0));
        self.told.clear();
    }

    /// Reads a node's settings again: now if they can matter, and otherwise once they can.
    pub(super) fn follow(&mut self, nodes: &mut [Node], id: NodeId) {
        if !self.is_quiet() {
            self.refresh(nodes, id);
        } else if !std::mem::replace(&mut self.hosts[id.index()].is_stale, true) {
            self.stale.push(id);
        }
    }

    pub(super) fn refresh(&mut self, nodes: &mut [Node], id: NodeId) {
        self.hosts[id.index()].is_stale = false;
        for port in 1..=nodes[id.index()].agent.port_count() {
            let number = self.number(id.port(port));
            self.read_settings(&nodes[id.index()], number);
            self.read_pause_settings(nodes, number);
            for vl in lanes_in(self.ports[number as usize].backlog) {
                if self.ports[number as usize].is_open {
                    self.plan_review(number, vl);
                } else {
                    // A flow waits for its port to come back.
                    let is_lost = |_, it: &Flight| it.from != NONE || it.kind != Kind::Data;
                    self.purge(nodes, (number, vl), Some(Discard::NotActive), is_lost);
                }
            }
            self.serve(nodes, number);
        }
    }

    fn read_settings(&mut self, node: &Node, number: u32) {
        let peer = self.ports.get(self.ports[number as usize].peer as usize);
        let withheld = peer.map_or(0, |peer| peer.rare.withholds);
        let (port, clock) = (&mut self.ports[number as usize], self.clock);
        let own = node.agent.port(port.id.port);
        let lifetime = |code: u8| match node.switch {
            Some(_) if code <= MAX_LIFETIME => clock.picos(LIFETIME_UNIT * (1 << code)),
            _ => NEVER,
        };
        // A card sends nothing that its state forbids.
        port.is_open = port.peer != NONE && (node.is_card || own.is_up());
        port.withheld = withheld;
        if port.is_ethernet {
            let watchdog = Duration::from_micros(self.settings.watchdog_micros.into());
            port.rare.head_life =
                if port.is_end || watchdog.is_zero() { NEVER } else { clock.picos(watchdog) };
            port.rare.switch_life = NEVER;
            return;
        }
        port.starved = (0..16).filter(|&vl| own.starves(vl)).fold(0, |all, vl| all | 1 << vl);
        port.marking = node.agent.marking(port.id.port);
        for (lane, _) in port.lanes.iter_mut().zip(0..).filter(|(_, vl)| withheld >> vl & 1 == 0) {
            lane.credits += std::mem::take(&mut lane.withheld);
        }
        let rare = &mut port.rare;
        rare.arbiter.set(own.arbitration(), own.info().vl_high_limit());
        rare.head_life = lifetime(own.info().hoq_life());
        rare.switch_life = node.switch.as_ref().map_or(NEVER, |it| lifetime(it.info.life_time()));
        rare.stall_count = own.info().vl_stall_count();
    }

    /// Moves a port's waits into its counters. What is less than a tick stays, so the counters do
    /// not depend on when or how often this is done.
    pub fn update_counters(&mut self, nodes: &mut [Node], at: PortId) {
        let number = self.number(at);
        let (port, node) = (&mut self.ports[number as usize], &mut nodes[at.node.index()]);
        if port.is_ethernet {
            return self.update_pause_counters(nodes, number);
        }
        let Some(link) = port.rare.link else { return };
        if port.blocked_since < self.now {
            port.end_wait(self.now);
            port.blocked_since = self.now;
        }
        let own = node.agent.port_mut(at.port);
        let tick = link.picos(own.tick_bytes(link));
        own.add(Counter::PortXmitWait, take_ticks(&mut port.rare.waited, tick));
        own.add(Counter::PortXmitTimeCong, take_ticks(&mut port.rare.congested, tick));
        for (lane, vl) in port.lanes.iter_mut().zip(0..) {
            own.add(Counter::PortVLXmitWait0.plus(vl), take_ticks(&mut lane.waited, tick));
            own.add(Counter::PortVLXmitTimeCong0.plus(vl), take_ticks(&mut lane.congested, tick));
        }
    }
}
