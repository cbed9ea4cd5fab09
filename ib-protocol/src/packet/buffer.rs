//! Packet storage, recycled so that steady traffic allocates nothing.

use std::cell::RefCell;

use super::Packet;
use crate::layout::Layout;

/// More than are in flight in a busy lab; about 17 MB.
const MAX_SPARES: usize = 4096;

struct Storage {
    len: usize,
    sealed: bool,
    bytes: [u8; Packet::MAX_LEN],
}

thread_local! {
    #[allow(clippy::vec_box, reason = "a packet moves as one pointer")]
    static SPARES: RefCell<Vec<Box<Storage>>> = const { RefCell::new(Vec::new()) };
}

/// `None` only while it is being dropped.
pub(super) struct Buffer(Option<Box<Storage>>);

impl Buffer {
    #[inline(always)]
    pub fn new() -> Self {
        let mut storage = SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(allocate);
        storage.len = 0;
        storage.sealed = false;
        Self(Some(storage))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |storage| storage.len)
    }

    /// The header at `at`, unchecked: past the packet's end it is an older packet's data.
    #[inline(always)]
    pub fn header<H: Layout>(&self, at: usize) -> H {
        self.0.as_ref().and_then(|storage| H::read(&storage.bytes[at..])).unwrap_or_default()
    }

    #[inline(always)]
    pub fn set_header<H: Layout>(&mut self, at: usize, header: H) {
        if let Some(storage) = &mut self.0 {
            storage.bytes[at..][..H::SIZE].copy_from_slice(header.as_bytes());
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |storage| &storage.bytes[..storage.len])
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], |storage| &mut storage.bytes[..storage.len])
    }

    /// Grows by `len` bytes, which hold an older packet's data until the caller fills them.
    #[inline(always)]
    pub fn append(&mut self, len: usize) -> Option<&mut [u8]> {
        let storage = self.0.as_mut()?;
        let added = storage.bytes[storage.len..].get_mut(..len)?;
        storage.len += len;
        Some(added)
    }

    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.0.as_ref().is_some_and(|storage| storage.sealed)
    }

    pub fn set_sealed(&mut self) {
        if let Some(storage) = &mut self.0 {
            storage.sealed = true;
        }
    }
}

#[cold]
fn allocate() -> Box<Storage> {
    Box::new(Storage { len: 0, sealed: false, bytes: [0; Packet::MAX_LEN] })
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        if let Some(bytes) = copy.append(self.bytes().len()) {
            bytes.copy_from_slice(self.bytes());
        }
        if self.is_sealed() {
            copy.set_sealed();
        }
        copy
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let storage = self.0.take();
        // This fails only while the thread exits, and then the storage is simply freed.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if let Some(storage) = storage
                && spares.len() < MAX_SPARES
            {
                spares.push(storage);
            }
        });
    }
}
