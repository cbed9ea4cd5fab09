//! The boundaries inside a card at which its owner can watch, and step in to make it fail.
//!
//! An intercepted command, completion or event comes out as a [`Message`], in terms that suit any
//! model. It waits until the owner [releases](crate::Card::release) it. Handlers know nothing of this.

#![allow(missing_docs, reason = "plain fields have the IBA's names")]

use std::fmt;

use ib_protocol::Qpn;
use ib_protocol::diagnosis::Object;
use ib_protocol::layout::Span;

use crate::BusAddr;
use crate::connectx::{Event, Syndrome};

/// Which messages wait for the owner, and what is reported to it. A reset does not change that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intercepts {
    pub commands: bool,
    pub completions: bool,
    pub events: bool,
    /// A reset that the driver asks for is only [reported](Activity::WantsReset).
    pub resets: bool,
    pub block_dma: bool,
    /// The health counter stands still, and the health buffer ends in this dword.
    pub stop_health: Option<u32>,
    /// A bit flips in this block of all data that passes through a key with a signature.
    pub corrupt_block: Option<u32>,
    pub report_commands: bool,
    pub report_completions: bool,
    pub report_events: bool,
}

/// One of a model's own numbers. It shows as its name, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named {
    pub number: u16,
    pub name: Option<&'static str>,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{:#x}", self.number),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub opcode: Named,
    pub modifier: u32,
    /// The queue that it is about.
    pub subject: Option<Object>,
    pub input: BusAddr,
    /// Its place, on a card that takes several commands at once.
    pub(crate) slot: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub cqn: u32,
    pub qpn: Qpn,
    pub is_send: bool,
    pub wqe: u16,
    pub opcode: &'static str,
    pub length: u32,
    /// It is `None` for a success.
    pub syndrome: Option<Syndrome>,
    /// It counts with a `syndrome`.
    pub vendor_syndrome: u8,
    pub(crate) solicited: bool,
    pub(crate) bytes: [u8; 64],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub event: Event,
    pub subtype: u8,
    /// The number of a QP, CQ, SRQ or port.
    pub object: u32,
}

impl AsyncEvent {
    pub(crate) fn about(event: Event, object: u32) -> Self {
        Self { event, subtype: 0, object }
    }
}

/// Something that a card is about to tell its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// The command has not yet been carried out.
    Command(Command),
    Completion(Completion),
    /// Any EQE, that of a completion or a command too.
    Event {
        about: AsyncEvent,
        eqn: u32,
        bytes: [u8; 64],
    },
}

/// A change to a message. One that does not suit the message does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// A command gets this status and is not carried out, or a completion gets this syndrome and
    /// vendor syndrome. A page fault fails, and the driver never hears of it.
    Fail(u8, u8),
    /// A completion's QP goes to the state that an error leaves it in.
    FailQp,
    /// Bits of an output mailbox, a CQE, an EQE or a MAD get this value.
    Set(Span, u64),
    /// A command's immediate output.
    Output(u64),
    /// A MAD is not delivered, and its sender is answered with this status.
    Refuse(ib_protocol::mad::Status),
}

impl Edit {
    /// Makes an [`Edit::Set`] whose bits lie within `bytes`.
    pub fn set_in(&self, bytes: &mut [u8]) {
        if let &Self::Set(span, value) = self
            && span.range().end <= bytes.len()
        {
            span.set(bytes, value);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    /// A QP goes to the state that an error leaves it in. An error in a send spares the receives
    /// of an unreliable QP.
    FailQp {
        qpn: Qpn,
        in_send: bool,
    },
    Raise(AsyncEvent),
    /// The firmware dies with this error: all queues stop and the links drop, until a reset.
    Halt(u32),
    /// The driver has been given all ones for the card's vendor ID.
    SeemGone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Waits(Message),
    /// With its status.
    CommandDone(Command, Named),
    CompletionWritten(Completion),
    AsyncEvent(AsyncEvent),
    /// While completions are intercepted: a QP or CQ is gone, or with `None` every one.
    Destroyed(Option<Object>),
    WantsReset,
    /// This and those below are always reported.
    Reset,
    /// The HCA has been closed or reset, so the numbers of its objects start afresh.
    Closed,
    /// The driver has opened or closed a port. Its link offer follows.
    Port {
        port: u8,
        is_open: bool,
    },
    /// The driver has given a command that changes something.
    SetUp,
}
