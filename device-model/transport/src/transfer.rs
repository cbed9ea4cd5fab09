//! Moves a message's bytes between packets and the memory that its list names.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, diagnosis};

use crate::{Access, Adapter, DataList, Extent, Segment, Sge};

/// Whose keys a list has.
pub(crate) struct Owner<'a, A: Adapter> {
    pub queues: &'a A::Queues,
    pub pd: u32,
}

/// An operand as it lies in the host's memory.
pub(crate) fn operand_bytes(card: &impl Adapter, value: u64) -> [u8; 8] {
    if card.features().big_endian_atomics { value.to_be_bytes() } else { value.to_le_bytes() }
}

impl DataList {
    /// Calls `act` with each segment that `len` bytes from `offset` touch, how far into the
    /// segment they start, and which of the bytes they are.
    #[inline(always)]
    fn walk(
        &self,
        mut offset: u32,
        len: usize,
        mut act: impl FnMut(Segment, u32, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (mut segments, mut done) = (self.segments.iter(), 0);
        while done < len {
            let Some(&segment) = segments.next() else {
                let short = len - done;
                bail!(BAD_LENGTH, "the WQE's buffers end {short} bytes too soon");
            };
            if offset >= segment.length() {
                offset -= segment.length();
                continue;
            }
            let step = ((segment.length() - offset) as usize).min(len - done);
            act(segment, std::mem::take(&mut offset), done..done + step)?;
            done += step;
        }
        Ok(())
    }

    /// Copies from the message, starting `offset` bytes in.
    #[inline(always)]
    pub(crate) fn gather<A: Adapter>(
        &self,
        card: &mut A,
        Owner { queues, pd }: Owner<'_, A>,
        offset: u32,
        into: &mut [u8],
    ) -> Result<()> {
        self.walk(
            offset,
            into.len(),
            #[inline(always)]
            |segment, skip, piece| match segment {
                // The whole rest of the entry is checked, so that a bad one sends nothing.
                Segment::Memory(sge) => {
                    let place = card.translate(queues, pd, sge.skip(skip), Access::Gather)?;
                    card.read_payload(place, &mut into[piece])
                }
                Segment::Inline { start, .. } => {
                    let from = &self.bytes[usize::from(start) + skip as usize..][..piece.len()];
                    into[piece].copy_from_slice(from);
                    Ok(())
                }
            },
        )
    }

    /// Copies into the buffers, starting `offset` bytes in.
    #[inline(always)]
    pub(crate) fn scatter<A: Adapter>(
        &self,
        card: &mut A,
        (Owner { queues, pd }, access): (Owner<'_, A>, Access),
        offset: u32,
        from: &[u8],
    ) -> Result<()> {
        self.walk(
            offset,
            from.len(),
            #[inline(always)]
            |segment, skip, piece| {
                let sge = in_memory(segment)?.skip(skip).take(piece.len());
                let place = card.translate(queues, pd, sge, access)?;
                card.write(place, &from[piece])
            },
        )
    }

    /// Appends where `len` bytes from `offset` lie on the bus, up to the first that would fail.
    pub(crate) fn extents<A: Adapter>(
        &self,
        card: &mut A,
        (Owner { queues, pd }, access): (Owner<'_, A>, Access),
        (offset, len): (u32, usize),
        out: &mut Vec<Extent>,
    ) {
        let _ = self.walk(offset, len, |segment, skip, piece| {
            let rest = in_memory(segment)?.skip(skip);
            let sge = if access == Access::Gather { rest } else { rest.take(piece.len()) };
            let place = card.translate(queues, pd, sge, access)?;
            card.extents(place, piece.len(), out)
        });
    }
}

fn in_memory(segment: Segment) -> Result<Sge> {
    match segment {
        Segment::Memory(sge) => Ok(sge),
        Segment::Inline { .. } => Err(diagnosis!(MALFORMED_WQE, "inline data has no address")),
    }
}
