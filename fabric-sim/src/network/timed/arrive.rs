//! A port's input: forwarding through a switch, and taking a packet in at its end.

use std::collections::VecDeque;

use ib_protocol::packet::Malformed;
use rustc_hash::FxHashSet;

use super::flight::{Flight, Kind};
use super::{Around, Event, Exit, FlowId, Timed};
use crate::network::discard::Discard;
use crate::network::intercept::Interception;
use crate::network::node::Node;
use crate::timing::{NANO, NONE, Pace};
use crate::{NodeId, PortId};

/// How many passages of multicast packets through switches are remembered.
const REMEMBERED: usize = 65_536;

/// Lets a switch tell a multicast packet that has come round a loop.
#[derive(Default)]
pub(super) struct Floods {
    count: u32,
    passed: FxHashSet<(u32, NodeId)>,
    order: VecDeque<(u32, NodeId)>,
    exits: Vec<u8>,
}

impl Floods {
    pub fn begin(&mut self) -> u32 {
        self.count = self.count.wrapping_add(1);
        self.count
    }

    fn is_new(&mut self, passage: (u32, NodeId)) -> bool {
        if self.order.len() == REMEMBERED {
            self.order.pop_front().map(|oldest| self.passed.remove(&oldest));
        }
        let is_new = self.passed.insert(passage);
        self.order.extend(is_new.then_some(passage));
        is_new
    }
}

impl Timed {
    #[inline(always)]
    pub(super) fn arrive(&mut self, (nodes, cables, bridge): Around<'_>, id: u32) {
        let flight = &self.flights[id];
        let sender = &self.ports[flight.from as usize];
        let (input, is_frame) = (sender.peer, flight.is_frame);
        if sender.session != flight.session || input == NONE {
            self.withdraw(id);
        } else if flight.kind != Kind::Whole || self.passes_cable(nodes, cables, id, input) {
            if is_frame {
                self.enter_frame(nodes, bridge, id, input)
            } else {
                self.enter(nodes, id, input)
            }
        }
    }

    /// Takes out a packet that the owner wants to see, or that is damaged.
    #[inline(never)]
    fn passes_cable(&mut self, nodes: &[Node], cables: &Interception, id: u32, input: u32) -> bool {
        let flight = self.flights[id];
        let (from, to) = (self.ports[flight.from as usize].id, self.ports[input as usize].id);
        if cables.watches(from, to) {
            let flood =
                (flight.dlid.is_multicast() || flight.is_flooded).then_some(flight.owner.into());
            let packet = self.withdraw(id);
            self.exits.push_back(Exit::Intercepted { from, to, packet, hops: flight.hops, flood });
            return false;
        }
        // Damage on an intercepted cable is found at its end, so only the first port need look.
        let is_damaged = flight.hops == 0
            && !flight.is_frame
            && !nodes[to.node.index()].is_card
            && self.packets[id as usize].as_ref().map(|it| it.check_crcs())
                == Some(Err(Malformed::BadVcrc));
        if is_damaged {
            self.discard(id, to, Discard::BadCrc);
        }
        !is_damaged
    }

    /// Takes a flight in through a port, which may be a switch's port 0.
    #[inline(always)]
    pub(super) fn enter(&mut self, nodes: &mut [Node], id: u32, input: u32) {
        let (at, flight) = (self.ports[input as usize].id, &mut self.flights[id]);
        let node = &mut nodes[at.node.index()];
        if (!node.is_card || flight.kind != Kind::Whole)
            && let Err(why) = node.receive(at.port, flight)
            && !node.is_card
        {
            return self.discard(id, at, why);
        }
        let Some(switch) = &node.switch else { return self.take_in(nodes, id, input) };
        let Some(hops) = flight.hops.checked_add(1) else {
            return self.discard(id, at, Discard::Loop);
        };
        (flight.hops, flight.input) = (hops, at.port);
        if flight.dlid.is_multicast() {
            return self.flood(nodes, id, input);
        }
        let exit = if flight.dlid.is_unicast() { switch.route(flight.dlid) } else { 0 };
        if exit != 0 && exit == at.port {
            self.discard(id, at, Discard::TurnedBack);
        } else if exit != 0 && !node.has_socket(exit) {
            self.discard(id, at, Discard::NoRoute);
        } else {
            self.forward(nodes, id, (input, at), exit);
        }
    }

    #[inline(always)]
    fn forward(&mut self, nodes: &mut [Node], id: u32, (input, at): (u32, PortId), exit: u8) {
        let flight = &mut self.flights[id];
        if exit == 0 {
            let whole_at = flight.tail.max(self.now);
            self.return_credit(id, whole_at);
            return self.calendar.push(whole_at, Event::Deliver { flight: id, port: input });
        }
        match nodes[at.node.index()].admit(at.port, exit, flight) {
            Ok(vl) => flight.vl = vl,
            Err(why) => return self.discard(id, at.node.port(exit), why),
        }
        self.queue_behind_tail(nodes, id, input - u32::from(at.port) + u32::from(exit));
    }

    #[inline(always)]
    pub(super) fn queue_behind_tail(&mut self, nodes: &mut [Node], id: u32, port: u32) {
        let flight = &self.flights[id];
        // A faster link must not idle while the tail comes in. The extra nanosecond keeps the
        // packet ahead of the next.
        let lead = self.ports[port as usize].line.pace.time(flight.len.into()) + NANO;
        if flight.tail > self.now + lead {
            self.calendar.push(flight.tail - lead, Event::Queue { flight: id, port });
        } else {
            self.enqueue(nodes, id, port);
        }
    }

    /// The copies of a multicast packet share out its credits, and each holds at least one.
    #[inline(never)]
    fn flood(&mut self, nodes: &mut [Node], id: u32, input: u32) {
        let (at, flight) = (self.ports[input as usize].id, self.flights[id]);
        if !self.floods.is_new((flight.owner, at.node)) {
            return self.discard(id, at, Discard::Loop);
        }
        let (node, mut exits) = (&nodes[at.node.index()], std::mem::take(&mut self.floods.exits));
        let copies = node.switch.iter().flat_map(|switch| switch.copies(flight.dlid));
        exits
            .extend(copies.filter(|&exit| exit != at.port && (exit == 0 || node.has_socket(exit))));
        let count = u8::try_from(exits.len()).unwrap_or(u8::MAX);
        let held = flight.held.div_ceil(count.max(1));
        if count != 0 && held != 0 {
            let lane = &mut self.ports[flight.from as usize].lanes[usize::from(flight.held_vl)];
            lane.credits -= i32::from(held) * i32::from(count) - i32::from(flight.held);
            self.flights[id].held = 0;
        }
        let packet = self.withdraw(id);
        for exit in exits.drain(..) {
            let copy = self.insert_whole(Flight { held, ..flight }, packet.clone());
            self.forward(nodes, copy, (input, at), exit);
        }
        self.floods.exits = exits;
    }

    /// An end port empties its buffer as fast as its bus, or a fault, lets it.
    #[inline(always)]
    pub(super) fn take_in(&mut self, nodes: &mut [Node], id: u32, input: u32) {
        let rare = &mut self.ports[input as usize].rare;
        if rare.drain == Pace::default() && rare.undrained.is_empty() {
            return self.write_to_host(nodes, id, input);
        }
        rare.undrained.push_back(id);
        if rare.undrained.len() == 1 {
            self.plan_drain(input);
        }
    }

    /// One flight at a time, so that a new pace holds for those that already wait.
    pub(super) fn plan_drain(&mut self, number: u32) {
        let rare = &mut self.ports[number as usize].rare;
        if let Some(&id) = rare.undrained.front() {
            rare.drained_at = self.now + rare.drain.time(self.flights[id].len.into());
            self.calendar.push(rare.drained_at, Event::Drain(number));
        }
    }

    #[inline(never)]
    pub(super) fn drain(&mut self, nodes: &mut [Node], number: u32) {
        let rare = &mut self.ports[number as usize].rare;
        if rare.drained_at == self.now
            && let Some(id) = rare.undrained.pop_front()
        {
            self.plan_drain(number);
            self.write_to_host(nodes, id, number);
        }
    }

    #[inline(always)]
    fn write_to_host(&mut self, nodes: &mut [Node], id: u32, input: u32) {
        let (flight, port) = (self.flights[id], &self.ports[input as usize]);
        let host = &mut self.hosts[port.id.node.index()];
        let done = flight.tail.max(host.receive(&flight, self.now));
        let written = host.write(&flight, done);
        self.return_credit(id, done);
        // The moment of a flow's middle packet matters to nobody, which saves its event.
        if flight.kind == Kind::Data
            && !flight.has_fecn
            && done == flight.tail
            && self.flows.has_more(FlowId(flight.owner))
        {
            self.deliver(nodes, id, input);
        } else {
            self.calendar.push(written, Event::Deliver { flight: id, port: input });
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, nodes: &mut [Node], id: u32, input: u32) {
        let at = self.ports[input as usize].id;
        if self.flights[id].kind == Kind::Whole {
            let packet = self.withdraw(id);
            self.exits.push_back(Exit::Arrived(at, packet));
        } else {
            self.deliver_to_flow(nodes, id, at);
        }
    }
}
