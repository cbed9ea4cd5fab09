//! A stand-in for a card's port, kept by the fabric, which queues and paces what the card sends.

use super::Port;
use crate::mad::Counter;

impl Port {
    /// Takes on the settings of a card's port, and hands it what has been counted here since the
    /// last time. Returns whether a setting has changed.
    pub fn mirror(&mut self, card: &mut Self) -> bool {
        for counter in [Counter::PortXmitWait, Counter::PortXmitDiscards] {
            card.add(counter, self.counter(counter));
        }
        let counted = std::mem::take(&mut self.counters);
        card.counters.sent.add(&counted.sent);
        card.counters.received.add(&counted.received);
        match &card.congestion {
            Some(theirs) => self.congestion.get_or_insert_default().sender = theirs.sender,
            None => self.congestion = None,
        }
        self.supported_speeds = card.supported_speeds;
        let mut has_changed = self.info != card.info || self.tables != card.tables;
        if let (Some(own), Some(theirs)) = (&mut self.ethernet, &mut card.ethernet) {
            theirs.counters.add(&std::mem::take(&mut own.counters));
            let pause = (theirs.sends_pause, theirs.obeys_pause);
            has_changed |= (own.sends_pause, own.obeys_pause) != pause;
            ((own.sends_pause, own.obeys_pause), self.link) = (pause, card.link);
        }
        if has_changed {
            (self.info, self.tables) = (card.info, card.tables.clone());
        }
        has_changed
    }
}
