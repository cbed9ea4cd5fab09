//! Which card sends next, and when each wakes.

use device_model::Card;
use ib_protocol::{Deadlines, Time};

use crate::cluster::{CardId, CardQueue};

pub(crate) struct Scheduler {
    pub busy: CardQueue,
    wakes: Deadlines<CardId>,
    /// Each card's entry in `wakes`.
    entered: Vec<Option<Time>>,
}

impl Scheduler {
    pub fn new(cards: usize) -> Self {
        Self {
            busy: CardQueue::new(cards),
            wakes: Deadlines::default(),
            entered: vec![None; cards],
        }
    }

    /// Gives a card the turn and the wake-up that it now needs.
    #[inline(always)]
    pub fn follow(&mut self, id: CardId, card: &Card) {
        if card.has_work() {
            self.busy.push(id);
        }
        if let Some(deadline) = card.next_deadline() {
            self.wake_by(id, deadline);
        }
    }

    /// Every message puts a retry timer off, so a later deadline leaves the entry as it is: the card
    /// wakes early once, finds nothing due, and is entered again.
    #[inline]
    pub fn wake_by(&mut self, card: CardId, deadline: Time) {
        let entered = &mut self.entered[card.index()];
        if entered.is_none_or(|entered| deadline < entered) {
            self.wakes.set(card, entered, Some(deadline));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.wakes.next()
    }

    pub fn pop_due(&mut self, now: Time) -> Option<CardId> {
        self.wakes.pop_due(now).inspect(|card| self.entered[card.index()] = None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_has_one_entry_at_its_earliest_deadline() {
        let at = Time::from_nanos;
        let mut deadlines = Scheduler::new(2);
        for (card, nanos) in [(0, 50), (1, 30), (0, 20), (0, 90)] {
            deadlines.wake_by(CardId(card), at(nanos));
        }
        assert_eq!(deadlines.next_deadline(), Some(at(20)));
        assert_eq!(deadlines.pop_due(at(19)), None);
        assert_eq!([(); 2].map(|()| deadlines.pop_due(at(25))), [Some(CardId(0)), None]);
        assert_eq!([(); 2].map(|()| deadlines.pop_due(at(99))), [Some(CardId(1)), None]);
    }
}
