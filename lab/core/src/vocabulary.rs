//! The card's and the fabric's own names, as users write them and events show them.

use device_model::connectx::{Event, Syndrome, subtype};
use device_model::intercept::{AsyncEvent, Edit};
use device_model::mlx4::abi::command::{MAILBOX, Opcode, Status};
use device_model::mlx4::abi::context::{
    CqContext, EqContext, Mpt, QpContext, QpMailbox, SrqContext,
};
use device_model::mlx4::abi::mailbox::{GroupEntry, InitHca};
use device_model::mlx4::abi::query::{
    Diagnostics, InterfaceCounters, QueryAdapter, QueryDevCap, QueryFw, QueryPort,
};
use ib_protocol::Qpn;
use ib_protocol::layout::{Layout, Span, bytes};
use ib_protocol::mad::{self, Attribute, Class, Counter, Mad, sa};
use ib_protocol::packet::View;
use ib_protocol::text::number;

use crate::args::error::{refuse, shown};
use crate::args::{ControlError, choose};

const LAST_COMMAND: u16 = 0xfff;
const PERFORMANCE: [(Attribute, &str); 4] = [
    (Attribute::PORT_COUNTERS, "PORT_COUNTERS"),
    (Attribute::PORT_RCV_ERROR_DETAILS, "PORT_RCV_ERROR_DETAILS"),
    (Attribute::PORT_XMIT_DISCARD_DETAILS, "PORT_XMIT_DISCARD_DETAILS"),
    (Attribute::PORT_COUNTERS_EXTENDED, "PORT_COUNTERS_EXTENDED"),
];
/// The connection manager's messages, from attribute 0x10 (IBA 12.7).
const CONNECTION: [&str; 11] =
    ["REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP", "LAP", "APR"];

/// The MAD in a packet to or from QP0 or QP1.
pub(crate) fn mad_in(view: &View<'_>) -> Option<Mad> {
    let is_special = view.bth.dest_qp() <= Qpn::GSI || view.deth.source_qp() <= Qpn::GSI;
    is_special.then(|| Mad::from_packet(view))?
}

/// The number in `0..=last` that `word` is, or whose name it is.
fn name_or_number(
    what: &str,
    word: &str,
    last: u16,
    name: impl Fn(u16) -> Option<&'static str> + Copy,
) -> Result<u16, ControlError> {
    match number(word).map(u16::try_from) {
        Some(Ok(number)) if number <= last => Ok(number),
        Some(_) => refuse!("{what} {} is past the last, {last:#x}", shown(word)),
        None => choose(what, word, (0..=last).filter_map(move |at| Some((name(at)?, at)))),
    }
}

/// A port's events share numbers, and their names tell them apart.
pub(crate) fn event_name(about: &AsyncEvent) -> Option<&'static str> {
    Some(match (about.event, about.subtype) {
        (Event::PORT_CHANGE, subtype::PORT_DOWN) => "PORT_DOWN",
        (Event::PORT_CHANGE, _) => "PORT_ACTIVE",
        (Event::PORT_MANAGEMENT, subtype::GUID_TABLE) => "GID_CHANGE",
        (Event::PORT_MANAGEMENT, subtype::PKEY_TABLE) => "PKEY_CHANGE",
        (Event::PORT_MANAGEMENT, _) => "PORT_INFO_CHANGE",
        (event, _) => return event.name(),
    })
}

pub(crate) fn describe_event(about: &AsyncEvent) -> String {
    event_name(about).map_or_else(|| about.event.to_string(), str::to_owned)
}

pub(crate) fn byte_named(
    what: &str,
    word: &str,
    name: impl Fn(u8) -> Option<&'static str> + Copy,
) -> Result<u8, ControlError> {
    let number = name_or_number(what, word, u8::MAX.into(), move |at| name(at.try_into().ok()?))?;
    Ok(u8::try_from(number).unwrap_or(u8::MAX))
}

pub(crate) fn command(word: Option<&str>) -> Result<Option<u16>, ControlError> {
    let name = |opcode| Opcode(opcode).name();
    word.map(|word| name_or_number("firmware command", word, LAST_COMMAND, name)).transpose()
}

pub(crate) fn command_status(word: Option<&str>) -> Result<u8, ControlError> {
    let find = |word| byte_named("status", word, |status| Status(status).name());
    word.map_or(Ok(Status::INTERNAL_ERROR.0), find)
}

pub(crate) fn smp_status(word: &str) -> Result<mad::Status, ControlError> {
    // The codes from 0x100 on are each class's own, and subnet management names none.
    let name = |status| mad::Status(status).name().filter(|_| status < 0x100);
    match name_or_number("status", word, 0x7fff, name)? {
        0 => refuse!("a `status` of zero says that all is well"),
        status => Ok(mad::Status(status)),
    }
}

pub(crate) fn syndrome(word: &str) -> Result<Syndrome, ControlError> {
    byte_named("status", word, |syndrome| Syndrome(syndrome).name()).map(Syndrome)
}

pub(crate) fn counter(word: &str) -> Result<Counter, ControlError> {
    choose("counter", word, Counter::ALL.iter().map(|&counter| (counter.name(), counter)))
}

/// Each class numbers its own attributes, but the first few are common to all.
pub fn attribute_name(class: Class, attribute: Attribute) -> Option<&'static str> {
    match class {
        _ if class.is_subnet() || attribute <= Attribute::INFORM_INFO => attribute.name(),
        Class::ADMINISTRATION => sa::record_name(attribute),
        Class::PERFORMANCE => PERFORMANCE.iter().find(|known| known.0 == attribute).map(|it| it.1),
        Class::CONNECTION => CONNECTION.get(usize::from(attribute.0).checked_sub(0x10)?).copied(),
        _ => None,
    }
}

/// An attribute's number, and if it was named, the name that it must have in its MAD's class.
pub(crate) fn attribute(
    word: &str,
    only: Option<Class>,
) -> Result<(Attribute, Option<&'static str>), ControlError> {
    if let Some(number) = number(word).and_then(|number| number.try_into().ok()) {
        return Ok((Attribute(number), None));
    }
    let classes = [Class::ADMINISTRATION, Class::SUBNET, Class::PERFORMANCE, Class::CONNECTION];
    let known = classes.into_iter().filter(|&class| only.is_none_or(|only| only == class));
    let known = known.flat_map(|class| {
        (0..=0xff)
            .map(Attribute)
            .chain([Attribute::EXTENDED_PORT_INFO])
            .filter_map(move |at| attribute_name(class, at).map(|name| (name, (at, Some(name)))))
    });
    choose("attribute", word, known)
}

/// The fields of a command's output mailbox that hold a number.
pub fn output_fields(opcode: Opcode) -> Vec<(&'static str, Span)> {
    let context = QpMailbox::FIELDS.last().map_or(0, |(_, span)| span.start);
    let (fields, start) = match opcode {
        Opcode::QUERY_FW => (QueryFw::FIELDS, 0),
        Opcode::QUERY_DEV_CAP => (QueryDevCap::FIELDS, 0),
        Opcode::QUERY_ADAPTER => (QueryAdapter::FIELDS, 0),
        Opcode::QUERY_PORT => (QueryPort::FIELDS, 0),
        Opcode::QUERY_HCA => (InitHca::FIELDS, 0),
        Opcode::QUERY_QP => (QpContext::FIELDS, context),
        Opcode::QUERY_CQ | Opcode::HW2SW_CQ => (CqContext::FIELDS, 0),
        Opcode::QUERY_EQ | Opcode::HW2SW_EQ => (EqContext::FIELDS, 0),
        Opcode::QUERY_SRQ | Opcode::HW2SW_SRQ => (SrqContext::FIELDS, 0),
        Opcode::QUERY_MPT | Opcode::HW2SW_MPT => (Mpt::FIELDS, 0),
        Opcode::READ_MCG => (GroupEntry::FIELDS, 0),
        Opcode::DIAG_RPRT => (Diagnostics::FIELDS, 0),
        Opcode::QUERY_IF_STAT => (InterfaceCounters::FIELDS, 0),
        _ => (&[][..], 0),
    };
    let numbers = fields.iter().filter(|(_, span)| span.width <= 64);
    numbers.map(|&(name, span)| (name, Span { start: start + span.start, ..span })).collect()
}

pub(crate) fn alteration(
    opcode: Option<u16>,
    field: &str,
    value: u64,
) -> Result<Edit, ControlError> {
    let (offset, size) = field.split_once(':').unwrap_or((field, "1"));
    let index = |text| number(text).and_then(|number| usize::try_from(number).ok());
    let span = match index(offset).zip(index(size)) {
        Some((offset, size @ 1..=8)) if offset <= MAILBOX - size => Some(bytes(offset, size)),
        Some(_) => refuse!("a field has 1 to 8 bytes, within a mailbox of {MAILBOX}"),
        None => {
            let fields = opcode.map(Opcode).map(output_fields).unwrap_or_default();
            let fields = fields.iter().map(|&(name, span)| (name, Some(span)));
            choose("output field", field, fields.chain([("immediate", None)]))?
        }
    };
    match span {
        Some(span) if span.width < 64 && value >> span.width != 0 => {
            refuse!("{value:#x} does not fit the {} bits of `{}`", span.width, shown(field))
        }
        Some(span) => Ok(Edit::Set(span, value)),
        None => Ok(Edit::Output(value)),
    }
}
