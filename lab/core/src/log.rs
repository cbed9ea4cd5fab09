//! The lab's diagnoses, with repeats counted.

use std::collections::VecDeque;

use ib_protocol::diagnosis::Object;
use ib_protocol::{Diagnosis, Time};
use rustc_hash::FxHashMap;

use crate::CardId;

/// Past this many entries, a new object is counted with others of its card and code.
const MAX_ENTRIES: usize = 4096;
/// How many diagnoses wait to be polled. Later ones are still counted.
const MAX_NEWS: usize = 1024;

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

#[derive(Debug, Default)]
pub(crate) struct Log {
    pub entries: Vec<LoggedDiagnosis>,
    pub news: VecDeque<LoggedDiagnosis>,
    index: FxHashMap<Key, usize>,
}

impl Log {
    pub fn record(&mut self, card: Option<CardId>, origin: &str, at: Time, diagnosis: Diagnosis) {
        let mut key = (card, diagnosis.code.name, diagnosis.objects.first().copied());
        if self.entries.len() >= MAX_ENTRIES && !self.index.contains_key(&key) {
            key.2 = None;
        }
        let mut logged =
            LoggedDiagnosis { card, origin: origin.to_owned(), at, diagnosis, count: 0 };
        let index = *self.index.entry(key).or_insert_with(|| {
            self.entries.push(logged.clone());
            self.entries.len() - 1
        });
        self.entries[index].count += 1;
        logged.count = self.entries[index].count;
        if self.news.len() < MAX_NEWS {
            self.news.push_back(logged);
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
        log.record(Some(CardId(card)), "node", Time::ZERO, diagnosis);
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
