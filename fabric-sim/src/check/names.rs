//! Hosts, switches and cables by the names that users give, and by those that a report gives.

use ib_protocol::text::printable;
use rustc_hash::FxHashMap;

use super::failure::Failure;
use super::{CheckError, Snapshot};
use crate::topology::guid_named;
use crate::{NodeId, PortId, hostlist};

fn refuse<T>(message: String) -> Result<T, CheckError> {
    Err(CheckError::Refused(message))
}

/// `node1` for `node1.example.org`.
fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl Snapshot {
    pub(super) fn node_name(&self, node: NodeId) -> String {
        self.labels[node.index()].clone()
    }

    pub(super) fn switch_name(&self, switch: usize) -> String {
        self.node_name(self.switches[switch])
    }

    pub(super) fn port_name(&self, port: PortId) -> String {
        format!("{}:{}", self.labels[port.node.index()], port.port)
    }

    /// The port's number follows only if its node has several that are cabled.
    pub(super) fn host_name(&self, host: usize) -> String {
        let port = self.hosts[host].port;
        if self.hosts_of(port.node).len() > 1 {
            self.port_name(port)
        } else {
            self.node_name(port.node)
        }
    }

    /// By host: whether it is a port of one of the machines in a host list.
    pub(super) fn find_hosts(&self, list: &str) -> Result<Vec<bool>, CheckError> {
        let names = hostlist::expand(list).map_err(CheckError::Refused)?;
        // A card's name means that card, whatever other nodes are called.
        let (mut exact, mut machines) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        let (mut shortened, mut guids) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        for (id, node) in self.topology.iter().filter(|(_, node)| !node.is_switch()) {
            exact.extend([(node.name.as_str(), id)]);
            let alias = node.alias.as_deref().and_then(|alias| alias.split_whitespace().next());
            for name in node.host_name().into_iter().chain(alias) {
                machines.entry(name).or_default().push(id);
                shortened.entry(short(name)).or_default().push(id);
            }
            let ports = self.hosts_of(id).map(|host| node.port_guid(self.hosts[host].port.port));
            guids.extend(ports.chain([node.guid]).map(|guid| (guid, id)));
        }
        exact.extend(self.topology.iter().map(|(id, _)| (self.labels[id.index()].as_str(), id)));
        let mut chosen = vec![false; self.hosts.len()];
        for name in std::collections::BTreeSet::from_iter(&names).into_iter().map(String::as_str) {
            let (named, machine) = (exact.get(name), machines.get(name).map(Vec::as_slice));
            let nodes = machine
                .filter(|nodes| named.is_none_or(|named| nodes.contains(named)))
                .or(named.map(std::slice::from_ref))
                .or_else(|| shortened.get(short(name)).map(Vec::as_slice))
                .or_else(|| guids.get(&guid_named(name)?).map(std::slice::from_ref))
                .ok_or_else(|| CheckError::NoSuchNode(name.to_owned()))?;
            let hosts = Vec::from_iter(nodes.iter().flat_map(|&node| self.hosts_of(node)));
            if hosts.is_empty() {
                return refuse(format!("{} is not a host with a cable", printable(name)));
            }
            hosts.into_iter().for_each(|host| chosen[host] = true);
        }
        if names.is_empty() { refuse("the list of hosts is empty".into()) } else { Ok(chosen) }
    }

    fn find_nodes(&self, name: &str) -> Vec<NodeId> {
        let labelled = self.topology.iter().find(|(id, _)| self.labels[id.index()] == name);
        labelled.map_or_else(|| self.topology.find_all(name), |(id, _)| vec![id])
    }

    /// The failures that `NODE` or `NODE:PORT` means. A name may have colons of its own.
    pub(super) fn find_failures(&self, text: &str) -> Result<Vec<Failure>, CheckError> {
        let split = text.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
        let (name, port): (_, Option<u64>) = match split {
            Some((name, port)) if self.find_nodes(text).is_empty() => (name, Some(port)),
            _ => (text, None),
        };
        let nodes = self.find_nodes(name);
        if nodes.is_empty() {
            return Err(CheckError::NoSuchNode(name.to_owned()));
        } else if nodes.len() > 1 && (port.is_some() || !self.topology.is_one_machine(&nodes)) {
            let [first, second] = [nodes[0], nodes[1]].map(|node| self.node_name(node));
            let (name, count) = (printable(name), nodes.len());
            return refuse(format!(
                "`{name}` fits {count} nodes; choose one, such as `{first}` or `{second}`"
            ));
        }
        let Some(port) = port else {
            let failures = |&node: &NodeId| {
                let cables = self.hosts_of(node).map(|host| self.forwarding.host_slot(host));
                cables.map(Failure::Cable).chain(self.switch_at(node).map(Failure::Switch))
            };
            return Ok(nodes.iter().flat_map(failures).collect());
        };
        let mut ends = self.wires.iter().flat_map(|wire| wire.ends);
        match ends.find(|end| end.node == nodes[0] && u64::from(end.port) == port) {
            Some(end) => Ok(vec![Failure::Cable(self.slot(end))]),
            None => refuse(format!("{} has no cable at port {port}", self.node_name(nodes[0]))),
        }
    }
}
