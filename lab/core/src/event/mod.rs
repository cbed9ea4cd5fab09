//! What has happened in a lab, for those who ask.

#![allow(missing_docs, reason = "a word explains itself")]

mod cursor;
mod log;
pub(crate) mod record;

use std::fmt;

pub use cursor::{EventCursor, EventRow};
use ib_protocol::Time;
pub use log::EventLog;
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use crate::agenda::FaultId;
use crate::args::Word;

/// One thing that happened. With no guests, a seed fixes every event.
///
/// It shows as one line, and in JSON its kind's fields stand beside its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Its place among the recorded events, from 1.
    pub sequence: u64,
    /// When it happened; in JSON, `nanos`.
    #[serde(rename = "nanos", serialize_with = "as_nanos")]
    pub time: Time,
    /// Where: a card's name, another node's, or `fabric`. For a packet, its source.
    pub node: String,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

fn as_nanos<S: serde::Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_nanos())
}

/// What happened. Opcodes, statuses and the like are their names, or else their numbers as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// A firmware command completed.
    Command { opcode: String, modifier: u32, status: String },
    /// The card was reset.
    Reset {},
    /// A packet left a card, or one of the fabric's own reached a card.
    Packet(PacketSummary),
    /// A trap from `source` reached the SM's node.
    Trap { number: u16, source: String },
    /// The card wrote a CQE. `queue` is `send` or `receive`, and `status` is `OK` or a syndrome.
    Completion { cq: u32, qp: u32, queue: &'static str, wqe: u16, status: String, length: u32 },
    /// The card reported an asynchronous event about a QP, CQ, SRQ or port.
    AsyncEvent { event: String, object: u32 },
    /// A link went down, or trained to `rate`, such as `4x FDR`. There is one event for a cable,
    /// at its card or CA if it has one.
    Link { port: u8, peer: String, peer_port: u8, up: bool, rate: Option<String> },
    /// A fault fired; `detail` says on what.
    Fault { id: FaultId, fault: &'static str, detail: String },
    /// A diagnosis was made. Repeats are included.
    Diagnosis { code: &'static str, severity: String, message: String },
}

/// The headers of a packet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PacketSummary {
    /// The node that sent it.
    pub source: String,
    /// The node that it is for, or its LID or MAC if that is a group's or nobody's.
    pub destination: String,
    /// `RC`, `UC`, `UD` or `XRC`; for a MAD its class, such as `SUBNET_DIRECTED`; for a frame
    /// that is not RoCE, `ETHERNET`.
    pub transport: String,
    /// Its operation, such as `WRITE_ONLY`, or `NAK` or `RNR_NAK`; for a MAD its method; for a frame its
    /// protocol.
    pub opcode: String,
    /// A MAD's attribute.
    pub attribute: Option<String>,
    /// A MAD's status, unless it is zero, or a NAK's code.
    pub status: Option<String>,
    /// The destination QP.
    pub qp: u32,
    /// The PSN.
    pub psn: u32,
    /// The payload's length in bytes.
    pub length: usize,
}

impl PacketSummary {
    /// The `transport` of a frame that is not RoCE.
    pub const ETHERNET: &str = "ETHERNET";
}

/// The kinds of event, to choose which are recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Topic {
    Command,
    Reset,
    Packet,
    Trap,
    Completion,
    AsyncEvent,
    Link,
    Fault,
    Diagnosis,
}

impl Word for Topic {
    const WHAT: &str = "kind of event";
}

impl EventKind {
    /// Which kind it is.
    pub const fn topic(&self) -> Topic {
        match self {
            Self::Command { .. } => Topic::Command,
            Self::Reset { .. } => Topic::Reset,
            Self::Packet(_) => Topic::Packet,
            Self::Trap { .. } => Topic::Trap,
            Self::Completion { .. } => Topic::Completion,
            Self::AsyncEvent { .. } => Topic::AsyncEvent,
            Self::Link { .. } => Topic::Link,
            Self::Fault { .. } => Topic::Fault,
            Self::Diagnosis { .. } => Topic::Diagnosis,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.time, self.node, self.kind)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.topic().name())?;
        match self {
            Self::Command { opcode, modifier, status } => {
                write!(f, " {opcode} {modifier:#x}: {status}")
            }
            Self::Reset {} => Ok(()),
            Self::Packet(packet) => write!(f, " to {}: {packet}", packet.destination),
            Self::Trap { number, source } => write!(f, " {number} from {source}"),
            Self::Completion { cq, qp, queue, wqe, status, length } => {
                write!(f, " on CQ {cq:#x}: QP {qp:#x} {queue} WQE {wqe}, {length} bytes, {status}")
            }
            Self::AsyncEvent { event, object } => write!(f, " {event} {object:#x}"),
            Self::Link { port, peer, peer_port, rate, .. } => {
                write!(f, " from port {port} to {peer} port {peer_port} is ")?;
                match rate {
                    Some(rate) => write!(f, "up at {rate}"),
                    None => f.write_str("down"),
                }
            }
            Self::Fault { id, fault, detail } => write!(f, " {} ({fault}): {detail}", id.0),
            Self::Diagnosis { code, severity, message } => {
                write!(f, " [{code}] {severity}: {message}")
            }
        }
    }
}

/// What it is, without its source and destination.
impl fmt::Display for PacketSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.transport, self.opcode)?;
        match &self.attribute {
            Some(attribute) => write!(f, " {attribute}")?,
            None if self.transport == Self::ETHERNET => write!(f, ", {} bytes", self.length)?,
            None => write!(f, " QP {:#x} PSN {:#x}, {} bytes", self.qp, self.psn, self.length)?,
        }
        self.status.iter().try_for_each(|status| write!(f, ", {status}"))
    }
}
