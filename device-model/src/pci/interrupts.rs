//! MSI-X, with its table and pending bits, and the INTA line.

use super::ConfigSpace;
use crate::output::{Outbox, Output};

const ENTRY_DWORDS: usize = 4;
const CONTROL: usize = 3;
const MASKED: u32 = 1;

#[derive(Clone, Copy)]
struct Vector {
    entry: [u32; ENTRY_DWORDS],
    pending: bool,
}

pub(crate) struct Interrupts {
    vectors: Vec<Vector>,
    /// The front end keeps the table, so nothing is masked here.
    pub masking_delegated: bool,
    msix_enabled: bool,
    all_masked: bool,
    intx_disabled: bool,
    intx_asserted: bool,
    line_high: bool,
}

impl Interrupts {
    pub fn new(vectors: u16) -> Self {
        Self {
            vectors: vec![Vector { entry: [0, 0, 0, MASKED], pending: false }; vectors.into()],
            masking_delegated: false,
            msix_enabled: false,
            all_masked: false,
            intx_disabled: false,
            intx_asserted: false,
            line_high: false,
        }
    }

    pub fn intx_asserted(&self) -> bool {
        self.intx_asserted
    }

    /// Follows a write to configuration space.
    pub fn configure(&mut self, config: &ConfigSpace, outbox: &mut Outbox) {
        self.msix_enabled = config.msix_enabled();
        self.all_masked = config.msix_masked();
        self.intx_disabled = config.intx_disabled();
        self.drive_line(outbox);
        (0..self.vectors.len()).for_each(|index| self.release(index, outbox));
    }

    pub fn raise(&mut self, vector: u16, outbox: &mut Outbox) {
        if !self.msix_enabled {
            self.intx_asserted = true;
            self.drive_line(outbox);
        } else if let Some(entry) = self.vectors.get_mut(usize::from(vector)) {
            entry.pending = true;
            self.release(vector.into(), outbox);
        }
    }

    pub fn clear_intx(&mut self, outbox: &mut Outbox) {
        self.intx_asserted = false;
        self.drive_line(outbox);
    }

    fn drive_line(&mut self, outbox: &mut Outbox) {
        let high = self.intx_asserted && !self.intx_disabled && !self.msix_enabled;
        if std::mem::replace(&mut self.line_high, high) != high {
            outbox.push(Output::Intx(high));
        }
    }

    /// Sends a vector's message if it is pending and nothing masks it.
    fn release(&mut self, index: usize, outbox: &mut Outbox) {
        let vector = &mut self.vectors[index];
        let masked = self.all_masked || vector.entry[CONTROL] & MASKED != 0;
        if vector.pending
            && self.msix_enabled
            && (self.masking_delegated || !masked)
            && let Ok(number) = u16::try_from(index)
        {
            vector.pending = false;
            outbox.push(Output::Msix(number));
        }
    }

    pub fn message(&self, vector: u16) -> Option<(u64, u32)> {
        let [low, high, data, _] = self.vectors.get(usize::from(vector))?.entry;
        Some((u64::from(high) << 32 | u64::from(low), data))
    }

    pub fn read_table(&self, dword: usize) -> u32 {
        self.vectors
            .get(dword / ENTRY_DWORDS)
            .map_or(0, |vector| vector.entry[dword % ENTRY_DWORDS])
    }

    pub fn write_table(&mut self, dword: usize, value: u32, outbox: &mut Outbox) {
        if let Some(vector) = self.vectors.get_mut(dword / ENTRY_DWORDS) {
            vector.entry[dword % ENTRY_DWORDS] = value;
            self.release(dword / ENTRY_DWORDS, outbox);
        }
    }

    pub fn read_pending(&self, dword: usize) -> u32 {
        let vectors = self.vectors.iter().skip(dword * 32).take(32);
        vectors.enumerate().map(|(bit, vector)| u32::from(vector.pending) << bit).sum()
    }
}
