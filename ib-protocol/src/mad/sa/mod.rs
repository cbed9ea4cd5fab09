//! Subnet administration's MADs and records (IBA chapter 15).

mod rate;
mod records;

pub use rate::Rate;
pub use records::{
    GuidInfoRecord, InformInfo, InformInfoRecord, JoinState, LinearTableRecord, LinkRecord,
    McMemberRecord, MultiPathRecord, MulticastTableRecord, NodeRecord, NoticeRecord,
    PKeyTableRecord, PathRecord, PortInfoRecord, Record, Selector, ServiceRecord, SlToVlRecord,
    SmInfoRecord, SwitchInfoRecord, VlArbitrationRecord, record_name,
};

use super::{Class, Mad, Method};
use crate::layout::Layout;

crate::layout! {
    /// A MAD of subnet administration, with its RMPP header (IBA 13.6.2.1, 15.2.1.1).
    pub struct SaMad[256] {
        mad: Mad = bytes(0, 256),
        rmpp_version: u8 = bytes(24, 1),
        rmpp_type: RmppType = bytes(25, 1),
        rmpp_response_time: u8 = byte(26, 7, 3),
        rmpp_last: bool = byte(26, 2, 2),
        rmpp_first: bool = byte(26, 1, 1),
        rmpp_active: bool = byte(26, 0, 0),
        rmpp_status: u8 = bytes(27, 1),
        segment: u32 = bytes(28, 4),
        /// In the first segment, all segments' payloads; in the last, its own.
        payload_len: u32 = bytes(32, 4),
        /// In an acknowledgement, the last segment that may be sent.
        window_last: u32 = bytes(32, 4),
        sm_key: u64 = bytes(36, 8),
        /// The distance between a table's records, in units of 8 bytes.
        attribute_offset: u16 = bytes(44, 2),
        /// A bit for each field of the record that the request gives.
        components: u64 = bytes(48, 8),
        data: [u8; 200] = bytes(56, 200),
    }
}

crate::wire_enum! {
    /// What an RMPP packet is for.
    pub struct RmppType(u8) {
        DATA = 1,
        ACK = 2,
        STOP = 3,
        ABORT = 4,
    }
}

impl SaMad {
    /// The bytes of records that one MAD holds.
    pub const DATA_LEN: usize = 200;
    /// The bytes of SA header, which RMPP counts in every segment's payload.
    pub const HEADER_LEN: usize = 20;

    /// A request about the fields of `record` that `components` names.
    pub fn request<R: Record>(method: Method, record: &R, components: u64) -> Self {
        let mad = Mad::request(Class::ADMINISTRATION, method, R::ATTRIBUTE, 0);
        Self(mad.0).with_components(components).with_record(record)
    }

    /// The same MAD with its RMPP header cleared.
    #[must_use]
    pub fn without_rmpp(self) -> Self {
        let cleared = self.with_rmpp_version(0).with_rmpp_type(RmppType(0)).with_rmpp_status(0);
        let cleared = cleared.with_rmpp_active(false).with_rmpp_first(false).with_rmpp_last(false);
        cleared.with_rmpp_response_time(0).with_segment(0).with_payload_len(0)
    }

    /// The first record.
    pub fn record<T: Layout>(&self) -> T {
        T::read(&self.data()).unwrap_or_default()
    }

    /// The same MAD, holding `record` alone.
    #[must_use]
    pub fn with_record<T: Layout>(self, record: &T) -> Self {
        self.with_records(record.as_bytes())
    }

    /// The same MAD, holding as many of `bytes` as fit.
    #[must_use]
    pub fn with_records(self, bytes: &[u8]) -> Self {
        self.with_data(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    }
}
