//! Event queues.

use device_model::Region::Bar0;
use device_model::connectx::{EqContext, Event as Type, subtype};
use device_model::mlx5::abi::command::{CONTEXT, Opcode};
use device_model::mlx5::abi::context::{EventMask, RingSettings};
use device_model::mlx5::abi::entry::{Eqe, LOG_ENTRY_BYTES, port_change};
use device_model::mlx5::abi::paging::FaultEvent;
use device_model::mlx5::abi::register::{EqDoorbell, bar, uar};

use super::{OFFSET_UNIT, command, write_uar};
use crate::event::{ASYNC, LOG_EQ_SIZE};
use crate::ring::EntryRing;
use crate::{Event, Host, PageFault, Result};

pub(crate) fn create(host: &mut Host<'_>, vector: u16) -> Result<(u32, EntryRing)> {
    let unwanted =
        1 << Type::COMPLETION.0 | u64::from(!host.driver.options.command_events) << Type::COMMAND.0;
    let mask =
        EventMask::default().with_events(if usize::from(vector) == ASYNC { !unwanted } else { 0 });
    host.with_ring(1 << (LOG_EQ_SIZE + LOG_ENTRY_BYTES), |host, memory| {
        let blank = Eqe::default().with_owner(true).0;
        host.driver.store(memory.buffer, 0, &blank.repeat(1 << LOG_EQ_SIZE));
        let context =
            RingSettings(EqContext::default().with_log_size(LOG_EQ_SIZE).with_vector(vector).0)
                .with_uar(host.driver.state.mlx5.uar)
                .with_page_offset(memory.page_offset(OFFSET_UNIT));
        let mailbox =
            command::mailbox(CONTEXT, &[&context.0[..], &mask.0].concat(), Some(memory.buffer));
        let number = command::create(host, Opcode::CREATE_EQ, &mailbox)?;
        ring_doorbell(host, number, 0, true);
        Ok((number, EntryRing::new(memory, LOG_EQ_SIZE)))
    })
}

pub(crate) fn destroy(host: &mut Host<'_>, number: u32) -> Result<()> {
    host.run(Opcode::DESTROY_EQ, number)
}

/// An EQ has its events for as long as it exists.
pub(crate) fn route_events(_: &mut Host<'_>, _: bool) -> Result<()> {
    Ok(())
}

pub(crate) fn clear_intx(host: &mut Host<'_>) {
    host.write_register(Bar0, bar::CLEAR_INTERRUPT, &1_u32.to_be_bytes());
}

/// Consumes an entry, and gives its event unless that is the driver's own business.
pub(crate) fn take(host: &mut Host<'_>, ring: &mut EntryRing) -> Option<Option<Event>> {
    let (eqe, state) =
        (ring.take(host.driver, |eqe: &Eqe| Some(eqe.owner()))?, &mut host.driver.state.mlx5);
    Some(Some(match (eqe.event(), eqe.subtype()) {
        (Type::COMMAND, _) => {
            state.finished_slots |= eqe.slots();
            return Some(None);
        }
        (Type::PAGE_REQUEST, _) => {
            state.wanted_pages = state.wanted_pages.saturating_add(eqe.pages().cast_signed());
            return Some(None);
        }
        (Type::PORT_CHANGE, subtype::PORT_ACTIVE) => Event::PortActive(eqe.port()),
        (Type::PORT_CHANGE, subtype::PORT_DOWN) => Event::PortDown(eqe.port()),
        (Type::PORT_CHANGE, port_change::LID | port_change::REREGISTER) => {
            Event::PortInfoChanged(eqe.port())
        }
        (Type::PORT_CHANGE, port_change::PKEY) => Event::PKeysChanged(eqe.port()),
        (Type::PORT_CHANGE, port_change::GUID) => Event::GuidsChanged(eqe.port()),
        (Type::PAGE_FAULT, _) => Event::PageFault(PageFault::new(&FaultEvent(eqe.0))),
        (Type::CQ_ERROR, _) => Event::about(Type::CQ_ERROR, eqe.failed_cq(), eqe.cq_syndrome()),
        (kind, _) => Event::about(kind, eqe.object(), 0),
    }))
}

pub(crate) fn ring_doorbell(host: &mut Host<'_>, number: u32, consumer: u32, rearm: bool) {
    let doorbell = EqDoorbell::default().with_eqn(number).with_consumer(consumer);
    write_uar(host, if rearm { uar::EQ_ARM } else { uar::EQ_UPDATE }, &doorbell.0);
}
