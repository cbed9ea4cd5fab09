//! A card's QPs, CQs, SRQs or EQs, by number. Finding one takes two loads, where hashing takes
//! thirty instructions several times a packet.

use std::ops::Range;

const PAGE: u32 = 256;

type Page<T> = [Option<Box<T>>; PAGE as usize];

/// Numbers have 24 bits at most.
pub struct Numbered<T> {
    /// An empty page is given back.
    pages: Vec<Option<Box<Page<T>>>>,
    len: usize,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

#[inline(always)]
fn place(number: u32) -> (usize, usize) {
    ((number / PAGE) as usize, (number % PAGE) as usize)
}

impl<T> Numbered<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&T> {
        let (page, slot) = place(number);
        self.pages.get(page)?.as_ref()?[slot].as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let (page, slot) = place(number);
        self.pages.get_mut(page)?.as_mut()?[slot].as_deref_mut()
    }

    pub fn contains(&self, number: u32) -> bool {
        self.get(number).is_some()
    }

    pub fn insert(&mut self, number: u32, object: impl Into<Box<T>>) {
        let (page, slot) = place(number);
        if self.pages.len() <= page {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; _]));
        self.len += usize::from(page[slot].replace(object.into()).is_none());
    }

    pub fn remove(&mut self, number: u32) -> Option<Box<T>> {
        let (page, slot) = place(number);
        let page = self.pages.get_mut(page)?;
        let object = page.as_mut()?[slot].take()?;
        page.take_if(|page| page.iter().all(Option::is_none));
        self.len -= 1;
        Some(object)
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.within(0..u32::MAX)
    }

    /// The lowest number in use within a range.
    pub fn first_within(&self, numbers: Range<u32>) -> Option<u32> {
        self.within(numbers).next().map(|(number, _)| number)
    }

    fn within(&self, Range { start, end }: Range<u32>) -> impl Iterator<Item = (u32, &T)> {
        let pages = self.pages.get(place(start).0..).unwrap_or_default();
        (start / PAGE..end.div_ceil(PAGE))
            .zip(pages)
            .filter_map(|(index, page)| Some((index * PAGE..).zip(page.as_deref()?)))
            .flatten()
            .filter_map(|(number, object)| Some((number, object.as_deref()?)))
            .filter(move |(number, _)| (start..end).contains(number))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Around the edges of pages, with an empty page between.
    fn number() -> impl Strategy<Value = u32> {
        (prop::sample::select(&[2, PAGE, 4 * PAGE][..]), 0..4u32).prop_map(|(at, n)| at + n - 2)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_an_ordered_map(
            steps in prop::collection::vec((any::<bool>(), number(), number(), number()), 0..40),
        ) {
            let (mut table, mut model) = (Numbered::<u32>::default(), BTreeMap::new());
            for (insert, number, start, end) in steps {
                if insert {
                    table.insert(number, start);
                    model.insert(number, start);
                } else {
                    prop_assert_eq!(table.remove(number).map(|boxed| *boxed), model.remove(&number));
                }
                prop_assert_eq!((table.len(), table.get(end)), (model.len(), model.get(&end)));
                prop_assert!(table.iter().eq(model.iter().map(|(&number, value)| (number, value))));
                let first = (start..end).find(|number| model.contains_key(number));
                prop_assert_eq!(table.first_within(start..end), first);
            }
            prop_assert_eq!(table.get(u32::MAX), None);
            model.into_keys().for_each(|number| drop(table.remove(number)));
            prop_assert!(table.pages.iter().all(Option::is_none));
        }
    }
}
