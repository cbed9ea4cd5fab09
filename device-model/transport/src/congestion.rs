//! A card's part in congestion control (IBA annex A10): it answers a FECN with a CNP, and slows down
//! the QP that a CNP is for.

use ib_protocol::agent::{Becn, Throttle};
use ib_protocol::layout::Layout;
use ib_protocol::packet::{Bth, Grh, Lrh, Transport};
use ib_protocol::{Packet, Qpn};

use crate::{Adapter, Engine};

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
        if packet.is_cnp() {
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
