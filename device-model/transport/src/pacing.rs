//! Whose turn it is on timed links, where a QP also waits for its lane and for its own rate.

use std::collections::{BTreeMap, VecDeque};

use ib_protocol::agent::Throttle;
use ib_protocol::ethernet::Dcqcn;
use ib_protocol::packet::{Lrh, Operation};
use ib_protocol::{Deadlines, Packet, Qpn, Time};

use crate::{Adapter, Engine, Operands, Qp, Segment, Service};

const PICOS_PER_NANO: u128 = 1000;

/// What a card has on timed links.
#[derive(Debug)]
pub struct Pacing {
    pub(crate) slowdown: u32,
    /// A waiting QP may now need another lane.
    pub(crate) has_migrated: bool,
}

impl Pacing {
    pub fn new(slowdown: u32) -> Self {
        Self { slowdown, has_migrated: false }
    }
}

/// The bit that stands for a VL of a port, in a set of lanes.
pub fn lane_bit(port: u8, vl: u8) -> u32 {
    1 << (u32::from(port.saturating_sub(1) & 1) * 16 + u32::from(vl & 0xf))
}

/// When a QP's next packet may start, in picoseconds, under a clock that counts nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
struct Spacing(u128);

impl Spacing {
    fn ready_at(self) -> Time {
        Time::from_nanos(self.0.div_ceil(PICOS_PER_NANO).try_into().unwrap_or(u64::MAX))
    }

    /// A packet starts now. A short wait for its turn is made up, but idle time is not saved.
    fn charge(&mut self, now: Time, picos: u128) {
        let start = u128::from(now.as_nanos()) * PICOS_PER_NANO;
        self.0 = if self.0 + picos <= start { start } else { self.0 } + picos;
    }
}

struct Lane {
    bit: u32,
    urgent: VecDeque<u32>,
    normal: VecDeque<u32>,
}

/// QPs that have left the engine's ready queues, and keep their marks of being in them.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Those that were ever used, with the one that was served last at the end.
    lanes: Vec<Lane>,
    /// Those that their own rate holds back, each until its [`Spacing::ready_at`].
    paused: Deadlines<u32>,
    spacings: BTreeMap<u32, Spacing>,
    /// Of the QPs that have been told of congestion.
    pub throttles: BTreeMap<u32, Throttle>,
    /// Of the RoCE QPs that have sent or got a CNP.
    pub dcqcn: BTreeMap<u32, Dcqcn>,
    latest_was_urgent: bool,
}

impl Waiting {
    fn lane(&mut self, bit: u32) -> &mut Lane {
        let place = self.lanes.iter().position(|lane| lane.bit == bit).unwrap_or_else(|| {
            self.lanes.push(Lane { bit, urgent: VecDeque::new(), normal: VecDeque::new() });
            self.lanes.len() - 1
        });
        &mut self.lanes[place]
    }

    pub fn forget(&mut self, slot: u32, is_queued: bool) {
        self.throttles.remove(&slot);
        self.dcqcn.remove(&slot);
        if let Some(spacing) = self.spacings.remove(&slot) {
            self.paused.remove(spacing.ready_at(), slot);
        }
        if is_queued {
            let queues = self.lanes.iter_mut().flat_map(|it| [&mut it.urgent, &mut it.normal]);
            queues.for_each(|queue| queue.retain(|&other| other != slot));
        }
    }
}

impl<A: Adapter> Qp<A> {
    /// The lane of a datagram or a frame is not known before its WQE is read, so that of the last one
    /// stands for it.
    fn lane(&self, card: &A) -> u32 {
        let qp = &self.common;
        let vl = match &self.requester.request.operands {
            _ if qp.special == Some(Qpn::SMI) => Lrh::MANAGEMENT_VL,
            Operands::Datagram(to) => to.route.lane(qp.port(card)),
            _ => qp.path.route.lane(qp.port(card)),
        };
        lane_bit(qp.path.port, vl)
    }
}

impl<A: Adapter> Engine<A> {
    /// Chooses the QP for the next [`poll_transmit`](Self::poll_transmit) among those that may send
    /// now on one of the `open` [lanes](lane_bit). Returns false if there is none, and the engine
    /// then has no work until [`Self::waits_for`] says.
    pub fn choose(&mut self, card: &mut A, open: u32) -> bool {
        self.sort(card);
        let waiting = self.waiting.get_or_insert_default();
        let first = |has: fn(&Lane) -> bool| {
            waiting.lanes.iter().position(|lane| lane.bit & open != 0 && has(lane))
        };
        let urgent = first(|lane| !lane.urgent.is_empty());
        let Some(place) = urgent.or_else(|| first(|lane| !lane.normal.is_empty())) else {
            return false;
        };
        let lane = &mut waiting.lanes[place];
        match urgent {
            Some(_) => self.ready.urgent.extend(lane.urgent.pop_front()),
            None => self.ready.normal.extend(lane.normal.pop_front()),
        }
        waiting.lanes[place..].rotate_left(1);
        waiting.latest_was_urgent = urgent.is_some();
        true
    }

    /// Empties the ready queues into those of what each QP waits for.
    fn sort(&mut self, card: &mut A) {
        let (now, waiting) = (card.now(), self.waiting.get_or_insert_default());
        if card.pacing().is_some_and(|pacing| std::mem::take(&mut pacing.has_migrated)) {
            for lane in &mut waiting.lanes {
                self.ready.urgent.append(&mut lane.urgent);
                self.ready.normal.append(&mut lane.normal);
            }
        }
        self.ready.normal.extend(std::iter::from_fn(|| waiting.paused.pop_due(now)));
        while let Some(slot) = self.ready.urgent.pop_front() {
            let Some(qp) = self.qps.get(slot) else { continue };
            waiting.lane(qp.lane(card)).urgent.push_back(slot);
        }
        while let Some(slot) = self.ready.normal.pop_front() {
            let Some(qp) = self.qps.get(slot) else { continue };
            match waiting.spacings.get(&slot).map(|spacing| spacing.ready_at()) {
                Some(end) if end > now => waiting.paused.insert(end, slot),
                _ => waiting.lane(qp.lane(card)).normal.push_back(slot),
            }
        }
    }

    /// The lanes on which QPs wait, and when the next of the others may go.
    pub fn waits_for(&self) -> (u32, Option<Time>) {
        let Some(waiting) = &self.waiting else { return (0, None) };
        let used = waiting.lanes.iter().filter(|it| !it.urgent.is_empty() || !it.normal.is_empty());
        (used.fold(0, |all, lane| all | lane.bit), waiting.paused.next())
    }

    /// Holds back the QP that has just sent `packet`, as its static rate and congestion control ask.
    /// Returns whether the payload had to be read from the host's memory, apart from its WQE.
    pub fn note_sent(&mut self, card: &mut A, port: u8, packet: &Packet) -> bool {
        let (slot, now, link) = (self.latest, card.now(), card.agent().port(port).link());
        let slowdown = card.pacing().map_or(1, |pacing| pacing.slowdown);
        if let Some(qp) = self.qps.get_mut(slot).filter(|qp| qp.common.service == Service::Raw) {
            qp.common.attributes.path.route.sl = packet.lane();
            return true;
        }
        let (Some(qp), Some(waiting), Some(link), Ok(view)) =
            (self.qps.get(slot), &mut self.waiting, link, packet.parse())
        else {
            return false;
        };
        let request = &qp.requester.request;
        if !waiting.latest_was_urgent && qp.common.special.is_none() {
            let rate = match &request.operands {
                Operands::Datagram(to) => to.route.rate,
                _ => qp.common.path.route.rate,
            };
            let own = link.picos(packet.wire_len());
            let at_rate = |mbps| own * u64::from(link.data_mbps()) / u64::from(mbps);
            let mut unmarked = Throttle::new(slowdown);
            let throttle = waiting.throttles.get_mut(&slot).unwrap_or(&mut unmarked);
            let delay = card.agent_mut().injection_delay(port, throttle, view.lrh.sl(), own, now);
            let limit = waiting.dcqcn.get_mut(&slot);
            let paced = limit.map_or(0, |it| it.pace(link.data_mbps(), packet.wire_len(), now));
            let picos = link.static_mbps(rate).map_or(0, at_rate).max(own + delay).max(paced);
            if picos > own {
                let picos = u128::from(picos) * u128::from(slowdown);
                waiting.spacings.entry(slot).or_default().charge(now, picos);
            }
        }
        match view.bth.operation() {
            Operation::ACKNOWLEDGE => false,
            operation if operation.is_response() => true,
            _ if request.opcode.fetches() => false,
            _ => request.data.segments.iter().any(|it| matches!(it, Segment::Memory(_))),
        }
    }
}

#[test]
fn spacing_loses_no_picosecond_and_saves_up_no_time() {
    let mut spacing = Spacing::default();
    for _ in 0..1000 {
        spacing.charge(spacing.ready_at(), 2560);
    }
    assert_eq!(spacing.ready_at(), Time::from_nanos(2560));
    spacing.charge(Time::from_nanos(9000), 2560);
    assert_eq!(spacing.ready_at(), Time::from_nanos(9003));
}
