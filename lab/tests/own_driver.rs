//! A driver author's test: the first steps of a driver of your own, with no QEMU.

use std::sync::{Arc, Mutex};

use lab::{BusAddr, CardId, Dma, DmaError, Lab, LabOptions, Region};

const CARD: CardId = CardId(0);
const HCR: u64 = 0x80680;
const QUERY_FW: u32 = 0x4;

/// The host's memory, which the driver and the card share.
#[derive(Clone)]
struct Ram(Arc<Mutex<Vec<u8>>>);

impl Ram {
    fn with(&self, at: BusAddr, len: usize, work: impl FnOnce(&mut [u8])) -> Result<(), DmaError> {
        let (mut ram, at) = (self.0.lock().unwrap(), usize::try_from(at.0).unwrap());
        ram.get_mut(at..at.saturating_add(len)).map(work).ok_or(DmaError::Unmapped)
    }
}

impl Dma for Ram {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        self.with(at, into.len(), |bytes| into.copy_from_slice(bytes))
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.with(at, from.len(), |bytes| bytes.copy_from_slice(from))
    }
}

/// The driver under test: it posts a firmware command, and returns the status.
fn command(lab: &mut Lab, opcode: u32, mailbox: u32, toggle: bool) -> u8 {
    let go = 1 << 23 | u32::from(toggle) << 21 | opcode;
    for (offset, dword) in (HCR..).step_by(4).zip([0, 0, 0, 0, mailbox, 0, go]) {
        lab.write(CARD, Region::Bar0, offset, &dword.to_be_bytes());
    }
    let mut status = [0; 4];
    lab.read(CARD, Region::Bar0, HCR + 0x18, &mut status);
    status[0]
}

#[test]
fn the_driver_reads_the_firmware_version() -> Result<(), Box<dyn std::error::Error>> {
    let mut lab = Lab::new(&LabOptions::star(1)?)?;
    let ram = Ram(Arc::new(Mutex::new(vec![0; 0x2000])));
    lab.set_memory(CARD, Box::new(ram.clone()));
    lab.write(CARD, Region::Config, 4, &[6, 0]); // Enables the BARs and DMA.

    assert_eq!(command(&mut lab, QUERY_FW, 0x1000, true), 0);
    assert_eq!(ram.0.lock().unwrap()[0x1002..0x1004], [0, 2]); // The major version.
    assert!(lab.diagnoses().is_empty());

    // The card fails on demand.
    lab.inject("command-fails opcode=QUERY_FW times=1".parse()?)?;
    assert_eq!(command(&mut lab, QUERY_FW, 0x1000, false), 1);

    // It also names a mistake that silicon would hide: here, the same toggle twice.
    assert_eq!(command(&mut lab, QUERY_FW, 0x1000, false), 0);
    assert_eq!(lab.diagnoses()[0].diagnosis.code.name, "stale-toggle");
    Ok(())
}
