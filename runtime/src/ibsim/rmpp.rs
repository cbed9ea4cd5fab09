//! The part of RMPP that a kernel would do, for a library that carries one segment (IBA 13.6).

use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Class, Mad, Method};

const VERSION: u8 = 1;
const NO_RESPONSE_TIME: u8 = 0x1f;
const RESOURCES_EXHAUSTED: u8 = 1;
const RESPONSE_BIT: u8 = 0x80;
/// Where the records start.
const HEADERS_LEN: usize = Mad::LEN - SaMad::DATA_LEN;

/// A MAD that belongs to an RMPP transfer.
pub struct Segment(SaMad);

impl Segment {
    pub fn of(mad: &Mad) -> Option<Self> {
        let segment = SaMad(mad.0);
        (mad.class() == Class::ADMINISTRATION && segment.rmpp_active()).then_some(Self(segment))
    }

    /// Whether it holds the start of the data. A program sees no other segment.
    pub fn is_first(&self) -> bool {
        self.0.rmpp_type() == RmppType::DATA && self.0.rmpp_first()
    }

    pub fn is_last(&self) -> bool {
        self.0.rmpp_last()
    }

    /// How many bytes of a first segment count.
    pub fn len(&self) -> usize {
        HEADERS_LEN + self.whole_data_len().min(SaMad::DATA_LEN)
    }

    /// How many whole records a first segment has, and how many its transfer has.
    pub fn records(&self) -> (usize, usize) {
        let count = |bytes: usize| bytes.checked_div(self.record_len()).unwrap_or(0);
        (count(self.len() - HEADERS_LEN), count(self.whole_data_len()))
    }

    /// What ends the transfer after its first segment: ACK if that is all, and otherwise STOP.
    pub fn closing_reply(&self) -> Mad {
        let mut reply = self.0.with_records(&[]).with_rmpp_first(false).with_rmpp_last(false);
        reply = if self.is_last() {
            reply.with_rmpp_type(RmppType::ACK).with_window_last(1)
        } else {
            let stop = reply.with_rmpp_type(RmppType::STOP).with_rmpp_status(RESOURCES_EXHAUSTED);
            stop.with_segment(0).with_window_last(0)
        };
        let reply = reply.mad();
        reply.with_method(Method(reply.method().0 ^ RESPONSE_BIT))
    }

    /// The first `len` bytes of what a program sends, as a whole transfer. A record that the
    /// library cut in two is left out.
    pub fn framed(&self, len: usize) -> Self {
        let mut data_len = len.saturating_sub(HEADERS_LEN);
        if len == Mad::LEN {
            data_len -= data_len.checked_rem(self.record_len()).unwrap_or(0);
        }
        let framed = self.0.with_rmpp_version(VERSION).with_rmpp_type(RmppType::DATA);
        let framed = framed.with_rmpp_response_time(NO_RESPONSE_TIME).with_rmpp_status(0);
        let framed = framed.with_rmpp_first(true).with_rmpp_last(true).with_segment(1);
        Self(framed.with_payload_len((SaMad::HEADER_LEN + data_len).try_into().unwrap_or(0)))
    }

    pub fn mad(&self) -> Mad {
        self.0.mad()
    }

    fn record_len(&self) -> usize {
        usize::from(self.0.attribute_offset()) * 8
    }

    /// A first segment's PayloadLength counts the SA header once for each segment. It may be left
    /// at zero when more segments follow.
    fn whole_data_len(&self) -> usize {
        let payload = self.0.payload_len() as usize;
        let segments = payload.div_ceil(SaMad::HEADER_LEN + SaMad::DATA_LEN);
        let data_len = payload.saturating_sub(segments * SaMad::HEADER_LEN);
        if self.is_last() { data_len } else { data_len.max(SaMad::DATA_LEN) }
    }
}
