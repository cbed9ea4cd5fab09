//! The datagrams and socket names of ibsim's client library (its `ibsim.h`, on 64-bit Linux).

use std::io;
use std::os::fd::OwnedFd;

use ib_protocol::Lid;
use ib_protocol::layout::{Field, Span};
use ib_protocol::mad::Mad;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub const MAGIC: Native = Native(0xdead_beef);
/// ETIMEDOUT: how the kernel hands back a request that got no answer.
pub const TIMED_OUT: u32 = 110;

ib_protocol::layout! {
    /// A request on the control socket, or its answer.
    pub struct Control[80] {
        magic: Native = bytes(0, 4),
        client: Native = bytes(4, 4),
        kind: Native = bytes(8, 4),
        data: [u8; 64] = bytes(16, 64),
        /// In `CONNECT`: the number in the client's socket names; in the answer, that in ours.
        socket_number: Native = bytes(16, 4),
        /// In `CONNECT`: `SIM_SET_ISSM`.
        starts_as_sm: Native = bytes(24, 4),
        /// In `CONNECT`: `SIM_HOST`, padded with zeros.
        node: [u8; 32] = bytes(28, 32),
        /// In `SET_IS_SM`.
        is_sm: Native = bytes(16, 4),
        /// In the answer to `GET_VENDOR`, as are the next two.
        vendor_id: Native = bytes(16, 4),
        device_id: Native = bytes(20, 4),
        revision: Native = bytes(24, 4),
    }

    /// A MAD on its way to or from a client.
    pub struct Envelope[288] {
        dlid: Native = bytes(0, 4),
        slid: Native = bytes(4, 4),
        dest_qp: u32 = bytes(8, 4),
        source_qp: u32 = bytes(12, 4),
        status: u32 = bytes(16, 4),
        /// How many of the MAD's bytes count.
        length: u64 = bytes(24, 8),
        mad: Mad = bytes(32, 256),
    }
}

/// The kinds of [`Control`] that the library sends or understands.
pub mod kind {
    use super::Native;

    pub const ERROR: Native = Native(0);
    pub const CONNECT: Native = Native(1);
    pub const DISCONNECT: Native = Native(2);
    pub const GET_VENDOR: Native = Native(4);
    pub const GET_NODE_INFO: Native = Native(7);
    pub const GET_PORT_INFO: Native = Native(8);
    pub const SET_IS_SM: Native = Native(9);
    pub const GET_PKEYS: Native = Native(10);
}

/// A number in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Native(pub u32);

impl Native {
    /// The library widens a big-endian LID as if it were the host's number.
    pub fn from_lid(lid: Lid) -> Self {
        Self(lid.0.to_be().into())
    }

    #[allow(clippy::cast_possible_truncation, reason = "it undoes `from_lid`")]
    pub fn lid(self) -> Lid {
        Lid(u16::from_be(self.0 as u16))
    }
}

impl Field for Native {
    const BITS: usize = 32;

    fn load(bytes: &[u8], span: Span) -> Self {
        Self(u32::from_ne_bytes(Field::load(bytes, span)))
    }

    fn store(self, bytes: &mut [u8], span: Span) {
        self.0.to_ne_bytes().store(bytes, span);
    }
}

/// The abstract address `lab:role`. The library counts the closing zero as part of a name.
pub fn address(lab: &str, role: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{lab}:{role}\0").as_bytes())?)
}

pub fn datagram_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?)
}
