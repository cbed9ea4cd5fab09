//! What an injection does, with its names looked up and its defaults filled in.

use std::time::Duration;

use device_model::Region;
use device_model::connectx::Syndrome;
use device_model::intercept::{AsyncEvent, Edit};
use fabric_sim::intercept::Restriction;
use fabric_sim::{NodeId, PortId};
use ib_protocol::Lid;
use ib_protocol::link::{Speeds, Widths};
use ib_protocol::mad::{self, Counter, Method, TrapNumber};

use super::events::EventMatch;
use super::matching::PacketMatch;
use super::triggers::Occasion;
use super::{InterruptKind, Outage, Queue};
use crate::hold::Release;
use crate::vocabulary::CommandMatch;
use crate::{GuestId, Interrupt};

pub(super) const DARK: Restriction = (Widths::of(&[]), Speeds::of(&[]));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    Command(Edit),
    HoldCommand(Release),
    Catastrophe(u32),
    StopHealth(u32),
    LoseInterrupt(Option<InterruptKind>, Option<u16>),
    Interrupt(Interrupt),
    BlockDma,
    AllOnes(Option<Region>),
    ResetLate(Duration),
    ResetSlow(Duration),
    HoldCompletion(Option<Queue>),
    FailCompletion(Option<Queue>, Syndrome, u8),
    Raise(AsyncEvent),
    LoseEvent(EventMatch),
    DelayPageFault(Duration),
    FailPageFault,
    CorruptBlock(u32),
    Restrict(Restriction),
    Flap(Duration),
    Recable(PortId, PortId),
    Packet(Fate),
    /// Of the lanes in a mask.
    WithholdCredits(u16),
    SlowReceiver(u32),
    SetCounter(Counter, u64),
    GrowCounter(Counter, u64),
    LinkTrap(TrapNumber),
    /// From that node, to one port alone or to the whole node.
    CopyGuids(NodeId, Option<u8>),
    FailSmp(mad::Status, Option<Method>, Option<u32>),
    Reboot(Duration),
    Dead,
    StopSm {
        reregister: bool,
    },
    MoveSm {
        to: NodeId,
        reregister: bool,
    },
    ChangeLid(PortId, Lid, u8),
    Sa(SaFate),
    Power(GuestId, Outage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Drop,
    Delay(Duration),
    Duplicate,
    Reorder(Duration),
    Corrupt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SaFate {
    Busy,
    Slow(Duration),
    Silent,
}

pub(super) struct Plan {
    pub effect: Effect,
    /// Several if the name is a machine's; none for a trigger that waits everywhere.
    pub nodes: Vec<NodeId>,
    /// The port aimed at, or else those of the nodes that had a cable.
    pub ports: Vec<PortId>,
    pub command: Option<CommandMatch>,
    pub qp: Option<u32>,
    pub packets: PacketMatch,
}

impl Effect {
    pub fn needs_card(self) -> bool {
        use Occasion::{Command, Completion, Event, Interrupt, Register};
        matches!(self.occasion(), Some(Command | Completion | Event | Interrupt | Register))
            || matches!(
                self,
                Self::Catastrophe(_)
                    | Self::StopHealth(_)
                    | Self::Interrupt(_)
                    | Self::BlockDma
                    | Self::CorruptBlock(_)
                    | Self::Raise(_)
            )
    }

    pub fn suits_a_machine(self) -> bool {
        use Effect::{Dead, Flap, GrowCounter, LinkTrap, Reboot, Restrict, SetCounter};
        self.occasion().is_some()
            || matches!(self, Restrict(_) | Flap(_) | LinkTrap(_) | Reboot(_) | Dead)
            || matches!(self, SetCounter(..) | GrowCounter(..))
            || self.is_backpressure()
    }

    pub fn is_backpressure(self) -> bool {
        matches!(self, Self::WithholdCredits(_) | Self::SlowReceiver(_))
    }

    /// Whether the lab may be another once the fault has ended: the card's own faults can leave a
    /// driver in any state, and some incidents are not undone.
    pub fn outlasts_its_fault(self) -> bool {
        use Effect::{Dead, Flap, Packet, Power, Reboot, Recable, Restrict, Sa, StopSm};
        !matches!(self, Restrict(_) | Flap(_) | Recable(..) | Packet(_))
            && !matches!(self, Reboot(_) | Dead | StopSm { .. } | Sa(_) | Power(..))
            && !self.is_backpressure()
    }

    /// What it waits for, if it is a trigger's.
    pub fn occasion(self) -> Option<Occasion> {
        Some(match self {
            Self::Command(_) | Self::HoldCommand(_) => Occasion::Command,
            Self::HoldCompletion(_) | Self::FailCompletion(..) => Occasion::Completion,
            Self::LoseEvent(_) | Self::DelayPageFault(_) | Self::FailPageFault => Occasion::Event,
            Self::LoseInterrupt(..) => Occasion::Interrupt,
            Self::AllOnes(_) | Self::ResetLate(_) | Self::ResetSlow(_) => Occasion::Register,
            Self::Packet(_) => Occasion::Packet,
            Self::Sa(_) => Occasion::SaRequest,
            Self::FailSmp(..) => Occasion::Smp,
            _ => return None,
        })
    }
}
