//! The card's deadlines, in order. Each object has at most one entry.

use std::collections::BTreeSet;

use ib_protocol::Time;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// By table index. The QP knows which of its own deadlines this is.
    Qp(u32),
    /// The end of a CQ's moderation period.
    Moderation(u32),
    /// The end of link training, on a port that the driver has opened.
    Training(u8),
}

#[derive(Default)]
pub(crate) struct Timers {
    due: BTreeSet<(Time, Timer)>,
    next: Option<Time>,
}

impl Timers {
    /// Moves a timer from `*current` to `wanted`, either of which may be "never".
    pub fn set(&mut self, timer: Timer, current: &mut Option<Time>, wanted: Option<Time>) {
        if let Some(old) = std::mem::replace(current, wanted) {
            self.due.remove(&(old, timer));
        }
        self.due.extend(wanted.map(|at| (at, timer)));
        self.find_next();
    }

    #[inline]
    pub fn next(&self) -> Option<Time> {
        self.next
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next.filter(|&at| at <= now)?;
        let (_, timer) = self.due.pop_first()?;
        self.find_next();
        Some(timer)
    }

    fn find_next(&mut self) {
        self.next = self.due.first().map(|&(at, _)| at);
    }
}
