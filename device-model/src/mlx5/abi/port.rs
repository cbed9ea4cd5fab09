//! The port, as the virtual port's commands and the registers of ACCESS_REG give it.

use ib_protocol::mad::PortState;
use ib_protocol::{Guid, Lid};

/// As an index of a P_Key or a GID: the whole table.
pub const WHOLE_TABLE: u16 = 0xffff;

ib_protocol::layout! {
    /// Behind the opcode modifier, in the commands of virtual ports.
    pub struct PortSelect[16] {
        is_another: bool = dword(8, 31, 31),
        port: u8 = dword(8, 19, 16),
        index: u16 = dword(12, 15, 0),
    }

    pub struct VirtualPort[0x200] {
        /// The fields that a physical function sets for a virtual one.
        fields: u32 = bytes(0x00, 4),
        has_smi: bool = dword(0x20, 30, 30),
        physical_state: u8 = dword(0x20, 15, 12),
        port_state: PortState = dword(0x20, 7, 4),
        state: PortState = dword(0x20, 3, 0),
        system_guid: Guid = bytes(0x28, 8),
        port_guid: Guid = bytes(0x30, 8),
        node_guid: Guid = bytes(0x38, 8),
        capabilities: u32 = bytes(0x40, 4),
        /// Those that may change, or that are to.
        changing: u32 = bytes(0x44, 4),
        capabilities2: u32 = bytes(0x48, 4),
        lid: Lid = bytes(0x60, 2),
        lmc: u8 = dword(0x60, 7, 5),
        subnet_timeout: u8 = dword(0x60, 4, 0),
        sm_lid: Lid = bytes(0x64, 2),
        sm_sl: u8 = dword(0x64, 15, 12),
        qkey_violations: u16 = bytes(0x68, 2),
        pkey_violations: u16 = bytes(0x6a, 2),
    }

    /// PTYS. A bit stands for each width or speed, from the least.
    pub struct Rates[0x40] {
        /// Auto-negotiation is off, and can be.
        is_forced: bool = dword(0x00, 30, 30),
        can_be_forced: bool = dword(0x00, 29, 29),
        port: u8 = bytes(1, 1),
        /// Bit 0 is InfiniBand, and bit 2 Ethernet.
        protocols: u8 = dword(0x00, 2, 0),
        /// Ethernet's link modes, as later cards number them and as earlier ones do.
        extended_modes: u32 = bytes(0x08, 4),
        modes: u32 = bytes(0x0c, 4),
        enabled_extended_modes: u32 = bytes(0x14, 4),
        enabled_modes: u32 = bytes(0x18, 4),
        extended_mode: u32 = bytes(0x20, 4),
        mode: u32 = bytes(0x24, 4),
        widths: u16 = bytes(0x10, 2),
        speeds: u16 = bytes(0x12, 2),
        enabled_widths: u16 = bytes(0x1c, 2),
        enabled_speeds: u16 = bytes(0x1e, 2),
        width: u16 = bytes(0x28, 2),
        speed: u16 = bytes(0x2a, 2),
    }

    /// PMTU, in bytes.
    pub struct Mtus[16] {
        port: u8 = bytes(1, 1),
        largest: u16 = bytes(4, 2),
        enabled: u16 = bytes(8, 2),
        active: u16 = bytes(12, 2),
    }

    /// PVLC, as counts of data VLs.
    pub struct Lanes[16] {
        port: u8 = bytes(1, 1),
        most: u8 = dword(4, 3, 0),
        enabled: u8 = dword(8, 3, 0),
        active: u8 = dword(12, 3, 0),
    }

    /// PFCC. A priority's bit changes only if its mask has it.
    pub struct FlowControl[0x20] {
        port: u8 = bytes(1, 1),
        send_mask: u8 = bytes(5, 1),
        obey_mask: u8 = bytes(7, 1),
        sends_global: bool = dword(8, 31, 31),
        sends: u8 = bytes(9, 1),
        obeys_global: bool = dword(12, 31, 31),
        obeys: u8 = bytes(13, 1),
    }

    /// The start of PPCNT. Counters of 8 bytes follow.
    pub struct CounterGroup[8] {
        port: u8 = bytes(1, 1),
        group: u8 = dword(0, 5, 0),
        priority: u8 = dword(4, 4, 0),
    }

    /// PCAM.
    pub struct PortCapabilities[0x50] {
        counters: bool = dword(0x14, 8, 8),
        icrc_counter: bool = dword(0x34, 18, 18),
        extended_modes: bool = dword(0x34, 13, 13),
    }

    /// PAOS: 1 is up, and 2 down.
    pub struct PortSwitch[16] {
        port: u8 = bytes(1, 1),
        wanted: u8 = dword(0, 11, 8),
        actual: u8 = dword(0, 3, 0),
        changes: bool = dword(4, 31, 31),
    }
}

ib_protocol::wire_enum! {
    pub struct Register(u16) {
        PMTU = 0x5003,
        PTYS = 0x5004,
        PAOS = 0x5006,
        PFCC = 0x5007,
        PPCNT = 0x5008,
        PVLC = 0x500f,
        PDDR = 0x5031,
        PCAM = 0x507f,
        NODE_DESCRIPTION = 0x6001,
        HOST_ENDIANNESS = 0x7004,
    }
}
