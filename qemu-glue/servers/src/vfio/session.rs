//! One client's use of one card: its requests, carried out.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ib_protocol::Diagnosis;
use lab_core::{Card, CardId, Lab, Region};
use runtime::Watcher;
use rustix::io::Errno;
use rustix::process::Pid;

use super::channel::{Channel, Closed};
use super::interrupts::{self, Interrupts};
use super::message::{Access, DmaMap, MAX_TRANSFER, Reply, Request, Violation};
use super::sharing;
use crate::codes;
use crate::memory::GuestMemory;
use crate::sockets::key;

/// A session's sources of events.
pub const STREAM: u32 = 0;
const UNMASK: u32 = 1;

/// VFIO's regions of a PCI device: six BARs, the ROM, configuration space and VGA.
const REGIONS: u32 = 9;

fn region_at(index: u32) -> Option<Region> {
    match index {
        0 => Some(Region::Bar0),
        2 => Some(Region::Bar2),
        7 => Some(Region::Config),
        _ => None,
    }
}

pub struct Session {
    pub channel: Channel,
    pub device: Device,
}

impl Session {
    pub fn new(
        stream: UnixStream,
        card: CardId,
        watcher: &Watcher,
        lab: &mut Lab,
    ) -> io::Result<Self> {
        let client = rustix::net::sockopt::socket_peercred(&stream).ok().map(|peer| peer.pid);
        let stream = Arc::new(stream);
        let to_wake = Arc::downgrade(&stream);
        let memory = GuestMemory::new(move || {
            if let Some(stream) = to_wake.upgrade() {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
        let channel = Channel::new(watcher.watch(stream, key(card, STREAM))?);
        lab.set_memory(card, memory.dma());
        lab.give(lab_core::Input::DelegateMsixMasking(card));
        let vectors = lab.card(card).msix_vectors();
        let interrupts = Interrupts::new(vectors, watcher.clone(), key(card, UNMASK));
        let (greeted, sharing_checked) = (false, false);
        let device = Device { card, client, greeted, sharing_checked, memory, interrupts };
        Ok(Self { channel, device })
    }

    /// Handles one read's worth of requests.
    pub fn serve(&mut self, lab: &mut Lab) -> Result<(), Closed> {
        if self.device.memory.is_lost() {
            return Err(Violation::MemoryLost.into());
        }
        self.channel.receive()?;
        while let Some(message) = self.channel.next_message()? {
            let request = Request::parse(message.header, message.body)?;
            self.device.check_handshake(request)?;
            message.header.reply(message.output, |reply| {
                self.device.carry_out(request, message.descriptors, reply, lab)
            });
        }
        if self.device.memory.is_lost() {
            return Err(Violation::MemoryLost.into());
        }
        // As on PCI, no reply passes an interrupt. After a pause, the driver's time-out is due too.
        self.device.forward_interrupts(lab);
        self.channel.flush()
    }

    /// Leaves the card as a power cut would, and lets go of the guest's memory.
    pub fn end(mut self, lab: &mut Lab) {
        self.device.reset(lab);
        lab.set_memory(self.device.card, GuestMemory::new(|| ()).dma());
    }
}

pub struct Device {
    card: CardId,
    client: Option<Pid>,
    greeted: bool,
    sharing_checked: bool,
    memory: GuestMemory,
    pub interrupts: Interrupts,
}

impl Device {
    fn check_handshake(&self, request: Request<'_>) -> Result<(), Violation> {
        match (request, self.greeted) {
            (Request::Version(0), false) => Ok(()),
            (Request::Version(major), false) => Err(Violation::Version(major)),
            (Request::Version(_), true) | (_, false) => Err(Violation::Handshake),
            (_, true) => Ok(()),
        }
    }

    fn carry_out(
        &mut self,
        request: Request<'_>,
        descriptors: Vec<OwnedFd>,
        reply: Reply<'_>,
        lab: &mut Lab,
    ) -> Result<(), Errno> {
        match request {
            Request::Write(access, data) => {
                self.write(access, data, lab)?;
                reply.accessed(access, 0);
            }
            Request::WriteMany(writes) => {
                let done = writes.filter(|(access, data)| self.write(*access, data, lab).is_ok());
                reply.written_many(done.count() as u64);
            }
            Request::Read(access) => {
                let region = checked_region(lab.card(self.card), access)?;
                let data = reply.accessed(access, access.count as usize);
                lab.read(self.card, region, access.offset, data);
            }
            Request::SetIrqs(request) => {
                // An unmask must see the level that the writes before it have left.
                self.forward_interrupts(lab);
                self.interrupts.configure(request, descriptors)?;
            }
            Request::DmaMap(request) => self.map(request, descriptors, lab)?,
            Request::DmaUnmap(request) => {
                self.memory.unmap(request.range()).map_err(|error| error.errno())?;
                reply.unmapped(request);
            }
            Request::Reset => self.reset(lab),
            Request::Version(_) => {
                self.greeted = true;
                let note = Diagnosis::new(codes::CLIENT_ATTACHED, "a virtual machine has the card");
                lab.diagnose(Some(self.card), note);
                reply.version();
            }
            Request::DeviceInfo => reply.resettable_pci_device(REGIONS, interrupts::INDEXES),
            Request::RegionInfo(REGIONS..) => return Err(Errno::INVAL),
            Request::RegionInfo(index) => {
                let card = lab.card(self.card);
                let size = region_at(index).map_or(0, |region| card.region_size(region));
                reply.region_info(index, size, !card.checks_send_buffers());
            }
            Request::IrqInfo(index) => {
                let (flags, count) = self.interrupts.info(index)?;
                reply.irq_info(index, flags, count);
            }
            Request::Unsupported => return Err(Errno::NOTSUP),
        }
        Ok(())
    }

    fn write(&mut self, access: Access, data: &[u8], lab: &mut Lab) -> Result<(), Errno> {
        let region = checked_region(lab.card(self.card), access)?;
        // By the time that a driver touches the card, the guest's RAM is all there.
        if !self.sharing_checked && region != Region::Config {
            self.sharing_checked = true;
            if let Some(complaint) = sharing::complaint(&self.memory, self.client) {
                lab.diagnose(Some(self.card), Diagnosis::new(codes::RAM_NOT_SHARED, complaint));
            }
        }
        lab.write(self.card, region, access.offset, data);
        Ok(())
    }

    fn map(
        &mut self,
        request: DmaMap,
        mut files: Vec<OwnedFd>,
        lab: &mut Lab,
    ) -> Result<(), Errno> {
        let DmaMap { address, size, file_offset, writable } = request;
        let source = files.pop().map(|file| (file.into(), file_offset));
        if !files.is_empty() {
            return Err(Errno::INVAL);
        }
        lab.give(lab_core::Input::Mapped(self.card));
        self.memory.map(address, size, writable, source).map_err(|error| {
            let message = format!("cannot map {size:#x} bytes at {address:#x}: {error}");
            lab.diagnose(Some(self.card), Diagnosis::new(codes::MAPPING_REFUSED, message));
            error.errno()
        })
    }

    fn reset(&mut self, lab: &mut Lab) {
        lab.reset(self.card);
        self.interrupts.reset();
    }

    pub fn forward_interrupts(&mut self, lab: &mut Lab) {
        while let Some(interrupt) = lab.poll_interrupt(self.card) {
            self.interrupts.raise(interrupt);
        }
    }
}

fn checked_region(card: &Card, access: Access) -> Result<Region, Errno> {
    let end = access.offset.saturating_add(access.count.into());
    region_at(access.region)
        .filter(|&region| access.count as usize <= MAX_TRANSFER && end <= card.region_size(region))
        .ok_or(Errno::INVAL)
}
