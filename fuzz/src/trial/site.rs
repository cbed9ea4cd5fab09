//! The sorts of things that a card tells its driver, each of which can be spoiled.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use device_model::connectx::Event;
use device_model::{Family, mlx4, mlx5};
use ib_protocol::layout::Layout;
use ib_protocol::mad::{Attribute, Class, Mad};
use ib_protocol::text::{number, printable};
use serde::{Deserialize, Serialize};

/// How often a trial came to each.
pub(crate) type Sites = BTreeMap<Site, u32>;

/// What a driver reads of a mailbox, at most.
const USED_OF_A_MAILBOX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Site {
    Command(Opcode),
    /// MAD_IFC, which is many commands in one.
    Query(Class, Attribute),
    Event(Event),
    Completion {
        is_send: bool,
    },
    Mad(Class, Attribute),
    Interrupt,
    /// The moment before a step of the workload.
    Step,
    /// The moment at which the driver resets the card.
    Reset,
}

/// A command goes by its name, which means something in whichever family has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Opcode {
    Named(&'static str),
    Number(u16),
}

impl Opcode {
    pub fn of(family: Family, number: u16) -> Self {
        family.command_name(number).map_or(Self::Number(number), Self::Named)
    }

    pub fn number(self, family: Family) -> Option<u16> {
        // The mutator asks a hundred times for each trial.
        static NUMBERS: LazyLock<BTreeMap<(Family, &str), u16>> = LazyLock::new(|| {
            let of = |family: Family| family.commands().map(move |(name, it)| ((family, name), it));
            Family::ALL.into_iter().flat_map(of).collect()
        });
        match self {
            Self::Named(name) => NUMBERS.get(&(family, name)).copied(),
            Self::Number(number) => Some(number),
        }
    }

    fn parse(word: &str) -> Option<Self> {
        if let Some(number) = code(word, Family::LAST_COMMAND, |_| None) {
            return Some(Self::Number(number));
        }
        let mut known = Family::ALL.into_iter().flat_map(Family::commands);
        known.find(|it| it.0 == word).map(|it| Self::Named(it.0))
    }
}

/// Where a command's mailbox starts in the output that a deviation changes.
pub(crate) fn mailbox_start(family: Family) -> usize {
    if family == Family::Mlx5 { mlx5::abi::command::HEAD } else { 0 }
}

impl Site {
    /// As a card of this family comes to it, if it can.
    pub fn on(self, family: Family) -> Option<Self> {
        match self {
            Self::Command(opcode) => {
                Some(Self::Command(Opcode::of(family, opcode.number(family)?)))
            }
            _ => Some(self),
        }
    }

    pub fn is_command(self) -> bool {
        matches!(self, Self::Command(_) | Self::Query(..))
    }

    /// Whether nothing passes there that could be changed.
    pub fn is_moment(self) -> bool {
        matches!(self, Self::Step | Self::Reset)
    }

    /// How many bytes there are to spoil.
    pub fn bytes(self, family: Family) -> usize {
        match self {
            Self::Command(_) => mailbox_start(family) + USED_OF_A_MAILBOX,
            Self::Query(..) => mailbox_start(family) + Mad::LEN,
            Self::Mad(..) => Mad::LEN,
            Self::Event(_) | Self::Completion { .. } => match family {
                Family::Mlx4 => mlx4::abi::entry::ENTRY_BYTES,
                Family::Mlx5 => mlx5::abi::entry::Cqe::SIZE,
            },
            Self::Interrupt | Self::Step | Self::Reset => 0,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let class = |word| code(word, u8::MAX, |n| Class(n).name()).map(Class);
        let attribute = |word| code(word, u16::MAX, |n| Attribute(n).name()).map(Attribute);
        Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["command", name] => Self::Command(Opcode::parse(name)?),
            ["command", "MAD_IFC", of, name] => Self::Query(class(of)?, attribute(name)?),
            ["event", name] => Self::Event(Event(code(name, u8::MAX, |n| Event(n).name())?)),
            ["completion", "send"] => Self::Completion { is_send: true },
            ["completion", "receive"] => Self::Completion { is_send: false },
            ["mad", of, name] => Self::Mad(class(of)?, attribute(name)?),
            ["interrupt"] => Self::Interrupt,
            ["step"] => Self::Step,
            ["reset"] => Self::Reset,
            _ => return None,
        })
    }
}

/// A value up to `most`, from its name or its number.
fn code<T>(word: &str, most: T, name: impl Fn(T) -> Option<&'static str>) -> Option<T>
where
    T: Copy + Into<u32> + TryFrom<u32>,
{
    let value = |number: u32| T::try_from(number).ok().filter(|_| number <= most.into());
    match number(word) {
        Some(number) => value(number.try_into().ok()?),
        None => (0..).map_while(value).find(|&value| name(value) == Some(word)),
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Number(number) => write!(f, "{number:#x}"),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Attributes have the names of subnet management.
        let mad = |class: Class, attribute: Attribute| match class.is_subnet() {
            true => format!("{class} {attribute}"),
            false => format!("{class} {:#x}", attribute.0),
        };
        match *self {
            Self::Command(opcode) => write!(f, "command {opcode}"),
            Self::Query(class, attribute) => write!(f, "command MAD_IFC {}", mad(class, attribute)),
            Self::Event(event) => write!(f, "event {event}"),
            Self::Completion { is_send: true } => f.write_str("completion send"),
            Self::Completion { is_send: false } => f.write_str("completion receive"),
            Self::Mad(class, attribute) => write!(f, "mad {}", mad(class, attribute)),
            Self::Interrupt => f.write_str("interrupt"),
            Self::Step => f.write_str("step"),
            Self::Reset => f.write_str("reset"),
        }
    }
}

impl From<Site> for String {
    fn from(site: Site) -> Self {
        site.to_string()
    }
}

impl TryFrom<String> for Site {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!(
                "`{}` is not like `command QUERY_FW`, `command MAD_IFC SUBNET PORT_INFO`, \
                 `event PORT_CHANGE`, `completion send`, `mad SUBNET 0x15`, `interrupt`, `step` \
                 or `reset`",
                printable(&text.chars().take(80).collect::<String>())
            )
        })
    }
}
