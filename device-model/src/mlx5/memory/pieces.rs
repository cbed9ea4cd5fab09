//! The list of an indirect key: pieces of other keys.

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Result;
use transport::Sge;

use crate::mlx5::abi::wqe::{Piece, Repeat, StridedPiece};

#[derive(Default)]
pub(super) struct Pieces {
    /// Each with the offset at which it ends, in the key or in one round of a repeated list.
    entries: Vec<(u64, Piece)>,
}

impl Pieces {
    pub const ENTRY_BYTES: usize = size_of::<(u64, Piece)>();

    pub fn write(&mut self, first: usize, list: &[[u8; 16]]) {
        self.entries.resize(self.entries.len().max(first + list.len()), Default::default());
        self.entries[first..].iter_mut().zip(list).for_each(|(entry, &new)| entry.1 = Piece(new));
    }

    /// Works the ends out, for pieces that each have a length of their own.
    pub fn measure(&mut self) {
        let (repeats, mut reach) = (self.repeat().is_some(), 0);
        for (end, piece) in &mut self.entries[usize::from(repeats)..] {
            let length =
                if repeats { StridedPiece(piece.0).length().into() } else { piece.length() };
            reach += u64::from(length);
            *end = reach;
        }
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.entries.iter().flat_map(|(_, piece)| piece.0)
    }

    fn repeat(&self) -> Option<Repeat> {
        Some(Repeat(self.entries.first()?.1.0)).filter(|it| it.mark() == Repeat::MARK)
    }

    /// The rest of the piece that holds the byte at an offset. With a `log_size`, all pieces have it.
    pub fn at(&self, offset: u64, log_size: Option<u8>) -> Result<Sge> {
        let found = match (log_size, self.repeat()) {
            (Some(log_size), _) => self.fixed(offset, log_size),
            (None, Some(repeat)) => self.repeated(offset, repeat),
            (None, None) => find(&self.entries, offset).map(|(piece, rest)| Sge {
                address: piece.address().wrapping_add((piece.length() - rest).into()),
                length: rest,
                key: piece.key(),
            }),
        };
        found.ok_or_else(|| {
            diagnosis!(OUT_OF_BOUNDS, "the pieces of an indirect key end before its byte {offset}")
        })
    }

    fn fixed(&self, offset: u64, log_size: u8) -> Option<Sge> {
        let (_, piece) = self.entries.get(usize::try_from(offset >> log_size).ok()?)?;
        let into = offset & !(u64::MAX << log_size);
        let length = u32::try_from((1 << log_size) - into).unwrap_or(u32::MAX);
        Some(Sge { address: piece.address().wrapping_add(into), length, key: piece.key() })
    }

    fn repeated(&self, offset: u64, repeat: Repeat) -> Option<Sge> {
        let entries = self.entries.get(1..=repeat.pieces().into())?;
        let cycle = entries.last()?.0;
        let round = offset.checked_div(cycle).filter(|&round| round < repeat.rounds().into())?;
        let (piece, rest) = find(entries, offset % cycle)?;
        let piece = StridedPiece(piece.0);
        let into = round * u64::from(piece.stride()) + u64::from(u32::from(piece.length()) - rest);
        Some(Sge { address: piece.address().wrapping_add(into), length: rest, key: piece.key() })
    }
}

/// The piece that holds a byte, and how much of it is left from there.
fn find(entries: &[(u64, Piece)], offset: u64) -> Option<(Piece, u32)> {
    let &(end, piece) = entries.get(entries.partition_point(|it| it.0 <= offset))?;
    Some((piece, u32::try_from(end - offset).ok()?))
}
