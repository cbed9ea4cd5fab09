use ib_protocol::Guid;

use super::{Builder, Cable, Node, NodeId, NodeKind, PortId, Topology, TopologyError};

pub(super) const SWITCH_PORTS: u8 = 36;
pub(super) const FIRST_CA_GUID: u64 = 0x0002_c903_0000_0010;
pub(super) const FIRST_SWITCH_GUID: u64 = 0x0002_c902_0000_0010;

impl Topology {
    /// `cas` dual-port CAs, named `node1` and up, each with its first `cabled_ports` ports on one
    /// 36-port switch. If they do not fit, they hang on leaves of a tree of such switches.
    ///
    /// The CAs are the first nodes, and the first switch is the root.
    pub fn star(cas: usize, cabled_ports: u8) -> Result<Self, TopologyError> {
        let mut builder = Builder::default();
        let mut loose = Vec::new();
        for index in (0..).take(cas) {
            let name = format!("node{}", index + 1);
            let guid = Guid(FIRST_CA_GUID + 0x10 * index);
            let ca = builder.add_node(Node::new(NodeKind::Ca, guid, name, 2))?;
            loose.extend((1..=cabled_ports).map(|port| ca.port(port)));
        }
        let mut switches = 0;
        let mut add_switch = |builder: &mut Builder| {
            let guid = Guid(FIRST_SWITCH_GUID + 0x10 * switches);
            switches += 1;
            let name = format!("switch{switches}");
            builder.add_node(Node::new(NodeKind::Switch, guid, name, SWITCH_PORTS))
        };
        let root = add_switch(&mut builder)?;
        while loose.len() > SWITCH_PORTS.into() {
            let mut uplinks = Vec::new();
            for group in loose.chunks(usize::from(SWITCH_PORTS) - 1) {
                let switch = add_switch(&mut builder)?;
                hang(&mut builder, group, switch)?;
                uplinks.push(switch.port(SWITCH_PORTS));
            }
            loose = uplinks;
        }
        hang(&mut builder, &loose, root)?;
        builder.finish()
    }
}

fn hang(builder: &mut Builder, ports: &[PortId], switch: NodeId) -> Result<(), TopologyError> {
    let mut pairs = ports.iter().zip(1..);
    pairs.try_for_each(|(&port, number)| builder.add_cable(Cable::new(port, switch.port(number))))
}
