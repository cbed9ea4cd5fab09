//! Placement out of order, for a profile without `in_order_dma`.
//!
//! The end of a message lands first, and the rest of its last packet a while later. The
//! completion and the ACK wait for all of it, so only a program that polls the last byte is misled.

use std::time::Duration;

use ib_protocol::Packet;
use ib_protocol::packet::View;
use rand::RngExt;

use super::qp::Qp;
use super::responder::payload_len;
use crate::abi::context::QpState;
use crate::hca::Hca;

/// Long enough for an emulated CPU to look, and far shorter than usual ACK time-outs.
const DELAY_MICROS: std::ops::RangeInclusive<u64> = 100..=1000;

impl Qp {
    #[inline(always)]
    pub fn take_request_in_any_order(&mut self, hca: &mut Hca, packet: &Packet, view: &View<'_>) {
        if hca.profile.features.in_order_dma {
            self.take_request(hca, view);
        } else {
            self.take_request_out_of_order(hca, packet, view);
        }
    }

    #[inline(never)]
    fn take_request_out_of_order(&mut self, hca: &mut Hca, packet: &Packet, view: &View<'_>) {
        self.release_held_packet(hca);
        if self.state() == QpState::ERROR {
            return;
        }
        if self.place_end_early(hca, view) {
            let delay = Duration::from_micros(hca.rng.random_range(DELAY_MICROS));
            self.responder.held_packet = Some((hca.now + delay, packet.clone()));
        } else {
            self.take_request(hca, view);
        }
    }

    /// A packet that would fail is left for the ordinary path to report.
    fn place_end_early(&mut self, hca: &mut Hca, view: &View<'_>) -> bool {
        let (operation, length) = (view.bth.operation(), payload_len(view));
        if operation.has_more()
            || length < 2
            || view.bth.psn() != self.responder.expected
            || self.check_sequence(view).is_err()
        {
            return false;
        }
        let skip = hca.rng.random_range(1..length);
        let takes_wqe = operation.is_send() || operation.has_immediate();
        if takes_wqe && !matches!(self.claim_wqe(hca, view), Ok(true)) {
            false
        } else if operation.is_send() {
            let offset = self.responder.arriving.received() + skip;
            self.scatter(hca, offset, &view.payload[skip as usize..]).is_ok()
        } else {
            operation.is_write() && self.write_through_key(hca, view, skip).is_ok()
        }
    }

    pub fn release_held_packet(&mut self, hca: &mut Hca) {
        if let Some((_, packet)) = self.responder.held_packet.take()
            && let Ok(view) = packet.parse()
        {
            self.take_request(hca, &view);
        }
    }
}
