//! A host's memory as a recording sees it, and as a replay stands in for it.
//!
//! The two must ask the same questions in the same order, and treat their shadows alike. The card
//! only ever gets bytes that the journal has too, however the guest changes them meanwhile.

use std::sync::Arc;

use device_model::{BusAddr, Dma, DmaError, Taker};

use super::shadow::pieces;
use super::tape::{Aspect, State, Tape, digest_of};

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
    Lend,
}

impl State {
    #[inline]
    fn observe_access(&mut self, access: Access, card: u32, at: u64, detail: u64) {
        self.observe(Aspect::Memory, [(access as u64) << 32 | u64::from(card), at, detail]);
    }

    /// The card may read its own writes again, and the commands of a stopped replay may too.
    fn keep_written(&mut self, card: u32, at: BusAddr, from: &[u8], marks_seen: bool) {
        for piece in pieces(at.0, from.len()) {
            let page = self.shadow.page(card, piece.address);
            if marks_seen {
                page.mark_seen(&piece.in_page);
            }
            page.bytes[piece.in_page].copy_from_slice(&from[piece.in_access]);
        }
    }
}

/// Makes `kept` equal to `found`, and says whether it had to.
#[inline]
fn update(kept: &mut [u8], found: &[u8]) -> bool {
    let differs = kept != found;
    if differs {
        kept.copy_from_slice(found);
    }
    differs
}

pub(super) struct Recorded {
    pub tape: Arc<Tape>,
    pub card: u32,
    pub host: Box<dyn Dma>,
}

impl Recorded {
    #[inline]
    fn write_with(
        &mut self,
        (at, from): (BusAddr, &[u8]),
        write: impl FnOnce(&mut dyn Dma) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        let outcome = write(&mut *self.host);
        if self.tape.is_lending() {
            self.tape.observe_lent(self.card, at.0, from.len());
        } else if self.tape.is_running() {
            let mut state = self.tape.lock();
            state.observe_access(Access::Write, self.card, at.0, digest_of(from));
            state.notes.put_outcome(outcome.err());
            outcome?;
            state.keep_written(self.card, at, from, false);
        }
        outcome
    }
}

impl Dma for Recorded {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        let outcome = self.host.read(at, into);
        if !self.tape.is_running() {
            return outcome;
        }
        let state = &mut *self.tape.lock();
        state.observe_access(Access::Read, self.card, at.0, into.len() as u64);
        state.notes.put_outcome(outcome.err());
        outcome.inspect_err(|_| into.fill(0))?;
        for piece in pieces(at.0, into.len()) {
            let kept = &mut state.shadow.page(self.card, piece.address).bytes[piece.in_page];
            let has_changed = update(kept, &into[piece.in_access]);
            state.notes.put_change(has_changed.then_some(kept));
        }
        Ok(())
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.write_with((at, from), |host| host.write(at, from))
    }

    fn write_entry(&mut self, at: BusAddr, entry: &[u8]) -> Result<(), DmaError> {
        self.write_with((at, entry), |host| host.write_entry(at, entry))
    }

    /// It lends the shadow, a page at a time, while the comparison has left that in the cache.
    fn lend(&self, at: BusAddr, len: usize, take: &mut Taker<'_>) -> Result<(), DmaError> {
        if !self.tape.is_running() {
            return self.host.lend(at, len, take);
        }
        let state = &mut *self.tape.lock();
        state.observe_access(Access::Lend, self.card, at.0, len as u64);
        for piece in pieces(at.0, len) {
            let kept = &mut state.shadow.page(self.card, piece.address).bytes[piece.in_page];
            let (mut done, mut has_changed) = (0, false);
            let outcome = self.host.lend(BusAddr(piece.address), kept.len(), &mut |found| {
                has_changed |= update(&mut kept[done..][..found.len()], found);
                done += found.len();
                Ok(())
            });
            state.notes.put_change(has_changed.then_some(&*kept));
            let outcome = outcome.and_then(|()| self.tape.lend(|| take(kept)));
            state.notes.put_outcome(outcome.err());
            state.observe(Aspect::Memory, [outcome?]);
        }
        Ok(())
    }
}

pub(super) struct Replayed {
    pub tape: Arc<Tape>,
    pub card: u32,
}

impl Dma for Replayed {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        let state = &mut *self.tape.lock();
        if !self.tape.is_running() {
            return pieces(at.0, into.len()).try_for_each(|piece| {
                let seen = state.shadow.peek(self.card, &piece).ok_or(DmaError::NotShared)?;
                into[piece.in_access].copy_from_slice(seen);
                Ok(())
            });
        }
        state.observe_access(Access::Read, self.card, at.0, into.len() as u64);
        state.notes.take_outcome().inspect_err(|_| into.fill(0))?;
        for piece in pieces(at.0, into.len()) {
            let page = state.shadow.page(self.card, piece.address);
            state.notes.take_change(&mut page.bytes, &piece.in_page);
            page.mark_seen(&piece.in_page);
            into[piece.in_access].copy_from_slice(&page.bytes[piece.in_page]);
        }
        Ok(())
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        if self.tape.is_lending() {
            self.tape.observe_lent(self.card, at.0, from.len());
            return Ok(());
        } else if !self.tape.is_running() {
            return Err(DmaError::ReadOnly);
        }
        let mut state = self.tape.lock();
        state.observe_access(Access::Write, self.card, at.0, digest_of(from));
        state.notes.take_outcome()?;
        state.keep_written(self.card, at, from, true);
        Ok(())
    }

    fn write_entry(&mut self, at: BusAddr, entry: &[u8]) -> Result<(), DmaError> {
        self.write(at, entry)
    }

    fn lend(&self, at: BusAddr, len: usize, take: &mut Taker<'_>) -> Result<(), DmaError> {
        if !self.tape.is_running() {
            return Err(DmaError::NotShared);
        }
        let state = &mut *self.tape.lock();
        state.observe_access(Access::Lend, self.card, at.0, len as u64);
        for piece in pieces(at.0, len) {
            let page = state.shadow.page(self.card, piece.address);
            state.notes.take_change(&mut page.bytes, &piece.in_page);
            state.notes.take_outcome()?;
            let places = self.tape.lend(|| take(&page.bytes[piece.in_page]))?;
            state.observe(Aspect::Memory, [places]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// A guest that changes its memory during each access, and unmaps it now and then.
    struct Restless(RefCell<ChaCha8Rng>);

    impl Restless {
        fn outcome(&self) -> Result<(), DmaError> {
            let errors = [DmaError::Unmapped, DmaError::ReadOnly, DmaError::NotShared];
            errors.get(self.0.borrow_mut().random_range(0..30)).map_or(Ok(()), |&error| Err(error))
        }
    }

    impl Dma for Restless {
        fn read(&self, _: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
            into.fill(self.0.borrow_mut().random_range(0..2));
            self.outcome()
        }

        fn write(&mut self, _: BusAddr, _: &[u8]) -> Result<(), DmaError> {
            self.outcome()
        }
    }

    /// What a card gets from reads, writes and bursts, some across the end of the address space.
    fn accesses(tape: &Tape, mut a: impl Dma, mut b: impl Dma) -> Vec<Result<Vec<u8>, DmaError>> {
        tape.set_running(true);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let access = |_| {
            let at = BusAddr(rng.random_range(0..30_000_u64).wrapping_sub(10_000));
            let mut bytes = vec![1; [0, 8, 64, 9000][rng.random_range(0..4)]];
            match rng.random_range(0..4) {
                0 => a.read(at, &mut bytes),
                1 => b.read(at, &mut bytes),
                2 => a.write_entry(at, &bytes),
                _ => a.lend(at, bytes.len(), &mut |piece| {
                    bytes.extend(piece);
                    b.write(at, piece)
                }),
            }
            .map(|()| bytes)
        };
        (0..2000).map(access).collect()
    }

    #[test]
    fn a_replay_gets_what_the_card_got_from_memory_that_changes_and_fails() {
        let [first, second] = [(); 2].map(|()| Arc::new(Tape::default()));
        let [a, b] = [0, 1].map(|card| {
            let host = Box::new(Restless(ChaCha8Rng::seed_from_u64(card.into()).into()));
            Recorded { tape: first.clone(), card, host }
        });
        let recorded = accesses(&first, a, b);
        assert!((100..1000).contains(&recorded.iter().filter(|it| it.is_err()).count()));

        // The questions, the shadow and the digests are part of the stored format.
        let notes = digest_of(&first.lock().notes.entry);
        let memory = u32::from_be_bytes(first.lock().digests()[Aspect::Memory as usize]);
        assert_eq!((notes, memory), (8_645_775_657_008_532, 152_020_458));

        second.lock().notes.entry = first.lock().notes.entry.clone();
        second.lock().notes.begin(Some(0));
        let [a, b] = [0, 1].map(|card| Replayed { tape: second.clone(), card });
        assert!(accesses(&second, a, b) == recorded);
        assert_eq!(second.lock().digests(), first.lock().digests());
        assert!(!second.lock().notes.has_answers_left());
    }
}
