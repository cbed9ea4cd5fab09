//! What a fabric does only on its Ethernet ports.

use ib_protocol::ethernet::{EthernetPort, Mac, Tag};
use ib_protocol::{Packet, Time};

use super::{Fabric, FabricError, check_least, check_range};
use crate::network::Paths;
use crate::{NodeId, PortId, Vlans};

/// The least MTU of IPv4 (RFC 791).
const MIN_MTU: usize = 68;

impl Fabric {
    /// Whether a port runs Ethernet.
    pub fn is_ethernet(&self, port: PortId) -> bool {
        self.peer(port).is_ok() && self.network.node(port.node).socket(port.port).is_ethernet
    }

    /// Has a CA stand for something outside the lab. Its frames come as [`Output::Frame`](crate::Output::Frame).
    pub fn lead_outside(&mut self, node: NodeId) -> Result<(), FabricError> {
        self.check_ethernet(self.management_port(node)?)?;
        self.network.node_mut(node).is_outside = true;
        Ok(())
    }

    /// Takes a frame from outside the lab, at the CA that stands for that.
    pub fn send_from_outside(
        &mut self,
        node: NodeId,
        packet: Packet,
        now: Time,
    ) -> Result<(), FabricError> {
        let from = self.management_port(node)?;
        self.check_ethernet(from)?;
        self.power_on(now);
        if let Some((PortId { node, port }, packet)) = self.network.send_frame(from, packet, now) {
            self.network.outputs.push_back(crate::Output::Deliver { node, port, packet });
        }
        Ok(())
    }

    /// How many of those frames have yet to start on the line.
    pub fn waiting_frames(&self, node: NodeId) -> usize {
        let both = self.network.timed.as_ref().zip(self.management_port(node).ok());
        both.map_or(0, |(timed, port)| timed.waiting_frames(port))
    }

    pub(super) fn check_ethernet(&self, port: PortId) -> Result<(), FabricError> {
        self.peer(port)?;
        let name = || self.network.node(port.node).name();
        self.is_ethernet(port)
            .then_some(())
            .ok_or_else(|| FabricError::NotEthernet { name: name(), port: port.port })
    }

    /// Sets what is given of a switch port's MTU and VLANs. Only a port with a host has VLANs:
    /// those between switches carry all.
    pub fn set_switch_port(
        &mut self,
        port: PortId,
        mtu: Option<u16>,
        vlans: Option<Vlans>,
    ) -> Result<(), FabricError> {
        self.check_ethernet(port)?;
        let is_switch = |at: PortId| self.network.node(at.node).switch.is_some();
        if !is_switch(port) {
            return Err(self.no_such_port(port));
        } else if vlans.is_some() && self.cabled_to(port).is_some_and(is_switch) {
            return Err(FabricError::Trunk {
                name: self.network.node(port.node).name(),
                port: port.port,
            });
        }
        for mtu in mtu.into_iter().map(usize::from) {
            check_least("MTU", mtu, MIN_MTU)?;
            check_range("MTU", mtu, EthernetPort::MAX_MTU.into())?;
        }
        for &vlan in vlans.iter().flat_map(|it| it.tagged.iter().flatten().chain(&it.native)) {
            check_least("VLAN", vlan.into(), 1)?;
            check_range("VLAN", vlan.into(), Tag::MAX_VLAN.into())?;
        }
        if let Some((own, mtu)) =
            self.network.node_mut(port.node).agent.port_mut(port.port).ethernet_mut().zip(mtu)
        {
            own.mtu = mtu;
        }
        vlans.into_iter().for_each(|vlans| self.network.bridge.set_vlans(port, vlans));
        Ok(())
    }

    /// A switch port's VLANs.
    pub fn vlans(&self, port: PortId) -> Vlans {
        self.network.bridge.vlans(port).cloned().unwrap_or_default()
    }

    /// What the switches have learnt, in order: a VLAN or 0, a MAC, and the switch port with its host.
    pub fn stations(&self) -> Vec<(u16, Mac, PortId)> {
        let mut stations = Vec::from_iter(self.network.bridge.stations());
        stations.sort_unstable();
        stations
    }

    /// The switch port at which a MAC has sent untagged frames.
    pub fn station(&self, mac: Mac) -> Option<PortId> {
        self.network.bridge.station(mac)
    }

    /// Gives, for a switch and a switch port with a host, the first one's ports on the shortest ways there.
    pub fn ethernet_routes(&self) -> impl FnMut(NodeId, PortId) -> Vec<u8> {
        let mut paths = Paths::default();
        move |switch, goal| match switch == goal.node {
            true => vec![goal.port],
            false => paths.exits(self.network.nodes(), switch, goal.node).collect(),
        }
    }
}
