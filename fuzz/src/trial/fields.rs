//! The named fields at each site, from the layouts that the card and the fabric use.

use device_model::{Family, mlx4, mlx5};
use ib_protocol::layout::{Layout, Span};
use ib_protocol::mad::sa::{McMemberRecord, PathRecord, Record, SaMad};
use ib_protocol::mad::{Attribute, Class, ExtendedPortInfo, Mad, NodeInfo, PortInfo};

use super::site::{Site, mailbox_start};

type Fields = Vec<(&'static str, Span)>;

pub(crate) fn named_fields(family: Family, site: Site) -> Fields {
    let mut fields = match (site, family) {
        (Site::Command(opcode), _) => {
            opcode.number(family).map_or_else(Vec::new, |it| family.output_fields(it))
        }
        (Site::Query(class, attribute), _) => {
            moved(&of_mad(class, attribute), 8 * mailbox_start(family))
        }
        (Site::Mad(class, attribute), _) => of_mad(class, attribute),
        (Site::Event(_), Family::Mlx4) => mlx4::abi::entry::Eqe::FIELDS.to_vec(),
        (Site::Event(_), Family::Mlx5) => mlx5::abi::entry::Eqe::FIELDS.to_vec(),
        (Site::Completion { .. }, Family::Mlx4) => mlx4::abi::entry::Cqe::FIELDS.to_vec(),
        (Site::Completion { .. }, Family::Mlx5) => mlx5::abi::entry::Cqe::FIELDS.to_vec(),
        (Site::Interrupt | Site::Step | Site::Reset, _) => Vec::new(),
    };
    // The ring sets the owner bit itself.
    fields.retain(|&(name, span)| span.width <= 64 && name != "owner");
    fields
}

fn of_mad(class: Class, attribute: Attribute) -> Fields {
    let is_sa = class == Class::ADMINISTRATION;
    let inner = match attribute {
        Attribute::PORT_INFO if class.is_subnet() => PortInfo::FIELDS,
        Attribute::NODE_INFO if class.is_subnet() => NodeInfo::FIELDS,
        Attribute::EXTENDED_PORT_INFO if class.is_subnet() => ExtendedPortInfo::FIELDS,
        PathRecord::ATTRIBUTE if is_sa => PathRecord::FIELDS,
        McMemberRecord::ATTRIBUTE if is_sa => McMemberRecord::FIELDS,
        _ => &[],
    };
    let outer = [Mad::FIELDS, if is_sa { SaMad::FIELDS } else { &[] }].concat();
    // The data is each header's last field.
    let data = outer.last().map_or(0, |(_, span)| span.start);
    [outer, moved(inner, data)].concat()
}

fn moved(fields: &[(&'static str, Span)], bits: usize) -> Fields {
    fields.iter().map(|&(name, span)| (name, Span { start: bits + span.start, ..span })).collect()
}
