//! Configuration space (PCI Express Base Specification, chapter 7), laid out as on the real cards.

use ib_protocol::Guid;

use super::vpd::Vpd;
use crate::Profile;

/// The sizes of a model's BARs, and where in BAR 0 its MSI-X structures lie.
pub(crate) struct Bars {
    pub bar0: u64,
    pub bar2: u64,
    pub msix_table: u64,
    pub msix_pending: u64,
}

const MELLANOX: u32 = 0x15b3;

// Offsets of dwords. A capability's further registers are offsets from its header.
const IDS: usize = 0x00;
const COMMAND: usize = 0x04;
const CLASS: usize = 0x08;
const CACHE_LINE: usize = 0x0c;
const BAR0: usize = 0x10;
const BAR2: usize = 0x18;
const BAR_HIGH: usize = 4;
const SUBSYSTEM: usize = 0x2c;
const FIRST_CAPABILITY: usize = 0x34;
const INTERRUPT: usize = 0x3c;
const POWER: usize = 0x40;
const POWER_CONTROL: usize = POWER + 4;
const VPD: usize = 0x48;
const VPD_DATA: usize = VPD + 4;
/// The vendor's tools reach BAR 0 through these two (mstflint's `mtcr_ul`).
const GATEWAY_ADDRESS: usize = 0x58;
const GATEWAY_DATA: u64 = 0x5c;
const EXPRESS: usize = 0x60;
const DEVICE_CAPABILITIES: usize = EXPRESS + 0x04;
const DEVICE_CONTROL: usize = EXPRESS + 0x08;
const LINK_CAPABILITIES: usize = EXPRESS + 0x0c;
const LINK_CONTROL: usize = EXPRESS + 0x10;
const DEVICE_CAPABILITIES_2: usize = EXPRESS + 0x24;
const DEVICE_CONTROL_2: usize = EXPRESS + 0x28;
const LINK_CAPABILITIES_2: usize = EXPRESS + 0x2c;
const LINK_CONTROL_2: usize = EXPRESS + 0x30;
const MSIX: usize = 0x9c;
const MSIX_TABLE: usize = MSIX + 4;
const MSIX_PENDING: usize = MSIX + 8;
const ARI: usize = 0x100;
const SERIAL: usize = 0x148;
const SERIAL_LOW: usize = SERIAL + 4;
const SERIAL_HIGH: usize = SERIAL + 8;
const AER: usize = 0x154;
const AER_MASK: usize = AER + 0x08;
const AER_SEVERITY: usize = AER + 0x0c;
const AER_CORRECTABLE_MASK: usize = AER + 0x14;
const AER_CONTROL: usize = AER + 0x18;
const SECONDARY_EXPRESS: usize = 0x18c;
/// Everything from here on reads as zero.
const END: usize = 0x1b0;

const MEMORY_ENABLE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const ERROR_RESPONSES: u32 = 1 << 6 | 1 << 8;
const INTX_DISABLE: u32 = 1 << 10;
const INTX_STATUS: u32 = 1 << 19;
const HAS_CAPABILITIES: u32 = 1 << 20;
const BAR_64_BIT: u32 = 1 << 2;
const BAR_PREFETCHABLE: u32 = 1 << 3;
const FLR_CAPABLE: u32 = 1 << 28;
const START_FLR: u32 = 1 << 15;
const MSIX_MASKED: u32 = 1 << 30;
const MSIX_ENABLE: u32 = 1 << 31;
const VPD_FLAG: u32 = 1 << 31;
const LINK_X8: u32 = 8 << 4;

#[derive(Clone, Copy, Default)]
struct Register {
    value: u32,
    writable: u32,
}

pub(crate) struct ConfigSpace {
    registers: [Register; END / 4],
    vpd: Vpd,
}

#[expect(clippy::cast_possible_truncation, reason = "the inputs are small constants")]
const fn capability(id: u32, next: usize, upper_half: u32) -> u32 {
    id | (next as u32) << 8 | upper_half << 16
}

#[expect(clippy::cast_possible_truncation, reason = "the inputs are small constants")]
const fn extended_capability(id: u32, version: u32, next: usize) -> u32 {
    id | version << 16 | (next as u32) << 20
}

impl ConfigSpace {
    pub const SIZE: u64 = 4096;

    #[expect(clippy::cast_possible_truncation, reason = "64-bit values are split into dwords")]
    pub fn new(profile: &Profile, bars: &Bars, guid: Guid) -> Self {
        let identity = &profile.identity;
        let speed = u32::from(identity.pcie_generation);
        let third_generation = speed >= 3;
        let flr = if profile.features.function_level_reset { FLR_CAPABLE } else { 0 };
        let vectors = u32::from(profile.limits.msix_vectors);
        let command_bits = MEMORY_ENABLE | BUS_MASTER | ERROR_RESPONSES | INTX_DISABLE;
        let after_serial = if third_generation { AER } else { 0 };

        let common = [
            (IDS, MELLANOX | u32::from(identity.device_id) << 16, 0),
            (COMMAND, HAS_CAPABILITIES, command_bits),
            (CLASS, identity.class_code << 8 | u32::from(identity.revision), 0),
            (CACHE_LINE, 0, 0xff),
            (BAR0, BAR_64_BIT, !(bars.bar0 as u32 - 1)),
            (BAR0 + BAR_HIGH, 0, !0),
            (BAR2, BAR_64_BIT | BAR_PREFETCHABLE, !(bars.bar2 as u32 - 1)),
            (BAR2 + BAR_HIGH, 0, !0),
            (SUBSYSTEM, MELLANOX | u32::from(identity.subsystem_id) << 16, 0),
            (FIRST_CAPABILITY, POWER as u32, 0),
            // Pin A.
            (INTERRUPT, 0x100, 0xff),
            (POWER, capability(0x01, VPD, 3), 0),
            // No reset on the way back from D3.
            (POWER_CONTROL, 0x8, 0x3),
            (VPD, capability(0x03, MSIX, 0), 0xffff_0000),
            (VPD_DATA, 0, !0),
            (GATEWAY_ADDRESS, 0, !0),
            (MSIX, capability(0x11, EXPRESS, vectors - 1), MSIX_ENABLE | MSIX_MASKED),
            (MSIX_TABLE, bars.msix_table as u32, 0),
            (MSIX_PENDING, bars.msix_pending as u32, 0),
            (EXPRESS, capability(0x10, 0, 2), 0),
            // Payloads of 256 bytes, and reads of 512.
            (DEVICE_CAPABILITIES, 0x8e01 | flr, 0),
            (DEVICE_CONTROL, 0x2000, 0x70ef),
            (LINK_CAPABILITIES, 0x0803_f400 | LINK_X8 | speed, 0),
            (LINK_CONTROL, (LINK_X8 | speed) << 16, 0xcb),
            (DEVICE_CAPABILITIES_2, 0x1f, 0),
            (DEVICE_CONTROL_2, 0, 0x1f),
            (LINK_CONTROL_2, speed, 0xf),
            (ARI, extended_capability(0x0e, 1, SERIAL), 0),
            (SERIAL, extended_capability(0x03, 1, after_serial), 0),
            (SERIAL_LOW, guid.0 as u32, 0),
            (SERIAL_HIGH, (guid.0 >> 32) as u32, 0),
        ];
        let third_generation_only = [
            (LINK_CAPABILITIES_2, 0xe, 0),
            (AER, extended_capability(0x01, 2, SECONDARY_EXPRESS), 0),
            (AER_MASK, 0, 0x001f_f010),
            (AER_SEVERITY, 0x0006_2010, 0x001f_f010),
            (AER_CORRECTABLE_MASK, 0x2000, 0x31c1),
            (AER_CONTROL, 0xa0, 0x140),
            (SECONDARY_EXPRESS, extended_capability(0x19, 1, 0), 0),
        ];

        let mut registers = [Register::default(); END / 4];
        let later = third_generation_only.into_iter().filter(|_| third_generation);
        for (offset, value, writable) in common.into_iter().chain(later) {
            registers[offset / 4] = Register { value, writable };
        }
        Self { registers, vpd: Vpd::new(profile, guid) }
    }

    fn has(&self, offset: usize, bit: u32) -> bool {
        self.registers[offset / 4].value & bit != 0
    }

    pub fn memory_enabled(&self) -> bool {
        self.has(COMMAND, MEMORY_ENABLE)
    }

    pub fn bus_master(&self) -> bool {
        self.has(COMMAND, BUS_MASTER)
    }

    pub fn intx_disabled(&self) -> bool {
        self.has(COMMAND, INTX_DISABLE)
    }

    pub fn msix_enabled(&self) -> bool {
        self.has(MSIX, MSIX_ENABLE)
    }

    pub fn msix_masked(&self) -> bool {
        self.has(MSIX, MSIX_MASKED)
    }

    /// The offset in BAR 0 that an access stands for, if it is to the gateway's data.
    pub fn through_gateway(&self, offset: u64, len: usize) -> Option<u64> {
        let address = u64::from(self.registers[GATEWAY_ADDRESS / 4].value & !3);
        (offset == GATEWAY_DATA && len == 4).then_some(address)
    }

    pub fn read_byte(&self, offset: usize, intx_asserted: bool) -> u8 {
        let mut value = self.registers.get(offset / 4).map_or(0, |register| register.value);
        if offset & !3 == COMMAND && intx_asserted {
            value |= INTX_STATUS;
        }
        value.to_le_bytes()[offset % 4]
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write_byte(&mut self, offset: usize, byte: u8) -> bool {
        let shift = offset % 4 * 8;
        let written = u32::from(byte) << shift;
        if let Some(register) = self.registers.get_mut(offset / 4) {
            let changing = register.writable & 0xff << shift;
            register.value = register.value & !changing | written & changing;
        }
        // The byte that holds the flag starts a VPD access.
        if offset == VPD + 3 {
            self.access_vpd();
        }
        offset & !3 == DEVICE_CONTROL
            && written & START_FLR != 0
            && self.has(DEVICE_CAPABILITIES, FLR_CAPABLE)
    }

    /// The flag flips when the access is done. The data is read-only, so a write changes nothing.
    fn access_vpd(&mut self) {
        if !self.has(VPD, VPD_FLAG) {
            let address = self.registers[VPD / 4].value >> 16;
            self.registers[VPD_DATA / 4].value = self.vpd.dword(address as usize);
        }
        self.registers[VPD / 4].value ^= VPD_FLAG;
    }
}
