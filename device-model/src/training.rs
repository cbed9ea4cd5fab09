//! Link training: the wait from INIT_PORT until a port offers its link.
//!
//! Drivers count on it to outlast their start-up. Linux opens a port while it registers the device,
//! but listens for the card's events only at the very end of its probe, and nothing makes up for a
//! lost "port active". An emulated guest can be many times slower than any real host, so the wait
//! stretches with the driver's pace. An owner that can see into the guest can make it exact.

use std::time::Duration;

use ib_protocol::Time;

use crate::Card;
use crate::abi::command::Opcode;
use crate::hca::Hca;
use crate::hca::Timer;

/// However busy its driver is, a link trains for at most this many times the profile's time.
const LONGEST_STRETCH: u32 = 10;
/// Counted from INIT_PORT, one step of Linux's probe comes up to about twice as late as the step
/// before it, at any speed of the guest. This leaves a margin over that.
const PACE_FACTOR: u32 = 4;

/// How often a shut gate is asked again.
const GATE_POLL: Duration = Duration::from_millis(5);

/// Says whether a port that was opened at the first time may have its link at the second.
pub(crate) type LinkGate = Box<dyn FnMut(Time, Time) -> bool + Send>;

impl Card {
    /// From now on, a link that has trained also waits for `gate`. A reset does not change that.
    #[doc(hidden)]
    pub fn gate_links(&mut self, gate: LinkGate) {
        self.hca.link_gate = Some(gate);
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Training {
    /// When the driver opened the port, until the link has trained.
    under_way_since: Option<Time>,
    /// For an open port, when its link can first be up.
    pub ends: Option<Time>,
}

impl Hca {
    fn training_time(&self) -> Duration {
        Duration::from_millis(self.profile.limits.link_training_ms.into())
    }

    /// Does nothing to a port that is open already.
    pub fn open_port(&mut self, port: u8) {
        let ends = self.now + self.training_time();
        let training = &mut self.training[usize::from(port) - 1];
        if training.ends.is_none() {
            training.under_way_since = Some(self.now);
            self.timers.set(Timer::Training(port), &mut training.ends, Some(ends));
        }
    }

    pub fn close_port(&mut self, port: u8) {
        let training = &mut self.training[usize::from(port) - 1];
        training.under_way_since = None;
        self.timers.set(Timer::Training(port), &mut training.ends, None);
        self.agent.set_enabled(port, false);
    }

    pub fn end_training(&mut self, port: u8) {
        let training = &mut self.training[usize::from(port) - 1];
        if let (Some(gate), Some(opened)) = (&mut self.link_gate, training.under_way_since)
            && !gate(opened, self.now)
        {
            let again = Some(self.now + GATE_POLL);
            return self.timers.set(Timer::Training(port), &mut training.ends, again);
        }
        training.under_way_since = None;
        self.agent.set_enabled(port, true);
    }

    pub fn stretch_training_for(&mut self, command: Opcode) {
        if !only_asks(command) {
            self.stretch_training();
        }
    }

    /// A driver that is still setting the card up gets a multiple of the time that it has taken.
    pub fn stretch_training(&mut self) {
        let longest = self.training_time() * LONGEST_STRETCH;
        for (port, training) in (1..).zip(&mut self.training) {
            if let Some(start) = training.under_way_since {
                let ends =
                    training.ends.max(Some(start + longest.min((self.now - start) * PACE_FACTOR)));
                self.timers.set(Timer::Training(port), &mut training.ends, ends);
            }
        }
    }
}

/// Whoever waits for a link polls with these, so they must not put it off.
fn only_asks(command: Opcode) -> bool {
    use Opcode as Op;
    matches!(command, Op::MAD_IFC | Op::SENSE_PORT | Op::DIAG_RPRT | Op::NOP | Op::INIT_PORT)
        || command.name().is_none_or(|name| name.starts_with("QUERY_") || name.starts_with("READ_"))
}
