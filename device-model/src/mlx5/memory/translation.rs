//! From a key and an address to the bus, or to device memory.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{Diagnosis, bail, diagnosis, ensure};
use transport::{Access, Extent, Sge};

use super::keys::Key;
use super::{Keys, Memory, UNWRITTEN, page_at};
use crate::connectx::Rights;
use crate::dma::{BusAddr, BusState};
use crate::hca::keys::{Principal, about_key, action, check_bounds, is_local};
use crate::mlx5::abi::context::{ANY_QP, KeyMode};
use crate::mlx5::abi::paging::{NULL_KEY, PAGE_READ, PAGE_WRITE};

/// How many indirect keys may lie above the memory. It also ends a key that lists itself.
pub const MAX_DEPTH: u8 = 4;

/// A place that has passed its key's checks. Pages, and the pieces of an indirect key, are checked
/// as they are reached, so that a packet costs no more than its own bytes.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Physical(BusAddr),
    /// An offset in the BAR.
    Device(u64),
    /// A key's index, an offset from the start of its first page, and whether it will be written.
    Paged(u32, u64, bool),
    /// A key's index, and an offset from its first byte.
    Indirect(u32, u64, Use),
    /// The same for a key with a signature, whose offsets are those of the wire.
    Signed(u32, u64, Use),
}

#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub purpose: Access,
    pub who: Principal,
    /// Of the QP's sends and receives, for signature errors.
    pub cqs: [u32; 2],
    depth: u8,
}

/// Bytes that lie one behind the other.
#[derive(Clone, Copy)]
enum Run {
    Bus(BusAddr),
    Device(u64),
}

type Visitor<'a> = dyn FnMut(Run, Range<usize>) -> Result<()> + 'a;

impl Key {
    fn piece_at(&self, offset: u64) -> Result<Sge> {
        self.pieces
            .at(offset, (self.mode == KeyMode::FIXED).then(|| self.context().log_page_bytes()))
    }
}

impl Use {
    #[inline(always)]
    fn writes(self) -> bool {
        !matches!(self.purpose, Access::Gather | Access::RemoteRead)
    }

    /// Behind an indirect key, it is the local rights that count.
    fn deeper(self) -> Self {
        let purpose = if self.writes() { Access::Scatter } else { Access::Gather };
        Self { purpose, depth: self.depth + 1, ..self }
    }
}

impl Keys {
    #[inline(always)]
    fn check(
        &self,
        Sge { address, length, key }: Sge,
        access @ Use { purpose, who, depth, .. }: Use,
    ) -> Result<Place> {
        let key_name = match depth {
            0 if is_local(purpose) => "lkey",
            0 => "rkey",
            _ => "the underlying key",
        };
        let entry = self.valid(key, key_name)?;
        let context = entry.context();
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
        check_bounds(
            (key, entry.extent.clone()),
            address,
            length.into(),
            (key_name, action(purpose)),
        )?;
        let offset = address.wrapping_sub(context.start());
        match entry.mode {
            KeyMode::PAGED => {
                let in_page = context.start() & !(u64::MAX << context.log_page_bytes());
                Ok(Place::Paged(key >> 8, offset.wrapping_add(in_page), access.writes()))
            }
            KeyMode::PHYSICAL => Ok(Place::Physical(BusAddr(address))),
            KeyMode::DEVICE => Ok(Place::Device(context.start().wrapping_add(address))),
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
        if entry.signature().is_some() {
            ensure!(
                access.depth == 0,
                UNSUPPORTED,
                "key {key:#x} has a signature, so no key can list it"
            );
            return Ok(Place::Signed(key >> 8, offset, access));
        }
        let (piece, whole) = (entry.piece_at(offset)?, Place::Indirect(key >> 8, offset, access));
        if piece.key == NULL_KEY {
            return Ok(whole);
        }
        let first =
            self.check(Sge { length: piece.length.min(length), ..piece }, access.deeper())?;
        Ok(if length <= piece.length { first } else { whole })
    }

    fn indexed(&self, index: u32) -> Result<&Key> {
        self.by_index.get(index).ok_or_else(|| diagnosis!(BAD_KEY, "key {:#x} is gone", index << 8))
    }

    /// Calls `visit` with each run of the `bytes` of a transfer.
    #[inline(always)]
    fn walk(
        &self,
        place: Place,
        bytes: Range<usize>,
        mut visit: impl FnMut(Run, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (key, mut offset, writes) = match place {
            Place::Paged(index, offset, writes) => (self.indexed(index)?, offset, writes),
            Place::Physical(start) => return visit(Run::Bus(start), bytes),
            _ => return self.walk_others(place, bytes, &mut visit),
        };
        let (log_page, mut done) = (key.context().log_page_bytes(), bytes.start);
        let right = if writes { PAGE_WRITE } else { PAGE_READ };
        while done < bytes.end {
            let (page, in_page) = (offset >> log_page, offset & !(u64::MAX << log_page));
            let room = usize::try_from((1 << log_page) - in_page).unwrap_or(usize::MAX);
            let step = room.min(bytes.end - done);
            let start = match usize::try_from(page).ok().and_then(|page| key.pages.get(page)) {
                Some(&entry) if entry & right != 0 && entry != UNWRITTEN => BusAddr(entry & !3),
                _ => return Err(missing(&key.pages, page)),
            };
            visit(Run::Bus(start.plus(in_page)), done..done + step)?;
            (offset, done) = (offset.wrapping_add(step as u64), done + step);
        }
        Ok(())
    }

    #[inline(never)]
    fn walk_others(
        &self,
        place: Place,
        mut bytes: Range<usize>,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let (key, mut offset, access) = match place {
            Place::Device(start) => return visit(Run::Device(start), bytes),
            Place::Indirect(index, offset, access) => (self.indexed(index)?, offset, access),
            _ => bail!(UNSUPPORTED, "a key with a signature serves only the data of messages"),
        };
        while !bytes.is_empty() {
            let piece = key.piece_at(offset)?;
            ensure!(
                piece.key != NULL_KEY,
                PAGE_NOT_PRESENT,
                "nothing is mapped at offset {offset:#x} of its key"
            );
            let length = piece.length.min(u32::try_from(bytes.len()).unwrap_or(u32::MAX));
            let end = bytes.start + length as usize;
            self.walk(
                self.check(Sge { length, ..piece }, access.deeper())?,
                bytes.start..end,
                &mut *visit,
            )?;
            (offset, bytes.start) = (offset.wrapping_add(length.into()), end);
        }
        Ok(())
    }
}

/// Why a page cannot be used.
#[cold]
fn missing(pages: &[u64], page: u64) -> Box<Diagnosis> {
    let absent =
        || diagnosis!(PAGE_NOT_PRESENT, "page {page} of its key is not mapped for this access");
    page_at(pages, page).err().unwrap_or_else(absent)
}

impl Memory {
    /// Checks that its key lets `who` use all of `sge`, and finds its first byte.
    #[inline(always)]
    pub(in crate::mlx5) fn resolve(
        &self,
        sge: Sge,
        purpose: Access,
        (who, cqs): (Principal, [u32; 2]),
        reserved_lkey: u32,
    ) -> Result<Place> {
        let key = sge.key;
        let place = match key == reserved_lkey && is_local(purpose) {
            false => self.keys.check(sge, Use { purpose, who, cqs, depth: 0 }),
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
        self.keys.walk(
            place,
            0..into.len(),
            #[inline(always)]
            |run, part| match run {
                Run::Bus(at) => self.bus.read(at, &mut into[part]),
                Run::Device(at) => self.device.read(at, &mut into[part]),
            },
        )
    }

    #[inline(always)]
    pub(in crate::mlx5) fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        self.keys.walk(
            place,
            0..from.len(),
            #[inline(always)]
            |run, part| match run {
                Run::Bus(at) => self.bus.write(at, &from[part]),
                Run::Device(at) => self.device.write(at, &from[part]),
            },
        )
    }

    /// Appends where `len` bytes lie on the bus.
    pub(in crate::mlx5) fn extents(
        &self,
        place: Place,
        len: usize,
        out: &mut Vec<Extent>,
    ) -> Result<()> {
        let len = if self.bus.state == BusState::Master { len } else { 0 };
        self.keys.walk(place, 0..len, |run, part| {
            let Run::Bus(at) = run else { bail!(UNSUPPORTED, "device memory is not on the bus") };
            crate::dma::append_extent(out, at, part.len());
            Ok(())
        })
    }
}
