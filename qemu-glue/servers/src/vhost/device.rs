//! One client's use of one card: its queues, worked by the thread that has the lab.

use std::collections::VecDeque;
use std::sync::Arc;

use lab_core::{CardId, Interrupt, Lab};
use vhost_user_backend::VringT;
use virtio_queue::{Queue, QueueT};
use vm_memory::GuestMemoryMmap;

use super::access::{self, Buffers, Scratch};
use super::error::{MAX_ACCESS, Violation};
use super::message::Header;
use super::ring;
use super::setup::{ACCESSES, Ending, QUEUES, Resources, Setup};

/// What one call of [`Device::serve`] did.
#[derive(Clone, Copy, Default)]
pub struct Served {
    pub accesses: usize,
    /// The writes among them that no read followed.
    pub last_writes: usize,
}

pub struct Device {
    pub card: CardId,
    pub setup: Arc<Setup>,
    /// As of the last [`Self::catch_up`].
    pub resources: Resources,
    /// Interrupts that wait for a buffer. As in an interrupt controller, each waits once.
    pub waiting: VecDeque<Interrupt>,
    scratch: Box<Scratch>,
}

impl Device {
    pub fn new(card: CardId, setup: Arc<Setup>) -> Self {
        let scratch = Box::new([0; Header::LEN + MAX_ACCESS]);
        Self { card, setup, resources: Resources::default(), waiting: VecDeque::new(), scratch }
    }

    /// Follows what the client has said on the socket. Returns whether there was anything.
    pub fn catch_up(&mut self, lab: &mut Lab) -> Result<bool, Ending> {
        if !self.setup.take_change() {
            return Ok(false);
        }
        if let Some(ending) = self.setup.take_ending() {
            return Err(ending);
        }
        let resources = self.setup.resources().clone();
        if let Some(memory) = &resources.memory
            && self.resources.memory.as_ref().is_none_or(|known| !Arc::ptr_eq(known, memory))
        {
            lab.set_memory(self.card, memory.bus.dma());
        }
        self.resources = resources;
        Ok(true)
    }

    /// Asks the guest not to kick either queue.
    pub fn suppress_kicks(&self) -> Result<(), Violation> {
        (0..QUEUES).try_for_each(|index| {
            with_queue(&self.setup, &self.resources, index, |queue, memory| {
                Ok(queue.disable_notification(memory)?)
            })
        })
    }

    /// Carries out at most `most` accesses.
    pub fn serve(&mut self, lab: &mut Lab, most: usize) -> Result<Served, Violation> {
        with_queue(&self.setup, &self.resources, ACCESSES, |queue, memory| {
            let mut served = Served::default();
            while served.accesses < most
                && let Some(buffers) = Buffers::pop(queue, memory)?
            {
                let written = access::carry_out(&buffers, &mut self.scratch, lab, self.card)?;
                queue.add_used(memory, buffers.head, written)?;
                served.accesses += 1;
                served.last_writes = if written == 0 { served.last_writes + 1 } else { 0 };
            }
            Ok(served)
        })
    }

    pub fn signal(&self, queue: usize) {
        if let Some(call) = &self.resources.calls[queue] {
            ring::signal(call);
        }
    }
}

/// Runs `work` if the queue is running.
pub fn with_queue<R: Default>(
    setup: &Setup,
    resources: &Resources,
    index: usize,
    work: impl FnOnce(&mut Queue, &GuestMemoryMmap) -> Result<R, Violation>,
) -> Result<R, Violation> {
    let Some(memory) = &resources.memory else { return Ok(R::default()) };
    let mut state = setup.queues[index].get_mut();
    // What was said since `resources` was copied may be what makes this queue make sense.
    if !state.is_enabled() || !state.get_queue().ready() || setup.has_change() {
        return Ok(R::default());
    }
    memory.with(|memory| {
        let queue = state.get_queue_mut();
        if queue.is_valid(memory) { work(queue, memory) } else { Err(Violation::OutsideMemory) }
    })
}
