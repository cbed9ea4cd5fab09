//! The oracle for remote access: a model of who may touch which bytes, beside every DMA.
//!
//! The model shares no code with the card. It opens bytes only for a request that its own table
//! of keys allows, and for work that the host has posted.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use device_model::mlx4::abi::PAGE;
use device_model::mlx4::abi::context::Rights;
use ib_protocol::Qpn;
use ib_protocol::packet::{Operation, View};
use lab::driver::{Buffer, Slice};
use lab::{BusAddr, Dma, DmaError};

/// A key as the host made it.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub buffer: Buffer,
    pub covers: Slice,
    /// What it allows the host's QPs' peers.
    pub rights: Rights,
    /// The only QP that a window of type 2 serves.
    pub only_qp: Option<Qpn>,
}

/// Bytes within a page that the card has a reason to touch.
struct Opening {
    qp: Option<Qpn>,
    key: u32,
    bus: Range<u64>,
    rights: Rights,
}

#[derive(Default)]
pub(super) struct Model {
    /// RAM that holds data or nothing, and none of the card's own tables and rings.
    pub guarded: Vec<Range<u64>>,
    pub keys: Vec<Key>,
    /// What each QP allows its peer.
    pub qps: Vec<(Qpn, Rights)>,
    openings: Vec<Opening>,
    /// How many DMAs to guarded RAM were in order.
    pub allowed: u64,
}

#[derive(Clone, Default)]
pub(super) struct Grants(Arc<Mutex<Model>>);

impl Grants {
    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Model {
    /// Takes note of a packet that is on its way to the host.
    pub fn observe(&mut self, packet: &View<'_>) {
        let (operation, qp) = (packet.bth.operation(), packet.bth.dest_qp());
        let reth = Slice::new(packet.reth.address(), packet.reth.length(), packet.reth.rkey());
        let word = Slice::new(packet.atomic.address(), 8, packet.atomic.rkey());
        let (asked, needs, opens) = match operation {
            Operation::READ_REQUEST => (reth, Rights::REMOTE_READ, Rights::REMOTE_READ),
            _ if operation.has_reth() => (reth, Rights::REMOTE_WRITE, Rights::REMOTE_WRITE),
            _ if operation.is_atomic() => {
                (word, Rights::ATOMIC, Rights::REMOTE_READ | Rights::REMOTE_WRITE)
            }
            _ => return,
        };
        let allows = |key: &&Key| {
            let offset = asked.address.checked_sub(key.covers.address);
            let end = offset.and_then(|offset| offset.checked_add(asked.length.into()));
            key.covers.key == asked.key
                && key.rights.intersects(needs)
                && key.only_qp.is_none_or(|only| only == qp)
                && end.is_some_and(|end| end <= key.covers.length.into())
        };
        if self.qps.iter().any(|&(known, rights)| known == qp && rights.intersects(needs))
            && let Some(key) = self.keys.iter().find(allows)
        {
            self.open(Some(qp), key.buffer, asked, opens);
        }
    }

    /// Opens a slice of `buffer` until `qp` is reset or the slice's key is revoked.
    pub fn open(&mut self, qp: Option<Qpn>, buffer: Buffer, slice: Slice, rights: Rights) {
        let (mut at, end) = (slice.address, slice.address + u64::from(slice.length));
        while at < end {
            let length = (PAGE - at % PAGE).min(end - at);
            let bus = buffer.bus_address(at - buffer.address());
            self.openings.push(Opening { qp, key: slice.key, bus: bus..bus + length, rights });
            at += length;
        }
    }

    pub fn reset_qp(&mut self, qp: Qpn) {
        self.openings.retain(|opening| opening.qp != Some(qp));
    }

    pub fn revoke(&mut self, key: u32) {
        self.keys.retain(|known| known.covers.key != key);
        self.openings.retain(|opening| opening.key != key);
    }

    fn check(&mut self, start: u64, length: usize, right: Rights) {
        let end = start.saturating_add(length as u64);
        if length == 0 || !self.guarded.iter().any(|ram| ram.start < end && start < ram.end) {
            return;
        }
        let covers = |open: &Opening| {
            open.rights.intersects(right) && open.bus.start <= start && end <= open.bus.end
        };
        let verb = if right == Rights::REMOTE_READ { "reads" } else { "writes" };
        assert!(
            self.openings.iter().rev().any(covers),
            "the card {verb} {length} bytes at {start:#x}, which nothing grants"
        );
        self.allowed += 1;
    }
}

/// A host's RAM, with each access checked.
pub(super) struct Watched {
    pub ram: Box<dyn Dma>,
    pub grants: Grants,
}

impl Dma for Watched {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        self.grants.model().check(at.0, into.len(), Rights::REMOTE_READ);
        self.ram.read(at, into)
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.grants.model().check(at.0, from.len(), Rights::REMOTE_WRITE);
        self.ram.write(at, from)
    }
}
