//! Light nodes and switches as the ends of a MAD's journey.

use ib_protocol::agent::{self, AgentEvent};
use ib_protocol::mad::{Address, Attribute, Class, Counter, GSI_QKEY, Mad, Method, Status};
use ib_protocol::packet::{Lrh, Malformed};
use ib_protocol::{Lid, Packet, Qpn, Time};

use super::directed::is_past_directed_part;
use super::discard::Discard;
use super::{Arrival, Network};
use crate::{NodeId, PortId};

/// MADs that arrive faster than the fabric is polled are dropped past this many.
const MAX_DELIVERIES: usize = 16_384;
/// The room for them that is kept after a burst.
const KEPT_DELIVERIES: usize = 256;
/// Where a vendor MAD of the second range has its data (IBA 16.5.1).
const VENDOR_DATA: usize = 40;

impl Network {
    /// Sends a MAD from an end port of the network's own. A source LID of zero is the port's.
    pub fn send_mad(&mut self, from: PortId, mad: &mut Mad, to: &Address, now: Time) {
        let begins_by_lid = if mad.returning() { mad.dr_dlid() } else { mad.dr_slid() };
        if mad.class() == Class::SUBNET_DIRECTED
            && (begins_by_lid == Lid::PERMISSIVE || !to.dlid.is_unicast())
        {
            return self.walk(from, mad, true, now);
        }
        let mut to = *to;
        if !to.slid.is_unicast() {
            to.slid = self.node(from.node).agent.port(from.port).lid();
        }
        self.send_by_lid(from, mad, &to, now);
    }

    pub(super) fn send_by_lid(&mut self, from: PortId, mad: &Mad, to: &Address, now: Time) {
        let mut packet = mad.to_packet(to);
        let (is_timed, node) = (self.is_timed(&packet), self.node_mut(from.node));
        if node.agent.port(from.port).owns(to.dlid) || to.dlid == Lid::PERMISSIVE {
            self.take_locally(from, &packet, now);
        } else if is_timed && node.switch.is_some() {
            self.launch(from, packet, now);
        } else if is_timed {
            match node.admit(0, from.port, &packet) {
                Ok(vl) => {
                    packet.set_vl(vl);
                    self.launch(from, packet, now);
                }
                Err(why) => self.discard(from, why, &packet, now),
            }
        } else if node.switch.is_some() {
            self.carry(from, packet, now);
        } else {
            match node.transmit(0, from.port, &mut packet) {
                Ok(next) => self.carry(next, packet, now),
                Err(why) => self.discard(from, why, &packet, now),
            }
        }
    }

    /// Checks a packet that has reached its end port, as a card would.
    pub(super) fn take_locally(&mut self, at: PortId, packet: &Packet, now: Time) {
        if let Err(why) = self.check_and_deliver(at, packet, now) {
            self.discard(at, why, packet, now);
        }
    }

    fn check_and_deliver(&mut self, at: PortId, packet: &Packet, now: Time) -> Result<(), Discard> {
        let view = packet.parse().map_err(|why| match why {
            Malformed::BadIcrc | Malformed::BadVcrc => Discard::BadCrc,
            _ => Discard::Malformed,
        })?;
        let (from, agent) = (Address::of(&view), &mut self.node_mut(at.node).agent);
        let (end_port, is_smp) = (agent.end_port(at.port), from.dest_qp == Qpn::SMI);
        let port = agent.port(end_port);
        if is_smp != (view.lrh.vl() == Lrh::MANAGEMENT_VL) {
            return Err(Discard::WrongLane);
        } else if !port.owns(from.dlid) && from.dlid < Lid::FIRST_MULTICAST {
            return Err(Discard::WrongLid);
        } else if !is_smp && port.find_pkey(from.pkey).is_none() {
            agent.bad_pkey(end_port, &view, now);
            self.follow_agent(at.node, now);
            return Ok(());
        } else if from.dlid.is_multicast() {
            return Ok(());
        }
        let mad = Mad::from_packet(&view).filter(|_| from.dest_qp <= Qpn::GSI);
        let mut mad = mad.ok_or(Discard::NotManagement)?;
        if mad.class().is_subnet() != is_smp {
            return Err(Discard::WrongLane);
        } else if !is_smp && from.qkey != GSI_QKEY {
            agent.bad_qkey(end_port, &view, now);
            self.follow_agent(at.node, now);
        } else if mad.class() == Class::SUBNET_DIRECTED && !is_past_directed_part(&mad) {
            self.walk(at, &mut mad, from.dlid != Lid::PERMISSIVE, now);
        } else {
            agent.port_mut(end_port).overhear(&mad, from.slid);
            self.deliver(at, &mad, &from);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn deliver(&mut self, at: PortId, mad: &Mad, from: &Address) {
        if self.deliveries.len() >= MAX_DELIVERIES {
            self.node_mut(at.node).agent.port_mut(at.port).count(Counter::VL15Dropped);
        } else if let Some(mut arrival) = self.spare.pop() {
            (arrival.at, arrival.from) = (at, *from);
            arrival.mad.0.copy_from_slice(&mad.0);
            self.deliveries.push_back(arrival);
        } else {
            self.deliveries.push_back(Arrival { at, mad: *mad, from: *from }.into());
        }
    }

    #[inline(always)]
    pub fn next_delivery(&mut self) -> Option<Box<Arrival>> {
        self.deliveries.pop_front()
    }

    #[inline(always)]
    pub fn recycle(&mut self, arrival: Box<Arrival>) {
        if self.spare.len() < KEPT_DELIVERIES {
            self.spare.push(arrival);
        }
    }

    /// Gives a MAD to its node's agents, and says whether it is for someone else. Its `at` is turned
    /// into the end port.
    pub fn serve(&mut self, Arrival { at, mad, from }: &mut Arrival, now: Time) -> bool {
        if self.timed.is_some() && mad.class() == Class::PERFORMANCE {
            self.update_counters(at.node, now);
        }
        let (node, input) = (self.node_mut(at.node), at.port);
        if node.is_card {
            return false;
        }
        at.port = node.agent.end_port(input);
        let for_agents = match mad.method() {
            Method::TRAP_REPRESS => mad.class().is_subnet(),
            Method::TRAP => false,
            method => {
                !method.is_response() && (mad.class().is_subnet() || mad.class().is_for_agent())
            }
        };
        if !for_agents {
            return true;
        }
        let (switch, mut for_sm) = (&mut node.switch, false);
        let mut other = |request: &Mad, answer: &mut Mad| {
            for_sm = request.attribute() == Attribute::SM_INFO;
            let switch = switch.as_mut().ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
            switch.serve(request, answer)
        };
        let arrival = agent::Arrival::new(input, from.slid, true);
        let mut answer = *mad;
        if node.agent.handle_with(mad, &mut answer, arrival, now, &mut other) && !for_sm {
            self.reply(*at, &mut answer, from, now);
        }
        self.follow_agent(at.node, now);
        for_sm
    }

    /// What a node does with a MAD that no program there wants: it answers `ibping`, and refuses
    /// any other Get or Set as Linux does. A request for a missing SA goes unanswered.
    pub fn serve_unclaimed(&mut self, Arrival { at, mad, from }: &Arrival, now: Time) {
        if !matches!(mad.method(), Method::GET | Method::SET)
            || mad.class() == Class::ADMINISTRATION
        {
            return;
        }
        let mut answer = mad.answer(Status::UNSUPPORTED_ATTRIBUTE);
        if mad.class() == Class::PING {
            let name = self.node(at.node).agent.description().0;
            answer.set_status(Status::OK);
            answer.0[VENDOR_DATA..].fill(0);
            answer.0[VENDOR_DATA..][..name.len()].copy_from_slice(&name);
        }
        self.reply(*at, &mut answer, from, now);
    }

    /// Sends an answer back to where its request came from, under the port's own P_Key.
    pub fn reply(&mut self, at: PortId, answer: &mut Mad, from: &Address, now: Time) {
        let port = self.node(at.node).agent.port(at.port);
        let mut to = from.reversed();
        to.pkey = port.find_pkey(from.pkey).map_or(from.pkey, |index| port.pkey(index.into()));
        answer.set_returning(answer.class() == Class::SUBNET_DIRECTED);
        self.send_mad(at, answer, &to, now);
    }

    /// Acts on what a node's agent has asked for.
    pub fn follow_agent(&mut self, id: NodeId, now: Time) {
        while let Some(event) = self.node_mut(id).agent.poll_event() {
            match event {
                _ if self.node(id).is_card => {}
                AgentEvent::OfferChanged { port } => self.train(id.port(port), now),
                AgentEvent::Retrain { port } => {
                    self.take_down(id.port(port), now);
                    self.train(id.port(port), now);
                }
                AgentEvent::Trap { port: number, mad } => {
                    let port = self.node(id).agent.port(number);
                    let mut to = Address::smp(port.lid(), port.sm_lid());
                    to.sl = port.sm_sl();
                    self.send_by_lid(id.port(number), &mad, &to, now);
                }
                _ => {}
            }
        }
        let node = &mut self.nodes[id.index()];
        let deadline = node.agent.next_deadline();
        if deadline != node.deadline {
            self.timers.set(id, &mut node.deadline, deadline);
        }
        if self.timed.is_some() {
            self.follow_settings(id, now);
        }
    }
}
