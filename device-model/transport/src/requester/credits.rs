//! End-to-end credits (IBA 9.7.7.2): a requester sends little more than its peer has receives for.

use ib_protocol::packet::Aeth;

use super::{InFlight, Requester};
use crate::Opcode;

/// How many receives the responder had at its latest ACK, if it tells.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Credits(pub Option<u16>);

impl Credits {
    /// The codes count 0, 1, 2, 3, and then in steps that double at every second one.
    pub fn of_code(code: u8) -> Self {
        Self(match code {
            0 | 1 => Some(code.into()),
            Aeth::NO_CREDITS.. => None,
            _ => Some((2 + u16::from(code % 2)) << (code / 2 - 1)),
        })
    }

    /// The greatest code that promises no more than there is.
    pub fn code(self) -> u8 {
        let fits = |&code: &u8| Self::of_code(code).0 <= self.0;
        (0..Aeth::NO_CREDITS).take_while(fits).last().unwrap_or(Aeth::NO_CREDITS)
    }
}

/// What the credits allow a packet.
#[derive(PartialEq, Eq)]
pub(super) enum Allowance {
    Free,
    /// It may find no receive, so it asks for an ACK before the rest of its message is sent.
    Probe,
    Wait,
}

fn is_send(work: &InFlight) -> bool {
    matches!(work.opcode, Opcode::Send | Opcode::SendImmediate | Opcode::SendInvalidate)
}

impl Requester {
    /// For packet `number` of the WQE at the cursor.
    #[inline(never)]
    pub(super) fn allowance(&self, credits: u16, work: &InFlight, number: u32) -> Allowance {
        if self.cursor < credits.into() {
            return Allowance::Free;
        }
        let takes_receive = |it: &&InFlight| is_send(it) || it.opcode == Opcode::WriteImmediate;
        let ahead = self.in_flight.range(..self.cursor).filter(takes_receive).count();
        let (is_behind, is_limited) =
            (ahead > credits.into(), ahead == credits.into() && is_send(work));
        // Only an answer ends a wait.
        if (is_behind || (is_limited && number > 0)) && self.unacked != self.awaited_end {
            Allowance::Wait
        } else if is_limited && number == 0 {
            Allowance::Probe
        } else {
            Allowance::Free
        }
    }
}

#[test]
fn codes_follow_the_specification() {
    let counts = [0, 1, 2, 3, 4, 5, 6, 7, 29, 30].map(|code| Credits::of_code(code).0.unwrap());
    assert_eq!(counts, [0, 1, 2, 3, 4, 6, 8, 12, 24576, 32768]);
    let codes = [Some(0), Some(5), Some(6), Some(u16::MAX), None].map(|it| Credits(it).code());
    assert_eq!(codes, [0, 4, 5, 30, Aeth::NO_CREDITS]);
}
