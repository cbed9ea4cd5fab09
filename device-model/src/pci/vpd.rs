//! Vital product data (PCI Local Bus Specification, appendix I).

use ib_protocol::Guid;

use crate::Profile;

const IDENTIFIER: u8 = 0x82;
const READ_ONLY_FIELDS: u8 = 0x90;
const END: u8 = 0x78;

pub(super) struct Vpd(Vec<u8>);

#[expect(clippy::cast_possible_truncation, reason = "a profile's texts are short")]
impl Vpd {
    pub fn new(profile: &Profile, guid: Guid) -> Self {
        let serial = format!("{:016X}", guid.0);
        let mut fields = Vec::new();
        // RV's byte becomes the checksum.
        for (keyword, text) in
            [("PN", &*profile.identity.part_number), ("SN", &serial), ("RV", "\0")]
        {
            fields.extend(keyword.bytes().chain([text.len() as u8]).chain(text.bytes()));
        }

        let mut bytes = Vec::new();
        let name = profile.identity.product_name.as_bytes();
        for (tag, body) in [(IDENTIFIER, name), (READ_ONLY_FIELDS, &fields)] {
            bytes.push(tag);
            bytes.extend((body.len() as u16).to_le_bytes());
            bytes.extend(body);
        }
        bytes.pop();
        bytes.push(bytes.iter().fold(0, |checksum: u8, &byte| checksum.wrapping_sub(byte)));
        bytes.push(END);
        Self(bytes)
    }

    pub fn dword(&self, address: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|at| self.0.get(address + at).copied().unwrap_or(0)))
    }
}
