//! Packet storage, recycled so that steady traffic allocates nothing.

use std::cell::RefCell;

use crate::ethernet::Frame;
use crate::layout::Layout;

/// More than are in flight in a busy lab; about 40 MB.
const MAX_SPARES: usize = 4096;

const ROOM: usize = Frame::MAX_LEN + Frame::FCS_LEN;

struct Storage {
    len: usize,
    sealed: bool,
    form: Form,
    bytes: [u8; ROOM],
}

/// What the bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    InfiniBand,
    /// Any frame, with whatever ICRC its maker gave it.
    Frame,
    /// A frame with a card's RoCE packet, which gets its ICRC when it is sealed.
    Roce,
}

thread_local! {
    #[allow(clippy::vec_box, reason = "a packet moves as one pointer")]
    static SPARES: RefCell<Vec<Box<Storage>>> = const { RefCell::new(Vec::new()) };
}

/// `None` only while it is being dropped.
pub(super) struct Buffer(Option<Box<Storage>>);

impl Buffer {
    #[inline(always)]
    pub fn new(form: Form) -> Self {
        let mut storage = SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(allocate);
        (storage.len, storage.sealed, storage.form) = (0, false, form);
        Self(Some(storage))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |storage| storage.len)
    }

    #[inline(always)]
    pub fn form(&self) -> Form {
        self.0.as_ref().map_or(Form::InfiniBand, |storage| storage.form)
    }

    /// A buffer that holds these, one after another. They must fit.
    pub fn of(form: Form, parts: &[&[u8]]) -> Self {
        let mut buffer = Self::new(form);
        for part in parts {
            buffer.append(part.len()).expect("a packet's parts fit").copy_from_slice(part);
        }
        buffer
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
    Box::new(Storage { len: 0, sealed: false, form: Form::InfiniBand, bytes: [0; ROOM] })
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        let mut copy = Self::of(self.form(), &[self.bytes()]);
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
