//! A fault with its aim and timing, and which of those each fault takes.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use strum::VariantArray;

use super::kinds::Kind;
use super::{Direction, Fault, PacketKind};
use crate::args::catalogue::{Fields, json_and_text_forms, object, shared_fields};
use crate::args::error::refuse;
use crate::args::setting::write_words;
use crate::args::{ControlError, Entry, Field};

/// A fault that repeats faster would leave a lab on the wall clock no time for anything else.
const MIN_PERIOD: Duration = Duration::from_micros(10);

static CATALOGUE: LazyLock<Vec<Entry>> = LazyLock::new(Injection::catalogue);

shared_fields! {
    /// Where a fault strikes. What is left out does not narrow it.
    pub struct Aim {
        /// A card's name, or a node's name or GUID.
        node = "node": String,
        /// One of the node's ports; by default, each that has a cable.
        port = "port": u8,
        /// Only packets that come `in` to the node, or go `out` of it.
        direction = "direction": Direction,
        /// A firmware command such as QUERY_FW, or a packet's operation such as WRITE_LAST.
        opcode = "opcode": String,
        /// A QP's number. A packet matches by its destination, a datagram also by its source.
        qp = "qp": u32,
        /// Only packets that are of all these kinds, such as `ack` or `smp,response`.
        packet = "packet": Vec<PacketKind>,
        /// Only MADs with this attribute, such as SMInfo or PathRecord.
        attribute = "attribute": String,
        /// Only packets on this service level, or frames of this priority. SMPs have a lane of their own, and never match.
        sl = "sl": u8,
    }

    /// When a fault strikes. With nothing set, it starts now and lasts until it is cleared.
    pub struct Timing {
        /// It starts this much later.
        after = "after": Duration,
        /// It ends this long after its start.
        duration = "for": Duration,
        /// It repeats with this period.
        every = "every": Duration,
        /// It lets the occasions before this one pass, and fires once unless `times` says more.
        nth = "nth": u64,
        /// It fires at most this often.
        times = "times": u64,
        /// It fires on this share of occasions, which the seed chooses: 0.01 or 1%.
        rate = "rate": f64,
    }
}

/// A fault, with where and when it strikes.
///
/// In JSON all fields stand side by side, `{"fault": "link-down", "node": "node1", "for": "2s"}`,
/// and as text they are `link-down node=node1 for=2s`. `duration` is another name for `for`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Injection {
    pub fault: Fault,
    pub aim: Aim,
    pub timing: Timing,
}

/// How a fault relates to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    /// It waits for commands, packets or the like, and spoils some.
    Trigger,
    /// It holds from its start to its end.
    Condition,
    /// It happens at a moment, and may repeat.
    Incident,
}

type Names = &'static [&'static str];

/// A fault's nature, the aims that it needs, and those that it also takes.
const fn shape(kind: Kind) -> (Nature, Names, Names) {
    use Kind::*;
    use Nature::{Condition, Incident, Trigger};
    match kind {
        CommandFails | CommandLate | CommandHangs => (Trigger, &[], &["node", "opcode", "qp"]),
        CommandAltered => (Trigger, &["opcode"], &["node", "qp"]),
        InterruptsLost | AllOnes | ResetLate | ResetSlow => (Trigger, &[], &["node"]),
        CompletionsHeld | CompletionError | PageFaultLate | PageFaultFails => {
            (Trigger, &[], &["node", "qp"])
        }
        SaBusy | SaSlow | SaSilent | SmpFails => (Trigger, &[], &["node", "attribute"]),
        AsyncEventLost => (Trigger, &[], &["node", "port", "qp"]),
        PacketDrop | PacketDelay | PacketDuplicate | PacketReorder | PacketCorrupt => {
            let aims = &["node", "port", "direction", "opcode", "qp", "packet", "attribute", "sl"];
            (Trigger, &[], aims)
        }
        DmaBlocked | HealthStops | ProtectedDataCorrupt | SwitchDown => (Condition, &["node"], &[]),
        LinkDown | LinkRetrain | Recable | DuplicateGuid => (Condition, &["node"], &["port"]),
        CreditsWithheld | PauseStorm | SlowReceiver => (Condition, &["node"], &["port"]),
        GuestOff | GuestFrozen => (Condition, &["node"], &[]),
        SmDown => (Condition, &[], &[]),
        CatastrophicError | SpuriousInterrupt | SwitchReboot => (Incident, &["node"], &[]),
        AsyncEvent => (Incident, &["node"], &["port", "qp"]),
        LinkFlap | LinkTrap | CounterSet | CounterGrows | LidChange => {
            (Incident, &["node"], &["port"])
        }
        SmMoves => (Incident, &[], &[]),
    }
}

impl Nature {
    const fn timings(self) -> Names {
        match self {
            Self::Trigger => &["after", "for", "nth", "times", "rate"],
            Self::Condition => &["after", "for"],
            Self::Incident => &["after", "for", "every", "times", "rate"],
        }
    }
}

fn pick(fields: Vec<Field>, needed: Names, optional: Names) -> impl Iterator<Item = Field> {
    let marked = fields.into_iter().map(|it| Field { required: needed.contains(&it.name), ..it });
    marked.filter(|field| field.required || optional.contains(&field.name))
}

impl Injection {
    /// Every fault, with the fields that it takes: its aims, its own, and its timings.
    pub fn catalogue() -> Vec<Entry> {
        let complete = |(entry, &kind): (Entry, &Kind)| {
            let (nature, needed, optional) = shape(kind);
            let timings = pick(Timing::fields(), &[], nature.timings());
            let fields = pick(Aim::fields(), needed, optional).chain(entry.fields).chain(timings);
            Entry { fields: fields.collect(), ..entry }
        };
        Fault::entries().into_iter().zip(Kind::VARIANTS).map(complete).collect()
    }

    /// Reads the JSON form. A misspelt name gets a suggestion.
    pub fn from_json(value: Value) -> Result<Self, ControlError> {
        let mut fields = object(value)?;
        let entry = Entry::named_by("fault", &mut fields, &CATALOGUE)?;
        Self::of(&entry, fields)
    }

    /// Reads the text form, already split into words.
    pub fn from_words<S: AsRef<str>>(words: &[S]) -> Result<Self, ControlError> {
        let [name, words @ ..] = words else { refuse!("the fault is missing; `help` lists them") };
        let name = name.as_ref().trim_start_matches("fault=");
        let entry = Entry::find("fault", name, &CATALOGUE)?;
        Self::of(&entry, entry.read_words(words)?)
    }

    fn of(entry: &Entry, fields: Fields) -> Result<Self, ControlError> {
        let fields = entry.check(fields)?;
        let read = || {
            let injection = Self {
                fault: Fault::from_fields(entry.name, &fields)?,
                aim: Aim::from_fields(&fields)?,
                timing: Timing::from_fields(&fields)?,
            };
            injection.check_timing().map(|()| injection)
        };
        read().map_err(|error| error.within(entry.name))
    }

    pub(crate) fn nature(&self) -> Nature {
        shape(Kind::from(&self.fault)).0
    }

    /// How often an incident repeats, if it does.
    pub(crate) fn period(&self) -> Option<Duration> {
        let grows = matches!(self.fault, Fault::CounterGrows { .. });
        self.timing.every.or(grows.then_some(Duration::from_secs(1)))
    }

    fn check_timing(&self) -> Result<(), ControlError> {
        let Timing { every, nth, times, duration, .. } = self.timing;
        if nth == Some(0) || times == Some(0) {
            refuse!("`nth` and `times` count from 1");
        } else if every.is_some_and(|every| every < MIN_PERIOD) {
            refuse!("`every` is at least 10us");
        } else if self.nature() == Nature::Incident
            && self.period().is_none()
            && (duration.is_some() || times.is_some_and(|times| times > 1))
        {
            refuse!("it happens once; `for` and `times` limit repeats, so they need `every`");
        }
        Ok(())
    }

    pub(crate) fn to_fields(&self) -> Fields {
        let mut fields = Fields::from_iter([("fault".to_owned(), self.fault.name().into())]);
        self.aim.put_fields(&mut fields);
        self.fault.put_fields(&mut fields);
        self.timing.put_fields(&mut fields);
        fields
    }
}

json_and_text_forms!(Injection);

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.fault.name())?;
        write_words(f, self.to_fields().iter().skip(1))
    }
}
