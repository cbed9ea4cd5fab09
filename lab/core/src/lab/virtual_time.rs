//! Running a lab on virtual time: the clock jumps over every wait.

use std::time::Duration;

use ib_protocol::Time;

use super::Lab;

/// What one packet from each busy card takes. It is not zero, so that timers fire, and deadlines
/// come, under traffic that never ends.
const ROUND: Duration = Duration::from_nanos(100);

impl Lab {
    /// Runs until only timers are left. It returns only if the traffic ends.
    pub fn run_until_idle(&mut self) {
        while self.is_busy() || self.has_due_timer() {
            self.run_round(Time::from_nanos(u64::MAX));
        }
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
        let next = if self.is_busy() {
            // Single steps make no bursts, so a capture changes nothing.
            (0..self.scheduler.busy.len().max(1)).for_each(|_| self.step(1));
            self.now() + ROUND
        } else {
            self.next_deadline().unwrap_or(limit).max(self.now() + Duration::from_nanos(1))
        };
        self.set_time(next.min(limit));
        if self.has_due_timer() {
            self.handle_timeout();
        }
    }

    fn has_due_timer(&self) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline <= self.now())
    }
}
