//! A responder's part in a [burst](crate::Burst): the middle of a send, a write or a read's response.

use ib_protocol::packet::View;

use super::replies::{Body, Reply};
use super::{Arriving, Responder, pd_for};
use crate::common::Common;
use crate::{Access, Adapter, Extent, Sge};

/// Appends where up to `max` packets of `rest` lie, leaving out its last.
fn middle<A: Adapter>(
    qp: &Common<A>,
    card: &mut A,
    (pd, rest, access): (u32, Sge, Access),
    max: u32,
    out: &mut Vec<Extent>,
) {
    let length = max.min(qp.packets_for(rest.length) - 1) * qp.mtu;
    if let Ok(place) = card.translate(&qp.queues, pd, rest, access) {
        let _ = card.extents(place, length as usize, out);
    }
}

impl Responder {
    /// After a middle packet of a response: appends the payloads of up to `max` more.
    pub fn offer_burst<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        max: u32,
        out: &mut Vec<Extent>,
    ) {
        if let Some(&Reply { body: Body::Read { rest, pd, .. }, .. }) = self.replies.waiting.front()
        {
            middle(qp, card, (pd, rest, Access::RemoteRead), max, out);
        }
    }

    pub fn commit_burst(&mut self, mtu: u32, packets: u32) {
        if let Some(Reply { psn, body: Body::Read { rest, .. }, .. }) =
            self.replies.waiting.front_mut()
        {
            (*psn, *rest) = (psn.plus(packets), rest.skip(packets * mtu));
        }
    }

    /// After `first`, a middle packet of a request: appends the places of up to `max` more.
    pub fn place_burst<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        (first, max): (&View<'_>, u32),
        out: &mut Vec<Extent>,
    ) {
        match (self.arriving, pd_for(qp, card, first)) {
            (Arriving::Write(target), Ok(pd)) => {
                middle(qp, card, (pd, target.skip(self.received), Access::RemoteWrite), max, out);
            }
            (Arriving::Send, _) => {
                let length = (max * qp.mtu).min(card.features().max_message - self.received);
                let list = (qp.owner(self.request.pd), Access::Scatter);
                self.request.data.extents(card, list, (self.received, length as usize), out);
            }
            _ => {}
        }
    }

    pub fn accept_burst(&mut self, mtu: u32, packets: u32) {
        (self.expected, self.received) =
            (self.expected.plus(packets), self.received + packets * mtu);
    }
}
