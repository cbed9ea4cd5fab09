//! The reliable multi-packet protocol (IBA 13.6), in which a MAD of any length travels.
//!
//! Every class has its RMPP header where the SA has, so [`SaMad`] reads it for all.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Class, Mad, Method};

/// The vendors' classes whose MADs carry an OUI.
pub const OUI_CLASSES: RangeInclusive<u8> = 0x30..=0x4f;

pub const VERSION: u8 = 1;
const NO_RESPONSE_TIME: u8 = 0x1f;
const RESPONSE_BIT: u8 = 0x80;
/// A segment's payload follows the RMPP header, and starts with the class's own header.
const PAYLOAD_LEN: usize = 220;
/// How many segments a sender may be ahead, which is also how many are sent at a time.
const WINDOW: u32 = 64;
/// Device management, device administration and boot information.
const DEVICE_CLASSES: [u8; 3] = [0x06, 0x10, 0x12];

/// Why a transfer is stopped or aborted.
pub mod status {
    pub const RESOURCES_EXHAUSTED: u8 = 1;
    pub const BAD_SEGMENT: u8 = 120;
    pub const BAD_TYPE: u8 = 121;
    pub const WINDOW_TOO_SMALL: u8 = 122;
    pub const SEGMENT_TOO_BIG: u8 = 123;
    pub const UNSUPPORTED_VERSION: u8 = 125;
}

/// Where the data starts, in a class that has RMPP.
pub fn data_offset(class: Class) -> Option<usize> {
    match class {
        Class::ADMINISTRATION => Some(Mad::LEN - SaMad::DATA_LEN),
        Class(number) if DEVICE_CLASSES.contains(&number) => Some(64),
        Class(number) => OUI_CLASSES.contains(&number).then_some(40),
    }
}

/// Where the data starts, in a MAD that belongs to a transfer.
pub fn offset_if_active(mad: &Mad) -> Option<usize> {
    data_offset(mad.class()).filter(|_| SaMad(mad.0).rmpp_active())
}

/// The headers of `mad`, for a packet of this kind.
fn packet(mad: &Mad, kind: RmppType) -> SaMad {
    let mut packet = SaMad(mad.0).without_rmpp().with_rmpp_active(true).with_rmpp_type(kind);
    packet.0[data_offset(mad.class()).unwrap_or(Mad::LEN)..].fill(0);
    packet.with_rmpp_version(VERSION).with_rmpp_response_time(NO_RESPONSE_TIME)
}

fn reply(to: &Mad, kind: RmppType) -> SaMad {
    packet(&to.with_method(Method(to.method().0 ^ RESPONSE_BIT)), kind)
}

pub fn acknowledgement(to: &Mad, segment: u32, window_last: u32) -> Mad {
    reply(to, RmppType::ACK).with_segment(segment).with_window_last(window_last).mad()
}

/// What ends the transfer that `to` belongs to.
pub fn refusal(to: &Mad, status: u8) -> Mad {
    let is_stop = status == status::RESOURCES_EXHAUSTED;
    reply(to, if is_stop { RmppType::STOP } else { RmppType::ABORT }).with_rmpp_status(status).mad()
}

pub struct Sender {
    head: SaMad,
    offset: usize,
    data: Vec<u8>,
    /// Segments count from 1.
    last: u32,
    sent: u32,
    acknowledged: u32,
    window_last: u32,
}

impl Sender {
    /// `head` has the headers, which end at `offset`.
    pub fn new(head: &Mad, offset: usize, data: Vec<u8>) -> Self {
        let last = data.len().div_ceil(Mad::LEN - offset).max(1).try_into().unwrap_or(u32::MAX);
        let head = packet(head, RmppType::DATA);
        Self { head, offset, data, last, sent: 0, acknowledged: 0, window_last: 1 }
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn can_send(&self) -> bool {
        self.sent < self.last.min(self.window_last)
    }

    pub fn is_done(&self) -> bool {
        self.acknowledged == self.last
    }

    /// As many segments as may go now.
    pub fn take_segments(&mut self) -> impl Iterator<Item = Mad> {
        let first = self.sent + 1;
        self.sent = self.last.min(self.window_last).min(self.sent + WINDOW).max(self.sent);
        (first..=self.sent).map(|number| self.segment(number))
    }

    fn segment(&self, number: u32) -> Mad {
        let room = Mad::LEN - self.offset;
        let rest = &self.data[(number as usize - 1) * room..];
        let (is_first, is_last) = (number == 1, number == self.last);
        let headers = (self.last - number + 1) as usize * (PAYLOAD_LEN - room);
        let payload = if is_first || is_last { rest.len() + headers } else { 0 };
        let mut segment = self.head.with_rmpp_first(is_first).with_rmpp_last(is_last);
        let data = &rest[..rest.len().min(room)];
        segment.0[self.offset..][..data.len()].copy_from_slice(data);
        segment.with_segment(number).with_payload_len(payload.try_into().unwrap_or(0)).mad()
    }

    /// Says whether the transfer has moved on, or why it must be aborted.
    pub fn take_acknowledgement(&mut self, ack: &SaMad) -> Result<bool, u8> {
        let (segment, window_last) = (ack.segment(), ack.window_last());
        if window_last < segment {
            return Err(status::WINDOW_TOO_SMALL);
        } else if segment > self.last.min(self.window_last) {
            return Err(status::SEGMENT_TOO_BIG);
        }
        let has_moved = segment > self.acknowledged;
        self.acknowledged = self.acknowledged.max(segment);
        self.sent = self.sent.max(segment);
        self.window_last = self.window_last.max(window_last);
        Ok(has_moved)
    }

    /// Goes back to the last segment that was acknowledged.
    pub fn rewind(&mut self) {
        self.sent = self.acknowledged;
    }
}

/// What came of a segment.
#[derive(Default)]
pub struct Progress {
    pub has_moved: bool,
    pub acknowledgement: Option<Mad>,
    /// The first segment's headers, and all the data.
    pub whole: Option<Vec<u8>>,
}

pub struct Receiver {
    offset: usize,
    bytes: Vec<u8>,
    /// Segments that have overtaken one that is missing.
    early: BTreeMap<u32, SaMad>,
    received: u32,
    window_last: u32,
    pub is_done: bool,
}

impl Receiver {
    pub fn new(offset: usize) -> Self {
        let (bytes, early) = Default::default();
        Self { offset, bytes, early, received: 0, window_last: 1, is_done: false }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn take(&mut self, segment: &SaMad) -> Progress {
        let (number, before) = (segment.segment(), self.received);
        if !self.is_done && (before + 1..=self.window_last).contains(&number) {
            self.early.insert(number, *segment);
        }
        while let Some(next) = self.early.remove(&(self.received + 1)) {
            self.append(&next);
        }
        let has_moved = self.received > before;
        let fills_window = has_moved && self.received == self.window_last;
        if fills_window && !self.is_done {
            self.window_last += WINDOW;
        }
        // A segment that comes again shows that the sender lacks an acknowledgement.
        let is_due = fills_window || self.is_done || number <= before;
        let acknowledge = || acknowledgement(&segment.mad(), self.received, self.window_last);
        Progress {
            has_moved,
            acknowledgement: is_due.then(acknowledge),
            whole: (has_moved && self.is_done).then(|| std::mem::take(&mut self.bytes)),
        }
    }

    fn append(&mut self, segment: &SaMad) {
        let (start, mut end) = (if self.received == 0 { 0 } else { self.offset }, Mad::LEN);
        if segment.rmpp_last() {
            let padding = PAYLOAD_LEN.saturating_sub(segment.payload_len() as usize);
            end = (end - padding).max(self.offset);
            self.is_done = true;
            self.early.clear();
        }
        self.bytes.extend_from_slice(&segment.0[start..end]);
        self.received += 1;
    }
}
