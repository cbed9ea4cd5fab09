//! Failures on demand: a [`Fault`], with an [`Aim`] and a [`Timing`].
//!
//! ```
//! use lab_core::{Lab, LabOptions};
//!
//! let mut lab = Lab::new(&LabOptions::star(2)?)?;
//! let id = lab.inject("packet-drop node=node1 packet=ack rate=10% for=2s".parse()?)?;
//! assert!(lab.faults().any(|fault| fault.id == id && fault.fired == 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backpressure;
mod cables;
mod card;
mod completions;
mod events;
mod guids;
mod injection;
mod injector;
mod kinds;
mod ledger;
mod mads;
mod matching;
mod plan;
mod planner;
mod power;
mod subnet;
mod triggers;

pub use injection::{Aim, Injection, Timing};
pub(crate) use injector::FaultInjector;
pub use kinds::{Direction, Fault, InterruptKind, PacketKind, Queue, SmpMethod};
pub use matching::PacketFilter;
pub(crate) use power::Outage;
pub use power::Power;

pub use crate::agenda::FaultId;
use crate::cluster::Cluster;
use crate::event::EventLog;
use crate::hold::{Holds, Verdict};
pub use crate::vocabulary::attribute_name;

/// The verdict on something that is held, if a fault has one.
type Ruling = Option<(FaultId, Verdict)>;

/// The faults that have been injected, and what they act on.
pub(crate) struct Context {
    pub cluster: Cluster,
    pub events: EventLog,
    pub holds: Holds,
    /// How often a fault or a command has done something that `clear` does not undo.
    pub lasting_changes: u64,
    ledger: ledger::Ledger,
}

impl Context {
    pub fn new(cluster: Cluster) -> Self {
        let (events, holds, ledger) = Default::default();
        Self { cluster, events, holds, lasting_changes: 0, ledger }
    }
}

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
