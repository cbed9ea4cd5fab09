//! Checks an injection against the lab, and makes its plan.

use std::collections::BTreeSet;
use std::time::Duration;

use device_model::connectx::Syndrome;
use device_model::intercept::Edit;
use device_model::{Family, Region};
use fabric_sim::intercept::Restriction;
use fabric_sim::topology::NodeKind;
use fabric_sim::{NodeId, PortId};
use ib_protocol::Lid;
use ib_protocol::link::{Speed, Speeds, Width, Widths};
use ib_protocol::mad::{self, Class, Method, TrapNumber};

use super::events::{self, EventMatch};
use super::matching::PacketMatch;
use super::plan::{DARK, Effect, Fate, Plan, SaFate};
use super::triggers::Occasion;
use super::{Aim, Fault, Injection, InterruptKind, Outage, SmpMethod};
use crate::args::error::refuse;
use crate::args::{ControlError, choose};
use crate::hold::Release;
use crate::{Cluster, Interrupt, vocabulary};

const FLAP: Duration = Duration::from_millis(100);
const REBOOT: Duration = Duration::from_secs(1);
const REORDER_WAIT: Duration = Duration::from_millis(1);
/// Drivers look only for a first dword that is not zero.
const ERROR_DWORD: u32 = 0xdead_0001;
/// The end of a ConnectX-5's health buffer, as a user posted it: syndrome 1, and 0x11c5.
const HEALTH_DWORD: u32 = 0x0001_11c5;
const HEALTH_SYNDROME: u32 = 0x00ff_0000;

pub(super) struct Planner<'a> {
    pub cluster: &'a Cluster,
    /// Where the built-in SM runs, or will once no fault stops it.
    pub sm_home: Option<NodeId>,
}

impl Planner<'_> {
    pub fn plan(&self, injection: &Injection) -> Result<Plan, ControlError> {
        let aim = &injection.aim;
        let nodes = self.aimed_nodes(injection)?;
        let effect = self.effect(injection, nodes.first().copied())?;
        let mut ports = Vec::new();
        if nodes.is_empty() && (aim.port.is_some() || aim.direction.is_some()) {
            refuse!("`port` and `direction` need `node`");
        }
        for &node in &nodes {
            let own = match aim.port {
                Some(port) => vec![self.cluster.find_port(node, port)?],
                None => self.cluster.cabled_ports_of(node).collect(),
            };
            // Each node must be able to have the effect.
            self.effect(injection, Some(node))?;
            ports.extend(own);
        }
        if let Some(&node) = nodes.first() {
            self.check_ports(effect, node, &ports)?;
        }
        let needs_ethernet = match injection.fault {
            Fault::PauseStorm { .. } => Some(true),
            Fault::CreditsWithheld { .. } => Some(false),
            _ => matches!(
                effect,
                Effect::SetCounter(..) | Effect::GrowCounter(..) | Effect::LinkTrap(_)
            )
            .then_some(false),
        };
        if let Some((needs, &first)) = needs_ethernet.zip(ports.first()) {
            ports.retain(|&port| self.cluster.fabric().is_ethernet(port) == needs);
            if ports.is_empty() {
                refuse!(
                    "{} does not run {}",
                    self.cluster.port_name(first),
                    if needs { "Ethernet" } else { "InfiniBand" }
                );
            }
        }
        if let Effect::Flap(down) | Effect::Reboot(down) = effect
            && injection.period().is_some_and(|every| every <= down)
        {
            refuse!("`every` must be longer than `down`, which is {down:?}");
        }
        let (command, packets) = match effect.occasion() {
            Some(Occasion::Command) => (
                vocabulary::command(aim.opcode.as_deref(), &self.families(&nodes))?,
                PacketMatch::default(),
            ),
            Some(Occasion::SaRequest) => (None, PacketMatch::of(aim, Some(Class::ADMINISTRATION))?),
            Some(Occasion::Smp) => (None, PacketMatch::of(aim, Some(Class::SUBNET))?),
            _ => (None, PacketMatch::of(aim, None)?),
        };
        Ok(Plan { effect, nodes, ports, command, qp: aim.qp, packets })
    }

    /// A name that fits several nodes means them all where that is plain, and is otherwise refused.
    fn aimed_nodes(&self, injection: &Injection) -> Result<Vec<NodeId>, ControlError> {
        let Aim { node: Some(name), port, qp, .. } = &injection.aim else { return Ok(Vec::new()) };
        if let Fault::GuestOff {} | Fault::GuestFrozen {} = injection.fault {
            return Ok(self.cluster.nodes_in(self.cluster.find_guest(name)?));
        }
        let mut nodes = self.cluster.find_nodes(name)?;
        let effect = self.effect(injection, Some(nodes[0]))?;
        if effect.needs_card() {
            nodes = self
                .cluster
                .find_cards(name)?
                .into_iter()
                .map(|card| self.cluster.node(card))
                .collect();
        }
        let is_plain = effect.suits_a_machine() && port.is_none() && qp.is_none();
        if !is_plain || !self.cluster.topology().is_one_machine(&nodes) {
            self.cluster.only(name, &nodes)?;
        }
        Ok(nodes)
    }

    /// Those of the cards at `nodes`, or with no card there, of the whole lab.
    fn families(&self, nodes: &[NodeId]) -> BTreeSet<Family> {
        let mut cards = Vec::from_iter(nodes.iter().filter_map(|&node| self.cluster.card_at(node)));
        if cards.is_empty() {
            cards.extend(self.cluster.cards());
        }
        let families = cards.iter().map(|&card| self.cluster.card(card).profile().family());
        families.chain(cards.is_empty().then(Family::default)).collect()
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
        ) || effect.is_backpressure();
        let is_on_port = matches!(effect, Effect::SetCounter(..) | Effect::GrowCounter(..));
        match ports {
            [] if is_on_cable || is_on_port => {
                refuse!("{} has no cable", self.cluster.node_name(node))
            }
            &[port] if is_on_cable && self.cluster.fabric().cabled_to(port).is_none() => {
                refuse!("{} has no cable", self.cluster.port_name(port))
            }
            _ => Ok(()),
        }
    }

    fn effect(&self, injection: &Injection, node: Option<NodeId>) -> Result<Effect, ControlError> {
        let (aim, families) = (&injection.aim, self.families(node.as_slice()));
        let is_mlx5 = families.contains(&Family::Mlx5);
        let node = || node.ok_or_else(|| ControlError::new("the field `node` is missing"));
        Ok(match injection.fault {
            Fault::CommandFails { ref status } => {
                Effect::Command(Edit::Fail(vocabulary::command_status(status.as_deref())?, 0))
            }
            Fault::CommandLate { delay } => Effect::HoldCommand(Release::After(delay)),
            Fault::CommandHangs {} => Effect::HoldCommand(Release::AtEnd),
            Fault::CommandAltered { ref field, value } => Effect::Command(vocabulary::alteration(
                vocabulary::command(aim.opcode.as_deref(), &families)?,
                &families,
                field,
                value,
            )?),
            Fault::CatastrophicError { value: Some(0) } => {
                refuse!("a `value` of zero tells the driver that all is well")
            }
            Fault::CatastrophicError { value: Some(value) }
                if is_mlx5 && value & HEALTH_SYNDROME == 0 =>
            {
                refuse!("an mlx5 driver looks for a syndrome in bits 23:16 of `value`")
            }
            Fault::CatastrophicError { value: None } if is_mlx5 => {
                Effect::Catastrophe(HEALTH_DWORD)
            }
            Fault::HealthStops { .. } if !is_mlx5 => {
                refuse!("only an mlx5 card has a health counter")
            }
            Fault::HealthStops { value } => Effect::StopHealth(value.unwrap_or(HEALTH_DWORD)),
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
            Fault::AllOnes { region: Some(Region::Bar2) } if !families.contains(&Family::Mlx4) => {
                refuse!("an mlx5 card has no `bar2`")
            }
            Fault::AllOnes { region } => Effect::AllOnes(region),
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
            Fault::PageFaultLate { .. } | Fault::PageFaultFails {} if !is_mlx5 => {
                refuse!("only an mlx5 card has on-demand paging")
            }
            Fault::PageFaultLate { delay } => Effect::DelayPageFault(delay),
            Fault::PageFaultFails {} => Effect::FailPageFault,
            Fault::ProtectedDataCorrupt { .. } if !is_mlx5 => {
                refuse!("only an mlx5 card has signatures")
            }
            Fault::ProtectedDataCorrupt { block } => Effect::CorruptBlock(block.unwrap_or(0)),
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
            Fault::CreditsWithheld { .. } | Fault::SlowReceiver { .. }
                if self.cluster.fabric().timing().is_none() =>
            {
                refuse!("only timed links have credits; give the lab `--links timed`")
            }
            Fault::PauseStorm { .. } if self.cluster.fabric().timing().is_none() => {
                refuse!("only timed links have pauses; give the lab `--links timed`")
            }
            Fault::PauseStorm { priority: Some(8..) } => refuse!("`priority` is from 0 to 7"),
            Fault::PauseStorm { priority } => {
                Effect::WithholdCredits(priority.map_or(0xff, |it| 1 << it))
            }
            Fault::CreditsWithheld { vl: Some(15..) } => {
                refuse!("`vl` is from 0 to 14, as VL15 has no credits")
            }
            Fault::CreditsWithheld { vl } => {
                Effect::WithholdCredits(vl.map_or(u16::MAX, |vl| 1 << vl))
            }
            Fault::SlowReceiver { mbps: 0 } => {
                refuse!("`mbps` is at least 1; `credits-withheld` stops a receiver")
            }
            Fault::SlowReceiver { .. }
                if self.cluster.topology().node(node()?).kind != NodeKind::Ca =>
            {
                refuse!("only a CA is a receiver; `link-retrain` slows a switch's link")
            }
            Fault::SlowReceiver { mbps } => Effect::SlowReceiver(mbps),
            Fault::CounterSet { ref counter, value } => match self.counter(node()?, counter)? {
                counter if value <= counter.limit() => Effect::SetCounter(counter, value),
                counter => refuse!("{} stops at {}", counter.name(), counter.limit()),
            },
            Fault::CounterGrows { ref counter, by } => {
                Effect::GrowCounter(self.counter(node()?, counter)?, by.unwrap_or(1))
            }
            Fault::LinkTrap { number } => self.link_trap(node()?, TrapNumber(number))?,
            Fault::DuplicateGuid { ref of } => match self.cluster.find_node(of)? {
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
                self.cluster.without_card(node()?)?;
                Effect::Reboot(down.unwrap_or(REBOOT))
            }
            Fault::SwitchDown {} => self.cluster.without_card(node()?).map(|_| Effect::Dead)?,
            Fault::SmDown { .. } if self.sm_home.is_none() => {
                refuse!("the built-in SM does not run in this lab")
            }
            Fault::SmDown { reregister } => {
                Effect::StopSm { reregister: reregister != Some(false) }
            }
            Fault::SmMoves { ref to, reregister } => Effect::MoveSm {
                to: self.cluster.without_card(self.cluster.find_node(to)?)?,
                reregister: reregister != Some(false),
            },
            Fault::LidChange { lid, lmc } => self.lid_change(node()?, aim, Lid(lid), lmc)?,
            Fault::SaBusy {} => Effect::Sa(SaFate::Busy),
            Fault::SaSlow { delay } => Effect::Sa(SaFate::Slow(delay)),
            Fault::SaSilent {} => Effect::Sa(SaFate::Silent),
            Fault::GuestOff {} => Effect::Power(self.cluster.guest_at(node()?)?, Outage::Off),
            Fault::GuestFrozen {} => Effect::Power(self.cluster.guest_at(node()?)?, Outage::Frozen),
        })
    }

    fn counter(&self, node: NodeId, name: &str) -> Result<mad::Counter, ControlError> {
        let counter = vocabulary::counter(name)?;
        if counter.is_optional() && self.cluster.card_at(node).is_some() {
            refuse!("a card has no {}; a switch's port does", counter.name());
        }
        Ok(counter)
    }

    fn link_trap(&self, node: NodeId, trap: TrapNumber) -> Result<Effect, ControlError> {
        if !trap.is_about_link_errors() {
            refuse!("`number` is 129, 130 or 131");
        } else if trap == TrapNumber::FLOW_CONTROL_WATCHDOG
            && !self.cluster.topology().node(node).is_switch()
        {
            refuse!("only a switch sends trap 131");
        }
        Ok(Effect::LinkTrap(trap))
    }

    fn spurious(&self, node: NodeId, vector: u16) -> Result<Effect, ControlError> {
        match self.cluster.card_at(node).map(|card| self.cluster.card(card).msix_vectors()) {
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
            None if self.cluster.topology().node(node).is_switch() => {
                refuse!("a switch needs `port`")
            }
            None => self.cluster.main_port(node),
        };
        let to = self.cluster.find_node(to)?;
        let is_free = |&port: &PortId| {
            port.port != 0 && port != near && self.cluster.fabric().cabled_to(port).is_none()
        };
        let far = match (to_port, self.cluster.ports_of(to).find(is_free)) {
            (Some(port), _) => self.cluster.find_port(to, port)?,
            (None, Some(free)) => free,
            (None, None) => {
                refuse!("{} has no free port; name one in `to_port`", self.cluster.node_name(to))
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
        let is_switch = self.cluster.topology().node(node).is_switch();
        let port = aim
            .port
            .filter(|_| !is_switch)
            .map_or(self.cluster.main_port(node), |at| node.port(at));
        let lmc = lmc.or(self.cluster.port(port).map(|port| port.lmc())).unwrap_or(0);
        if !lid.is_unicast() || lmc > 7 || lid.0.trailing_zeros() < lmc.into() {
            refuse!("a LID is from 1 to 0xbfff and a multiple of 2 to the LMC, which is at most 7");
        } else if self.cluster.card_at(node).is_some() && self.sm_home.is_none() {
            refuse!("only an SM can change a card's LID, and the built-in one does not run");
        }
        let mut owners =
            (lid.0..lid.0 + (1 << lmc)).filter_map(|lid| self.cluster.owner_of(Lid(lid)));
        match owners.find(|&owner| owner != port) {
            Some(owner) => refuse!("{} has that LID", self.cluster.port_name(owner)),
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
    let speed = speed.map_or(Ok(Speed::Xdr), |word| choose("speed", word, speeds))?;
    Ok((Widths::up_to(width), Speeds::up_to(speed)))
}
