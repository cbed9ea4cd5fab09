//! Looking into Ethernet: GID tables, what the switches have learnt, and the ways between hosts.

use fabric_sim::{NodeId, PortId};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::{Outcome, Viewer};
use crate::args::error::refuse;

impl Viewer<'_> {
    /// What `ports` has for an Ethernet port in place of addresses and states that an SM gives.
    pub(super) fn describe_ethernet(&self, id: PortId, row: &mut Value) {
        let (Some(port), Some(row)) = (self.0.port(id), row.as_object_mut()) else { return };
        let Some(own) = port.ethernet() else { return };
        let (state, physical) =
            if port.is_up() { ("ACTIVE", "LINK_UP") } else { ("DOWN", "POLLING") };
        let mut fields = json!({"state": state, "physical": physical, "mtu": own.mtu, "pfc": own.obeys_pause.priorities});
        if self.0.topology().node(id.node).is_switch() {
            let vlans = self.0.fabric.vlans(id);
            (fields["native_vlan"], fields["vlans"]) = (json!(vlans.native), json!(vlans.tagged));
        } else {
            fields["mac"] = own.mac.to_string().into();
        }
        row.retain(|name, _| !["lid", "lmc", "sm_lid"].contains(&name.as_str()));
        row.extend(fields.as_object().cloned().unwrap_or_else(Map::new));
    }

    pub fn show_gids(&self, node: Option<&str>) -> Outcome {
        let mut rows = Vec::new();
        for card in self.chosen_cards(node)? {
            for id in self.0.ports_of(self.0.node(card)) {
                let entries = self.0.port(id).and_then(|port| port.ethernet()).into_iter();
                rows.extend(entries.flat_map(|port| port.gid_entries()).map(|(index, entry)| {
                    json!({
                        "node": self.0.name(card),
                        "port": id.port,
                        "index": index,
                        "gid": entry.gid.to_string(),
                        "version": entry.version.to_string(),
                        "mac": entry.mac.map(|mac| mac.to_string()),
                        "vlan": entry.vlan,
                    })
                }));
            }
        }
        Ok(rows.into())
    }

    pub(super) fn learnt_routes(&self, switch: NodeId) -> Vec<Value> {
        let (mut routes, mut known) = (self.0.fabric.ethernet_routes(), FxHashMap::default());
        let rows = self.0.fabric.stations().into_iter().filter_map(|(vlan, mac, edge)| {
            let ports = known.entry(edge).or_insert_with(|| routes(switch, edge));
            let destination = self.0.fabric.cabled_to(edge).map(|host| self.0.node_name(host.node));
            let vlan = (vlan != 0).then_some(vlan);
            (!ports.is_empty()).then(|| json!({"mac": mac.to_string(), "vlan": vlan, "ports": ports, "destination": destination}))
        });
        rows.collect()
    }

    /// Each hop takes the first of its equal ports, and lists them all.
    pub(super) fn trace_ethernet(&self, from: PortId, to: PortId) -> Outcome {
        let linked = |port: PortId| match self.0.fabric.cabled_to(port) {
            Some(far)
                if self.0.port(port).is_some_and(|it| it.ethernet().is_some() && it.is_up()) =>
            {
                Ok(far)
            }
            _ => refuse!(state: "{} has no Ethernet link", self.0.port_name(port)),
        };
        let (edge, mut routes) = (linked(to)?, self.0.fabric.ethernet_routes());
        if !self.0.fabric.vlans(linked(from)?).meets(&self.0.fabric.vlans(edge)) {
            let [from, to] = [from, to].map(|port| self.0.port_name(port));
            refuse!(state: "{from} and {to} have no VLAN in common");
        }
        let (mut at, mut hops) = (from, Vec::new());
        while at != to {
            let name = self.0.node_name(at.node);
            let ports = match self.0.topology().node(at.node).is_switch() {
                true => routes(at.node, edge),
                false => Vec::from_iter(hops.is_empty().then_some(at.port)),
            };
            let Some(&port) = ports.first() else {
                refuse!(state: "no link leads from {name} to {}", self.0.node_name(to.node));
            };
            at = linked(at.node.port(port))?;
            let peer = self.0.node_name(at.node);
            hops.push(json!({"node": name, "port": port, "peer": peer, "peer_port": at.port, "equal_ports": ports}));
        }
        Ok(hops.into())
    }
}
