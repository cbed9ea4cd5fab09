//! What a program and a umad device exchange (Linux's `rdma/ib_user_mad.h`, ABI version 5).

use ib_protocol::layout::{Field, Layout, Span};
use ib_protocol::mad::{Class, Mad, Method};
use ib_protocol::{Gid, Lid, Qpn};
use rustix::io::Errno;

use super::rmpp::{self, OUI_CLASSES};

pub const VERSION: u32 = 5;
/// [`Header`] without the P_Key index, as a device has it until the program asks for that.
pub const OLD_HEADER_LEN: usize = 56;
const OUI: usize = 37;
/// The first class that no agent can have, directed SMPs aside, and the first such version.
const CLASS_LIMIT: u8 = 0x50;
const VERSION_LIMIT: u8 = 0x83;
const USER_RMPP: u32 = 1;

/// The numbers of the ioctls.
pub mod ioctl {
    pub const REGISTER: u8 = 1;
    pub const UNREGISTER: u8 = 2;
    pub const ENABLE_PKEY: u8 = 3;
    pub const REGISTER_2: u8 = 4;
}

ib_protocol::layout! {
    /// What comes before the MAD in a `read` or a `write`. The address is the other end's.
    pub struct Header[64] {
        agent: Native = bytes(0, 4),
        status: Native = bytes(4, 4),
        timeout_ms: Native = bytes(8, 4),
        retries: Native = bytes(12, 4),
        /// In a `read`: all its bytes, the header's included.
        length: Native = bytes(16, 4),
        qp: Qpn = bytes(21, 3),
        lid: Lid = bytes(28, 2),
        sl: u8 = byte(30, 3, 0),
        path_bits: u8 = byte(31, 6, 0),
        grh_present: u8 = bytes(32, 1),
        gid_index: u8 = bytes(33, 1),
        hop_limit: u8 = bytes(34, 1),
        traffic_class: u8 = bytes(35, 1),
        gid: Gid = bytes(36, 16),
        flow_label: u32 = bits(428, 20),
        /// In the host's byte order.
        pkey_index: [u8; 2] = bytes(56, 2),
    }

    pub struct Register[28] {
        methods: [u8; 16] = bytes(4, 16),
        qp: u8 = bytes(20, 1),
        class: Class = bytes(21, 1),
        class_version: u8 = bytes(22, 1),
        oui: u32 = bytes(23, 3),
        rmpp_version: u8 = bytes(26, 1),
    }

    pub struct Register2[40] {
        qp: Native = bytes(4, 4),
        class: Class = bytes(8, 1),
        class_version: u8 = bytes(9, 1),
        flags: Native = bytes(12, 4),
        methods: [u8; 16] = bytes(16, 16),
        oui: Native = bytes(32, 4),
        rmpp_version: u8 = bytes(36, 1),
    }
}

/// A number in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Native(pub u32);

impl Field for Native {
    const BITS: usize = 32;

    fn load(bytes: &[u8], span: Span) -> Self {
        Self(u32::from_ne_bytes(Field::load(bytes, span)))
    }

    fn store(self, bytes: &mut [u8], span: Span) {
        self.0.to_ne_bytes().store(bytes, span);
    }
}

/// What an agent is registered for.
#[derive(Clone, Copy)]
pub struct Registration {
    pub class: Class,
    class_version: u8,
    /// Zero in a class with none.
    oui: u32,
    /// A bit for each method whose requests it takes.
    methods: u128,
    /// Whether the device does RMPP for it.
    pub has_rmpp: bool,
    /// Whether it does RMPP by itself, and so takes every segment of an answer.
    pub does_own_rmpp: bool,
}

impl Registration {
    /// Reads the argument of either ioctl that registers.
    pub fn read(number: u8, argument: &[u8]) -> Result<Self, Errno> {
        let wish = match number {
            ioctl::REGISTER => Register::read(argument).map(Register2::from),
            _ => Register2::read(argument),
        };
        let wish = wish.ok_or(Errno::FAULT)?;
        let (class, Native(qp), Native(flags)) = (wish.class(), wish.qp(), wish.flags());
        let has_oui = OUI_CLASSES.contains(&class.0);
        let oui = if has_oui { wish.oui().0 } else { 0 };
        // Class 0 is for an agent that only asks, in any class.
        let suits_class = class.0 == 0
            || (class.0 < CLASS_LIMIT || class.is_subnet())
                && wish.class_version() < VERSION_LIMIT
                && class.is_subnet() == (qp == Qpn::SMI.0)
                && (!has_oui || (1..1 << 24).contains(&oui))
                && (wish.rmpp_version() == 0 || rmpp::data_offset(class).is_some());
        if !suits_class || qp > Qpn::GSI.0 || flags > USER_RMPP || wish.rmpp_version() > 1 {
            return Err(Errno::INVAL);
        }
        Ok(Self {
            class,
            class_version: wish.class_version(),
            oui,
            methods: if class.0 == 0 { 0 } else { u128::from_le_bytes(wish.methods()) },
            has_rmpp: wish.rmpp_version() != 0 && flags != USER_RMPP,
            does_own_rmpp: flags == USER_RMPP,
        })
    }

    pub fn has_method(&self, method: Method) -> bool {
        self.methods.checked_shr(method.0.into()).is_some_and(|bits| bits & 1 != 0)
    }

    pub fn takes(&self, request: &Mad) -> bool {
        (self.class, self.class_version) == (request.class(), request.class_version())
            && self.has_method(request.method())
            && (self.oui == 0 || request.0[OUI..OUI + 3] == self.oui.to_be_bytes()[1..])
    }

    /// Whether some request would be for both.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.class, self.class_version, self.oui) == (other.class, other.class_version, other.oui)
            && self.methods & other.methods != 0
    }
}

impl From<Register> for Register2 {
    fn from(old: Register) -> Self {
        Self::default()
            .with_qp(Native(old.qp().into()))
            .with_class(old.class())
            .with_class_version(old.class_version())
            .with_methods(old.methods())
            .with_oui(Native(old.oui()))
            .with_rmpp_version(old.rmpp_version())
    }
}
