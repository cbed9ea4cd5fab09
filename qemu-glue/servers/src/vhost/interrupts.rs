//! A card's interrupts, as messages on queue 1.

use lab_core::{CardId, Interrupt, Lab};
use virtio_queue::QueueT;

use super::access::Buffers;
use super::device::{Device, with_queue};
use super::error::Violation;
use super::message::{Header, INTX, MSI};
use super::setup::INTERRUPTS;

const INTA: u64 = 1;

impl Device {
    /// A message is an edge, so a line that falls only takes back a rise that still waits.
    pub fn raise(&mut self, interrupt: Interrupt, lab: &Lab) {
        match interrupt {
            Interrupt::Msix(vector) if vector >= lab.card(self.card).msix_vectors() => {}
            Interrupt::Intx(false) => self.waiting.retain(|it| *it != Interrupt::Intx(true)),
            _ if self.waiting.contains(&interrupt) => {}
            _ => self.waiting.push_back(interrupt),
        }
    }

    /// Sends as many as there are buffers for.
    pub fn send_interrupts(&mut self, lab: &Lab) -> Result<(), Violation> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut sent = false;
        with_queue(&self.setup, &self.resources, INTERRUPTS, |queue, memory| {
            while let Some(&interrupt) = self.waiting.front() {
                if let Some((header, data)) = describe(interrupt, lab, self.card) {
                    let Some(buffers) = Buffers::pop(queue, memory)? else { break };
                    let mut message = [0; Header::LEN + size_of::<u32>()];
                    message[..Header::LEN].copy_from_slice(&header.to_bytes());
                    message[Header::LEN..].copy_from_slice(&data.to_le_bytes());
                    let len = buffers.scatter(&message[..Header::LEN + header.size as usize])?;
                    queue.add_used(memory, buffers.head, len)?;
                    sent = true;
                }
                self.waiting.pop_front();
            }
            Ok(())
        })?;
        if sent {
            self.signal(INTERRUPTS);
        }
        Ok(())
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
