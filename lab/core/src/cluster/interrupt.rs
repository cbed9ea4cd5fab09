//! A card's interrupts, kept until its host takes them.

use std::collections::VecDeque;

/// What a card tells its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interrupt {
    /// This MSI-X vector fired.
    Msix(u16),
    /// The INTx line went to this level.
    Intx(bool),
}

impl std::fmt::Display for Interrupt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Msix(vector) => write!(f, "MSI-X vector {vector}"),
            Self::Intx(_) => f.write_str("INTx"),
        }
    }
}

/// Bounded even if nobody takes them: as in an interrupt controller, a vector that fires twice is
/// pending once, and INTx keeps only its latest level.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    vectors: VecDeque<u16>,
    intx: Option<bool>,
    /// For a host that takes each at once, and is to see one that comes twice.
    pub keeps_repeats: bool,
}

impl Pending {
    pub fn push(&mut self, interrupt: Interrupt) {
        match interrupt {
            Interrupt::Msix(vector) if !self.keeps_repeats && self.vectors.contains(&vector) => {}
            Interrupt::Msix(vector) => self.vectors.push_back(vector),
            Interrupt::Intx(level) => self.intx = Some(level),
        }
    }

    pub fn pop(&mut self) -> Option<Interrupt> {
        self.intx
            .take()
            .map(Interrupt::Intx)
            .or_else(|| self.vectors.pop_front().map(Interrupt::Msix))
    }

    pub fn forget_vectors(&mut self) {
        self.vectors.clear();
    }
}
