//! The header that all MADs share, and what subnet management adds to it.

use crate::layout::Layout;
use crate::{Gid, Lid, PKey, Qpn};

crate::layout! {
    /// A management datagram (IBA 13.4.3). The fields from `m_key` on exist in SMPs only
    /// (IBA 14.2.1), and the hop, route and direction fields in directed-route ones only.
    pub struct Mad[256] {
        base_version: u8 = bytes(0, 1),
        class: Class = bytes(1, 1),
        class_version: u8 = bytes(2, 1),
        method: Method = bytes(3, 1),
        /// The direction bit: set on the way back.
        returning: bool = bits(32, 1),
        status: Status = bits(33, 15),
        hop_pointer: u8 = bytes(6, 1),
        hop_count: u8 = bytes(7, 1),
        tid: u64 = bytes(8, 8),
        attribute: Attribute = bytes(16, 2),
        modifier: u32 = bytes(20, 4),
        m_key: u64 = bytes(24, 8),
        dr_slid: Lid = bytes(32, 2),
        dr_dlid: Lid = bytes(34, 2),
        smp_data: [u8; 64] = bytes(64, 64),
    }

    /// What a class's agent can do, and where it is (IBA 13.4.8.1).
    pub struct ClassPortInfo[72] {
        base_version: u8 = bytes(0, 1),
        class_version: u8 = bytes(1, 1),
        capabilities: u16 = bytes(2, 2),
        capabilities2: u32 = bits(32, 27),
        response_time: u8 = bits(59, 5),
        redirect_gid: Gid = bytes(8, 16),
        redirect_lid: Lid = bytes(28, 2),
        redirect_pkey: PKey = bytes(30, 2),
        redirect_qp: Qpn = bytes(33, 3),
        redirect_qkey: u32 = bytes(36, 4),
        trap_qkey: u32 = bytes(68, 4),
    }
}

crate::wire_enum! {
    /// A management class.
    pub struct Class(u8) {
        SUBNET = 0x01,
        ADMINISTRATION = 0x03,
        PERFORMANCE = 0x04,
        CONNECTION = 0x07,
        CONGESTION = 0x21,
        /// The vendor class of `ibping`.
        PING = 0x32,
        SUBNET_DIRECTED = 0x81,
    }

    /// What a MAD asks for or answers.
    pub struct Method(u8) {
        GET = 0x01,
        SET = 0x02,
        SEND = 0x03,
        TRAP = 0x05,
        REPORT = 0x06,
        TRAP_REPRESS = 0x07,
        GET_TABLE = 0x12,
        GET_TRACE_TABLE = 0x13,
        GET_MULTI = 0x14,
        DELETE = 0x15,
        GET_RESPONSE = 0x81,
        REPORT_RESPONSE = 0x86,
        GET_TABLE_RESPONSE = 0x92,
        GET_MULTI_RESPONSE = 0x94,
        DELETE_RESPONSE = 0x95,
    }

    /// How a request went. The `SA_` values belong to subnet administration.
    pub struct Status(u16) {
        OK = 0,
        BUSY = 0x0001,
        BAD_VERSION = 0x0004,
        UNSUPPORTED_METHOD = 0x0008,
        UNSUPPORTED_ATTRIBUTE = 0x000c,
        INVALID_VALUE = 0x001c,
        SA_NO_RESOURCES = 0x0100,
        SA_REQUEST_INVALID = 0x0200,
        SA_NO_RECORDS = 0x0300,
        SA_TOO_MANY_RECORDS = 0x0400,
        SA_INVALID_GID = 0x0500,
        SA_INSUFFICIENT_COMPONENTS = 0x0600,
        SA_REQUEST_DENIED = 0x0700,
    }

    /// An attribute. Each class numbers its own; the names are subnet management's.
    pub struct Attribute(u16) {
        CLASS_PORT_INFO = 0x0001,
        NOTICE = 0x0002,
        INFORM_INFO = 0x0003,
        NODE_DESCRIPTION = 0x0010,
        NODE_INFO = 0x0011,
        SWITCH_INFO = 0x0012,
        GUID_INFO = 0x0014,
        PORT_INFO = 0x0015,
        PKEY_TABLE = 0x0016,
        SL_TO_VL_TABLE = 0x0017,
        VL_ARBITRATION_TABLE = 0x0018,
        LINEAR_FORWARDING_TABLE = 0x0019,
        MULTICAST_FORWARDING_TABLE = 0x001b,
        SM_INFO = 0x0020,
        LED_INFO = 0x0031,
        PORT_INFO_EXTENDED = 0x0033,
        /// Mellanox's, for FDR10.
        EXTENDED_PORT_INFO = 0xff90,
    }
}

/// The attributes of performance management.
#[allow(missing_docs)]
impl Attribute {
    pub const PORT_SAMPLES_CONTROL: Self = Self(0x0010);
    pub const PORT_COUNTERS: Self = Self(0x0012);
    pub const PORT_RCV_ERROR_DETAILS: Self = Self(0x0015);
    pub const PORT_XMIT_DISCARD_DETAILS: Self = Self(0x0016);
    pub const PORT_OP_RCV_COUNTERS: Self = Self(0x0017);
    pub const PORT_FLOW_CTL_COUNTERS: Self = Self(0x0018);
    pub const PORT_VL_OP_PACKETS: Self = Self(0x0019);
    pub const PORT_VL_OP_DATA: Self = Self(0x001a);
    pub const PORT_VL_XMIT_FLOW_CTL_UPDATE_ERRORS: Self = Self(0x001b);
    pub const PORT_VL_XMIT_WAIT_COUNTERS: Self = Self(0x001c);
    pub const PORT_COUNTERS_EXTENDED: Self = Self(0x001d);
    pub const PORT_RCV_CON_CTRL: Self = Self(0x0031);
    pub const PORT_SL_RCV_FECN: Self = Self(0x0032);
    pub const PORT_SL_RCV_BECN: Self = Self(0x0033);
    pub const PORT_XMIT_CON_CTRL: Self = Self(0x0034);
    pub const PORT_VL_XMIT_TIME_CONG: Self = Self(0x0035);
}

impl Class {
    /// Whether its MADs are SMPs, which travel on QP0 and VL15.
    pub const fn is_subnet(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }

    /// Whether it is one of those on QP1 that a node's [`Agent`](crate::agent::Agent) answers.
    pub const fn is_for_agent(self) -> bool {
        matches!(self, Self::PERFORMANCE | Self::CONGESTION)
    }

    /// Its current version.
    pub const fn version(self) -> u8 {
        if matches!(self, Self::ADMINISTRATION | Self::CONGESTION) { 2 } else { 1 }
    }
}

impl Method {
    const RESPONSE_BIT: u8 = 0x80;

    /// Whether it answers another MAD.
    pub const fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0 || matches!(self, Self::TRAP_REPRESS)
    }

    /// The method that answers this one.
    #[must_use]
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            _ => Self(self.0 | Self::RESPONSE_BIT),
        }
    }
}

impl Mad {
    /// The length of every MAD.
    pub const LEN: usize = 256;
    /// The most hops that a directed route has.
    pub const MAX_HOPS: u8 = 63;
    const DATA: usize = 64;
    const INITIAL_PATH: usize = 128;
    const RETURN_PATH: usize = 192;

    /// A request with no data, in the class's current version.
    #[inline]
    pub fn request(class: Class, method: Method, attribute: Attribute, modifier: u32) -> Self {
        let mut mad = Self::default();
        mad.set_base_version(1);
        mad.set_class(class);
        mad.set_class_version(class.version());
        mad.set_method(method);
        mad.set_attribute(attribute);
        mad.set_modifier(modifier);
        mad
    }

    /// An SMP that leaves through each port of `path` in turn. Hops past the 63rd are left out.
    #[inline]
    pub fn directed(method: Method, attribute: Attribute, modifier: u32, path: &[u8]) -> Self {
        let mut smp = Self::request(Class::SUBNET_DIRECTED, method, attribute, modifier);
        smp.set_dr_slid(Lid::PERMISSIVE);
        smp.set_dr_dlid(Lid::PERMISSIVE);
        for (hop, &port) in (1..=Self::MAX_HOPS).zip(path) {
            smp.0[Self::INITIAL_PATH + usize::from(hop)] = port;
            smp.set_hop_count(hop);
        }
        smp
    }

    /// The MAD in a packet's payload, if it is long enough.
    pub fn from_payload(payload: &[u8]) -> Option<Self> {
        Self::read(payload)
    }

    /// This MAD turned into its own answer, with the direction bit clear.
    #[must_use]
    pub fn answer(&self, status: Status) -> Self {
        let mut answer = *self;
        answer.make_answer(status);
        answer
    }

    /// [`Self::answer`], in place.
    #[inline]
    pub fn make_answer(&mut self, status: Status) {
        self.set_method(self.method().response());
        self.set_returning(false);
        self.set_status(status);
    }

    /// The attribute in an SMP or a performance MAD.
    pub fn data<T: Layout>(&self) -> T {
        T::read(self.data_bytes()).unwrap_or_default()
    }

    /// Stores the attribute of an SMP or a performance MAD.
    pub fn set_data<T: Layout>(&mut self, value: &T) {
        self.data_bytes_mut()[..T::SIZE].copy_from_slice(value.as_bytes());
    }

    /// The same MAD, holding `value` as its attribute.
    #[must_use]
    pub fn with_data<T: Layout>(mut self, value: &T) -> Self {
        self.set_data(value);
        self
    }

    /// Everything from the start of an SMP's or a performance MAD's attribute.
    pub fn data_bytes(&self) -> &[u8] {
        &self.0[Self::DATA..]
    }

    /// [`Self::data_bytes`], to change.
    pub fn data_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0[Self::DATA..]
    }

    /// The port to leave through at each hop, from index 1.
    pub fn initial_path(&self) -> &[u8] {
        &self.0[Self::INITIAL_PATH..Self::RETURN_PATH]
    }

    /// The port that the SMP came in through at each hop, from index 1.
    pub fn return_path(&self) -> &[u8] {
        &self.0[Self::RETURN_PATH..]
    }

    /// [`Self::return_path`], to change.
    pub fn return_path_mut(&mut self) -> &mut [u8] {
        &mut self.0[Self::RETURN_PATH..]
    }
}
