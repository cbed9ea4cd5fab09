//! A timerfd. epoll's own time-out counts whole milliseconds, and an RNR wait can be 10 µs.

use std::os::fd::OwnedFd;
use std::time::Duration;

use ib_protocol::Time;
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::{Error, Watched, Watcher};

pub(crate) struct Alarm {
    timer: Watched<OwnedFd>,
    set_for: Option<Time>,
}

impl Alarm {
    pub fn new(watcher: &Watcher, key: u32) -> Result<Self, Error> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self { timer: watcher.watch(timer, key).map_err(Error::EventLoop)?, set_for: None })
    }

    /// An earlier setting stands: each message moves its retry timer, and that costs no call.
    pub fn ring_by(&mut self, deadline: Time, now: impl FnOnce() -> Time) -> Result<(), Error> {
        if self.set_for.is_none_or(|set_for| deadline < set_for) {
            // Zero would switch the timer off.
            let wait = (deadline - now()).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(wait).map_err(|_| Errno::RANGE)?;
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            rustix::time::timerfd_settime(&*self.timer, TimerfdTimerFlags::empty(), &setting)?;
            self.set_for = Some(deadline);
        }
        Ok(())
    }

    pub fn silence(&mut self) {
        let _ = rustix::io::read(&*self.timer, &mut [0; 8]);
        self.set_for = None;
    }
}
