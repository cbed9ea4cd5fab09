//! A stand-in for a card's port, kept by the fabric, which queues and paces what the card sends.

use super::Port;
use crate::mad::Counter;

impl Port {
    /// Takes on the settings of a card's port, and hands it what has been counted here since the
    /// last time. Returns whether PortInfo or a table has changed.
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
        let has_changed = self.info != card.info || self.tables != card.tables;
        if has_changed {
            (self.info, self.tables) = (card.info, card.tables.clone());
        }
        has_changed
    }
}
