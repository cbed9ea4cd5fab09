//! Turns the lines of a net file into nodes and cable ends. Settings apply to the nodes after them.

use ib_protocol::Guid;
use rustc_hash::FxHashMap;

use super::draft::sightings::Sighting;
use super::draft::{CableEnd, Draft, FarEnd};
use super::net_line::{Header, NetLine, Port};
use super::rate::{Masks, Rate};
use super::report::{Fault, Place, Report, Topic, excerpt};
use crate::topology::names::guid_in;
use crate::topology::{Node, NodeId, NodeKind};

const MAX_NAME_BYTES: usize = 255;

/// Numbers the nodes of one kind that have no GUID, as ibsim does.
struct GuidCounter {
    base: u64,
    next: u64,
    /// Whether the file has just given `next`.
    is_stated: bool,
}

#[derive(Default)]
pub struct NetRecords {
    guids: FxHashMap<NodeKind, GuidCounter>,
    port0_guid: Option<Guid>,
    system_guid: Option<Guid>,
    vendor_id: Option<u32>,
    device_id: Option<u16>,
    masks: Masks,
    module: String,
    node: Option<NodeId>,
}

impl NetRecords {
    pub fn add(
        &mut self,
        place: Place,
        line: NetLine,
        ends_abruptly: bool,
        draft: &mut Draft,
        report: &mut Report,
    ) -> Result<(), Fault> {
        match line {
            NetLine::Header(header) => return self.add_node(place, &header, draft, report),
            NetLine::Port(port) => {
                return self.add_port(place, &port, ends_abruptly, draft, report);
            }
            NetLine::Guid { kind, guid, is_relative, port_guid } => {
                self.port0_guid = port_guid;
                let counter = self.counter(kind);
                counter.next = if is_relative { counter.base.wrapping_add(guid) } else { guid };
                counter.base = if is_relative { counter.base } else { guid };
                counter.is_stated = true;
                self.end_record();
            }
            NetLine::VendorId(id) => self.vendor_id = Some(id).filter(|&id| id != 0),
            NetLine::DeviceId(id) => self.device_id = Some(id).filter(|&id| id != 0),
            NetLine::SystemGuid(guid) => self.system_guid = Some(guid).filter(|guid| guid.0 != 0),
            NetLine::Default(mask, value) => {
                self.masks.set(mask, value).map_err(|cause| place.fault(cause))?;
            }
            NetLine::Module(name) => self.module = name.to_owned(),
            NetLine::Command(command) => report.note(Topic::Command, place, || {
                format!("skipped the ibsim console command {}", excerpt(command))
            }),
            NetLine::Chassis => draft.sightings.is_grouped = true,
            NetLine::Include(_) | NetLine::Heading => {}
        }
        Ok(())
    }

    pub fn end_record(&mut self) {
        self.node = None;
    }

    fn add_node(
        &mut self,
        place: Place,
        header: &Header,
        draft: &mut Draft,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let counter = self.counter(header.kind);
        let named = guid_in(header.name).filter(|_| !counter.is_stated);
        let guid = named.unwrap_or(Guid(counter.next));
        let port_guids = if header.kind == NodeKind::Switch { 0 } else { header.ports };
        if named.is_none() {
            counter.next = counter.next.wrapping_add(1 + u64::from(port_guids));
        }
        counter.is_stated = false;

        let name = self.full_name(place, header.name)?;
        let mut node = Node::new(header.kind, guid, name, header.ports);
        if let Some(description) = header.description {
            node.description = description.to_owned();
        }
        node.enhanced_port0 = !header.has_base_port0;
        node.system_guid = self.system_guid.take();
        node.vendor_id = self.vendor_id.take();
        node.device_id = self.device_id;
        let id = draft.add_node(place, node)?;
        let port0_guid = self.port0_guid.take();
        if header.kind == NodeKind::Switch {
            draft.set_address(place, id.port(0), port0_guid, header.lids, report)?;
        }
        self.node = Some(id);
        Ok(())
    }

    fn add_port(
        &mut self,
        place: Place,
        line: &Port,
        ends_abruptly: bool,
        draft: &mut Draft,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let no_node = || place.fault("this port follows no Switch, Ca, Hca or Rt line");
        let port = self.node.ok_or_else(no_node)?.port(line.number);
        let mut masks = self.masks;
        for &(mask, value) in &line.masks {
            // `ibnetdiscover -f` prints `w=0` after the rate of a port that did not answer.
            if let Err(cause) = masks.set(mask, value)
                && line.rate.is_none()
            {
                return Err(place.fault(cause));
            }
        }
        // `ibnetdiscover -f` prints both, and its masks leave out the extended speeds.
        let stated = line.rate.map(|(width, speed)| Rate::from_words(width, speed, place, report));
        let far = if line.defines_alias {
            FarEnd::WhoeverUses(self.full_name(place, &format!("@{}", line.name))?)
        } else if line.name.contains('@') {
            FarEnd::Alias(self.full_name(place, line.name)?)
        } else {
            FarEnd::Port(self.full_name(place, line.name)?, line.far_port)
        };
        let rate = stated.unwrap_or_default().or(masks.rate());
        let may_be_cut = ends_abruptly && guid_in(line.name).is_some();
        draft.add_end(CableEnd { place, port, far, rate, may_be_cut })?;
        let is_end_node = guid_in(line.name).is_some() && !line.name.starts_with('S');
        if let Some(description) = line.far_description.filter(|_| is_end_node) {
            draft.sightings.all.push(Sighting {
                place,
                from: port,
                rate,
                name: line.name.to_owned(),
                description: description.to_owned(),
                port: line.far_port,
                guid: line.far_guid,
                lid: line.far_lid,
            });
        }
        if !draft.node(port.node).is_switch() {
            draft.set_address(place, port, line.guid, line.lids, report)?;
        }
        Ok(())
    }

    fn counter(&mut self, kind: NodeKind) -> &mut GuidCounter {
        let base = match kind {
            NodeKind::Ca => 0x10_0000,
            NodeKind::Switch => 0x20_0000,
            NodeKind::Router => 0x30_0000,
        };
        self.guids.entry(kind).or_insert(GuidCounter { base, next: base, is_stated: false })
    }

    /// Inside a module, a node is `module#name` and an alias `module@name`.
    fn full_name(&self, place: Place, name: &str) -> Result<String, Fault> {
        let full = if name.starts_with('@') {
            format!("{}{name}", self.module)
        } else if self.module.is_empty() || name.contains(['#', '@']) {
            name.to_owned()
        } else {
            format!("{}#{name}", self.module)
        };
        if full.len() > MAX_NAME_BYTES {
            return Err(place.fault(format!("a name has at most {MAX_NAME_BYTES} bytes")));
        }
        Ok(full)
    }
}
