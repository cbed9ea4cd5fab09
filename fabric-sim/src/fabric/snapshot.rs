//! The fabric's cables and tables as they are now, for a [check](crate::check).

use ib_protocol::Lid;
use ib_protocol::agent::Port;
use ib_protocol::mad::SmState;

use super::Fabric;
use crate::check::{CheckError, DROP, SlToVl, Snapshot, Wire};
use crate::network::MAX_GROUPS;
use crate::topology::Cable;
use crate::{PortId, Topology};

impl Fabric {
    /// What the switches hold, whoever wrote it. `topology` is the fabric's own, `labels` is what
    /// to call its nodes, and `card_port` gives the ports of cards.
    pub fn snapshot<'a>(
        &'a self,
        topology: &Topology,
        labels: Vec<String>,
        card_port: impl Fn(PortId) -> Option<&'a Port>,
    ) -> Result<Snapshot, CheckError> {
        if !topology.cables().is_empty()
            && topology.cables().iter().all(|it| self.is_ethernet(it.ends[0]))
        {
            return Err(CheckError::Refused(
                "Ethernet has no forwarding tables by LID to check".into(),
            ));
        }
        let port = |at: PortId| match self.agent(at.node) {
            Some(agent) => Some(agent.port(at.port)),
            None => card_port(at),
        };
        let active = |at: PortId| port(at).filter(|port| port.is_active());
        let wire = |cable: Cable| {
            let link = active(cable.ends[0]).and(active(cable.ends[1])).and_then(Port::link);
            let is_joined = self.cabled_to(cable.ends[0]) == Some(cable.ends[1]);
            let [a, b] = cable.ends.map(|end| {
                let node = self.network.node(end.node);
                let offer = node.socket(end.port).card_offer;
                let own = offer.and_then(|offer| offer.widths.best().zip(offer.speeds.best()));
                own.unwrap_or((node.rating.width_on(cable.rate().0), node.rating.speed))
            });
            let rate = link.filter(|_| is_joined).map(|link| (link.width, link.speed));
            Wire { ends: cable.ends, rate, best: (a.0.min(b.0), a.1.min(b.1)) }
        };
        let wires = Vec::from_iter(
            self.cables(topology).filter(|it| !self.is_ethernet(it.ends[0])).map(wire),
        );
        let up = wires.iter().filter(|wire| wire.rate.is_some());
        let exits = Vec::from_iter(up.flat_map(|wire| wire.ends));
        let mut snapshot =
            Snapshot::leaving_out(topology, labels, wires, |port| self.is_ethernet(port));
        snapshot.routing =
            (self.sm_state() == Some(SmState::MASTER)).then_some(self.options.routing);
        snapshot.fallback = snapshot.routing.and(self.sm_fallback());

        let lids_of = |port: &Port| {
            let lids = (0..1 << port.lmc()).map(|path| Lid(port.lid().0 | path));
            Vec::from_iter(lids.filter(|&lid| lid.is_unicast() && port.owns(lid)).map(|lid| lid.0))
        };
        let lids = snapshot.hosts.iter().map(|host| port(host.port).map_or(Vec::new(), lids_of));
        let switches = snapshot.switches.iter().map(|&id| &self.network.node(id).switch);
        let switches = Vec::from_iter(switches.flatten());
        let (lids, tables) = (lids.collect(), switches.iter().map(|switch| switch.routes()));
        snapshot.set_tables(lids, &Vec::from_iter(tables))?;
        for (index, switch) in switches.iter().enumerate() {
            let (first, top) = (Lid::FIRST_MULTICAST.0, switch.info.multicast_top().0);
            for mlid in (first..first + MAX_GROUPS).take_while(|&mlid| top == 0 || mlid <= top) {
                snapshot.add_copies(index, mlid, switch.copies(Lid(mlid)).collect());
            }
        }
        for exit in exits {
            let (Some(state), slot) = (port(exit), snapshot.slot(exit)) else { continue };
            let Some(agent) = self.agent(exit.node).filter(|it| it.end_port(exit.port) == 0) else {
                snapshot.lanes.set(slot, 0, lanes(state, sl_to_vl(state, 0)));
                continue;
            };
            let is_input = |&input: &u8| input != exit.port && agent.port(input).is_active();
            let mut last = None;
            for input in (1..=agent.port_count()).filter(is_input) {
                let table = sl_to_vl(state, input);
                let known = last.filter(|&(raw, _)| raw == table);
                let (_, table) =
                    *last.insert(known.unwrap_or_else(|| (table, lanes(state, table))));
                snapshot.lanes.set(slot, input, table);
            }
        }
        Ok(snapshot)
    }

    /// The cables that are in, and those of the topology that are out and whose ports are free.
    fn cables(&self, topology: &Topology) -> impl Iterator<Item = Cable> {
        let ports =
            topology.iter().flat_map(|(id, node)| (1..=node.ports).map(move |n| id.port(n)));
        let plugged = ports.filter_map(|near| {
            let socket = self.network.node(near.node).socket(near.port);
            let (far, limit) = (socket.peer.filter(|&far| near < far)?, socket.limit?);
            Some(Cable {
                ends: [near, far],
                width: limit.widths.best(),
                speed: limit.speeds.best(),
            })
        });
        let is_out = |cable: &Cable| cable.ends.iter().all(|&end| self.cabled_to(end).is_none());
        plugged.chain(topology.cables().iter().copied().filter(is_out))
    }
}

fn sl_to_vl(port: &Port, input: u8) -> SlToVl {
    let mut table = SlToVl::default();
    for (sl, vl) in (0..16).zip(&mut table) {
        *vl = port.vl_from(input, sl);
    }
    table
}

/// A lane that the arbiter never serves is as good as none.
fn lanes(port: &Port, table: SlToVl) -> SlToVl {
    table.map(|vl| if port.starves(vl) { DROP } else { vl })
}
