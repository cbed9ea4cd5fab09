//! Work requests and their completions.

use std::ops::Range;

use ib_protocol::diagnosis::{Code, Failure};
use ib_protocol::ethernet::{Mac, RoceFormat, Tag};
use ib_protocol::packet::{AtomicEth, AtomicMasks};
use ib_protocol::{Lid, Qpn};

use crate::{Checksums, DataList, Recipient, Route};

/// A send WQE. The engine keeps one and has it filled in again, so its buffers are reused.
#[derive(Default)]
pub struct SendRequest {
    /// Its place in the queue, while the rest is valid.
    pub(crate) index: Option<u32>,
    /// How many places of the queue it takes: at least one.
    pub places: u32,
    pub silent_when_flushed: bool,
    pub opcode: Opcode,
    pub signaled: bool,
    pub solicited: bool,
    /// It waits for earlier reads and atomics.
    pub fence: bool,
    /// It waits for all earlier requests.
    pub strong_order: bool,
    pub force_loopback: bool,
    /// Immediate data, or the key to invalidate.
    pub immediate: u32,
    /// For XRC.
    pub remote_srq: u32,
    /// For DC.
    pub target: Option<Box<Target>>,
    pub operands: Operands,
    /// Its total is at most the card's longest message, and 8 for an atomic.
    pub data: DataList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Opcode {
    #[default]
    Send,
    SendImmediate,
    SendInvalidate,
    /// A TCP or UDP segment that the card cuts into datagrams or frames.
    LargeSend,
    Write,
    WriteImmediate,
    Read,
    CompareSwap,
    FetchAdd,
    MaskedCompareSwap,
    MaskedFetchAdd,
    /// It sends no packet. The number is the card's own.
    Local(u8),
}

impl Opcode {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteImmediate)
    }

    pub fn is_atomic(self) -> bool {
        use Opcode::{CompareSwap, FetchAdd, MaskedCompareSwap, MaskedFetchAdd};
        matches!(self, CompareSwap | FetchAdd | MaskedCompareSwap | MaskedFetchAdd)
    }

    /// Whether data comes back, so that no plain ACK can complete it.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }
}

/// The DC target that a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub route: Route,
    pub number: Qpn,
    pub key: u64,
}

/// What a request has besides its data.
#[derive(Clone, Default)]
pub enum Operands {
    #[default]
    None,
    Rdma {
        address: u64,
        rkey: u32,
    },
    Atomic(AtomicEth, AtomicMasks),
    Datagram(Datagram),
    /// The data is an Ethernet frame.
    Frame(FrameOptions),
    /// The data is a whole packet, as QP0 and QP1 may give it. The card adds the lane and the CRCs.
    Prebuilt {
        keeps_slid: bool,
        uses_vl15: bool,
    },
}

#[derive(Clone)]
pub struct Datagram {
    pub route: Route,
    pub qpn: Qpn,
    /// With its top bit set, it stands for the sending QP's own.
    pub qkey: u32,
    pub ip_checksum: bool,
    pub transport_checksum: bool,
    /// For a large send: how much data each packet gets.
    pub segment_bytes: u16,
    /// For a large send: where the headers to repeat lie in [`DataList::bytes`].
    pub headers: Range<usize>,
}

/// What the card does to a frame as it sends it. The fields are as in a [`Datagram`].
#[derive(Clone)]
pub struct FrameOptions {
    /// It goes in behind the MACs.
    pub tag: Option<Tag>,
    pub loopback: Loopback,
    pub ip_checksum: bool,
    pub transport_checksum: bool,
    pub segment_bytes: u16,
    pub headers: Range<usize>,
}

/// Whether a frame that goes on the wire is offered to the card's own queues too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loopback {
    Always,
    IfFor(Mac),
}

/// A receive WQE that has been taken from its queue.
#[derive(Default)]
pub struct RecvRequest {
    pub index: u32,
    /// The SRQ that it came from.
    pub srq: Option<u32>,
    pub cq: u32,
    pub pd: u32,
    pub data: DataList,
    /// Only on a QP that matches tags.
    pub tagged: Option<Box<Tagged>>,
}

/// What tag matching has made of a message.
pub struct Tagged {
    /// The part of the first packet's payload that goes into the buffer.
    pub kept: Range<usize>,
    /// The card's own number for it.
    pub outcome: u8,
    /// The start of the message.
    pub header: [u8; 16],
}

/// How a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    LocalLength,
    LocalQpOperation,
    LocalProtection,
    Flushed,
    Bind,
    BadResponse,
    LocalAccess,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetriesExceeded,
    RnrRetriesExceeded,
}

pub type WorkError = Failure<Status>;

pub enum WorkCompletion<'a> {
    Sent {
        index: u32,
        opcode: Opcode,
        length: u32,
    },
    /// The `cause` is for vendor syndromes. A WQE that was never begun may have no `opcode`.
    SendFailed {
        index: u32,
        status: Status,
        cause: Code,
        opcode: Option<Opcode>,
    },
    Received(&'a RecvRequest, Received),
    ReceivedFrame(&'a RecvRequest, &'a ReceivedFrame),
    /// With no request, it is the one at `index` of the QP's own queue.
    ReceiveFailed {
        request: Option<&'a RecvRequest>,
        index: u32,
        status: Status,
    },
}

#[derive(Clone, Copy)]
pub struct Received {
    pub arrival: Arrival,
    /// With the room for a GRH, for a datagram.
    pub length: u32,
    pub solicited: bool,
    pub source_qp: Qpn,
    pub slid: Lid,
    pub sl: u8,
    pub path_bits: u8,
    pub has_grh: bool,
    pub pkey_index: u16,
    pub checksums: Option<Checksums>,
    /// On RoCE.
    pub origin: Option<Origin>,
}

/// The frame that a RoCE message ended in.
#[derive(Clone, Copy)]
pub struct Origin {
    pub source: Mac,
    pub tag: Option<Tag>,
    pub format: RoceFormat,
}

/// A frame that a raw packet QP has received.
#[derive(Clone, Copy)]
pub struct ReceivedFrame {
    pub recipient: Recipient,
    pub length: u32,
    /// The one that was stripped.
    pub tag: Option<Tag>,
    pub checksums: Option<Checksums>,
    /// The ones' complement sum of all that the buffer holds behind its first 14 bytes.
    pub sum: u16,
}

/// What took a receive, with its immediate data or the key that it invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Send,
    SendImmediate(u32),
    SendInvalidate(u32),
    WriteImmediate(u32),
}

/// The status of a request that is refused for this reason before it has begun.
impl From<Code> for Status {
    fn from(code: Code) -> Self {
        if code == crate::codes::BAD_LENGTH { Self::LocalLength } else { Self::LocalQpOperation }
    }
}
