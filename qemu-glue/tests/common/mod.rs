//! A served lab, and the little of a driver that shows a card to be alive, on either transport.

use std::path::Path;
use std::time::{Duration, Instant};

use lab::{Lab, LabOptions};
use qemu_glue::{ServedLab, Transport};
use runtime::{Printer, Runtime, RuntimeOptions};
use tempfile::TempDir;

pub const PCI_COMMAND: u64 = 4;
pub const MEMORY_AND_MASTER: [u8; 2] = [6, 0];
pub const CONNECTX3_ID: [u8; 4] = [0xb3, 0x15, 0x03, 0x10];
pub const HCR: u64 = 0x80680;
/// Version 2.42.5000, as QUERY_FW gives it from its third byte on.
pub const FIRMWARE: [u8; 6] = [0, 2, 0x13, 0x88, 0, 42];
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Bench {
    pub lab: ServedLab,
    _directory: TempDir,
}

impl Bench {
    /// A host for each of `transports`.
    pub fn on(transports: &[Transport]) -> Self {
        Self::with(&LabOptions::star(transports.len()).unwrap(), transports)
    }

    pub fn with(lab: &LabOptions, transports: &[Transport]) -> Self {
        let directory = TempDir::new().unwrap();
        let options =
            RuntimeOptions { printer: Printer::new(std::io::sink(), false), ..Default::default() };
        let runtime = Runtime::new(Lab::new(lab).unwrap(), options).unwrap();
        let lab = ServedLab::start_with(runtime, directory.path(), 1, |host| transports[host]);
        Self { lab: lab.unwrap(), _directory: directory }
    }

    pub fn socket(&self, host: usize) -> &Path {
        &self.lab.sockets(host)[0]
    }

    /// The first message with this code, once there is one.
    pub fn diagnosis(&self, code: &'static str) -> String {
        let find = move |lab: &mut Lab| {
            let logged = lab.diagnoses().iter().find(|logged| logged.diagnosis.code.name == code);
            logged.map(|logged| logged.diagnosis.message.clone())
        };
        eventually(code, || self.lab.call(find).unwrap())
    }
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The writes to BAR0 that make QUERY_FW a card's first command.
pub fn query_firmware_writes(mailbox: u64) -> impl Iterator<Item = (u64, [u8; 4])> {
    let (go, toggle, query_fw) = (1 << 23, 1 << 21, 4);
    let dwords = [0, 0, 0, 0, u32::try_from(mailbox).unwrap(), 0, go | toggle | query_fw];
    (HCR..).step_by(4).zip(dwords.map(u32::to_be_bytes))
}
