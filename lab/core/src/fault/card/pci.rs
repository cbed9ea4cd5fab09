//! Faults of a card's interrupts, registers and reset.

use device_model::abi::register::bar0;
use device_model::{Card, Region};

use crate::fault::InterruptKind;
use crate::fault::agenda::Task;
use crate::fault::plan::{Effect, Plan};
use crate::fault::triggers::Occasion;
use crate::{CardId, Interrupt, Lab};

impl Lab {
    /// Gives the host an interrupt from the card, unless a fault loses it.
    #[inline]
    pub(crate) fn interrupt(&mut self, card: CardId, interrupt: Interrupt) {
        let aims_at = |plan: &Plan| match (plan.effect, interrupt) {
            (Effect::LoseInterrupt(kind, only), Interrupt::Msix(vector)) => {
                kind != Some(InterruptKind::Intx) && only.is_none_or(|only| only == vector)
            }
            (Effect::LoseInterrupt(kind, None), Interrupt::Intx(true)) => {
                kind != Some(InterruptKind::Msix)
            }
            _ => false,
        };
        let lost_to = self
            .first_match_at(card, Occasion::Interrupt, aims_at, || describe_interrupt(interrupt));
        if let Interrupt::Intx(level) = interrupt {
            let state = self.state_of(card);
            (state.intx, state.intx_lost_to) = (level, lost_to.map(|(id, _)| id));
        }
        if lost_to.is_none() {
            self.pass_interrupt(card, interrupt);
        }
    }

    pub(in crate::fault) fn settle_intx(&mut self, card: CardId) {
        let state = self.state_of(card);
        let level = state.intx && state.intx_lost_to.is_none();
        self.pass_interrupt(card, Interrupt::Intx(level));
    }

    #[cold]
    pub(crate) fn read_wrapped(&mut self, card: CardId, region: Region, at: u64, into: &mut [u8]) {
        let aims_at = |plan: &Plan| matches!(plan.effect, Effect::AllOnes(only) if only.is_none_or(|it| it == region));
        if self.state_of(card).is_resetting
            || self
                .first_match_at(card, Occasion::Register, aims_at, || {
                    format!("{region:?} + {at:#x}")
                })
                .is_some()
        {
            if (region, at) == (Region::Config, 0) {
                self.with_card(card, |card, _| card.seem_gone());
            }
            return into.fill(0xff);
        }
        self.with_card(card, |card, now| card.read(region, at, into, now));
        if let Some(error) = self.state_of(card).error.filter(|_| region == Region::Bar0) {
            for (address, byte) in (bar0::ERROR_BUFFER..).zip(error.to_be_bytes()) {
                let index = address.checked_sub(at).and_then(|index| usize::try_from(index).ok());
                index.and_then(|index| into.get_mut(index)).into_iter().for_each(|it| *it = byte);
            }
        }
    }

    #[cold]
    pub(crate) fn write_wrapped(&mut self, card: CardId, region: Region, at: u64, from: &[u8]) {
        let state = self.state_of(card);
        if state.is_resetting || (state.is_halted() && region == Region::Bar2) {
            return;
        }
        if (region, at) != (Region::Bar0, bar0::RESET)
            || !matches!(from, [_, _, _, go] if go & 1 != 0)
        {
            return self.with_card(card, |card, now| card.write(region, at, from, now));
        }
        let is_late = |plan: &Plan| matches!(plan.effect, Effect::ResetLate(_));
        match self
            .first_match_at(card, Occasion::Register, is_late, || "the reset waits".to_owned())
        {
            Some((id, Effect::ResetLate(delay))) => {
                self.state_of(card).reset_put_off_by = Some(id);
                self.set_hooks();
                self.later(id, delay, Task::Reset(card));
            }
            _ => self.begin_reset(card),
        }
    }

    pub(in crate::fault) fn begin_reset(&mut self, card: CardId) {
        if self.state_of(card).reset_put_off_by.take().is_some() {
            self.set_hooks();
        }
        let is_slow = |plan: &Plan| matches!(plan.effect, Effect::ResetSlow(_));
        if let Some((id, Effect::ResetSlow(delay))) =
            self.first_match_at(card, Occasion::Register, is_slow, || {
                "the card is off the bus".to_owned()
            })
        {
            self.state_of(card).is_resetting = true;
            self.later(id, delay, Task::FinishReset(card));
        }
        self.with_card(card, Card::reset);
    }

    pub(in crate::fault) fn finish_reset(&mut self, card: CardId) {
        self.state_of(card).is_resetting = false;
    }
}

pub(super) fn describe_interrupt(interrupt: Interrupt) -> String {
    match interrupt {
        Interrupt::Msix(vector) => format!("MSI-X vector {vector}"),
        Interrupt::Intx(_) => "INTx".to_owned(),
    }
}
