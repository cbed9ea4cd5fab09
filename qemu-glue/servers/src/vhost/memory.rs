//! A client's memory table: one view for the queues, and one for the card.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use rustix::io::FdFlags;
use vm_memory::{GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap};

use super::error::{MAX_REGIONS, Violation};
use crate::memory::{GuestMemory, MapError, MappedFile};

pub struct Memory {
    regions: Arc<GuestMemoryMmap>,
    /// The mappings of `regions`.
    files: Vec<MappedFile>,
    pub bus: GuestMemory,
}

impl Memory {
    /// `on_loss` is called if a file fails under the card's hands.
    ///
    /// The table must be a whole new one. The crate lets a client add and remove single regions
    /// though that was not offered, and does not check their addresses for overflow.
    pub fn new(
        regions: Arc<GuestMemoryMmap>,
        earlier: Option<&Self>,
        on_loss: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Violation> {
        if regions.num_regions() > MAX_REGIONS {
            return Err(Violation::TooManyRegions);
        }
        let is_kept = |region: &GuestRegionMmap| {
            let mut known = earlier.into_iter().flat_map(|earlier| earlier.regions.iter());
            region.file_offset().is_none() || known.any(|known| known.as_ptr() == region.as_ptr())
        };
        if regions.num_regions() == 0 || regions.iter().any(is_kept) {
            return Err(Violation::SingleRegion);
        }
        let mut bus = GuestMemory::new(on_loss);
        for region in regions.iter() {
            let source = region.file_offset().ok_or(MapError::BadRange)?;
            let _ = rustix::io::fcntl_setfd(source.file(), FdFlags::CLOEXEC);
            let file = source.file().try_clone().map_err(MapError::File)?;
            bus.map(region.start_addr().0, region.len(), true, Some((file, source.start())))?;
        }
        let files = regions.iter().map(|region| MappedFile::adopt(region.get_mmap())).collect();
        Ok(Self { regions, files, bus })
    }

    /// The file of the first region, and the part of it that the region has.
    pub fn first_file(&self) -> Option<(Arc<File>, Range<u64>)> {
        let region = self.regions.iter().next()?;
        let source = region.file_offset()?;
        Some((Arc::clone(source.arc()), source.start()..source.start().checked_add(region.len())?))
    }

    /// The only way to the regions: it survives a file that is cut short meanwhile.
    pub fn with<R>(
        &self,
        work: impl FnOnce(&GuestMemoryMmap) -> Result<R, Violation>,
    ) -> Result<R, Violation> {
        MappedFile::guard(&self.files, || work(&self.regions)).or(Err(Violation::MemoryLost))?
    }
}
