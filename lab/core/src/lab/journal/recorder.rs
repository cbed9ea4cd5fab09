//! Writing an entry for each input.

use std::sync::Arc;

use ib_protocol::{Diagnosis, Time};
use serde::Serialize;

use super::entry::{Bytes, MAX_JSON, MAX_STEPS, Note, Stored, StoredObject, append};
use super::file::{LENGTH_BYTES, close_entry};
use super::memory::Recorded;
use super::tape::{Aspect, Digests, Tape};
use crate::args::ControlError;
use crate::fault::PacketFilter;
use crate::{Input, Lab, Reply};

type Sink = Box<dyn FnMut(Result<&[u8], Unrecordable>) + Send>;

/// Something has reached a lab that the format has no place for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} cannot be recorded")]
pub struct Unrecordable(pub(super) &'static str);

pub(crate) struct Recorder {
    tape: Arc<Tape>,
    /// `None` after an error.
    sink: Option<Sink>,
    /// As the journal last gave them.
    digests: Digests,
}

impl Recorder {
    pub(super) fn new(tape: Arc<Tape>, sink: Sink) -> Self {
        Self { tape, sink: Some(sink), digests: Digests::default() }
    }

    pub(super) fn apply(&mut self, lab: &mut Lab, input: Input<'_>) -> Result<Reply, ControlError> {
        if let Input::Step(mut budget) = input
            && budget > MAX_STEPS.into()
        {
            while budget > 0 && lab.is_busy() {
                let part = budget.min(MAX_STEPS.into());
                self.apply(lab, Input::Step(part))?;
                budget -= part;
            }
            return Ok(Reply::default());
        }
        if self.sink.is_some()
            && let Err(error) = self.begin(lab, &input)
        {
            self.fail(error);
        }
        if self.sink.is_none() {
            return lab.apply(input);
        }
        let reply = self.tape.run(lab, self.listen_to(input));
        self.end(None);
        reply
    }

    fn begin(&self, lab: &Lab, input: &Input<'_>) -> Result<(), Unrecordable> {
        let (json, mut sealed);
        let stored = match *input {
            Input::SetTime(time) => Stored::Advance(nanos_until(time, lab.now())),
            Input::Step(budget) => Stored::Step {
                budget: budget.try_into().unwrap_or(MAX_STEPS),
                allows_bursts: lab.allows_bursts(),
            },
            Input::Timeout => Stored::Timeout,
            Input::Read(card, region, offset, ref into) => {
                let len =
                    into.len().try_into().or(Err(Unrecordable("a read of 64 KiB or more")))?;
                Stored::Read(card.0, region, offset, len)
            }
            Input::Write(card, region, offset, from) => {
                Stored::Write(card.0, region, offset, Bytes(from))
            }
            Input::Reset(card) => Stored::Reset(card.0),
            Input::Memory(card, _) => Stored::Memory(card.0),
            Input::Mapped(card) => Stored::Mapped(card.0),
            Input::DelegateMsixMasking(card) => Stored::DelegateMsixMasking(card.0),
            Input::PreferDoorbells(card) => Stored::PreferDoorbells(card.0),
            Input::GateLinks(card, _) => Stored::GateLinks(card.0),
            Input::Frame(node, bytes) => Stored::Frame(node.0, Bytes(bytes)),
            Input::Packet(_, _, packet) if packet.is_frame() => {
                return Err(Unrecordable("a frame that crosses no cable"));
            }
            Input::Packet(card, port, packet) => {
                sealed = packet.clone();
                Stored::Packet(card.0, port, Bytes(sealed.seal()))
            }
            Input::Mad(port, mad, to) => Stored::Mad(port.into(), Bytes(&mad.0), to.into()),
            Input::Listen(port, listens) => Stored::Listen(port.into(), listens),
            Input::Decline(port, mad, from) => {
                Stored::Decline(port.into(), Bytes(&mad.0), from.into())
            }
            Input::IsSm(port, is_sm) => Stored::IsSm(port.into(), is_sm),
            Input::Control(ref command) => {
                json = json_of(command)?;
                Stored::Control(&json)
            }
            Input::Inject(injection, ref filter) => {
                json = json_of(injection)?;
                Stored::Inject { json: &json, has_filter: filter.is_some() }
            }
            Input::Clear(id) => Stored::Clear(id.0),
            Input::Record(_) => Stored::Record,
            Input::Diagnose(card, Diagnosis { code, ref objects, ref message, peer }) => {
                let objects = StoredObject::all(objects).filter(|_| peer.is_none());
                let objects = objects
                    .ok_or(Unrecordable("a front end's diagnosis about a card's own objects"))?;
                let card = card.map(|card| card.0);
                Stored::Diagnose { card, code: code.name, objects, message }
            }
            Input::InGuest(card, guest) => Stored::InGuest(card.0, guest.0),
            Input::TellsOwners(card, tells) => Stored::TellsOwners(card.0, tells),
            Input::Owner(card, qpn, owner) => Stored::Owner(card.0, qpn.0, owner),
            Input::Divert(_) | Input::Verdict(..) | Input::Disturb(..) => {
                return Err(Unrecordable("a card that the fuzzer steers"));
            }
        };
        let notes = &mut self.tape.lock().notes;
        notes.entry.clear();
        notes.entry.extend([0; LENGTH_BYTES]);
        append(&mut notes.entry, &stored);
        notes.begin(None);
        Ok(())
    }

    /// Puts the tape between the lab and whatever an input gives it to ask later.
    fn listen_to<'a>(&self, input: Input<'a>) -> Input<'a> {
        match input {
            Input::Memory(card, host) => {
                let tape = Arc::clone(&self.tape);
                Input::Memory(card, Box::new(Recorded { tape, card: card.0, host }))
            }
            Input::GateLinks(card, mut gate) => {
                let tape = Arc::clone(&self.tape);
                Input::GateLinks(
                    card,
                    Box::new(move |opened, now| tape.put_choice(gate(opened, now))),
                )
            }
            Input::Inject(injection, Some(mut filter)) => {
                let tape = Arc::clone(&self.tape);
                let filter: PacketFilter = Box::new(move |view| tape.put_choice(filter(view)));
                Input::Inject(injection, Some(filter))
            }
            other => other,
        }
    }

    fn end(&mut self, last: Option<Note<'_>>) {
        self.tape.set_running(false);
        let mut state = self.tape.lock();
        let digests = state.digests();
        let entry = &mut state.notes.entry;
        let changed = (0..).zip(digests).zip(self.digests).filter(|((_, new), old)| new != old);
        for note in changed.map(|((aspect, new), _)| Note::Digest(aspect, new)).chain(last) {
            append(entry, &note);
        }
        self.digests = digests;
        let outcome = close_entry(entry);
        if let Some(sink) = &mut self.sink {
            sink(outcome.map(|()| &entry[..]));
        }
        if outcome.is_err() {
            self.sink = None;
        }
    }

    fn fail(&mut self, error: Unrecordable) {
        if let Some(mut sink) = self.sink.take() {
            sink(Err(error));
        }
    }
}

impl Drop for Recorder {
    /// The input on which the lab panicked is the one that its maintainers will want most.
    fn drop(&mut self) {
        if self.tape.is_running() {
            self.end(Some(Note::Unfinished));
        }
    }
}

fn json_of(command: &impl Serialize) -> Result<String, Unrecordable> {
    let json = serde_json::to_string(command).ok().filter(|json| json.len() <= MAX_JSON);
    json.ok_or(Unrecordable("a command of more than 8 MiB"))
}

fn nanos_until(time: Time, now: Time) -> u64 {
    time.as_nanos().saturating_sub(now.as_nanos())
}

impl Tape {
    pub(super) fn observe_refusal(&self) {
        self.observe(Aspect::Replies, 1, &[]);
    }

    /// Has the lab act on an input, and takes its reply into the digests.
    pub(super) fn run(&self, lab: &mut Lab, input: Input<'_>) -> Result<Reply, ControlError> {
        self.set_running(true);
        let reply = match input {
            Input::Read(card, region, offset, into) => {
                let reply = lab.apply(Input::Read(card, region, offset, into));
                self.observe(Aspect::Replies, 0, into);
                reply
            }
            other => lab.apply(other),
        };
        if reply.is_err() {
            self.observe_refusal();
        }
        self.set_running(false);
        reply
    }
}
