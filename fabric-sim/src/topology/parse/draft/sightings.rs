//! What a port's line says of the node at its far end, which that node's own record may lack.

use ib_protocol::Guid;

use super::{CableEnd, Draft, FarEnd, Lids};
use crate::topology::names::guid_in;
use crate::topology::parse::rate::Rate;
use crate::topology::parse::report::{Fault, Place, Report, Topic};
use crate::topology::{Node, NodeKind, PortId};

/// A CA's or router's port, as seen from the other end of its cable.
pub struct Sighting {
    pub place: Place,
    pub from: PortId,
    pub rate: Rate,
    pub name: String,
    pub description: String,
    pub port: u8,
    pub guid: Option<Guid>,
    pub lid: u64,
}

#[derive(Default)]
pub struct Sightings {
    pub all: Vec<Sighting>,
    /// Whether the file has a chassis, from `ibnetdiscover -g`.
    pub is_grouped: bool,
}

impl Sightings {
    pub fn add_to(self, draft: &mut Draft, report: &mut Report) -> Result<(), Fault> {
        let (known, unknown): (Vec<_>, Vec<_>) =
            self.all.into_iter().partition(|seen| draft.find(&seen.name).is_some());
        // `--node-name-map` renames a CA everywhere but in its own record.
        for Sighting { name, description, .. } in known {
            draft.set_alias(&name, description.trim());
        }
        // `-g` prints a chassis's switches and CAs, but leaves its routers out.
        let mut routers: Vec<_> =
            unknown.iter().filter(|seen| self.is_grouped && seen.name.starts_with('R')).collect();
        routers.sort_by_key(|seen| &seen.name);
        let mut routers = routers.chunk_by(|a, b| a.name == b.name);
        routers.try_for_each(|ports| add_router(ports, draft, report))
    }
}

fn add_router(ports: &[&Sighting], draft: &mut Draft, report: &mut Report) -> Result<(), Fault> {
    let Sighting { place, name, description, .. } = ports[0];
    let count = ports.iter().map(|seen| seen.port).max().unwrap_or(1);
    let mut router = Node::new(NodeKind::Router, guid_in(name).unwrap_or(Guid(0)), name, count);
    router.description.clone_from(description);
    let id = draft.add_node(*place, router)?;
    report.note(Topic::MissingRouter, *place, || {
        format!("ibnetdiscover -g left out the router {description:?}: making it from its cables")
    });
    for &&Sighting { place, from, rate, port, guid, lid, .. } in ports {
        let (port, far) =
            (id.port(port), FarEnd::Port(draft.node(from.node).name.clone(), from.port));
        draft.add_end(CableEnd { place, port, far, rate, may_be_cut: false })?;
        draft.set_address(place, port, guid, Lids { lid, lmc: 0 }, report)?;
    }
    Ok(())
}
