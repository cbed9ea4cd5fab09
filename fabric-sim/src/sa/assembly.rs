//! Receiving requests by the reliable multi-packet protocol (IBA 13.6).

use std::collections::VecDeque;

use ib_protocol::mad::Address;
use ib_protocol::mad::sa::{RmppType, SaMad};

use super::rmpp::{Transaction, reply, transaction};
use crate::subnet::Outgoing;

/// Room for the longest MultiPathRecord, which has 510 GIDs.
const MAX_SEGMENTS: u32 = 41;
/// Past this many, a new request ends the oldest.
const MAX_REQUESTS: usize = 256;

/// Why a request is stopped or aborted.
const NO_RESOURCES: u8 = 1;
const WRONG_FIRST_SEGMENT: u8 = 120;

struct Assembly {
    transaction: Transaction,
    data: Vec<u8>,
    segments: u32,
}

/// A whole request stays here too, as its sender repeats only the last segment if the answer is lost.
#[derive(Default)]
pub(super) struct Assemblies(VecDeque<Assembly>);

impl Assemblies {
    /// Takes a data segment. With the last, it returns the data of all.
    pub fn receive(
        &mut self,
        mad: &SaMad,
        from: &Address,
        out: &mut VecDeque<Outgoing>,
    ) -> Option<Vec<u8>> {
        let (transaction, number) = (transaction(mad, from), mad.segment());
        let mut say = |answer: SaMad| out.push_back(Outgoing::Answer(answer.mad(), *from));
        if mad.rmpp_first() != (number == 1) {
            say(reply(mad, RmppType::ABORT).with_rmpp_status(WRONG_FIRST_SEGMENT));
            return None;
        } else if mad.rmpp_first() {
            self.0.retain(|old| old.transaction != transaction);
            if self.0.len() == MAX_REQUESTS {
                self.0.pop_front();
            }
            self.0.push_back(Assembly { transaction, data: Vec::new(), segments: 0 });
        }
        let request = self.0.iter_mut().rfind(|request| request.transaction == transaction)?;
        if number >= MAX_SEGMENTS && !mad.rmpp_last() {
            say(reply(mad, RmppType::STOP).with_rmpp_status(NO_RESOURCES));
            return None;
        } else if number == request.segments + 1 && number <= MAX_SEGMENTS {
            request.data.extend(mad.data());
            request.segments = number;
        }
        let is_whole = mad.rmpp_last() && number == request.segments;
        let ack = reply(mad, RmppType::ACK).with_segment(request.segments);
        say(ack.with_window_last(if is_whole { number } else { MAX_SEGMENTS }));
        is_whole.then(|| request.data.clone())
    }
}
