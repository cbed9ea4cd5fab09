//! Traffic that the fabric makes itself, between CAs with or without a card.

use std::time::Duration;

use ib_protocol::agent::{Agent, Becn, Throttle};
use ib_protocol::ethernet::{Dcqcn, PortEvent};
use ib_protocol::layout::Layout;
use ib_protocol::packet::{Lrh, Operation, Reth, Transport};
use ib_protocol::{Lid, Mtu, PKey, Packet, Qpn, Time};

use super::flight::{Flight, Kind, OVERHEAD, ROCE_OVERHEAD};
use super::port::lanes_in;
use super::{Event, Timed};
use crate::PortId;
use crate::network::discard::Discard;
use crate::network::node::Node;
use crate::timing::{NEVER, NONE, Pace, Picos};

#[allow(clippy::cast_possible_truncation, reason = "a header is short")]
const RETH_LEN: u16 = Reth::SIZE as u16;
#[allow(clippy::cast_possible_truncation, reason = "a notice has no payload")]
const NOTICE_LEN: u16 = Packet::CNP_LEN as u16;

const ROCE_NOTICE_LEN: u16 = ROCE_OVERHEAD + 16;
const NOTICE_PRIORITY: u8 = 6;

/// A stream of RDMA writes. Its packets have the size of RC's, but nothing acknowledges them, and
/// what the fabric drops is not sent again. Start from [`Flow::new`] and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flow {
    /// The sender: a CA's port.
    pub from: PortId,
    /// The receiver: another.
    pub to: PortId,
    /// The payload in all. With `u64::MAX` it goes on until it is stopped.
    pub bytes: u64,
    /// The payload of each write.
    pub message_bytes: u32,
    /// By default, the smaller of the two ports', and 4096 on Ethernet.
    pub mtu: Option<Mtu>,
    /// Its service level, or its priority.
    pub sl: u8,
    /// Its partition. By default, the first in the sender's table in which it reaches the receiver.
    pub pkey: Option<PKey>,
    /// The most that it puts on the wire, in Mb/s.
    pub mbps: Option<u32>,
    /// It starts when all of these have ended.
    pub after: Vec<FlowId>,
    /// It starts this much later still.
    pub delay: Duration,
    /// Whether [`Sample`](super::Sample)s follow it.
    pub sampled: bool,
}

impl Flow {
    /// The most flows that a fabric remembers.
    pub const MAX_COUNT: usize = 1 << 21;
    /// The most entries that the `after` of all those may have.
    pub const MAX_DEPENDENCIES: usize = 1 << 23;

    /// One that starts at once, on service level 0, with writes of 1 MiB.
    pub fn new(from: PortId, to: PortId, bytes: u64) -> Self {
        Self {
            from,
            to,
            bytes,
            message_bytes: 1 << 20,
            mtu: None,
            sl: 0,
            pkey: None,
            mbps: None,
            after: Vec::new(),
            delay: Duration::ZERO,
            sampled: false,
        }
    }
}

/// A flow's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId(pub u32);

/// How far a flow has come. Bytes are payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct FlowStatus {
    pub from: PortId,
    pub to: PortId,
    pub sl: u8,
    /// What it was asked to send.
    pub bytes: u64,
    pub sent: u64,
    pub delivered: u64,
    pub lost: u64,
    /// The packets that were delivered.
    pub packets: u64,
    /// How often congestion control has told it to slow down.
    pub becns: u64,
    pub started: Option<Time>,
    /// When the last of its packets arrived or was dropped.
    pub ended: Option<Time>,
}

struct Stream {
    status: FlowStatus,
    /// The bytes that it has yet to send, in all and of the write that it has begun.
    left: u64,
    left_of_message: u32,
    message_bytes: u32,
    /// Until it starts, these are as it was given them, or zero.
    mtu: u16,
    slid: Lid,
    dlid: Lid,
    pkey: PKey,
    pace: Pace,
    throttle: Throttle,
    /// That of both its ends, if it runs on Ethernet.
    dcqcn: Option<Box<Dcqcn>>,
    delay: Picos,
    /// The time of the one [event](Event::Flow) that counts.
    due: Picos,
    /// How many flows it still waits for.
    waits_for: u32,
    /// The first of those that wait for it, in [`Flows::followers`].
    followers: u32,
    is_sampled: bool,
}

#[derive(Default)]
pub(crate) struct Flows {
    streams: Vec<Stream>,
    /// Chains of a flow and the place of the next.
    followers: Vec<(FlowId, u32)>,
    pub unfinished: usize,
    /// The payload of all flows so far.
    pub(super) delivered: u64,
}

impl Flows {
    pub fn count(&self) -> usize {
        self.streams.len()
    }

    pub fn dependencies(&self) -> usize {
        self.followers.len()
    }

    pub fn status(&self, id: FlowId) -> Option<FlowStatus> {
        self.streams.get(id.0 as usize).map(|stream| stream.status)
    }

    #[inline(always)]
    pub(super) fn has_more(&self, id: FlowId) -> bool {
        self.streams[id.0 as usize].left != 0
    }
}

fn bytes_of(mtu: Mtu) -> u16 {
    u16::try_from(mtu.bytes()).unwrap_or(u16::MAX)
}

fn link_mbps(agent: &Agent, at: PortId) -> u32 {
    agent.port(at.port).link().map_or(0, |link| link.data_mbps())
}

impl Stream {
    /// Takes its path from the ports as they are now.
    fn find_path(&mut self, nodes: &[Node]) {
        let ends = [self.status.from, self.status.to];
        let [from, to] = ends.map(|end| nodes[end.node.index()].agent.port(end.port));
        (self.slid, self.dlid) = (from.lid(), to.lid());
        if self.mtu == 0 {
            self.mtu = bytes_of(if self.dcqcn.is_some() {
                Mtu::B4096
            } else {
                from.active_mtu().min(to.active_mtu())
            });
        }
        let wanted = self.pkey.partition();
        let is_wanted = |key: &PKey| key.partition() != 0 && [0, key.partition()].contains(&wanted);
        let mut keys = from.pkeys().iter().copied().filter(is_wanted);
        let shared = keys.clone().find(|&key| to.find_pkey(key).is_some());
        // A sender outside the partition has no key that any port admits.
        self.pkey = shared.or(keys.next()).unwrap_or_default();
    }

    #[inline(always)]
    fn next_packet(&self, id: FlowId, now: Picos) -> Flight {
        let is_first = self.left_of_message == 0;
        let of_message = if is_first { self.message_bytes } else { self.left_of_message };
        let rest = self.left.min(of_message.into());
        let payload = u16::try_from(rest).unwrap_or(u16::MAX).min(self.mtu);
        let operation = match (is_first, rest == payload.into()) {
            (true, true) => Operation::WRITE_ONLY,
            (true, false) => Operation::WRITE_FIRST,
            (false, false) => Operation::WRITE_MIDDLE,
            (false, true) => Operation::WRITE_LAST,
        };
        let reth = if is_first { RETH_LEN } else { 0 };
        Flight {
            slid: self.slid,
            dlid: self.dlid,
            pkey: self.pkey,
            len: reth
                + payload.next_multiple_of(4)
                + if self.dcqcn.is_some() { ROCE_OVERHEAD } else { OVERHEAD },
            is_frame: self.dcqcn.is_some(),
            payload,
            opcode: operation.0,
            sl: self.status.sl,
            ..Flight::new(Kind::Data, id.0, now)
        }
    }

    #[inline(always)]
    fn count_sent(&mut self, payload: u16) {
        if self.left_of_message == 0 {
            self.left_of_message = self.message_bytes;
        }
        self.left_of_message -= u32::from(payload);
        self.left -= u64::from(payload);
        self.status.sent += u64::from(payload);
    }
}

impl Timed {
    /// The flow must have been checked.
    pub(super) fn add_flow(&mut self, nodes: &mut [Node], flow: &Flow) -> FlowId {
        let id = FlowId(u32::try_from(self.flows.count()).unwrap_or(NONE));
        let mut waits_for = 0;
        for earlier in &flow.after {
            let earlier = &mut self.flows.streams[earlier.0 as usize];
            if earlier.status.ended.is_none() {
                let place = u32::try_from(self.flows.followers.len()).unwrap_or(NONE);
                self.flows.followers.push((id, std::mem::replace(&mut earlier.followers, place)));
                waits_for += 1;
            }
        }
        let delay = self.clock.picos(flow.delay);
        self.flows.streams.push(Stream {
            status: FlowStatus {
                from: flow.from,
                to: flow.to,
                sl: flow.sl,
                bytes: flow.bytes,
                sent: 0,
                delivered: 0,
                lost: 0,
                packets: 0,
                becns: 0,
                started: None,
                ended: None,
            },
            left: flow.bytes,
            left_of_message: 0,
            message_bytes: flow.message_bytes,
            mtu: flow.mtu.map_or(0, bytes_of),
            slid: Lid(0),
            dlid: Lid(0),
            pkey: flow.pkey.unwrap_or_default(),
            pace: Pace::of_mbps(flow.mbps.unwrap_or(0)),
            throttle: Throttle::new(self.settings.slowdown),
            dcqcn: nodes[flow.from.node.index()]
                .socket(flow.from.port)
                .is_ethernet
                .then(|| Dcqcn::new(self.settings.slowdown).into()),
            delay,
            due: NEVER,
            waits_for,
            followers: NONE,
            is_sampled: flow.sampled,
        });
        self.flows.unfinished += 1;
        if waits_for == 0 && delay == 0 {
            self.begin_flow(nodes, id);
        } else if waits_for == 0 {
            self.plan_flow(id, self.now + delay);
        }
        id
    }

    #[inline]
    fn plan_flow(&mut self, id: FlowId, due: Picos) {
        self.flows.streams[id.0 as usize].due = due;
        self.calendar.push(due, Event::Flow(id));
    }

    pub(super) fn resume_flow(&mut self, nodes: &mut [Node], id: FlowId) {
        let stream = self.flows.streams.get_mut(id.0 as usize);
        let Some(stream) = stream.filter(|stream| stream.due == self.now) else { return };
        stream.due = NEVER;
        if stream.status.started.is_none() {
            self.begin_flow(nodes, id);
        } else {
            self.offer(nodes, id);
        }
    }

    fn begin_flow(&mut self, nodes: &mut [Node], id: FlowId) {
        let stream = &mut self.flows.streams[id.0 as usize];
        stream.status.started = Some(self.clock.time(self.now));
        stream.find_path(nodes);
        if stream.is_sampled {
            self.sampler.follow(id);
        }
        self.offer(nodes, id);
        self.end_if_done(id);
    }

    pub fn forget_flows(&mut self) -> bool {
        let is_quiet = self.is_quiet();
        if is_quiet {
            self.flows = Flows { delivered: self.flows.delivered, ..Flows::default() };
        }
        is_quiet
    }

    /// Queues a flow's next packet. It has one at most in a queue, so a port's flows take turns.
    #[inline]
    fn offer(&mut self, nodes: &mut [Node], id: FlowId) {
        let stream = &mut self.flows.streams[id.0 as usize];
        if stream.left == 0 {
            return;
        }
        let (mut flight, from) = (stream.next_packet(id, self.now), stream.status.from);
        flight.vl = if flight.is_frame {
            flight.sl
        } else {
            nodes[from.node.index()].agent.port(from.port).vl_for(flight.sl)
        };
        let number = self.flights.insert(flight);
        if flight.vl == Lrh::MANAGEMENT_VL {
            stream.count_sent(flight.payload);
            stream.left = 0;
            self.discard(number, from, Discard::NoLane);
        } else {
            self.enqueue(nodes, number, self.number(from));
        }
    }

    /// Follows a flow's packet that has started on its line with the next, when that is due.
    #[inline(always)]
    pub(super) fn follow_sent(
        &mut self,
        nodes: &mut [Node],
        id: FlowId,
        sent: &Flight,
        start: Picos,
    ) {
        let stream = &mut self.flows.streams[id.0 as usize];
        stream.count_sent(sent.payload);
        let from = stream.status.from;
        let number = self.hosts[from.node.index()].first_port + u32::from(from.port);
        let (duration, now) =
            (self.ports[number as usize].line.free_at - start, self.clock.time(start));
        let agent = &mut nodes[from.node.index()].agent;
        let least = match &mut stream.dcqcn {
            Some(dcqcn) => duration.max(dcqcn.pace(link_mbps(agent, from), sent.len.into(), now)),
            None => {
                duration
                    + agent.injection_delay(from.port, &mut stream.throttle, sent.sl, duration, now)
            }
        };
        let gap = stream.pace.time(sent.len.into()).max(least);
        if gap == duration || stream.left == 0 {
            self.offer(nodes, id);
        } else {
            self.plan_flow(id, start + gap);
        }
    }

    #[inline]
    pub(super) fn deliver_to_flow(&mut self, nodes: &mut [Node], number: u32, at: PortId) {
        let (flight, agent) = (self.flights[number], &mut nodes[at.node.index()].agent);
        let id = FlowId(flight.owner);
        let stream = &mut self.flows.streams[id.0 as usize];
        let status = &mut stream.status;
        if at != if flight.kind == Kind::Data { status.to } else { status.from } {
            return self.discard(number, at, Discard::WrongLid);
        } else if !flight.is_frame && agent.port(at.port).find_pkey(flight.pkey).is_none() {
            return self.discard(number, at, Discard::InboundPKey);
        }
        self.flights.remove(number);
        if flight.kind == Kind::Notice {
            status.becns += 1;
            if let Some(dcqcn) = &mut stream.dcqcn {
                agent.port_mut(at.port).count_event(PortEvent::CnpHandled);
                return dcqcn.slow_down(link_mbps(agent, at), self.clock.time(self.now));
            }
            // A flow has no QPs, so the log shows its number.
            let (sl, qp) = (flight.sl, Qpn(id.0));
            let becn = Becn {
                sl,
                transport: Transport::RC,
                local_qp: qp,
                remote_qp: qp,
                remote_lid: flight.slid,
            };
            return agent.note_becn(
                at.port,
                &mut stream.throttle,
                &becn,
                self.clock.time(self.now),
            );
        }
        status.delivered += u64::from(flight.payload);
        status.packets += 1;
        self.flows.delivered += u64::from(flight.payload);
        if stream.left == 0 {
            self.end_if_done(id);
        }
        if flight.has_fecn {
            self.notify(nodes, &flight, at);
        }
    }

    #[inline(never)]
    fn notify(&mut self, nodes: &mut [Node], marked: &Flight, at: PortId) {
        let agent = &mut nodes[at.node.index()].agent;
        let mut notice = Flight {
            slid: marked.dlid,
            dlid: marked.slid,
            pkey: marked.pkey,
            len: NOTICE_LEN,
            opcode: Packet::CNP_OPCODE,
            sl: marked.sl,
            vl: agent.port(at.port).vl_for(marked.sl),
            ..Flight::new(Kind::Notice, marked.owner, self.now)
        };
        if let Some(dcqcn) = &mut self.flows.streams[marked.owner as usize].dcqcn {
            agent.port_mut(at.port).count_event(PortEvent::MarkReceived);
            if !dcqcn.notifies(self.clock.time(self.now)) {
                return;
            }
            agent.port_mut(at.port).count_event(PortEvent::CnpSent);
            notice = Flight { len: ROCE_NOTICE_LEN, vl: NOTICE_PRIORITY, is_frame: true, ..notice };
        } else {
            agent.note_fecn(at.port, marked.sl);
        }
        if notice.vl != Lrh::MANAGEMENT_VL {
            let number = self.flights.insert(notice);
            self.enqueue(nodes, number, self.number(at));
        }
    }

    pub(super) fn count_lost(&mut self, id: FlowId, payload: u16) {
        self.flows.streams[id.0 as usize].status.lost += u64::from(payload);
        self.end_if_done(id);
    }

    /// Has a flow send no more. One that has not started ends at once.
    pub(super) fn stop_flow(&mut self, nodes: &mut [Node], id: FlowId) {
        let Some(stream) = self.flows.streams.get_mut(id.0 as usize) else { return };
        stream.left = 0;
        stream.status.started.get_or_insert(self.clock.time(self.now));
        let from = stream.status.from;
        let number = self.number(from);
        for vl in lanes_in(self.ports[number as usize].backlog) {
            let is_its = |_, flight: &Flight| flight.kind == Kind::Data && flight.owner == id.0;
            self.purge(nodes, (number, vl), None, is_its);
        }
        self.serve(nodes, number);
        self.end_if_done(id);
    }

    fn end_if_done(&mut self, id: FlowId) {
        let Stream { status, left, followers, .. } = &mut self.flows.streams[id.0 as usize];
        if *left != 0 || status.delivered + status.lost != status.sent || status.ended.is_some() {
            return;
        }
        status.ended = Some(self.clock.time(self.now));
        let mut place = *followers;
        while let Some(&(follower, next)) = self.flows.followers.get(place as usize) {
            let stream = &mut self.flows.streams[follower.0 as usize];
            stream.waits_for -= 1;
            if stream.waits_for == 0 {
                let due = self.now + stream.delay;
                self.plan_flow(follower, due);
            }
            place = next;
        }
        self.flows.unfinished -= 1;
        self.has_news = true;
        if self.flows.unfinished == 0 {
            self.sample();
        }
    }
}
