//! A served lab, and the little of a driver that shows a card to be alive.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use lab::{Lab, LabOptions};
use qemu_glue::ServedLab;
use runtime::{Printer, Runtime, RuntimeOptions};
use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::TempDir;
use vfio_user::Client;

pub const BAR0: u32 = 0;
pub const CONFIG: u32 = 7;
pub const PCI_COMMAND: u64 = 4;
pub const MEMORY_AND_MASTER: [u8; 2] = [6, 0];
pub const CONNECTX3_ID: [u8; 4] = [0xb3, 0x15, 0x03, 0x10];
pub const HCR: u64 = 0x80680;
pub const RAM_AT: u64 = 0x10_0000;
pub const RAM_LEN: u64 = 0x4000;
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Bench {
    pub lab: ServedLab,
    _directory: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let mut options = RuntimeOptions::default();
        options.printer = Printer::new(std::io::sink(), false);
        let runtime =
            Runtime::new(Lab::new(&LabOptions::star(2).unwrap()).unwrap(), options).unwrap();
        Self { lab: ServedLab::start(runtime, directory.path(), 1).unwrap(), _directory: directory }
    }

    pub fn socket(&self, host: usize) -> &Path {
        &self.lab.sockets(host)[0]
    }

    pub fn client(&self, host: usize) -> Client {
        Client::new(self.socket(host)).unwrap()
    }

    /// The first message with this code, once there is one.
    pub fn diagnosis(&self, code: &'static str) -> String {
        let find = move |lab: &mut Lab| {
            let logged = lab.diagnoses().iter().find(|logged| logged.diagnosis.code.name == code);
            logged.map(|logged| logged.diagnosis.message.clone())
        };
        eventually(code, || self.lab.call(find).unwrap())
    }

    /// Checks that a new client can have the card, and that its DMA works.
    pub fn assert_usable(&self, host: usize) {
        let (mut client, ram) = (self.client(host), ram());
        client.dma_map(0, RAM_AT, RAM_LEN, ram.as_raw_fd()).unwrap();
        assert_eq!(query_firmware(&mut client), 0);
        let mut version = [0; 8];
        ram.read_exact_at(&mut version, 0).unwrap();
        assert_eq!(version[2..], [0, 2, 0x13, 0x88, 0, 42], "firmware 2.42.5000");
    }
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn ram() -> File {
    let file = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(RAM_LEN).unwrap();
    file
}

/// The dwords that make QUERY_FW, with its mailbox at `RAM_AT`, a card's first command.
pub fn query_firmware_writes() -> impl Iterator<Item = (u64, [u8; 4])> {
    let (go, toggle, query_fw) = (1 << 23, 1 << 21, 4);
    let dwords = [0, 0, 0, 0, u32::try_from(RAM_AT).unwrap(), 0, go | toggle | query_fw];
    (HCR..).step_by(4).zip(dwords.map(u32::to_be_bytes))
}

/// Returns the command's status.
pub fn query_firmware(client: &mut Client) -> u8 {
    client.region_write(CONFIG, PCI_COMMAND, &MEMORY_AND_MASTER).unwrap();
    for (offset, dword) in query_firmware_writes() {
        client.region_write(BAR0, offset, &dword).unwrap();
    }
    eventually("the go bit to clear", || {
        let mut last = [0; 4];
        client.region_read(BAR0, HCR + 24, &mut last).unwrap();
        (last[1] & 0x80 == 0).then_some(last[0])
    })
}
