//! Two cards on vfio-user, and a well-behaved client's first command.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use qemu_glue::Transport;
use rustix::fs::{MemfdFlags, memfd_create};
use vfio_user::Client;

pub use crate::common::*;

pub const BAR0: u32 = 0;
pub const CONFIG: u32 = 7;
pub const RAM_AT: u64 = 0x10_0000;
pub const RAM_LEN: u64 = 0x4000;

impl Bench {
    pub fn new() -> Self {
        Self::on(&[Transport::VfioUser; 2])
    }

    pub fn client(&self, host: usize) -> Client {
        Client::new(self.socket(host)).unwrap()
    }

    /// Checks that a new client can have the card, and that its DMA works.
    pub fn assert_usable(&self, host: usize) {
        let (mut client, ram) = (self.client(host), ram());
        client.dma_map(0, RAM_AT, RAM_LEN, ram.as_raw_fd()).unwrap();
        assert_eq!(query_firmware(&mut client), 0);
        let mut version = [0; 8];
        ram.read_exact_at(&mut version, 0).unwrap();
        assert_eq!(version[2..], FIRMWARE);
    }
}

pub fn ram() -> File {
    let file = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(RAM_LEN).unwrap();
    file
}

/// Returns the command's status.
pub fn query_firmware(client: &mut Client) -> u8 {
    client.region_write(CONFIG, PCI_COMMAND, &MEMORY_AND_MASTER).unwrap();
    for (offset, dword) in query_firmware_writes(RAM_AT) {
        client.region_write(BAR0, offset, &dword).unwrap();
    }
    eventually("the go bit to clear", || {
        let mut last = [0; 4];
        client.region_read(BAR0, HCR + 24, &mut last).unwrap();
        (last[1] & 0x80 == 0).then_some(last[0])
    })
}
