//! From a key and an address to the bus.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, diagnosis, ensure};
use transport::{Access, Extent, Sge};

use super::keys::Key;
use super::{Keys, Memory, page_at};
use crate::connectx::Rights;
use crate::dma::{BusAddr, BusState};
use crate::hca::keys::{Principal, about_key, action, check_bounds, is_local};
use crate::mlx5::abi::context::{ANY_QP, KeyMode};

/// How many indirect keys may lie above the memory. It also ends a key that lists itself.
pub const MAX_DEPTH: u8 = 4;

/// A place that has passed its key's checks. The pieces of an indirect key are checked as they
/// are reached, so that a packet costs no more than its own bytes.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Physical(BusAddr),
    /// A key's index, and an offset from the start of its first page.
    Paged(u32, u64),
    /// A key's index, and an offset from its first byte.
    Indirect(u32, u64, Use),
}

#[derive(Clone, Copy)]
pub(crate) struct Use {
    purpose: Access,
    who: Principal,
    depth: u8,
}

type Visitor<'a> = dyn FnMut(BusAddr, Range<usize>) -> Result<()> + 'a;

impl Key {
    /// The rest of the piece that holds the byte at an offset.
    fn piece_at(&self, offset: u64) -> Result<Sge> {
        let Some(&(end, piece)) = self.pieces.get(self.pieces.partition_point(|it| it.0 <= offset))
        else {
            bail!(OUT_OF_BOUNDS, "the pieces of an indirect key end before its byte {offset}");
        };
        let length = u32::try_from(end - offset).unwrap_or(u32::MAX);
        let address = piece.address().wrapping_add((piece.length() - length).into());
        Ok(Sge { address, length, key: piece.key() })
    }
}

impl Use {
    /// Behind an indirect key, it is the local rights that count.
    fn deeper(self) -> Self {
        let reads = matches!(self.purpose, Access::Gather | Access::RemoteRead);
        Self {
            purpose: if reads { Access::Gather } else { Access::Scatter },
            depth: self.depth + 1,
            ..self
        }
    }
}

impl Keys {
    #[inline(always)]
    fn check(
        &self,
        Sge { address, length, key }: Sge,
        access @ Use { purpose, who, depth }: Use,
    ) -> Result<Place> {
        let key_name = match depth {
            0 if is_local(purpose) => "lkey",
            0 => "rkey",
            _ => "the underlying key",
        };
        let entry = self.valid(key, key_name)?;
        let context = &entry.context;
        who.check_pd(key, context.pd(), key_name)?;
        let qpn = context.qpn();
        ensure!(
            qpn == ANY_QP || qpn == who.qpn,
            WRONG_DOMAIN,
            "window {key:#x} is bound to QP {}",
            qpn.in_full()
        );
        ensure!(
            context.rights().intersects(Rights::needed_for(purpose)),
            ACCESS_DENIED,
            "{key_name} {key:#x} does not grant {purpose} access"
        );
        check_bounds((key, entry.extent()), address, length.into(), (key_name, action(purpose)))?;
        let offset = address.wrapping_sub(context.start());
        match context.mode() {
            KeyMode::PHYSICAL => Ok(Place::Physical(BusAddr(address))),
            KeyMode::PAGED => {
                let in_page = context.start() & !(u64::MAX << context.log_page_bytes());
                Ok(Place::Paged(key >> 8, offset.wrapping_add(in_page)))
            }
            _ => self.check_first_piece(entry, Sge { address: offset, length, key }, access),
        }
    }

    /// A window has one piece, so its whole access is checked here.
    #[inline(never)]
    fn check_first_piece(
        &self,
        entry: &Key,
        Sge { address: offset, length, key }: Sge,
        access: Use,
    ) -> Result<Place> {
        ensure!(
            access.depth < MAX_DEPTH,
            LIMIT_EXCEEDED,
            "indirect keys may nest {MAX_DEPTH} deep, and key {key:#x} lies deeper"
        );
        let piece = entry.piece_at(offset)?;
        let first =
            self.check(Sge { length: piece.length.min(length), ..piece }, access.deeper())?;
        Ok(if length <= piece.length { first } else { Place::Indirect(key >> 8, offset, access) })
    }

    fn indexed(&self, index: u32) -> Result<&Key> {
        self.by_index.get(index).ok_or_else(|| diagnosis!(BAD_KEY, "key {:#x} is gone", index << 8))
    }

    /// Calls `visit` with each run of the `bytes` of a transfer that is contiguous on the bus.
    #[inline(always)]
    fn walk(
        &self,
        place: Place,
        bytes: Range<usize>,
        mut visit: impl FnMut(BusAddr, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (key, mut offset) = match place {
            Place::Physical(start) => return visit(start, bytes),
            Place::Paged(index, offset) => (self.indexed(index)?, offset),
            Place::Indirect(index, offset, access) => {
                return self.walk_pieces((self.indexed(index)?, offset, access), bytes, &mut visit);
            }
        };
        let (log_page, mut done) = (key.context.log_page_bytes(), bytes.start);
        while done < bytes.end {
            let in_page = offset & !(u64::MAX << log_page);
            let room = usize::try_from((1 << log_page) - in_page).unwrap_or(usize::MAX);
            let step = room.min(bytes.end - done);
            visit(page_at(&key.pages, offset >> log_page)?.plus(in_page), done..done + step)?;
            (offset, done) = (offset.wrapping_add(step as u64), done + step);
        }
        Ok(())
    }

    #[inline(never)]
    fn walk_pieces(
        &self,
        (key, mut offset, access): (&Key, u64, Use),
        mut bytes: Range<usize>,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            let piece = key.piece_at(offset)?;
            let length = piece.length.min(u32::try_from(bytes.len()).unwrap_or(u32::MAX));
            let end = bytes.start + length as usize;
            self.walk(
                self.check(Sge { length, ..piece }, access.deeper())?,
                bytes.start..end,
                &mut *visit,
            )?;
            (offset, bytes.start) = (offset + u64::from(length), end);
        }
        Ok(())
    }
}

impl Memory {
    /// Checks that its key lets `who` use all of `sge`, and finds its first byte.
    #[inline(always)]
    pub(in crate::mlx5) fn resolve(
        &self,
        sge: Sge,
        purpose: Access,
        who: Principal,
        reserved_lkey: u32,
    ) -> Result<Place> {
        let key = sge.key;
        let place = match key == reserved_lkey && is_local(purpose) {
            false => self.keys.check(sge, Use { purpose, who, depth: 0 }),
            true if who.may_use_reserved_lkey => Ok(Place::Physical(BusAddr(sge.address))),
            true => Err(diagnosis!(
                ACCESS_DENIED,
                "the reserved lkey {key:#x} is not enabled for this QP"
            )),
        };
        place.map_err(|diagnosis| about_key(diagnosis, key))
    }

    #[inline(always)]
    pub(in crate::mlx5) fn read(&self, place: Place, into: &mut [u8]) -> Result<()> {
        self.keys.walk(place, 0..into.len(), |at, part| self.bus.read(at, &mut into[part]))
    }

    #[inline(always)]
    pub(in crate::mlx5) fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        self.keys.walk(place, 0..from.len(), |at, part| self.bus.write(at, &from[part]))
    }

    /// Appends where `len` bytes lie on the bus.
    pub(in crate::mlx5) fn extents(
        &self,
        place: Place,
        len: usize,
        out: &mut Vec<Extent>,
    ) -> Result<()> {
        let len = if self.bus.state == BusState::Master { len } else { 0 };
        self.keys.walk(place, 0..len, |at, part| {
            crate::dma::append_extent(out, at, part.len());
            Ok(())
        })
    }
}
