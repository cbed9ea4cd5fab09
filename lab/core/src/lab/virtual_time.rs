//! Running a lab on virtual time: the clock jumps over every wait.

use std::time::Duration;

use ib_protocol::Time;

use super::Lab;

/// What one packet from each busy card takes. It is not zero, so that timers fire, and deadlines
/// come, under traffic that never ends.
const ROUND: Duration = Duration::from_nanos(100);
/// On timed links, work takes no time of its own. But MADs that never end must not stop the clock, so
/// after this many rounds with no rest, each takes a [`ROUND`] too.
const MAX_TIMELESS_ROUNDS: u32 = 256;
const TIMED_STEPS: usize = 64;

impl Lab {
    /// Runs until only timers are left. It returns only if the traffic ends.
    pub fn run_until_idle(&mut self) {
        loop {
            let limit = match self.is_busy() || self.has_due_timer() {
                true => Some(Time::from_nanos(u64::MAX)),
                false => self.carries_packets().then(|| self.next_deadline()).flatten(),
            };
            let Some(limit) = limit else { return };
            self.run_round(limit);
        }
    }

    /// Takes at most so many rounds towards `time`, and says whether all up to then is done. It is for
    /// timed links on the wall clock: each timer fires in its turn, however late the host is.
    pub fn catch_up(&mut self, time: Time, rounds: usize) -> bool {
        let is_done = |lab: &Self| {
            lab.is_frozen() || (lab.now() >= time && !lab.is_busy() && !lab.has_due_timer())
        };
        for _ in 0..rounds {
            if is_done(self) {
                return true;
            }
            self.run_round(time);
        }
        is_done(self)
    }

    /// Runs until the clock has gone on by `duration`.
    pub fn run_for(&mut self, duration: Duration) {
        let _ = self.run_until(|_| false, self.now() + duration);
    }

    /// Runs until `done` holds or the clock reaches `deadline`, and says whether it held.
    ///
    /// `done` is asked first, and again after every round of packets and every timer.
    #[must_use]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool, deadline: Time) -> bool {
        while !done(self) {
            if self.now() >= deadline {
                return false;
            }
            self.run_round(deadline);
        }
        true
    }

    /// Runs one round, up to `limit` at most. The clock does not jump while a driver has work.
    pub fn advance(&mut self, mut limit: Time) {
        if self.has_interrupted_card() {
            limit = limit.min(self.now() + Duration::from_nanos(1));
        }
        if self.now() < limit {
            self.run_round(limit);
        }
    }

    fn run_round(&mut self, limit: Time) {
        let next = if self.is_timed() && !self.is_frozen() {
            self.run_timed_round(limit)
        } else if self.is_busy() {
            // Single steps make no bursts, so a capture changes nothing.
            (0..self.scheduler.busy.len().max(1)).for_each(|_| self.step(1));
            self.now() + ROUND
        } else {
            self.next_deadline().unwrap_or(limit).max(self.now() + Duration::from_nanos(1))
        };
        self.set_time(next.min(limit));
        // What has arrived on timed links comes first, and may stop a timer.
        if self.is_timed() && self.is_busy() {
            self.step(TIMED_STEPS);
        }
        if self.has_due_timer() {
            self.handle_timeout();
        }
    }

    /// Returns the time that the clock is to show.
    fn run_timed_round(&mut self, limit: Time) -> Time {
        let (now, is_busy) = (self.now(), self.is_busy() || self.has_due_timer());
        let Some(timed) = &mut self.timed else { return now };
        timed.busy_rounds = if is_busy { timed.busy_rounds.saturating_add(1) } else { 0 };
        match timed.busy_rounds {
            0 => {}
            1..MAX_TIMELESS_ROUNDS => return now,
            _ => return now + ROUND,
        }
        let limit = self.own_deadline().map_or(limit, |deadline| deadline.min(limit));
        // It does only what setting the clock would, so a recording needs no entry for it.
        self.cx.cluster.fabric.run_ahead(limit).max(now + Duration::from_nanos(1))
    }

    fn has_due_timer(&self) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline <= self.now())
    }
}
