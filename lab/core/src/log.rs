//! The lab's diagnoses, with repeats counted.
//!
//! A guest tells who owns a QP by another way than its card, so a diagnosis can overtake the name.
//! It is then logged at once, gets the name when that comes, and only then is news.

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::diagnosis::Object;
use ib_protocol::{Diagnosis, Time};
use rustc_hash::FxHashMap;

use crate::CardId;
use crate::owners::{Owners, Parties};

/// Past this many entries, a new object is counted with others of its card and code.
const MAX_ENTRIES: usize = 4096;
/// How many diagnoses wait to be polled. Later ones are still counted.
const MAX_NEWS: usize = 1024;
/// How long a diagnosis waits for a name, and how many do.
const NAME_PATIENCE: Duration = Duration::from_secs(2);
const MAX_UNNAMED: usize = 256;

/// A diagnosis, with where and how often it happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoggedDiagnosis {
    /// Its card; `None` for the fabric.
    pub card: Option<CardId>,
    /// The card's name, or `fabric`.
    pub origin: String,
    /// When it happened.
    pub at: Time,
    /// What happened.
    pub diagnosis: Diagnosis,
    /// How often that card has had this code about this main object.
    pub count: u64,
}

type Key = (Option<CardId>, &'static str, Option<Object>);

/// A diagnosis as its card gave it, with no names.
#[derive(Debug)]
struct Unnamed {
    logged: LoggedDiagnosis,
    parties: Parties,
    entry: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    pub entries: Vec<LoggedDiagnosis>,
    pub news: VecDeque<LoggedDiagnosis>,
    pub owners: Owners,
    index: FxHashMap<Key, usize>,
    unnamed: VecDeque<Unnamed>,
}

impl Log {
    pub fn record(
        &mut self,
        (card, origin): (Option<CardId>, &str),
        at: Time,
        diagnosis: Diagnosis,
        parties: Parties,
    ) {
        let mut key = (card, diagnosis.code.name, diagnosis.objects.first().copied());
        if self.entries.len() >= MAX_ENTRIES && !self.index.contains_key(&key) {
            key.2 = None;
        }
        let mut logged =
            LoggedDiagnosis { card, origin: origin.to_owned(), at, diagnosis, count: 0 };
        let entry = *self.index.entry(key).or_insert_with(|| {
            let diagnosis = self.owners.named(&parties, &logged.diagnosis);
            self.entries.push(LoggedDiagnosis { diagnosis, ..logged.clone() });
            self.entries.len() - 1
        });
        self.entries[entry].count += 1;
        logged.count = self.entries[entry].count;
        let unnamed = Unnamed { logged, parties, entry };
        if self.owners.awaits(&unnamed.parties) && self.unnamed.len() < MAX_UNNAMED {
            self.unnamed.push_back(unnamed);
        } else {
            self.publish(unnamed);
        }
    }

    fn publish(&mut self, Unnamed { mut logged, parties, entry }: Unnamed) {
        logged.diagnosis = self.owners.named(&parties, &logged.diagnosis);
        if logged.count == 1 {
            self.entries[entry].diagnosis.clone_from(&logged.diagnosis);
        }
        if self.news.len() < MAX_NEWS {
            self.news.push_back(logged);
        }
    }

    /// When to call [`Self::release`], unless the owners change before.
    pub fn next_deadline(&self) -> Option<Time> {
        self.unnamed.front().map(|oldest| oldest.logged.at + NAME_PATIENCE)
    }

    /// Publishes the diagnoses that have their names, or have waited long enough.
    pub fn release(&mut self, now: Time) {
        for unnamed in std::mem::take(&mut self.unnamed) {
            if unnamed.logged.at + NAME_PATIENCE <= now {
                self.owners.give_up(&unnamed.parties);
            }
            match self.owners.awaits(&unnamed.parties) {
                true => self.unnamed.push_back(unnamed),
                false => self.publish(unnamed),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ib_protocol::Severity;
    use ib_protocol::diagnosis::Code;

    use super::*;

    const CODE: Code = Code::new("sample", Severity::DriverMistake, "A sample.");

    fn record(log: &mut Log, card: u32, cq: u32) {
        let diagnosis = Diagnosis::new(CODE, "text").about(Object::Cq(cq));
        log.record((Some(CardId(card)), "node"), Time::ZERO, diagnosis, Parties::default());
    }

    #[test]
    fn repeats_are_counted_by_card_and_main_object() {
        let mut log = Log::default();
        [(0, 1), (0, 2), (0, 1), (1, 1)]
            .into_iter()
            .for_each(|(card, cq)| record(&mut log, card, cq));
        assert_eq!(log.entries.iter().map(|entry| entry.count).collect::<Vec<_>>(), [2, 1, 1]);
        assert_eq!(log.news.iter().map(|entry| entry.count).collect::<Vec<_>>(), [1, 1, 2, 1]);
    }

    #[test]
    fn a_flood_is_bounded_and_still_counted() {
        let mut log = Log::default();
        (0..20_000).for_each(|cq| record(&mut log, 0, cq));
        assert_eq!((log.entries.len(), log.news.len()), (MAX_ENTRIES + 1, MAX_NEWS));
        assert_eq!(log.entries.iter().map(|entry| entry.count).sum::<u64>(), 20_000);
    }
}
