//! Failures on demand: a [`Fault`], with an [`Aim`] and a [`Timing`].
//!
//! ```
//! use lab::{Lab, LabOptions};
//!
//! let mut lab = Lab::new(&LabOptions::star(2)?)?;
//! let id = lab.inject("packet-drop node=node1 packet=ack rate=10% for=2s".parse()?)?;
//! assert!(lab.faults().any(|fault| fault.id == id && fault.fired == 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agenda;
mod cables;
mod card;
mod events;
mod guids;
mod injection;
mod injector;
mod kinds;
mod mads;
pub(crate) mod matching;
mod plan;
mod subnet;
mod triggers;
pub(crate) mod vocabulary;

pub use injection::{Aim, Injection, Timing};
pub(crate) use injector::FaultInjector;
pub use kinds::{Direction, Fault, InterruptKind, PacketKind, Queue, SmpMethod, Space};
#[doc(hidden)]
pub use vocabulary::{attribute_name, output_fields};

/// Names an injected fault. Ids count from 1 in each lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct FaultId(pub u64);

/// Where a fault is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultState {
    /// Its start is still to come.
    Waiting,
    /// It is in force.
    Active,
    /// It has fired for the last time. What it holds, such as a hung command, stays held.
    Spent,
    /// Its time has run out, or it was cleared.
    Ended,
}

/// An injected fault, and what has come of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FaultStatus {
    /// Its id.
    pub id: FaultId,
    /// What was asked for.
    pub injection: Injection,
    /// Where it is in its life.
    pub state: FaultState,
    /// How often it has fired. Zero means that it has changed nothing.
    pub fired: u64,
}
