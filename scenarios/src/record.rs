//! What is known of a finished run.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_sim::{FlowId, NodeId, PortId, Sample, Topology};
use ib_protocol::link::Link;
use ib_protocol::{Lid, Time};
use lab::fault::{FaultId, FaultStatus};
use lab::{Event, EventKind, FlowReport, TrafficReport};
use serde::{Deserialize, Serialize};

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Verdict {
    /// Every expectation held, and every fault fired.
    Passed,
    /// The lab did not do what the script expects.
    #[default]
    Failed,
    /// The script, or a file that it names, has a mistake.
    Invalid,
    /// A guest did not get as far as loading its drivers.
    NeverBooted,
}

/// One run of a script with one seed. Its texts hold words of users and guests, unescaped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The script's name.
    pub name: String,
    /// The seed.
    pub seed: u64,
    /// How it ended.
    pub verdict: Verdict,
    /// Unless it passed: why, in lines. The first says what went wrong; the others show the
    /// script's line, expected and actual, and the last events.
    pub failure: Option<String>,
    /// The line at which the script stopped, counted from 1.
    pub line: Option<usize>,
    /// The shell command that runs it again.
    pub repeat: String,
    /// What the script printed.
    pub output: String,
    /// How many checks it made: expectations, waits and commands.
    pub checks: u64,
    /// The lines of checks that a run which passed did not reach, and that another may.
    pub skipped_lines: Vec<usize>,
    /// The first diagnosis of each code from each card, and what was skipped in the topology's
    /// file, as lines of text.
    pub diagnoses: Vec<String>,
    /// How long it took, on the wall clock.
    pub duration: Duration,
    /// Whether it is the replay of a recording, which passes if it does what was recorded.
    #[serde(skip)]
    pub is_replay: bool,
    /// Its lab, unless it stopped before there was one. It does not leave a worker of `hcasim run`.
    #[serde(skip)]
    pub lab: Option<LabRecord>,
}

/// A lab at the end of its run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LabRecord {
    /// What it was built from.
    pub topology: Topology,
    /// What events call each of its nodes.
    pub labels: Vec<String>,
    /// The hosts' cards.
    pub cards: Vec<Card>,
    /// The state of each of the topology's cables, in their order.
    pub links: Vec<LinkState>,
    /// The lab's time.
    pub end: Time,
    /// Whether it ran on virtual time throughout, so that its seed repeats it exactly.
    pub is_repeatable: bool,
    /// The latest 2,000 events of each kind, and those around the first fault and the first error,
    /// in order.
    pub events: Vec<Event>,
    /// How many others there were.
    pub events_left_out: usize,
    /// The faults that were injected.
    pub faults: Vec<FaultStatus>,
    /// The commands that the script ran or launched.
    pub programs: Vec<Program>,
    /// What those did, and the changes of master, in order.
    pub milestones: Vec<Milestone>,
    /// The LIDs that cards had when diagnoses were made, each from an event's sequence number on.
    pub lids: Vec<(u64, Vec<(Lid, NodeId)>)>,
    /// What crossed its links, if they were timed.
    pub traffic: Option<TrafficRecord>,
}

/// The flows and queues of a lab with timed links.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrafficRecord {
    /// How many times as slowly as real ones its links ran.
    pub slowdown: u32,
    /// Each pattern that was started.
    pub patterns: Vec<TrafficReport>,
    /// The first flows of the first patterns.
    pub flows: BTreeMap<FlowId, FlowReport>,
    /// How long each flow took that has delivered all its bytes, shortest first.
    pub completion_seconds: Vec<f64>,
    /// Flows and queues over time.
    pub samples: Vec<Sample>,
}

/// Whether an event says that something has gone wrong.
pub(crate) fn is_trouble(event: &Event) -> bool {
    match &event.kind {
        EventKind::Completion { status, .. } => status != "OK",
        other => matches!(other, EventKind::Diagnosis { .. }),
    }
}

/// A command of the script's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// Where it ran, as events name that node.
    pub node: String,
    /// Its text, or the start of a very long one.
    pub command: String,
    /// Its exit status, if it ended before the script did.
    pub status: Option<i32>,
}

/// Something that happened around the lab, for which the lab has no event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Milestone {
    /// When it was seen, on the lab's clock.
    pub time: Time,
    /// The sequence number of the last event before it.
    pub after: u64,
    /// Where, as events name that node.
    pub node: String,
    /// What happened.
    pub what: Happening,
}

/// What a [`Milestone`] is. A `program` is a place in [`LabRecord::programs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a word explains itself")]
pub enum Happening {
    /// A command was started.
    Started { program: usize },
    /// It wrote a line that the script waited for.
    Wrote { program: usize, line: String },
    /// The script sent it a signal, such as `KILL`.
    Signalled { program: usize, signal: &'static str },
    /// It ended.
    Ended { program: usize },
    /// A guest's console showed a line that the script waited for.
    Logged { line: String },
    /// An SM at the node became a master.
    Master { is_built_in: bool },
    /// It stopped, or gave way to another.
    NoLongerMaster,
    /// The script cleared a fault.
    FaultCleared { id: FaultId },
}

/// A host's card.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Card {
    /// Its name in events, such as `node1`.
    pub name: String,
    /// The CA of the topology whose place it has.
    pub node: NodeId,
}

/// The state of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkState {
    /// Its ports.
    pub ends: [PortId; 2],
    /// What it has trained to, unless it is down.
    pub link: Option<Link>,
    /// Whether both ports are active.
    pub is_active: bool,
}
