//! What has been observed, in order, and how far a script has got through it.

use std::collections::VecDeque;

/// The latest observations. Each has a number, counted from the first ever.
pub(crate) struct Stream<T> {
    items: VecDeque<T>,
    /// The number of the oldest that is kept.
    pub start: usize,
    /// Where lists start.
    pub floor: usize,
    /// Where the next wait starts.
    pub cursor: usize,
}

impl<T> Default for Stream<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), start: 0, floor: 0, cursor: 0 }
    }
}

impl<T> Stream<T> {
    pub const KEPT: usize = 50_000;

    pub fn push(&mut self, item: T) {
        if self.items.len() == Self::KEPT {
            self.items.pop_front();
            self.start += 1;
        }
        self.items.push_back(item);
    }

    /// The number of the next to come.
    pub fn end(&self) -> usize {
        self.start + self.items.len()
    }

    /// Those that are kept, from a number on.
    pub fn since(&self, number: usize) -> impl Iterator<Item = (usize, &T)> {
        let skipped = number.clamp(self.start, self.end()) - self.start;
        (self.start + skipped..).zip(self.items.range(skipped..))
    }

    /// Hides all so far from waits and lists.
    pub fn forget(&mut self) {
        (self.floor, self.cursor) = (self.end(), self.end());
    }
}
