//! Finding the subnet by directed routes, breadth first.

use ib_protocol::Diagnosis;
use ib_protocol::mad::{
    Attribute, Capabilities, Mad, Method, NodeInfo, NodeType, PortState, SmState, SwitchInfo,
};

use super::SubnetManager;
use super::election::own_info;
use super::pkeys::{MAX_PKEYS, take_pkeys};
use super::requests::{Read, Request};
use crate::subnet::tables::Tables;
use crate::subnet::{OWN, Outgoing, PKEYS_PER_BLOCK, Place, Port, Station, Subnet};
use crate::{Topology, codes};

impl SubnetManager {
    pub(super) fn start_discovery(&mut self) {
        (self.found, self.ports_found, self.switches_found) = (Subnet::default(), 0, 0);
        self.read(OWN, Read::OwnNode);
    }

    fn read(&mut self, station: usize, read: Read) {
        self.requests.push(Request::Read(station, read));
    }

    pub(super) fn read_smp(&self, at: usize, read: Read) -> Mad {
        let Some(station) = self.found.stations.get(at) else {
            return Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &[]);
        };
        let get =
            |attribute, modifier| Mad::directed(Method::GET, attribute, modifier, &station.path);
        match read {
            Read::OwnNode => get(Attribute::NODE_INFO, 0),
            Read::Neighbor(port) => {
                let path = self.path_beyond(Place { station: at, port });
                Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &path)
            }
            Read::Description => get(Attribute::NODE_DESCRIPTION, 0),
            Read::Port(port) => get(Attribute::PORT_INFO, port.into()),
            Read::PKeys(block) => get(Attribute::PKEY_TABLE, block.into()),
            Read::Switch => get(Attribute::SWITCH_INFO, 0),
            Read::ClearChange => {
                get(Attribute::SWITCH_INFO, 0).with_method(Method::SET).with_data(&station.switch)
            }
            Read::Manager => get(Attribute::SM_INFO, 0).with_data(&own_info(self, &self.found)),
        }
    }

    fn path_beyond(&self, place: Place) -> Vec<u8> {
        [&self.found.stations[place.station].path[..], &[place.port]].concat()
    }

    pub(super) fn take_read(&mut self, at: usize, read: Read, answer: &Mad) {
        match read {
            Read::OwnNode => self.meet(answer.data(), None),
            Read::Neighbor(port) => self.meet(answer.data(), Some(Place { station: at, port })),
            Read::Description => self.found.stations[at].description = answer.data(),
            Read::Port(port) => self.take_port(Place { station: at, port }, answer),
            Read::PKeys(block) => take_pkeys(&mut self.found.stations[at], block, answer),
            Read::Switch | Read::ClearChange => self.take_switch(at, read, answer.data()),
            Read::Manager => self.found.stations[at].sm = Some(answer.data()),
        }
    }

    pub(super) fn fail_read(&mut self, at: usize, read: Read) {
        match read {
            Read::OwnNode | Read::Manager => {}
            // A guest that is stopped, or only slow, keeps its LID and its groups.
            Read::Neighbor(port) => {
                let place = Place { station: at, port };
                if let Some(known) = self.known_end_node(place) {
                    self.adopt(Station { failed: true, ..known.clone() }, place);
                }
            }
            _ => self.found.stations[at].failed = true,
        }
    }

    /// The end node that the last sweep found beyond a port, if the link has stayed Active.
    fn known_end_node(&self, place: Place) -> Option<&Station> {
        let near = &self.found.stations[place.station];
        let before = self.subnet.station_with_guid(near.guid())?;
        let port = (before.ports.len() == near.ports.len()).then(|| before.port(place.port))?;
        let known = &self.subnet.stations[port.peer?.station];
        let is_active = near.port(place.port).info.state() == PortState::ACTIVE;
        (is_active && !known.is_switch() && self.found.with_guid(known.guid()).is_none())
            .then_some(known)
    }

    fn add(&mut self, mut station: Station, path: Vec<u8>) -> usize {
        station.ports.iter_mut().for_each(|port| port.peer = None);
        self.ports_found += station.ports.len();
        self.switches_found += usize::from(station.is_switch());
        self.found.by_guid.insert(station.guid(), self.found.stations.len());
        self.found.stations.push(Station { path, sm: None, ..station });
        self.found.stations.len() - 1
    }

    fn adopt(&mut self, known: Station, from: Place) -> usize {
        let port = known.end_number();
        let station = self.add(known, self.path_beyond(from));
        self.join(from, Place { station, port });
        station
    }

    fn join(&mut self, a: Place, b: Place) {
        self.found.port_mut(a).peer = Some(b);
        self.found.port_mut(b).peer = Some(a);
    }

    fn meet(&mut self, node: NodeInfo, from: Option<Place>) {
        let (guid, port) = (node.port_guid(), node.local_port());
        let has_room = self.found.stations.len() < Topology::MAX_NODES
            && self.switches_found <= Topology::MAX_SWITCHES
            && self.ports_found < 2 * Topology::MAX_TOTAL_PORTS;
        let is_sound = node.ports() <= Topology::MAX_PORTS
            && port <= node.ports()
            && (port != 0 || from.is_none());
        let station = match self.found.with_guid(guid) {
            Some(station) if is_sound => station,
            None if is_sound && has_room => self.add_node(node, from),
            _ => {
                let why = if is_sound {
                    "the subnet is too large"
                } else {
                    "its NodeInfo makes no sense"
                };
                let message = format!("port {guid} is left out: {why}");
                return self.complain(codes::SUBNET_LIMIT, message);
            }
        };
        let Some(from) = from else { return };
        let (met, to) = (&self.found.stations[station], Place { station, port });
        let is_free = |a, b| self.found.port(a).peer.is_none_or(|peer| peer == b);
        if is_same(met, &node) && is_free(from, to) && is_free(to, from) {
            self.join(from, to);
        } else {
            let (near, met, port) =
                (self.found.stations[from.station].name(), met.name(), from.port);
            let message = format!("the node beyond port {port} of {near} has the GUID of {met}");
            self.complain(codes::DUPLICATE_GUID, message);
        }
    }

    fn add_node(&mut self, node: NodeInfo, from: Option<Place>) -> usize {
        let known = self.subnet.station_with_guid(node.port_guid());
        let known = known.filter(|known| is_same(known, &node));
        let last_port = if node.node_type() == NodeType::SWITCH { node.ports() } else { 0 };
        let mut station = known.cloned().unwrap_or_else(|| {
            let ports = vec![Port::default(); usize::from(last_port) + 1];
            Station { ports, reregister: true, ..Station::default() }
        });
        (station.node, station.failed) = (node, false);
        station.settled &= station.is_switch();
        let (settled, port) = (station.settled, station.end_number());
        let at = self.add(station, from.map(|from| self.path_beyond(from)).unwrap_or_default());
        self.read(at, Read::Port(port));
        if !settled {
            self.read(at, Read::Description);
            let blocks = node.partition_cap().min(MAX_PKEYS).div_ceil(PKEYS_PER_BLOCK);
            (0..blocks).for_each(|block| self.read(at, Read::PKeys(block)));
        }
        at
    }

    fn take_port(&mut self, place: Place, answer: &Mad) {
        let station = &mut self.found.stations[place.station];
        let (is_switch, is_end_port) = (station.is_switch(), place.port == station.end_number());
        let port = station.port_mut(place.port);
        port.info = answer.data();
        let (state, is_open) = (port.info.state(), port.peer.is_none());
        if state < PortState::ARMED {
            port.lanes = 0;
            station.reregister |= is_end_port;
            station.controls_congestion &= !is_end_port;
        }
        if is_end_port {
            self.look_for_manager(place.station);
        }
        if is_switch && is_end_port {
            self.read(place.station, Read::Switch);
        } else if state > PortState::DOWN && is_open && (is_switch || place.station == OWN) {
            self.explore(place);
        }
    }

    fn look_for_manager(&mut self, at: usize) {
        if at != OWN && self.found.stations[at].end_port().info.can(Capabilities::IS_SM) {
            self.read(at, Read::Manager);
        }
    }

    fn explore(&mut self, place: Place) {
        let near = &self.found.stations[place.station];
        if near.path.len() >= Mad::MAX_HOPS.into() {
            let message = format!(
                "what lies beyond {} is left out: a directed route has at most {} hops",
                near.name(),
                Mad::MAX_HOPS
            );
            self.complain(codes::SUBNET_LIMIT, message);
        } else if let Some(known) = self.known_end_node(place).filter(|known| known.settled) {
            let at = self.adopt(Station { failed: false, ..known.clone() }, place);
            self.look_for_manager(at);
        } else {
            self.read(place.station, Read::Neighbor(place.port));
        }
    }

    fn take_switch(&mut self, at: usize, read: Read, info: SwitchInfo) {
        let station = &mut self.found.stations[at];
        station.switch = info;
        // The bit is another master's to clear.
        let is_ours = self.state == SmState::MASTER || station.end_port().info.sm_lid().0 == 0;
        if read == Read::Switch && info.port_state_change() && is_ours {
            self.read(at, Read::ClearChange);
        } else {
            (1..=station.node.ports()).for_each(|port| self.read(at, Read::Port(port)));
        }
    }

    /// Puts what was found in force, and returns what was in force before.
    pub(super) fn finish_discovery(&mut self) -> Subnet {
        let (mut found, mut old) =
            (std::mem::take(&mut self.found), std::mem::take(&mut self.subnet));
        let is_usable =
            |station: &Station| !station.failed || old.with_guid(station.guid()).is_some();
        let has_own = found.stations.get(OWN).is_some_and(is_usable);
        found.retain(|station| has_own && is_usable(station));
        // Writes along a directed route that has since been recabled may have reached any switch.
        let is_recabled = (found.stations.iter())
            .any(|station| may_be_recabled(station, &found, &old, self.was_disturbed));
        for station in &found.stations {
            // A switch with no link left armed may have rebooted, whatever was written to it since.
            let mut links = station.numbered_ports().filter(|&(number, _)| number != 0);
            let has_stayed_up = links.any(|(_, port)| port.info.state() >= PortState::ARMED);
            let before = old.with_guid(station.guid()).filter(|&at| {
                let before = &old.stations[at];
                has_stayed_up
                    && !is_recabled
                    && is_same(before, &station.node)
                    && before.switch.linear_top() == station.switch.linear_top()
                    && before.end_port().info.sm_lid() == station.end_port().info.sm_lid()
            });
            let kept = before.map(|at| std::mem::take(&mut old.tables[at]));
            found.tables.push(kept.unwrap_or_else(|| Tables::new(station.node.ports())));
        }
        self.subnet = found;
        old
    }

    /// Diagnoses something that each sweep would find again, once.
    pub(super) fn complain(&mut self, code: ib_protocol::diagnosis::Code, message: String) {
        const MAX_COMPLAINTS: usize = 256;
        if self.complaints.len() < MAX_COMPLAINTS && self.complaints.insert(message.clone()) {
            self.outgoing.push_back(Outgoing::Diagnosis(Diagnosis::new(code, message)));
        }
    }
}

/// Whether a port of a station leads to another switch than it did before. A link between switches
/// that has bounced during a sweep may have done so for a while.
fn may_be_recabled(station: &Station, found: &Subnet, old: &Subnet, was_disturbed: bool) -> bool {
    let Some(before) = old.with_guid(station.guid()) else { return false };
    let mut ports = station.ports.iter().zip(&old.stations[before].ports);
    ports.any(|(now, then)| {
        let has_bounced =
            now.info.state() < PortState::ARMED && then.info.state() >= PortState::ARMED;
        let is_doubtful = was_disturbed && has_bounced && station.is_switch();
        now.peer.zip(then.peer).is_some_and(|(now, then)| {
            let (now, then) = (&found.stations[now.station], &old.stations[then.station]);
            (is_doubtful || now.guid() != then.guid()) && (now.is_switch() || then.is_switch())
        })
    })
}

fn is_same(station: &Station, node: &NodeInfo) -> bool {
    let own = &station.node;
    (own.node_guid(), own.node_type(), own.ports())
        == (node.node_guid(), node.node_type(), node.ports())
        && (station.is_switch() || own.local_port() == node.local_port())
}
