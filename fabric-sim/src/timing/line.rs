//! The sending half of a port, with its cable.

use super::clock::{NANO, Picos};

const PICOS_PER_METRE: Picos = 5 * NANO;

/// A rate, as the time of a byte. The default takes no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pace {
    /// In 1/1024 ps.
    byte: u64,
}

impl Pace {
    /// Zero is no limit.
    pub fn of_mbps(mbps: u32) -> Self {
        Self { byte: (8_000_000_u64 << 10).checked_div(mbps.into()).unwrap_or(0) }
    }

    #[inline(always)]
    pub fn time(self, bytes: u64) -> Picos {
        (bytes * self.byte) >> 10
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Line {
    pub pace: Pace,
    /// From one end of the cable to the other.
    pub delay: Picos,
    /// When the packet that it is sending has left.
    pub free_at: Picos,
    /// Whether an event will have it look for the next. A line with nothing to send needs none.
    pub will_wake: bool,
}

impl Line {
    pub fn set_length(&mut self, metres: u32) {
        self.delay = Picos::from(metres) * PICOS_PER_METRE;
    }
}
