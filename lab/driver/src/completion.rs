//! What a completion says.

use device_model::mlx4::abi::entry::{Cqe, Syndrome, cqe_opcode};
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
}

/// The end of one work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The request's own identifier.
    pub id: u64,
    /// The QP that did the work.
    pub qp: Qpn,
    /// How it ended. After a failure, only the fields above and `is_send` count.
    pub status: Status,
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
    /// A datagram's source LID, unless the CQ has timestamps.
    pub source_lid: Lid,
    /// A datagram's service level, unless the CQ has timestamps.
    pub sl: u8,
    /// Whether a datagram came with a GRH.
    pub has_grh: bool,
    /// Whether the card found a datagram's IPv4 and TCP or UDP checksums right.
    pub checksums_ok: bool,
    /// The card's clock, if the CQ has timestamps.
    pub timestamp: Option<u64>,
    /// The CQE as the card wrote it.
    pub raw: Cqe,
}

impl Completion {
    pub(crate) fn decode(cqe: Cqe, id: u64, timestamps: bool) -> Result<Self> {
        let unknown = || Error::Card(format!("it wrote an unknown completion, {cqe:?}"));
        let (status, operation) = if cqe.opcode() == cqe_opcode::ERROR {
            let failure = Status::from_code(cqe.syndrome()).filter(|&s| s != Status::Success);
            (failure.ok_or_else(unknown)?, None)
        } else {
            (Status::Success, Some(operation(&cqe).ok_or_else(unknown)?))
        };
        let carried = |opcodes: &[u8]| {
            (!cqe.is_send() && opcodes.contains(&cqe.opcode())).then(|| cqe.immediate())
        };
        let high = cqe.timestamp_high().wrapping_add((cqe.timestamp_low() == 0).into());
        Ok(Self {
            id,
            qp: cqe.qpn(),
            status,
            is_send: cqe.is_send(),
            operation,
            length: cqe.length(),
            immediate: carried(&[
                cqe_opcode::RECEIVED_SEND_IMMEDIATE,
                cqe_opcode::RECEIVED_WRITE_IMMEDIATE,
            ]),
            invalidated: carried(&[cqe_opcode::RECEIVED_SEND_INVALIDATE]),
            source_qp: Qpn(cqe.source()),
            source_lid: if timestamps { Lid(0) } else { cqe.slid() },
            sl: if timestamps { 0 } else { cqe.sl() },
            has_grh: cqe.global(),
            checksums_ok: cqe.ipv4() && cqe.ip_ok() && cqe.transport_checksum_ok(),
            timestamp: timestamps.then(|| u64::from(high) << 16 | u64::from(cqe.timestamp_low())),
            raw: cqe,
        })
    }
}

fn operation(cqe: &Cqe) -> Option<Operation> {
    if !cqe.is_send() {
        return match cqe.opcode() {
            cqe_opcode::RECEIVED_WRITE_IMMEDIATE => Some(Operation::ReceiveWrite),
            cqe_opcode::RECEIVED_SEND
            | cqe_opcode::RECEIVED_SEND_IMMEDIATE
            | cqe_opcode::RECEIVED_SEND_INVALIDATE => Some(Operation::Receive),
            _ => None,
        };
    }
    Some(match SendOpcode(cqe.opcode()) {
        SendOpcode::NOP => Operation::Nop,
        SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE | SendOpcode::SEND_INVALIDATE => {
            Operation::Send
        }
        SendOpcode::LARGE_SEND => Operation::LargeSend,
        SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE => Operation::Write,
        SendOpcode::READ => Operation::Read,
        SendOpcode::COMPARE_SWAP => Operation::CompareSwap,
        SendOpcode::FETCH_ADD => Operation::FetchAdd,
        SendOpcode::MASKED_COMPARE_SWAP => Operation::MaskedCompareSwap,
        SendOpcode::MASKED_FETCH_ADD => Operation::MaskedFetchAdd,
        SendOpcode::BIND => Operation::Bind,
        SendOpcode::FAST_REGISTER => Operation::FastRegister,
        SendOpcode::LOCAL_INVALIDATE => Operation::LocalInvalidate,
        _ => return None,
    })
}
