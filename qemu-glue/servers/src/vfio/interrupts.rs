//! A card's interrupts as VFIO presents them: eventfds, by index (Linux's `uapi/linux/vfio.h`).

use std::os::fd::OwnedFd;

use lab_core::Interrupt;
use runtime::{Watched, Watcher};
use rustix::io::Errno;

use super::message::SetIrqs;

pub const INDEXES: u32 = 5;
const INTX: u32 = 0;
const MSI: u32 = 1;
const MSIX: u32 = 2;
/// The card raises neither of these two, but QEMU warns without them.
const ERROR: u32 = 3;
const REQUEST: u32 = 4;

const INFO_EVENTFD: u32 = 1 << 0;
const INFO_MASKABLE: u32 = 1 << 1;
const INFO_AUTOMASKED: u32 = 1 << 2;

const DATA_NONE: u32 = 1 << 0;
const DATA_EVENTFD: u32 = 1 << 2;
const ACTION_MASK: u32 = 1 << 3;
const ACTION_UNMASK: u32 = 1 << 4;
const ACTION_TRIGGER: u32 = 1 << 5;

const MASK: u32 = ACTION_MASK | DATA_NONE;
const UNMASK: u32 = ACTION_UNMASK | DATA_NONE;
const SET_UNMASK_EVENTFD: u32 = ACTION_UNMASK | DATA_EVENTFD;
const SET_EVENTFDS: u32 = ACTION_TRIGGER | DATA_EVENTFD;
/// With a count of zero, it switches the whole index off.
const TRIGGER: u32 = ACTION_TRIGGER | DATA_NONE;

#[derive(Default)]
struct Vector {
    eventfd: Option<OwnedFd>,
    /// Raised before its eventfd came, which QEMU sends only when the guest unmasks the vector.
    pending: bool,
}

impl Vector {
    fn signal(&self) -> bool {
        // A client that lets its eventfd fill up has an interrupt waiting already.
        self.eventfd.as_ref().map(|fd| rustix::io::write(fd, &1_u64.to_ne_bytes())).is_some()
    }
}

pub struct Interrupts {
    vectors: [Vec<Vector>; INDEXES as usize],
    intx_asserted: bool,
    intx_masked: bool,
    /// KVM signals this at the end of an interrupt, in place of a message.
    intx_unmask: Option<Watched<OwnedFd>>,
    watcher: Watcher,
    unmask_key: u32,
}

impl Interrupts {
    /// `unmask_key` is the key under which the caller hears that [`Self::poll_unmask`] is due.
    pub fn new(msix_vectors: u16, watcher: Watcher, unmask_key: u32) -> Self {
        let vectors = [INTX, MSI, MSIX, ERROR, REQUEST].map(|index| {
            let count = match index {
                MSI => 0,
                MSIX => msix_vectors,
                _ => 1,
            };
            (0..count).map(|_| Vector::default()).collect()
        });
        let (intx_asserted, intx_masked) = (false, false);
        Self { vectors, intx_asserted, intx_masked, intx_unmask: None, watcher, unmask_key }
    }

    /// The flags and the number of vectors of an index.
    pub fn info(&self, index: u32) -> Result<(u32, u32), Errno> {
        let count = self.vectors.get(index as usize).ok_or(Errno::INVAL)?.len();
        let masking = if index == INTX { INFO_MASKABLE | INFO_AUTOMASKED } else { 0 };
        Ok((INFO_EVENTFD | masking, u32::try_from(count).map_err(|_| Errno::RANGE)?))
    }

    pub fn configure(&mut self, request: SetIrqs, eventfds: Vec<OwnedFd>) -> Result<(), Errno> {
        let SetIrqs { flags, index, start, count } = request;
        let all = self.vectors.get_mut(index as usize).ok_or(Errno::INVAL)?;
        let (start, count) = (start as usize, count as usize);
        if start.saturating_add(count) > all.len() || ![0, count].contains(&eventfds.len()) {
            return Err(Errno::INVAL);
        }
        for eventfd in &eventfds {
            rustix::io::ioctl_fionbio(eventfd, true)?;
        }
        let mut eventfds = eventfds.into_iter();
        match (flags, index) {
            (TRIGGER, _) if count == 0 => {
                all.fill_with(Vector::default);
                if index == INTX {
                    (self.intx_masked, self.intx_unmask) = (false, None);
                }
            }
            (TRIGGER, _) => all[start..][..count].iter().for_each(|vector| _ = vector.signal()),
            (SET_EVENTFDS, _) => {
                for vector in &mut all[start..][..count] {
                    vector.eventfd = eventfds.next();
                    vector.pending = vector.pending && !vector.signal();
                }
            }
            (MASK, INTX) => self.intx_masked = true,
            (UNMASK, INTX) => self.intx_masked = false,
            (SET_UNMASK_EVENTFD, INTX) => {
                let watched = eventfds.next().map(|fd| self.watcher.watch(fd, self.unmask_key));
                self.intx_unmask = watched.transpose().map_err(|_| Errno::INVAL)?;
            }
            _ => return Err(Errno::INVAL),
        }
        self.update_intx();
        Ok(())
    }

    pub fn poll_unmask(&mut self) {
        let Some(eventfd) = &self.intx_unmask else { return };
        match rustix::io::read(&**eventfd, &mut [0; 8]) {
            Ok(8) => self.intx_masked = false,
            Err(Errno::AGAIN | Errno::INTR) => {}
            // It is no eventfd, and would be ready for ever.
            _ => self.intx_unmask = None,
        }
        self.update_intx();
    }

    pub fn raise(&mut self, interrupt: Interrupt) {
        match interrupt {
            Interrupt::Msix(number) => {
                if let Some(vector) = self.vectors[MSIX as usize].get_mut(usize::from(number)) {
                    vector.pending = !vector.signal();
                }
            }
            Interrupt::Intx(asserted) => {
                self.intx_asserted = asserted;
                self.update_intx();
            }
            _ => {}
        }
    }

    /// Forgets what the card raised before a reset. The eventfds are the client's to withdraw.
    pub fn reset(&mut self) {
        self.vectors.iter_mut().flatten().for_each(|vector| vector.pending = false);
        self.intx_asserted = false;
    }

    /// INTx is a level: it fires when asserted and unmasked, and masks itself as it does.
    fn update_intx(&mut self) {
        if self.intx_asserted && !self.intx_masked {
            self.intx_masked = self.vectors[INTX as usize][0].signal();
        }
    }
}

#[cfg(test)]
#[path = "interrupts_tests.rs"]
mod tests;
