//! ICM: the address space of the card's tables, which the driver backs with its own pages.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, diagnosis, ensure};

use super::BusAddr;

/// Enough for 4 GiB of ICM in single pages; Linux maps a few hundred pieces.
const MAX_EXTENTS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IcmAddr(pub u64);

impl IcmAddr {
    /// The size of the address space.
    pub const LIMIT: u64 = 1 << 52;

    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl fmt::Display for IcmAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Copy, Default)]
struct Extent {
    start: u64,
    end: u64,
    bus: BusAddr,
}

#[derive(Default)]
pub(crate) struct Icm {
    by_start: BTreeMap<u64, Extent>,
    /// Traffic reads one chunk of MTTs over and over.
    last_used: Cell<Extent>,
}

impl Icm {
    pub fn map(&mut self, start: IcmAddr, len: u64, bus: BusAddr) -> Result<()> {
        let end = start.plus(len).0;
        if self.by_start.range(..end).next_back().is_some_and(|(_, below)| below.end > start.0) {
            bail!(BAD_PARAMETER, "ICM {start}..{end:#x} is already mapped");
        }
        self.admit_another()?;
        self.by_start.insert(start.0, Extent { start: start.0, end, bus });
        Ok(())
    }

    fn admit_another(&self) -> Result<()> {
        ensure!(
            self.by_start.len() < MAX_EXTENTS,
            LIMIT_EXCEEDED,
            "ICM is already in {MAX_EXTENTS} pieces"
        );
        Ok(())
    }

    /// Unmaps whatever is mapped in the range, as drivers round their unmaps up.
    pub fn unmap(&mut self, start: IcmAddr, len: u64) -> Result<()> {
        let (start, end) = (start.0, start.plus(len).0);
        self.last_used.take();
        while let Some((_, &extent)) = self.by_start.range(..end).next_back()
            && extent.end > start
            && start < end
        {
            // A hole makes two pieces of one.
            if extent.start < start && extent.end > end {
                self.admit_another()?;
            }
            self.by_start.remove(&extent.start);
            if extent.end > end {
                let bus = extent.bus.plus(end - extent.start);
                self.by_start.insert(end, Extent { start: end, end: extent.end, bus });
            }
            if extent.start < start {
                self.by_start.insert(extent.start, Extent { end: start, ..extent });
            }
        }
        Ok(())
    }

    /// Where `len` bytes from `at` are on the bus, if the extent last used holds them all.
    #[inline(always)]
    pub fn in_last_used(&self, at: IcmAddr, len: usize) -> Option<BusAddr> {
        let Extent { start, end, bus } = self.last_used.get();
        (start <= at.0 && at.0 < end && len as u64 <= end - at.0).then(|| bus.plus(at.0 - start))
    }

    fn extent_of(&self, at: IcmAddr) -> Result<Extent> {
        let holds = |extent: &Extent| (extent.start..extent.end).contains(&at.0);
        if !holds(&self.last_used.get()) {
            let below = self.by_start.range(..=at.0).next_back().map(|(_, &extent)| extent);
            let found = below.filter(holds);
            self.last_used.set(
                found.ok_or_else(|| diagnosis!(UNMAPPED_ICM, "ICM address {at} is not mapped"))?,
            );
        }
        Ok(self.last_used.get())
    }

    /// Calls `act` with each run of `len` bytes from `at` that is contiguous on the bus.
    pub fn for_each_piece(
        &self,
        at: IcmAddr,
        len: usize,
        mut act: impl FnMut(BusAddr, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let here = at.plus(done as u64);
            let extent = self.extent_of(here)?;
            let step = usize::try_from(extent.end - here.0).unwrap_or(usize::MAX).min(len - done);
            act(extent.bus.plus(here.0 - extent.start), done..done + step)?;
            done += step;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::mlx4::abi::PAGE;

    #[test]
    fn holes_cannot_make_pieces_without_end() {
        let mut icm = Icm::default();
        icm.map(IcmAddr(0), 1 << 40, BusAddr(0)).unwrap();
        let mut punch = |hole: u64| icm.unmap(IcmAddr((2 * hole + 1) * PAGE), PAGE);
        let refused = (0..2 * MAX_EXTENTS as u64).position(|hole| punch(hole).is_err());
        assert_eq!(refused, Some(MAX_EXTENTS - 1));
        icm.unmap(IcmAddr(0), 1 << 40).unwrap();
        assert!(icm.by_start.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_a_table_of_single_pages(
            steps in prop::collection::vec((any::<bool>(), 0..48u64, 0..16u64, 0..1000u64), 0..40),
        ) {
            let (mut icm, mut model) = (Icm::default(), BTreeMap::new());
            for (map, first, count, bus) in steps {
                let (start, pages) = (IcmAddr(first * PAGE), first..first + count);
                if map && count > 0 {
                    let free = !pages.clone().any(|page| model.contains_key(&page));
                    prop_assert_eq!(icm.map(start, count * PAGE, BusAddr(bus * PAGE)).is_ok(), free);
                    model.extend(pages.zip(bus..).filter(|_| free));
                } else {
                    icm.unmap(start, count * PAGE).unwrap();
                    model.retain(|page, _| !pages.contains(page));
                }
                for page in 0..64 {
                    let mut found = None;
                    let _ = icm.for_each_piece(IcmAddr(page * PAGE + 8), 8, |bus, _| {
                        found = Some(bus.0);
                        Ok(())
                    });
                    prop_assert_eq!(found, model.get(&page).map(|bus| bus * PAGE + 8));
                }
            }
        }
    }
}
