//! Faults of links, counters, switches and the SM.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::intercept::Restriction;
use fabric_sim::topology::Cable;
use fabric_sim::{NodeId, PortId};
use ib_protocol::agent::Agent;
use ib_protocol::mad::Counter;
use rustc_hash::FxHashMap;

use super::FaultId;
use super::agenda::Task;
use super::plan::{DARK, Effect};
use crate::Lab;

#[derive(Default)]
pub(super) struct Subnet {
    restrictions: BTreeMap<FaultId, Vec<(PortId, Restriction)>>,
    /// Each restriction on a port, with how many faults impose it.
    imposed: FxHashMap<PortId, Vec<(Restriction, usize)>>,
    /// The cables that have been laid, with those that made way for each.
    recablings: Vec<(FaultId, Cable, Vec<Cable>)>,
    /// The faults that keep the built-in SM from running.
    sm_stoppers: BTreeSet<FaultId>,
    /// Where it starts again once they are over, and whether it then sets ClientReregister.
    sm_restart: Option<(NodeId, bool)>,
}

impl Lab {
    /// Where the built-in SM runs, or will once no fault stops it.
    pub(crate) fn sm_home(&self) -> Option<NodeId> {
        let stopped = self.faults.subnet.sm_restart.map(|(node, _)| node);
        self.fabric.sm_port().map(|port| port.node).or(stopped)
    }

    /// Brings about an incident or a condition.
    pub(super) fn disturb_subnet(&mut self, id: FaultId, effect: Effect) {
        let plan = &self.faults.entries[&id].plan;
        let (nodes, ports, now) = (plan.nodes.clone(), plan.ports.clone(), self.now);
        let node = nodes.first().copied().or(self.sm_home());
        self.fired(id, node, |lab| lab.describe_effect(effect, &ports));
        match effect {
            Effect::Restrict(restriction) => self.restrict(id, &ports, restriction),
            Effect::Flap(down) => {
                self.restrict(id, &ports, DARK);
                self.later(id, down, Task::Recover);
            }
            Effect::Recable(near, far) => self.recable(id, near, far),
            Effect::SetCounter(counter, value) => self.change_counter(&ports, counter, |_| value),
            Effect::GrowCounter(counter, by) => {
                self.change_counter(&ports, counter, |value| value.saturating_add(by));
            }
            Effect::LinkTrap(trap) => {
                for PortId { node, port } in ports {
                    self.change_agent(node, |agent| agent.report_link_errors(port, trap, now));
                }
            }
            Effect::CopyGuids(twin, port) => {
                node.into_iter().for_each(|node| self.copy_guids(id, twin, node, port));
            }
            Effect::Reboot(down) => {
                for node in nodes {
                    if self.sm_home() == Some(node) {
                        self.stop_sm(id, true);
                    }
                    let ports: Vec<_> = self.ports_of(node).collect();
                    self.restrict(id, &ports, DARK);
                    let _ = self.fabric.power_cycle(node, &self.model_of(node), now);
                }
                self.later(id, down, Task::Recover);
            }
            Effect::StopSm { reregister } => self.stop_sm(id, reregister),
            Effect::MoveSm { to, reregister } => {
                self.faults.subnet.sm_stoppers.clear();
                self.faults.subnet.sm_restart = Some((to, reregister));
                self.restart_sm();
            }
            Effect::ChangeLid(port, lid, lmc) => {
                if let Some(guid) = self.port(port).map(|port| port.guid()) {
                    self.fabric.assign_lid(port, guid, lid, lmc);
                }
            }
            _ => tracing::debug!(?effect, %now, "not a fault of the subnet"),
        }
    }

    /// Undoes what a fault has done to links, cables and the SM.
    pub(super) fn mend_subnet(&mut self, id: FaultId) {
        let subnet = &mut self.faults.subnet;
        subnet.sm_stoppers.remove(&id);
        for (port, restriction) in subnet.restrictions.remove(&id).unwrap_or_default() {
            self.impose(port, restriction, -1);
        }
        if self
            .faults
            .entries
            .get(&id)
            .is_some_and(|it| matches!(it.plan.effect, Effect::Recable(..)))
        {
            self.undo_recabling(id);
        }
        self.restart_sm();
    }

    /// Later recablings that build on it are undone first, and then made again.
    fn undo_recabling(&mut self, id: FaultId) {
        let all = &mut self.faults.subnet.recablings;
        let Some(index) = all.iter().position(|it| it.0 == id) else { return };
        let ports = |(_, laid, displaced): &(FaultId, Cable, Vec<Cable>)| -> Vec<PortId> {
            displaced.iter().chain([laid]).flat_map(|cable| cable.ends).collect()
        };
        let own = ports(&all[index]);
        let is_built_on = all[index + 1..].iter().flat_map(ports).any(|port| own.contains(&port));
        let end = if is_built_on { all.len() } else { index + 1 };
        let undone: Vec<_> = all.drain(index..end).collect();
        for (_, laid, displaced) in undone.iter().rev() {
            let _ = self.fabric.unplug(laid.ends[0], self.now);
            for &cable in displaced {
                let _ = self.fabric.plug(cable, self.now);
            }
        }
        for (later, laid, _) in &undone[1..] {
            self.recable(*later, laid.ends[0], laid.ends[1]);
        }
    }

    fn describe_effect(&self, effect: Effect, ports: &[PortId]) -> String {
        let ports = if ports.iter().all(|port| port.node == ports[0].node) {
            format!(
                "port {}",
                Vec::from_iter(ports.iter().map(|it| it.port.to_string())).join(", ")
            )
        } else {
            Vec::from_iter(ports.iter().map(|&port| self.port_name(port))).join(", ")
        };
        match effect {
            Effect::Recable(near, far) => format!("port {} to {}", near.port, self.port_name(far)),
            Effect::SetCounter(counter, to) => format!("{ports}: {} is {to}", counter.name()),
            Effect::GrowCounter(counter, by) => {
                format!("{ports}: {} grows by {by}", counter.name())
            }
            Effect::LinkTrap(trap) => format!("{ports}: trap {}", trap.0),
            Effect::CopyGuids(twin, _) => format!("the GUIDs of {}", self.node_name(twin)),
            Effect::Reboot(down) => format!("down for {down:?}"),
            Effect::StopSm { .. } => "the SM stops".to_owned(),
            Effect::MoveSm { to, .. } => format!("the SM starts at {}", self.node_name(to)),
            Effect::ChangeLid(port, lid, _) => format!("port {} gets LID {lid}", port.port),
            _ => ports,
        }
    }

    fn restrict(&mut self, id: FaultId, ports: &[PortId], restriction: Restriction) {
        for &port in ports {
            self.faults.subnet.restrictions.entry(id).or_default().push((port, restriction));
            self.impose(port, restriction, 1);
        }
    }

    /// Changes how many faults impose a restriction, and gives the port the tightest of all.
    pub(super) fn impose(&mut self, port: PortId, restriction: Restriction, change: isize) {
        let all = self.faults.subnet.imposed.entry(port).or_default();
        let before = all.extract_if(.., |it| it.0 == restriction).next().map_or(0, |it| it.1);
        all.extend(
            before.checked_add_signed(change).filter(|&it| it != 0).map(|it| (restriction, it)),
        );
        let own = all.iter().map(|it| it.0);
        let tightest = own.reduce(|a, b| (a.0.intersection(b.0), a.1.intersection(b.1)));
        self.fabric.restrict(port, tightest, self.now);
    }

    pub(super) fn change_agent(&mut self, node: NodeId, change: impl FnOnce(&mut Agent)) {
        match self.card_at(node) {
            Some(card) => self.with_card(card, |card, now| card.change_agent(change, now)),
            None => self.fabric.change_agent(node, change, self.now),
        }
    }

    /// A node of the topology, with the GUIDs that it has now.
    pub(crate) fn model_of(&self, node: NodeId) -> fabric_sim::topology::Node {
        let mut model = self.topology().node(node).clone();
        if let Some(agent) = self.fabric.agent(node) {
            model.guid = agent.node_guid();
            for port in self.ports_of(node).map(|it| it.port).filter(|&it| agent.end_port(it) == it)
            {
                model.addresses.entry(port).or_default().guid = Some(agent.port(port).guid());
            }
        }
        model
    }

    fn recable(&mut self, id: FaultId, near: PortId, far: PortId) {
        let unplugged = [near, far].map(|end| self.fabric.unplug(end, self.now));
        let displaced: Vec<_> = unplugged.into_iter().flatten().collect();
        let mut cable = displaced.first().copied().unwrap_or(Cable::new(near, far));
        cable.ends = [near, far];
        let _ = self.fabric.plug(cable, self.now);
        self.faults.subnet.recablings.push((id, cable, displaced));
    }

    fn change_counter(&mut self, ports: &[PortId], counter: Counter, new: impl Fn(u64) -> u64) {
        for &port in ports {
            let Some(value) = self.port(port).map(|port| new(port.counter(counter))) else {
                continue;
            };
            match self.card_at(port.node) {
                Some(card) => self.slots[card.index()].card.set_counter(port.port, counter, value),
                None => drop(self.fabric.set_counter(port, counter, value)),
            }
        }
    }

    fn stop_sm(&mut self, id: FaultId, reregister: bool) {
        self.faults.subnet.sm_restart = self.sm_home().map(|home| (home, reregister));
        self.faults.subnet.sm_stoppers.insert(id);
        self.fabric.stop_sm(self.now);
    }

    fn restart_sm(&mut self) {
        let Subnet { sm_stoppers, sm_restart, .. } = &mut self.faults.subnet;
        if let Some((node, reregister)) = sm_restart.take_if(|_| sm_stoppers.is_empty()) {
            self.fabric.set_client_reregister(reregister);
            let _ = self.fabric.start_sm(node, self.now);
        }
    }
}
