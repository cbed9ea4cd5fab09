//! The messages between the fuzzer and its agent in the kernel, whose `agent.h` and `link.c` have
//! their numbers and layouts.

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::Time;

pub(crate) const COVERAGE_BYTES: usize = 65_536;
/// In place of an MSI message's number: the INTx line, and a request to unbind the driver.
pub(super) const INTERRUPT_LINE: u32 = u32::MAX;
pub(super) const INTERRUPT_UNBIND: u32 = u32::MAX - 1;
pub(super) const MAX_NEWS: usize = NEWS_HEAD + 1024;
const NEWS_HEAD: usize = 24;
const MAX_INTERRUPTS: usize = 15;
const STEP_DONE: u32 = 2;
const ACCESS: u32 = 3;
const AT_REST: u32 = 4;
const COPIED: u32 = 5;
/// These orders are only a step's number. The first puts a booted kernel to rest, and the second
/// has that fork a copy of itself.
pub(super) const REST: [u8; 4] = 10_u32.to_ne_bytes();
pub(super) const COPY: [u8; 4] = 11_u32.to_ne_bytes();

/// What the agent can be told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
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
pub(crate) enum Verbs {
    Reliable,
    SharedReceives,
    Unreliable,
    Datagrams,
}

/// The kernel has stopped for an access, for its alarm, or at the end of a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct News<'a> {
    /// Whether the step succeeded, if it has ended.
    pub ended: Option<bool>,
    pub now: Time,
    /// The bus address of the coverage map.
    pub coverage: u64,
    /// Those since the last stop.
    pub accesses: &'a [u8],
    /// Whether it has stopped for the last of those. The others could wait.
    pub is_for_access: bool,
}

impl<'a> News<'a> {
    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let (head, accesses) = message.split_first_chunk::<NEWS_HEAD>()?;
        let (words, longs) = (head.as_chunks().0, head.as_chunks().0);
        let (kind, result) = (u32::from_ne_bytes(words[0]), u32::from_ne_bytes(words[1]));
        Some(Self {
            ended: (kind == STEP_DONE).then_some(result == 0),
            now: Time::from_nanos(u64::from_ne_bytes(longs[1])),
            coverage: u64::from_ne_bytes(longs[2]),
            accesses,
            is_for_access: kind == ACCESS,
        })
    }
}

/// What a kernel at rest says, in place of [`News`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Original {
    /// No copy runs.
    AtRest,
    /// A copy's process ID, or less than 0.
    Copied(i32),
}

impl Original {
    pub fn decode(message: &[u8]) -> Option<Self> {
        let [kind, result, ..] = *message.as_chunks().0 else { return None };
        match u32::from_ne_bytes(kind) {
            AT_REST => Some(Self::AtRest),
            COPIED => Some(Self::Copied(i32::from_ne_bytes(result))),
            _ => None,
        }
    }
}

/// What lets the kernel go on.
pub(super) struct Order<'a> {
    pub step: Step,
    /// The kernel lets this pass, and stops again at `wake_at` at the latest.
    pub stall: Duration,
    pub wake_at: Time,
    /// The last word of mlx4's HCR, which the kernel may read once without a stop.
    pub status: Option<[u8; 4]>,
    /// Those that the message has room for are taken out.
    pub interrupts: &'a mut VecDeque<u32>,
    /// What the last access has read.
    pub answer: &'a [u8],
}

impl Order<'_> {
    pub fn encode(self, message: &mut Vec<u8>) {
        let (step, argument) = self.step.numbers();
        let stall = u64::try_from(self.stall.as_nanos()).unwrap_or_default();
        let count = self.interrupts.len().min(MAX_INTERRUPTS);
        message.clear();
        message.extend_from_slice(&step.to_ne_bytes());
        message.extend_from_slice(&argument.to_ne_bytes());
        message.extend_from_slice(&stall.to_ne_bytes());
        message.extend_from_slice(&self.wake_at.as_nanos().to_ne_bytes());
        message.extend_from_slice(&u32::from(self.status.is_some()).to_ne_bytes());
        message.extend_from_slice(&self.status.unwrap_or_default());
        message.extend_from_slice(&u32::try_from(count).unwrap_or_default().to_ne_bytes());
        for interrupt in self.interrupts.drain(..count) {
            message.extend_from_slice(&interrupt.to_ne_bytes());
        }
        message.extend_from_slice(&[0; 4 * MAX_INTERRUPTS][4 * count..]);
        message.extend_from_slice(self.answer);
    }
}

impl Step {
    fn numbers(self) -> (u32, u32) {
        match self {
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
        }
    }
}
