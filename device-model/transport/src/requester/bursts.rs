//! A requester's part in a [burst](crate::Burst): the middle of a send, a write or a read's response.

use super::Requester;
use crate::common::Common;
use crate::{Access, Adapter, Extent};

impl Requester {
    /// After a middle packet: appends the payloads of up to `max` more that want no ACK.
    pub fn offer_burst<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        max: u32,
        out: &mut Vec<Extent>,
    ) {
        let Some(work) = self.in_flight.get(self.cursor) else { return };
        let number = self.send_psn.since(work.first_psn);
        let mut packets = max.min(work.packets - 1 - number);
        if qp.is_reliable() {
            packets = packets.min(!number & (qp.ack_interval - 1)).min(self.window_left());
        }
        if self.request.index == Some(work.index) && self.can_send(qp.state) {
            let part = (number * qp.mtu, (packets * qp.mtu) as usize);
            self.request.data.extents(card, (qp.owner(qp.pd), Access::Gather), part, out);
        }
    }

    pub fn commit_burst(&mut self, packets: u32) {
        self.note_sent(self.send_psn.plus(packets));
    }

    /// After a middle packet of a response: appends the places of up to `max` more.
    pub fn place_burst<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        max: u32,
        out: &mut Vec<Extent>,
    ) {
        let (Some(work), Some(request)) = (self.in_flight.front(), &self.answered) else { return };
        let number = self.unacked.since(work.first_psn);
        if request.index == Some(work.index) {
            let part = (number * qp.mtu, (max.min(work.packets - 1 - number) * qp.mtu) as usize);
            request.data.extents(card, (qp.owner(qp.pd), Access::Fetch), part, out);
        }
    }

    pub fn accept_burst<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A, packets: u32) {
        let stalled = self.stalled;
        self.advance(qp, card, packets);
        self.stalled = stalled;
    }
}
