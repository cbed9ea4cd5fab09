//! The gather or scatter list at the end of a WQE.

use std::fmt;
use std::ops::Range;

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;

use crate::abi::wqe::{DataPointer, END_OF_LIST, InlineHeader, UNIT};
use crate::memory::{Memory, Principal, Use};

#[derive(Clone, Copy)]
pub(crate) struct DataList<'a> {
    rest: &'a [u8],
    of_receive: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Segment<'a> {
    Inline(&'a [u8]),
    Pointer {
        lkey: u32,
        address: u64,
        length: u64,
    },
    /// Inline data that runs past the end of the WQE.
    Cut,
}

impl Segment<'_> {
    #[inline]
    pub fn len(&self) -> u64 {
        match *self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Pointer { length, .. } => length,
            Self::Cut => 0,
        }
    }
}

impl fmt::Display for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointer { lkey, address, length } => {
                write!(
                    f,
                    "DataPointer {{ length={length:#x} lkey={lkey:#x} address={address:#x} }}"
                )
            }
            _ => write!(f, "Inline {{ length={:#x} }}", self.len()),
        }
    }
}

impl<'a> DataList<'a> {
    pub(super) fn of_send(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, of_receive: false }
    }

    pub(super) fn of_receive(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, of_receive: true }
    }

    #[inline(always)]
    pub(super) fn next_segment(&mut self) -> Option<Segment<'a>> {
        let pointer = DataPointer::read(self.rest)?;
        let header = InlineHeader::read(self.rest)?;
        if header.inline() && !self.of_receive {
            let end = InlineHeader::SIZE + usize::from(header.length());
            let data = self.rest.get(InlineHeader::SIZE..end);
            self.rest = self.rest.get(end.next_multiple_of(UNIT)..).unwrap_or_default();
            return Some(data.map_or(Segment::Cut, Segment::Inline));
        }
        if self.of_receive && pointer.lkey() == END_OF_LIST {
            return None;
        }
        self.rest = &self.rest[UNIT..];
        let length = match pointer.length() {
            0 if !self.of_receive => 1 << 31,
            length => length.into(),
        };
        Some(Segment::Pointer { lkey: pointer.lkey(), address: pointer.address(), length })
    }

    #[inline]
    pub fn total(mut self) -> u64 {
        std::iter::from_fn(|| self.next_segment()).map(|segment| segment.len()).sum()
    }

    /// Calls `act` with each segment that `len` bytes from `offset` touch, how far into the
    /// segment they start, and which of the bytes they are.
    #[inline(always)]
    fn walk(
        mut self,
        mut offset: u64,
        len: usize,
        mut act: impl FnMut(Segment<'a>, u64, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let Some(segment) = self.next_segment() else {
                return Err(diagnosis!(
                    BAD_LENGTH,
                    "the WQE's buffers end {} bytes too soon",
                    len - done
                ));
            };
            if offset >= segment.len() {
                offset -= segment.len();
                continue;
            }
            let step =
                usize::try_from(segment.len() - offset).unwrap_or(usize::MAX).min(len - done);
            act(segment, std::mem::take(&mut offset), done..done + step)?;
            done += step;
        }
        Ok(())
    }

    /// Copies from the message, starting `offset` bytes in.
    #[inline(always)]
    pub fn gather(
        self,
        memory: &mut Memory,
        who: Principal,
        offset: u64,
        into: &mut [u8],
    ) -> Result<()> {
        self.walk(
            offset,
            into.len(),
            #[inline(always)]
            |segment, skip, piece| match segment {
                Segment::Pointer { lkey, address, length } => {
                    // The whole rest of the entry is checked, so that a bad one sends nothing.
                    let place = memory.resolve(
                        lkey,
                        address.wrapping_add(skip),
                        length - skip,
                        Use::Gather,
                        who,
                    )?;
                    memory.read(place, &mut into[piece])
                }
                Segment::Inline(bytes) => {
                    let from = &bytes[usize::try_from(skip).unwrap_or(0)..][..piece.len()];
                    into[piece].copy_from_slice(from);
                    Ok(())
                }
                Segment::Cut => Ok(()),
            },
        )
    }

    /// Copies into the buffers, starting `offset` bytes in.
    #[inline(always)]
    pub fn scatter(
        self,
        memory: &mut Memory,
        who: Principal,
        offset: u64,
        from: &[u8],
    ) -> Result<()> {
        self.walk(
            offset,
            from.len(),
            #[inline(always)]
            |segment, skip, piece| match segment {
                Segment::Pointer { lkey, address, .. } => {
                    let len = piece.len() as u64;
                    let place =
                        memory.resolve(lkey, address.wrapping_add(skip), len, Use::Scatter, who)?;
                    memory.write(place, &from[piece])
                }
                _ => Err(diagnosis!(MALFORMED_WQE, "inline data cannot be scattered to")),
            },
        )
    }
}
