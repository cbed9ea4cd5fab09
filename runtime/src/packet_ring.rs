//! The latest packets, in memory: a capture that can stay on, as it never fills a disk.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_protocol::Time;
use lab::LinkLayer;

use crate::capture::{CaptureFormat, append_header, append_record};

/// What a packet takes in a capture file besides itself, and here too at most.
const OVERHEAD: usize = 32;

/// The latest packets of a lab's cards. Clones share them.
#[derive(Clone, Debug)]
pub struct PacketRing(Arc<Mutex<Ring>>);

#[derive(Debug, Default)]
struct Ring {
    capacity: usize,
    format: CaptureFormat,
    /// When the lab's clock read zero, counted from 1970.
    start: Duration,
    /// The time, layer and length of each packet in `bytes`.
    packets: VecDeque<(Time, LinkLayer, usize)>,
    bytes: VecDeque<u8>,
    last_dropped: Option<Time>,
}

/// Some of a ring's packets.
pub(crate) struct Excerpt {
    pub pcap: Vec<u8>,
    pub packets: usize,
    /// Whether the ring still had all that was asked for.
    pub is_complete: bool,
}

impl PacketRing {
    /// It keeps as many packets as fit a capture file of `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Ring { capacity, ..Ring::default() })))
    }

    pub(crate) fn set_up(&self, format: CaptureFormat, start: Duration) {
        let ring = &mut *self.lock();
        (ring.format, ring.start) = (format, start);
    }

    pub(crate) fn record(&self, now: Time, layer: LinkLayer, packet: &[u8]) {
        let ring = &mut *self.lock();
        ring.packets.push_back((now, layer, packet.len()));
        ring.bytes.extend(packet);
        while ring.bytes.len() + OVERHEAD * ring.packets.len() > ring.capacity
            && let Some((time, _, length)) = ring.packets.pop_front()
        {
            ring.bytes.drain(..length);
            ring.last_dropped = Some(time);
        }
    }

    /// The packets from `first` on.
    pub(crate) fn since(&self, first: Time) -> Excerpt {
        let ring = &mut *self.lock();
        let is_complete = ring.last_dropped.is_none_or(|time| time < first);
        let mut excerpt = Excerpt { pcap: Vec::new(), packets: 0, is_complete };
        let _ = append_header(&mut excerpt.pcap, ring.format);
        let mut rest = &*ring.bytes.make_contiguous();
        for &(time, layer, length) in &ring.packets {
            let packet;
            (packet, rest) = rest.split_at(length);
            let stamp = ring.start + (time - Time::ZERO);
            if time >= first
                && append_record(&mut excerpt.pcap, ring.format, stamp, (layer, packet)).is_ok()
            {
                excerpt.packets += 1;
            }
        }
        excerpt
    }

    fn lock(&self) -> MutexGuard<'_, Ring> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn it_keeps_the_latest_packets_and_says_whether_any_is_missing() {
    let ring = PacketRing::new(3 * (100 + OVERHEAD));
    (1..=5).for_each(|number| {
        ring.record(Time::from_nanos(number.into()), LinkLayer::InfiniBand, &[number; 100])
    });
    let read = |since| {
        let Excerpt { pcap, packets, is_complete } = ring.since(Time::from_nanos(since));
        let mut file = pcap_file::pcap::PcapReader::new(&pcap[..]).unwrap();
        let numbers = std::iter::from_fn(|| Some(file.next_packet()?.unwrap().data()[115]));
        let numbers = Vec::from_iter(numbers);
        assert_eq!(numbers.len(), packets);
        (numbers, is_complete)
    };
    assert_eq!(read(2), (vec![3, 4, 5], false));
    assert_eq!(read(3), (vec![3, 4, 5], true));
    assert_eq!(read(5), (vec![5], true));
}
