//! What a journaled lab shares with its hosts' memory, gates and filters: the entry in hand.
//!
//! Each thing that the lab asks of them is a numbered question with a usual answer: the shadow's
//! bytes, success, or no. An entry notes only the other answers.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use device_model::DmaError;
use strum::{EnumCount, VariantArray};

use super::entry::{Bytes, Note, append, next_note};
use super::shadow::Shadow;

/// A kind of thing that a lab does, with a digest of its own.
#[derive(Clone, Copy, Debug, EnumCount, VariantArray, strum::Display)]
pub(crate) enum Aspect {
    #[strum(to_string = "the cards' accesses to their hosts' memory")]
    Memory,
    #[strum(to_string = "the packets")]
    Packets,
    #[strum(to_string = "the links' changes")]
    Links,
    #[strum(to_string = "the diagnoses")]
    Diagnoses,
    #[strum(to_string = "the lab's replies")]
    Replies,
}

pub(super) type Digests = [[u8; 4]; Aspect::COUNT];

/// Only the lab's thread uses it, so nobody ever waits.
#[derive(Default)]
pub(crate) struct Tape {
    state: Mutex<State>,
    /// Whether the lab is acting on an input. Others may look at memory between two inputs.
    is_running: AtomicBool,
    /// Whether a burst's source holds `state` while the destination is written.
    is_lending: AtomicBool,
    /// A digest of where that was.
    lent_to: AtomicU64,
}

#[derive(Default)]
pub(super) struct State {
    pub shadow: Shadow,
    pub notes: Notes,
    digests: [u64; Aspect::COUNT],
}

/// The entry that is being written or read.
#[derive(Default)]
pub(super) struct Notes {
    pub entry: Vec<u8>,
    asked: u64,
    /// In a replay: where the next answer lies, and the number of its question.
    next: Option<(usize, u64)>,
}

pub(super) fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub(super) fn digest_of(bytes: &[u8]) -> u64 {
    (bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes))
}

impl Tape {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes something that the lab has done into a digest.
    pub fn observe(&self, aspect: Aspect, word: u64, bytes: &[u8]) {
        self.lock().observe(aspect, [word, digest_of(bytes)]);
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    pub(super) fn set_running(&self, is_running: bool) {
        self.is_running.store(is_running, Relaxed);
    }

    pub(super) fn is_lending(&self) -> bool {
        self.is_lending.load(Relaxed)
    }

    /// Runs `take`, and gives a digest of where it wrote.
    #[inline]
    pub(super) fn lend(
        &self,
        take: impl FnOnce() -> Result<(), DmaError>,
    ) -> Result<u64, DmaError> {
        self.lent_to.store(0, Relaxed);
        self.is_lending.store(true, Relaxed);
        let outcome = take();
        self.is_lending.store(false, Relaxed);
        outcome.map(|()| self.lent_to.load(Relaxed))
    }

    /// What is written during [`Self::lend`] is what was lent, so its place says all.
    pub(super) fn observe_lent(&self, card: u32, at: u64, len: usize) {
        let words = [at, u64::from(card) << 32 | len as u64];
        self.lent_to.store(words.into_iter().fold(self.lent_to.load(Relaxed), mix), Relaxed);
    }

    /// Notes the answer of a gate or a filter, and passes it on.
    pub(super) fn put_choice(&self, is_yes: bool) -> bool {
        self.lock().notes.put(|number| is_yes.then_some(Note::Yes(number)));
        is_yes
    }

    pub(super) fn take_choice(&self) -> bool {
        matches!(self.lock().notes.take(), Some(Note::Yes(_)))
    }
}

impl State {
    #[inline]
    pub fn observe<const N: usize>(&mut self, aspect: Aspect, words: [u64; N]) {
        let digest = &mut self.digests[aspect as usize];
        *digest = words.into_iter().fold(*digest, mix);
    }

    /// Their upper halves, which are the better mixed.
    pub fn digests(&self) -> Digests {
        self.digests.map(|digest| digest.to_be_bytes().as_chunks().0[0])
    }
}

impl Notes {
    /// Begins to write an entry, or to read the answers that start at an offset of it.
    pub fn begin(&mut self, answers: Option<usize>) {
        (self.asked, self.next) = (0, answers.and_then(|at| self.answer_at(at)));
    }

    fn answer_at(&self, at: usize) -> Option<(usize, u64)> {
        match next_note(&self.entry[at..])?.0 {
            Note::Changed(number, _) | Note::Failed(number, _) | Note::Yes(number) => {
                Some((at, number))
            }
            Note::Digest(..) | Note::Unfinished => None,
        }
    }

    /// Whether the lab has left a recorded answer unasked for.
    pub fn has_answers_left(&self) -> bool {
        self.next.is_some()
    }

    #[inline]
    fn put<'a>(&mut self, answer: impl FnOnce(u64) -> Option<Note<'a>>) {
        if let Some(note) = answer(self.asked) {
            append(&mut self.entry, &note);
        }
        self.asked += 1;
    }

    #[inline]
    pub fn put_change(&mut self, bytes: Option<&[u8]>) {
        self.put(|number| Some(Note::Changed(number, Bytes(bytes?))));
    }

    #[inline]
    pub fn put_outcome(&mut self, failure: Option<DmaError>) {
        self.put(|number| Some(Note::Failed(number, failure?.into())));
    }

    #[inline]
    fn take(&mut self) -> Option<Note<'_>> {
        self.asked += 1;
        let (at, _) = self.next.filter(|&(_, number)| number == self.asked - 1)?;
        let (note, rest) = next_note(&self.entry[at..])?;
        self.next = self.answer_at(self.entry.len() - rest.len());
        Some(note)
    }

    /// An answer that does not fit is ignored: the lab has asked something else than was recorded,
    /// and the digests will show it.
    #[inline]
    pub fn take_change(&mut self, page: &mut [u8], place: &Range<usize>) {
        if let Some(Note::Changed(_, Bytes(bytes))) = self.take()
            && bytes.len() == place.len()
        {
            page[place.clone()].copy_from_slice(bytes);
        }
    }

    #[inline]
    pub fn take_outcome(&mut self) -> Result<(), DmaError> {
        match self.take() {
            Some(Note::Failed(_, failure)) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}
