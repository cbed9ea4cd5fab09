//! A request's gather or scatter list.

use std::fmt;

/// Bytes that are contiguous on a host's bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: u64,
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Segment {
    Memory(Sge),
    /// It lies in [`DataList::bytes`].
    Inline {
        start: u16,
        length: u16,
    },
}

#[derive(Default)]
pub struct DataList {
    /// The card's one copy of the WQE.
    pub bytes: Vec<u8>,
    pub(crate) segments: Vec<Segment>,
    total: u64,
}

impl Sge {
    /// What is left after `bytes`.
    pub(crate) fn skip(self, bytes: u32) -> Self {
        Self {
            address: self.address.wrapping_add(bytes.into()),
            length: self.length - bytes,
            ..self
        }
    }

    pub(crate) fn take(self, bytes: usize) -> Self {
        Self { length: u32::try_from(bytes).unwrap_or(u32::MAX), ..self }
    }
}

impl Segment {
    pub(crate) fn length(self) -> u32 {
        match self {
            Self::Memory(sge) => sge.length,
            Self::Inline { length, .. } => length.into(),
        }
    }
}

impl DataList {
    pub fn clear(&mut self) {
        self.segments.clear();
        self.total = 0;
    }

    pub fn push(&mut self, segment: Segment) {
        if self.segments.capacity() == 0 {
            // Most lists never have a second, and a card may hold a million.
            self.segments.reserve_exact(1);
        }
        self.total += u64::from(segment.length());
        self.segments.push(segment);
    }

    pub fn total(&self) -> u64 {
        self.total
    }
}

/// Each segment after a space, for traces.
impl fmt::Display for DataList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Memory(Sge { address, length, key }) => {
                write!(
                    f,
                    " DataPointer {{ length={length:#x} lkey={key:#x} address={address:#x} }}"
                )
            }
            Segment::Inline { length, .. } => write!(f, " Inline {{ length={length:#x} }}"),
        })
    }
}
