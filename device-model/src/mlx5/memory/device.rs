//! Device memory: blocks that processes map from the BAR, and that keys can cover.

use std::collections::BTreeMap;
use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{diagnosis, ensure, fail};

use crate::Profile;
use crate::connectx::Status;
use crate::mlx5::abi::command::DeviceRange;
use crate::mlx5::abi::register::bar;
use crate::refusal::Refusal;

/// By their offsets in the BAR.
#[derive(Default)]
pub(crate) struct DeviceMemory(BTreeMap<u64, Box<[u8]>>);

impl DeviceMemory {
    pub const CAPACITY: u32 = 128 << 10;
    pub const LOG_UNIT: u8 = 6;

    /// The part of the BAR that it takes from the UARs.
    #[inline]
    pub fn window(profile: &Profile) -> Range<u64> {
        let end = crate::mlx5::bars(profile).bar0;
        end - if profile.features.device_memory { bar::DEVICE_MEMORY_SPAN } else { 0 }..end
    }

    /// Makes a block at the start of a range that the driver has chosen.
    pub fn allocate(&mut self, range: DeviceRange, profile: &Profile) -> Result<(), Refusal> {
        let (start, length, window) = (range.start(), range.length(), Self::window(profile));
        let end = start.saturating_add(range.span().into());
        ensure!(
            window.start <= start
                && end <= window.end
                && (1..=range.span()).contains(&length)
                && (start | u64::from(length)).trailing_zeros() >= Self::LOG_UNIT.into(),
            BAD_PARAMETER,
            "device memory is given out in units of 64 bytes within {window:#x?}, not as {length} of {start:#x}..{end:#x}"
        );
        let last = self.0.range(..end).next_back();
        if last.is_some_and(|(at, block)| at + block.len() as u64 > start) {
            fail!(
                Status::NO_RESOURCES,
                BAD_OBJECT,
                "device memory at {start:#x} is already in use"
            );
        }
        let left = Self::CAPACITY as usize - self.0.values().map(|it| it.len()).sum::<usize>();
        ensure!(
            length as usize <= left,
            LIMIT_EXCEEDED,
            "{length} bytes of device memory are wanted, and {left} are free"
        );
        self.0.insert(start, vec![0; length as usize].into());
        Ok(())
    }

    pub fn free(&mut self, start: u64) -> Option<()> {
        self.0.remove(&start).map(drop)
    }

    pub fn read(&self, at: u64, into: &mut [u8]) -> Result<()> {
        let block = self.0.range(..=at).next_back();
        let part = block.and_then(|(&start, block)| block.get(within(start, at, into.len())?));
        into.copy_from_slice(part.ok_or_else(|| outside(at, into.len()))?);
        Ok(())
    }

    pub fn write(&mut self, at: u64, from: &[u8]) -> Result<()> {
        let block = self.0.range_mut(..=at).next_back();
        let part = block.and_then(|(&start, block)| block.get_mut(within(start, at, from.len())?));
        part.ok_or_else(|| outside(at, from.len()))?.copy_from_slice(from);
        Ok(())
    }
}

fn within(start: u64, at: u64, len: usize) -> Option<Range<usize>> {
    let first = usize::try_from(at - start).ok()?;
    Some(first..first.checked_add(len)?)
}

fn outside(at: u64, len: usize) -> Box<ib_protocol::Diagnosis> {
    diagnosis!(OUT_OF_BOUNDS, "{len} bytes at BAR + {at:#x} are not in a block of device memory")
}
