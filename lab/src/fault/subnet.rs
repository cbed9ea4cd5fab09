//! Faults of links, counters, switches, the SM and the SA.

use fabric_sim::intercept::{Arrival, Restriction};
use fabric_sim::topology::Cable;
use fabric_sim::{NodeId, PortId};
use ib_protocol::mad::sa::SaMad;
use ib_protocol::mad::{Address, Class, Counter, Mad, Method, Status};
use ib_protocol::{Lid, Packet};

use super::agenda::Task;
use super::matching::mad_in;
use super::plan::{DARK, Effect, SaFate};
use super::{FaultId, Table, vocabulary};
use crate::{CardId, Lab};

#[derive(Default)]
pub(super) struct Subnet {
    pub has_sa_trap: bool,
    restrictions: Vec<(FaultId, PortId, Restriction)>,
    /// The cables that have been laid, with those that made way for each.
    recablings: Vec<(FaultId, Cable, Vec<Cable>)>,
    /// The faults that keep the built-in SM from running.
    sm_stoppers: Vec<FaultId>,
    /// Where it starts again once they are over, and whether it then sets ClientReregister.
    sm_restart: Option<(NodeId, bool)>,
}

impl Table {
    #[inline]
    pub fn wraps_sa(&self) -> bool {
        self.subnet.has_sa_trap
    }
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
        let (node, ports, now) = (plan.node.or(self.sm_home()), plan.ports.clone(), self.now);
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
            Effect::Reboot(node, down) => {
                if self.sm_home() == Some(node) {
                    self.stop_sm(id, true);
                }
                let ports: Vec<_> = self.ports_of(node).collect();
                self.restrict(id, &ports, DARK);
                let _ = self.fabric.power_cycle(node, &self.model_of(node), now);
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
        let lifted: Vec<_> = subnet.restrictions.extract_if(.., |it| it.0 == id).collect();
        subnet.sm_stoppers.retain(|&stopper| stopper != id);
        lifted.into_iter().for_each(|(_, port, _)| self.apply_restrictions(port));
        self.undo_recabling(id);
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
        let numbers: Vec<_> = ports.iter().map(|port| port.port.to_string()).collect();
        let ports = format!("port {}", numbers.join(", "));
        match effect {
            Effect::Recable(near, far) => format!("port {} to {}", near.port, self.port_name(far)),
            Effect::SetCounter(counter, to) => format!("{ports}: {} is {to}", counter.name()),
            Effect::GrowCounter(counter, by) => {
                format!("{ports}: {} grows by {by}", counter.name())
            }
            Effect::Reboot(_, down) => format!("down for {down:?}"),
            Effect::StopSm { .. } => "the SM stops".to_owned(),
            Effect::MoveSm { to, .. } => format!("the SM starts at {}", self.node_name(to)),
            Effect::ChangeLid(port, lid, _) => format!("port {} gets LID {lid}", port.port),
            _ => ports,
        }
    }

    fn restrict(&mut self, id: FaultId, ports: &[PortId], restriction: Restriction) {
        for &port in ports {
            self.faults.subnet.restrictions.push((id, port, restriction));
            self.apply_restrictions(port);
        }
    }

    fn apply_restrictions(&mut self, port: PortId) {
        let own = self.faults.subnet.restrictions.iter().filter(|it| it.1 == port).map(|it| it.2);
        let tightest = own.reduce(|a, b| (a.0.intersection(b.0), a.1.intersection(b.1)));
        self.fabric.restrict(port, tightest, self.now);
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
        self.faults.subnet.sm_stoppers.push(id);
        self.fabric.stop_sm(self.now);
    }

    fn restart_sm(&mut self) {
        let Subnet { sm_stoppers, sm_restart, .. } = &mut self.faults.subnet;
        if let Some((node, reregister)) = sm_restart.take_if(|_| sm_stoppers.is_empty()) {
            self.fabric.set_client_reregister(reregister);
            let _ = self.fabric.start_sm(node, self.now);
        }
    }

    /// What becomes of a MAD on its way to an SA. RMPP's acknowledgements are not requests.
    fn judge_sa_request(&mut self, at: NodeId, mad: &Mad, from: Lid) -> Option<(FaultId, SaFate)> {
        let is_request = !mad.method().is_response() && mad.method() != Method::REPORT;
        let is_segment = SaMad(mad.0).rmpp_active() && mad.method() != Method::GET_MULTI;
        if mad.class() != Class::ADMINISTRATION || !is_request || is_segment {
            return None;
        }
        let asker = self.owner_of(from).map(|port| port.node);
        let (id, Effect::Sa(fate)) = self.faults.spring(|plan| {
            matches!(plan.effect, Effect::Sa(_))
                && (plan.node.is_none() || plan.node == asker)
                && plan.packets.has_attribute(mad)
        })?
        else {
            return None;
        };
        let name = vocabulary::attribute_name(mad.class(), mad.attribute()).unwrap_or("a record");
        self.fired(id, Some(at), |lab| {
            let asker = asker.map_or_else(|| format!("LID {from}"), |node| lab.node_name(node));
            format!("{} of {name} from {asker}", mad.method())
        });
        Some((id, fate))
    }

    /// For an SA that is built in, or a program on the host.
    pub(crate) fn judge_arrival(&mut self, mut arrival: Box<Arrival>) {
        match self.judge_sa_request(arrival.at.node, &arrival.mad, arrival.from.slid) {
            None => self.fabric.resume_mad(*arrival, self.now),
            Some((_, SaFate::Silent)) => {}
            Some((id, SaFate::Slow(delay))) => self.later(id, delay, Task::ToSa(arrival)),
            Some((_, SaFate::Busy)) => {
                arrival.mad = busy(&arrival.mad);
                self.fabric.reply(*arrival, self.now);
            }
        }
    }

    /// For an SA in a guest. It gives back a packet that the card is to have now.
    #[cold]
    pub(crate) fn judge_delivery(
        &mut self,
        card: CardId,
        port: u8,
        packet: Packet,
    ) -> Option<Packet> {
        let found = packet.parse().ok().and_then(|view| Some((mad_in(&view)?, Address::of(&view))));
        let Some((mad, from)) = found else { return Some(packet) };
        let node = self.node(card);
        match self.judge_sa_request(node, &mad, from.slid) {
            None => return Some(packet),
            Some((_, SaFate::Silent)) => {}
            Some((id, SaFate::Slow(delay))) => {
                self.later(id, delay, Task::ToCard(card, port, packet))
            }
            Some((_, SaFate::Busy)) => {
                self.fabric.send(node, port, busy(&mad).to_packet(&from.reversed()), self.now);
            }
        }
        None
    }
}

fn busy(request: &Mad) -> Mad {
    SaMad(request.answer(Status::BUSY).0).without_rmpp().mad()
}
