//! Deadlines in order.

use std::collections::BTreeSet;

use crate::Time;

/// What is due when. Of those that are due at one time, the least key comes first.
#[derive(Clone, Debug)]
pub struct Deadlines<K> {
    order: BTreeSet<(Time, K)>,
    /// It is asked for at every packet.
    next: Option<Time>,
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self { order: BTreeSet::new(), next: None }
    }
}

impl<K: Ord + Clone> Deadlines<K> {
    /// Moves a key from `*current` to `wanted`, either of which may be "never".
    #[inline(never)]
    pub fn set(&mut self, key: K, current: &mut Option<Time>, wanted: Option<Time>) {
        if let Some(old) = std::mem::replace(current, wanted) {
            self.remove(old, key.clone());
        }
        wanted.into_iter().for_each(|at| self.insert(at, key.clone()));
    }

    /// Makes a key due at a time.
    pub fn insert(&mut self, at: Time, key: K) {
        self.order.insert((at, key));
        self.next = Time::earliest(self.next, Some(at));
    }

    /// Undoes [`Self::insert`].
    pub fn remove(&mut self, at: Time, key: K) {
        self.order.remove(&(at, key));
        self.next = self.order.first().map(|&(at, _)| at);
    }

    /// The earliest deadline.
    #[inline]
    pub fn next(&self) -> Option<Time> {
        self.next
    }

    /// Takes the earliest key, if it is due.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        self.next.filter(|&at| at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.next = self.order.first().map(|&(at, _)| at);
        Some(key)
    }
}
