//! Nodes and cable ends as a file lists them, and the checks that join the ends into cables.

pub mod sightings;

use ib_protocol::{Guid, Lid};
use rustc_hash::FxHashMap;

use self::sightings::Sightings;
use super::rate::Rate;
use super::report::{Fault, Place, Report, Topic};
use crate::topology::names::guid_in;
use crate::topology::{Builder, Cable, Node, NodeId, PortId, Topology, TopologyError};

const MAX_LMC: u8 = 7;

/// A LID and LMC as the file has them. LID 0 is none.
#[derive(Clone, Copy, Default)]
pub struct Lids {
    pub lid: u64,
    pub lmc: u64,
}

pub enum FarEnd {
    /// A node's name, and a port number.
    Port(String, u8),
    /// The port that has this alias.
    Alias(String),
    /// The port, if any, that is cabled to this alias.
    WhoeverUses(String),
}

/// What one port's line says about its cable.
pub struct CableEnd {
    pub place: Place,
    pub port: PortId,
    pub far: FarEnd,
    pub rate: Rate,
    /// Whether this is a last line with no line end, from a program that always prints one.
    pub may_be_cut: bool,
}

#[derive(Default)]
pub struct Draft {
    builder: Builder,
    node_places: Vec<Place>,
    by_name: FxHashMap<String, NodeId>,
    ends: Vec<CableEnd>,
    end_at: FxHashMap<PortId, usize>,
    aliases: FxHashMap<String, usize>,
    lid_holders: FxHashMap<Lid, PortId>,
    pub sightings: Sightings,
}

pub fn port_number(number: u64) -> Result<u8, String> {
    let port = u8::try_from(number).ok().filter(|port| (1..=Topology::MAX_PORTS).contains(port));
    port.ok_or_else(|| format!("a port number is from 1 to {}, not {number}", Topology::MAX_PORTS))
}

impl Draft {
    pub fn node(&self, id: NodeId) -> &Node {
        self.builder.topology().node(id)
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn set_alias(&mut self, name: &str, alias: &str) {
        let Some(node) = self.find(name).map(|id| self.builder.node_mut(id)) else { return };
        if !alias.is_empty() && alias != node.description.trim() {
            node.alias = Some(alias.to_owned());
        }
    }

    pub fn add_node(&mut self, place: Place, node: Node) -> Result<NodeId, Fault> {
        let name = node.name.clone();
        if node.guid.0 == 0 {
            return Err(place.fault(format!("{name:?} has GUID 0, which no node may have")));
        }
        self.node_places.push(place);
        let added = self.builder.add_node(node);
        let id = added.map_err(|error| fault_of(error, place, &self.node_places))?;
        match self.by_name.insert(name, id) {
            Some(first) => Err(place
                .fault(format!("two nodes have the name {:?}", self.node(id).name))
                .see(self.node_places[first.index()])),
            None => Ok(id),
        }
    }

    pub fn set_address(
        &mut self,
        place: Place,
        port: PortId,
        guid: Option<Guid>,
        Lids { lid, lmc }: Lids,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let address = self.builder.address_mut(port).map_err(|error| place.fault(error))?;
        address.guid = guid.filter(|guid| guid.0 != 0);
        let bad_lmc = || place.fault(format!("an LMC is from 0 to {MAX_LMC}, not {lmc}"));
        address.lmc = u8::try_from(lmc).ok().filter(|&lmc| lmc <= MAX_LMC).ok_or_else(bad_lmc)?;
        address.lid = u16::try_from(lid).ok().map(Lid).filter(|lid| lid.is_unicast());
        match address.lid {
            Some(kept) if *self.lid_holders.entry(kept).or_insert(port) != port => {
                report.note(Topic::SharedLid, place, || {
                    format!("an earlier port has LID {lid} too: the SM will move one of them")
                });
            }
            None if lid != 0 => report.note(Topic::BadLid, place, || {
                format!("{lid} is no unicast LID: the SM will assign one")
            }),
            _ => {}
        }
        Ok(())
    }

    pub fn add_end(&mut self, end: CableEnd) -> Result<(), Fault> {
        let index = self.ends.len();
        if end.port.port > self.node(end.port.node).ports {
            return Err(self.no_such_port(end.place, end.port));
        } else if let Some(earlier) = self.end_at.insert(end.port, index) {
            return Err(self.cabled_twice(end.place, end.port, self.ends[earlier].place));
        } else if let FarEnd::WhoeverUses(alias) = &end.far
            && let Some(earlier) = self.aliases.insert(alias.clone(), index)
        {
            let cause = format!("two ports have the alias {alias:?}");
            return Err(end.place.fault(cause).see(self.ends[earlier].place));
        }
        self.ends.push(end);
        Ok(())
    }

    pub fn finish(mut self, report: &mut Report) -> Result<Topology, Fault> {
        std::mem::take(&mut self.sightings).add_to(&mut self, report)?;
        let Some(&last_node) = self.node_places.last() else { return Err(no_nodes(report)) };
        let far_ports: Vec<_> =
            self.ends.iter().map(|end| self.far_port(end)).collect::<Result<_, _>>()?;
        self.refuse_rival_claims(&far_ports)?;
        for (index, far) in far_ports.iter().enumerate() {
            let Some(far) = *far else { continue };
            let end = &self.ends[index];
            let &far_index = self.end_at.get(&far).ok_or_else(|| self.one_sided(end, far))?;
            let far_end = &self.ends[far_index];
            match far_ports[far_index] {
                Some(back) if back != end.port => {
                    return Err(self.cabled_twice(end.place, far, far_end.place));
                }
                Some(_) if far_index < index => continue,
                _ => {}
            }
            let cable = join(end, far_end, report)?;
            self.builder.add_cable(cable).map_err(|error| end.place.fault(error))?;
        }
        let topology = self.builder.topology();
        if topology.cables().is_empty() || matches!(topology.nodes(), [only] if only.is_switch()) {
            return Err(last_node.fault(
                "no cable joins two nodes: is the file cut off, or was the link down where \
                 ibnetdiscover ran?",
            ));
        }
        self.builder.finish().map_err(|error| fault_of(error, last_node, &self.node_places))
    }

    fn far_port(&self, end: &CableEnd) -> Result<Option<PortId>, Fault> {
        let missing = |name: &String| {
            end.place.fault(format!(
                "{} is cabled to {name:?}, which the file never describes: is it cut off?",
                self.describe(end.port)
            ))
        };
        let far = match &end.far {
            FarEnd::WhoeverUses(_) => return Ok(None),
            FarEnd::Alias(name) => {
                self.ends[*self.aliases.get(name).ok_or_else(|| missing(name))?].port
            }
            FarEnd::Port(name, port) => {
                self.by_name.get(name).ok_or_else(|| missing(name))?.port(*port)
            }
        };
        if far.port > self.node(far.node).ports && !self.is_last(far.node) {
            return Err(self.no_such_port(end.place, far));
        }
        Ok(Some(far))
    }

    /// Refuses two lines that lead to the same port.
    fn refuse_rival_claims(&self, far_ports: &[Option<PortId>]) -> Result<(), Fault> {
        let mut claims = FxHashMap::default();
        for (end, far) in self.ends.iter().zip(far_ports) {
            if let Some(far) = *far
                && let Some(earlier) = claims.insert(far, end.place)
            {
                return Err(self.cabled_twice(end.place, far, earlier));
            }
        }
        Ok(())
    }

    fn is_last(&self, node: NodeId) -> bool {
        node.index() + 1 == self.node_places.len()
    }

    fn describe(&self, port: PortId) -> String {
        let Node { name, description, .. } = self.node(port.node);
        match guid_in(name).is_some() && description != name {
            true => format!("port {} of {description:?} ({name})", port.port),
            false => format!("port {} of {name:?}", port.port),
        }
    }

    fn one_sided(&self, end: &CableEnd, far: PortId) -> Fault {
        let hint = match self.is_last(far.node) {
            true => "is the file cut off?",
            false => "a cable is listed at both ends",
        };
        let (near_name, far_name) = (self.describe(end.port), self.describe(far));
        let cause = format!("{near_name} is cabled to {far_name}, which has no line: {hint}");
        end.place.fault(cause).see(self.node_places[far.node.index()])
    }

    fn no_such_port(&self, place: Place, port: PortId) -> Fault {
        let Node { name, ports, .. } = self.node(port.node);
        let cause = format!("{name:?} has no port {}: its last is {ports}", port.port);
        place.fault(cause).see(self.node_places[port.node.index()])
    }

    fn cabled_twice(&self, place: Place, port: PortId, other: Place) -> Fault {
        place.fault(format!("{} is cabled twice", self.describe(port))).see(other)
    }
}

fn join(a: &CableEnd, b: &CableEnd, report: &mut Report) -> Result<Cable, Fault> {
    for (end, other) in [(a, b), (b, a)] {
        if end.may_be_cut && end.rate.speed.is_none() && other.rate.speed.is_some() {
            return Err(end.place.fault("the file is cut off in the middle of this line"));
        }
    }
    let (near, far) = (a.rate.beside(b.rate), b.rate.beside(a.rate));
    let Rate { width, speed } = near.meet(far);
    let cable = Cable { ends: [a.port, b.port], width, speed };
    if near.or(far) != far.or(near) {
        report.note(Topic::EndsDisagree, a.place, || {
            let (width, speed) = cable.rate();
            format!("the ends of this cable differ in width or speed: using {width} {speed}")
        });
    }
    Ok(cable)
}

fn fault_of(error: TopologyError, place: Place, node_places: &[Place]) -> Fault {
    match error {
        TopologyError::DuplicateGuid { first, second, .. } => {
            node_places[second.index()].fault(error).see(node_places[first.index()])
        }
        _ => place.fault(error),
    }
}

fn no_nodes(report: &Report) -> Fault {
    let cause = "found no nodes: expected the output of ibnetdiscover or iblinkinfo, \
        a .lst or db_csv file, or an ibsim net file";
    let skipped = report.first_skip().map(|notice| format!("; {}", notice.message));
    Place::default().fault(format!("{cause}{}", skipped.unwrap_or_default()))
}
