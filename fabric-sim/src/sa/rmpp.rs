//! Sending tables by the reliable multi-packet protocol (IBA 13.6).

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Address, Status};
use ib_protocol::{Lid, Qpn, Time};

use super::query::{Refusal, refuse};
use crate::subnet::Outgoing;

const VERSION: u8 = 1;
const NO_RESPONSE_TIME: u8 = 0x1f;
const ACK_WAIT: Duration = Duration::from_secs(1);
const MAX_RETRIES: u32 = 4;
/// Past this many, a new transfer ends the oldest. Some clients never acknowledge.
const MAX_TRANSFERS: usize = 256;
const MAX_BYTES: usize = 128 << 20;
const SEGMENTS_PER_STEP: usize = 64;

/// Why a transfer is aborted.
const BAD_TYPE: u8 = 121;
const WINDOW_TOO_SMALL: u8 = 122;
const SEGMENT_TOO_BIG: u8 = 123;
const UNSUPPORTED_VERSION: u8 = 125;
const TOO_MANY_RETRIES: u8 = 126;

struct Transfer {
    header: SaMad,
    data: Vec<u8>,
    /// The address on the request.
    from: Address,
    /// Segments count from 1.
    last: u32,
    sent: u32,
    acknowledged: u32,
    window_last: u32,
    retries: u32,
    /// `None` while it may send.
    deadline: Option<Time>,
}

#[derive(Default)]
pub(super) struct Transfers(VecDeque<Transfer>);

fn control(header: SaMad, kind: RmppType) -> SaMad {
    let header = header.without_rmpp().with_records(&[]).with_rmpp_active(true);
    header.with_rmpp_version(VERSION).with_rmpp_type(kind).with_rmpp_response_time(NO_RESPONSE_TIME)
}

/// What tells a request and its answer from all others.
pub(super) type Transaction = (u64, Lid, Qpn);

pub(super) fn transaction(mad: &SaMad, from: &Address) -> Transaction {
    (mad.mad().tid(), from.slid, from.source_qp)
}

/// An acknowledgement, stop or abort for the sender of `mad`.
pub(super) fn reply(mad: &SaMad, kind: RmppType) -> SaMad {
    control(SaMad(mad.mad().answer(Status::OK).0), kind).with_sm_key(0)
}

/// Whether a MAD with RMPP active is part of a request, and not about a table on its way.
pub(super) fn is_segment(mad: &SaMad) -> bool {
    (mad.rmpp_type(), mad.rmpp_version()) == (RmppType::DATA, VERSION)
}

impl Transfer {
    fn is_for(&self, mad: &SaMad, from: &Address) -> bool {
        transaction(&self.header, &self.from) == transaction(mad, from)
    }

    fn segment(&self, number: u32) -> SaMad {
        let rest = &self.data[(number as usize - 1) * SaMad::DATA_LEN..];
        let (is_first, is_last) = (number == 1, number == self.last);
        let headers = (self.last - number + 1) as usize * SaMad::HEADER_LEN;
        let len = if is_first || is_last { rest.len() + headers } else { 0 };
        control(self.header, RmppType::DATA)
            .with_rmpp_first(is_first)
            .with_rmpp_last(is_last)
            .with_segment(number)
            .with_payload_len(u32::try_from(len).unwrap_or(0))
            .with_records(rest)
    }

    /// Says whether the transfer is over, or why it must be aborted.
    fn take_ack(&mut self, ack: &SaMad, now: Time) -> Result<bool, u8> {
        let (segment, window_last) = (ack.segment(), ack.window_last());
        if window_last < segment {
            return Err(WINDOW_TOO_SMALL);
        } else if segment > self.last.min(self.window_last) {
            return Err(SEGMENT_TOO_BIG);
        }
        if segment > self.acknowledged {
            (self.acknowledged, self.sent, self.retries) = (segment, self.sent.max(segment), 0);
            self.deadline = Some(now + ACK_WAIT);
        }
        self.window_last = self.window_last.max(window_last);
        self.deadline = self.deadline.filter(|_| self.sent >= self.last.min(self.window_last));
        Ok(segment == self.last)
    }
}

impl Transfers {
    pub fn start(&mut self, header: SaMad, data: Vec<u8>, from: Address) -> Result<(), Refusal> {
        self.0.retain(|transfer| !transfer.is_for(&header, &from));
        let queued: usize = self.0.iter().map(|transfer| transfer.data.len()).sum();
        if queued + data.len() > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return refuse!(SA_NO_RESOURCES, "tables of {limit} MiB are on their way already");
        } else if self.0.len() == MAX_TRANSFERS {
            self.0.pop_front();
        }
        let last = u32::try_from(data.len().div_ceil(SaMad::DATA_LEN).max(1)).unwrap_or(u32::MAX);
        self.0.push_back(Transfer {
            header,
            data,
            from,
            last,
            sent: 0,
            acknowledged: 0,
            window_last: 1,
            retries: 0,
            deadline: None,
        });
        Ok(())
    }

    /// Takes a MAD with RMPP active that is no segment.
    pub fn receive(
        &mut self,
        mad: &SaMad,
        from: &Address,
        now: Time,
        out: &mut VecDeque<Outgoing>,
    ) {
        let index = self.0.iter().position(|transfer| transfer.is_for(mad, from));
        let outcome = match (mad.rmpp_type(), index) {
            (RmppType::STOP | RmppType::ABORT, _) => Ok(true),
            _ if mad.rmpp_version() != VERSION => Err(UNSUPPORTED_VERSION),
            (RmppType::ACK, Some(index)) => self.0[index].take_ack(mad, now),
            (RmppType::ACK, None) => Ok(false),
            _ => Err(BAD_TYPE),
        };
        if let Err(status) = outcome {
            let abort = reply(mad, RmppType::ABORT).with_rmpp_status(status);
            out.push_back(Outgoing::Answer(abort.mad(), *from));
        }
        if let Some(index) = index.filter(|_| outcome != Ok(false)) {
            self.0.remove(index);
        }
    }

    pub fn can_send(&self) -> bool {
        self.0.iter().any(|transfer| transfer.deadline.is_none())
    }

    pub fn send(&mut self, now: Time, out: &mut VecDeque<Outgoing>) {
        let Some(transfer) = self.0.iter_mut().find(|transfer| transfer.deadline.is_none()) else {
            return;
        };
        let end = transfer.last.min(transfer.window_last);
        for number in (transfer.sent + 1..=end).take(SEGMENTS_PER_STEP) {
            out.push_back(Outgoing::Answer(transfer.segment(number).mad(), transfer.from));
            transfer.sent = number;
        }
        transfer.deadline = (transfer.sent >= end).then(|| now + ACK_WAIT);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.iter().filter_map(|transfer| transfer.deadline).min()
    }

    /// Goes back to the last segment that was acknowledged, or gives up.
    pub fn handle_timeout(&mut self, now: Time, out: &mut VecDeque<Outgoing>) {
        self.0.retain_mut(|transfer| {
            if transfer.deadline.take_if(|deadline| *deadline <= now).is_some() {
                (transfer.sent, transfer.retries) = (transfer.acknowledged, transfer.retries + 1);
            }
            if transfer.retries > MAX_RETRIES {
                let abort =
                    control(transfer.header, RmppType::ABORT).with_rmpp_status(TOO_MANY_RETRIES);
                out.push_back(Outgoing::Answer(abort.mad(), transfer.from));
            }
            transfer.retries <= MAX_RETRIES
        });
    }
}
