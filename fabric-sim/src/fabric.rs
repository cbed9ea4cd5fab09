//! The fabric as its owner drives it.
#![allow(unused_variables)]

use ib_protocol::link::{Link, LinkOffer};
use ib_protocol::{Diagnosis, Packet, Time};

use crate::{FabricOptions, NodeId, Topology};

/// Why a fabric cannot do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FabricError {
    #[error("there is no node number {}", .0.0)]
    NoSuchNode(NodeId),
}

/// Something that leaves the fabric.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Output {
    /// A packet arrives at an attached card.
    Deliver { node: NodeId, port: u8, packet: Packet },
    /// An attached card's link has trained, or is lost.
    Link { node: NodeId, port: u8, link: Option<Link> },
    /// Something went wrong, and this says why.
    Diagnosis(Diagnosis),
}

/// A running subnet.
pub struct Fabric {}

impl Fabric {
    /// Powers every node on. Links train, and the SM starts, as the fabric is polled.
    pub fn new(topology: &Topology, options: FabricOptions) -> Result<Self, FabricError> {
        Ok(Self {})
    }

    /// Puts a card in place of a CA. Its links are down until it makes an offer.
    pub fn attach(&mut self, node: NodeId) -> Result<(), FabricError> {
        Ok(())
    }

    /// Says what a card's port offers. `None` takes the link down, and the next offer trains it.
    pub fn set_offer(&mut self, node: NodeId, port: u8, offer: Option<LinkOffer>, now: Time) {}

    /// Takes a packet from a card's port.
    pub fn send(&mut self, node: NodeId, port: u8, packet: Packet, now: Time) {}

    /// The next output. It does a bounded amount of work, so `None` may leave the fabric
    /// [busy](Self::is_busy).
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        None
    }

    /// Whether [`poll`](Self::poll) has more to do at once.
    pub fn is_busy(&self) -> bool {
        false
    }

    /// When to call [`fire_timers`](Self::fire_timers).
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }

    /// Acts on the deadlines that have passed. Poll afterwards.
    pub fn fire_timers(&mut self, now: Time) {}

    /// How many ports with a cable are Active, on switches and end nodes alike.
    pub fn active_ports(&self) -> usize {
        0
    }

    /// How many ordered pairs of cabled CA ports the forwarding tables do not join.
    pub fn unreachable_pairs(&self) -> u64 {
        0
    }
}
