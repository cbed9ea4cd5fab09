//! The connection manager's messages (IBA chapter 12), as far as they explain a refusal.
//!
//! Each layout is a whole MAD, whose message starts at byte 24.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Attribute;
use crate::Qpn;

/// The attributes of communication management.
#[allow(missing_docs)]
impl Attribute {
    pub const CM_REQ: Self = Self(0x0010);
    pub const CM_REJ: Self = Self(0x0012);
    pub const CM_REP: Self = Self(0x0013);
    pub const CM_SIDR_REQ: Self = Self(0x0017);
    pub const CM_SIDR_REP: Self = Self(0x0018);
}

crate::layout! {
    /// REQ, which asks for a connection (IBA 12.6.5).
    pub struct Request[256] {
        local_id: u32 = bytes(24, 4),
        service_id: u64 = bytes(32, 8),
        local_qpn: Qpn = bytes(56, 3),
        ip_header: IpHeader = bytes(164, 36),
    }

    /// REP, which accepts one (IBA 12.6.8).
    pub struct Reply[256] {
        local_id: u32 = bytes(24, 4),
        local_qpn: Qpn = bytes(36, 3),
    }

    /// REJ, which refuses either (IBA 12.6.7).
    pub struct Reject[256] {
        remote_id: u32 = bytes(28, 4),
        /// 0 for a REQ, 1 for a REP, and 2 if it answers no message.
        rejected: u8 = byte(32, 7, 6),
        reason: u16 = bytes(34, 2),
        private_data: [u8; 148] = bytes(108, 148),
    }

    /// SIDR_REQ, which asks for the QP of a datagram service (IBA 12.11.1).
    pub struct Lookup[256] {
        id: u32 = bytes(24, 4),
        service_id: u64 = bytes(32, 8),
        ip_header: IpHeader = bytes(40, 36),
    }

    /// SIDR_REP, which answers it (IBA 12.11.2).
    pub struct LookupReply[256] {
        id: u32 = bytes(24, 4),
        status: u8 = bytes(28, 1),
    }

    /// How rdma_cm starts the private data of a request (IBA annex A11).
    pub struct IpHeader[36] {
        ip_version: u8 = byte(1, 7, 4),
        destination: [u8; 16] = bytes(20, 16),
        destination_v4: u32 = bytes(32, 4),
    }
}

/// What a request asks for.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Its ID, which for rdma_cm holds a port space and a port.
    pub id: u64,
    /// It counts only for rdma_cm.
    pub ip_header: IpHeader,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = match self.id >> 16 {
            0x0106 => "TCP",
            0x0111 => "UDP",
            0x013f => "IB",
            0x0002 => "IPOIB",
            _ => return write!(f, "service ID {:#018x}", self.id),
        };
        write!(f, "port {} (RDMA_PS_{space})", self.id & 0xffff)?;
        let address: IpAddr = match self.ip_header.ip_version() {
            4 => Ipv4Addr::from(self.ip_header.destination_v4()).into(),
            6 => Ipv6Addr::from(self.ip_header.destination()).into(),
            _ => return Ok(()),
        };
        write!(f, " of {address}")
    }
}

impl Reject {
    /// Its reason in words (IBA 12.6.7.2).
    pub fn cause(&self) -> &'static str {
        match self.reason() {
            1 => "it has no QP to spare",
            2 => "it has no end-to-end context to spare",
            3 => "it is out of resources",
            4 => "it timed out, or gave up waiting for an answer",
            5 => "it does not support the request",
            6 => "it does not know the communication ID",
            7 => "the communication IDs and the QP do not belong to one connection",
            8 => "no listener has that service ID or port",
            9 => "it does not take that transport service type",
            10 => "a stale connection: it still has one with that QP number",
            11 => "the reliable datagram channel does not exist",
            12 => "it does not accept the primary path's GID",
            13 => "it does not accept the primary path's LID",
            14 => "it does not accept the primary path's service level",
            15 => "it does not accept the primary path's traffic class",
            16 => "it does not accept the primary path's hop limit",
            17 => "it does not accept the primary path's packet rate",
            18 => "it does not accept the alternate path's GID",
            19 => "it does not accept the alternate path's LID",
            20 => "it does not accept the alternate path's service level",
            21 => "it does not accept the alternate path's traffic class",
            22 => "it does not accept the alternate path's hop limit",
            23 => "it does not accept the alternate path's packet rate",
            24 => "it redirects the request to another port and connection manager",
            25 => "it redirects the request to another port",
            26 => "it does not support the path MTU",
            27 => "too few responder resources are offered for its reads and atomics",
            28 => "the program or protocol there refused, or closed its end",
            29 => "it does not accept the RNR retry count",
            30 => "the local communication ID is already in use",
            31 => "it does not support this version of the connection manager",
            32 => "it does not accept the primary path's flow label",
            33 => "it does not accept the alternate path's flow label",
            35 => "it does not support the vendor's options (ECE)",
            _ => "a reason that hcasim does not know",
        }
    }
}

impl LookupReply {
    /// Its status in words, unless it is a success.
    pub fn cause(&self) -> Option<&'static str> {
        Some(match self.status() {
            0 => return None,
            1 => "no listener has that service ID or port",
            2 => "the program or protocol there refused",
            3 => "it has no QP to spare",
            4 => "it redirects the request",
            5 => "it does not support this version of the connection manager",
            _ => "a status that hcasim does not know",
        })
    }
}
