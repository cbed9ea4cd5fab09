//! The little of User-Mode Linux that drives a card: memory, two queues and virtio-pcidev.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering;

use rustix::fs::{MemfdFlags, memfd_create};
use vhost::vhost_user::message::VhostUserHeaderFlag;
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

pub use crate::common::*;

pub const CONFIG_READ: u8 = 1;
pub const CONFIG_WRITE: u8 = 2;
pub const BAR_READ: u8 = 3;
pub const BAR_WRITE: u8 = 4;
pub const BAR_FILL: u8 = 5;
pub const INTX: u8 = 6;
pub const MSI: u8 = 7;

pub const NEXT: u16 = 1;
pub const WRITABLE: u16 = 2;
pub const QUEUE_LEN: u16 = 256;

pub const MSIX_TABLE: u64 = 0x7c000;

/// The guest's memory starts this far into its file, as in User-Mode Linux.
pub const RAM_AT: u64 = 0x10_0000;
pub const RAM_LEN: u64 = 0x2_0000;
pub const MAILBOX: u64 = RAM_AT + 0x1_f000;

pub fn message(operation: u8, bar: u8, address: u64, size: u32, data: &[u8]) -> Vec<u8> {
    [&[operation, bar, 0, 0][..], &size.to_ne_bytes(), &address.to_ne_bytes(), data].concat()
}

pub fn descriptors(queue: usize) -> u64 {
    RAM_AT + 0x8000 * queue as u64
}

pub fn available(queue: usize) -> u64 {
    descriptors(queue) + 0x1000
}

pub fn used(queue: usize) -> u64 {
    descriptors(queue) + 0x2000
}

/// The 64 bytes that belong to a descriptor.
pub fn buffer(queue: usize, index: u16) -> u64 {
    descriptors(queue) + 0x4000 + 64 * u64::from(index)
}

pub fn addresses(queue: usize) -> VringConfigData {
    VringConfigData {
        queue_max_size: QUEUE_LEN,
        queue_size: QUEUE_LEN,
        flags: 0,
        desc_table_addr: descriptors(queue),
        used_ring_addr: used(queue),
        avail_ring_addr: available(queue),
        log_addr: None,
    }
}

pub struct Client {
    pub front_end: Frontend,
    pub file: File,
    pub memory: GuestMemoryMmap,
    pub kicks: [EventFd; 2],
    pub calls: [EventFd; 2],
    offered: [u16; 2],
    next_descriptor: [u16; 2],
}

impl Client {
    /// Features are agreed; there is no memory yet.
    pub fn greet(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        let mut front_end = Frontend::from_stream(stream, 2);
        front_end.set_owner().unwrap();
        let features = front_end.get_features().unwrap();
        let protocol = front_end.get_protocol_features().unwrap();
        front_end.set_features(features).unwrap();
        front_end.set_protocol_features(protocol).unwrap();
        front_end.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        let file = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(RAM_AT + RAM_LEN).unwrap();
        let source = Some(FileOffset::new(file.try_clone().unwrap(), RAM_AT));
        let range = (GuestAddress(RAM_AT), usize::try_from(RAM_LEN).unwrap(), source);
        let memory = GuestMemoryMmap::from_ranges_with_files([range]).unwrap();
        let pair = || [(); 2].map(|()| EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).unwrap());
        let (offered, next_descriptor) = Default::default();
        Self { front_end, file, memory, kicks: pair(), calls: pair(), offered, next_descriptor }
    }

    pub fn connect(socket: &Path) -> Self {
        let mut client = Self::greet(socket);
        client.front_end.set_mem_table(&[client.region()]).unwrap();
        for queue in 0..2 {
            client.front_end.set_vring_call(queue, &client.calls[queue]).unwrap();
            client.front_end.set_vring_num(queue, QUEUE_LEN).unwrap();
            client.front_end.set_vring_base(queue, 0).unwrap();
            client.front_end.set_vring_addr(queue, &addresses(queue)).unwrap();
            client.front_end.set_vring_kick(queue, &client.kicks[queue]).unwrap();
            client.front_end.set_vring_enable(queue, true).unwrap();
        }
        client
    }

    pub fn region(&self) -> VhostUserMemoryRegionInfo {
        VhostUserMemoryRegionInfo {
            guest_phys_addr: RAM_AT,
            memory_size: RAM_LEN,
            userspace_addr: RAM_AT,
            mmap_offset: RAM_AT,
            mmap_handle: self.file.as_raw_fd(),
        }
    }

    pub fn poke(&self, at: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(at)).unwrap();
    }

    pub fn peek(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read_slice(&mut bytes, GuestAddress(at)).unwrap();
        bytes
    }

    pub fn describe(&self, queue: usize, index: u16, at: u64, len: u32, flags: u16, next: u16) {
        let fields: [&[u8]; 4] =
            [&at.to_le_bytes(), &len.to_le_bytes(), &flags.to_le_bytes(), &next.to_le_bytes()];
        self.poke(descriptors(queue) + 16 * u64::from(index), &fields.concat());
    }

    /// Makes a chain available, with no kick.
    pub fn offer(&mut self, queue: usize, head: u16) {
        let slot = u64::from(self.offered[queue] % QUEUE_LEN);
        self.poke(available(queue) + 4 + 2 * slot, &head.to_le_bytes());
        self.offered[queue] = self.offered[queue].wrapping_add(1);
        let index = GuestAddress(available(queue) + 2);
        self.memory.store(self.offered[queue], index, Ordering::Release).unwrap();
    }

    fn take_descriptor(&mut self, queue: usize) -> u16 {
        let index = self.next_descriptor[queue];
        self.next_descriptor[queue] = (index + 1) % QUEUE_LEN;
        index
    }

    /// Queues an access with room for `room` bytes of answer, and returns where that will be.
    pub fn post(&mut self, message: &[u8], room: u32) -> u64 {
        let head = self.take_descriptor(0);
        let tail = if room > 0 { self.take_descriptor(0) } else { head };
        self.poke(buffer(0, head), message);
        self.describe(0, tail, buffer(0, tail), room, WRITABLE, 0);
        let (len, flags) = (message.len().try_into().unwrap(), if room > 0 { NEXT } else { 0 });
        self.describe(0, head, buffer(0, head), len, flags, tail);
        self.offer(0, head);
        buffer(0, tail)
    }

    /// Returns where the interrupt will be.
    pub fn offer_interrupt_buffer(&mut self) -> u64 {
        let head = self.take_descriptor(1);
        self.describe(1, head, buffer(1, head), 20, WRITABLE, 0);
        self.offer(1, head);
        buffer(1, head)
    }

    pub fn used_count(&self, queue: usize) -> u16 {
        self.memory.load(GuestAddress(used(queue) + 2), Ordering::Acquire).unwrap()
    }

    pub fn kick(&self, queue: usize) {
        self.kicks[queue].write(1).unwrap();
    }

    /// Kicks, and waits until every access has been carried out.
    pub fn flush(&self) {
        self.kick(0);
        eventually("the accesses", || (self.used_count(0) == self.offered[0]).then_some(()));
    }

    pub fn read(&mut self, operation: u8, bar: u8, address: u64) -> [u8; 4] {
        let answer = self.post(&message(operation, bar, address, 4, &[]), 8);
        self.flush();
        self.peek(answer, 4).try_into().unwrap()
    }

    pub fn post_enable(&mut self) {
        self.post(&message(CONFIG_WRITE, 0, PCI_COMMAND, 2, &MEMORY_AND_MASTER), 0);
    }

    /// Queues QUERY_FW as a card's first command: eight accesses.
    pub fn post_query_firmware(&mut self) {
        self.post_enable();
        for (at, dword) in query_firmware_writes(MAILBOX) {
            self.post(&message(BAR_WRITE, 0, at, 4, &dword), 0);
        }
    }

    pub fn assert_firmware_version(&self) {
        assert_eq!(self.peek(MAILBOX + 2, 6), FIRMWARE);
    }

    pub fn assert_dropped(&self) {
        eventually("the connection to close", || self.front_end.get_features().err());
    }
}
