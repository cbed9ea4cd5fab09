//! Faults of links, counters, switches and the SM.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::intercept::Restriction;
use fabric_sim::topology::Cable;
use fabric_sim::{NodeId, PortId};
use ib_protocol::mad::Counter;
use rustc_hash::FxHashMap;

use super::ledger::Task;
use super::plan::{DARK, Effect};
use super::{Context, FaultId, Outage};
use crate::Cluster;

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

impl Subnet {
    /// Where the built-in SM runs, or will once no fault stops it.
    pub fn sm_home(&self, cluster: &Cluster) -> Option<NodeId> {
        let stopped = self.sm_restart.map(|(node, _)| node);
        cluster.fabric.sm_port().map(|port| port.node).or(stopped)
    }

    /// Brings about an incident or a condition.
    pub fn disturb(&mut self, cx: &mut Context, id: FaultId) {
        let plan = &cx.ledger.entries[&id].plan;
        let (nodes, ports, effect) = (plan.nodes.clone(), plan.ports.clone(), plan.effect);
        let node = nodes.first().copied().or(self.sm_home(&cx.cluster));
        cx.fired(id, node, |cluster| describe_effect(cluster, effect, &ports));
        let (now, cluster) = (cx.cluster.now, &mut cx.cluster);
        match effect {
            Effect::Restrict(restriction) => self.restrict(cluster, id, &ports, restriction),
            Effect::Flap(down) => {
                self.restrict(cluster, id, &ports, DARK);
                cx.later(id, down, Task::Recover);
            }
            Effect::Power(_, Outage::Off) => self.restrict(cluster, id, &ports, DARK),
            Effect::Recable(near, far) => self.recable(cluster, id, near, far),
            Effect::SetCounter(counter, value) => {
                change_counter(cluster, &ports, counter, |_| value)
            }
            Effect::GrowCounter(counter, by) => {
                change_counter(cluster, &ports, counter, |value| value.saturating_add(by));
            }
            Effect::LinkTrap(trap) => {
                for PortId { node, port } in ports {
                    cluster.change_agent(node, |agent| agent.report_link_errors(port, trap, now));
                }
            }
            Effect::Reboot(down) => {
                self.power_off(cluster, id, &nodes);
                cx.later(id, down, Task::Recover);
            }
            Effect::Dead => self.power_off(cluster, id, &nodes),
            Effect::StopSm { reregister } => self.stop_sm(cluster, id, reregister),
            Effect::MoveSm { to, reregister } => {
                self.sm_stoppers.clear();
                self.sm_restart = Some((to, reregister));
                self.restart_sm(cluster);
            }
            Effect::ChangeLid(port, lid, lmc) => {
                if let Some(guid) = cluster.port(port).map(|port| port.guid()) {
                    cluster.fabric.assign_lid(port, guid, lid, lmc);
                }
            }
            _ => {}
        }
    }

    /// Until the fault is mended, the nodes have no links, and are as they will be at power-on.
    fn power_off(&mut self, cluster: &mut Cluster, id: FaultId, nodes: &[NodeId]) {
        for &node in nodes {
            if self.sm_home(cluster) == Some(node) {
                self.stop_sm(cluster, id, true);
            }
            let ports: Vec<_> = cluster.ports_of(node).collect();
            self.restrict(cluster, id, &ports, DARK);
            let _ = cluster.fabric.power_cycle(node, &cluster.model_of(node), cluster.now);
        }
    }

    /// Undoes what a fault has done to links, cables and the SM.
    pub fn mend(&mut self, Context { ledger, cluster, .. }: &mut Context, id: FaultId) {
        self.sm_stoppers.remove(&id);
        for (port, restriction) in self.restrictions.remove(&id).unwrap_or_default() {
            self.impose(cluster, port, restriction, -1);
        }
        if ledger.entries.get(&id).is_some_and(|it| matches!(it.plan.effect, Effect::Recable(..))) {
            self.undo_recabling(cluster, id);
        }
        self.restart_sm(cluster);
    }

    /// Later recablings that build on it are undone first, and then made again.
    fn undo_recabling(&mut self, cluster: &mut Cluster, id: FaultId) {
        let all = &mut self.recablings;
        let Some(index) = all.iter().position(|it| it.0 == id) else { return };
        let ports = |(_, laid, displaced): &(FaultId, Cable, Vec<Cable>)| -> Vec<PortId> {
            displaced.iter().chain([laid]).flat_map(|cable| cable.ends).collect()
        };
        let own = ports(&all[index]);
        let is_built_on = all[index + 1..].iter().flat_map(ports).any(|port| own.contains(&port));
        let end = if is_built_on { all.len() } else { index + 1 };
        let undone: Vec<_> = all.drain(index..end).collect();
        for (_, laid, displaced) in undone.iter().rev() {
            let _ = cluster.fabric.unplug(laid.ends[0], cluster.now);
            for &cable in displaced {
                let _ = cluster.fabric.plug(cable, cluster.now);
            }
        }
        for (later, laid, _) in &undone[1..] {
            self.recable(cluster, *later, laid.ends[0], laid.ends[1]);
        }
    }

    fn restrict(
        &mut self,
        cluster: &mut Cluster,
        id: FaultId,
        ports: &[PortId],
        restriction: Restriction,
    ) {
        for &port in ports {
            self.restrictions.entry(id).or_default().push((port, restriction));
            self.impose(cluster, port, restriction, 1);
        }
    }

    /// Changes how many faults impose a restriction, and gives the port the tightest of all.
    pub fn impose(
        &mut self,
        cluster: &mut Cluster,
        port: PortId,
        restriction: Restriction,
        change: isize,
    ) {
        let all = self.imposed.entry(port).or_default();
        let before = all.extract_if(.., |it| it.0 == restriction).next().map_or(0, |it| it.1);
        all.extend(
            before.checked_add_signed(change).filter(|&it| it != 0).map(|it| (restriction, it)),
        );
        let own = all.iter().map(|it| it.0);
        let tightest = own.reduce(|a, b| (a.0.intersection(b.0), a.1.intersection(b.1)));
        cluster.fabric.restrict(port, tightest, cluster.now);
    }

    fn recable(&mut self, cluster: &mut Cluster, id: FaultId, near: PortId, far: PortId) {
        let unplugged = [near, far].map(|end| cluster.fabric.unplug(end, cluster.now));
        let displaced: Vec<_> = unplugged.into_iter().flatten().collect();
        let mut cable = displaced.first().copied().unwrap_or(Cable::new(near, far));
        cable.ends = [near, far];
        let _ = cluster.fabric.plug(cable, cluster.now);
        self.recablings.push((id, cable, displaced));
    }

    fn stop_sm(&mut self, cluster: &mut Cluster, id: FaultId, reregister: bool) {
        self.sm_restart = self.sm_home(cluster).map(|home| (home, reregister));
        self.sm_stoppers.insert(id);
        cluster.fabric.stop_sm(cluster.now);
    }

    fn restart_sm(&mut self, cluster: &mut Cluster) {
        let Subnet { sm_stoppers, sm_restart, .. } = self;
        if let Some((node, reregister)) = sm_restart.take_if(|_| sm_stoppers.is_empty()) {
            cluster.fabric.set_client_reregister(reregister);
            let _ = cluster.fabric.start_sm(node, cluster.now);
        }
    }
}

fn describe_effect(cluster: &Cluster, effect: Effect, ports: &[PortId]) -> String {
    let ports = if ports.iter().all(|port| port.node == ports[0].node) {
        format!("port {}", Vec::from_iter(ports.iter().map(|it| it.port.to_string())).join(", "))
    } else {
        Vec::from_iter(ports.iter().map(|&port| cluster.port_name(port))).join(", ")
    };
    match effect {
        Effect::Recable(near, far) => format!("port {} to {}", near.port, cluster.port_name(far)),
        Effect::SetCounter(counter, to) => format!("{ports}: {} is {to}", counter.name()),
        Effect::GrowCounter(counter, by) => {
            format!("{ports}: {} grows by {by}", counter.name())
        }
        Effect::WithholdCredits(u16::MAX) => format!("{ports}: no credits"),
        Effect::WithholdCredits(lanes) => format!("{ports}: no credits for VL{}", lanes.ilog2()),
        Effect::SlowReceiver(mbps) => format!("{ports}: at most {mbps} Mb/s"),
        Effect::LinkTrap(trap) => format!("{ports}: trap {}", trap.0),
        Effect::CopyGuids(twin, _) => format!("the GUIDs of {}", cluster.node_name(twin)),
        Effect::Reboot(down) => format!("down for {down:?}"),
        Effect::Dead => "down until the fault ends".to_owned(),
        Effect::Power(_, Outage::Off) => "the power is cut".to_owned(),
        Effect::Power(_, Outage::Frozen) => "the processors stand still".to_owned(),
        Effect::StopSm { .. } => "the SM stops".to_owned(),
        Effect::MoveSm { to, .. } => format!("the SM starts at {}", cluster.node_name(to)),
        Effect::ChangeLid(port, lid, _) => format!("port {} gets LID {lid}", port.port),
        _ => ports,
    }
}

fn change_counter(
    cluster: &mut Cluster,
    ports: &[PortId],
    counter: Counter,
    new: impl Fn(u64) -> u64,
) {
    for &at in ports {
        if let Some(value) = cluster.port(at).map(|port| new(port.counter(counter))) {
            cluster
                .change_agent(at.node, |agent| agent.port_mut(at.port).set_counter(counter, value));
        }
    }
}
