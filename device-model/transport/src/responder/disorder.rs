//! Placement out of order, for a card without [`in_order_dma`](crate::Features::in_order_dma).
//!
//! The end of a message lands first, and the rest of its last packet a while later. The
//! completion and the ACK wait for all of it, so only a program that polls the last byte is misled.

use std::time::Duration;

use ib_protocol::Packet;
use ib_protocol::packet::View;
use rand::RngExt;

use super::{Outcome, Responder, payload_len};
use crate::Adapter;
use crate::common::Common;

/// Long enough for an emulated CPU to look, and far shorter than usual ACK time-outs.
const DELAY_MICROS: std::ops::RangeInclusive<u64> = 100..=1000;

impl Responder {
    #[inline(never)]
    pub fn handle_request_out_of_order<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        (packet, view): (&Packet, &View<'_>),
    ) -> Outcome {
        self.release_held_packet(qp, card, true)?;
        if !self.place_end_early(qp, card, view) {
            return self.handle_request(qp, card, view);
        }
        let delay = Duration::from_micros(card.rng().random_range(DELAY_MICROS));
        self.held_packet = Some((card.now() + delay, packet.clone()));
        Ok(())
    }

    /// A packet that would fail is left for the ordinary path to report.
    fn place_end_early<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> bool {
        let (operation, length) = (view.bth.operation(), payload_len(view));
        if operation.has_more()
            || length < 2
            || view.bth.psn() != self.expected
            || self.check_sequence(qp.mtu, view).is_err()
        {
            return false;
        }
        let skip = card.rng().random_range(1..length);
        let takes_wqe = operation.is_send() || operation.has_immediate();
        if takes_wqe && !matches!(self.claim_request(qp, card, view), Ok(true)) {
            false
        } else if operation.is_send() {
            self.scatter(qp, card, self.received + skip, &view.payload[skip as usize..]).is_ok()
        } else {
            operation.is_write() && self.write_through_key(qp, card, view, skip).is_ok()
        }
    }

    /// Acts on the packet that is held, if its time has come or `at_once`.
    #[inline(never)]
    pub fn release_held_packet<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        at_once: bool,
    ) -> Outcome {
        let held = self.held_packet.take_if(|(at, _)| at_once || *at <= card.now());
        match held.as_ref().and_then(|(_, packet)| packet.parse().ok()) {
            Some(view) => self.handle_request(qp, card, &view),
            None => Ok(()),
        }
    }
}
