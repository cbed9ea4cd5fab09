//! What a completion says.

use device_model::connectx::Syndrome;
use device_model::mlx4::abi::wqe::SendOpcode;
use ib_protocol::{Lid, Qpn};

use crate::settings::named_codes;
use crate::{Error, Result};

named_codes! {
    /// How a work request ended.
    #[allow(missing_docs)]
    pub enum Status from Syndrome {
        Success = Syndrome(0),
        LocalLength = Syndrome::LOCAL_LENGTH,
        LocalQpOperation = Syndrome::LOCAL_QP_OPERATION,
        LocalProtection = Syndrome::LOCAL_PROTECTION,
        Flushed = Syndrome::FLUSHED,
        BindFailed = Syndrome::BIND,
        BadResponse = Syndrome::BAD_RESPONSE,
        LocalAccess = Syndrome::LOCAL_ACCESS,
        RemoteInvalidRequest = Syndrome::REMOTE_INVALID_REQUEST,
        RemoteAccess = Syndrome::REMOTE_ACCESS,
        RemoteOperation = Syndrome::REMOTE_OPERATION,
        RetriesExceeded = Syndrome::RETRIES_EXCEEDED,
        RnrRetriesExceeded = Syndrome::RNR_RETRIES_EXCEEDED,
        RemoteAborted = Syndrome::REMOTE_ABORTED,
    }
}

/// What kind of work completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Operation {
    Nop,
    Send,
    LargeSend,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    MaskedCompareSwap,
    MaskedFetchAdd,
    Bind,
    FastRegister,
    LocalInvalidate,
    Receive,
    /// A receive that an RDMA write with immediate data took.
    ReceiveWrite,
    MapPages,
    Protect,
    ChangeTags,
    /// News of the tag whose index is the identifier. `raw` is a `TagCompletion`.
    Tag,
    /// A block is wrong in the key that is the identifier. `raw` is a `SignatureError`.
    SignatureError,
}

/// The end of one work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The request's own identifier.
    pub id: u64,
    /// The QP that did the work.
    pub qp: Qpn,
    /// How it ended. After a failure, only the fields up to `is_send` count.
    pub status: Status,
    /// The vendor's own code for a failure.
    pub vendor_syndrome: u8,
    /// Whether the request was on the send queue.
    pub is_send: bool,
    /// What was done; `None` after a failure.
    pub operation: Option<Operation>,
    /// The bytes received or read. For a datagram, 40 bytes of room for a GRH count too.
    pub length: u32,
    /// The immediate data that came with the message.
    pub immediate: Option<u32>,
    /// The key that the message invalidated.
    pub invalidated: Option<u32>,
    /// A datagram's source QP.
    pub source_qp: Qpn,
    /// A datagram's source LID, unless an mlx4 CQ has timestamps.
    pub source_lid: Lid,
    /// A datagram's service level, unless an mlx4 CQ has timestamps.
    pub sl: u8,
    /// Whether a datagram came with a GRH.
    pub has_grh: bool,
    /// Whether the card found a datagram's IPv4 and TCP or UDP checksums right.
    pub checksums_ok: bool,
    /// The card's clock, if the CQ has timestamps.
    pub timestamp: Option<u64>,
    /// The CQE as the card wrote it. mlx4's has 32 bytes.
    pub raw: [u8; 64],
}

impl Completion {
    /// A completion that says no more than this. `outcome` is its operation, or its two syndromes.
    pub(crate) fn new(
        (id, qp, is_send): (u64, Qpn, bool),
        outcome: Result<Option<Operation>, (Syndrome, u8)>,
        entry: &[u8],
    ) -> Result<Self> {
        let status = match outcome {
            Ok(operation) => operation.map(|_| Status::Success),
            Err((syndrome, _)) => Status::from_code(syndrome).filter(|&it| it != Status::Success),
        };
        let unknown = || Error::Card(format!("it wrote an unknown completion, {entry:02x?}"));
        let mut raw = [0; 64];
        raw[..entry.len()].copy_from_slice(entry);
        Ok(Self {
            id,
            qp,
            status: status.ok_or_else(unknown)?,
            vendor_syndrome: outcome.err().map_or(0, |(_, vendor)| vendor),
            is_send,
            operation: outcome.ok().flatten(),
            length: 0,
            immediate: None,
            invalidated: None,
            source_qp: Qpn(0),
            source_lid: Lid(0),
            sl: 0,
            has_grh: false,
            checksums_ok: false,
            timestamp: None,
            raw,
        })
    }
}

impl Status {
    /// The card's code for a failure.
    pub fn syndrome(self) -> Option<Syndrome> {
        (self != Self::Success).then(|| self.code())
    }
}

impl Operation {
    /// mlx5 numbers what it shares with mlx4 alike.
    pub(crate) fn of_send(opcode: SendOpcode) -> Option<Self> {
        Some(match opcode {
            SendOpcode::NOP => Self::Nop,
            SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE | SendOpcode::SEND_INVALIDATE => {
                Self::Send
            }
            SendOpcode::LARGE_SEND => Self::LargeSend,
            SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE => Self::Write,
            SendOpcode::READ => Self::Read,
            SendOpcode::COMPARE_SWAP => Self::CompareSwap,
            SendOpcode::FETCH_ADD => Self::FetchAdd,
            SendOpcode::MASKED_COMPARE_SWAP => Self::MaskedCompareSwap,
            SendOpcode::MASKED_FETCH_ADD => Self::MaskedFetchAdd,
            SendOpcode::BIND => Self::Bind,
            SendOpcode::FAST_REGISTER => Self::FastRegister,
            SendOpcode::LOCAL_INVALIDATE => Self::LocalInvalidate,
            _ => return None,
        })
    }
}
