//! The middle of a long message, handed over as a whole.
//!
//! Middle packets differ only in PSN and payload. Once one has been built, switched and admitted,
//! the next would be too. So the sender offers where their payloads lie, the receiver copies as many
//! as it would have taken, and the sender then counts those as sent. Neither sees the other's QP.
//! A burst ends before any packet that would fail, which then goes alone and gets its error.

use ib_protocol::agent::Port;
use ib_protocol::packet::View;
use ib_protocol::{Packet, Psn};

use crate::{Adapter, Engine, Extent, Qp, Traffic};

/// The payloads of the packets that would follow a middle packet, with the PSNs after its own.
#[derive(Debug, Default)]
pub struct Burst {
    pub extents: Vec<Extent>,
}

/// How many whole payloads `bytes` make.
fn packets_in(bytes: usize, first: &View<'_>) -> u32 {
    u32::try_from(bytes / first.payload.len().max(1)).unwrap_or(0)
}

impl<A: Adapter> Qp<A> {
    /// The PSN that the next packet of `first`'s sort must have.
    fn awaited_psn(&self, first: &View<'_>) -> Psn {
        match first.bth.operation().is_response() {
            true => self.requester.unacked,
            false => self.responder.expected,
        }
    }
}

impl<A: Adapter> Engine<A> {
    /// Fills `burst` with up to `max` packets that would follow `first`, which is the middle packet
    /// that [`poll_transmit`](Self::poll_transmit) has just given. Nothing is sent yet.
    pub fn offer_burst(&self, card: &mut A, first: &View<'_>, max: u32, burst: &mut Burst) {
        burst.extents.clear();
        let Some(qp) = self.qps.get(self.latest).filter(|_| self.ready.urgent.is_empty()) else {
            return;
        };
        match first.bth.operation().is_response() {
            true => qp.responder.offer_burst(&qp.common, card, max, &mut burst.extents),
            false => qp.requester.offer_burst(&qp.common, card, max, &mut burst.extents),
        }
    }

    /// Takes `first` from a port's cable, and then as much of the burst as it can. `copy` fills
    /// extents of this card's host from the burst's, and says how many bytes it has copied.
    /// Returns how many packets of the burst were taken.
    pub fn handle_burst(
        &mut self,
        card: &mut A,
        (port, packet, first): (u8, &Packet, &View<'_>),
        burst: &Burst,
        copy: impl FnOnce(&mut A, &[Extent]) -> usize,
    ) -> u32 {
        let slot = self.connections.slot_of(first).unwrap_or(card.slot(first.bth.dest_qp()));
        let psn = first.bth.psn();
        let awaits = |engine: &Self, psn| {
            engine.qps.get(slot).is_some_and(|qp| qp.awaited_psn(first) == psn)
        };
        let was_awaited = awaits(self, psn);
        self.handle_packet(card, port, packet);
        if !was_awaited || !awaits(self, psn.plus(1)) || !self.ready.urgent.is_empty() {
            return 0;
        }
        let max = packets_in(burst.extents.iter().map(|extent| extent.length).sum(), first);
        let (mut places, is_response) =
            (std::mem::take(&mut self.places), first.bth.operation().is_response());
        let taken = self.with(card, slot, |qp, card| {
            places.clear();
            match is_response {
                true => qp.requester.place_burst(&qp.common, card, max, &mut places),
                false => qp.responder.place_burst(&qp.common, card, (first, max), &mut places),
            }
            trim(&mut places, first.payload.len());
            let packets = packets_in(copy(card, &places), first);
            match is_response {
                true => qp.requester.accept_burst(&mut qp.common, card, packets),
                false => qp.responder.accept_burst(qp.common.mtu, packets),
            }
            card.count_traffic(&qp.common.queues, Traffic::Received, packets, packet.wire_len());
            count(card.agent_mut().port_mut(port), Traffic::Received, packet, packets);
            packets
        });
        self.places = places;
        taken.unwrap_or(0)
    }

    /// Counts the first `packets` of the burst that was offered last as sent.
    pub fn commit_burst(
        &mut self,
        card: &mut A,
        (packet, first): (&Packet, &View<'_>),
        packets: u32,
    ) {
        self.with(card, self.latest, |qp, card| {
            match first.bth.operation().is_response() {
                true => qp.responder.commit_burst(qp.common.mtu, packets),
                false => qp.requester.commit_burst(packets),
            }
            card.count_traffic(&qp.common.queues, Traffic::Sent, packets, packet.wire_len());
            count(card.agent_mut().port_mut(qp.common.path.port), Traffic::Sent, packet, packets);
        });
    }
}

/// Counts packets like this one at a port.
fn count(port: &mut Port, traffic: Traffic, packet: &Packet, packets: u32) {
    match packet.frame() {
        Some(frame) => crate::frames::count(port, traffic, &frame, (true, packets)),
        _ if traffic == Traffic::Sent => port.count_unicast(packets, 0, packet.wire_len()),
        _ => port.count_unicast(0, packets, packet.wire_len()),
    }
}

/// Cuts off a last payload that is not whole.
fn trim(extents: &mut Vec<Extent>, payload: usize) {
    let mut excess = extents.iter().map(|extent| extent.length).sum::<usize>() % payload.max(1);
    while let Some(last) = extents.last_mut().filter(|_| excess > 0) {
        let cut = excess.min(last.length);
        (last.length, excess) = (last.length - cut, excess - cut);
        extents.pop_if(|last| last.length == 0);
    }
}
