//! The wall clock, less the time for which this process has stood still.
//!
//! Ctrl-Z or a debugger must not make time limits expire. Nothing tells a process of a debugger's
//! stop, so a thread looks at the clock all the while, and a long gap between two looks is a pause.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{self, Duration};

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const MIN_PAUSE: Duration = Duration::from_secs(1);

static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| {
    let watcher = thread::Builder::new().name("clock".into()).spawn(|| {
        loop {
            thread::sleep(BETWEEN_LOOKS);
            Instant::now();
        }
    });
    Mutex::new(Clock::new(time::Instant::now(), watcher.is_ok()))
});

struct Clock {
    last_look: time::Instant,
    now: Instant,
    /// Without the thread, a gap means nothing.
    is_watched: bool,
    /// When the last pause was, and how long.
    last_pause: Option<(Instant, Duration)>,
}

impl Clock {
    fn new(wall: time::Instant, is_watched: bool) -> Self {
        Self { last_look: wall, now: Instant(Duration::ZERO), is_watched, last_pause: None }
    }

    fn look(&mut self, wall: time::Instant) -> Instant {
        let gap = wall - std::mem::replace(&mut self.last_look, wall);
        if gap >= MIN_PAUSE && self.is_watched {
            self.last_pause = Some((self.now, gap));
        } else {
            self.now.0 += gap;
        }
        self.now
    }

    fn pause_within(&self, time: Duration) -> Duration {
        let recent = self.last_pause.filter(|(at, _)| self.now.0 - at.0 <= time);
        recent.map_or(Duration::ZERO, |(_, length)| length)
    }
}

fn current() -> MutexGuard<'static, Clock> {
    let mut clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    clock.look(time::Instant::now());
    clock
}

/// The length of the last pause if it ended within `time`, and else zero.
pub fn pause_within(time: Duration) -> Duration {
    current().pause_within(time)
}

/// As [`std::time::Instant`], but pauses do not count. The first use starts a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// The present.
    pub fn now() -> Self {
        current().now
    }

    /// How long the process has run since.
    pub fn elapsed(&self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    /// So much later, if that can be represented.
    pub fn checked_add(&self, time: Duration) -> Option<Self> {
        self.0.checked_add(time).map(Self)
    }
}

#[test]
fn a_pause_takes_no_time_and_is_remembered_for_a_while() {
    let (start, ms) = (time::Instant::now(), Duration::from_millis);
    let mut clock = Clock::new(start, true);
    assert_eq!(clock.look(start + ms(900)), Instant(ms(900)));
    assert_eq!(clock.look(start + ms(60_900)), Instant(ms(900)));
    assert_eq!(clock.look(start + ms(61_400)), Instant(ms(1400)));
    assert_eq!([500, 499].map(|time| clock.pause_within(ms(time))), [ms(60_000), ms(0)]);
}
