//! The short way for the middle of a long message, while the lab has nothing else to do.

use fabric_sim::PortId;
use ib_protocol::Packet;

use super::{CardId, Lab};

impl Lab {
    /// How many packets have taken the short way. Nothing else tells them from the others.
    #[doc(hidden)]
    pub fn streamed_packets(&self) -> u64 {
        self.streamed_packets
    }

    /// Delivers a middle packet that has crossed the fabric, and those that would follow it in the
    /// next `budget` steps. Returns how many steps they took.
    #[inline(never)]
    pub(super) fn deliver_stream(
        &mut self,
        (sender, port): (CardId, u8),
        (at, packet): (PortId, Packet),
        budget: usize,
    ) -> usize {
        let is_watched = self.watches_packets() || tracing::enabled!(tracing::Level::TRACE);
        let receiver = self.card_at(at.node).filter(|_| !is_watched && !self.is_busy());
        let Some(receiver) = receiver else { return self.deliver_alone(at, packet) };
        let Ok([from, to]) = self.slots.get_disjoint_mut([sender.index(), receiver.index()]) else {
            return self.deliver_alone(at, packet);
        };
        let streamed =
            to.card.receive_stream((at.port, &packet), (port, &mut from.card), budget, self.now);
        self.fabric.count_again(from.node.port(port), &packet, streamed.packets);
        self.streamed_packets += streamed.packets as u64;
        self.collect_output(sender);
        self.collect(receiver);
        streamed.steps
    }

    fn deliver_alone(&mut self, at: PortId, packet: Packet) -> usize {
        self.deliver(at.node, at.port, packet);
        0
    }
}
