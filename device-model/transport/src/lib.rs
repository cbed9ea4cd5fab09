//! Queue pairs, and the transport services that run on them (IBA chapter 9).
//!
//! The [`Engine`] knows no card's ABI. It works on native attributes, requests and completions,
//! and reaches rings, keys and memory through the card's [`Adapter`].
//!
//! A QP's requester turns send requests into packets and follows their responses. Its responder
//! acts on requests and queues replies. Neither sends by itself: [`Engine::poll_transmit`] asks
//! each QP that has something for one packet at a time.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "plain fields have the IBA's names")]

mod adapter;
mod attributes;
mod burst;
pub mod codes;
mod common;
mod congestion;
mod data;
mod dc;
mod engine;
mod frames;
mod neighbors;
mod numbered;
mod offload;
mod pacing;
mod qp;
mod requester;
mod responder;
mod transfer;
mod wire;
mod work;

pub use adapter::{
    Access, Adapter, Counter, Event, Features, GroupMember, PageFault, Recipient, Traffic,
};
pub use attributes::{
    EthernetRoute, GlobalRoute, Migration, Path, QpAttributes, QpState, Route, Service,
};
pub use burst::Burst;
pub use data::{DataList, Extent, Segment, Sge};
pub use dc::FIRST_CONNECTION_SLOT;
pub use engine::Engine;
pub use numbered::Numbered;
pub use offload::Checksums;
pub use pacing::{Pacing, lane_bit};
pub use qp::{Modification, Progress, Qp};
pub use work::{
    Arrival, Datagram, FrameOptions, Loopback, Opcode, Operands, Origin, Received, ReceivedFrame,
    RecvRequest, SendRequest, Status, Tagged, Target, WorkCompletion, WorkError,
};

/// The log target of packets and WQEs.
pub const LOG: &str = "device_model::transport";
