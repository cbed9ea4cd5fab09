//! The table of a card's QPs, their timers, and whose turn it is to send.

use std::collections::VecDeque;

use ib_protocol::{Deadlines, Packet, Time};

use crate::dc::Connections;
use crate::neighbors::Neighbors;
use crate::pacing::Waiting;
use crate::{Adapter, Extent, GroupMember, Numbered, Qp, QpAttributes, Recipient};

/// One timer can flush a whole queue, and a guest can make every QP's due at once.
const TIMERS_PER_CALL: usize = 64;

/// A card's QPs.
///
/// Give it doorbells, packets and time-outs. After each, call [`poll_transmit`](Self::poll_transmit)
/// while it [has work](Self::has_work), and look at its [next deadline](Self::next_deadline).
pub struct Engine<A: Adapter> {
    /// By [slot](Adapter::slot).
    pub(crate) qps: Numbered<Qp<A>>,
    pub(crate) ready: ReadyQueues,
    pub(crate) connections: Connections,
    /// Only on timed links.
    pub(crate) waiting: Option<Box<Waiting>>,
    /// The slot of the QP that had the latest turn.
    pub(crate) latest: u32,
    /// Kept from one use to the next, so that traffic allocates nothing.
    pub(crate) members: Vec<GroupMember>,
    pub(crate) places: Vec<Extent>,
    pub(crate) recipients: Vec<Recipient>,
    pub(crate) neighbors: Neighbors,
}

#[derive(Default)]
pub(crate) struct ReadyQueues {
    /// QPs with an acknowledgement to send. It goes first, so that a busy card causes no retry.
    pub urgent: VecDeque<u32>,
    pub normal: VecDeque<u32>,
    timers: Deadlines<u32>,
}

impl<A: Adapter> Default for Engine<A> {
    fn default() -> Self {
        let (qps, ready, connections, members, places, recipients, neighbors) = Default::default();
        Self {
            qps,
            ready,
            connections,
            waiting: None,
            latest: 0,
            members,
            places,
            recipients,
            neighbors,
        }
    }
}

impl<A: Adapter> Engine<A> {
    /// By slot.
    pub fn qps(&self) -> &Numbered<Qp<A>> {
        &self.qps
    }

    /// Puts a QP into a free slot.
    pub fn insert(&mut self, slot: u32, attributes: QpAttributes, queues: A::Queues) {
        self.qps.insert(slot, Qp::new(attributes, queues));
    }

    /// Takes a QP out of the table, and out of the queues, where its successor would gain a turn.
    pub fn remove(&mut self, slot: u32) -> Option<Box<Qp<A>>> {
        let mut qp = self.qps.remove(slot)?;
        if qp.in_urgent_queue {
            self.ready.urgent.retain(|&waiting| waiting != slot);
        }
        if qp.in_ready_queue {
            self.ready.normal.retain(|&waiting| waiting != slot);
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.forget(slot, qp.in_urgent_queue || qp.in_ready_queue);
        }
        self.ready.timers.set(slot, &mut qp.timer, None);
        Some(qp)
    }

    /// Runs `act` on a QP, and then gives it whatever turn and timer it now needs.
    #[inline(always)]
    pub fn with<T>(
        &mut self,
        card: &mut A,
        slot: u32,
        act: impl FnOnce(&mut Qp<A>, &mut A) -> T,
    ) -> Option<T> {
        let qp = self.qps.get_mut(slot)?;
        let result = act(qp, card);
        self.ready.settle(card, slot, qp);
        Some(result)
    }

    pub fn has_work(&self) -> bool {
        !self.ready.urgent.is_empty() || !self.ready.normal.is_empty()
    }

    /// Does one packet's worth of work, taking the QPs in turn, and returns the packet with its
    /// port. A step may have none: loopback and memory operations stay inside the card.
    pub fn poll_transmit(&mut self, card: &mut A) -> Option<(u8, Packet)> {
        let urgent = self.ready.urgent.pop_front();
        let slot = urgent.or_else(|| self.ready.normal.pop_front())?;
        let qp = self.qps.get_mut(slot)?;
        self.latest = slot;
        *if urgent.is_some() { &mut qp.in_urgent_queue } else { &mut qp.in_ready_queue } = false;
        let outgoing = qp.poll_transmit(card, urgent.is_some());
        self.ready.settle(card, slot, qp);
        let sender = (qp.common.path.port, qp.common.qpn, qp.common.special);
        self.route(card, sender, outgoing?)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.ready.timers.next()
    }

    /// Acts on timers that are due. If there are many, the next deadline has already passed.
    pub fn handle_timeout(&mut self, card: &mut A) {
        for _ in 0..TIMERS_PER_CALL {
            let Some(slot) = self.ready.timers.pop_due(card.now()) else { break };
            self.with(card, slot, |qp, card| {
                qp.timer = None;
                qp.handle_timeout(card);
            });
        }
    }
}

impl ReadyQueues {
    #[inline(always)]
    fn settle<A: Adapter>(&mut self, card: &mut A, slot: u32, qp: &mut Qp<A>) {
        if qp.common.lost_completion {
            qp.lose_completion(card);
        }
        let (has_reply, is_urgent) = (qp.responder.replies.any(), qp.responder.replies.is_urgent());
        if is_urgent && !qp.in_urgent_queue {
            qp.in_urgent_queue = true;
            self.urgent.push_back(slot);
        }
        if !qp.in_ready_queue
            && (qp.requester.can_send(qp.common.state) || (has_reply && !is_urgent))
        {
            qp.in_ready_queue = true;
            self.normal.push_back(slot);
        }
        // A deadline that moved later leaves its entry be, so steady traffic touches no timer.
        if let Some(deadline) = Time::earliest(qp.requester.deadline(), qp.responder.deadline())
            && qp.timer.is_none_or(|set| deadline < set)
        {
            self.timers.set(slot, &mut qp.timer, Some(deadline));
        }
    }
}
