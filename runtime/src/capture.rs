//! Capture files in pcap's format.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::ethernet::Frame;
use lab::{Lab, LinkLayer};
use pcap_file::pcap::PcapHeader;
use pcap_file::{DataLink, Endianness};

use crate::Error;
use crate::files::{Stream, copy_of};

const ERF_TYPE_ETHERNET: u8 = 2;
const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_FLAG_VARYING_LENGTH: u8 = 0x04;
const ERF_HEADER_LEN: usize = 16;
const FLUSH_AT: usize = 256 * 1024;

/// How a capture holds packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CaptureFormat {
    /// As ibdump does, with an ERF record for each. It holds frames too.
    #[default]
    Erf,
    /// As tcpdump does: frames alone, without their FCS.
    Ethernet,
}

impl CaptureFormat {
    /// The plainest that holds all of a lab's packets.
    pub fn of(lab: &Lab) -> Self {
        if lab.runs(LinkLayer::Ethernet) && !lab.runs(LinkLayer::InfiniBand) {
            Self::Ethernet
        } else {
            Self::Erf
        }
    }
}

/// A capture file. It only ever grows by whole packets.
#[derive(Clone)]
pub struct Capture(Arc<Mutex<Recorder>>);

impl Capture {
    /// Creates the file. Packets are stamped with `start`, counted from 1970, plus the lab's time.
    pub fn create(path: &Path, format: CaptureFormat, start: Duration) -> Result<Self, Error> {
        let recorder = Recorder::create(path, format, start)
            .map_err(|cause| Error::Capture { path: path.to_owned(), cause })?;
        Ok(Self(Arc::new(Mutex::new(recorder))))
    }

    /// Records the packets of `lab`'s cards from now on.
    pub fn tap(&self, lab: &mut Lab) {
        let capture = self.clone();
        lab.set_tap(move |now, layer, packet| capture.record(now, layer, packet));
    }

    /// Records one packet, with its CRCs.
    pub fn record(&self, now: Time, layer: LinkLayer, packet: &[u8]) {
        let mut recorder = self.lock();
        if recorder.failure.is_none() {
            recorder.failure = recorder.record(now, layer, packet).err();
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
    format: CaptureFormat,
    start: Duration,
    stream: Stream,
    /// Whole records on their way to the file.
    pending: Vec<u8>,
    failure: Option<io::Error>,
}

impl Recorder {
    fn create(path: &Path, format: CaptureFormat, start: Duration) -> io::Result<Self> {
        let mut recorder = Self {
            format,
            start,
            stream: Stream::create(path)?,
            pending: Vec::new(),
            failure: None,
        };
        append_header(&mut recorder.pending, format)?;
        recorder.write_out().map(|()| recorder)
    }

    fn record(&mut self, now: Time, layer: LinkLayer, packet: &[u8]) -> io::Result<()> {
        append_record(
            &mut self.pending,
            self.format,
            self.start + (now - Time::ZERO),
            (layer, packet),
        )?;
        if self.pending.len() >= FLUSH_AT { self.write_out() } else { Ok(()) }
    }

    fn write_out(&mut self) -> io::Result<()> {
        let outcome = self.stream.write_all(&self.pending).and_then(|()| self.stream.flush());
        self.pending.clear();
        outcome
    }
}

pub(crate) fn append_header(file: &mut Vec<u8>, format: CaptureFormat) -> io::Result<()> {
    let header = PcapHeader {
        datalink: if format == CaptureFormat::Erf { DataLink::ERF } else { DataLink::ETHERNET },
        endianness: Endianness::Little,
        ..PcapHeader::default()
    };
    header.write_to(file).map(drop).map_err(io::Error::other)
}

/// `stamp` counts from 1970.
pub(crate) fn append_record(
    file: &mut Vec<u8>,
    format: CaptureFormat,
    stamp: Duration,
    (layer, packet): (LinkLayer, &[u8]),
) -> io::Result<()> {
    let (kind, padding) = match layer {
        LinkLayer::InfiniBand => (ERF_TYPE_INFINIBAND, &[][..]),
        LinkLayer::Ethernet => (ERF_TYPE_ETHERNET, &[0; 2][..]),
    };
    let (erf_len, packet) = match format {
        CaptureFormat::Erf => (ERF_HEADER_LEN + padding.len(), packet),
        CaptureFormat::Ethernet => (0, &packet[..packet.len().saturating_sub(Frame::FCS_LEN)]),
    };
    let seconds = u32::try_from(stamp.as_secs()).map_err(io::Error::other)?;
    let fraction = (u64::from(stamp.subsec_nanos()) << 32) / 1_000_000_000;
    let wire_len = u16::try_from(packet.len()).map_err(io::Error::other)?;
    let record_len = u16::try_from(erf_len + packet.len()).map_err(io::Error::other)?;
    let lost_packets = 0_u16;

    // pcap's own header: the time, and the length as captured and as sent.
    let header = [seconds, stamp.subsec_micros(), record_len.into(), record_len.into()];
    file.extend(header.map(u32::to_le_bytes).as_flattened());
    if format == CaptureFormat::Erf {
        file.extend((stamp.as_secs() << 32 | fraction).to_le_bytes());
        file.extend([kind, ERF_FLAG_VARYING_LENGTH]);
        file.extend([record_len, lost_packets, wire_len].map(u16::to_be_bytes).as_flattened());
        file.extend(padding);
    }
    file.extend_from_slice(packet);
    Ok(())
}
