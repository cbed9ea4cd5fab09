//! Which card is next, found without looking at the others.

use std::collections::VecDeque;

use super::CardId;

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
}
