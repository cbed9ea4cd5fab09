//! Asynchronous events, as users name them in faults.

use std::collections::BTreeMap;

use device_model::connectx::{Event, subtype};
use device_model::intercept::AsyncEvent;
use ib_protocol::text::number;

use super::Aim;
use crate::args::error::{refuse, shown};
use crate::args::{ControlError, choose};
use crate::vocabulary::event_name;

/// What an event is about. Each is also the field of a fault that gives its number.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Subject {
    Port,
    Qp,
    Cq,
    Srq,
}

fn subject(event: Event) -> Subject {
    match event {
        Event::PORT_CHANGE | Event::PORT_MANAGEMENT => Subject::Port,
        Event::CQ_ERROR => Subject::Cq,
        Event::SRQ_CATASTROPHIC | Event::SRQ_LIMIT => Subject::Srq,
        _ => Subject::Qp,
    }
}

fn is_asynchronous(event: Event) -> bool {
    !matches!(event, Event::COMPLETION | Event::COMMAND)
}

const fn blank(event: u8) -> AsyncEvent {
    AsyncEvent { event: Event(event), subtype: 0, object: 0 }
}

/// The event called `word`, among those that `is_offered`.
fn named(word: &str, is_offered: fn(Event) -> bool) -> Result<AsyncEvent, ControlError> {
    let all =
        (0..=u8::MAX).map(blank).filter(|it| is_asynchronous(it.event) && is_offered(it.event));
    let subtypes = |about: AsyncEvent| {
        let all: &[u8] = match about.event {
            Event::PORT_CHANGE => &[subtype::PORT_DOWN, subtype::PORT_ACTIVE],
            Event::PORT_MANAGEMENT => {
                &[subtype::GUID_TABLE, subtype::PORT_INFO, subtype::PKEY_TABLE]
            }
            _ => &[0],
        };
        all.iter().map(move |&subtype| AsyncEvent { subtype, ..about })
    };
    let known = all.flat_map(subtypes).filter_map(|about| Some((event_name(&about)?, about)));
    choose("event", word, BTreeMap::from_iter(known).iter()).copied()
}

/// Which asynchronous events a fault is aimed at.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct EventMatch {
    event: Option<Event>,
    /// Tells a port's events of one number apart.
    subtype: Option<u8>,
    subject: Option<(Subject, u32)>,
}

impl EventMatch {
    pub fn of(
        word: Option<&str>,
        aim: &Aim,
        cq: Option<u32>,
        srq: Option<u32>,
    ) -> Result<Self, ControlError> {
        use Subject::{Cq, Port, Qp, Srq};
        let fields = [(Port, aim.port.map(u32::from)), (Qp, aim.qp), (Cq, cq), (Srq, srq)];
        let mut given = fields.into_iter().filter_map(|(field, number)| Some((field, number?)));
        let about = given.next();
        if given.next().is_some() {
            refuse!("an event is about one of `port`, `qp`, `cq` and `srq`");
        }
        let Some(word) = word else { return Ok(Self { subject: about, ..Self::default() }) };
        let AsyncEvent { event, subtype, .. } = match number(word).map(u8::try_from) {
            Some(Ok(event)) if is_asynchronous(Event(event)) => blank(event),
            _ => named(word, |_| true)?,
        };
        match (about, subject(event)) {
            (Some((given, _)), field) if given != field => {
                refuse!("{} takes `{field}`, not `{given}`", shown(word))
            }
            _ => Ok(Self {
                event: Some(event),
                subtype: (subtype != 0).then_some(subtype),
                subject: about,
            }),
        }
    }

    pub fn matches(&self, about: &AsyncEvent) -> bool {
        is_asynchronous(about.event)
            && self.event.is_none_or(|event| event == about.event)
            && self.subtype.is_none_or(|subtype| subtype == about.subtype)
            && self.subject.is_none_or(|only| only == (subject(about.event), about.object))
    }
}

pub(super) fn async_event(
    word: &str,
    aim: &Aim,
    cq: Option<u32>,
    srq: Option<u32>,
) -> Result<AsyncEvent, ControlError> {
    if let Some(Ok(event)) = number(word).map(u8::try_from) {
        return Ok(AsyncEvent { object: aim.qp.or(cq).or(srq).unwrap_or(0), ..blank(event) });
    }
    let about = named(word, |event| {
        !matches!(event, Event::PORT_MANAGEMENT | Event::PAGE_REQUEST | Event::PAGE_FAULT)
    })?;
    let object = match subject(about.event) {
        Subject::Port => Some(aim.port.unwrap_or(1).into()),
        Subject::Qp => aim.qp,
        Subject::Cq => cq,
        Subject::Srq => srq,
    };
    match object {
        Some(object) => Ok(AsyncEvent { object, ..about }),
        None => refuse!("{} needs `{}`", about.event, subject(about.event)),
    }
}
