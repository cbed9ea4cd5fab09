//! Giving a new lab the inputs of a recording, and checking that it does what was recorded.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ib_protocol::diagnosis::{Code, Object};
use ib_protocol::mad::Mad;
use ib_protocol::text::printable;
use ib_protocol::{Diagnosis, Packet, Qpn, Time};
use strum::VariantArray;

use super::Journal;
use super::entry::{Bytes, MAX_STEPS, Port, Stored};
use super::file::{Ending, ReadError, Reader, shown};
use super::memory::Replayed;
use super::tape::{Aspect, Digests, Tape};
use crate::control::Checks;
use crate::fault::{FaultId, PacketFilter};
use crate::lab::Tap;
use crate::{CardId, GuestId, Input, Lab, LabError, LinkLayer, NodeId, PortId, Topic};

/// The log and the events keep copies of a message, so a longer one is cut.
const MAX_MESSAGE: usize = 4096;

/// A running lab sets its clock after each run of its links, so it never needs more than two.
const MAX_LINK_RUNS: usize = 256;

type Packets = mpsc::Receiver<(Time, LinkLayer, Vec<u8>)>;

/// Why a replay cannot go on.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReplayError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("its lab cannot be built: {}", shown(.0))]
    Lab(#[from] LabError),
    /// The lab has done something else than the recorded one.
    #[error(
        "the replay diverges from the recording at {time}, in input {input} ({about}): {aspects} \
         differ. It was recorded by hcasim {recorded_by}; replay it with the same build"
    )]
    Diverged { input: u64, time: Time, about: String, aspects: String, recorded_by: String },
}

/// A recorded lab that is running again.
pub struct Replay {
    lab: Lab,
    tape: Arc<Tape>,
    reader: Reader,
    codes: Vec<Code>,
    digests: Digests,
    entry: Vec<u8>,
    /// An input's packets wait here until it is known to have gone as recorded.
    tap: Option<(Packets, Tap)>,
}

impl Replay {
    /// Builds the lab, which keeps these kinds of event whatever the recorded one kept. `codes` are
    /// those of the diagnoses that front ends make.
    pub fn new(
        reader: Reader,
        topics: &[Topic],
        codes: impl IntoIterator<Item = Code>,
    ) -> Result<Self, ReplayError> {
        let (mut lab, tape) = Lab::taped(&reader.header().lab)?;
        lab.cx.events.choose(topics);
        lab.cx.events.is_pinned = true;
        let (codes, digests, entry) = (codes.into_iter().collect(), Digests::default(), Vec::new());
        Ok(Self { lab, tape, reader, codes, digests, entry, tap: None })
    }

    /// As [`Lab::set_tap`]. It also sees the packets that went in bursts.
    pub fn set_tap(&mut self, tap: impl FnMut(Time, LinkLayer, &[u8]) + Send + 'static) {
        let (sender, receiver) = mpsc::channel();
        self.lab.set_tap(move |now, layer, packet| _ = sender.send((now, layer, packet.to_vec())));
        self.tap = Some((receiver, Box::new(tap)));
    }

    /// Has the lab take no step after the event with this sequence number. The input in which that
    /// happens cannot be checked, so check it first, in another replay.
    pub fn stop_at(&mut self, sequence: u64) {
        self.lab.cx.events.last = Some(sequence);
    }

    /// Whether it has come to [that event](Self::stop_at). It cannot go on then.
    pub fn has_stopped(&self) -> bool {
        self.lab.cx.events.has_ended()
    }

    /// The recording.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The lab, to look at and to poll. Any change to it makes the replay diverge.
    pub fn lab(&mut self) -> &mut Lab {
        &mut self.lab
    }

    /// The lab, [frozen](Lab::is_frozen) as it is now.
    pub fn into_lab(mut self) -> Lab {
        self.tape.set_running(false);
        self.lab.journal = Some(Box::new(Journal::Frozen));
        self.lab.checks = Checks::frozen();
        self.lab
    }

    /// Replays one input, or else says why there is none.
    pub fn advance(&mut self) -> Result<Option<Ending>, ReplayError> {
        let mut bytes = std::mem::take(&mut self.entry);
        let ending = match self.reader.read(&mut bytes)? {
            None => self.replay(&bytes)?,
            ending => ending,
        };
        self.entry = bytes;
        if ending.is_some() || self.has_stopped() {
            // No more names will come for the diagnoses that wait for one.
            self.lab.log.release(Time::from_nanos(u64::MAX));
        }
        Ok(ending)
    }

    fn replay(&mut self, bytes: &[u8]) -> Result<Option<Ending>, ReplayError> {
        let entry = self.reader.parse(bytes, &mut self.digests)?;
        {
            let notes = &mut self.tape.lock().notes;
            bytes[entry.notes..].clone_into(&mut notes.entry);
            notes.begin(Some(0));
        }
        self.apply(&entry.stored).map_err(|cause| self.reader.damage(cause))?;
        // Nobody takes them, and a lab keeps only so many.
        self.lab.mads.clear();
        self.lab.frames.clear();
        if entry.is_unfinished {
            return Ok(Some(Ending::Panicked));
        } else if !self.has_stopped() {
            self.check(&entry.stored)?;
        }
        if let Some((packets, tap)) = &mut self.tap {
            packets.try_iter().for_each(|(now, layer, packet)| tap(now, layer, &packet));
        }
        Ok(None)
    }

    fn check(&self, stored: &Stored<'_>) -> Result<(), ReplayError> {
        let state = self.tape.lock();
        let digests = state.digests();
        if digests == self.digests && !state.notes.has_answers_left() {
            return Ok(());
        }
        let differs =
            |aspect: &&Aspect| digests[**aspect as usize] != self.digests[**aspect as usize];
        let mut aspects: Vec<_> =
            Aspect::VARIANTS.iter().filter(differs).map(ToString::to_string).collect();
        if aspects.is_empty() {
            aspects.push("the lab's questions to link gates or packet filters".to_owned());
        }
        let mut about = shown(stored);
        if let Stored::Read(card, ..) | Stored::Write(card, ..) | Stored::Reset(card) = *stored {
            about += &format!(" of {}", self.lab.name(CardId(card)));
        }
        Err(ReplayError::Diverged {
            input: self.reader.inputs(),
            time: self.lab.now(),
            about,
            aspects: aspects.join(" and "),
            recorded_by: self.reader.header().hcasim.clone(),
        })
    }

    /// Does what setting the clock would do to timed links, but within a bound.
    fn run_links(&mut self, until: Time) -> Result<(), String> {
        let fabric = &mut self.lab.cx.cluster.fabric;
        if fabric.timing().is_none() || (0..MAX_LINK_RUNS).any(|_| fabric.run_ahead(until) >= until)
        {
            return Ok(());
        }
        Err("one step of the clock holds more traffic than a lab runs at once".into())
    }

    /// The error says why no lab can take the input.
    fn apply(&mut self, stored: &Stored<'_>) -> Result<(), String> {
        if let Stored::Advance(nanos) = *stored {
            self.run_links(self.lab.now() + Duration::from_nanos(nanos))?;
        }
        let (cards, nodes) = (self.lab.slots.len(), self.lab.topology().nodes().len());
        let card = |index: u32| match CardId(index) {
            card if card.index() < cards => Ok(card),
            _ => Err(format!("the lab has no card number {index}")),
        };
        let port = |port: Port| match PortId::from(port) {
            port if port.node.index() < nodes => Ok(port),
            port => Err(format!("the lab has no node number {}", port.node.0)),
        };
        let mad_of =
            |Bytes(bytes): Bytes<'_>| bytes.try_into().map(Mad).or(Err("a MAD has 256 bytes"));
        let tape = || Arc::clone(&self.tape);
        let (mut buffer, packet, mad, injection);
        let input = match *stored {
            Stored::Advance(nanos) => Input::SetTime(self.lab.now() + Duration::from_nanos(nanos)),
            Stored::Step { budget, .. } if budget > MAX_STEPS => {
                return Err(format!("a turn has at most {MAX_STEPS} steps"));
            }
            Stored::Step { budget, allows_bursts } => {
                self.lab.recorded_bursts = Some(allows_bursts);
                Input::Step(budget.into())
            }
            Stored::Timeout => Input::Timeout,
            Stored::Read(index, region, offset, len) => {
                buffer = vec![0; len.into()];
                Input::Read(card(index)?, region, offset, &mut buffer)
            }
            Stored::Write(index, region, offset, Bytes(from)) => {
                Input::Write(card(index)?, region, offset, from)
            }
            Stored::Reset(index) => Input::Reset(card(index)?),
            Stored::Memory(index) => {
                Input::Memory(card(index)?, Box::new(Replayed { tape: tape(), card: index }))
            }
            Stored::Mapped(index) => Input::Mapped(card(index)?),
            Stored::DelegateMsixMasking(index) => Input::DelegateMsixMasking(card(index)?),
            Stored::PreferDoorbells(index) => Input::PreferDoorbells(card(index)?),
            Stored::GateLinks(index) => {
                let tape = tape();
                Input::GateLinks(card(index)?, Box::new(move |_, _| tape.take_choice()))
            }
            Stored::Packet(index, port, Bytes(bytes)) => {
                packet = Packet::from_wire(bytes).map_err(|error| error.to_string())?;
                Input::Packet(card(index)?, port, &packet)
            }
            Stored::Frame(node, Bytes(bytes)) => Input::Frame(NodeId(node), bytes),
            Stored::Mad(at, bytes, to) => {
                mad = mad_of(bytes)?;
                Input::Mad(port(at)?, &mad, to.into())
            }
            Stored::Listen(at, listens) => Input::Listen(port(at)?, listens),
            Stored::Decline(at, bytes, from) => {
                mad = mad_of(bytes)?;
                Input::Decline(port(at)?, &mad, from.into())
            }
            Stored::IsSm(at, is_sm) => Input::IsSm(port(at)?, is_sm),
            Stored::Control(json) => {
                Input::Control(serde_json::from_str(json).map_err(|error| error.to_string())?)
            }
            Stored::Inject { json, has_filter } => {
                let Ok(parsed) = serde_json::from_str(json) else {
                    // Its fields are public, so the recorded lab may have refused it for the same cause.
                    self.tape.observe_refusal();
                    return Ok(());
                };
                injection = parsed;
                let filter =
                    |tape: Arc<Tape>| -> PacketFilter { Box::new(move |_| tape.take_choice()) };
                Input::Inject(&injection, has_filter.then(tape).map(filter))
            }
            Stored::Clear(id) => Input::Clear(FaultId(id)),
            Stored::Record => Input::Record(&[]),
            Stored::Diagnose { card: index, code, objects, message } => {
                let known = self.codes.iter().find(|known| known.name == code);
                let known = known.ok_or_else(|| format!("there is no diagnosis `{code}`"))?;
                let message = &message[..message.floor_char_boundary(MAX_MESSAGE)];
                let mut diagnosis = Diagnosis::new(*known, printable(message));
                diagnosis.objects.extend(objects.into_iter().flatten().map(Object::from));
                Input::Diagnose(index.map(card).transpose()?, diagnosis)
            }
            Stored::InGuest(index, guest) => Input::InGuest(card(index)?, GuestId(guest)),
            Stored::TellsOwners(index, tells) => Input::TellsOwners(card(index)?, tells),
            Stored::Owner(index, qpn, owner) => Input::Owner(card(index)?, Qpn(qpn), owner),
        };
        let _ = self.tape.run(&mut self.lab, input);
        Ok(())
    }
}
