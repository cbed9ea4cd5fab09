//! DC targets. Each initiator that reaches one gets a connection: a responder of its own, with the
//! target's attributes, in a slot that no driver sees. A request that fails ends only that.

use std::collections::BTreeMap;

use ib_protocol::diagnosis::Result;
use ib_protocol::packet::{Transport, View};
use ib_protocol::{Lid, Packet, Qpn, bail, diagnosis};

use crate::attributes::path_mask;
use crate::responder::{Rejection, Verdict};
use crate::{Adapter, Counter, Engine, GlobalRoute, Qp, QpAttributes, QpState, Route, Service};

/// The slots from here on hold connections.
pub const FIRST_CONNECTION_SLOT: u32 = 1 << 20;
/// On one card. Past this many, the one that was made first gives way.
const MAX_CONNECTIONS: u32 = 1 << 16;

/// A target, and its initiator's LID and number.
type Ends = (Qpn, Lid, Qpn);

#[derive(Default)]
pub(crate) struct Connections {
    /// The slot of each, and the initiator's number for it.
    by_ends: BTreeMap<Ends, (u32, u64)>,
    by_slot: BTreeMap<u32, Ends>,
    made: u32,
}

fn ends(view: &View<'_>) -> Ends {
    (view.bth.dest_qp(), view.lrh.slid(), view.dc.source_qp())
}

impl Connections {
    /// The slot of the connection that a DC request belongs to.
    pub fn slot_of(&self, view: &View<'_>) -> Option<u32> {
        let is_request =
            view.bth.transport() == Transport::DC && !view.bth.operation().is_response();
        let &(slot, number) = self.by_ends.get(&ends(view)).filter(|_| is_request)?;
        (number == view.dc.connection()).then_some(slot)
    }
}

impl<A: Adapter> Engine<A> {
    #[inline(never)]
    pub(crate) fn deliver_to_target(
        &mut self,
        card: &mut A,
        port: u8,
        (packet, view): (&Packet, &View<'_>),
    ) -> Result<()> {
        let slot = match self.connections.slot_of(view) {
            Some(slot) => slot,
            None => self.connect(card, port, view)?,
        };
        self.with(card, slot, |qp, card| {
            let (key, own) = (view.dc.key(), qp.common.dc_key);
            if qp.common.state == QpState::Error {
            } else if key == own {
                qp.handle_packet(card, port, (packet, view));
            } else {
                let slid = view.lrh.slid();
                let diagnosis = diagnosis!(
                    ACCESS_DENIED,
                    "a request from LID {slid} has DC key {key:#x}, and the target has {own:#x}"
                );
                qp.responder.queue_nak(qp.responder.expected, Verdict::NO_ACCESS.nak);
                qp.reject(card, Rejection { answer: Verdict::NO_ACCESS, diagnosis });
            }
        });
        Ok(())
    }

    fn connect(&mut self, card: &mut A, port: u8, view: &View<'_>) -> Result<u32> {
        let (ends @ (number, slid, initiator), connection) = (ends(view), view.dc.connection());
        let is_ready = |it: &QpAttributes| {
            (it.qpn, it.service, it.state, it.path.port)
                == (number, Service::Dct, QpState::Rtr, port)
        };
        let target = self.qps.get(card.slot(number)).filter(|qp| is_ready(qp.attributes()));
        let Some((mut attributes, queues)) =
            target.and_then(|qp| Some((*qp.attributes(), A::connection_queues(qp.queues())?)))
        else {
            bail!(
                PACKET_DROPPED,
                "no DC target {} is ready to receive on this port",
                number.in_full()
            );
        };
        if let Some(&(slot, current)) = self.connections.by_ends.get(&ends) {
            if connection < current {
                bail!(
                    PACKET_DROPPED,
                    "a request from QP {} at LID {slid} is of a connection that has ended",
                    initiator.in_full()
                );
            }
            self.disconnect(card, slot);
        }
        let Connections { made, by_slot, .. } = &mut self.connections;
        let is_full = by_slot.len() >= MAX_CONNECTIONS as usize;
        let slot = loop {
            let slot = FIRST_CONNECTION_SLOT + *made % MAX_CONNECTIONS;
            *made = made.wrapping_add(1);
            if is_full || !by_slot.contains_key(&slot) {
                break slot;
            }
        };
        self.disconnect(card, slot);
        let own = attributes.path.route.global;
        (attributes.state, attributes.remote_qpn) = (QpState::Rts, initiator);
        attributes.path.route = Route {
            dlid: slid,
            sl: view.lrh.sl(),
            path_bits: (view.lrh.dlid().0 & path_mask(card.agent().port(port))).to_be_bytes()[1],
            rate: attributes.path.route.rate,
            global: own.zip(view.grh).map(|(own, grh)| GlobalRoute { dgid: grh.sgid(), ..own }),
        };
        card.count(&queues, port, Counter::RqDcConnection);
        let mut qp = Qp::new(attributes, queues);
        qp.responder.expected = view.dc.first_psn();
        self.qps.insert(slot, qp);
        self.connections.by_ends.insert(ends, (slot, connection));
        self.connections.by_slot.insert(slot, ends);
        Ok(slot)
    }

    /// A receive that it has taken and not yet filled is flushed.
    fn disconnect(&mut self, card: &mut A, slot: u32) {
        if let Some(ends) = self.connections.by_slot.remove(&slot) {
            self.connections.by_ends.remove(&ends);
            self.with(card, slot, Qp::abort);
            self.remove(slot);
        }
    }

    /// Ends a DC target's connections, and lets no more begin.
    pub fn drain_target(&mut self, card: &mut A, number: Qpn) {
        let all = (number, Lid(0), Qpn(0))..=(number, Lid(u16::MAX), Qpn(u32::MAX));
        while let Some((_, &(slot, _))) = self.connections.by_ends.range(all.clone()).next() {
            self.disconnect(card, slot);
        }
        self.with(card, card.slot(number), Qp::abort);
    }
}
