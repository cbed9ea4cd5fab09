//! Capture files as ibdump writes them: pcap, with one ERF record a packet.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_protocol::Time;
use lab::Lab;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::{DataLink, Endianness};

use crate::Error;
use crate::files::Stream;

const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_FLAG_VARYING_LENGTH: u8 = 0x04;
const ERF_HEADER_LEN: u16 = 16;
const FLUSH_AT: usize = 256 * 1024;

/// A capture file. It only ever grows by whole packets.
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
        let capture = Self(Arc::clone(&self.0));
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
        self.attempt(RecordFile::write_out)
    }

    /// As [`Self::flush`], and waits while a pipe's reader takes the rest.
    pub fn finish(&self) -> Result<(), Error> {
        self.attempt(|file| file.write_out().and_then(|()| file.stream.finish()))
    }

    fn attempt(&self, work: impl FnOnce(&mut RecordFile) -> io::Result<()>) -> Result<(), Error> {
        let mut recorder = self.lock();
        if recorder.failure.is_none() {
            recorder.failure = work(&mut recorder.file).err();
        }
        match &recorder.failure {
            None => Ok(()),
            Some(cause) => Err(Error::Capture {
                path: recorder.file.stream.path().to_owned(),
                cause: io::Error::new(cause.kind(), cause.to_string()),
            }),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Recorder {
    start: Duration,
    file: RecordFile,
    pcap: PcapWriter<Pending>,
    erf: Vec<u8>,
    failure: Option<io::Error>,
}

impl Recorder {
    fn create(path: &Path, start: Duration) -> io::Result<Self> {
        let pending = Pending::default();
        let mut file = RecordFile { stream: Stream::create(path)?, pending: pending.clone() };
        let header = PcapHeader {
            datalink: DataLink::ERF,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let pcap = PcapWriter::with_header(pending, header).map_err(io::Error::other)?;
        file.write_out()?;
        Ok(Self { start, file, pcap, erf: Vec::new(), failure: None })
    }

    fn record(&mut self, now: Time, packet: &[u8]) -> io::Result<()> {
        let stamp = self.start + (now - Time::ZERO);
        let fraction = (u64::from(stamp.subsec_nanos()) << 32) / 1_000_000_000;
        let wire_len = u16::try_from(packet.len()).map_err(io::Error::other)?;
        let record_len = wire_len.saturating_add(ERF_HEADER_LEN);
        let lost_packets = 0_u16;

        self.erf.clear();
        self.erf.extend((stamp.as_secs() << 32 | fraction).to_le_bytes());
        self.erf.extend([ERF_TYPE_INFINIBAND, ERF_FLAG_VARYING_LENGTH]);
        for field in [record_len, lost_packets, wire_len] {
            self.erf.extend(field.to_be_bytes());
        }
        self.erf.extend_from_slice(packet);

        let record =
            PcapPacket::new(stamp, record_len.into(), &self.erf[..]).map_err(io::Error::other)?;
        self.pcap.write_packet(&record).map_err(io::Error::other)?;
        if self.file.pending.bytes().len() >= FLUSH_AT {
            self.file.write_out()?;
        }
        Ok(())
    }
}

/// Whole records on their way to the file. `PcapWriter` gives no access to its own writer.
#[derive(Clone, Default)]
struct Pending(Arc<Mutex<Vec<u8>>>);

impl Pending {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct RecordFile {
    stream: Stream,
    pending: Pending,
}

impl RecordFile {
    fn write_out(&mut self) -> io::Result<()> {
        let mut pending = self.pending.bytes();
        let outcome = self.stream.write_all(&pending).and_then(|()| self.stream.flush());
        pending.clear();
        outcome
    }
}
