//! Between the QPs and the ports: loopback, and the checks on a packet's way in and out.

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::ethernet::PortEvent;
use ib_protocol::mad::{Counter, Mad, PortState};
use ib_protocol::packet::{Lrh, Malformed, Transport, View};
use ib_protocol::{Diagnosis, Lid, Packet, Qpn, bail, diagnosis};

use crate::qp::Outgoing;
use crate::{Adapter, Engine, LOG, QpState, Traffic};

/// The most that headers and CRCs add to an MTU.
const MAX_OVERHEAD: usize = Packet::MAX_LEN - 4096;

/// Shows the port and the firmware a packet for QP0 or QP1, and says whether the firmware took it.
#[inline(never)]
fn offer_mad(card: &mut impl Adapter, port: u8, view: &View<'_>) -> bool {
    if let Some(mad) = Mad::from_packet(view) {
        card.agent_mut().port_mut(port).overhear(&mad, view.lrh.slid());
    }
    card.takes_mad(port, view)
}

#[cold]
pub(crate) fn report_on(card: &mut impl Adapter, object: Object, mut diagnosis: Box<Diagnosis>) {
    diagnosis.objects.insert(0, object);
    card.report(diagnosis);
}

impl<A: Adapter> Engine<A> {
    /// Loops a packet back, or passes it on for the cable.
    #[inline(always)]
    pub(crate) fn route(
        &mut self,
        card: &mut A,
        (number, sender, special): (u8, Qpn, Option<Qpn>),
        Outgoing { packet, force_loopback }: Outgoing,
    ) -> Option<(u8, Packet)> {
        tracing::trace!(target: LOG, guid = %card.agent().node_guid(), port = number, ?packet, "sent");
        if packet.is_frame() {
            return self.route_frame(card, (number, sender), Outgoing { packet, force_loopback });
        }
        let lrh = packet.lrh();
        let multicast = lrh.dlid().is_multicast();
        let to_self = force_loopback || card.agent().port(number).owns(lrh.dlid());
        if to_self || multicast {
            self.deliver(card, number, &packet, Some(sender));
        }
        if to_self {
            return None;
        }
        let port = card.agent_mut().port_mut(number);
        let is_smp = lrh.vl() == Lrh::MANAGEMENT_VL;
        let refusal = if port.link().is_none() || !(is_smp || port.is_active()) {
            "the port is not active"
        } else if is_smp && special != Some(Qpn::SMI) {
            "its service level is mapped to VL15"
        } else if packet.wire_len() > port.active_mtu().bytes() as usize + MAX_OVERHEAD {
            "it is longer than the link's MTU"
        } else {
            port.count_sent(packet.wire_len(), multicast);
            return Some((number, packet));
        };
        port.count(Counter::PortXmitDiscards);
        let unsent =
            diagnosis!(PACKET_DROPPED, "a packet to LID {} is not sent: {refusal}", lrh.dlid());
        report_on(card, Object::Qp(sender), unsent);
        None
    }

    /// Sends a MAD of the card's own agents, as QP0 or QP1 would.
    pub fn send_mad(
        &mut self,
        card: &mut A,
        (port, from): (u8, Qpn),
        packet: Packet,
    ) -> Option<(u8, Packet)> {
        self.route(card, (port, from, Some(from)), Outgoing { packet, force_loopback: false })
    }

    /// Takes a packet from the cable of a port that the card has.
    #[inline]
    pub fn handle_packet(&mut self, card: &mut A, number: u8, packet: &Packet) {
        tracing::trace!(target: LOG, guid = %card.agent().node_guid(), port = number, ?packet, "received");
        if packet.is_frame() {
            return self.handle_frame(card, number, packet);
        }
        let (port, lrh) = (card.agent_mut().port_mut(number), packet.lrh());
        let (dlid, is_smp) = (lrh.dlid(), lrh.vl() == Lrh::MANAGEMENT_VL);
        if port.state() == PortState::DOWN || (port.state() == PortState::INIT && !is_smp) {
            return;
        }
        if !(port.owns(dlid) || if is_smp { dlid == Lid::PERMISSIVE } else { dlid.is_multicast() })
        {
            port.count(Counter::PortRcvErrors);
            let own = port.lid();
            let stray =
                diagnosis!(PACKET_DROPPED, "a packet for LID {dlid} reached the port of LID {own}");
            return report_on(card, Object::Port(number), stray);
        }
        port.count_received(packet.wire_len(), dlid.is_multicast());
        self.deliver(card, number, packet, None);
    }

    /// Hands a packet to its QPs, past the port's checks. `sender` is set if it is one of them.
    #[inline(never)]
    pub fn deliver(&mut self, card: &mut A, port: u8, packet: &Packet, sender: Option<Qpn>) {
        if !card.features().is_enabled {
            return;
        }
        let mut view = View::default();
        let outcome = match packet.parse_into(&mut view) {
            Ok(()) if view.lrh.dlid().is_multicast() => {
                self.deliver_to_group(card, port, (packet, &view), sender)
            }
            Ok(()) => self.deliver_unicast(card, port, (packet, &view), sender),
            Err(why) => {
                card.agent_mut().port_mut(port).count(Counter::PortRcvErrors);
                if why == Malformed::BadIcrc {
                    card.agent_mut().port_mut(port).count_event(PortEvent::BadIcrc);
                }
                Err(diagnosis!(PACKET_DROPPED, "a packet is damaged: {why}"))
            }
        };
        if let Err(diagnosis) = outcome {
            report_on(card, Object::Port(port), diagnosis);
        }
    }

    #[inline]
    fn deliver_unicast(
        &mut self,
        card: &mut A,
        port: u8,
        (packet, view): (&Packet, &View<'_>),
        sender: Option<Qpn>,
    ) -> Result<()> {
        let (wire_number, transport, vl) =
            (view.bth.dest_qp(), view.bth.transport(), view.lrh.vl());
        if (vl == Lrh::MANAGEMENT_VL) != (wire_number == Qpn::SMI) {
            bail!(
                PACKET_DROPPED,
                "VL15 is for QP0 and nothing else, but a packet for QP {} came on VL{vl}",
                wire_number.in_full()
            );
        }
        if view.roce.is_some() {
            self.check_roce(card, port, view)?;
        } else if let Some(dgid) = view.grh.as_ref().map(|grh| grh.dgid())
            && !card.agent().port(port).has_gid(dgid)
        {
            bail!(PACKET_DROPPED, "a packet is for GID {dgid}, which the port does not have");
        }
        if sender.is_some() && transport != Transport::UD && !card.features().loopback {
            bail!(UNSUPPORTED, "this card's profile has no loopback connections");
        }
        if transport == Transport::DC && !view.bth.operation().is_response() {
            return self.deliver_to_target(card, port, (packet, view));
        }
        let special = wire_number <= Qpn::GSI;
        if special {
            if view.roce.is_none() && offer_mad(card, port, view) {
                return Ok(());
            } else if wire_number == Qpn::GSI {
                card.watch_mad(Traffic::Received, packet);
            }
        }
        let qpn = if special { card.special_qp(wire_number, port) } else { Some(wire_number) };
        if qpn.is_some_and(|qpn| self.deliver_to_qp(card, port, (qpn, special), (packet, view))) {
            return Ok(());
        }
        if wire_number == Qpn::SMI {
            card.agent_mut().port_mut(port).count(Counter::VL15Dropped);
        }
        Err(diagnosis!(
            PACKET_DROPPED,
            "no {transport} QP {} is ready to receive on this port",
            wire_number.in_full()
        ))
    }

    #[inline(never)]
    fn deliver_to_group(
        &mut self,
        card: &mut A,
        port: u8,
        (packet, view): (&Packet, &View<'_>),
        sender: Option<Qpn>,
    ) -> Result<()> {
        let all = Qpn::MULTICAST;
        let is_datagram = view.bth.transport() == Transport::UD && view.bth.dest_qp() == all;
        let Some(grh) = view.grh.filter(|_| is_datagram) else {
            bail!(
                PACKET_DROPPED,
                "a multicast packet must be UD, with a GRH, for QP {}",
                all.in_full()
            );
        };
        let mut members = std::mem::take(&mut self.members);
        let listed = card.group_members(grh.dgid(), &mut members);
        for member in members.drain(..).filter(|it| !it.blocks_loopback || sender != Some(it.qpn)) {
            self.deliver_to_qp(card, port, (member.qpn, false), (packet, view));
        }
        self.members = members;
        listed
    }

    /// Returns whether there is such a QP to take the packet.
    #[inline(always)]
    fn deliver_to_qp(
        &mut self,
        card: &mut A,
        port: u8,
        (qpn, special): (Qpn, bool),
        (packet, view): (&Packet, &View<'_>),
    ) -> bool {
        let slot = card.slot(qpn);
        let taken = self.with(
            card,
            slot,
            #[inline(always)]
            |qp, card| {
                qp.common.qpn == qpn
                    && qp.common.special.is_some() == special
                    && qp.common.transport() == view.bth.transport()
                    && !matches!(qp.common.state, QpState::Init | QpState::Error)
                    && qp.handle_packet(card, port, (packet, view))
            },
        );
        taken == Some(true)
    }
}
