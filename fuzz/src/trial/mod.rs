//! The fuzzer's input: a workload, and a list of deviations from correct firmware.
//!
//! Corpora and findings store these types, so no name here may change or go.

mod case;
mod fields;
mod site;
mod stored;
mod words;

use device_model::connectx::{Status, Syndrome};
use device_model::mlx4::abi::command::MAILBOX;
use device_model::{Family, Profile};
use ib_protocol::layout::Span;
use ib_protocol::text::printable;
use serde::{Deserialize, Serialize};

pub(crate) use self::case::Case;
pub(crate) use self::fields::named_fields;
pub(crate) use self::site::{Opcode, Site, Sites};
pub(crate) use self::stored::script_value;

/// Past this, a list is refused. The fuzzer's own stay far shorter.
const MAX_DEVIATIONS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trial {
    /// The name of a built-in profile.
    pub profile: String,
    pub workload: Workload,
    pub deviations: Vec<Deviation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Workload {
    Probe,
    Ports,
    VerbsRc,
    VerbsSrq,
    VerbsUc,
    VerbsUd,
    Ipoib,
    Recovery,
}

/// A change to the `nth` thing of its sort in a trial, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Deviation {
    pub at: Site,
    pub nth: u32,
    pub change: Change,
}

/// Values are signed, as a script's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Change {
    /// A command gets this status and is not carried out, or a CQE gets this syndrome.
    Fail(u8),
    /// Bits of an output mailbox, an EQE, a CQE or a MAD.
    Set {
        bit: u16,
        width: u8,
        value: i64,
    },
    /// A command's immediate output.
    Output(i64),
    Lose,
    Repeat,
    DelayUs(u32),

    // The rest happen beside what they are placed at.
    Reset,
    Catastrophe,
    AllOnesMs(u32),
    LinkDown {
        port: u8,
        ms: u32,
    },
    Interrupt(u16),
    /// Another task unbinds the driver.
    Unbind,
    /// An EQE about the latest QP, CQ or SRQ, or about port 1.
    Raise {
        event: u8,
        subtype: u8,
    },
    /// A MAD from the subnet manager's address.
    Receive {
        class: u8,
        method: u8,
        attribute: u16,
    },
}

/// Which deviations a campaign makes. Each allows all that those before it do.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// None: the workloads alone.
    Clean,
    /// What failing hardware could do: errors, time-outs and resets.
    Plausible,
    /// Also any value in any field.
    AnyValue,
}

impl Trial {
    pub fn clean(profile: &str, workload: Workload) -> Self {
        Self { profile: profile.into(), workload, deviations: Vec::new() }
    }

    pub fn family(&self) -> Family {
        Profile::family_of(&self.profile).unwrap_or_default()
    }

    /// With only those of its deviations that `kept` marks.
    pub fn keeping(&self, kept: &[bool]) -> Self {
        let marked = self.deviations.iter().zip(kept).filter(|(_, is_kept)| **is_kept);
        Self { deviations: marked.map(|(deviation, _)| *deviation).collect(), ..self.clone() }
    }

    /// The strictest mode that allows it.
    pub fn mode(&self) -> Mode {
        match self.deviations.iter().all(Deviation::is_plausible) {
            true if self.deviations.is_empty() => Mode::Clean,
            true => Mode::Plausible,
            false => Mode::AnyValue,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        if Profile::named(&self.profile).is_none() {
            let known = Profile::names().collect::<Vec<_>>().join(", ");
            return Err(format!("the profile `{}` is none of {known}", printable(&self.profile)));
        } else if self.deviations.len() > MAX_DEVIATIONS {
            return Err(format!("there are more than {MAX_DEVIATIONS} deviations"));
        }
        self.deviations.iter().zip(1..).try_for_each(|(deviation, number)| {
            deviation.check(self.family()).map_err(|cause| format!("deviation {number}: {cause}"))
        })
    }
}

impl Workload {
    pub const ALL: [Self; 8] = [
        Self::Probe,
        Self::Ports,
        Self::VerbsRc,
        Self::VerbsSrq,
        Self::VerbsUc,
        Self::VerbsUd,
        Self::Ipoib,
        Self::Recovery,
    ];

    /// What happens to the card as it begins.
    pub fn opening(self) -> Option<Change> {
        match self {
            Self::Ports => Some(Change::LinkDown { port: 1, ms: 100 }),
            Self::Recovery => Some(Change::Catastrophe),
            _ => None,
        }
    }

    /// Whether it starts and ends with a driver that is not bound.
    pub fn binds(self) -> bool {
        self == Self::Probe
    }

    pub fn restarts_the_card(self) -> bool {
        matches!(self, Self::Probe | Self::Recovery)
    }
}

impl Change {
    /// Whether it happens beside what it is placed at, and leaves that as it is.
    pub fn is_incident(self) -> bool {
        use Change::{DelayUs, Fail, Lose, Output, Repeat, Set};
        !matches!(self, Fail(_) | Set { .. } | Output(_) | Lose | Repeat | DelayUs(_))
    }
}

impl Deviation {
    pub fn is_plausible(&self) -> bool {
        let is_queue_entry = matches!(self.at, Site::Event(_) | Site::Completion { .. });
        match self.change {
            Change::Fail(code) if is_queue_entry => Syndrome(code).name().is_some(),
            Change::Fail(code) => code != 0 && Status(code).name().is_some(),
            Change::Lose | Change::Repeat | Change::DelayUs(_) => !is_queue_entry,
            Change::Reset | Change::Catastrophe | Change::AllOnesMs(_) => true,
            Change::LinkDown { .. } | Change::Interrupt(_) | Change::Unbind => true,
            Change::Set { .. } | Change::Output(_) => false,
            Change::Raise { .. } | Change::Receive { .. } => false,
        }
    }

    pub fn check(&self, family: Family) -> Result<(), String> {
        let (at, is_command) = (self.at, self.at.is_command());
        if at.on(family).is_none() {
            return Err(format!("an {family} card has no `{at}`"));
        }
        let fits = match self.change {
            Change::Fail(_) => is_command || matches!(at, Site::Completion { .. }),
            Change::Set { bit, width, .. } => {
                let span = span(bit, width);
                let bytes = if is_command { MAILBOX } else { at.bytes(family) };
                if width == 0 || span.range().len() > size_of::<u64>() || span.range().end > bytes {
                    return Err(format!("a field lies in 1 to 8 of the {bytes} bytes of `{at}`"));
                }
                true
            }
            Change::Output(_) => is_command,
            Change::Lose | Change::DelayUs(_) => !at.is_moment(),
            Change::Repeat => !at.is_moment() && !is_command,
            Change::LinkDown { port: 0 | 3.., .. } => return Err("`port` is 1 or 2".into()),
            Change::LinkDown { ms: 0, .. } | Change::AllOnesMs(0) => {
                return Err("it must last at least 1 ms".into());
            }
            _ => true,
        };
        match (fits, self.nth) {
            (false, _) => Err(format!("that change cannot be made at `{at}`")),
            (_, 0) => Err("`nth` counts from 1".into()),
            _ => Ok(()),
        }
    }
}

pub(crate) fn span(bit: u16, width: u8) -> Span {
    Span { start: bit.into(), width: width.into() }
}
