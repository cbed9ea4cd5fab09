//! Data that passes through a key with a signature. The key's addresses are those of the wire, and
//! each side's fields are checked, made or dropped on the way.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{Diagnosis, diagnosis, ensure};

use super::protection::{APPLICATION, Part, REFERENCE, Side, byte_mask};
use super::translation::Use;
use super::{Memory, Place};
use crate::hca::keys::about_key;
use crate::mlx5::abi::signature::{ByteStreamFormat, SignatureError};

#[derive(Clone, Copy)]
pub(super) struct Signature {
    wire: Side,
    memory: Side,
    checked: u64,
    /// If both sides are alike: the bits that go from one's field to the other's as they are.
    copied: Option<u64>,
    /// The wire's field, which may come in two packets.
    arriving: [u8; 8],
}

impl Signature {
    pub fn new(format: &ByteStreamFormat) -> Result<Self> {
        ensure!(format.size() == 2, UNSUPPORTED, "the card has signatures, and no encryption");
        let selector = if format.is_alike() { format.memory_block() } else { format.wire_block() };
        let wire = Side::new(selector, format.wire_crc(), format.wire_dif())?;
        let memory = Side::new(format.memory_block(), format.memory_crc(), format.memory_dif())?;
        ensure!(
            !format.is_alike() || wire.stride() == memory.stride(),
            BAD_OPERATION,
            "a signature's sides are said to be alike, and their fields differ"
        );
        let copied = format.is_alike().then(|| byte_mask(format.copy_mask()));
        Ok(Self { wire, memory, checked: byte_mask(format.check_mask()), copied, arriving: [0; 8] })
    }

    /// How long a key with so many bytes of memory is on the wire.
    pub fn wire_length(&self, in_memory: u32) -> u64 {
        self.wire.offset_of(self.memory.data_in(in_memory.into()))
    }
}

/// A block that is wrong, as its CQE and its diagnosis.
pub(crate) type Mismatch = (SignatureError, Box<Diagnosis>);

/// One packet's way through a key.
pub(crate) struct Transfer<'a> {
    memory: &'a mut Memory,
    key: u32,
    /// Of the key's memory.
    length: u64,
    access: Use,
    signature: Signature,
    /// The byte of the data that a fault spoils between the memory and the wire.
    spoiled: Option<u64>,
    first_mismatch: Option<Mismatch>,
}

impl Memory {
    /// Returns what `act` does, and the mismatch that is to be reported, if any.
    pub(in crate::mlx5) fn transfer(
        &mut self,
        (index, access): (u32, Use),
        corrupt_block: Option<u32>,
        act: impl FnOnce(&mut Transfer<'_>) -> Result<()>,
    ) -> (Result<()>, Option<Mismatch>) {
        let entry = self.keys.by_index.get(index);
        let Some((entry, &signature)) = entry.and_then(|it| Some((it, it.signature()?))) else {
            return (Err(diagnosis!(BAD_KEY, "key {:#x} is gone", index << 8)), None);
        };
        let (key, length) =
            (index << 8 | u32::from(entry.context().tag()), entry.context().length());
        let block = signature.wire.block.min(signature.memory.block);
        let spoiled = corrupt_block.and_then(|number| block.checked_mul(number.into()));
        let mut transfer = Transfer {
            memory: self,
            key,
            length,
            access,
            signature,
            spoiled,
            first_mismatch: None,
        };
        let outcome = act(&mut transfer);
        let Transfer { signature, first_mismatch, .. } = transfer;
        let Some(entry) = self.keys.by_index.get_mut(index) else { return (outcome, None) };
        entry.format.iter_mut().for_each(|kept| kept.arriving = signature.arriving);
        (outcome, first_mismatch.filter(|_| !std::mem::replace(&mut entry.has_reported, true)))
    }
}

impl Transfer<'_> {
    /// Fills a payload from an offset on the wire.
    pub fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Signature { wire, memory, copied, .. } = self.signature;
        for (part, bytes) in wire.parts(offset, into.len()) {
            let into = &mut into[bytes];
            match part {
                Part::Data(at) => {
                    self.load_data(at, into)?;
                    self.spoil(at, into);
                    for number in memory.blocks_ending_in(at, into.len()) {
                        let (block, found) =
                            (self.block(memory, number, true)?, self.stored_field(number)?);
                        self.check((memory, true), number, &block, found);
                    }
                }
                Part::Field(number, within) => {
                    let made = wire.field_of(&self.block(wire, number, false)?, number);
                    let field = match copied {
                        Some(mask) => made & !mask | self.stored_field(number)? & mask,
                        None => made,
                    };
                    into.copy_from_slice(&field.to_be_bytes()[within]);
                }
            }
        }
        Ok(())
    }

    /// Places a payload from an offset on the wire.
    pub fn write(&mut self, offset: u64, from: &[u8]) -> Result<()> {
        let Signature { wire, memory, copied, .. } = self.signature;
        for (part, bytes) in wire.parts(offset, from.len()) {
            match part {
                Part::Data(at) => {
                    let mut data = from[bytes].to_vec();
                    self.spoil(at, &mut data);
                    for (start, run) in self.runs(at, data.len()) {
                        self.memory.write(self.place(start, run.len())?, &data[run])?;
                    }
                    for number in
                        memory.blocks_ending_in(at, data.len()).filter(|_| copied.is_none())
                    {
                        self.store_field(number, 0, 0)?;
                    }
                }
                Part::Field(number, within) => {
                    self.signature.arriving[within.clone()].copy_from_slice(&from[bytes]);
                    if within.end == wire.field_bytes() {
                        let found =
                            u64::from_be_bytes(std::mem::take(&mut self.signature.arriving));
                        self.check((wire, false), number, &self.block(wire, number, false)?, found);
                        copied.map(|mask| self.store_field(number, found, mask)).transpose()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn place(&self, offset: u64, len: usize) -> Result<Place> {
        let (key, length) = (self.key, self.length);
        ensure!(
            offset + len as u64 <= length,
            OUT_OF_BOUNDS,
            "the {length} bytes of key {key:#x} end inside a block or its field"
        );
        Ok(Place::Indirect(key >> 8, offset, self.access))
    }

    /// Where bytes of the data lie in the memory, between its fields.
    #[expect(clippy::cast_possible_truncation, reason = "no run is longer than the whole")]
    fn runs(&self, at: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> + use<> {
        let (side, mut done) = (self.signature.memory, 0);
        std::iter::from_fn(move || {
            let first = at + done as u64;
            let step = (side.block - first % side.block).min((len - done) as u64) as usize;
            done += step;
            (step > 0).then(|| (side.offset_of(first), done - step..done))
        })
    }

    fn load_data(&self, at: u64, into: &mut [u8]) -> Result<()> {
        self.runs(at, into.len()).try_for_each(|(start, run)| {
            self.memory.read(self.place(start, run.len())?, &mut into[run])
        })
    }

    fn spoil(&self, at: u64, data: &mut [u8]) {
        let place = self.spoiled.and_then(|byte| usize::try_from(byte.checked_sub(at)?).ok());
        place.and_then(|place| data.get_mut(place)).into_iter().for_each(|byte| *byte ^= 1);
    }

    /// A block as the memory has it, or as it is beyond the fault. So a check sees the spoiled
    /// data, and a new field is made of the sound.
    #[expect(clippy::cast_possible_truncation, reason = "a side with fields has small blocks")]
    fn block(&self, side: Side, number: u64, is_beyond: bool) -> Result<Vec<u8>> {
        let mut data = vec![0; side.block as usize];
        self.load_data(number * side.block, &mut data)?;
        if is_beyond {
            self.spoil(number * side.block, &mut data);
        }
        Ok(data)
    }

    fn field_place(&self, number: u64) -> Result<(Place, usize)> {
        let side = self.signature.memory;
        Ok((
            self.place(number * side.stride() + side.block, side.field_bytes())?,
            side.field_bytes(),
        ))
    }

    fn stored_field(&self, number: u64) -> Result<u64> {
        let ((place, len), mut field) = (self.field_place(number)?, [0; 8]);
        self.memory.read(place, &mut field[..len])?;
        Ok(u64::from_be_bytes(field))
    }

    /// Makes a block's field in the memory, but for the bits in `mask`, which are `given`.
    fn store_field(&mut self, number: u64, given: u64, mask: u64) -> Result<()> {
        let (side, (place, len)) = (self.signature.memory, self.field_place(number)?);
        let made = side.field_of(&self.block(side, number, true)?, number);
        self.memory.write(place, &(made & !mask | given & mask).to_be_bytes()[..len])
    }

    #[expect(clippy::cast_possible_truncation, reason = "a CQE has each value in halves")]
    fn check(&mut self, (side, in_memory): (Side, bool), number: u64, block: &[u8], found: u64) {
        let (due, guard) = (side.field_of(block, number), side.guard_bits());
        let wrong = (due ^ found) & side.checked_bits(found, self.signature.checked);
        let parts =
            [("guard", guard), ("reference tag", REFERENCE), ("application tag", APPLICATION)];
        let first = parts.into_iter().find(|(_, bits)| wrong & bits != 0);
        let Some((name, bits)) = first.filter(|_| self.first_mismatch.is_none()) else { return };
        // Drivers expect the guard that came with the data, and the tags that they gave.
        let (expected, actual) = (found & guard | due & !guard, due & guard | found & !guard);
        let error = SignatureError::default()
            .with_expected_high((expected >> 32) as u32)
            .with_expected_low(expected as u32)
            .with_actual_high((actual >> 32) as u32)
            .with_actual_low(actual as u32)
            .with_bad_guard(bits == guard)
            .with_bad_reference(bits == REFERENCE)
            .with_bad_application(bits == APPLICATION)
            .with_in_memory(in_memory)
            .with_key(self.key)
            .with_offset(number * side.stride());
        let shift = bits.trailing_zeros().max(64 - 8 * side.field_bytes() as u32);
        let diagnosis = diagnosis!(
            SIGNATURE_ERROR,
            "block {number} of {} bytes has the {name} {:#x} {}, and should have {:#x}",
            side.block,
            (found & bits) >> shift,
            if in_memory { "in memory" } else { "on the wire" },
            (due & bits) >> shift
        );
        self.first_mismatch = Some((error, about_key(diagnosis, self.key)));
    }
}
