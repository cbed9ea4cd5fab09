//! Capture files as ibdump writes them: pcap, with one ERF record a packet.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_protocol::Time;
use lab::Lab;
use pcap_file::pcap::PcapHeader;
use pcap_file::{DataLink, Endianness};

use crate::Error;
use crate::files::{Stream, copy_of};

const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_FLAG_VARYING_LENGTH: u8 = 0x04;
const ERF_HEADER_LEN: usize = 16;
const FLUSH_AT: usize = 256 * 1024;

/// A capture file. It only ever grows by whole packets.
#[derive(Clone)]
pub struct Capture(Arc<Mutex<Recorder>>);

impl Capture {
    /// Creates the file. Packets are stamped with `start`, counted from 1970, plus the lab's time.
    pub fn create(path: &Path, start: Duration) -> Result<Self, Error> {
        let recorder = Recorder::create(path, start)
            .map_err(|cause| Error::Capture { path: path.to_owned(), cause })?;
        Ok(Self(Arc::new(Mutex::new(recorder))))
    }

    /// Records the packets of `lab`'s cards from now on.
    pub fn tap(&self, lab: &mut Lab) {
        let capture = self.clone();
        lab.set_tap(move |now, packet| capture.record(now, packet));
    }

    /// Records one packet, LRH to VCRC.
    pub fn record(&self, now: Time, packet: &[u8]) {
        let mut recorder = self.lock();
        if recorder.failure.is_none() {
            recorder.failure = recorder.record(now, packet).err();
        }
    }

    /// Writes out what is buffered, or queues it for a pipe's reader. After an error the capture
    /// takes no more packets, and every flush repeats the error.
    pub fn flush(&self) -> Result<(), Error> {
        self.attempt(Recorder::write_out)
    }

    /// As [`Self::flush`], and waits while a pipe's reader takes the rest.
    pub fn finish(&self) -> Result<(), Error> {
        self.attempt(|recorder| recorder.write_out().and_then(|()| recorder.stream.finish()))
    }

    fn attempt(&self, work: impl FnOnce(&mut Recorder) -> io::Result<()>) -> Result<(), Error> {
        let mut recorder = self.lock();
        if recorder.failure.is_none() {
            recorder.failure = work(&mut recorder).err();
        }
        let Some(cause) = &recorder.failure else { return Ok(()) };
        Err(Error::Capture { path: recorder.stream.path().to_owned(), cause: copy_of(cause) })
    }

    fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Recorder {
    start: Duration,
    stream: Stream,
    /// Whole records on their way to the file.
    pending: Vec<u8>,
    failure: Option<io::Error>,
}

impl Recorder {
    fn create(path: &Path, start: Duration) -> io::Result<Self> {
        let mut recorder =
            Self { start, stream: Stream::create(path)?, pending: Vec::new(), failure: None };
        append_header(&mut recorder.pending)?;
        recorder.write_out().map(|()| recorder)
    }

    fn record(&mut self, now: Time, packet: &[u8]) -> io::Result<()> {
        append_record(&mut self.pending, self.start + (now - Time::ZERO), packet)?;
        if self.pending.len() >= FLUSH_AT { self.write_out() } else { Ok(()) }
    }

    fn write_out(&mut self) -> io::Result<()> {
        let outcome = self.stream.write_all(&self.pending).and_then(|()| self.stream.flush());
        self.pending.clear();
        outcome
    }
}

pub(crate) fn append_header(file: &mut Vec<u8>) -> io::Result<()> {
    let header = PcapHeader {
        datalink: DataLink::ERF,
        endianness: Endianness::Little,
        ..PcapHeader::default()
    };
    header.write_to(file).map(drop).map_err(io::Error::other)
}

/// `stamp` counts from 1970.
pub(crate) fn append_record(file: &mut Vec<u8>, stamp: Duration, packet: &[u8]) -> io::Result<()> {
    let seconds = u32::try_from(stamp.as_secs()).map_err(io::Error::other)?;
    let fraction = (u64::from(stamp.subsec_nanos()) << 32) / 1_000_000_000;
    let wire_len = u16::try_from(packet.len()).map_err(io::Error::other)?;
    let record_len = u16::try_from(ERF_HEADER_LEN + packet.len()).map_err(io::Error::other)?;
    let lost_packets = 0_u16;

    // pcap's own header: the time, and the length as captured and as sent.
    let header = [seconds, stamp.subsec_micros(), record_len.into(), record_len.into()];
    file.extend(header.map(u32::to_le_bytes).as_flattened());
    file.extend((stamp.as_secs() << 32 | fraction).to_le_bytes());
    file.extend([ERF_TYPE_INFINIBAND, ERF_FLAG_VARYING_LENGTH]);
    file.extend([record_len, lost_packets, wire_len].map(u16::to_be_bytes).as_flattened());
    file.extend_from_slice(packet);
    Ok(())
}
