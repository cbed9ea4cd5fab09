//! Asynchronous events, as users name them in faults.

use std::collections::BTreeMap;

use device_model::abi::entry::{Eqe, Event, subtype};

use super::Aim;
use crate::control::ControlError;
use crate::control::error::{refuse, shown};
use crate::control::setting::{choose, number};

/// An event's name, and the object or port that it is about.
pub(crate) fn describe_event(eqe: &Eqe) -> (String, u32) {
    (event_name(eqe).map_or_else(|| eqe.event().to_string(), str::to_owned), subject(eqe).1)
}

fn event_name(eqe: &Eqe) -> Option<&'static str> {
    Some(match (eqe.event(), eqe.subtype()) {
        (Event::PORT_CHANGE, subtype::PORT_DOWN) => "PORT_DOWN",
        (Event::PORT_CHANGE, _) => "PORT_ACTIVE",
        (Event::PORT_MANAGEMENT, subtype::GUID_TABLE) => "GID_CHANGE",
        (Event::PORT_MANAGEMENT, subtype::PKEY_TABLE) => "PKEY_CHANGE",
        (Event::PORT_MANAGEMENT, _) => "PORT_INFO_CHANGE",
        (event, _) => return event.name(),
    })
}

/// What an event is about: the field of a fault that names it, and its number.
fn subject(eqe: &Eqe) -> (&'static str, u32) {
    match eqe.event() {
        Event::PORT_CHANGE => ("port", eqe.changed_port().into()),
        Event::PORT_MANAGEMENT => ("port", eqe.managed_port().into()),
        Event::CQ_ERROR => ("cq", eqe.object()),
        Event::SRQ_CATASTROPHIC | Event::SRQ_LIMIT => ("srq", eqe.object()),
        _ => ("qp", eqe.object()),
    }
}

fn is_asynchronous(event: Event) -> bool {
    !matches!(event, Event::COMPLETION | Event::COMMAND)
}

/// Which asynchronous events a fault is aimed at.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct EventMatch {
    event: Option<Event>,
    /// Tells a port's events of one number apart.
    name: Option<&'static str>,
    subject: Option<(&'static str, u32)>,
}

impl EventMatch {
    pub fn of(
        word: Option<&str>,
        aim: &Aim,
        cq: Option<u32>,
        srq: Option<u32>,
    ) -> Result<Self, ControlError> {
        let fields = [("port", aim.port.map(u32::from)), ("qp", aim.qp), ("cq", cq), ("srq", srq)];
        let mut given = fields.into_iter().filter_map(|(field, number)| Some((field, number?)));
        let about = given.next();
        if given.next().is_some() {
            refuse!("an event is about one of `port`, `qp`, `cq` and `srq`");
        }
        let Some(word) = word else { return Ok(Self { subject: about, ..Self::default() }) };
        let blank = |event| Eqe::default().with_event(Event(event));
        let subtypes = [0, subtype::PORT_DOWN, subtype::GUID_TABLE, subtype::PKEY_TABLE];
        let all = (0..=u8::MAX).flat_map(|event| subtypes.map(|it| blank(event).with_subtype(it)));
        let all = all.filter(|eqe| is_asynchronous(eqe.event()));
        let known: BTreeMap<_, _> = all.filter_map(|eqe| Some((event_name(&eqe)?, eqe))).collect();
        let (eqe, name) = match number(word).map(u8::try_from) {
            Some(Ok(event)) if is_asynchronous(Event(event)) => (blank(event), None),
            _ => {
                choose("event", word, known.iter().map(|(&name, &eqe)| (name, (eqe, Some(name)))))?
            }
        };
        match (about, subject(&eqe).0) {
            (Some((given, _)), field) if given != field => {
                refuse!("{} takes `{field}`, not `{given}`", shown(word))
            }
            _ => Ok(Self { event: Some(eqe.event()), name, subject: about }),
        }
    }

    pub fn matches(&self, eqe: &Eqe) -> bool {
        is_asynchronous(eqe.event())
            && self.event.is_none_or(|event| event == eqe.event())
            && (self.name.is_none() || self.name == event_name(eqe))
            && self.subject.is_none_or(|about| about == subject(eqe))
    }
}

pub(super) fn async_event(
    word: &str,
    aim: &Aim,
    cq: Option<u32>,
    srq: Option<u32>,
) -> Result<Eqe, ControlError> {
    let port =
        Eqe::default().with_event(Event::PORT_CHANGE).with_changed_port(aim.port.unwrap_or(1));
    let is_about_queue = |event: &Event| {
        use Event as E;
        !matches!(*event, E::COMPLETION | E::COMMAND | E::PORT_CHANGE | E::PORT_MANAGEMENT)
    };
    let events = (0..=u8::MAX).map(Event).filter(is_about_queue);
    let known = events.filter_map(|event| Some((event.name()?, Eqe::default().with_event(event))));
    let ports = [
        ("PORT_DOWN", port.with_subtype(subtype::PORT_DOWN)),
        ("PORT_ACTIVE", port.with_subtype(subtype::PORT_ACTIVE)),
    ];
    let eqe = match number(word).map(u8::try_from) {
        Some(Ok(event)) => {
            let object = aim.qp.or(cq).or(srq).unwrap_or(0);
            return Ok(Eqe::default().with_event(Event(event)).with_object(object));
        }
        _ => choose("event", word, known.chain(ports))?,
    };
    let (field, object) = match eqe.event() {
        Event::PORT_CHANGE => return Ok(eqe),
        Event::CQ_ERROR => ("cq", cq),
        Event::SRQ_CATASTROPHIC | Event::SRQ_LIMIT => ("srq", srq),
        _ => ("qp", aim.qp),
    };
    match object {
        Some(object) => Ok(eqe.with_object(object)),
        None => refuse!("{} needs `{field}`", eqe.event()),
    }
}
