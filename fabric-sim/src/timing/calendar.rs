//! The queue of events: a wheel with a list for each nanosecond, and a heap for what lies beyond.
//!
//! Events of one nanosecond come out in the order in which they went in, each with its exact time.
//! So nothing is ever sorted, and rates still hold to the picosecond.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::clock::{NANO, Picos};
use super::pool::{NONE, Pool};

/// More nanoseconds than a full packet takes on any but the slowest links.
const SLOTS: usize = 4096;
const WORDS: usize = SLOTS / 64;

pub(crate) struct Calendar<E> {
    events: Pool<(Picos, E)>,
    /// The first and the last event of each nanosecond.
    slots: Box<[(u32, u32); SLOTS]>,
    /// A bit for each slot that has any.
    occupied: [u64; WORDS],
    /// A bit for each of those words that has any.
    summary: u64,
    /// The nanosecond in hand. An event for an earlier one joins it.
    today: u64,
    /// By nanosecond, and then by the order of entry.
    far: BinaryHeap<Reverse<(u64, u64, u32)>>,
    entered: u64,
}

impl<E> Default for Calendar<E> {
    fn default() -> Self {
        Self {
            events: Pool::default(),
            slots: Box::new([(NONE, NONE); SLOTS]),
            occupied: [0; WORDS],
            summary: 0,
            today: 0,
            far: BinaryHeap::new(),
            entered: 0,
        }
    }
}

#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "only the low bits count")]
fn slot_of(nanos: u64) -> usize {
    nanos as usize % SLOTS
}

impl<E: Copy> Calendar<E> {
    pub fn today(&self) -> u64 {
        self.today
    }

    #[inline(always)]
    pub fn push(&mut self, at: Picos, event: E) {
        let (id, nanos) = (self.events.insert((at, event)), at.div_ceil(NANO).max(self.today));
        if nanos - self.today < SLOTS as u64 {
            self.append(slot_of(nanos), id);
        } else {
            self.put_off(nanos, id);
        }
    }

    #[inline(never)]
    fn put_off(&mut self, nanos: u64, id: u32) {
        self.entered += 1;
        self.far.push(Reverse((nanos, self.entered, id)));
    }

    #[inline(always)]
    fn append(&mut self, slot: usize, id: u32) {
        let (first, last) = &mut self.slots[slot];
        if *first == NONE {
            *first = id;
            self.occupied[slot / 64] |= 1 << (slot % 64);
            self.summary |= 1 << (slot / 64);
        } else {
            self.events.link(*last, id);
        }
        *last = id;
    }

    /// The first nanosecond that has an event.
    #[inline]
    pub fn next(&self) -> Option<u64> {
        if self.summary == 0 {
            return self.far.peek().map(|far| far.0.0);
        }
        let slot = slot_of(self.today);
        let (word, rest) = (slot / 64, self.occupied[slot / 64] >> (slot % 64));
        if rest != 0 {
            return Some(self.today + u64::from(rest.trailing_zeros()));
        }
        let after = u32::try_from(word + 1).unwrap_or(0);
        let word = (after + self.summary.rotate_right(after).trailing_zeros()) as usize % WORDS;
        let found = word * 64 + self.occupied[word].trailing_zeros() as usize;
        Some(self.today + ((found + SLOTS - slot) % SLOTS) as u64)
    }

    /// Goes on to a nanosecond that is no later than [`Self::next`].
    #[inline]
    pub fn move_to(&mut self, nanos: u64) {
        self.today = self.today.max(nanos);
        while let Some(&Reverse((due, _, id))) = self.far.peek()
            && due - self.today < SLOTS as u64
        {
            self.far.pop();
            self.append(slot_of(due), id);
        }
    }

    /// The next event of the nanosecond in hand.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Picos, E)> {
        let slot = slot_of(self.today);
        let id = self.slots[slot].0;
        if id == NONE {
            return None;
        }
        self.slots[slot].0 = self.events.next(id);
        if self.slots[slot].0 == NONE {
            self.occupied[slot / 64] &= !(1 << (slot % 64));
            self.summary &= !(u64::from(self.occupied[slot / 64] == 0) << (slot / 64));
        }
        Some(self.events.remove(id))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn events_come_by_nanosecond_and_then_in_the_order_of_entry() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut calendar, mut sorted) = (Calendar::default(), BTreeSet::new());
        for number in 0..50_000 {
            let reach = [3, 200, 4100, 9000][rng.random_range(0..4)] * NANO;
            let at = calendar.today() * NANO + rng.random_range(0..reach);
            calendar.push(at, number);
            sorted.insert((at.div_ceil(NANO), number, at));
            while sorted.len() > number / 1000 {
                let (nanos, number, at) = sorted.pop_first().unwrap();
                assert_eq!(calendar.next(), Some(nanos));
                calendar.move_to(nanos);
                assert_eq!(calendar.pop(), Some((at, number)));
            }
        }
    }
}
