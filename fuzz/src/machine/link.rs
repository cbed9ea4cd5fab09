//! The messages between the fuzzer and its agent in the kernel, whose `agent.h` has their numbers.

use std::time::Duration;

use ib_protocol::Time;

pub(crate) const COVERAGE_BYTES: usize = 65_536;
const STEP_DONE: u32 = 2;

/// What the agent can be told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Go on with the step in hand.
    Continue,
    Bind,
    Unbind,
    /// Bring both IPoIB interfaces up, and wait this many milliseconds for their carriers.
    Open(u32),
    Close,
    Sleep(u32),
    Query,
    Verbs(Verbs),
    /// Datagrams of this many bytes between the ports.
    Ping(u32),
    ReportHang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verbs {
    Reliable,
    SharedReceives,
    Unreliable,
    Datagrams,
}

/// The kernel has stopped for an access, for its alarm, or at the end of a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct News {
    /// Whether the step succeeded, if it has ended.
    pub ended: Option<bool>,
    pub now: Time,
    /// The bus address of the coverage map.
    pub coverage: u64,
}

pub(super) type Message = [u8; 24];

impl News {
    pub fn decode(message: &Message) -> Self {
        let (words, longs) = (message.as_chunks().0, message.as_chunks().0);
        let [kind, result] = [words[0], words[1]].map(u32::from_ne_bytes);
        let [now, coverage] = [longs[1], longs[2]].map(u64::from_ne_bytes);
        let ended = (kind == STEP_DONE).then_some(result == 0);
        Self { ended, now: Time::from_nanos(now), coverage }
    }
}

impl Step {
    /// The kernel lets `stall` pass, and stops again at `wake_at` at the latest.
    pub fn encode(self, stall: Duration, wake_at: Time) -> Vec<u8> {
        let (step, argument): (u32, u32) = match self {
            Self::Continue => (0, 0),
            Self::Bind => (1, 0),
            Self::Unbind => (2, 0),
            Self::Open(wait) => (3, wait),
            Self::Close => (4, 0),
            Self::Sleep(wait) => (5, wait),
            Self::Query => (6, 0),
            Self::Verbs(variant) => (7, variant as u32),
            Self::Ping(bytes) => (8, bytes),
            Self::ReportHang => (9, 0),
        };
        let stall = u64::try_from(stall.as_nanos()).unwrap_or_default();
        let words = [step, argument].map(u32::to_ne_bytes);
        let longs = [stall, wake_at.as_nanos()].map(u64::to_ne_bytes);
        [words.as_flattened(), longs.as_flattened()].concat()
    }
}
