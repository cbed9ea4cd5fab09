//! Queue pairs, and the transport services that run on them (IBA chapter 9).
//!
//! A QP's requester turns send WQEs into packets and follows their responses. Its responder acts
//! on requests and queues replies. Neither sends by itself: `schedule` asks each QP that has
//! something for one packet at a time.

mod access;
mod acknowledgements;
mod atomic;
mod context_checks;
mod datagram;
mod disorder;
mod errors;
mod migration;
mod multicast;
mod offload;
mod qp;
mod refused;
mod replies;
mod requester;
mod requests;
mod responder;
mod schedule;
mod stream;
mod transitions;
mod unreliable;
mod wire;

pub(crate) use multicast::Groups;
pub(crate) use schedule::Qps;
pub(crate) use transitions::Transition;

/// A failed work request.
pub(crate) type WorkError = ib_protocol::diagnosis::Failure<crate::abi::entry::Syndrome>;
