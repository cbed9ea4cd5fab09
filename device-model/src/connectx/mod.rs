//! Numbers that every generation of ConnectX shares.

#![allow(missing_docs)]

mod layouts;

use ib_protocol::mad::sa::Rate;
pub use layouts::*;

pub(crate) const MELLANOX_OUI: u32 = 0x02c9;
/// Firmware memory and UARs come in pages of this size.
pub const LOG_PAGE: u8 = 12;
pub const PAGE: u64 = 1 << LOG_PAGE;
/// WQEs are made of segments of this many bytes.
pub const UNIT: usize = 16;
/// No inline segment may cross a boundary of this many bytes.
pub const INLINE_BOUNDARY: usize = 64;

/// A path has the SA's code for its static rate, from 2 to 10, plus this.
const STATIC_RATE_OFFSET: u8 = 5;

/// The static rate that a path's code stands for. With code 0, there is no limit.
pub fn static_rate(code: u8) -> Rate {
    Rate(if code >= 2 + STATIC_RATE_OFFSET { code - STATIC_RATE_OFFSET } else { 0 })
}

/// Undoes [`static_rate`].
pub fn static_rate_code(rate: Rate) -> u8 {
    if (2..=10).contains(&rate.0) { rate.0 + STATIC_RATE_OFFSET } else { 0 }
}

pub mod subtype {
    pub const PORT_DOWN: u8 = 1;
    pub const PORT_ACTIVE: u8 = 4;
    pub const GUID_TABLE: u8 = 0x14;
    pub const PORT_INFO: u8 = 0x15;
    pub const PKEY_TABLE: u8 = 0x16;
}

ib_protocol::wire_enum! {
    pub struct Syndrome(u8) {
        LOCAL_LENGTH = 0x01,
        LOCAL_QP_OPERATION = 0x02,
        LOCAL_PROTECTION = 0x04,
        FLUSHED = 0x05,
        BIND = 0x06,
        BAD_RESPONSE = 0x10,
        LOCAL_ACCESS = 0x11,
        REMOTE_INVALID_REQUEST = 0x12,
        REMOTE_ACCESS = 0x13,
        REMOTE_OPERATION = 0x14,
        RETRIES_EXCEEDED = 0x15,
        RNR_RETRIES_EXCEEDED = 0x16,
        REMOTE_ABORTED = 0x22,
    }

    pub struct Event(u8) {
        COMPLETION = 0x00,
        PATH_MIGRATED = 0x01,
        COMMUNICATION_ESTABLISHED = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        QP_CATASTROPHIC = 0x05,
        PATH_MIGRATION_FAILED = 0x07,
        PORT_CHANGE = 0x09,
        COMMAND = 0x0a,
        PAGE_REQUEST = 0x0b,
        PAGE_FAULT = 0x0c,
        QP_INVALID_REQUEST = 0x10,
        QP_ACCESS_ERROR = 0x11,
        SRQ_CATASTROPHIC = 0x12,
        LAST_WQE = 0x13,
        SRQ_LIMIT = 0x14,
        DCT_DRAINED = 0x1c,
        PORT_MANAGEMENT = 0x1d,
    }
}

/// The vendor's own codes, as people have posted them. docs/fidelity.md has the sources.
impl Syndrome {
    /// A local protection error on sending, for any other cause than an unknown key.
    pub const VENDOR_GATHER: u8 = 0x51;

    /// The code that a send WQE usually gets; zero where none was posted.
    pub fn vendor_syndrome(self) -> u8 {
        match self {
            Self::LOCAL_LENGTH => 0x69,
            Self::LOCAL_QP_OPERATION => 0x6f,
            Self::LOCAL_PROTECTION => 0x52,
            Self::FLUSHED => 0xf9,
            Self::BIND => 0x78,
            Self::REMOTE_INVALID_REQUEST => 0x8a,
            Self::REMOTE_ACCESS => 0x88,
            Self::REMOTE_OPERATION => 0x89,
            Self::RETRIES_EXCEEDED => 0x81,
            Self::RNR_RETRIES_EXCEEDED => 0x87,
            Self::REMOTE_ABORTED => 0x99,
            _ => 0,
        }
    }

    /// The code for a failure to place data that has arrived.
    pub fn vendor_syndrome_on_arrival(self) -> u8 {
        match self {
            Self::LOCAL_LENGTH => 0xd7,
            Self::LOCAL_PROTECTION => 0x33,
            _ => self.vendor_syndrome(),
        }
    }
}
