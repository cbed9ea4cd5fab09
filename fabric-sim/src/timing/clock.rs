//! The model's time, and the lab's.

use std::time::Duration;

use ib_protocol::Time;

/// A moment or a wait on the model's clock.
pub(crate) type Picos = u64;

pub(crate) const NANO: Picos = 1000;
pub(crate) const NEVER: Picos = Picos::MAX;

/// The model's clock stops here, after 104 days, so that no sum of two times overflows.
const LAST_NANO: u64 = 1 << 53;

/// The model runs the same at any slowdown. Only the lab's view of it is stretched.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// When the model's clock stood at zero.
    pub start: Time,
    pub slowdown: u64,
}

impl Clock {
    /// The last of the model's nanoseconds that has ended by `now`.
    #[inline]
    pub fn nanos(self, now: Time) -> u64 {
        (now.as_nanos().saturating_sub(self.start.as_nanos()) / self.slowdown).min(LAST_NANO)
    }

    /// When one of the model's nanoseconds ends, if it ever does.
    #[inline]
    pub fn deadline(self, nanos: u64) -> Option<Time> {
        let lab = nanos.checked_mul(self.slowdown)?.checked_add(self.start.as_nanos())?;
        (nanos <= LAST_NANO).then_some(Time::from_nanos(lab))
    }

    #[inline]
    pub fn time(self, at: Picos) -> Time {
        self.deadline(at.div_ceil(NANO)).unwrap_or(Time::from_nanos(u64::MAX))
    }

    /// A wait on the lab's clock, on the model's.
    pub fn picos(self, wait: Duration) -> Picos {
        let picos = wait.as_nanos() * u128::from(NANO) / u128::from(self.slowdown);
        picos.try_into().unwrap_or(NEVER).min(LAST_NANO * NANO)
    }
}
