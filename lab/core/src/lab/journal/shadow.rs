//! The hosts' memory, as the cards have last seen it.
//!
//! A recording and its replay make the same accesses, so their shadows hold the same pages with the
//! same bytes. The journal then needs only the reads that found something else. How pages are
//! chosen and dropped is thus part of the stored format.

use std::ops::Range;

use rustc_hash::FxHashMap;

const PAGE: usize = 4096;
/// 128 MiB, for all cards together.
const MAX_PAGES: usize = 32_768;
/// What the card has seen is tracked in dwords, 64 to a word.
const DWORD: usize = 4;

/// A card's index, and the number of a page of its host.
type Key = (u32, u64);

#[repr(C, align(64))]
pub(super) struct Page {
    pub bytes: [u8; PAGE],
    seen: [u64; PAGE / DWORD / 64],
}

impl Page {
    const BLANK: Self = Self { bytes: [0; PAGE], seen: [0; _] };

    /// Says that these bytes are the host's, and not the zeros that a page starts with.
    pub fn mark_seen(&mut self, place: &Range<usize>) {
        if place.len() == PAGE {
            self.seen.fill(u64::MAX);
        } else {
            dwords(place).for_each(|dword| self.seen[dword / 64] |= 1 << (dword % 64));
        }
    }
}

fn dwords(place: &Range<usize>) -> Range<usize> {
    place.start / DWORD..place.end.div_ceil(DWORD)
}

/// The part of an access that lies in one page.
pub(super) struct Piece {
    pub address: u64,
    pub in_page: Range<usize>,
    pub in_access: Range<usize>,
}

pub(super) fn pieces(at: u64, len: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (address, start) = (at.wrapping_add(done as u64), done);
        let offset = usize::try_from(address % PAGE as u64).unwrap_or(0);
        let size = (PAGE - offset).min(len - done);
        done += size;
        (size > 0).then_some(Piece {
            address,
            in_page: offset..offset + size,
            in_access: start..done,
        })
    })
}

struct Slot {
    key: Key,
    is_recent: bool,
    page: Box<Page>,
}

#[derive(Default)]
pub(super) struct Shadow {
    slots: Vec<Slot>,
    places: FxHashMap<Key, usize>,
    /// The place of the page that was used last.
    last: usize,
    /// The next page to be considered for dropping.
    hand: usize,
}

impl Shadow {
    /// The page that holds an address. One that is new holds zeros.
    #[inline]
    pub fn page(&mut self, card: u32, address: u64) -> &mut Page {
        let key = (card, address / PAGE as u64);
        // A buffer's pages come again in the same order, and its data has pushed the map out of
        // the processor's caches.
        let near = [self.last, self.last + 1];
        let near = near.into_iter().find(|&at| self.slots.get(at).is_some_and(|it| it.key == key));
        let Some(place) = near.or_else(|| self.places.get(&key).copied()) else {
            return self.add(key);
        };
        self.last = place;
        let slot = &mut self.slots[place];
        slot.is_recent = true;
        &mut slot.page
    }

    /// When full, it drops the next page that has not been used again since the hand last passed.
    #[inline(never)]
    fn add(&mut self, key: Key) -> &mut Page {
        let mut place = self.slots.len();
        if place < MAX_PAGES {
            self.slots.push(Slot { key, is_recent: false, page: Box::new(Page::BLANK) });
        } else {
            while std::mem::take(&mut self.slots[self.hand].is_recent) {
                self.hand = (self.hand + 1) % MAX_PAGES;
            }
            (place, self.hand) = (self.hand, (self.hand + 1) % MAX_PAGES);
            let slot = &mut self.slots[place];
            self.places.remove(&slot.key);
            (slot.key, *slot.page) = (key, Page::BLANK);
        }
        self.places.insert(key, place);
        self.last = place;
        &mut self.slots[place].page
    }

    /// The bytes of a piece, if the card has seen them all. It changes nothing.
    pub fn peek(&self, card: u32, piece: &Piece) -> Option<&[u8]> {
        let page = &self.slots[*self.places.get(&(card, piece.address / PAGE as u64))?].page;
        let is_seen = dwords(&piece.in_page).all(|at| page.seen[at / 64] >> (at % 64) & 1 == 1);
        is_seen.then(|| &page.bytes[piece.in_page.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_pages_is_bounded_and_spares_a_ring_in_use() {
        let (mut shadow, at) = (Shadow::default(), |page: usize| (page * PAGE) as u64);
        shadow.page(0, at(0)).bytes[0] = 7;
        shadow.page(0, at(1)).bytes[0] = 7;
        for page in 2..MAX_PAGES + 100 {
            shadow.page(1, at(page));
            assert_eq!(shadow.page(0, at(0)).bytes[0], 7);
        }
        assert_eq!((shadow.slots.len(), shadow.places.len()), (MAX_PAGES, MAX_PAGES));
        assert_eq!(shadow.page(0, at(1)).bytes[0], 0);
    }

    #[test]
    fn only_what_was_seen_can_be_looked_at() {
        let mut shadow = Shadow::default();
        shadow.page(0, 0x1000).mark_seen(&(8..16));
        let peek = |card, at, len| shadow.peek(card, &pieces(at, len).next().unwrap()).is_some();
        assert!(peek(0, 0x1008, 8));
        assert!(!peek(0, 0x1008, 9) && !peek(0, 0x1004, 8) && !peek(1, 0x1008, 8));
    }
}
