use crate::link::{LinkOffer, Speed, Speeds, Widths};
use crate::mad::{NodeDescription, NodeType};
use crate::{Guid, Lid, Mtu};

/// What a node is made of. Start from [`NodeSpec::new`] and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    /// CA, switch or router.
    pub node_type: NodeType,
    /// The node GUID.
    pub node_guid: Guid,
    /// The system image GUID.
    pub system_guid: Guid,
    /// The GUIDs of ports 1 and up, or of a switch's port 0. A missing one is the node GUID plus
    /// the port's number.
    pub port_guids: Vec<Guid>,
    /// The vendor's OUI.
    pub vendor_id: u32,
    /// The vendor's number for the device.
    pub device_id: u16,
    /// The device's revision.
    pub revision: u32,
    /// The name that the node starts with.
    pub description: NodeDescription,
    /// How many ports take a cable.
    pub ports: u8,
    /// The capability mask. The bits that announce the speeds and widths are added to it.
    pub capabilities: u32,
    /// Entries in each end port's P_Key table.
    pub pkeys: u16,
    /// Entries in each end port's GUID table.
    pub guids: u8,
    /// The widths, speeds, MTU and data lanes that each port supports.
    pub link: LinkOffer,
    /// What PortInfo gives as the LID of a port that has none.
    pub unset_lid: Lid,
    /// Whether its PMA answers for the counters by opcode and by lane, and those of flow control.
    /// Its owner must then call [`Port::expect`](super::Port::expect).
    pub has_optional_counters: bool,
}

impl NodeSpec {
    /// Entries in the P_Key table of a switch's port that takes a cable.
    pub const SWITCH_PORT_PKEYS: u16 = 32;

    /// A node like Mellanox's FDR ones: a ConnectX-3, or a SwitchX.
    pub fn new(node_type: NodeType, node_guid: Guid, ports: u8) -> Self {
        let is_switch = node_type == NodeType::SWITCH;
        Self {
            node_type,
            node_guid,
            system_guid: Guid(node_guid.0.wrapping_add(if is_switch { 0 } else { 3 })),
            port_guids: Vec::new(),
            vendor_id: 0x02c9,
            device_id: if is_switch { 0xc738 } else { 0x1003 },
            revision: 0,
            description: NodeDescription::default(),
            ports,
            capabilities: if is_switch { 0x4250_0848 } else { 0x0251_0868 },
            pkeys: if is_switch { 8 } else { 128 },
            guids: if is_switch { 1 } else { 128 },
            link: LinkOffer::new(Widths::USUAL, Speeds::up_to(Speed::Fdr), Mtu::B4096, 8),
            unset_lid: Lid(0),
            has_optional_counters: false,
        }
    }
}
