//! Carries the middle of a long message as a [burst](device_model::Burst), while nothing watches it.

use std::cell::RefCell;

use device_model::{BusAddr, Dma, DmaError, Taker};
use fabric_sim::PortId;
use ib_protocol::Packet;

use super::Lab;
use super::traffic::LOG;
use crate::CardId;
use crate::event::record::Seen;

/// The most packets in a burst. Other QPs and cards wait for it.
const MAX_BURST: u32 = 128;

impl Lab {
    /// How many packets have gone in bursts. Nothing else tells them from the others.
    pub fn burst_packets(&self) -> u64 {
        self.burst_packets
    }

    fn wants_each_packet(&self) -> bool {
        self.shows_packets() || tracing::enabled!(target: LOG, tracing::Level::TRACE)
    }

    /// A burst changes the order of turns, so a replay makes one wherever the recorded lab did.
    pub(super) fn allows_bursts(&self) -> bool {
        self.recorded_bursts.unwrap_or_else(|| !self.wants_each_packet())
    }

    /// Delivers a middle packet that has crossed the fabric, and up to `budget` that would follow
    /// it. Returns how many did.
    #[inline(never)]
    pub(super) fn deliver_burst(
        &mut self,
        (sender, port): (CardId, u8),
        (at, packet): (PortId, Packet),
        budget: usize,
    ) -> usize {
        let receiver =
            self.card_at(at.node).filter(|_| self.allows_bursts() && !self.fabric.is_busy());
        let is_watched = self.recorded_bursts.is_some() && self.wants_each_packet();
        let cluster = &mut self.cx.cluster;
        let cards = receiver
            .and_then(|it| cluster.slots.get_disjoint_mut([sender.index(), it.index()]).ok());
        let (Some(receiver), Some([from, to]), Ok(first)) = (receiver, cards, packet.parse())
        else {
            self.deliver(at.node, at.port, packet);
            return 0;
        };
        from.card.offer_burst(
            &first,
            MAX_BURST.min(budget.try_into().unwrap_or(u32::MAX)),
            &mut self.burst,
        );
        let witness = Witness { memory: from.card.memory(), lent: RefCell::default() };
        let source: &dyn Dma = if is_watched { &witness } else { &*witness.memory };
        let arrival = (at.port, &packet, &first);
        let taken = to.card.handle_burst(arrival, (&self.burst, source), cluster.now);
        let payloads = witness.lent.into_inner();
        from.card.commit_burst((&packet, &first), taken);
        cluster.fabric.count_again(from.node.port(port), &packet, taken);
        self.burst_packets += u64::from(taken);
        if is_watched {
            let payloads = payloads.chunks_exact(first.payload.len().max(1)).take(taken as usize);
            self.show_burst([(sender, port), (receiver, at.port)], &packet, payloads);
        }
        self.with_card(receiver, |_, _| {});
        taken as usize
    }

    /// Shows the packets that a replayed burst stands for.
    #[cold]
    fn show_burst<'a>(
        &mut self,
        [(sender, exit), (receiver, entrance)]: [(CardId, u8); 2],
        first: &Packet,
        payloads: impl Iterator<Item = &'a [u8]>,
    ) {
        let mut packet = first.clone();
        for payload in payloads {
            packet = packet.followed_by(payload);
            // A switch may have moved the first to another lane.
            packet.set_vl(self.sent_vl);
            tracing::trace!(target: LOG, "{} port {exit} sends {packet:?}", self.name(sender));
            self.show_packet(Seen::Leaving(self.node(sender).port(exit)), &mut packet);
            tracing::trace!(target: LOG, "{} port {entrance} gets {packet:?}", self.name(receiver));
        }
    }
}

/// Keeps what a burst takes from its sender's memory.
struct Witness<'a> {
    memory: &'a mut dyn Dma,
    lent: RefCell<Vec<u8>>,
}

impl Dma for Witness<'_> {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(at, into)
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.memory.write(at, from)
    }

    fn lend(&self, at: BusAddr, len: usize, take: &mut Taker<'_>) -> Result<(), DmaError> {
        self.memory.lend(at, len, &mut |bytes| {
            self.lent.borrow_mut().extend_from_slice(bytes);
            take(bytes)
        })
    }
}
