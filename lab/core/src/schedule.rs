//! Which card is next, found without looking at the others.

use std::collections::{BTreeSet, VecDeque};

use ib_protocol::Time;

use crate::CardId;

/// A queue that holds each card at most once.
#[derive(Debug)]
pub(crate) struct CardQueue {
    order: VecDeque<CardId>,
    queued: Vec<bool>,
}

impl CardQueue {
    pub fn new(cards: usize) -> Self {
        Self { order: VecDeque::with_capacity(cards), queued: vec![false; cards] }
    }

    #[inline]
    pub fn push(&mut self, card: CardId) {
        if !std::mem::replace(&mut self.queued[card.index()], true) {
            self.order.push_back(card);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<CardId> {
        self.order.pop_front().inspect(|card| self.queued[card.index()] = false)
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

/// When to wake each card. Every message puts a retry timer off, so a later deadline leaves the
/// entry as it is: the card wakes early once, finds nothing due, and is entered again.
#[derive(Debug)]
pub(crate) struct Deadlines {
    order: BTreeSet<(Time, CardId)>,
    entered: Vec<Option<Time>>,
}

impl Deadlines {
    pub fn new(cards: usize) -> Self {
        Self { order: BTreeSet::new(), entered: vec![None; cards] }
    }

    #[inline]
    pub fn wake_by(&mut self, card: CardId, deadline: Time) {
        if self.entered[card.index()].is_none_or(|entered| deadline < entered) {
            self.enter(card, deadline);
        }
    }

    #[inline(never)]
    fn enter(&mut self, card: CardId, deadline: Time) {
        if let Some(later) = self.entered[card.index()].replace(deadline) {
            self.order.remove(&(later, card));
        }
        self.order.insert((deadline, card));
    }

    pub fn earliest(&self) -> Option<Time> {
        self.order.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<CardId> {
        self.earliest().filter(|deadline| *deadline <= now)?;
        let (_, card) = self.order.pop_first()?;
        self.entered[card.index()] = None;
        Some(card)
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_queued_once_and_in_order() {
        let mut queue = CardQueue::new(3);
        [2, 0, 2].into_iter().for_each(|card| queue.push(CardId(card)));
        assert_eq!(queue.pop(), Some(CardId(2)));
        queue.push(CardId(2));
        assert_eq!([(); 3].map(|()| queue.pop()), [Some(CardId(0)), Some(CardId(2)), None]);
    }

    #[test]
    fn a_card_has_one_entry_at_its_earliest_deadline() {
        let at = Time::from_nanos;
        let mut deadlines = Deadlines::new(2);
        for (card, nanos) in [(0, 50), (1, 30), (0, 20), (0, 90)] {
            deadlines.wake_by(CardId(card), at(nanos));
        }
        assert_eq!((deadlines.len(), deadlines.earliest()), (2, Some(at(20))));
        assert_eq!(deadlines.pop_due(at(19)), None);
        assert_eq!([(); 2].map(|()| deadlines.pop_due(at(25))), [Some(CardId(0)), None]);
    }
}
