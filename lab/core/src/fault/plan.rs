//! An injection with its names looked up and its defaults filled in.

use std::time::Duration;

use device_model::Region;
use device_model::abi::command::{Opcode, Status};
use device_model::abi::entry::{Eqe, Syndrome};
use device_model::intercept::Verdict;
use fabric_sim::intercept::Restriction;
use fabric_sim::{NodeId, PortId};
use ib_protocol::Lid;
use ib_protocol::link::{Speed, Speeds, Width, Widths};
use ib_protocol::mad::{self, Class, Counter, Method, TrapNumber};

use super::events::{self, EventMatch};
use super::matching::PacketMatch;
use super::triggers::Occasion;
use super::{Aim, Fault, Injection, InterruptKind, Queue, SmpMethod, Space, vocabulary};
use crate::control::ControlError;
use crate::control::error::refuse;
use crate::control::setting::choose;
use crate::{Interrupt, Lab};

pub(super) const DARK: Restriction = (Widths::of(&[]), Speeds::of(&[]));
const FLAP: Duration = Duration::from_millis(100);
const REBOOT: Duration = Duration::from_secs(1);
const REORDER_WAIT: Duration = Duration::from_millis(1);
/// Drivers look only for a first dword that is not zero.
const ERROR_DWORD: u32 = 0xdead_0001;
/// As `Option<Duration>`, a wait that only the fault's end cuts short.
const FOREVER: Option<Duration> = None;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    Command(Verdict),
    HoldCommand(Option<Duration>),
    Catastrophe(u32),
    LoseInterrupt(Option<InterruptKind>, Option<u16>),
    Interrupt(Interrupt),
    BlockDma,
    AllOnes(Option<Region>),
    ResetLate(Duration),
    ResetSlow(Duration),
    HoldCompletion(Option<Queue>),
    FailCompletion(Option<Queue>, Syndrome, u8),
    Raise(Eqe),
    LoseEvent(EventMatch),
    Restrict(Restriction),
    Flap(Duration),
    Recable(PortId, PortId),
    Packet(Fate),
    SetCounter(Counter, u64),
    GrowCounter(Counter, u64),
    LinkTrap(TrapNumber),
    /// From that node, to one port alone or to the whole node.
    CopyGuids(NodeId, Option<u8>),
    FailSmp(mad::Status, Option<Method>, Option<u32>),
    Reboot(Duration),
    StopSm {
        reregister: bool,
    },
    MoveSm {
        to: NodeId,
        reregister: bool,
    },
    ChangeLid(PortId, Lid, u8),
    Sa(SaFate),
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
    pub command: Option<Opcode>,
    pub qp: Option<u32>,
    pub packets: PacketMatch,
}

impl Effect {
    fn needs_card(self) -> bool {
        use Occasion::{Command, Completion, Event, Interrupt, Register};
        matches!(self.occasion(), Some(Command | Completion | Event | Interrupt | Register))
            || matches!(
                self,
                Self::Catastrophe(_) | Self::Interrupt(_) | Self::BlockDma | Self::Raise(_)
            )
    }

    fn suits_a_machine(self) -> bool {
        use Effect::{Flap, GrowCounter, LinkTrap, Reboot, Restrict, SetCounter};
        self.occasion().is_some()
            || matches!(self, Restrict(_) | Flap(_) | LinkTrap(_) | Reboot(_))
            || matches!(self, SetCounter(..) | GrowCounter(..))
    }

    /// What it waits for, if it is a trigger's.
    pub fn occasion(self) -> Option<Occasion> {
        Some(match self {
            Self::Command(_) | Self::HoldCommand(_) => Occasion::Command,
            Self::HoldCompletion(_) | Self::FailCompletion(..) => Occasion::Completion,
            Self::LoseEvent(_) => Occasion::Event,
            Self::LoseInterrupt(..) => Occasion::Interrupt,
            Self::AllOnes(_) | Self::ResetLate(_) | Self::ResetSlow(_) => Occasion::Register,
            Self::Packet(_) => Occasion::Packet,
            Self::Sa(_) => Occasion::SaRequest,
            Self::FailSmp(..) => Occasion::Smp,
            _ => return None,
        })
    }
}

impl Lab {
    pub(super) fn plan(&self, injection: &Injection) -> Result<Plan, ControlError> {
        let aim = &injection.aim;
        let nodes = self.aimed_nodes(injection)?;
        let effect = self.effect(injection, nodes.first().copied())?;
        let mut ports = Vec::new();
        if nodes.is_empty() && (aim.port.is_some() || aim.direction.is_some()) {
            refuse!("`port` and `direction` need `node`");
        }
        for &node in &nodes {
            let own = match aim.port {
                Some(port) => vec![self.find_port(node, port)?],
                None => self.cabled_ports_of(node).collect(),
            };
            // Each node must be able to have the effect.
            self.effect(injection, Some(node))?;
            ports.extend(own);
        }
        if let Some(&node) = nodes.first() {
            self.check_ports(effect, node, &ports)?;
        }
        if let Effect::Flap(down) | Effect::Reboot(down) = effect
            && injection.period().is_some_and(|every| every <= down)
        {
            refuse!("`every` must be longer than `down`, which is {down:?}");
        }
        let (command, packets) = match effect.occasion() {
            Some(Occasion::Command) => (vocabulary::command(aim)?, PacketMatch::default()),
            Some(Occasion::SaRequest) => (None, PacketMatch::of(aim, Some(Class::ADMINISTRATION))?),
            Some(Occasion::Smp) => (None, PacketMatch::of(aim, Some(Class::SUBNET))?),
            _ => (None, PacketMatch::of(aim, None)?),
        };
        Ok(Plan { effect, nodes, ports, command, qp: aim.qp, packets })
    }

    /// A name that fits several nodes means them all where that is plain, and is otherwise refused.
    fn aimed_nodes(&self, injection: &Injection) -> Result<Vec<NodeId>, ControlError> {
        let Aim { node: Some(name), port, qp, .. } = &injection.aim else { return Ok(Vec::new()) };
        let mut nodes = self.find_nodes(name)?;
        let effect = self.effect(injection, Some(nodes[0]))?;
        if effect.needs_card() {
            nodes = self.find_cards(name)?.into_iter().map(|card| self.node(card)).collect();
        }
        let is_plain = effect.suits_a_machine() && port.is_none() && qp.is_none();
        if !is_plain || !self.topology().is_one_machine(&nodes) {
            self.only(name, &nodes)?;
        }
        Ok(nodes)
    }

    fn check_ports(
        &self,
        effect: Effect,
        node: NodeId,
        ports: &[PortId],
    ) -> Result<(), ControlError> {
        let is_on_cable = matches!(
            effect,
            Effect::Restrict(_) | Effect::Flap(_) | Effect::Packet(_) | Effect::LinkTrap(_)
        );
        let is_on_port = matches!(effect, Effect::SetCounter(..) | Effect::GrowCounter(..));
        match ports {
            [] if is_on_cable || is_on_port => refuse!("{} has no cable", self.node_name(node)),
            &[port] if is_on_cable && self.fabric().cabled_to(port).is_none() => {
                refuse!("{} has no cable", self.port_name(port))
            }
            _ => Ok(()),
        }
    }

    fn effect(&self, injection: &Injection, node: Option<NodeId>) -> Result<Effect, ControlError> {
        let aim = &injection.aim;
        let node = || node.ok_or_else(|| ControlError::new("the field `node` is missing"));
        Ok(match injection.fault {
            Fault::CommandFails { ref status } => {
                let status = status.as_deref().map(vocabulary::command_status).transpose()?;
                Effect::Command(Verdict::Fail(status.unwrap_or(Status::INTERNAL_ERROR)))
            }
            Fault::CommandLate { delay } => Effect::HoldCommand(Some(delay)),
            Fault::CommandHangs {} => Effect::HoldCommand(FOREVER),
            Fault::CommandAltered { ref field, value } => {
                Effect::Command(vocabulary::alteration(vocabulary::command(aim)?, field, value)?)
            }
            Fault::CatastrophicError { value: Some(0) } => {
                refuse!("a `value` of zero tells the driver that all is well")
            }
            Fault::CatastrophicError { value } => Effect::Catastrophe(value.unwrap_or(ERROR_DWORD)),
            Fault::InterruptsLost { kind: Some(InterruptKind::Intx), vector: Some(_) }
            | Fault::SpuriousInterrupt { kind: Some(InterruptKind::Intx), vector: Some(_) } => {
                refuse!("INTx has no `vector`")
            }
            Fault::InterruptsLost { kind, vector } => Effect::LoseInterrupt(kind, vector),
            Fault::SpuriousInterrupt { kind: Some(InterruptKind::Intx), .. } => {
                Effect::Interrupt(Interrupt::Intx(true))
            }
            Fault::SpuriousInterrupt { vector, .. } => {
                self.spurious(node()?, vector.unwrap_or(0))?
            }
            Fault::DmaBlocked {} => Effect::BlockDma,
            Fault::AllOnes { region } => Effect::AllOnes(region.map(|space| match space {
                Space::Config => Region::Config,
                Space::Bar0 => Region::Bar0,
                Space::Bar2 => Region::Bar2,
            })),
            Fault::ResetLate { delay } => Effect::ResetLate(delay),
            Fault::ResetSlow { delay } => Effect::ResetSlow(delay),
            Fault::CompletionsHeld { queue } => Effect::HoldCompletion(queue),
            Fault::CompletionError { ref status, queue, vendor } => {
                let syndrome = status.as_deref().map(vocabulary::syndrome).transpose()?;
                let syndrome = syndrome.unwrap_or(Syndrome::LOCAL_QP_OPERATION);
                Effect::FailCompletion(
                    queue,
                    syndrome,
                    vendor.unwrap_or(syndrome.vendor_syndrome()),
                )
            }
            Fault::AsyncEvent { ref event, cq, srq } => {
                Effect::Raise(events::async_event(event, aim, cq, srq)?)
            }
            Fault::AsyncEventLost { ref event, cq, srq } => {
                Effect::LoseEvent(EventMatch::of(event.as_deref(), aim, cq, srq)?)
            }
            Fault::LinkDown {} => Effect::Restrict(DARK),
            Fault::LinkFlap { down } => Effect::Flap(down.unwrap_or(FLAP)),
            Fault::LinkRetrain { ref width, ref speed } => {
                Effect::Restrict(restriction(width.as_deref(), speed.as_deref())?)
            }
            Fault::Recable { ref to, to_port } => self.recabling(node()?, aim, to, to_port)?,
            Fault::PacketDrop {} => Effect::Packet(Fate::Drop),
            Fault::PacketDelay { delay } => Effect::Packet(Fate::Delay(delay)),
            Fault::PacketDuplicate {} => Effect::Packet(Fate::Duplicate),
            Fault::PacketReorder { delay } => {
                Effect::Packet(Fate::Reorder(delay.unwrap_or(REORDER_WAIT)))
            }
            Fault::PacketCorrupt {} => Effect::Packet(Fate::Corrupt),
            Fault::CounterSet { ref counter, value } => match vocabulary::counter(counter)? {
                counter if value <= counter.limit() => Effect::SetCounter(counter, value),
                counter => refuse!("{} stops at {}", counter.name(), counter.limit()),
            },
            Fault::CounterGrows { ref counter, by } => {
                Effect::GrowCounter(vocabulary::counter(counter)?, by.unwrap_or(1))
            }
            Fault::LinkTrap { number } => self.link_trap(node()?, TrapNumber(number))?,
            Fault::DuplicateGuid { ref of } => match self.find_node(of)? {
                twin if twin == node()? => refuse!("`of` must be another node"),
                twin => Effect::CopyGuids(twin, aim.port),
            },
            Fault::SmpFails { ref status, method, modifier } => {
                let status = status.as_deref().map(vocabulary::smp_status).transpose()?;
                let method =
                    method.map(|it| if it == SmpMethod::Get { Method::GET } else { Method::SET });
                Effect::FailSmp(status.unwrap_or(mad::Status::INVALID_VALUE), method, modifier)
            }
            Fault::SwitchReboot { down } => {
                self.without_card(node()?)?;
                Effect::Reboot(down.unwrap_or(REBOOT))
            }
            Fault::SmDown { .. } if self.sm_home().is_none() => {
                refuse!("the built-in SM does not run in this lab")
            }
            Fault::SmDown { reregister } => {
                Effect::StopSm { reregister: reregister != Some(false) }
            }
            Fault::SmMoves { ref to, reregister } => Effect::MoveSm {
                to: self.without_card(self.find_node(to)?)?,
                reregister: reregister != Some(false),
            },
            Fault::LidChange { lid, lmc } => self.lid_change(node()?, aim, Lid(lid), lmc)?,
            Fault::SaBusy {} => Effect::Sa(SaFate::Busy),
            Fault::SaSlow { delay } => Effect::Sa(SaFate::Slow(delay)),
            Fault::SaSilent {} => Effect::Sa(SaFate::Silent),
        })
    }

    pub(crate) fn without_card(&self, node: NodeId) -> Result<NodeId, ControlError> {
        if self.card_at(node).is_some() {
            refuse!("{} has a card; choose a switch, or a CA with none", self.node_name(node));
        }
        Ok(node)
    }

    fn link_trap(&self, node: NodeId, trap: TrapNumber) -> Result<Effect, ControlError> {
        if !trap.is_about_link_errors() {
            refuse!("`number` is 129, 130 or 131");
        } else if trap == TrapNumber::FLOW_CONTROL_WATCHDOG
            && !self.topology().node(node).is_switch()
        {
            refuse!("only a switch sends trap 131");
        }
        Ok(Effect::LinkTrap(trap))
    }

    fn spurious(&self, node: NodeId, vector: u16) -> Result<Effect, ControlError> {
        match self.card_at(node).map(|card| self.card(card).msix_vectors()) {
            Some(vectors) if vector >= vectors => refuse!("the card has {vectors} vectors"),
            _ => Ok(Effect::Interrupt(Interrupt::Msix(vector))),
        }
    }

    fn recabling(
        &self,
        node: NodeId,
        aim: &Aim,
        to: &str,
        to_port: Option<u8>,
    ) -> Result<Effect, ControlError> {
        let near = match aim.port {
            Some(port) => node.port(port),
            None if self.topology().node(node).is_switch() => refuse!("a switch needs `port`"),
            None => self.main_port(node),
        };
        let to = self.find_node(to)?;
        let is_free = |&port: &PortId| {
            port.port != 0 && port != near && self.fabric().cabled_to(port).is_none()
        };
        let far = match (to_port, self.ports_of(to).find(is_free)) {
            (Some(port), _) => self.find_port(to, port)?,
            (None, Some(free)) => free,
            (None, None) => {
                refuse!("{} has no free port; name one in `to_port`", self.node_name(to))
            }
        };
        if near == far || near.port == 0 || far.port == 0 {
            refuse!("a cable joins two different ports, and a switch's port 0 takes none");
        }
        Ok(Effect::Recable(near, far))
    }

    fn lid_change(
        &self,
        node: NodeId,
        aim: &Aim,
        lid: Lid,
        lmc: Option<u8>,
    ) -> Result<Effect, ControlError> {
        let is_switch = self.topology().node(node).is_switch();
        let port = aim.port.filter(|_| !is_switch).map_or(self.main_port(node), |at| node.port(at));
        let lmc = lmc.or(self.port(port).map(|port| port.lmc())).unwrap_or(0);
        if !lid.is_unicast() || lmc > 7 || lid.0.trailing_zeros() < lmc.into() {
            refuse!("a LID is from 1 to 0xbfff and a multiple of 2 to the LMC, which is at most 7");
        } else if self.card_at(node).is_some() && self.sm_home().is_none() {
            refuse!("only an SM can change a card's LID, and the built-in one does not run");
        }
        let mut owners = (lid.0..lid.0 + (1 << lmc)).filter_map(|lid| self.owner_of(Lid(lid)));
        match owners.find(|&owner| owner != port) {
            Some(owner) => refuse!("{} has that LID", self.port_name(owner)),
            None => Ok(Effect::ChangeLid(port, lid, lmc)),
        }
    }
}

fn restriction(width: Option<&str>, speed: Option<&str>) -> Result<Restriction, ControlError> {
    if width.is_none() && speed.is_none() {
        refuse!("give `width` or `speed`; `link-flap` only trains the link again");
    }
    let widths = Width::ALL.iter().map(|&width| (width.to_string(), width));
    let width = width.map(|lanes| format!("{}x", lanes.trim_end_matches(['x', 'X'])));
    let width = width.map_or(Ok(Width::X12), |word| choose("width", &word, widths))?;
    let speeds = Speed::ALL.iter().map(|&speed| (speed.name(), speed));
    let speed = speed.map_or(Ok(Speed::Ndr), |word| choose("speed", word, speeds))?;
    Ok((Widths::up_to(width), Speeds::up_to(speed)))
}
