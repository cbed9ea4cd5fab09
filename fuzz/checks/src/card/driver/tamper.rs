//! Spoils what a card reads from its host, which makes any correct verb a faulty one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lab::{BusAddr, Dma, DmaError};

use crate::choices::{Choices, Edit};

#[derive(Clone, Copy)]
enum Harm {
    /// One read sees other bytes than memory holds, as when the driver changes them meanwhile.
    Glimpse([Edit; 2]),
    /// Memory itself is changed.
    Scribble(Edit),
    /// Nothing is mapped there, for so many accesses.
    Unmapped(u8),
}

struct Shared {
    ram: Box<dyn Dma>,
    harm: Option<Harm>,
    /// How many accesses are left alone first.
    spared: u16,
}

/// Clones share the RAM and the planned harm.
#[derive(Clone)]
pub(super) struct Tamper(Arc<Mutex<Shared>>);

impl Tamper {
    pub fn new(ram: Box<dyn Dma>) -> Self {
        Self(Arc::new(Mutex::new(Shared { ram, harm: None, spared: 0 })))
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Plans harm to one of the next accesses.
    pub fn arm(&self, choose: &mut Choices) {
        let spared = u16::from(choose.any::<u8>()) >> choose.pick(&[7, 6, 5, 5, 4, 3, 2, 0]);
        let harm = match choose.below(8) {
            0..=2 => Harm::Glimpse([choose.edit(), choose.edit()]),
            3..=6 => Harm::Scribble(choose.edit()),
            _ => Harm::Unmapped(choose.below(4)),
        };
        let mut shared = self.shared();
        (shared.harm, shared.spared) = (Some(harm), spared);
    }

    pub fn disarm(&self) {
        self.shared().harm = None;
    }
}

impl Shared {
    fn next_harm(&mut self, is_read: bool) -> Option<Harm> {
        match self.harm.as_mut()? {
            Harm::Glimpse(_) | Harm::Scribble(_) if !is_read => None,
            _ if self.spared > 0 => {
                self.spared -= 1;
                None
            }
            Harm::Unmapped(more @ 1..) => {
                *more -= 1;
                self.harm
            }
            _ => self.harm.take(),
        }
    }
}

impl Dma for Tamper {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        let mut shared = self.shared();
        shared.ram.read(at, into)?;
        match shared.next_harm(true) {
            None => {}
            Some(Harm::Unmapped(_)) => return Err(DmaError::Unmapped),
            Some(Harm::Glimpse(edits)) => edits.into_iter().for_each(|edit| edit.apply(into)),
            Some(Harm::Scribble(edit)) => {
                edit.apply(into);
                shared.ram.write(at, into)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        let mut shared = self.shared();
        match shared.next_harm(false) {
            Some(_) => Err(DmaError::Unmapped),
            None => shared.ram.write(at, from),
        }
    }
}
