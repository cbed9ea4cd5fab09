//! A guest's bus addresses, as its virtual machine maps and unmaps them.
//!
//! Under a virtual IOMMU there are tens of thousands of small, short-lived windows. So each file is
//! mapped into hcasim once, and a window is only an entry in a tree.

mod mapped_file;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use lab_core::{BusAddr, Dma, DmaError, Taker};
use rustix::io::Errno;

pub use self::mapped_file::{Lost, MappedFile};

/// Four times the default of Linux's VFIO and of the protocol.
const MAX_WINDOWS: usize = 1 << 18;
const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: u64 = 4 << 40;

/// Why memory was not mapped.
#[derive(Debug, thiserror::Error)]
pub enum MapError {
    #[error("the range is empty or runs past the end of the address space")]
    BadRange,
    #[error("it overlaps an earlier mapping")]
    Overlap,
    #[error("it runs past the end of its file, which has {0:#x} bytes")]
    PastEnd(u64),
    #[error("a guest can have {MAX_WINDOWS} mappings, of {MAX_FILES} files and 4 TiB in all")]
    TooMuch,
    #[error("{0}")]
    File(#[from] io::Error),
}

impl MapError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Overlap => Errno::EXIST,
            Self::TooMuch => Errno::NOSPC,
            Self::BadRange | Self::PastEnd(_) | Self::File(_) => Errno::INVAL,
        }
    }
}

/// A file's device and inode numbers.
pub type FileId = (u64, u64);

#[derive(Clone, Debug, Default)]
struct Window {
    bus: Range<u64>,
    writable: bool,
    /// `None` for memory that came with no descriptor.
    file: Option<Arc<MappedFile>>,
    file_offset: u64,
}

impl Window {
    /// The file and offset of `at`, which is inside the window.
    #[inline]
    fn locate(&self, at: u64, for_write: bool) -> Result<(&MappedFile, usize), DmaError> {
        if for_write && !self.writable {
            return Err(DmaError::ReadOnly);
        }
        let offset = usize::try_from(self.file_offset + (at - self.bus.start));
        Ok((self.file.as_ref().ok_or(DmaError::NotShared)?, offset.or(Err(DmaError::Unmapped))?))
    }
}

struct Shared {
    /// By first address.
    windows: Mutex<BTreeMap<u64, Window>>,
    /// Counts unmappings, so that the card can trust its recent windows without the lock.
    generation: AtomicU64,
    lost: AtomicBool,
    on_loss: Box<dyn Fn() + Send + Sync>,
}

impl Shared {
    fn windows(&self) -> MutexGuard<'_, BTreeMap<u64, Window>> {
        self.windows.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The side of a guest's memory that its virtual machine changes.
pub struct GuestMemory {
    shared: Arc<Shared>,
    files: Vec<(FileId, Weak<MappedFile>)>,
}

impl GuestMemory {
    /// Memory with nothing mapped. `on_loss` is called if a file fails under the card's hands.
    pub fn new(on_loss: impl Fn() + Send + Sync + 'static) -> Self {
        let shared = Shared {
            windows: Mutex::default(),
            generation: AtomicU64::new(0),
            lost: AtomicBool::new(false),
            on_loss: Box::new(on_loss),
        };
        Self { shared: Arc::new(shared), files: Vec::new() }
    }

    /// The card's side.
    pub fn dma(&self) -> Box<dyn Dma> {
        Box::new(CardSide { shared: Arc::clone(&self.shared), recent: RefCell::default() })
    }

    pub fn is_lost(&self) -> bool {
        self.shared.lost.load(Ordering::Relaxed)
    }

    /// The files in use.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.files.iter().filter(|(_, file)| file.strong_count() > 0).map(|(id, _)| *id)
    }

    /// Whether there is writable memory, and none of it came with a descriptor.
    pub fn has_only_private_ram(&self) -> bool {
        let windows = self.shared.windows();
        let mut ram = windows.values().filter(|window| window.writable).peekable();
        ram.peek().is_some() && ram.all(|window| window.file.is_none())
    }

    /// Maps `size` bytes at `address`, to a file and offset if the client sent one.
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        writable: bool,
        source: Option<(File, u64)>,
    ) -> Result<(), MapError> {
        let end = address.checked_add(size).filter(|_| size > 0).ok_or(MapError::BadRange)?;
        {
            let windows = self.shared.windows();
            if windows.range(..end).next_back().is_some_and(|(_, last)| last.bus.end > address) {
                return Err(MapError::Overlap);
            } else if windows.len() >= MAX_WINDOWS {
                return Err(MapError::TooMuch);
            }
        }
        let (file, file_offset) = match source {
            Some((file, offset)) => {
                let needed = offset.checked_add(size).ok_or(MapError::BadRange)?;
                (Some(self.map_file(file, needed, writable)?), offset)
            }
            None => (None, 0),
        };
        let window = Window { bus: address..end, writable, file, file_offset };
        self.shared.windows().insert(address, window);
        Ok(())
    }

    fn map_file(
        &mut self,
        file: File,
        needed: u64,
        writable: bool,
    ) -> Result<Arc<MappedFile>, MapError> {
        let metadata = file.metadata()?;
        if needed > metadata.len() {
            return Err(MapError::PastEnd(metadata.len()));
        }
        let id = (metadata.dev(), metadata.ino());
        self.files.retain(|(_, mapped)| mapped.strong_count() > 0);
        let mut total = metadata.len();
        for (other, mapped) in &self.files {
            let Some(mapped) = mapped.upgrade() else { continue };
            if *other == id && needed <= mapped.len() as u64 && (mapped.is_writable() || !writable)
            {
                return Ok(mapped);
            }
            total = total.saturating_add(mapped.len() as u64);
        }
        if self.files.len() >= MAX_FILES || total > MAX_FILE_BYTES {
            return Err(MapError::TooMuch);
        }
        let len = usize::try_from(metadata.len()).or(Err(MapError::TooMuch))?;
        let mapped = Arc::new(MappedFile::new(file, len, writable)?);
        self.files.push((id, Arc::downgrade(&mapped)));
        Ok(mapped)
    }

    /// Unmaps whatever lies in `range`, cutting windows that reach out of it.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), MapError> {
        let mut windows = self.shared.windows();
        self.shared.generation.fetch_add(1, Ordering::Release);
        while let Some((&start, window)) = windows.range(..range.end).next_back()
            && window.bus.end > range.start
            && !range.is_empty()
        {
            let window = window.clone();
            if start < range.start && window.bus.end > range.end && windows.len() >= MAX_WINDOWS {
                return Err(MapError::TooMuch);
            }
            windows.remove(&start);
            if window.bus.end > range.end {
                let file_offset = window.file_offset + (range.end - start);
                let above =
                    Window { bus: range.end..window.bus.end, file_offset, ..window.clone() };
                windows.insert(range.end, above);
            }
            if start < range.start {
                windows.insert(start, Window { bus: start..range.start, ..window });
            }
        }
        Ok(())
    }
}

/// The windows used last. Two cover a guest's RAM below and above 4 GiB.
#[derive(Default)]
struct Recent {
    generation: u64,
    windows: [Window; 2],
}

struct CardSide {
    shared: Arc<Shared>,
    recent: RefCell<Recent>,
}

impl CardSide {
    /// Calls `copy` with the file, the offset in it and the part of the transfer, for each window.
    #[inline]
    fn transfer(
        &self,
        at: BusAddr,
        len: usize,
        for_write: bool,
        mut copy: impl FnMut(&MappedFile, usize, Range<usize>) -> Result<(), Lost>,
    ) -> Result<(), DmaError> {
        let mut recent = self.recent.borrow_mut();
        let generation = self.shared.generation.load(Ordering::Acquire);
        if recent.generation != generation {
            *recent = Recent { generation, ..Recent::default() };
        }
        let (mut at, mut done) = (at.0, 0);
        while done < len {
            let window = match recent.windows.iter().position(|window| window.bus.contains(&at)) {
                Some(index) => &recent.windows[index],
                None => self.look_up(at, &mut recent)?,
            };
            let (file, offset) = window.locate(at, for_write)?;
            let piece = usize::try_from(window.bus.end - at).unwrap_or(usize::MAX).min(len - done);
            copy(file, offset, done..done + piece).map_err(|Lost| self.lose())?;
            at += piece as u64;
            done += piece;
        }
        Ok(())
    }

    fn look_up<'a>(&self, at: u64, recent: &'a mut Recent) -> Result<&'a Window, DmaError> {
        let windows = self.shared.windows();
        let below = windows.range(..=at).next_back().map(|(_, window)| window);
        let found = below.filter(|window| window.bus.contains(&at)).ok_or(DmaError::Unmapped)?;
        recent.windows.swap(0, 1);
        recent.windows[0] = found.clone();
        Ok(&recent.windows[0])
    }

    #[cold]
    fn lose(&self) -> DmaError {
        if !self.shared.lost.swap(true, Ordering::Relaxed) {
            (self.shared.on_loss)();
        }
        DmaError::Unmapped
    }
}

impl Dma for CardSide {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        self.transfer(at, into.len(), false, |file, offset, part| {
            file.read(offset, &mut into[part])
        })
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.transfer(at, from.len(), true, |file, offset, part| file.write(offset, &from[part]))
    }

    fn write_entry(&mut self, at: BusAddr, entry: &[u8]) -> Result<(), DmaError> {
        self.write(at, entry)
    }

    fn lend(&self, at: BusAddr, len: usize, take: &mut Taker<'_>) -> Result<(), DmaError> {
        let mut taken = Ok(());
        self.transfer(at, len, false, |file, offset, part| {
            file.lend(offset, part.len(), |bytes| taken = taken.and_then(|()| take(bytes)))
        })?;
        taken
    }
}

#[cfg(test)]
mod tests;
