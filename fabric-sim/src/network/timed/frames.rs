//! Frames on timed links: through a switch, and ECN's marks as they leave it.

use ib_protocol::ethernet::{Frame, FrameClass, PortEvent};
use ib_protocol::layout::Layout;
use rand::RngExt;

use super::flight::{FRAME_GAP, Flight, Kind};
use super::{BLOCK, FlowId, Timed};
use crate::PortId;
use crate::network::bridge::{Bridge, Way};
use crate::network::discard::Discard;
use crate::network::node::Node;

impl Timed {
    pub fn waiting_frames(&self, port: PortId) -> usize {
        self.ports[self.number(port) as usize].lanes.iter().map(|lane| usize::from(lane.own)).sum()
    }

    /// What a port counts a frame as, unless a card counts it itself.
    fn class_at(&self, node: &Node, id: u32) -> Option<FrameClass> {
        let flight = &self.flights[id];
        if flight.kind == Kind::Whole {
            let frame = self.packets[id as usize].as_ref().filter(|_| !node.is_card)?.frame()?;
            return Some(FrameClass::of(&frame));
        }
        let (priority, len) = (flight.vl, (flight.len - FRAME_GAP).into());
        Some(FrameClass { priority, len, is_rdma: true, ..FrameClass::default() })
    }

    #[inline(never)]
    pub(super) fn enter_frame(
        &mut self,
        nodes: &mut [Node],
        bridge: &mut Bridge,
        id: u32,
        input: u32,
    ) {
        let at = self.ports[input as usize].id;
        if let Some(class) = self.class_at(&nodes[at.node.index()], id) {
            nodes[at.node.index()].count_frames_received(at.port, class, 1);
        }
        if !self.buffer_frame(id, input) {
            return;
        } else if nodes[at.node.index()].switch.is_none() {
            return self.take_in(nodes, id, input);
        }
        match self.way(nodes, bridge, id, at) {
            Ok(Way::Port(exit)) => self.forward_frame(nodes, bridge, id, at.node.port(exit)),
            Ok(Way::Flood) => self.flood_frame(nodes, bridge, id, at),
            Ok(Way::Nowhere) => _ = self.withdraw(id),
            Err(why) => self.discard(id, at, why),
        }
    }

    fn way(
        &mut self,
        nodes: &[Node],
        bridge: &mut Bridge,
        id: u32,
        at: PortId,
    ) -> Result<Way, Discard> {
        let flight = &mut self.flights[id];
        (flight.hops, flight.input) = (flight.hops.checked_add(1).ok_or(Discard::Loop)?, at.port);
        if let Some(Some(packet)) = self.packets.get_mut(id as usize) {
            bridge.take_in(nodes, at, packet, self.clock.time(self.now))?;
            return match flight.is_flooded {
                true => (flight.owner == bridge.epoch).then_some(Way::Flood).ok_or(Discard::NoPath),
                false => bridge.way(nodes, at, packet),
            };
        }
        let flow = self.flows.status(FlowId(flight.owner)).ok_or(Discard::NoPath)?;
        let edge = |end: PortId| nodes[end.node.index()].socket(end.port).neighbor;
        let end = if flight.kind == Kind::Data { flow.to } else { flow.from };
        let goal = edge(end).ok_or(Discard::NoPath)?;
        // A flow's hosts know no tags.
        let native = |end| bridge.vlans(edge(end)?)?.native;
        if bridge.retags() && native(flow.from) != native(flow.to) {
            return Err(Discard::WrongVlan);
        }
        bridge.toward(nodes, at.node, goal, || u64::from(flight.owner) << 32).map(Way::Port)
    }

    fn forward_frame(&mut self, nodes: &mut [Node], bridge: &Bridge, id: u32, exit: PortId) {
        let flight = &mut self.flights[id];
        let outcome = if let Some(Some(packet)) = self.packets.get_mut(id as usize) {
            bridge
                .let_out(nodes, exit, packet)
                .map(|()| flight.len = Flight::of_frame(packet, 0).len)
        } else {
            let around = Frame::HEADER_LEN + Frame::FCS_LEN + ib_protocol::ethernet::Tag::SIZE;
            let fits = nodes[exit.node.index()]
                .fits(exit.port, usize::from(flight.len - FRAME_GAP) - around);
            fits.then_some(()).ok_or(Discard::TooLong)
        };
        match outcome {
            Ok(()) => self.queue_behind_tail(nodes, id, self.number(exit)),
            Err(why) => self.discard(id, exit, why),
        }
    }

    /// The copies share out the frame's room in the buffer, and each holds at least a block.
    fn flood_frame(&mut self, nodes: &mut [Node], bridge: &mut Bridge, id: u32, at: PortId) {
        let flight = self.flights[id];
        let exits =
            self.packets[id as usize].as_ref().map_or(Vec::new(), |it| bridge.flood(nodes, at, it));
        let count = u8::try_from(exits.len()).unwrap_or(u8::MAX);
        let held = flight.held.div_ceil(count.max(1));
        if let Some(pauses) =
            self.ports[flight.from as usize].rare.pauses.as_mut().filter(|_| count != 0)
        {
            pauses.occupied[usize::from(flight.held_vl)] +=
                i32::from(held) * i32::from(count) - i32::from(flight.held);
            self.flights[id].held = 0;
        }
        let packet = self.withdraw(id);
        for exit in exits {
            let copy = self.insert_whole(
                Flight { held, is_flooded: true, owner: bridge.epoch, ..flight },
                packet.clone(),
            );
            self.forward_frame(nodes, bridge, copy, at.node.port(exit));
        }
    }

    /// Counts a frame that starts on its line. A switch marks it with a chance that grows with the
    /// queue that it leaves behind (RFC 3168).
    #[inline(never)]
    pub(super) fn start_frame(&mut self, node: &mut Node, id: u32, number: u32) {
        let (port, vl) = (&self.ports[number as usize], self.flights[id].vl);
        if let Some(class) = self.class_at(node, id) {
            node.count_frames_sent(port.id.port, class, 1);
        }
        let (queued, ecn) =
            (port.lanes[usize::from(vl)].queued.saturating_mul(BLOCK.into()), self.settings.ecn);
        if !self.marks_frames || port.is_end || queued <= ecn.min_bytes {
            return;
        }
        let is_chosen = queued >= ecn.max_bytes
            || self.marks.random_range(0..u64::from(ecn.max_bytes - ecn.min_bytes) * 100)
                < u64::from(queued - ecn.min_bytes) * u64::from(ecn.percent);
        let is_marked = is_chosen
            && match self.packets.get_mut(id as usize) {
                Some(Some(packet)) => packet.set_fecn(),
                _ => self.flights[id].kind == Kind::Data,
            };
        if is_marked {
            self.flights[id].has_fecn = true;
            node.agent.port_mut(port.id.port).count_event(PortEvent::Marked);
        }
    }
}
