//! A card's packets between its engine and its ports, while their data is fetched or their lane is full.

use std::collections::VecDeque;
use std::time::Duration;

use device_model::{CardTiming, lane_bit};
use ib_protocol::link::Link;
use ib_protocol::{Packet, Time};

/// CNPs, the firmware's MADs and a QP's first datagram do not wait for a lane to open. Past this many
/// bytes in it, they are lost.
const MAX_BYTES: usize = 4 << 20;

struct Lane {
    port: u8,
    vl: u8,
    /// Each with the time at which its data is there.
    packets: VecDeque<(Time, Packet)>,
    bytes: usize,
    /// With this many bytes it takes no more: what keeps the link full during a fetch.
    window: usize,
}

pub(crate) struct Outlet {
    timing: CardTiming,
    slowdown: u32,
    /// Those that were ever used.
    lanes: Vec<Lane>,
}

impl Outlet {
    pub fn new(timing: CardTiming, slowdown: u32) -> Self {
        Self { timing, slowdown, lanes: Vec::new() }
    }

    /// A packet leaves only once all of it has crossed the bus.
    fn fetch_nanos(&self, bytes: usize) -> u64 {
        let crossing = (bytes as u64 * 8000).checked_div(self.timing.pcie_mbps.into());
        u64::from(self.timing.fetch_ns) + crossing.unwrap_or(0)
    }

    /// Returns false if the packet is lost.
    pub fn push(
        &mut self,
        (port, link): (u8, Option<Link>),
        packet: Packet,
        is_fetched: bool,
        now: Time,
    ) -> bool {
        let (vl, bytes) = (packet.lane(), packet.wire_len());
        let wait = if is_fetched { self.fetch_nanos(bytes) * u64::from(self.slowdown) } else { 0 };
        let mbps = u64::from(link.map_or(0, |link| link.data_mbps()));
        let in_fetch = self.fetch_nanos(Packet::MAX_LEN) * mbps / 8000;
        let place = self.lanes.iter().position(|it| (it.port, it.vl) == (port, vl));
        let place = place.unwrap_or_else(|| {
            self.lanes.push(Lane { port, vl, packets: VecDeque::new(), bytes: 0, window: 0 });
            self.lanes.len() - 1
        });
        let lane = &mut self.lanes[place];
        lane.window = usize::try_from(in_fetch).unwrap_or(MAX_BYTES).min(MAX_BYTES / 2) + bytes;
        if lane.bytes >= MAX_BYTES {
            return false;
        }
        lane.bytes += bytes;
        lane.packets.push_back((now + Duration::from_nanos(wait), packet));
        true
    }

    /// Takes a packet whose data is there, and whose VL is among those that `open` gives for its port.
    pub fn pop(&mut self, now: Time, open: impl Fn(u8) -> u16) -> Option<(u8, Packet)> {
        let lane = self.lanes.iter_mut().find(|lane| {
            lane.packets.front().is_some_and(|it| it.0 <= now)
                && open(lane.port) >> lane.vl & 1 != 0
        })?;
        let (_, packet) = lane.packets.pop_front()?;
        lane.bytes -= packet.wire_len();
        Some((lane.port, packet))
    }

    /// The lanes that take another packet.
    pub fn open(&self) -> u32 {
        let full = self.lanes.iter().filter(|lane| lane.bytes >= lane.window);
        full.fold(u32::MAX, |open, lane| open & !lane_bit(lane.port, lane.vl))
    }

    /// When the next fetch that anything waits for ends.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.lanes.iter().filter_map(|it| Some(it.packets.front()?.0)).filter(|&at| at > now).min()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.packets.is_empty())
    }
}
