//! The command queue: how a command gets to the firmware, and its answer back.

use ib_protocol::diagnosis::{Answered, Failure, Result};
use ib_protocol::layout::{Layout, bytes};
use ib_protocol::{diagnosis, fail};

use super::Mlx5;
use super::abi::command::{Answer, BLOCK_DATA, BlockTrailer, Delivery, HEAD, Opcode, Slot, Status};
use super::abi::entry::{Eqe, Event};
use super::firmware::{Executor, LOG, named, subject};
use crate::BusAddr;
use crate::dma::Bus;
use crate::intercept::{Activity, Command, Edit, Message, Named};

/// Enough to list 8 GiB of pages. Drivers give a longer region its pages by UMR.
const MAX_LENGTH: u32 = 16 << 20;
/// Edits reach this far into an output: past the longest context.
const EDITABLE: usize = 0x1010;

fn summarize(slot: &Slot, index: u8) -> Command {
    let header = slot.input();
    Command {
        opcode: Named { number: header.opcode().0, name: header.opcode().name() },
        modifier: header.number(),
        subject: subject(&header),
        input: BusAddr(slot.input_chain()),
        slot: index,
    }
}

/// Calls `act` with each block of a chain, and the part of the message that it holds. Chains may
/// be longer than their message, or run in a circle, so only the length counts.
fn walk_chain<B>(
    bus: &mut Bus,
    mut block: u64,
    parts: impl Iterator<Item = B>,
    mut act: impl FnMut(&mut Bus, BusAddr, B) -> Result<()>,
) -> Result<()> {
    for (index, part) in parts.enumerate() {
        if index > 0 {
            block = bus.load::<BlockTrailer>(BusAddr(block).plus(BLOCK_DATA as u64))?.next();
        }
        act(bus, BusAddr(block), part)?;
    }
    Ok(())
}

fn read_input(bus: &mut Bus, slot: &Slot) -> Result<Vec<u8>, Failure<Delivery>> {
    let (kind, input, output) = (slot.kind(), slot.input_length(), slot.output_length());
    if kind != Slot::PCI {
        fail!(Delivery::BAD_KIND, BAD_PARAMETER, "a slot must be of type 7, and this is of {kind}");
    }
    for (length, side, delivery) in [
        (input, "input", Delivery::BAD_INPUT_LENGTH),
        (output, "output", Delivery::BAD_OUTPUT_LENGTH),
    ] {
        if !(8..=MAX_LENGTH).contains(&length) {
            fail!(
                delivery,
                BAD_PARAMETER,
                "an {side} has from 8 to {MAX_LENGTH} bytes, and this has {length}"
            );
        }
    }
    let mut message = vec![0; HEAD.max(input as usize)];
    let (head, rest) = message.split_at_mut(HEAD);
    head.copy_from_slice(&slot.input().0);
    walk_chain(bus, slot.input_chain(), rest.chunks_mut(BLOCK_DATA), |bus, at, part| {
        bus.read(at, part)
    })
    .answer(Delivery::FIRMWARE_ERROR)?;
    Ok(message)
}

impl Mlx5 {
    fn read_slot(&mut self, index: u8) -> Option<(BusAddr, Slot)> {
        let Some(queue) = self.registers.queue else {
            let early = diagnosis!(COMMAND_OUT_OF_ORDER, "the command queue has no address yet");
            self.hca.outbox.report(early);
            return None;
        };
        let at = queue.plus(u64::from(index) * Slot::SIZE as u64);
        let slot =
            self.hca.memory.bus.load::<Slot>(at).and_then(|slot| match slot.is_the_cards() {
                true => Ok(slot),
                false => Err(diagnosis!(
                    STRAY_DOORBELL,
                    "slot {index} of the command queue was rung, but not handed over"
                )),
            });
        slot.map(|slot| (at, slot)).map_err(|diagnosis| self.hca.outbox.report(diagnosis)).ok()
    }

    pub(super) fn ring_commands(&mut self, slots: u32) {
        if self.registers.health.is_halted() || self.registers.health.is_disabled {
            return;
        }
        let fresh = slots & !self.registers.waiting;
        for index in (0..32).filter(|index| fresh >> index & 1 != 0) {
            if !self.hca.intercepts.commands {
                self.run_command(index, &[]);
            } else if let Some((_, slot)) = self.read_slot(index) {
                self.registers.waiting |= 1 << index;
                self.hca.outbox.tell(Activity::Waits(Message::Command(summarize(&slot, index))));
            }
        }
    }

    pub fn release_command(&mut self, command: &Command, edits: &[Edit]) {
        let bit = 1 << command.slot;
        if self.registers.waiting & bit != 0 && !self.registers.health.is_halted() {
            self.registers.waiting &= !bit;
            self.run_command(command.slot, edits);
        }
    }

    fn run_command(&mut self, index: u8, edits: &[Edit]) {
        let Some((at, mut slot)) = self.read_slot(index) else { return };
        let header = slot.input();
        self.hca.outbox.aftermath.note_command(header.opcode() == Opcode::ENABLE_HCA);
        // The commands that make and end the EQ for commands are polled, and must get no event.
        let had_events = self.hca.eqs.routes.contains_key(&Event::COMMAND);
        let (delivery, answer) = match self.exchange(&slot, edits) {
            Ok(answer) => (Delivery::OK, answer),
            Err(Failure { answer, diagnosis }) => {
                self.hca.outbox.report_on(named(&header), diagnosis);
                (answer, Answer::default().with_status(Status::INTERNAL_ERROR))
            }
        };
        let status = answer.status();
        tracing::debug!(
            target: LOG,
            guid = %self.hca.agent.node_guid(),
            opmod = header.opmod(),
            modifier = format_args!("{:#x}", header.number()),
            %status,
            "{}",
            header.opcode()
        );
        slot = slot.with_output(answer).with_delivery(delivery).with_is_the_cards(false);
        if let Err(diagnosis) = self.hca.memory.bus.write_entry(at, &slot.0) {
            self.hca.outbox.report_on(named(&header), diagnosis);
        }
        if had_events {
            self.hca.raise(Eqe::default().with_event(Event::COMMAND).with_slots(1 << index));
        }
        self.follow_agent();
        if self.hca.intercepts.report_commands {
            let status = Named { number: status.0.into(), name: status.name() };
            self.hca.outbox.tell(Activity::CommandDone(summarize(&slot, index), status));
        }
    }

    /// Carries a command out, and writes all of its output but the head, which it returns.
    fn exchange(&mut self, slot: &Slot, edits: &[Edit]) -> Result<Answer, Failure<Delivery>> {
        let Self { firmware, qps, hca, .. } = self;
        let (input, room) = (read_input(&mut hca.memory.bus, slot)?, slot.output_length() as usize);
        let mut output = match edits.iter().rfind(|edit| matches!(edit, Edit::Fail(..))) {
            Some(&Edit::Fail(status, _)) => Answer::default().with_status(Status(status)).0.into(),
            _ => Executor::new((firmware, qps, hca), &input, room).run(),
        };
        if !edits.is_empty() {
            output.resize(output.len().max(EDITABLE), 0);
        }
        for &edit in edits {
            match edit {
                Edit::Output(value) => bytes(8, 8).set(&mut output, value),
                edit => edit.set_in(&mut output),
            }
        }
        output.truncate(room.max(HEAD));
        let blocks = output[HEAD..].chunks(BLOCK_DATA);
        walk_chain(&mut hca.memory.bus, slot.output_chain(), blocks, Bus::write)
            .answer(Delivery::FIRMWARE_ERROR)?;
        Ok(Answer::read(&output).unwrap_or_default())
    }
}
