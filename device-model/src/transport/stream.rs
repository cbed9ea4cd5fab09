//! The middle of a long message, passed straight from one card's QP to another's.
//!
//! Middle packets differ only in PSN and payload. Once one has been built, switched and admitted,
//! the next would be too, for as long as nothing else happens. So they skip those steps, and keep
//! the rest: keys, MTTs, DMA, sequence checks, errors and counters.

use ib_protocol::packet::View;
use ib_protocol::{Mtu, Packet, Psn, Time};

use super::qp::Qp;
use crate::Card;
use crate::hca::Hca;

/// What followed a middle packet.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Streamed {
    /// Packets, not counting that one.
    pub packets: usize,
    /// The calls of [`Card::transmit`] that they stand for. One that fails has no packet.
    pub steps: usize,
}

pub(super) enum Next {
    Middle,
    /// The QP has dealt with an error, and sends nothing in this turn.
    Failed,
    /// Nothing was done, as the next packet is of another sort.
    Other,
}

#[repr(align(64))]
struct Payload([u8; Mtu::B4096.bytes() as usize]);

impl Card {
    /// As [`receive`](Self::receive), for a middle packet that `sender` has just sent from
    /// `sender_port`. Then takes at most `budget` of those that follow it. The caller vouches that
    /// they would arrive too, and that nothing else could happen meanwhile.
    #[doc(hidden)]
    pub fn receive_stream(
        &mut self,
        (port, first): (u8, &Packet),
        (sender_port, sender): (u8, &mut Card),
        budget: usize,
        now: Time,
    ) -> Streamed {
        let view = first.parse().unwrap_or_default();
        let index = self.hca.setup.qps.index_of(view.bth.dest_qp().0);
        let awaits = |card: &Self, psn| {
            card.qps.by_index.get(index).is_some_and(|qp| qp.awaited_psn(&view) == psn)
        };
        let was_awaited = awaits(self, view.bth.psn());
        self.take_packet(port, first, now);
        let was_taken = was_awaited && awaits(self, view.bth.psn().plus(1));
        if !was_taken || self.has_work() || self.has_output() {
            return Streamed::default();
        }
        let Some(source) = sender.qps.pop_lone_sender() else { return Streamed::default() };

        let streamed = sender.qps.with(&mut sender.hca, source, |from, from_hca| {
            self.qps.with(&mut self.hca, index, |to, to_hca| {
                let streamed = stream((from, from_hca), (to, to_hca), view, budget);
                let sets = [from, to].map(|qp| qp.context.path().counter_set());
                for _ in 0..streamed.packets {
                    from_hca.counters.set(sets[0]).sent.add(first.wire_len());
                    from_hca.agent.port_mut(sender_port).count_sent(first.wire_len(), false);
                    to_hca.agent.port_mut(port).count_received(first.wire_len(), false);
                    to_hca.counters.set(sets[1]).received.add(first.wire_len());
                }
                streamed
            })
        });
        sender.follow_agent();
        self.follow_agent();
        streamed.flatten().unwrap_or_default()
    }
}

fn stream(
    (from, from_hca): (&mut Qp, &mut Hca),
    (to, to_hca): (&mut Qp, &mut Hca),
    first: View<'_>,
    budget: usize,
) -> Streamed {
    let mut buffer = Payload([0; _]);
    let (is_response, state) = (first.bth.operation().is_response(), to.state());
    let (mut psn, mut streamed) = (first.bth.psn().plus(1), Streamed::default());
    while streamed.steps < budget {
        let payload = &mut buffer.0[..from.mtu() as usize];
        let next = match is_response {
            true => from.continue_response(from_hca, payload),
            false => from.continue_request(from_hca, payload),
        };
        if matches!(next, Next::Other) {
            break;
        }
        from.responder.has_turn ^= true;
        streamed.steps += 1;
        if matches!(next, Next::Failed) {
            break;
        }
        streamed.packets += 1;

        let mut view = first;
        view.bth = first.bth.with_psn(psn).with_ack_request(false);
        view.payload = payload;
        match is_response {
            true => to.take_response(to_hca, &view),
            false => to.take_request(to_hca, &view),
        }
        psn = psn.plus(1);
        if to.awaited_psn(&view) != psn || to.state() != state || !to_hca.outbox.is_empty() {
            break;
        }
    }
    streamed
}

impl Qp {
    /// The PSN that the next packet of `view`'s sort must have.
    #[inline]
    fn awaited_psn(&self, view: &View<'_>) -> Psn {
        match view.bth.operation().is_response() {
            true => self.requester.unacked,
            false => self.responder.expected,
        }
    }
}
