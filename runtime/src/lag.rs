//! Timed links on the wall clock. The lab's clock goes from event to event, and never passes the wall
//! clock. Time that the host cannot make up at once is lost, so no burst follows and no timer fires
//! before the answer that would stop it.

use std::time::Duration;

use ib_protocol::{Diagnosis, Time};

use crate::codes;

/// The lab makes up for a delay of this length, such as another process's turn on the processor.
const MAX_BEHIND: Duration = Duration::from_millis(10);
/// A loss of `NOTICEABLE` within `PERIOD` is reported, once for each period.
const PERIOD: Duration = Duration::from_secs(1);
const NOTICEABLE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Lag {
    total: Duration,
    /// When the period began, on the wall clock.
    since: Time,
    in_period: Duration,
}

impl Lag {
    /// What the lab's clock is to show.
    pub fn target(&self, wall: Time) -> Time {
        Time::ZERO + (wall - Time::ZERO).saturating_sub(self.total)
    }

    /// The lab has only come to `reached`. Returns the time that is lost.
    pub fn give_up(&mut self, wall: Time, reached: Time) -> Duration {
        let lost = (self.target(wall) - reached).saturating_sub(MAX_BEHIND);
        self.total += lost;
        lost
    }

    /// Counts time that was lost under traffic.
    pub fn report(&mut self, wall: Time, lost: Duration, slowdown: u32) -> Option<Diagnosis> {
        if wall - self.since >= PERIOD {
            (self.since, self.in_period) = (wall, Duration::ZERO);
        }
        let before = self.in_period;
        self.in_period += lost;
        (before < NOTICEABLE && self.in_period >= NOTICEABLE).then(|| {
            let message = format!(
                "the host cannot keep up with timed links at a slowdown of {slowdown}: the lab's clock is now {:.2} s behind, and guests measure lower rates than the links have; give a greater `--slowdown`",
                self.total.as_secs_f64()
            );
            Diagnosis::new(codes::HOST_TOO_SLOW, message)
        })
    }
}

#[test]
fn a_short_delay_is_made_up_and_a_long_one_is_lost_and_reported_once() {
    let (mut lag, ms) = (Lag::default(), Duration::from_millis);
    let at = |millis| Time::ZERO + ms(millis);
    assert_eq!(lag.give_up(at(2009), at(2000)), ms(0));
    assert_eq!(lag.give_up(at(2040), at(2000)), ms(30));
    assert_eq!(lag.target(at(2100)), at(2070));
    let reports =
        [2040, 2100, 2200, 3100, 3200].map(|now| lag.report(at(now), ms(30), 1).is_some());
    assert_eq!(reports, [false, true, false, false, true]);
}
