//! A port's output: queueing, credits, and putting a packet on the cable.

use ib_protocol::Packet;
use rand::RngExt;

use super::diagnose::WATCH;
use super::flight::{Flight, Kind};
use super::port::{Lane, lanes_in};
use super::{Event, Exit, FlowId, Timed};
use crate::PortId;
use crate::network::discard::Discard;
use crate::network::node::Node;
use crate::timing::{NEVER, NONE, Picos};

/// A card is asked for no more once a lane holds so many: enough to keep the line full.
const OPEN_BELOW: u16 = 2;
/// What a node sends past this many is dropped.
const MAX_OWN: u16 = 4096;

impl Timed {
    /// The lanes of a port that have room for another of its node's packets.
    pub fn open_lanes(&self, port: PortId) -> u16 {
        let port = &self.ports[self.number(port) as usize];
        let full =
            lanes_in(port.backlog).filter(|&vl| port.lanes[usize::from(vl)].own >= OPEN_BELOW);
        full.fold(u16::MAX, |open, vl| open & !(1 << vl))
    }

    /// Has a flight wait for its lane of a port, or sends it if it need not.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, nodes: &mut [Node], id: u32, number: u32) {
        let (flight, port, now) = (&self.flights[id], &mut self.ports[number as usize], self.now);
        let is_free = port.is_open
            && !port.is_end
            && port.backlog == 0
            && port.line.free_at <= now
            && port.starved >> flight.vl & 1 == 0;
        let lane = port.lane(flight.vl, self.capacity);
        if is_free && lane.credits >= flight.blocks().into() && lane.stalled_until <= now {
            self.send(nodes, id, number);
        } else {
            self.wait(nodes, id, number);
        }
    }

    #[inline(never)]
    fn wait(&mut self, nodes: &mut [Node], id: u32, number: u32) {
        let (flight, port, now) = (self.flights[id], &mut self.ports[number as usize], self.now);
        let (at, vl) = (port.id, flight.vl);
        let is_flows_own = flight.from == NONE && flight.kind == Kind::Data;
        if !port.is_open && !is_flows_own {
            return self.discard(id, at, Discard::NotActive);
        } else if port.lanes[usize::from(vl)].stalled_until > now {
            return self.discard(
                id,
                at,
                if flight.is_frame { Discard::Watchdog } else { Discard::Stalled },
            );
        } else if flight.is_own() && port.lanes[usize::from(vl)].own >= MAX_OWN {
            return self.discard(id, at, Discard::Overflow);
        }
        port.end_wait(now);
        port.backlog |= 1 << vl;
        let lane = &mut port.lanes[usize::from(vl)];
        if lane.queues.is_empty() {
            // A flow queues its next packet as its last one starts.
            if lane.sent_at < now {
                lane.busy_since = now;
            }
            (lane.sent_at, lane.is_congested) = (now, false);
        }
        let input = if is_flows_own { NONE } else { flight.input.into() };
        lane.queues.push(&mut self.flights, input, id);
        lane.queued += u32::from(flight.blocks());
        lane.own += u16::from(flight.is_own());
        if lane.review_at > now + WATCH {
            self.plan_review(number, vl);
        }
        self.serve(nodes, number);
    }

    #[inline(always)]
    pub(super) fn take_credit(&mut self, nodes: &mut [Node], number: u32, vl: u8, blocks: u8) {
        let port = &mut self.ports[number as usize];
        let lane = &mut port.lanes[usize::from(vl)];
        if port.is_ethernet {
            self.free_buffer(number, vl, blocks);
        } else if port.withheld >> vl & 1 != 0 {
            lane.withheld += i32::from(blocks);
        } else {
            lane.credits += i32::from(blocks);
            if port.blocked_since != NEVER {
                self.serve(nodes, number);
            }
        }
    }

    /// Starts a port's next packet, or sees to it that the port is looked at when it might.
    pub(super) fn serve(&mut self, nodes: &mut [Node], number: u32) {
        let (port, now) = (&mut self.ports[number as usize], self.now);
        if port.backlog == 0 || port.line.will_wake || !port.is_open {
            return;
        }
        port.end_wait(now);
        let host_at = if port.is_end { self.hosts[port.id.node.index()].send_at } else { 0 };
        let free_at = port.line.free_at.max(host_at);
        if free_at > now {
            port.line.will_wake = true;
            return self.calendar.push(free_at, Event::Wake(number));
        }
        let (flights, mut ready) = (&self.flights, 0_u16);
        let need = |lane: &Lane| lane.queues.head().map_or(0, |id| flights[id].blocks());
        for vl in lanes_in(port.backlog & !port.starved) {
            let lane = &mut port.lanes[usize::from(vl)];
            if lane.credits >= need(lane).into() {
                ready |= 1 << vl;
            } else {
                lane.short_at = now;
            }
        }
        let Some(mut vl) = lanes_in(ready).next() else {
            port.blocked_since = now;
            return;
        };
        if !port.backlog.is_power_of_two() {
            vl = port.rare.arbiter.choose(ready, |vl| need(&port.lanes[usize::from(vl)]));
        }
        let Some(id) = port.lanes[usize::from(vl)].queues.pop(flights) else { return };
        let flight = flights[id];
        self.leave_queue(nodes, &flight, number);
        let start = self.send(nodes, id, number);
        if flight.from == NONE && self.ports[number as usize].is_end {
            self.hosts[self.ports[number as usize].id.node.index()].count_sent(&flight, start);
            if flight.kind == Kind::Data {
                self.follow_sent(nodes, FlowId(flight.owner), &flight, start);
            }
        }
        let port = &mut self.ports[number as usize];
        if port.backlog != 0 && !std::mem::replace(&mut port.line.will_wake, true) {
            self.calendar.push(port.line.free_at, Event::Wake(number));
        }
    }

    /// Call for each flight that has been taken from a lane's queues.
    #[inline(always)]
    pub(super) fn leave_queue(&mut self, nodes: &[Node], flight: &Flight, number: u32) {
        let port = &mut self.ports[number as usize];
        port.forget(flight);
        if flight.is_own()
            && port.lanes[usize::from(flight.vl)].own == OPEN_BELOW - 1
            && nodes[port.id.node.index()].is_card
        {
            self.exits.push_back(Exit::Ready(port.id));
        }
    }

    /// Puts a flight on a free line that has its credits, and returns when it starts.
    #[inline(always)]
    fn send(&mut self, nodes: &mut [Node], id: u32, number: u32) -> Picos {
        let (flight, port) = (&self.flights[id], &mut self.ports[number as usize]);
        let (vl, blocks, duration) = (
            flight.vl,
            if flight.is_frame { 0 } else { flight.blocks() },
            port.line.pace.time(flight.len.into()),
        );
        // Its tail cannot leave before it has arrived.
        let start = self.now.max(flight.tail.saturating_sub(duration));
        let (end, crossing) = (start + duration, port.line.delay + port.onward);
        port.line.free_at = end;
        let lane = &mut port.lanes[usize::from(vl)];
        lane.credits -= i32::from(blocks);
        (lane.sent_at, lane.expired, lane.is_explained) = (start, 0, false);
        let (node, session) = (&mut nodes[port.id.node.index()], port.session);
        if flight.is_frame {
            self.start_frame(node, id, number);
        } else {
            // A card has counted its own.
            if !node.is_card || flight.kind != Kind::Whole {
                let is_multicast = flight.dlid.is_multicast();
                node.agent.port_mut(port.id.port).count_sent(flight.len.into(), is_multicast);
            }
            if flight.kind == Kind::Whole {
                self.packets[id as usize].iter_mut().for_each(|packet| packet.set_vl(vl));
            }
            if port.marking.is_some() && lane.queued != 0 {
                self.mark(node, id, number, duration);
            }
        }
        self.return_credit(id, end);
        let flight = &mut self.flights[id];
        (flight.from, flight.held_vl, flight.held) = (number, vl, blocks);
        (flight.session, flight.tail) = (session, end + crossing);
        self.calendar.push(start + crossing, Event::Arrive(id));
        start
    }

    /// Sets FECN on some of the packets that leave a long queue behind. A port that is short of
    /// credit is only a victim of congestion further on.
    #[inline(never)]
    fn mark(&mut self, node: &mut Node, id: u32, number: u32, duration: Picos) {
        let (flight, port) = (&self.flights[id], &mut self.ports[number as usize]);
        let (Some(marking), lane) = (port.marking, &mut port.lanes[usize::from(flight.vl)]) else {
            return;
        };
        let (setting, blocks) = (marking.setting, flight.blocks());
        let limit = u32::from(16 - setting.threshold()) * self.capacity.cast_unsigned() / 16;
        // Two packets from each input may meet by chance, and hold nobody back.
        let heads = lane.queues.heads().map(|head| 2 * u32::from(self.flights[head].blocks()));
        // It ends only with the queue. Otherwise marks would spare the input that hovers at the limit.
        lane.is_congested = lane.is_congested || lane.queued > limit + heads.sum::<u32>();
        if !lane.is_congested || lane.credits < blocks.into() && !marking.as_victim {
            return;
        }
        let flight = &mut self.flights[id];
        lane.congested += duration;
        port.rare.congested += duration;
        if blocks >= setting.packet_size()
            && flight.opcode != Packet::CNP_OPCODE
            && self.marks.random_range(0..=setting.marking_rate()) == 0
        {
            flight.has_fecn = true;
            if flight.kind == Kind::Whole {
                self.packets[id as usize].iter_mut().for_each(|packet| _ = packet.set_fecn());
            }
            node.agent.note_marking(port.id.port, flight.lrh(), self.clock.time(self.now));
        }
    }
}
