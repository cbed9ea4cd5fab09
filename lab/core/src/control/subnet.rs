//! Looking into the subnet: nodes, ports, counters, forwarding tables and groups.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::{NodeId, PortId};
use ib_protocol::mad::{Counter, PortState, SmState};
use ib_protocol::text::number;
use ib_protocol::{Gid, Guid, Lid, ethernet};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{Outcome, Viewer};
use crate::args::error::refuse;
use crate::args::{ControlError, choose};

/// More hops than this are a loop.
const MAX_HOPS: usize = 64;
/// The most rows that `counters` lists, so that asking a large fabric does not stall the lab.
const MAX_COUNTERS: usize = 100_000;

impl Viewer<'_> {
    fn chosen_nodes(&self, node: Option<&str>) -> Result<Vec<NodeId>, ControlError> {
        let all = || Ok(self.0.topology().iter().map(|(node, _)| node).collect());
        node.map_or_else(all, |name| self.0.find_nodes(name))
    }

    fn chosen_ports(
        &self,
        node: Option<&str>,
        port: Option<u8>,
    ) -> Result<Vec<PortId>, ControlError> {
        let nodes = self.chosen_nodes(node)?;
        match (node, port) {
            (None, None) => {
                Ok(nodes.iter().flat_map(|&node| self.0.cabled_ports_of(node)).collect())
            }
            (None, Some(_)) => refuse!("`port` needs `node`"),
            (Some(_), None) => Ok(nodes.iter().flat_map(|&node| self.0.ports_of(node)).collect()),
            (Some(_), Some(port)) => {
                nodes.iter().map(|&node| self.0.find_port(node, port)).collect()
            }
        }
    }

    pub fn show_status(&self, active_faults: usize, lasting_changes: u64) -> Value {
        let ports = self.0.topology().iter().flat_map(|(node, _)| self.0.cabled_ports_of(node));
        let managers = self.managers();
        let name = |&(port, _): &(PortId, SmState)| self.0.node_name(port.node);
        let in_state = |state| managers.iter().filter(move |(_, own)| *own == state);
        let master = in_state(SmState::MASTER).next();
        let sm = match self.0.fabric.has_own_sm() {
            true => managers.first().filter(|_| self.0.fabric.sm_port().is_some()),
            false => master.or(managers.first()),
        };
        json!({
            "nanos": self.0.now.as_nanos(),
            "nodes": self.0.topology().nodes().len(),
            "cards": self.0.cards().count(),
            "cabled_ports": ports.count(),
            "active_ports": self.0.fabric.active_ports(),
            "sm": sm.map(name),
            "sm_state": sm.map(|(_, state)| state.to_string()),
            "master": master.map(name),
            "standbys": Vec::from_iter(in_state(SmState::STANDBY).map(name)),
            "active_faults": active_faults,
            "lasting_changes": lasting_changes,
        })
    }

    pub fn show_nodes(&self, node: Option<&str>) -> Outcome {
        let row = |id| {
            let node = self.0.topology().node(id);
            let links = self.0.cabled_ports_of(id).filter_map(|port| self.0.port(port)?.link());
            let kind = node.kind.to_string().to_lowercase();
            json!({
                "node": self.0.node_name(id),
                "kind": if self.0.card_at(id).is_some() { "card" } else { &kind },
                "guid": self.0.guid_of(id).to_string(),
                "lid": self.0.port(self.0.main_port(id)).map(|port| port.lid().0),
                "ports": self.0.card_at(id).map_or(node.ports, |card| self.0.card(card).profile().ports()),
                "links_up": links.count(),
                "description": node.description,
            })
        };
        Ok(self.chosen_nodes(node)?.into_iter().map(row).collect())
    }

    pub fn show_ports(&self, node: Option<&str>, port: Option<u8>) -> Outcome {
        let row = |id: PortId| {
            let (port, peer) = (self.0.port(id)?, self.0.fabric.cabled_to(id));
            let is_switch = self.0.topology().node(id.node).is_switch();
            let addressed = if is_switch { self.0.port(id.node.port(0))? } else { port };
            let mut row = json!({
                "node": self.0.node_name(id.node),
                "port": id.port,
                "state": port.state().to_string(),
                "physical": port.info().physical_state().to_string(),
                "rate": port.link().map(|link| link.to_string()),
                "lid": addressed.lid().0,
                "lmc": addressed.lmc(),
                "sm_lid": addressed.sm_lid().0,
                "guid": addressed.guid().to_string(),
                "peer": peer.map(|peer| self.0.node_name(peer.node)),
                "peer_port": peer.map(|peer| peer.port),
            });
            self.describe_ethernet(id, &mut row);
            Some(row)
        };
        Ok(self.chosen_ports(node, port)?.into_iter().filter_map(row).collect())
    }

    pub fn show_counters(
        &self,
        node: Option<&str>,
        port: Option<u8>,
        counter: Option<&str>,
    ) -> Outcome {
        let of_ethernet = ethernet::Counters::default().list();
        let names = Counter::ALL
            .iter()
            .map(|it| it.name())
            .chain(of_ethernet.iter().map(|it| it.0.as_str()));
        let only = counter
            .map(|word| choose("counter", word, names.map(|name| (name, name))))
            .transpose()?;
        let is_listed = |name: &str, value: u64| only.map_or(value != 0, |only| only == name);
        let mut rows = Vec::new();
        for id in self.chosen_ports(node, port)? {
            let Some(port) = self.0.port(id) else { continue };
            if let Some(port) = port.ethernet() {
                let values = port.counters.list().into_iter().filter(|it| is_listed(&it.0, it.1));
                rows.extend(values.map(|(name, value)| (id, name, value)));
            } else {
                let values =
                    Counter::ALL.iter().map(|&counter| (counter.name(), port.counter(counter)));
                rows.extend(
                    values
                        .filter(|it| is_listed(it.0, it.1))
                        .map(|(name, value)| (id, name.to_owned(), value)),
                );
            }
            if rows.len() > MAX_COUNTERS {
                refuse!("more than {MAX_COUNTERS} counters match; name a `node` or a `counter`");
            }
        }
        let row = |(id, counter, value): (PortId, String, u64)| {
            let node = self.0.node_name(id.node);
            json!({"node": node, "port": id.port, "counter": counter, "value": value})
        };
        Ok(rows.into_iter().map(row).collect())
    }

    pub fn show_routes(&self, node: &str, lid: Option<u16>) -> Outcome {
        let switch = self.0.find_node(node)?;
        if !self.0.topology().node(switch).is_switch() {
            refuse!("{} is not a switch", self.0.node_name(switch));
        }
        let owners = self.0.end_ports().flat_map(|(id, port)| {
            (0..1 << port.lmc()).map(move |path| (port.lid().0.wrapping_add(path), id.node))
        });
        let owners: FxHashMap<_, _> = owners.collect();
        let row = |lid: u16| {
            let ports = Some(self.0.fabric.routes(switch, Lid(lid))).filter(|it| !it.is_empty())?;
            let destination = owners.get(&lid).map(|&node| self.0.node_name(node));
            Some(json!({"lid": lid, "ports": ports, "destination": destination}))
        };
        let learnt = if lid.is_none() { self.learnt_routes(switch) } else { Vec::new() };
        Ok(lid
            .map_or(1..=Lid::PERMISSIVE.0 - 1, |lid| lid..=lid)
            .filter_map(row)
            .chain(learnt)
            .collect())
    }

    /// A name comes first, as a node may be called `7`.
    fn find_end(&self, word: &str) -> Result<(PortId, Lid), ControlError> {
        let lid = number(word).and_then(|number| number.try_into().ok()).map(Lid);
        let is_name = self.0.labels.iter().any(|label| label == word);
        match lid.filter(|_| !is_name).map(|lid| (self.0.owner_of(lid), lid)) {
            Some((Some(port), lid)) => Ok((port, lid)),
            Some((None, lid)) => refuse!(state: "no port has LID {lid}"),
            None => {
                let port = self.0.main_port(self.0.find_node(word)?);
                Ok((port, self.0.port(port).map_or(Lid(0), |port| port.lid())))
            }
        }
    }

    pub fn show_trace(&self, from: &str, to: &str) -> Outcome {
        let ((mut at, _), (goal, lid)) = (self.find_end(from)?, self.find_end(to)?);
        if self.0.fabric.is_ethernet(goal) {
            return self.trace_ethernet(at, goal);
        }
        let mut hops = Vec::new();
        while at != goal && !(goal.port == 0 && at.node == goal.node) {
            let name = self.0.node_name(at.node);
            let exit = match self.0.topology().node(at.node).is_switch() {
                true => self.0.fabric.routes(at.node, lid).pop().map(|port| at.node.port(port)),
                false if hops.is_empty() => Some(at),
                false => refuse!(state: "the route to LID {lid} ends at {name}"),
            };
            let Some(exit) = exit else { refuse!(state: "{name} has no route to LID {lid}") };
            let is_active = self.0.port(exit).is_some_and(|port| port.state() == PortState::ACTIVE);
            let Some(next) = self.0.fabric.cabled_to(exit).filter(|_| is_active) else {
                refuse!(
                    state: "the route to LID {lid} ends at {}, which is not active",
                    self.0.port_name(exit)
                );
            };
            let peer = self.0.node_name(next.node);
            hops.push(
                json!({"node": name, "port": exit.port, "peer": peer, "peer_port": next.port}),
            );
            if hops.len() > MAX_HOPS {
                refuse!(state: "the route to LID {lid} goes round a loop through {name}");
            }
            at = next;
        }
        Ok(hops.into())
    }

    pub fn show_groups(&self) -> Value {
        let mut groups: BTreeMap<Gid, Value> = BTreeMap::new();
        let blank = |mgid: Gid| {
            json!({
                "mgid": mgid.to_string(), "mlid": null, "pkey": null, "qkey": null,
                "members": [], "attached": [],
            })
        };
        let ports: FxHashMap<_, _> =
            self.0.end_ports().map(|(id, port)| (port.guid(), id)).collect();
        let mut known = BTreeMap::new();
        // A standby has its file's groups, but they are not the subnet's.
        if self.0.fabric.sm_state() != Some(SmState::STANDBY) {
            for (record, members) in self.0.fabric.groups() {
                let members = BTreeSet::from_iter(members.into_iter().map(|(guid, _)| guid));
                known.insert(record.mgid(), (record, members));
            }
        }
        for (record, member) in self.overheard_members() {
            known.entry(record.mgid()).or_insert((record, BTreeSet::new())).1.insert(member);
        }
        for (record, members) in known.into_values() {
            let name = |guid: &Guid| {
                ports.get(guid).map_or(guid.to_string(), |port| self.0.node_name(port.node))
            };
            let row = groups.entry(record.mgid()).or_insert_with(|| blank(record.mgid()));
            row["mlid"] = record.mlid().0.into();
            row["pkey"] = record.pkey().0.into();
            row["qkey"] = record.qkey().into();
            row["members"] = members.iter().map(name).collect();
        }
        for card in self.0.cards() {
            for (mgid, qpn) in self.0.card(card).inspect().attachments() {
                let row = groups.entry(mgid).or_insert_with(|| blank(mgid));
                if let Some(attached) = row["attached"].as_array_mut() {
                    attached.push(format!("{}/{qpn}", self.0.name(card)).into());
                }
            }
        }
        groups.into_values().collect()
    }
}
