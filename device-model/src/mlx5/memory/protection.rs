//! Protection information: the field that follows each block of data, on the wire or in memory.

use std::ops::Range;

use crc::{CRC_16_T10_DIF, CRC_32_ISCSI, CRC_32_ISO_HDLC, CRC_64_NVME, Crc};
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::ones_complement_sum;
use ib_protocol::{bail, diagnosis};

use crate::mlx5::abi::signature::{BLOCK_BYTES, CrcFormat, CrcKind, DifFormat};

/// The parts of a T10 field. Every field is kept in the top bytes of 64 bits.
pub const GUARD: u64 = 0xffff << 48;
pub const APPLICATION: u64 = 0xffff << 32;
pub const REFERENCE: u64 = 0xffff_ffff;

static T10: Crc<u16> = Crc::<u16>::new(&CRC_16_T10_DIF);
static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
static CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
static CRC64: Crc<u64> = Crc::<u64>::new(&CRC_64_NVME);

#[derive(Clone, Copy)]
enum Field {
    None,
    Dif(DifFormat),
    Crc(CrcFormat),
}

/// How data lies on one side of a key.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub block: u64,
    field: Field,
}

/// A run of a side's bytes.
pub(super) enum Part {
    /// From this offset in the bare data.
    Data(u64),
    /// The number of a block, and which bytes of its field.
    Field(u64, Range<usize>),
}

/// Widens a mask with a bit for each byte.
pub fn byte_mask(mask: u8) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| if mask << at & 0x80 == 0 { 0 } else { 0xff }))
}

impl Side {
    pub fn new(selector: u8, crc: CrcFormat, dif: DifFormat) -> Result<Self> {
        let field = match (dif.is_used(), dif.guard(), crc.kind()) {
            (true, 1 | 2, _) => Field::Dif(dif),
            (false, _, CrcKind::NONE) => return Ok(Self { block: 1 << 62, field: Field::None }),
            (false, _, kind) if kind.name().is_some() => Field::Crc(crc),
            _ => bail!(
                UNSUPPORTED,
                "the card has T10 fields with a CRC or IP's checksum, and CRCs of 32 and 64 bits"
            ),
        };
        let block = BLOCK_BYTES.get(usize::from(selector).wrapping_sub(1)).copied().flatten();
        let unknown =
            || diagnosis!(UNSUPPORTED, "the card has no block size with the selector {selector}");
        Ok(Self { block: block.ok_or_else(unknown)?.into(), field })
    }

    pub fn field_bytes(&self) -> usize {
        match self.field {
            Field::None => 0,
            Field::Crc(crc) if crc.kind() != CrcKind::CRC64 => 4,
            _ => 8,
        }
    }

    pub fn stride(&self) -> u64 {
        self.block + self.field_bytes() as u64
    }

    /// Where a byte of the data lies.
    pub fn offset_of(&self, data: u64) -> u64 {
        data.saturating_add(data / self.block * self.field_bytes() as u64)
    }

    /// How much data so many bytes hold.
    pub fn data_in(&self, bytes: u64) -> u64 {
        bytes / self.stride() * self.block + (bytes % self.stride()).min(self.block)
    }

    /// The blocks whose last byte is among these of the data.
    pub fn blocks_ending_in(&self, data: u64, len: usize) -> Range<u64> {
        data / self.block..(data + len as u64) / self.block
    }

    /// Splits `len` bytes from an offset, and says which of them each part has.
    #[expect(clippy::cast_possible_truncation, reason = "no part is longer than the whole")]
    pub fn parts(self, offset: u64, len: usize) -> impl Iterator<Item = (Part, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let at = offset + done as u64;
            let (block, into) = (at / self.stride(), at % self.stride());
            let end = if into < self.block { self.block } else { self.stride() };
            let step = (end - into).min((len - done) as u64) as usize;
            let part = match into.checked_sub(self.block) {
                None => Part::Data(block * self.block + into),
                Some(first) => Part::Field(block, first as usize..first as usize + step),
            };
            done += step;
            (step > 0).then(|| (part, done - step..done))
        })
    }

    /// The field that the block of this number should have.
    #[expect(clippy::cast_possible_truncation, reason = "reference tags count in 32 bits")]
    pub fn field_of(&self, data: &[u8], number: u64) -> u64 {
        macro_rules! crc {
            ($kind:ident, $from_ones:expr) => {{
                let mut digest = $kind.digest_with_initial(if $from_ones { !0 } else { 0 });
                digest.update(data);
                digest.finalize()
            }};
        }
        match self.field {
            Field::None => 0,
            Field::Crc(crc) => match (crc.kind(), !crc.starts_at_zero()) {
                (CrcKind::CRC32, from_ones) => u64::from(crc!(CRC32, from_ones)) << 32,
                (CrcKind::CRC32C, from_ones) => u64::from(crc!(CRC32C, from_ones)) << 32,
                (_, from_ones) => crc!(CRC64, from_ones),
            },
            Field::Dif(dif) => {
                let seed = [if dif.starts_at_ones() { 0xff } else { 0 }; 2];
                let guard = match dif.guard() {
                    1 => crc!(T10, dif.starts_at_ones()),
                    _ => !ones_complement_sum(&[&seed, data]),
                };
                let step = if dif.counts_blocks() { number as u32 } else { 0 };
                u64::from(guard) << 48
                    | u64::from(dif.application()) << 32
                    | u64::from(dif.reference().wrapping_add(step))
            }
        }
    }

    /// The bits of a field that count, of those in `wanted`.
    pub fn checked_bits(&self, found: u64, wanted: u64) -> u64 {
        let Field::Dif(dif) = self.field else {
            return wanted
                & !u64::MAX.unbounded_shr(8 * u32::try_from(self.field_bytes()).unwrap_or(8));
        };
        let escape =
            [0, APPLICATION, APPLICATION | REFERENCE, APPLICATION][usize::from(dif.escape())];
        if escape != 0 && found & escape == escape {
            return 0;
        }
        wanted & (GUARD | u64::from(dif.application_mask()) << 32 | REFERENCE)
    }

    /// The bits of a field that are worked out from the data.
    pub fn guard_bits(&self) -> u64 {
        if matches!(self.field, Field::Dif(_)) { GUARD } else { u64::MAX }
    }
}

#[test]
fn fields_have_the_published_check_values() {
    let dif = |guard| DifFormat::default().with_is_used(true).with_guard(guard);
    let crc = |kind| (CrcFormat::default().with_kind(kind), DifFormat::default());
    let tagged = dif(1).with_application(0xabcd).with_reference(7).with_counts_blocks(true);
    for ((crc, dif), data, expected) in [
        ((CrcFormat::default(), tagged), &b"123456789"[..], 0xd0db_abcd_0000_0009),
        // RFC 1071, section 3.
        ((CrcFormat::default(), dif(2)), b"\x00\x01\xf2\x03\xf4\xf5\xf6\xf7", 0x220d << 48),
        (crc(CrcKind::CRC32), b"123456789", 0xcbf4_3926 << 32),
        (crc(CrcKind::CRC32C), b"123456789", 0xe306_9283 << 32),
        (crc(CrcKind::CRC64), b"123456789", 0xae8b_1486_0a79_9888),
    ] {
        assert_eq!(Side::new(1, crc, dif).unwrap().field_of(data, 2), expected);
    }
}
