//! Between the QPs and the ports: loopback, and the checks on a packet's way in and out.

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Object;
use ib_protocol::diagnosis::Result;
use ib_protocol::mad::{Counter, PortState};
use ib_protocol::packet::{Lrh, Transport, View};
use ib_protocol::{Lid, Packet, Qpn};

use super::qp::{Outgoing, Qp, path_mask};
use crate::Card;
use crate::abi::context::QpState;
use crate::abi::entry::Event;
use crate::hca::Hca;
use crate::memory::BusState;

/// The most that headers and CRCs add to an MTU.
const MAX_OVERHEAD: usize = Packet::MAX_LEN - 4096;

impl Card {
    /// Loops a packet back, or passes it on for the cable.
    #[inline(always)]
    pub(crate) fn route(&mut self, outgoing: Outgoing) -> Option<(u8, Packet)> {
        let Outgoing { packet, port: number, sender, force_loopback } = outgoing;
        tracing::trace!(guid = %self.guid(), port = number, ?packet, "sent");
        let lrh = packet.lrh();
        let multicast = lrh.dlid().is_multicast();
        let to_self = force_loopback || self.hca.agent.port(number).owns(lrh.dlid());
        if to_self || multicast {
            self.deliver(number, &packet, Some(sender));
            self.follow_agent();
        }
        if to_self {
            return None;
        }
        let port = self.hca.agent.port_mut(number);
        let is_smp = lrh.vl() == Lrh::MANAGEMENT_VL;
        let refusal = if port.link().is_none() || !(is_smp || port.is_active()) {
            "the port is not active"
        } else if is_smp && !self.qps.is_qp0(sender) {
            "its service level is mapped to VL15"
        } else if packet.wire_len() > port.active_mtu().bytes() as usize + MAX_OVERHEAD {
            "it is longer than the link's MTU"
        } else {
            port.count_sent(packet.wire_len(), multicast);
            return Some((number, packet));
        };
        port.count(Counter::PortXmitDiscards);
        let diagnosis =
            diagnosis!(PACKET_DROPPED, "a packet to LID {} is not sent: {refusal}", lrh.dlid());
        self.hca.outbox.report_on(Object::Qp(sender), diagnosis);
        None
    }

    #[inline(always)]
    pub(crate) fn take_from_wire(&mut self, number: u8, packet: &Packet) {
        tracing::trace!(guid = %self.guid(), port = number, ?packet, "received");
        let (port, lrh) = (self.hca.agent.port_mut(number), packet.lrh());
        let (dlid, is_smp) = (lrh.dlid(), lrh.vl() == Lrh::MANAGEMENT_VL);
        if port.state() == PortState::DOWN || (port.state() == PortState::INIT && !is_smp) {
            return;
        }
        if !(port.owns(dlid) || if is_smp { dlid == Lid::PERMISSIVE } else { dlid.is_multicast() })
        {
            port.count(Counter::PortRcvErrors);
            let diagnosis = diagnosis!(
                PACKET_DROPPED,
                "a packet for LID {dlid} reached the port of LID {}",
                port.lid()
            );
            return self.hca.outbox.report_on(Object::Port(number), diagnosis);
        }
        port.count_received(packet.wire_len(), dlid.is_multicast());
        self.deliver(number, packet, None);
        self.follow_agent();
    }

    /// Hands a packet to its QPs. `sender` is set if it comes from this card.
    #[inline]
    pub(crate) fn deliver(&mut self, port: u8, packet: &Packet, sender: Option<Qpn>) {
        if self.hca.memory.bus.state == BusState::Disabled {
            return;
        }
        let mut view = View::default();
        let outcome = match packet.parse_into(&mut view) {
            Ok(()) if view.lrh.dlid().is_multicast() => {
                self.deliver_to_group(port, packet, &view, sender)
            }
            Ok(()) => self.deliver_unicast(port, packet, &view, sender),
            Err(why) => {
                self.hca.agent.port_mut(port).count(Counter::PortRcvErrors);
                Err(diagnosis!(PACKET_DROPPED, "a packet is damaged: {why}"))
            }
        };
        if let Err(diagnosis) = outcome {
            self.hca.outbox.report_on(Object::Port(port), diagnosis);
        }
    }

    #[inline]
    fn deliver_unicast(
        &mut self,
        port: u8,
        packet: &Packet,
        view: &View<'_>,
        sender: Option<Qpn>,
    ) -> Result<()> {
        let wire_number = view.bth.dest_qp();
        if (view.lrh.vl() == Lrh::MANAGEMENT_VL) != (wire_number == Qpn::SMI) {
            return Err(diagnosis!(
                PACKET_DROPPED,
                "VL15 is for QP0 and nothing else, but a packet for QP {wire_number} came on VL{}",
                view.lrh.vl()
            ));
        }
        if let Some(grh) = view.grh
            && !self.hca.agent.port(port).has_gid(grh.dgid())
        {
            return Err(diagnosis!(
                PACKET_DROPPED,
                "a packet is for GID {}, which the port does not have",
                grh.dgid()
            ));
        }
        if sender.is_some()
            && view.bth.transport() != Transport::UD
            && !self.hca.profile.features.loopback
        {
            return Err(diagnosis!(UNSUPPORTED, "this card's profile has no loopback connections"));
        }
        let special = wire_number <= Qpn::GSI;
        let qpn = if special { self.qps.special(wire_number, port) } else { Some(wire_number) };
        let delivered = qpn.is_some_and(|qpn| self.deliver_to_qp(port, qpn, special, packet, view));
        if !delivered {
            if wire_number == Qpn::SMI {
                self.hca.agent.port_mut(port).count(Counter::VL15Dropped);
            }
            return Err(diagnosis!(
                PACKET_DROPPED,
                "no {} QP {wire_number} is ready to receive on this port",
                view.bth.transport()
            ));
        }
        Ok(())
    }

    /// Returns whether there is such a QP to take the packet.
    #[inline(always)]
    pub(super) fn deliver_to_qp(
        &mut self,
        port: u8,
        qpn: Qpn,
        special: bool,
        packet: &Packet,
        view: &View<'_>,
    ) -> bool {
        let index = self.hca.setup.qps.index_of(qpn.0);
        self.qps
            .with(
                &mut self.hca,
                index,
                #[inline(always)]
                |qp, hca| {
                    qp.qpn() == qpn
                        && qp.special.is_some() == special
                        && qp.transport() == view.bth.transport()
                        && !matches!(qp.state(), QpState::INIT | QpState::ERROR)
                        && qp.take_packet(hca, port, packet, view)
                },
            )
            .unwrap_or(false)
    }
}

impl Qp {
    #[inline(always)]
    fn take_packet(&mut self, hca: &mut Hca, port: u8, packet: &Packet, view: &View<'_>) -> bool {
        let connected = self.transport() != Transport::UD;
        if connected && !self.follow_peer_migration(hca, port, view) {
            return true;
        }
        if port != self.port() {
            return false;
        }
        if connected && !self.admit_sender(hca, view) {
            return true;
        }
        let Some(pkey_index) = self.admit_pkey(hca, view) else { return true };
        hca.counters.set(self.context.path().counter_set()).received.add(packet.wire_len());
        if !connected {
            self.take_datagram(hca, view, pkey_index);
        } else if view.bth.operation().is_response() {
            self.take_response(hca, view);
        } else {
            if self.state() == QpState::RTR
                && !std::mem::replace(&mut self.responder.established, true)
            {
                self.raise(hca, Event::COMMUNICATION_ESTABLISHED);
            }
            self.take_request_in_any_order(hca, packet, view);
        }
        true
    }

    /// A connected QP hears only its peer's port (IBA 9.6.1), under any of that port's LIDs.
    #[inline(always)]
    fn admit_sender(&self, hca: &mut Hca, view: &View<'_>) -> bool {
        let (slid, peer) = (view.lrh.slid(), self.context.path().route().dlid());
        let is_peer = (slid.0 ^ peer.0) & !path_mask(hca.agent.port(self.port())) == 0;
        if !is_peer {
            self.report(
                hca,
                diagnosis!(
                    PACKET_DROPPED,
                    "a packet from LID {slid} is dropped: the QP's path leads to LID {peer}"
                ),
            );
        }
        is_peer
    }

    /// The index of the P_Key that lets the packet in. QP1 takes any in the table, and QP0 all.
    #[inline(always)]
    fn admit_pkey(&self, hca: &mut Hca, view: &View<'_>) -> Option<u16> {
        let (port, pkey) = (hca.agent.port(self.port()), view.bth.pkey());
        let own_index = self.context.path().pkey_index();
        let index = match self.special {
            Some(Qpn::SMI) => Some(0),
            Some(_) => port.find_pkey(pkey),
            None => port.pkey(own_index.into()).admits(pkey).then_some(own_index.into()),
        };
        if index.is_none() {
            let own = port.pkey(own_index.into());
            self.report(
                hca,
                diagnosis!(
                    BAD_PKEY,
                    "a packet from LID {} has P_Key {pkey}, and the QP has {own}",
                    view.lrh.slid()
                ),
            );
            hca.agent.bad_pkey(self.port(), view, hca.now);
        }
        index
    }
}
