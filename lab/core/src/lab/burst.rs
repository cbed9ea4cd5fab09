//! Carries the middle of a long message as a [burst](device_model::Burst), while nothing watches it.

use fabric_sim::PortId;
use ib_protocol::Packet;

use super::Lab;
use crate::CardId;

/// The most packets in a burst. Other QPs and cards wait for it.
const MAX_BURST: u32 = 128;

impl Lab {
    /// How many packets have gone in bursts. Nothing else tells them from the others.
    pub fn burst_packets(&self) -> u64 {
        self.burst_packets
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
        let is_watched = self.watches_packets() || tracing::enabled!(tracing::Level::TRACE);
        let receiver = self.card_at(at.node).filter(|_| !is_watched && !self.fabric.is_busy());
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
        let source = (&self.burst, &*from.card.memory());
        let taken = to.card.handle_burst((at.port, &packet, &first), source, cluster.now);
        from.card.commit_burst((&packet, &first), taken);
        cluster.fabric.count_again(from.node.port(port), &packet, taken);
        self.burst_packets += u64::from(taken);
        self.with_card(receiver, |_, _| {});
        taken as usize
    }
}
