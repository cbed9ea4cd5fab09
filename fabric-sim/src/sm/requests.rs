//! The SM's SMPs: waiting, on their way, and sent again.

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::mad::PortState;

use crate::network::MulticastBlock;
use crate::subnet::TID_HIGH;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    Poll,
    Handover,
    Acknowledge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Read {
    /// The SM's own node, which has no station yet.
    OwnNode,
    /// The node beyond a port.
    Neighbor(u8),
    Description,
    Port(u8),
    PKeys(u16),
    Switch,
    /// Clears PortStateChange before the ports are read, so that it shows any later change.
    ClearChange,
    Manager,
}

/// What the SM sends once the subnet is known. The two checks only read.
#[derive(Clone, Copy, Debug)]
pub(super) enum Write {
    Switch,
    Linear(u16),
    Multicast(MulticastBlock),
    Port(u8, PortState),
    PKeys {
        port: u8,
        block: u16,
    },
    SlToVl(u8),
    Arbitration {
        port: u8,
        block: u8,
    },
    /// A block of the congestion control table, or else the settings. It goes by LID, to QP1.
    Congestion(Option<u8>),
    CheckLinks,
    CheckName,
}

/// Short, as a driver may not be listening yet when its link comes up. Each later wait is twice
/// the one before, and a late answer still counts.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const MAX_SENDS: u32 = 4;
const MAX_UNANSWERED: usize = 4096;

/// The SMP is made each time it is sent, so a repeat never carries old data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    /// To a station of the subnet that is being discovered.
    Read(usize, Read),
    /// To a station of the subnet in force.
    Write(usize, Write),
    /// To another SM, at a station of the subnet in force.
    Call(usize, Call),
}

struct Unanswered {
    tid: u64,
    request: Request,
    sends: u32,
    deadline: Time,
}

#[derive(Default)]
pub(super) struct Requests {
    waiting: VecDeque<Request>,
    /// In the order in which they were first sent, as most answers come.
    unanswered: VecDeque<Unanswered>,
    /// How many have been sent, which SMInfo shows as the SM's activity.
    pub count: u32,
    /// What the count is added to, for the lower half of a transaction ID.
    pub first_tid: u32,
}

impl Requests {
    pub fn push(&mut self, request: Request) {
        self.waiting.push_back(request);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn can_send(&self) -> bool {
        !self.waiting.is_empty() && self.unanswered.len() < MAX_UNANSWERED
    }

    pub fn are_done(&self) -> bool {
        self.waiting.is_empty() && self.unanswered.is_empty()
    }

    /// The next request to send, with its transaction ID.
    pub fn send_next(&mut self, now: Time) -> Option<(u64, Request)> {
        let request = self.can_send().then(|| self.waiting.pop_front())??;
        self.count = self.count.wrapping_add(1);
        let tid = u64::from(TID_HIGH) << 32 | u64::from(self.first_tid.wrapping_add(self.count));
        self.unanswered.push_back(Unanswered {
            tid,
            request,
            sends: 1,
            deadline: now + FIRST_WAIT,
        });
        Some((tid, request))
    }

    pub fn answered(&mut self, tid: u64) -> Option<Request> {
        let first = self.unanswered.front()?.tid;
        if tid == first {
            return self.unanswered.pop_front().map(|unanswered| unanswered.request);
        }
        // The count in the lower half may have wrapped since the first was sent.
        let age = |tid: u64| tid.wrapping_sub(first) << 32;
        let index = self.unanswered.binary_search_by_key(&age(tid), |it| age(it.tid)).ok()?;
        self.unanswered.remove(index).map(|unanswered| unanswered.request)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unanswered.iter().map(|unanswered| unanswered.deadline).min()
    }

    /// The overdue requests: those to send again, and those given up.
    pub fn expire(&mut self, now: Time) -> (Vec<(u64, Request)>, Vec<Request>) {
        let (mut again, mut lost) = (Vec::new(), Vec::new());
        self.unanswered.retain_mut(|unanswered| {
            if unanswered.deadline > now {
                return true;
            } else if unanswered.sends == MAX_SENDS {
                lost.push(unanswered.request);
                return false;
            }
            unanswered.deadline = now + FIRST_WAIT * (1 << unanswered.sends);
            unanswered.sends += 1;
            again.push((unanswered.tid, unanswered.request));
            true
        });
        (again, lost)
    }

    /// Forgets every request, and returns them.
    pub fn cancel(&mut self) -> Vec<Request> {
        let unanswered = self.unanswered.drain(..);
        unanswered.map(|unanswered| unanswered.request).chain(self.waiting.drain(..)).collect()
    }
}
