//! Hands all that one card tells its driver to the lab's owner first, who may spoil it.
//!
//! What is diverted waits, in order, until the owner gives it back to the card.

use std::collections::VecDeque;

use device_model::abi::entry::Eqe;
use device_model::abi::register::Hcr;
use device_model::intercept::{Activity, Completion};
use ib_protocol::Packet;
use ib_protocol::mad::{Address, Mad};

use crate::fault::matching::mad_in;
use crate::{CardId, Lab};

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each MAD")]
pub enum Diverted {
    Command(Hcr),
    Completion(Completion),
    /// With its EQ's number.
    Event(u32, Eqe),
    /// With the port that it has reached.
    Mad(u8, Mad, Address),
}

pub(crate) struct Diversion {
    pub card: CardId,
    waiting: VecDeque<Diverted>,
}

impl Lab {
    #[doc(hidden)]
    pub fn divert(&mut self, card: CardId) {
        self.diversion = Some(Diversion { card, waiting: VecDeque::new() });
        self.set_hooks();
    }

    #[doc(hidden)]
    pub fn poll_diverted(&mut self) -> Option<Diverted> {
        self.diversion.as_mut()?.waiting.pop_front()
    }

    /// Says whether it took the activity.
    pub(crate) fn divert_activity(&mut self, card: CardId, activity: Activity) -> bool {
        self.take_diverted(card, || match activity {
            Activity::CommandWaits(command) => Some(Diverted::Command(command)),
            Activity::CompletionWaits(completion) => Some(Diverted::Completion(completion)),
            Activity::EventWaits(eqn, eqe) => Some(Diverted::Event(eqn, eqe)),
            _ => None,
        })
    }

    /// Says whether it took the packet.
    #[inline]
    pub(crate) fn divert_packet(&mut self, card: CardId, port: u8, packet: &Packet) -> bool {
        self.take_diverted(card, || {
            let view = packet.parse().ok()?;
            Some(Diverted::Mad(port, mad_in(&view)?, Address::of(&view)))
        })
    }

    #[inline]
    fn take_diverted(&mut self, card: CardId, wrap: impl FnOnce() -> Option<Diverted>) -> bool {
        let diversion = self.diversion.as_mut().filter(|diversion| diversion.card == card);
        diversion.and_then(|diversion| wrap().map(|it| diversion.waiting.push_back(it))).is_some()
    }
}
