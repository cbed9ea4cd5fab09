//! What a guest has, whichever protocol it speaks: RAM, descriptors and register accesses.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use device_model::mlx4::abi::command::Opcode;
use device_model::mlx4::abi::query::QueryFw;
use device_model::mlx4::abi::register::{Hcr, bar0, uar};
use lab::Region;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::choices::Choices;

pub(super) const RAM_AT: u64 = 0x10_0000;
pub(super) const RAM_BYTES: u64 = 0x1_0000;
const MAILBOX: u64 = RAM_BYTES - 0x1000;
const PCI_COMMAND: u64 = 4;
const MSIX_CAPABILITY: u64 = 0x9c;
const MEMORY_AND_MASTER: [u8; 2] = [6, 0];

/// A write of these bytes, or a read of as many.
pub(super) struct Access {
    pub region: Region,
    pub offset: u64,
    pub data: Vec<u8>,
}

impl Access {
    pub fn choose(choose: &mut Choices) -> Self {
        let (region, base) = choose.pick(&[
            (Region::Config, 0),
            (Region::Config, PCI_COMMAND),
            (Region::Config, MSIX_CAPABILITY),
            (Region::Bar0, bar0::HCR),
            (Region::Bar0, bar0::MSIX_TABLE),
            (Region::Bar0, bar0::RESET),
            (Region::Bar0, bar0::SIZE - 4),
            (Region::Bar2, uar::BAR_SIZE / 2),
        ]);
        let length = choose.pick(&[4, 4, 2, 1, 8, 0, 64, 4096, 4097]);
        let (offset, byte) = (choose.mostly(base, Choices::wide), choose.any());
        Self { region, offset, data: vec![choose.pick(&[0x86, 0, 0xff, byte]); length] }
    }

    /// The writes that turn the card on and give its first command, with a mailbox in RAM.
    pub fn command(opcode: Opcode, toggle: bool) -> [Self; 2] {
        let hcr = Hcr::default().with_input(RAM_AT + MAILBOX).with_output(RAM_AT + MAILBOX);
        let hcr = hcr.with_opcode(opcode).with_toggle(toggle).with_go(true);
        [
            Self { region: Region::Config, offset: PCI_COMMAND, data: MEMORY_AND_MASTER.into() },
            Self { region: Region::Bar0, offset: bar0::HCR, data: hcr.0.into() },
        ]
    }

    pub fn any_command(choose: &mut Choices) -> [Self; 2] {
        let opcodes = [Opcode::QUERY_FW, Opcode::MAP_FA, Opcode::RUN_FW, Opcode::QUERY_DEV_CAP];
        let mut accesses = Self::command(choose.pick(&opcodes), choose.any());
        choose.spoil(&mut accesses[1].data);
        accesses
    }
}

pub(super) struct Guest {
    pub ram: File,
    /// Three eventfds, and then descriptors that are of the wrong kind, full or at their end.
    descriptors: Vec<OwnedFd>,
}

impl Guest {
    pub fn new() -> Self {
        let ram = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).expect("a memfd"));
        ram.set_len(RAM_BYTES).expect("a memfd grows");
        let event = |_| eventfd(0, EventfdFlags::CLOEXEC).expect("an eventfd");
        let mut descriptors: Vec<_> = (0..4).map(event).collect();
        rustix::io::write(&descriptors[3], &(u64::MAX - 1).to_ne_bytes())
            .expect("an empty eventfd");
        descriptors.extend([
            std::io::pipe().expect("a pipe").0.into(),
            UnixStream::pair().expect("a socket pair").0.into(),
            ram.try_clone().expect("a descriptor").into(),
        ]);
        Self { ram, descriptors }
    }

    pub fn eventfd(&self, index: usize) -> BorrowedFd<'_> {
        self.descriptors[index].as_fd()
    }

    /// Usually `count` times `right`, and otherwise too many, too few or others.
    pub fn descriptors<'a>(
        &'a self,
        choose: &mut Choices,
        right: BorrowedFd<'a>,
        count: usize,
    ) -> Vec<BorrowedFd<'a>> {
        let other = self.descriptors[choose.index(self.descriptors.len())].as_fd();
        let count = choose.mostly(count, |choose| choose.pick(&[0, 1, 2, 17, 40]));
        vec![if choose.one_in(4) { other } else { right }; count]
    }

    /// Cuts the RAM's file short, or makes it whole again.
    pub fn resize(&self, choose: &mut Choices) {
        let length = choose.pick(&[RAM_BYTES, 0, 0x1000, MAILBOX]);
        self.ram.set_len(length).expect("a memfd takes any length");
    }

    pub fn store(&self, offset: u64, bytes: &[u8]) {
        self.ram.write_all_at(bytes, offset).expect("a memfd grows");
    }

    /// Whether the answer to QUERY_FW has come by DMA.
    pub fn has_firmware_answer(&self) -> bool {
        let mut answer = QueryFw::default();
        self.ram.read_exact_at(&mut answer.0, MAILBOX).is_ok() && answer.interface_revision() == 3
    }
}
