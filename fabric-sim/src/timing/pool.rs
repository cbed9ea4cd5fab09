//! Numbered places that can be chained, and are used again, so that steady traffic allocates nothing.

use std::ops::{Index, IndexMut};

/// The number of no place.
pub(crate) const NONE: u32 = u32::MAX;

struct Place<T> {
    value: T,
    next: u32,
}

pub(crate) struct Pool<T> {
    places: Vec<Place<T>>,
    /// The place that was freed last, which is the likeliest to be in the cache.
    free: u32,
    len: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { places: Vec::new(), free: NONE, len: 0 }
    }
}

impl<T: Copy> Pool<T> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u32 {
        self.len += 1;
        let (id, new) = (self.free, Place { value, next: NONE });
        match self.places.get_mut(id as usize) {
            Some(place) => self.free = std::mem::replace(place, new).next,
            None => return self.grow(new),
        }
        id
    }

    #[cold]
    fn grow(&mut self, place: Place<T>) -> u32 {
        self.places.push(place);
        u32::try_from(self.places.len() - 1).expect("buffers and flows are bounded")
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> T {
        self.len -= 1;
        let place = &mut self.places[id as usize];
        place.next = std::mem::replace(&mut self.free, id);
        place.value
    }

    /// The place that follows in a chain.
    #[inline(always)]
    pub fn next(&self, id: u32) -> u32 {
        self.places[id as usize].next
    }

    #[inline(always)]
    pub fn link(&mut self, id: u32, next: u32) {
        self.places[id as usize].next = next;
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        &self.places[id as usize].value
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.places[id as usize].value
    }
}
