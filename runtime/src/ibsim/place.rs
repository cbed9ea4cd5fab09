//! Where in the fabric a program runs, and what the library is told about that port.

use ib_protocol::Guid;
use ib_protocol::agent::Agent;
use ib_protocol::layout::Layout;
use lab::{Lab, NodeId, PortId, guid_named};
use rustc_hash::FxHashSet;

use super::wire::{Control, Native, kind};

/// The port for a node's name, GUID or description, or for a port's GUID. With none, it is the
/// first cabled CA of a host that has no card and not the built-in SM, or else the first switch.
pub fn find(lab: &Lab, wish: &str) -> Result<PortId, String> {
    let (topology, fabric) = (lab.topology(), lab.fabric());
    if wish.is_empty() {
        let ports = topology.iter().filter_map(|(node, _)| fabric.management_port(node).ok());
        let hosts = FxHashSet::from_iter(topology.host_cas());
        let rank = |port: &PortId| {
            let is_down = |agent: &Agent| port.port != 0 && agent.port(port.port).link().is_none();
            let is_down = fabric.agent(port.node).is_none_or(is_down);
            (is_down, fabric.sm_port() == Some(*port), port.port == 0, !hosts.contains(&port.node))
        };
        return ports.min_by_key(rank).ok_or_else(|| {
            "every node has a card, and a program on the host needs a switch or a CA with none"
                .into()
        });
    }
    let node = lab.find_node(wish).map_err(|error| error.to_string())?;
    let default = fabric.management_port(node).map_err(|error| {
        format!("{error}; a program on the host needs a switch or a CA with no card")
    })?;
    Ok(port_named(lab, node, wish).filter(|_| default.port != 0).unwrap_or(default))
}

fn port_named(lab: &Lab, id: NodeId, wish: &str) -> Option<PortId> {
    let guid = guid_named(wish)?;
    let node = lab.topology().node(id);
    (1..=node.ports).find(|&port| node.port_guid(port) == guid).map(|port| id.port(port))
}

/// A value of `SIM_HOST` that names `port` and fits the library's 31 characters.
pub fn short_name(lab: &Lab, port: PortId) -> String {
    format!("{:#018x}", lab.topology().node(port.node).port_guid(port.port).0)
}

/// Answers one of the questions from which the library makes its stand-in for sysfs.
pub fn describe(lab: &Lab, at: PortId, question: Control) -> Option<Control> {
    let agent = lab.fabric().agent(at.node)?;
    let (port, info) = (agent.port(at.port), agent.node_info(at.port));
    let holding = |bytes: &[u8]| {
        question.with_data(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    };
    Some(match question.kind() {
        kind::GET_VENDOR => holding(&[])
            .with_vendor_id(Native(info.vendor_id()))
            .with_device_id(Native(info.device_id().into()))
            .with_revision(Native(info.revision())),
        kind::GET_NODE_INFO => {
            // The library takes the node GUID plus the port's number for the port GUID. An SM must
            // know its port's true GUID, so where the two differ the node's gives way.
            let base = Guid(port.guid().0.wrapping_sub(at.port.into()));
            holding(info.with_node_guid(base).as_bytes())
        }
        kind::GET_PORT_INFO => {
            holding(port.info().with_m_key(0).with_local_port(at.port).as_bytes())
        }
        kind::GET_PKEYS => {
            holding(&port.pkeys().iter().flat_map(|key| key.0.to_be_bytes()).collect::<Vec<_>>())
        }
        _ => return None,
    })
}
