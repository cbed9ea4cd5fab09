//! The data path: forwarding by LID (IBA 18.2.4).

use ib_protocol::agent::{PacketClass, Port};
use ib_protocol::mad::PortState;
use ib_protocol::packet::{Lrh, Malformed};
use ib_protocol::{Lid, Mtu, PKey, Packet, Time};

use super::Network;
use super::discard::Discard;
use super::node::Node;
use crate::{NodeId, Output, PortId};

/// The most switches that a packet crosses: more than any route in a subnet that an SM can reach.
const HOP_LIMIT: usize = 255;
/// At each of those, and at the end port.
const MAX_ARRIVALS: usize = HOP_LIMIT + 1;
/// What the longest headers add to a payload.
const HEADERS: usize = Packet::MAX_LEN - Mtu::B4096.bytes() as usize;

/// Where forwarding by LID leaves a packet, and why.
enum Stop {
    Card,
    Intercepted,
    Multicast,
    /// At a light node, or for a switch itself.
    Local,
    Discarded(Discard),
}

impl Network {
    /// Takes a packet that a card puts on its cable. If it reaches a card, and no output waits ahead
    /// of it, it is returned with that card's port and not queued.
    #[inline(always)]
    pub fn send_from_card(
        &mut self,
        node: NodeId,
        port: u8,
        mut packet: Packet,
        now: Time,
    ) -> Option<(PortId, Packet)> {
        let sender = self.get(node).filter(|node| node.is_card)?;
        let first = sender.sockets.get(usize::from(port))?.neighbor?;
        if packet.is_frame() {
            return self.send_frame(node.port(port), packet, now);
        } else if self.is_timed(&packet) {
            self.launch(node.port(port), packet, now);
            return None;
        }
        // Damage on an intercepted cable is found at its end, so only the first port need look.
        let is_damaged = packet.is_sealed()
            && !self.node(first.node).is_card
            && packet.check_crcs() == Err(Malformed::BadVcrc);
        let (at, stop) = if is_damaged {
            (first, Stop::Discarded(Discard::BadCrc))
        } else {
            self.forward(first, &mut packet)
        };
        if matches!(stop, Stop::Card) && self.outputs.is_empty() {
            return Some((at, packet));
        }
        self.end_at(at, stop, packet, now);
        None
    }

    /// Counts more packets at each switch on the way that `packet` took from one card to another.
    pub fn count_again(&mut self, mut from: PortId, packet: &Packet, times: u32) {
        if packet.is_frame() {
            return self.count_frames_again(from, packet, times);
        }
        for _ in 0..HOP_LIMIT {
            let Some(at) = self.node(from.node).socket(from.port).neighbor else { return };
            let Node { agent, switch: Some(switch), .. } = self.node_mut(at.node) else { return };
            from = at.node.port(switch.route(packet.lrh().dlid()));
            agent.port_mut(at.port).count_unicast(0, times, packet.wire_len());
            agent.port_mut(from.port).count_unicast(times, 0, packet.wire_len());
        }
    }

    /// Takes a packet from the port where it arrives to its destination.
    pub(super) fn carry(&mut self, first: PortId, mut packet: Packet, now: Time) {
        let (at, stop) = self.forward(first, &mut packet);
        self.end_at(at, stop, packet, now);
    }

    #[inline(always)]
    fn forward(&mut self, mut at: PortId, packet: &mut Packet) -> (PortId, Stop) {
        let dlid = packet.lrh().dlid();
        for _ in 0..MAX_ARRIVALS {
            if self.must_wait(at) {
                return (at, Stop::Intercepted);
            }
            let node = &mut self.nodes[at.node.index()];
            if node.is_card {
                return (at, Stop::Card);
            }
            if let Err(why) = node.receive(at.port, packet) {
                return (at, Stop::Discarded(why));
            }
            let exit = match &node.switch {
                Some(switch) if dlid.is_unicast() => switch.route(dlid),
                Some(_) if dlid.is_multicast() => return (at, Stop::Multicast),
                _ => 0,
            };
            if exit == 0 {
                return (at, Stop::Local);
            } else if exit == at.port {
                return (at, Stop::Discarded(Discard::TurnedBack));
            } else if !node.has_socket(exit) {
                return (at, Stop::Discarded(Discard::NoRoute));
            }
            match node.transmit(at.port, exit, packet) {
                Ok(next) => at = next,
                Err(why) => return (at.node.port(exit), Stop::Discarded(why)),
            }
        }
        (at, Stop::Discarded(Discard::Loop))
    }

    #[inline(never)]
    fn end_at(&mut self, at: PortId, stop: Stop, packet: Packet, now: Time) {
        match stop {
            Stop::Card => {
                self.outputs.push_back(Output::Deliver { node: at.node, port: at.port, packet });
            }
            Stop::Intercepted => {
                let is_multicast = packet.lrh().dlid().is_multicast();
                self.hand_out(at, packet, is_multicast, now);
            }
            Stop::Multicast => self.flood(at, packet, now),
            Stop::Local => self.take_locally(at, &packet, now),
            Stop::Discarded(why) => self.discard(at, why, &packet, now),
        }
    }

    /// Copies a multicast packet along its tree. No switch passes the same packet twice.
    fn flood(&mut self, first: PortId, packet: Packet, now: Time) {
        self.floods += 1;
        let mut arrivals = vec![(first, packet)];
        let mut exits = Vec::new();
        while let Some((at, packet)) = arrivals.pop() {
            let Some(switch) = &mut self.nodes[at.node.index()].switch else { continue };
            if std::mem::replace(&mut switch.last_flood, self.floods) == self.floods {
                self.discard(at, Discard::Loop, &packet, now);
                continue;
            }
            exits.extend(switch.copies(packet.lrh().dlid()).filter(|&exit| exit != at.port));
            for exit in exits.drain(..) {
                if exit == 0 {
                    self.take_locally(at, &packet, now);
                } else if self.node(at.node).has_socket(exit) {
                    arrivals.extend(self.copy_out(at, exit, packet.clone(), now));
                }
            }
        }
    }

    /// Sends one copy of a multicast packet, and returns it if another switch has to pass it on.
    fn copy_out(
        &mut self,
        at: PortId,
        exit: u8,
        mut copy: Packet,
        now: Time,
    ) -> Option<(PortId, Packet)> {
        match self.node_mut(at.node).transmit(at.port, exit, &mut copy) {
            Err(why) => self.discard(at.node.port(exit), why, &copy, now),
            Ok(next) if self.node(next.node).switch.is_none() || self.is_intercepted(next) => {
                self.carry(next, copy, now)
            }
            Ok(next) => match self.node_mut(next.node).receive(next.port, &copy) {
                Ok(()) => return Some((next, copy)),
                Err(why) => self.discard(next, why, &copy, now),
            },
        }
        None
    }
}

/// What a switch reads of a packet.
pub(super) trait Headers {
    fn vl(&self) -> u8;
    fn sl(&self) -> u8;
    fn dlid(&self) -> Lid;
    fn pkey(&self) -> PKey;
    fn opcode(&self) -> u8;
    fn wire_len(&self) -> usize;
}

impl Headers for Packet {
    #[inline(always)]
    fn vl(&self) -> u8 {
        self.lrh().vl()
    }

    #[inline(always)]
    fn sl(&self) -> u8 {
        self.lrh().sl()
    }

    #[inline(always)]
    fn dlid(&self) -> Lid {
        self.lrh().dlid()
    }

    #[inline(always)]
    fn pkey(&self) -> PKey {
        Packet::pkey(self)
    }

    #[inline(always)]
    fn opcode(&self) -> u8 {
        Packet::opcode(self)
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        Packet::wire_len(self)
    }
}

impl Node {
    #[inline(always)]
    pub(super) fn receive(&mut self, number: u8, packet: &impl Headers) -> Result<(), Discard> {
        let (port, vl, is_multicast) =
            (self.agent.port_mut(number), packet.vl(), packet.dlid().is_multicast());
        port.expect(PacketClass::new(vl, packet.opcode()));
        port.count_received(packet.wire_len(), is_multicast);
        if vl == Lrh::MANAGEMENT_VL {
            if is_multicast { Err(Discard::WrongLane) } else { Ok(()) }
        } else if port.state() < PortState::ARMED && number != 0 {
            Err(Discard::NotArmed)
        } else if port.info().enforce_inbound() && !is_in_partition(port, packet.pkey(), true) {
            Err(Discard::InboundPKey)
        } else {
            Ok(())
        }
    }

    /// The lane on which a port would send a packet that is not on VL15.
    #[inline(always)]
    pub(super) fn admit(&self, input: u8, exit: u8, packet: &impl Headers) -> Result<u8, Discard> {
        lane_for(self.agent.port(exit), input, packet)
    }

    /// Puts a packet on a port's cable, and says where it arrives.
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        input: u8,
        exit: u8,
        packet: &mut Packet,
    ) -> Result<PortId, Discard> {
        let socket = self.socket(exit);
        let next = socket.neighbor.filter(|_| !socket.is_ethernet).ok_or(Discard::NotActive)?;
        let (port, lrh, len) = (self.agent.port_mut(exit), packet.lrh(), packet.wire_len());
        if lrh.vl() != Lrh::MANAGEMENT_VL {
            let vl = lane_for(port, input, packet)?;
            if port.starves(vl) {
                return Err(Discard::Starved);
            } else if vl != lrh.vl() {
                packet.set_vl(vl);
            }
        }
        port.count_sent(len, lrh.dlid().is_multicast());
        Ok(next)
    }
}

#[inline(always)]
fn lane_for(port: &Port, input: u8, packet: &impl Headers) -> Result<u8, Discard> {
    let vl = port.vl_from(input, packet.sl());
    if !port.is_active() {
        Err(Discard::NotActive)
    } else if vl == Lrh::MANAGEMENT_VL {
        Err(Discard::NoLane)
    } else if packet.wire_len() > port.active_mtu().bytes() as usize + HEADERS {
        Err(Discard::TooLong)
    } else if port.info().enforce_outbound() && !is_in_partition(port, packet.pkey(), false) {
        Err(Discard::OutboundPKey)
    } else {
        Ok(vl)
    }
}

/// A switch port lets its partitions out, and lets in no more membership than its own entry has.
#[inline(always)]
fn is_in_partition(port: &Port, pkey: PKey, inbound: bool) -> bool {
    // Most packets carry the very key that the table starts with.
    pkey.partition() != 0
        && (port.pkeys().first() == Some(&pkey) || has_partition(port.pkeys(), pkey, inbound))
}

#[inline(never)]
fn has_partition(table: &[PKey], pkey: PKey, inbound: bool) -> bool {
    table.iter().any(|entry| {
        entry.partition() == pkey.partition() && (!inbound || entry.is_full() || !pkey.is_full())
    })
}
