//! Writes a topology as `ibnetdiscover` would print it.

use std::fmt;

use ib_protocol::Guid;
use ib_protocol::text::printable;
use rustc_hash::FxHashMap;

use super::{Cable, Node, NodeId, NodeKind, PortId, Topology};

/// A real description has at most 64 bytes. This keeps a line well under what the parser skips.
const MAX_DESCRIPTION_BYTES: usize = 1024;

impl Topology {
    /// The text that `ibnetdiscover` would print, which ibsim and [`Topology::parse`] read.
    ///
    /// Nodes keep their order, and are named after their GUIDs. A description is cut at 1,024 bytes.
    pub fn to_ibnetdiscover(&self) -> String {
        let ends = self.cables().iter().flat_map(|cable| {
            let [a, b] = cable.ends;
            [(a, (b, cable)), (b, (a, cable))]
        });
        NetFile { topology: self, far_ends: ends.collect() }.to_string()
    }
}

/// What `ibnetdiscover` calls a node.
pub(super) fn discovered_name(kind: NodeKind, guid: Guid) -> String {
    let letter = match kind {
        NodeKind::Switch => 'S',
        NodeKind::Ca => 'H',
        NodeKind::Router => 'R',
    };
    format!("{letter}-{:016x}", guid.0)
}

struct NetFile<'a> {
    topology: &'a Topology,
    far_ends: FxHashMap<PortId, (PortId, &'a Cable)>,
}

impl fmt::Display for NetFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "#\n# Topology file: written by hcasim\n#")?;
        for (id, node) in self.topology.iter() {
            write_header(f, node)?;
            (1..=node.ports).try_for_each(|port| self.write_port(f, id, port))?;
        }
        Ok(())
    }
}

impl NetFile<'_> {
    fn write_port(&self, f: &mut fmt::Formatter<'_>, id: NodeId, port: u8) -> fmt::Result {
        let Some(&(far, cable)) = self.far_ends.get(&id.port(port)) else { return Ok(()) };
        let (node, far_node) = (self.topology.node(id), self.topology.node(far.node));
        write_port_number(f, node, port)?;
        write!(f, "\t\"{}\"", discovered_name(far_node.kind, far_node.guid))?;
        write_port_number(f, far_node, far.port)?;
        write!(f, "\t\t# ")?;
        if !node.is_switch() {
            let (lid, lmc) = lids(node, port);
            write!(f, "lid {lid} lmc {lmc} ")?;
        }
        let ((far_lid, _), (width, speed)) = (lids(far_node, far.port), cable.rate());
        let far_name = fit(far_node.alias.as_ref().unwrap_or(&far_node.description));
        writeln!(f, "\"{far_name}\" lid {far_lid} {width}{speed}")
    }
}

fn write_header(f: &mut fmt::Formatter<'_>, node: &Node) -> fmt::Result {
    let (vendor, device) = (node.vendor_id.unwrap_or(0), node.device_id.unwrap_or(0));
    writeln!(f, "\nvendid={vendor:#x}\ndevid={device:#x}")?;
    if let Some(guid) = node.system_guid {
        writeln!(f, "sysimgguid={:#x}", guid.0)?;
    }
    let guid = node.guid.0;
    match node.kind {
        NodeKind::Switch => write!(f, "switchguid={guid:#x}({:x})\nSwitch", node.port_guid(0).0),
        NodeKind::Ca => write!(f, "caguid={guid:#x}\nCa"),
        NodeKind::Router => write!(f, "rtguid={guid:#x}\nRt"),
    }?;
    let name = discovered_name(node.kind, node.guid);
    write!(f, "\t{} \"{name}\"\t\t# \"{}\"", node.ports, fit(&node.description))?;
    if node.is_switch() {
        let (lid, lmc) = lids(node, 0);
        let port0 = if node.enhanced_port0 { "enhanced" } else { "base" };
        write!(f, " {port0} port 0 lid {lid} lmc {lmc}")?;
    }
    writeln!(f)
}

fn fit(description: &str) -> String {
    let mut text = printable(description);
    text.truncate(text.floor_char_boundary(MAX_DESCRIPTION_BYTES));
    text
}

fn write_port_number(f: &mut fmt::Formatter<'_>, node: &Node, port: u8) -> fmt::Result {
    match node.is_switch() {
        true => write!(f, "[{port}]"),
        false => write!(f, "[{port}]({:x}) ", node.port_guid(port).0),
    }
}

/// A port's LID, or 0, and its LMC.
fn lids(node: &Node, port: u8) -> (u16, u8) {
    let port = if node.is_switch() { 0 } else { port };
    let address = node.addresses.get(&port).copied().unwrap_or_default();
    (address.lid.unwrap_or_default().0, address.lmc)
}
