//! Hands out ranges of numbers: pages of RAM, translation entries, object numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Pool {
    name: &'static str,
    /// From each free range's start to its end.
    free: BTreeMap<u64, u64>,
}

impl Pool {
    pub fn new(name: &'static str, range: Range<u64>) -> Self {
        let free = (!range.is_empty()).then_some((range.start, range.end));
        Self { name, free: free.into_iter().collect() }
    }

    /// The start of the lowest free range of `count` numbers that is a multiple of `align`.
    pub fn take_range(&mut self, count: u64, align: u64) -> Result<u64> {
        if self.name.is_empty() {
            return Err(Error::Invalid("the driver is not loaded"));
        }
        let fits = |(&start, &end): (&u64, &u64)| {
            let first = start.checked_next_multiple_of(align)?;
            (first.checked_add(count)? <= end).then_some((start, first, end))
        };
        let (start, first, end) = self.free.iter().find_map(fits).ok_or(Error::Full(self.name))?;
        self.free.remove(&start);
        let rests = [(start, first), (first + count, end)];
        self.free.extend(rests.into_iter().filter(|(start, end)| start < end));
        Ok(first)
    }

    pub fn give_range(&mut self, mut start: u64, count: u64) {
        let end = start + count;
        if let Some((&before, &its_end)) = self.free.range(..start).next_back()
            && its_end == start
        {
            start = before;
        }
        let end = self.free.remove(&end).unwrap_or(end);
        self.free.insert(start, end);
    }

    pub fn take(&mut self) -> Result<u32> {
        u32::try_from(self.take_range(1, 1)?).map_err(|_| Error::Full(self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_given_back_join_up_again() {
        let mut pool = Pool::new("the pool", 1..17);
        assert_eq!([pool.take_range(4, 4), pool.take_range(8, 8)], [Ok(4), Ok(8)]);
        assert_eq!(pool.take_range(4, 1), Err(Error::Full("the pool")));
        pool.give_range(8, 8);
        pool.give_range(4, 4);
        assert_eq!(pool.take_range(16, 1), Ok(1));
    }
}
