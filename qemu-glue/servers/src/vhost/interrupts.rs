//! A card's interrupts, as messages on queue 1.

use std::collections::VecDeque;

use lab_core::{CardId, Interrupt, Lab};
use virtio_queue::{Queue, QueueT};
use vm_memory::GuestMemoryMmap;

use super::access::Buffers;
use super::error::Violation;
use super::message::{Header, INTX, MSI};

const INTA: u64 = 1;

/// Interrupts that wait for a buffer. As in an interrupt controller, each waits once.
#[derive(Default)]
pub struct Waiting(VecDeque<Interrupt>);

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A message is an edge, so a line that falls only takes back a rise that still waits.
    pub fn push(&mut self, interrupt: Interrupt) {
        if interrupt == Interrupt::Intx(false) {
            self.0.retain(|waiting| *waiting != Interrupt::Intx(true));
        } else if !self.0.contains(&interrupt) {
            self.0.push_back(interrupt);
        }
    }

    /// Sends as many as there are buffers for. Returns whether it sent any.
    pub fn send(
        &mut self,
        queue: &mut Queue,
        memory: &GuestMemoryMmap,
        lab: &Lab,
        card: CardId,
    ) -> Result<bool, Violation> {
        let mut sent = false;
        while let Some(&interrupt) = self.0.front() {
            if let Some((header, data)) = describe(interrupt, lab, card) {
                let Some(buffers) = Buffers::pop(queue, memory)? else { break };
                let mut message = [0; Header::LEN + size_of::<u32>()];
                message[..Header::LEN].copy_from_slice(&header.to_bytes());
                message[Header::LEN..].copy_from_slice(&data.to_le_bytes());
                let len = buffers.scatter(&message[..Header::LEN + header.size as usize])?;
                queue.add_used(memory, buffers.head, len)?;
                sent = true;
            }
            self.0.pop_front();
        }
        Ok(sent)
    }
}

/// `None` for a vector that leads nowhere, as after a reset.
fn describe(interrupt: Interrupt, lab: &Lab, card: CardId) -> Option<(Header, u32)> {
    match interrupt {
        Interrupt::Msix(vector) => {
            let (address, data) = lab.card(card).msix_message(vector)?;
            (address != 0).then_some((Header { operation: MSI, bar: 0, size: 4, address }, data))
        }
        Interrupt::Intx(true) => {
            Some((Header { operation: INTX, bar: 0, size: 0, address: INTA }, 0))
        }
        _ => None,
    }
}
