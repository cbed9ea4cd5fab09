//! Who is to blame for what reaches a card after a reset.
//!
//! A driver cannot stop its users at the instant of a reset: Linux resets a failed card first, and
//! then takes its queues down, while they go on ringing doorbells. Of a reset from outside it is not
//! told at all.

use ib_protocol::{Diagnosis, Severity};

use crate::codes;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Aftermath {
    #[default]
    None,
    /// The driver reset the card. Its next command is a new start.
    OwnReset,
    /// Something else did, and the driver may go on as if nothing had happened.
    OutsideReset,
    /// The card has seemed to be off the bus, so the driver may let go of it with no command.
    Vanished,
}

impl Aftermath {
    /// Ends it if the command shows a driver that knows the card's state.
    pub fn note_command(&mut self, begins_a_probe: bool) {
        if *self != Self::OutsideReset || begins_a_probe {
            *self = Self::None;
        }
    }

    /// Makes a note of a mistake that no driver or program could have avoided.
    pub fn excuse(self, diagnosis: &mut Diagnosis) {
        let cause = match self {
            Self::None => return,
            Self::OwnReset => "the driver has just reset the card",
            Self::OutsideReset => "the card was reset under its driver",
            Self::Vanished => "the card seemed to be off the bus",
        };
        let is_always_wrong =
            [codes::BAD_REGISTER_ACCESS, codes::UNKNOWN_COMMAND].contains(&diagnosis.code);
        if diagnosis.code.severity != Severity::Note && !is_always_wrong {
            diagnosis.code = codes::LEFT_OVER;
            diagnosis.message = format!("{}; {cause}", diagnosis.message);
        }
    }
}
