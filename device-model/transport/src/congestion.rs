//! A card's part in congestion control (IBA annexes A10 and A17): it answers a marked packet with a
//! CNP, and slows down the QP that a CNP is for.

use ib_protocol::agent::{Becn, Throttle};
use ib_protocol::ethernet::{Dcqcn, PortEvent};
use ib_protocol::layout::Layout;
use ib_protocol::packet::{Bth, Grh, Lrh, Transport};
use ib_protocol::{Packet, Qpn};

use crate::{Adapter, Engine, Traffic, frames};

/// A CNP is of no transport, so it cannot be parsed as other packets are.
fn destination(packet: &Packet) -> Option<Qpn> {
    let mut rest = packet.contents();
    if Lrh::take(&mut rest)?.is_global() {
        Grh::take(&mut rest)?;
    }
    Some(Bth::take(&mut rest)?.dest_qp())
}

impl<A: Adapter> Engine<A> {
    /// Acts on the marks of a packet that has come to a port, and returns the CNP that answers it.
    /// Unless it is a CNP itself, it must then be [handled](Self::handle_packet) too.
    pub fn follow_congestion(&mut self, card: &mut A, port: u8, packet: &Packet) -> Option<Packet> {
        if packet.is_frame() {
            return self.follow_roce(card, port, packet);
        } else if packet.is_cnp() {
            card.agent_mut().port_mut(port).count_received(packet.wire_len(), false);
        }
        if packet.is_cnp() || packet.has_becn() {
            self.slow_down(card, port, packet);
        }
        if packet.is_cnp() || !packet.has_fecn() {
            return None;
        }
        let view = packet.parse().ok()?;
        card.agent_mut().note_fecn(port, view.lrh.sl());
        let sender = match view.bth.transport() {
            _ if view.lrh.dlid().is_multicast() => return None,
            Transport::UD => view.deth.source_qp(),
            Transport::DC if !view.bth.operation().is_response() => view.dc.source_qp(),
            _ => self.qps.get(card.slot(view.bth.dest_qp()))?.common.remote_qpn,
        };
        let own = card.agent_mut().port_mut(port);
        let pkey = own.pkey(own.find_pkey(view.bth.pkey())?.into());
        let lrh = Lrh::default().with_sl(view.lrh.sl()).with_vl(own.vl_for(view.lrh.sl()));
        let lrh = lrh.with_slid(view.lrh.dlid()).with_dlid(view.lrh.slid());
        let cnp = Packet::cnp(lrh, pkey, sender);
        own.count_sent(cnp.wire_len(), false);
        Some(cnp)
    }

    fn follow_roce(&mut self, card: &mut A, number: u8, packet: &Packet) -> Option<Packet> {
        let (view, now, slowdown) = (packet.parse().ok()?, card.now(), card.pacing()?.slowdown);
        let (headers, qpn) = (view.roce?.headers, view.bth.dest_qp());
        let (slot, mbps) = (card.slot(qpn), card.agent().port(number).link()?.data_mbps());
        let port = card.agent_mut().port_mut(number);
        port.ethernet().filter(|port| port.owns(headers.destination))?;
        let qp = self.qps.get(slot).map(|qp| &qp.common).filter(|qp| qp.qpn == qpn);
        let states = &mut self.waiting.get_or_insert_default().dcqcn;
        let state = qp.map(|_| states.entry(slot).or_insert_with(|| Dcqcn::new(slowdown)));
        if packet.is_cnp() {
            frames::count(port, Traffic::Received, &packet.frame()?, (true, 1));
            port.count_event(qp.map_or(PortEvent::CnpIgnored, |_| PortEvent::CnpHandled));
            state?.slow_down(mbps, now);
            return None;
        } else if !packet.has_fecn() {
            return None;
        }
        port.count_event(PortEvent::MarkReceived);
        let is_datagram = view.bth.transport() == Transport::UD;
        let sender = if is_datagram { view.deth.source_qp() } else { qp?.remote_qpn };
        let cnp = state?.notifies(now).then(|| Packet::roce_cnp(headers, sender))?;
        port.count_event(PortEvent::CnpSent);
        frames::count(port, Traffic::Sent, &cnp.frame()?, (true, 1));
        Some(cnp)
    }

    fn slow_down(&mut self, card: &mut A, port: u8, packet: &Packet) -> Option<()> {
        let (local_qp, lrh, now) = (destination(packet)?, packet.lrh(), card.now());
        let (slot, slowdown) = (card.slot(local_qp), card.pacing()?.slowdown);
        let qp = &self.qps.get(slot).filter(|qp| qp.common.qpn == local_qp)?.common;
        let (transport, remote_qp) = (qp.transport(), qp.remote_qpn);
        let becn = Becn { sl: lrh.sl(), transport, local_qp, remote_qp, remote_lid: lrh.slid() };
        let throttles = &mut self.waiting.get_or_insert_default().throttles;
        let throttle = throttles.entry(slot).or_insert_with(|| Throttle::new(slowdown));
        card.agent_mut().note_becn(port, throttle, &becn, now);
        Some(())
    }
}
