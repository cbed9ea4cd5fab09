//! The engine, through a card that has no ABI: its queues are lists, and its memory is one region.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use ib_protocol::agent::{self, Agent, NodeSpec};
use ib_protocol::diagnosis::Result;
use ib_protocol::mad::{Attribute, Class, Mad, Method, NodeType, PhysicalState, PortState};
use ib_protocol::{Diagnosis, Gid, Guid, Lid, Packet, Psn, Qpn, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use transport::*;

const QP: u32 = 7;
const KEY: u32 = 0x42;
const MEMORY: usize = 1 << 16;
const MTU: u32 = 256;

#[derive(Default)]
struct Lists {
    sends: Vec<(Opcode, Sge, Sge)>,
    receives: VecDeque<Sge>,
    taken: u32,
}

#[derive(Debug, PartialEq)]
enum Done {
    Sent(u32),
    Received(u32),
    Failed(Status),
}

struct Card {
    now: Time,
    agent: Agent,
    rng: ChaCha8Rng,
    memory: Vec<u8>,
    done: Vec<Done>,
    events: Vec<Event>,
    counted: Vec<Counter>,
    /// The WQE that was fetched last.
    fetched: RefCell<usize>,
}

impl Adapter for Card {
    type Queues = Lists;
    type Place = usize;

    fn now(&self) -> Time {
        self.now
    }
    fn features(&self) -> Features {
        Features {
            is_enabled: true,
            max_message: 1 << 20,
            loopback: false,
            in_order_dma: true,
            big_endian_atomics: false,
            verifies_checksums: false,
        }
    }
    fn agent(&self) -> &Agent {
        &self.agent
    }
    fn agent_mut(&mut self) -> &mut Agent {
        &mut self.agent
    }
    fn rng(&mut self) -> &mut impl rand::Rng {
        &mut self.rng
    }
    fn slot(&self, qpn: Qpn) -> u32 {
        qpn.0
    }
    fn special_qp(&self, _: Qpn, _: u8) -> Option<Qpn> {
        None
    }
    fn group_members(&self, _: Gid, _: &mut Vec<GroupMember>) -> Result<()> {
        Ok(())
    }
    fn has_send(&self, lists: &Lists, index: u32) -> bool {
        (index as usize) < lists.sends.len()
    }
    fn fetch_send(&self, lists: &Lists, index: u32, out: &mut SendRequest) -> Result<bool> {
        (out.places, *self.fetched.borrow_mut()) = (1, index as usize);
        Ok(self.has_send(lists, index))
    }
    fn decode_send(&self, lists: &Lists, out: &mut SendRequest) -> Result<(), WorkError> {
        let (opcode, local, remote) = lists.sends[*self.fetched.borrow()];
        (out.opcode, out.signaled) = (opcode, true);
        out.operands = Operands::Rdma { address: remote.address, rkey: remote.key };
        out.data.clear();
        out.data.push(Segment::Memory(local));
        Ok(())
    }
    fn run_local(&mut self, _: &Lists, _: &SendRequest) -> Result<()> {
        Ok(())
    }
    fn take_recv(
        &mut self,
        lists: &mut Lists,
        _: Option<u32>,
        out: &mut RecvRequest,
    ) -> Result<bool> {
        let Some(sge) = lists.receives.pop_front() else { return Ok(false) };
        (out.index, lists.taken) = (lists.taken, lists.taken + 1);
        out.data.clear();
        out.data.push(Segment::Memory(sge));
        Ok(true)
    }
    fn drain_recv(&mut self, lists: &mut Lists) -> Result<Range<u32>> {
        let first = lists.taken;
        lists.taken += u32::try_from(lists.receives.drain(..).count()).unwrap();
        Ok(first..lists.taken)
    }
    fn xrc_pd(&self, _: &Lists, _: u32) -> Result<u32> {
        Ok(0)
    }
    fn translate(&mut self, _: &Lists, _: u32, sge: Sge, _: Access) -> Result<usize> {
        let start = usize::try_from(sge.address).unwrap();
        let is_granted = sge.key == KEY && start + sge.length as usize <= MEMORY;
        is_granted.then_some(start).ok_or_else(|| Diagnosis::new(codes::ACCESS_DENIED, "no").into())
    }
    fn read(&self, place: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.memory[place..][..into.len()]);
        Ok(())
    }
    fn write(&mut self, place: usize, from: &[u8]) -> Result<()> {
        self.memory[place..][..from.len()].copy_from_slice(from);
        Ok(())
    }
    fn extents(&self, place: usize, length: usize, out: &mut Vec<Extent>) -> Result<()> {
        out.push(Extent { address: place as u64, length });
        Ok(())
    }
    fn invalidate(&mut self, _: &Lists, _: u32, _: u32) -> Result<()> {
        Ok(())
    }
    fn complete(&mut self, _: &Lists, done: &WorkCompletion<'_>) -> bool {
        self.done.push(match *done {
            WorkCompletion::Sent { index, .. } => Done::Sent(index),
            WorkCompletion::Received(_, received) => Done::Received(received.length),
            WorkCompletion::ReceivedFrame(..) => unreachable!("its ports run InfiniBand"),
            WorkCompletion::SendFailed { status, .. }
            | WorkCompletion::ReceiveFailed { status, .. } => Done::Failed(status),
        });
        true
    }
    fn raise(&mut self, _: &mut Lists, event: Event) {
        self.events.push(event);
    }
    fn report(&mut self, _: Box<Diagnosis>) {}
    fn count(&mut self, _: &Self::Queues, _: u8, counter: Counter) {
        self.counted.push(counter);
    }
    fn count_traffic(&mut self, _: &Lists, _: Traffic, _: u32, _: usize) {}
}

struct End {
    engine: Engine<Card>,
    card: Card,
}

impl End {
    /// With an active port, and an RC QP that is connected to the other end's.
    fn new(lid: u16) -> Self {
        let spec = NodeSpec::new(NodeType::CA, Guid(lid.into()), 1);
        let (link, mut agent) = (spec.link.train(spec.link), Agent::new(spec));
        agent.set_enabled(1, true);
        agent.set_link(1, link);
        for state in [PortState::ARMED, PortState::ACTIVE] {
            let info = agent.port(1).info().with_lid(Lid(lid)).with_sm_lid(Lid(9));
            let info = info.with_state(state).with_physical_state(PhysicalState(0));
            let set =
                Mad::request(Class::SUBNET, Method::SET, Attribute::PORT_INFO, 1).with_data(&info);
            agent.handle(&set, agent::Arrival::new(1, Lid(9), false), Time::ZERO);
        }
        let mut card = Card {
            now: Time::ZERO,
            agent,
            rng: ChaCha8Rng::seed_from_u64(0),
            memory: (0..MEMORY)
                .map(|at| u8::try_from((at + usize::from(lid)) % 251).unwrap())
                .collect(),
            done: Vec::new(),
            events: Vec::new(),
            counted: Vec::new(),
            fetched: RefCell::default(),
        };
        let route = Route { dlid: Lid(3 - lid), ..Route::default() };
        let attributes = QpAttributes {
            qpn: Qpn(QP),
            remote_qpn: Qpn(QP),
            send_depth: 16,
            has_receive_queue: true,
            mtu: MTU,
            path: Path { port: 1, pkey_index: 0, ack_timeout: 10, route },
            ack_interval: 64,
            retries: 2,
            rnr_retries: 7,
            rnr_timer: 1,
            requester_reads: 1,
            responder_reads: 1,
            remote_read: true,
            remote_write: true,
            ..QpAttributes::default()
        };
        let mut engine = Engine::default();
        engine.insert(QP, attributes, Lists::default());
        for state in [QpState::Rtr, QpState::Rts] {
            let (attributes, psn) = (QpAttributes { state, ..attributes }, Psn(0xff_fffe));
            let change =
                Modification { attributes, send_psn: psn, receive_psn: psn, report_drained: false };
            engine.with(&mut card, QP, |qp, card| qp.modify(card, &change));
        }
        Self { engine, card }
    }

    fn post(&mut self, opcode: Opcode, local: Sge, remote: Sge) {
        self.engine.with(&mut self.card, QP, |qp, card| {
            qp.queues_mut().sends.push((opcode, local, remote));
            qp.handle_doorbell(card);
        });
    }

    fn receive(&mut self, sge: Sge) {
        self.engine.with(&mut self.card, QP, |qp, _| qp.queues_mut().receives.push_back(sge));
    }

    fn bytes(&self, sge: Sge) -> &[u8] {
        &self.card.memory[usize::try_from(sge.address).unwrap()..][..sge.length as usize]
    }
}

fn sge(address: u64, length: u32) -> Sge {
    Sge { address, length, key: KEY }
}

/// Runs for `millis`, and loses the packets that `carries` refuses.
fn run(ends: &mut [End; 2], millis: u64, mut carries: impl FnMut(&Packet) -> bool) {
    let end = ends[0].card.now + Duration::from_millis(millis);
    loop {
        while let Some(from) = ends.iter().position(|end| end.engine.has_work()) {
            let End { engine, card } = &mut ends[from];
            if let Some((port, packet)) = engine.poll_transmit(card).filter(|sent| carries(&sent.1))
            {
                let End { engine, card } = &mut ends[1 - from];
                engine.handle_packet(card, port, &packet);
            }
        }
        let next = ends.iter().filter_map(|end| end.engine.next_deadline()).min();
        let Some(now) = next.filter(|&next| next < end) else { return };
        for End { engine, card } in &mut *ends {
            card.now = now;
            engine.handle_timeout(card);
        }
    }
}

#[test]
fn sends_writes_and_reads_arrive_in_order_when_every_seventh_packet_is_lost() {
    let (mut ends, mut packets) = ([1, 2].map(End::new), 0);
    let [sent, written, read] = [0, 10_000, 20_000].map(|at| sge(at, 3 * MTU + 5));
    ends[1].receive(sge(0, 4096));
    ends[0].post(Opcode::Send, sent, sent);
    ends[0].post(Opcode::Write, written, written);
    ends[0].post(Opcode::Read, read, read);
    run(&mut ends, 100, |_| {
        packets += 1;
        packets % 7 != 0
    });
    assert_eq!(ends[0].card.done, [0, 1, 2].map(Done::Sent));
    assert_eq!(ends[1].card.done, [Done::Received(sent.length)]);
    assert!(ends[1].card.counted.contains(&Counter::RqOutOfSequence));
    for part in [sent, written, read] {
        assert_eq!(ends[0].bytes(part), ends[1].bytes(part));
    }
    assert_ne!(ends[0].bytes(sge(30_000, 8)), ends[1].bytes(sge(30_000, 8)));
}

#[test]
fn a_send_waits_for_its_receive() {
    let mut ends = [1, 2].map(End::new);
    ends[0].post(Opcode::Send, sge(0, 8), sge(0, 0));
    run(&mut ends, 1, |_| true);
    assert!(ends[0].card.done.is_empty() && ends[0].card.counted.contains(&Counter::SqRnrNak));
    ends[1].receive(sge(0, 8));
    run(&mut ends, 1, |_| true);
    assert_eq!(ends[0].card.done, [Done::Sent(0)]);
}

#[test]
fn a_bad_key_fails_both_ends_and_flushes_the_rest() {
    let mut ends = [1, 2].map(End::new);
    ends[1].receive(sge(0, 8));
    ends[0].post(Opcode::Write, sge(0, 8), Sge { key: 0, ..sge(0, 8) });
    ends[0].post(Opcode::Send, sge(0, 8), sge(0, 0));
    run(&mut ends, 1, |_| true);
    assert_eq!(ends[0].card.done, [Status::RemoteAccess, Status::Flushed].map(Done::Failed));
    assert_eq!(ends[1].card.done, [Done::Failed(Status::Flushed)]);
    assert_eq!(ends[1].card.events, [Event::AccessError]);
}

#[test]
fn a_dead_peer_uses_up_the_retries() {
    let mut ends = [1, 2].map(End::new);
    ends[0].post(Opcode::Write, sge(0, 8), sge(0, 8));
    run(&mut ends, 100, |_| false);
    assert_eq!(ends[0].card.done, [Done::Failed(Status::RetriesExceeded)]);
    assert_eq!(ends[0].card.counted.iter().filter(|&&it| it == Counter::SqTimeout).count(), 3);
}

#[test]
fn a_burst_takes_the_middle_of_a_write_up_to_the_next_ack() {
    let (mut ends, mut burst, whole) = ([1, 2].map(End::new), Burst::default(), sge(0, 100 * MTU));
    ends[0].post(Opcode::Write, whole, whole);
    let [from, to] = &mut ends;
    let (port, first) = from.engine.poll_transmit(&mut from.card).unwrap();
    to.engine.handle_packet(&mut to.card, port, &first);
    let (port, middle) = from.engine.poll_transmit(&mut from.card).unwrap();
    let view = middle.parse().unwrap();
    from.engine.offer_burst(&mut from.card, &view, 1000, &mut burst);
    let taken =
        to.engine.handle_burst(&mut to.card, (port, &middle, &view), &burst, |card, places| {
            assert_eq!(places, burst.extents);
            let (start, length) = (2 * MTU as usize, places[0].length);
            card.write(start, &from.card.memory[start..][..length]).unwrap();
            length
        });
    assert_eq!(taken, 61);
    from.engine.commit_burst(&mut from.card, (&middle, &view), taken);
    let mut packets = 0;
    run(&mut ends, 1, |_| {
        packets += 1;
        true
    });
    assert_eq!((packets, &ends[0].card.done[..]), (100 - 63 + 1, &[Done::Sent(0)][..]));
    assert_eq!(ends[0].bytes(whole), ends[1].bytes(whole));
}
