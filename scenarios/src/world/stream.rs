//! What has been observed, in order, and how far a script has got through it.

use std::collections::VecDeque;

/// The latest observations. Each has a number, counted from the first ever.
pub(crate) struct Stream<T> {
    items: VecDeque<T>,
    dropped: usize,
    /// Where lists start.
    pub floor: usize,
    /// Where the next wait starts.
    pub cursor: usize,
}

impl<T> Default for Stream<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), dropped: 0, floor: 0, cursor: 0 }
    }
}

impl<T> Stream<T> {
    pub const KEPT: usize = 50_000;

    pub fn push(&mut self, item: T) {
        if self.items.len() == Self::KEPT {
            self.items.pop_front();
            self.dropped += 1;
        }
        self.items.push_back(item);
    }

    /// The number of the oldest that is kept.
    pub fn start(&self) -> usize {
        self.dropped
    }

    /// The number of the next to come.
    pub fn end(&self) -> usize {
        self.dropped + self.items.len()
    }

    /// Those that are kept, from a number on.
    pub fn since(&self, number: usize) -> impl Iterator<Item = (usize, &T)> {
        let skipped = number.clamp(self.start(), self.end()) - self.dropped;
        (self.dropped + skipped..).zip(self.items.range(skipped..))
    }

    /// Hides all so far from waits and lists.
    pub fn forget(&mut self) {
        (self.floor, self.cursor) = (self.end(), self.end());
    }
}
