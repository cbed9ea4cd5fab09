//! The data path of Ethernet on instant links, and the ports that lead out of the lab.

use ib_protocol::ethernet::FrameClass;
use ib_protocol::{Packet, Time};

use super::Network;
use super::bridge::Way;
use super::discard::Discard;
use crate::{Output, PortId};

fn class_of(packet: &Packet) -> FrameClass {
    packet.frame().map(|frame| FrameClass::of(&frame)).unwrap_or_default()
}

impl Network {
    /// As [`Self::send_from_card`], for a frame that an end port puts on its cable.
    #[inline(never)]
    pub fn send_frame(
        &mut self,
        from: PortId,
        packet: Packet,
        now: Time,
    ) -> Option<(PortId, Packet)> {
        let socket = self.node(from.node).socket(from.port);
        let first = socket.neighbor.filter(|_| socket.is_ethernet)?;
        if self.timed.is_some() {
            self.launch(from, packet, now);
            return None;
        } else if !self.node(from.node).is_card {
            self.node_mut(from.node).count_frames_sent(from.port, class_of(&packet), 1);
        }
        self.carry_frame(first, packet, false, now)
    }

    /// Takes a frame from the port where it arrives to each of its destinations. If that is one
    /// card, and no output waits ahead of it, it is returned as it was sent.
    pub(super) fn carry_frame(
        &mut self,
        first: PortId,
        packet: Packet,
        mut is_flooded: bool,
        now: Time,
    ) -> Option<(PortId, Packet)> {
        let (mut next, mut copies) = (Some((first, packet)), Vec::new());
        while let Some((at, mut packet)) = next.take().or_else(|| copies.pop()) {
            if self.must_wait(at) {
                self.hand_out(at, packet, is_flooded, now);
            } else if !self.node(at.node).is_card {
                self.node_mut(at.node).count_frames_received(at.port, class_of(&packet), 1);
                if self.node(at.node).switch.is_none() {
                    self.take_frame(at, packet);
                    continue;
                }
                let way = self.bridge.take_in(&self.nodes, at, &mut packet, now).and_then(|()| {
                    if is_flooded {
                        Ok(Way::Flood)
                    } else {
                        self.bridge.way(&self.nodes, at, &packet)
                    }
                });
                match way {
                    Ok(Way::Port(exit)) => next = self.pass_on(at.node.port(exit), packet, now),
                    Ok(Way::Flood) => {
                        is_flooded = true;
                        for exit in self.bridge.flood(&self.nodes, at, &packet).into_iter().rev() {
                            copies.extend(self.pass_on(at.node.port(exit), packet.clone(), now));
                        }
                    }
                    Ok(Way::Nowhere) => {}
                    Err(why) => self.discard(at, why, &packet, now),
                }
            } else if is_flooded || self.bridge.retags() || !self.outputs.is_empty() {
                self.take_frame(at, packet);
            } else {
                return Some((at, packet));
            }
        }
        None
    }

    fn pass_on(&mut self, exit: PortId, mut packet: Packet, now: Time) -> Option<(PortId, Packet)> {
        let next = self.node(exit.node).socket(exit.port).neighbor.ok_or(Discard::NoPath);
        match self.bridge.let_out(&self.nodes, exit, &mut packet).and(next) {
            Ok(next) => {
                self.node_mut(exit.node).count_frames_sent(exit.port, class_of(&packet), 1);
                return Some((next, packet));
            }
            Err(why) => self.discard(exit, why, &packet, now),
        }
        None
    }

    /// A frame has reached an end port. A light node has no use for it.
    pub(super) fn take_frame(&mut self, PortId { node, port }: PortId, packet: Packet) {
        if self.node(node).is_card {
            self.outputs.push_back(Output::Deliver { node, port, packet });
        } else if self.node(node).is_outside {
            self.outputs.push_back(Output::Frame { node, packet });
        }
    }

    /// As [`Self::count_again`].
    pub(super) fn count_frames_again(&mut self, mut from: PortId, packet: &Packet, times: u32) {
        let class = class_of(packet);
        while let Some(at) = self.node(from.node).socket(from.port).neighbor
            && self.node(at.node).switch.is_some()
            && let Ok(Way::Port(exit)) = self.bridge.way(&self.nodes, at, packet)
        {
            self.node_mut(at.node).count_frames_received(at.port, class, times);
            self.node_mut(at.node).count_frames_sent(exit, class, times);
            from = at.node.port(exit);
        }
    }
}
