//! A fault with its aim and timing, and which of those each fault takes.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use super::{Direction, Fault, PacketKind};
use crate::control::catalogue::{Fields, json_and_text_forms, object, shared_fields};
use crate::control::error::refuse;
use crate::control::setting::write_words;
use crate::control::{ControlError, Entry, Field};

/// A fault that repeats faster would leave a lab on the wall clock no time for anything else.
const SHORTEST_PERIOD: Duration = Duration::from_micros(10);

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
        /// Only packets on this service level. SMPs have a lane of their own, and never match.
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

/// A fault's nature and the aims that it takes. It needs those marked `!`.
pub(crate) fn shape(name: &str) -> (Nature, &'static [&'static str]) {
    use Nature::{Condition, Incident, Trigger};
    match name {
        "command-fails" | "command-late" | "command-hangs" => (Trigger, &["node", "opcode", "qp"]),
        "command-altered" => (Trigger, &["node", "opcode!", "qp"]),
        "interrupts-lost" | "all-ones" | "reset-late" | "reset-slow" => (Trigger, &["node"]),
        "completions-held" | "completion-error" => (Trigger, &["node", "qp"]),
        "sa-busy" | "sa-slow" | "sa-silent" | "smp-fails" => (Trigger, &["node", "attribute"]),
        "async-event-lost" => (Trigger, &["node", "port", "qp"]),
        "dma-blocked" => (Condition, &["node!"]),
        "link-down" | "link-retrain" | "recable" | "duplicate-guid" => {
            (Condition, &["node!", "port"])
        }
        "sm-down" => (Condition, &[]),
        "catastrophic-error" | "spurious-interrupt" | "switch-reboot" => (Incident, &["node!"]),
        "async-event" => (Incident, &["node!", "port", "qp"]),
        "link-flap" | "link-trap" | "counter-set" | "counter-grows" | "lid-change" => {
            (Incident, &["node!", "port"])
        }
        "sm-moves" => (Incident, &[]),
        _ => (Trigger, &["node", "port", "direction", "opcode", "qp", "packet", "attribute", "sl"]),
    }
}

impl Nature {
    const fn timings(self) -> &'static [&'static str] {
        match self {
            Self::Trigger => &["after", "for", "nth", "times", "rate"],
            Self::Condition => &["after", "for"],
            Self::Incident => &["after", "for", "every", "times", "rate"],
        }
    }
}

fn pick(fields: Vec<Field>, names: &'static [&'static str]) -> impl Iterator<Item = Field> {
    fields.into_iter().filter_map(|field| {
        let name = names.iter().find(|name| name.trim_end_matches('!') == field.name)?;
        Some(Field { required: name.ends_with('!'), ..field })
    })
}

impl Injection {
    /// Every fault, with the fields that it takes: its aims, its own, and its timings.
    pub fn catalogue() -> Vec<Entry> {
        let complete = |entry: Entry| {
            let (nature, aims) = shape(entry.name);
            let timings = pick(Timing::fields(), nature.timings());
            let fields = pick(Aim::fields(), aims).chain(entry.fields).chain(timings).collect();
            Entry { fields, ..entry }
        };
        Fault::entries().into_iter().map(complete).collect()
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
        shape(self.fault.name()).0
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
        } else if every.is_some_and(|every| every < SHORTEST_PERIOD) {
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
