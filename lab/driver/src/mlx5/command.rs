//! The command queue, and its chains of mailboxes.

use device_model::Region::Bar0;
use device_model::connectx::{PAGE, Status};
use device_model::mlx5::abi::command::{
    Answer, BLOCK_DATA, BlockTrailer, Delivery, HEAD, Header, LOG_SLOTS, Opcode, PAGES, Slot,
};
use device_model::mlx5::abi::register::bar;
use ib_protocol::layout::{Layout, bytes};

use crate::command::TIMEOUT;
use crate::{Buffer, Command, Error, Host, Result, ram};

pub(super) const QUEUE: u64 = ram::ADDRESSES.start;
const BLOCK_STRIDE: usize = 1024;

fn slot_address(index: u8) -> u64 {
    QUEUE + u64::from(index) * Slot::SIZE as u64
}

/// A slot, if the card is done with it.
fn idle_slot(host: &Host<'_>, index: u8) -> Option<Slot> {
    let mut slot = Slot::default();
    host.driver.ram.load(slot_address(index), &mut slot.0);
    (!slot.is_the_cards()).then_some(slot)
}

fn block_addresses(chain: u64) -> impl Iterator<Item = u64> {
    (chain..).step_by(BLOCK_STRIDE)
}

fn write_chain(host: &Host<'_>, chain: u64, message: &[u8]) {
    for ((number, at), part) in (0..).zip(block_addresses(chain)).zip(message.chunks(BLOCK_DATA)) {
        let trailer =
            BlockTrailer::default().with_next(at + BLOCK_STRIDE as u64).with_number(number);
        host.driver.ram.store(at, part);
        host.driver.ram.store(at + BLOCK_DATA as u64, &trailer.0);
    }
}

pub(crate) fn execute(
    host: &mut Host<'_>,
    command: Command<'_>,
    outbox: &mut [u8],
) -> Result<(Status, u64)> {
    let inbox = command.mailbox.unwrap_or_default();
    let length = |mailbox: &[u8]| {
        u32::try_from(HEAD + mailbox.len()).map_err(|_| Error::Full("the mailbox"))
    };
    let mut header = Header::default()
        .with_opcode(Opcode(command.opcode))
        .with_uid(command.uid)
        .with_opmod(command.opmod.into())
        .with_argument(
            u32::try_from(command.input)
                .map_err(|_| Error::Invalid("an mlx5 command's input has 32 bits"))?,
        );
    bytes(8, 4).set(&mut header.0, command.modifier.into());
    let slot = Slot::default()
        .with_kind(Slot::PCI)
        .with_input(header)
        .with_input_length(length(inbox)?)
        .with_output_length(length(outbox)?)
        .with_is_the_cards(true);
    // A command that has timed out keeps its slot and its mailboxes.
    let index = host.wait_for("a slot of the command queue", TIMEOUT, |host| {
        (0..1 << LOG_SLOTS).find(|&index| idle_slot(host, index).is_some())
    })?;
    let [in_bytes, out_bytes] =
        [inbox.len(), outbox.len()].map(|len| (len.div_ceil(BLOCK_DATA) * BLOCK_STRIDE) as u64);
    let room = (in_bytes + out_bytes + 1).next_multiple_of(PAGE);
    let start = host.driver.state.mlx5.mailboxes.take_range(room, PAGE)?;
    write_chain(host, start, inbox);
    write_chain(host, start + in_bytes, outbox);
    let slot = slot.with_input_chain(start).with_output_chain(start + in_bytes);
    host.driver.ram.store(slot_address(index), &slot.0);
    host.driver.state.mlx5.finished_slots = 0;
    host.write_register(Bar0, bar::COMMAND_DOORBELL, &(1_u32 << index).to_be_bytes());
    let done = host.wait_for("a firmware command", TIMEOUT, |host| {
        let by_event = host.driver.state.command_events;
        if by_event {
            host.take_async_entries();
        }
        idle_slot(host, index)
            .filter(|_| !by_event || host.driver.state.mlx5.finished_slots >> index & 1 != 0)
    })?;
    for (at, part) in block_addresses(start + in_bytes).zip(outbox.chunks_mut(BLOCK_DATA)) {
        host.driver.ram.load(at, part);
    }
    host.driver.ram.discard(start..start + room);
    host.driver.state.mlx5.mailboxes.give_range(start, room);
    match done.delivery() {
        Delivery::OK => Ok((done.output().status(), bytes(8, 8).get(&done.output().0))),
        delivery => Err(Error::Card(format!("it did not take a command: {delivery}"))),
    }
}

/// A command's immediate output as the head that it came from.
pub(super) fn answer(output: u64) -> Answer {
    let mut answer = Answer::default();
    bytes(8, 8).set(&mut answer.0, output);
    answer
}

/// A mailbox with `context` at this offset of the whole input, and the pages of `buffer`.
pub(super) fn mailbox(at: usize, context: &[u8], buffer: Option<Buffer>) -> Vec<u8> {
    let mut mailbox = [&vec![0; at - HEAD], context].concat();
    mailbox.resize(PAGES - HEAD, 0);
    if let Some(buffer) = buffer {
        mailbox.extend(
            (0..buffer.page_count()).flat_map(|page| buffer.page_address(page).to_be_bytes()),
        );
    }
    mailbox
}

/// Runs a command that makes an object, and returns its number.
pub(super) fn create(host: &mut Host<'_>, opcode: Opcode, mailbox: &[u8]) -> Result<u32> {
    host.command(Command::new(opcode, 0).mailbox(mailbox)).map(|output| answer(output).number())
}

/// The context at this offset of a query's whole output.
pub(crate) fn query_at<T: Layout>(
    host: &mut Host<'_>,
    command: Command<'_>,
    at: usize,
) -> Result<T> {
    let mut output = vec![0; at - HEAD + T::SIZE];
    host.exchange(command, &mut output)?;
    Ok(T::read(&output[at - HEAD..]).unwrap_or_default())
}
