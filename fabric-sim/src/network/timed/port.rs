//! Ports, their lanes, and what an end node's ports share.

use std::collections::VecDeque;

use ib_protocol::agent::Marking;
use ib_protocol::link::Link;

use super::arbiter::Arbiter;
use super::flight::Flight;
use super::pause::Pauses;
use crate::PortId;
use crate::network::node::Node;
use crate::timing::{HostTiming, InputQueues, Line, NANO, NEVER, NONE, Pace, Picos};

/// The lanes in a mask.
#[inline(always)]
pub(super) fn lanes_in(mut mask: u16) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| (mask.trailing_zeros() & 0xf) as u8);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// One virtual lane of a port's output. The packets that wait for it lie in their inputs' buffers.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Lane {
    // What every packet touches fills the first cache line.
    /// They go below zero only for a packet that a fault hands back, or a multicast one's copies.
    pub credits: i32,
    /// The credits that the waiting packets will take.
    pub queued: u32,
    pub queues: InputQueues,
    /// When it last sent a packet, or began to have one.
    pub sent_at: Picos,
    /// Until then it drops everything.
    pub stalled_until: Picos,
    /// How many of the waiting packets began at this node.
    pub own: u16,
    /// Packets in a row that have outlived their time at the head.
    pub expired: u8,
    /// Whether a deadlock that holds it has been found since it last sent.
    pub is_explained: bool,
    /// Whether its queue has passed the threshold for marking, and has yet to drain.
    pub is_congested: bool,
    pub withheld: i32,
    /// Since when it has always had a packet.
    pub busy_since: Picos,
    /// When it last had a packet and too few credits; zero if it never has.
    pub short_at: Picos,
    pub expired_at: Picos,
    /// The time of the one [review](super::Event::Review) that counts.
    pub review_at: Picos,
    /// What has yet to go into PortVLXmitWait and PortVLXmitTimeCong.
    pub waited: Picos,
    pub congested: Picos,
}

pub(super) struct Port {
    pub id: PortId,
    pub line: Line,
    /// The port at the other end, while the link is up.
    pub peer: u32,
    /// What the node there adds before a packet can go on.
    pub onward: Picos,
    /// As many as have been used.
    pub lanes: Vec<Lane>,
    /// Since when it has had packets and could send none.
    pub blocked_since: Picos,
    /// The lanes that have packets.
    pub backlog: u16,
    /// Those that no arbitration table gives a weight.
    pub starved: u16,
    /// Those for which the peer keeps its credits.
    pub withheld: u16,
    /// Changes with the link, so that what was on the cable is lost.
    pub session: u8,
    /// Whether it may send.
    pub is_open: bool,
    pub is_end: bool,
    pub is_ethernet: bool,
    pub marking: Option<Marking>,
    pub rare: Box<Rare>,
}

/// What a packet that need not wait does not look at.
#[derive(Default)]
pub(super) struct Rare {
    pub link: Option<Link>,
    pub arbiter: Arbiter,
    /// How long a packet may wait at the head of a lane, and in the switch.
    pub head_life: Picos,
    pub switch_life: Picos,
    pub stall_count: u8,
    /// What has yet to go into PortXmitWait and PortXmitTimeCong.
    pub waited: Picos,
    pub congested: Picos,
    /// The lanes for which it returns no credit.
    pub withholds: u16,
    /// How slowly a fault has an end port empty its buffer.
    pub drain: Pace,
    /// What waits for that, and the time of the one [event](super::Event::Drain) that counts.
    pub undrained: VecDeque<u32>,
    pub drained_at: Picos,
    pub pauses: Option<Box<Pauses>>,
}

impl Port {
    pub fn new(id: PortId, node: &Node, metres: u32) -> Self {
        let mut line = Line::default();
        line.set_length(metres);
        Self {
            id,
            line,
            peer: NONE,
            onward: 0,
            lanes: Vec::new(),
            blocked_since: NEVER,
            backlog: 0,
            starved: 0,
            withheld: 0,
            session: 0,
            is_open: false,
            is_end: node.switch.is_none(),
            is_ethernet: node.socket(id.port).is_ethernet,
            marking: None,
            rare: Box::default(),
        }
    }

    /// A lane, which may be new.
    #[inline(always)]
    pub fn lane(&mut self, vl: u8, capacity: i32) -> &mut Lane {
        if self.lanes.len() <= vl.into() {
            self.add_lanes(vl, capacity);
        }
        &mut self.lanes[usize::from(vl)]
    }

    #[cold]
    fn add_lanes(&mut self, vl: u8, credits: i32) {
        let count = usize::from(vl) + 1;
        self.lanes.reserve_exact(count - self.lanes.len());
        self.lanes.resize_with(count, || Lane { credits, review_at: NEVER, ..Lane::default() });
    }

    /// Counts the time for which it has been blocked. Call before its backlog changes.
    #[inline(always)]
    pub fn end_wait(&mut self, now: Picos) {
        if self.blocked_since != NEVER {
            let waited = now.saturating_sub(std::mem::replace(&mut self.blocked_since, NEVER));
            self.rare.waited += waited;
            lanes_in(self.backlog).for_each(|vl| self.lanes[usize::from(vl)].waited += waited);
        }
    }

    /// Takes note that a flight has left a lane's queues.
    #[inline(always)]
    pub fn forget(&mut self, flight: &Flight) {
        let lane = &mut self.lanes[usize::from(flight.vl)];
        lane.queued -= u32::from(flight.blocks());
        lane.own -= u16::from(flight.is_own());
        if lane.queues.is_empty() {
            self.backlog &= !(1 << flight.vl);
        }
    }

    pub fn forget_times(&mut self) {
        (self.line.free_at, self.rare.drained_at) = (0, 0);
        self.rare.pauses.iter_mut().for_each(|pauses| pauses.forget_times());
        for lane in &mut self.lanes {
            (lane.stalled_until, lane.short_at, lane.expired_at) = (0, 0, 0);
        }
    }
}

#[derive(Default)]
pub(super) struct Host {
    /// The number of the node's port 0.
    pub first_port: u32,
    pub is_stale: bool,
    latency: Picos,
    message_gap: Picos,
    bus: Pace,
    /// When it can start its next packet, and its next message.
    pub send_at: Picos,
    message_at: Picos,
    /// When its bus has taken in what has arrived.
    received_at: Picos,
    written_at: Picos,
}

impl Host {
    pub fn new(first_port: u32, timing: HostTiming) -> Self {
        let mut host = Self { first_port, ..Self::default() };
        host.set(timing);
        host
    }

    pub fn set(&mut self, timing: HostTiming) {
        const SECOND: Picos = 1_000_000_000 * NANO;
        self.latency = Picos::from(timing.latency_nanos) * NANO;
        self.message_gap = SECOND.checked_div(timing.message_rate.into()).unwrap_or(0);
        self.bus = Pace::of_mbps(timing.pcie_mbps);
    }

    #[inline(always)]
    pub fn count_sent(&mut self, flight: &Flight, start: Picos) {
        self.send_at = start + self.bus_time(flight);
        let operation = flight.operation();
        if self.message_gap != 0
            && !operation.is_response()
            && flight.opcode != ib_protocol::Packet::CNP_OPCODE
        {
            if !operation.continues_message() {
                self.message_at = self.message_at.max(start) + self.message_gap;
            }
            if !operation.has_more() {
                self.send_at = self.send_at.max(self.message_at);
            }
        }
    }

    /// When a flight is in memory. Its CRC is checked first, and it passes no earlier one.
    #[inline(always)]
    pub fn write(&mut self, flight: &Flight, received: Picos) -> Picos {
        self.written_at = self.written_at.max(received).max(flight.tail + self.bus_time(flight));
        self.written_at + self.latency
    }

    #[inline(always)]
    fn bus_time(&self, flight: &Flight) -> Picos {
        self.bus.time(flight.payload.into())
    }

    /// When the bus has had the time for a flight whose head arrives now.
    #[inline(always)]
    pub fn receive(&mut self, flight: &Flight, now: Picos) -> Picos {
        self.received_at = self.received_at.max(now) + self.bus_time(flight);
        self.received_at
    }

    pub fn forget_times(&mut self) {
        (self.send_at, self.message_at, self.received_at, self.written_at) = (0, 0, 0, 0);
    }
}
