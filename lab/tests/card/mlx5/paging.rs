//! On-demand paging.

use device_model::mlx5::abi::paging::FaultKind;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::rig::*;

const PAGES: u64 = BYTES as u64 / 4096;

/// An endpoint whose region has no pages yet, and a QP beside it that gives it some.
#[derive(Clone, Copy)]
struct Paged {
    end: Endpoint,
    mapper: Endpoint,
}

impl Paged {
    fn new(rig: &mut Rig, mut end: Endpoint) -> Self {
        end.region =
            rig.on(end).register_on_demand(end.pd, end.region.buffer, Access::ALL).unwrap();
        Self { end, mapper: rig.helper(end, rc()) }
    }

    fn map(self, rig: &mut Rig, pages: std::ops::Range<u64>) {
        rig.run(self.mapper, Work::map_pages(self.end.region, pages.clone(), pages));
    }

    fn faults(self, rig: &mut Rig) -> Vec<PageFault> {
        rig.pass(Duration::from_micros(200));
        let events = rig.on(self.end).take_events().into_iter();
        events
            .filter_map(|it| if let Event::PageFault(fault) = it { Some(fault) } else { None })
            .collect()
    }

    #[track_caller]
    fn fault(self, rig: &mut Rig) -> PageFault {
        // The peer may first wait out an RNR NAK.
        let faults =
            (0..100).map(|_| self.faults(rig)).find(|it| !it.is_empty()).unwrap_or_default();
        let [fault] = faults[..] else { panic!("there is not one page fault") };
        assert_eq!(fault.qp, self.end.qp.number);
        fault
    }

    /// Answers the one fault with all pages.
    #[track_caller]
    fn serve(self, rig: &mut Rig) -> FaultKind {
        let fault = self.fault(rig);
        assert_eq!(rig.on(self.end).poll(self.end.cq), Ok(None));
        self.map(rig, 0..PAGES + 1);
        rig.on(self.end).end_page_fault(fault, false).unwrap();
        fault.kind
    }
}

fn paged_pair() -> (Rig, Paged, Paged) {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let (a, b) = (Paged::new(&mut rig, a), Paged::new(&mut rig, b));
    (rig, a, b)
}

#[test]
fn each_side_of_each_operation_waits_for_its_pages() {
    use FaultKind as Kind;
    const LENGTH: u32 = 20_000;
    for operation in [Operation::Send, Operation::Write, Operation::Read] {
        let (mut rig, a, b) = paged_pair();
        let (here, there) = (first(a.end, LENGTH), b.end.region.slice(0, LENGTH));
        let (work, order, (from, to)) = match operation {
            Operation::Send => (Work::send(&here), [(a, Kind::GATHER), (b, Kind::RECEIVE)], (a, b)),
            Operation::Write => {
                (Work::write(&here, there), [(a, Kind::GATHER), (b, Kind::REMOTE_WRITE)], (a, b))
            }
            _ => (Work::read(&here, there), [(b, Kind::REMOTE_READ), (a, Kind::FETCH)], (b, a)),
        };
        let sent = rig.fill(from.end, LENGTH);
        rig.listen(b.end, 1);
        rig.post(a.end, work);
        for (side, kind) in order {
            assert_eq!(side.serve(&mut rig), kind, "{operation:?}");
        }
        assert_eq!(rig.next_ok(a.end).operation, Some(operation));
        assert!(rig.bytes(to.end, 0, LENGTH) == sent, "{operation:?}");
    }
}

#[test]
fn an_atomic_waits_for_the_right_to_write_and_runs_once() {
    let (mut rig, a, b) = paged_pair();
    a.map(&mut rig, 0..1);
    rig.run(b.mapper, Work::map_pages(b.end.region, 0..1, 0..0));
    let word = b.end.region.slice(8, 8);
    rig.run(a.end, Work::read(&first(a.end, 8), word));
    rig.post(a.end, Work::fetch_add(a.end.region.slice(0, 8), word, 5));
    assert_eq!(b.serve(&mut rig), FaultKind::REMOTE_WRITE);
    rig.next_ok(a.end);
    assert_eq!(rig.word(b.end, 8), 5);
}

#[test]
fn a_receive_of_an_srq_waits_for_its_pages() {
    let mut rig = Rig::new();
    let (a, b) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
    let srq = rig.on(b).create_srq(b.pd, SrqSettings::default()).unwrap();
    let b = rig.sibling(b, rc().srq(srq));
    rig.connect(a, b, usual());
    let (b, sent) = (Paged::new(&mut rig, b), rig.fill(a, 9000));
    rig.on(b.end).post_shared_receive(srq, 4, &first(b.end, BYTES)).unwrap();
    rig.post(a, Work::send(&first(a, 9000)));
    assert_eq!(b.serve(&mut rig), FaultKind::SRQ);
    assert_eq!(rig.next_ok(b.end).id, 4);
    assert!(rig.bytes(b.end, 0, 9000) == sent);
}

#[test]
fn pages_that_come_and_go_under_traffic_lose_no_byte() {
    let mut served = 0;
    for seed in 0..12 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut lab = two_port_lab(2);
        // Only then is a message under way for long enough to lose its pages.
        lab.time_links(1, &lab::TimingSettings::default());
        let mut rig = Rig::with(&lab, Options::default());
        let (a, b) = rig.pair(rc(), usual());
        let (a, b) = (Paged::new(&mut rig, a), Paged::new(&mut rig, b));
        for round in 0..6 {
            let (here, there) = (first(a.end, BYTES), b.end.region.slice(0, BYTES));
            let (work, from, to) = match round % 3 {
                0 => (Work::write(&here, there), a, b),
                1 => (Work::read(&here, there), b, a),
                _ => (Work::send(&here), a, b),
            };
            if round % 3 == 2 {
                rig.listen(b.end, round);
            }
            let sent = rig.fill(from.end, BYTES);
            rig.post(a.end, work);
            let done = (0..2000).find_map(|step| {
                rig.pass(Duration::from_nanos(random.random_range(0..3000)));
                let side = [a, b][random.random_range(0..2)];
                if step < 6 {
                    side.map(&mut rig, 0..random.random_range(0..PAGES));
                } else {
                    for fault in side.faults(&mut rig) {
                        side.map(&mut rig, 0..PAGES + 1);
                        rig.on(side.end).end_page_fault(fault, false).unwrap();
                        served += 1;
                    }
                }
                rig.on(a.end).poll(a.end.cq).unwrap()
            });
            assert_eq!(done.map(|it| it.status), Some(Status::Success), "seed {seed}");
            assert!(rig.bytes(to.end, 0, BYTES) == sent, "seed {seed}, round {round}");
        }
    }
    assert!(served > 72, "{served}");
}

#[test]
fn a_page_that_does_not_come_fails_the_request_on_either_side() {
    let (mut rig, a, b) = paged_pair();
    let work = Work::write(&first(a.end, 64), b.end.region.slice(128, 64));
    rig.post(a.end, work.clone());
    let fault = a.fault(&mut rig);
    rig.on(a.end).end_page_fault(fault, true).unwrap();
    assert_eq!(rig.next(a.end).status, Status::LocalProtection);
    assert!(rig.diagnosed(codes::PAGE_FAULT_FAILED).contains("could not be paged in"));

    rig.reconnect(a.end, b.end, usual());
    a.map(&mut rig, 0..1);
    rig.post(a.end, work);
    let fault = b.fault(&mut rig);
    assert_eq!(fault.remote, Some(b.end.region.slice(128, 64)));
    rig.on(b.end).end_page_fault(fault, true).unwrap();
    assert_eq!(rig.next(a.end).status, Status::RemoteAccess);
    assert!(rig.diagnosed(codes::PAGE_FAULT_FAILED).contains("of rkey"));
}

#[test]
fn the_answer_to_a_fault_from_before_a_reset_changes_nothing() {
    let (mut rig, a, b) = paged_pair();
    b.map(&mut rig, 0..1);
    let work = Work::write(&first(a.end, 64), b.end.region.slice(0, 64));
    rig.post(a.end, work.clone());
    let old = a.fault(&mut rig);
    rig.reconnect(a.end, b.end, usual());
    rig.on(a.end).end_page_fault(old, true).unwrap();
    rig.post(a.end, work);
    a.serve(&mut rig);
    rig.next_ok(a.end);
}

#[test]
fn faults_delay_and_fail_a_page_fault() {
    let (mut rig, a, b) = paged_pair();
    b.map(&mut rig, 0..1);
    let work = Work::write(&first(a.end, 64), b.end.region.slice(0, 64));
    rig.control("inject page-fault-late node1 delay=30ms nth=1");
    rig.post(a.end, work.clone());
    rig.pass(Duration::from_millis(29));
    assert_eq!(a.faults(&mut rig), []);
    rig.pass(Duration::from_millis(1));
    a.serve(&mut rig);
    rig.next_ok(a.end);

    a.map(&mut rig, 0..0);
    rig.control(&format!("inject page-fault-fails node1 qp={}", a.end.qp.number.0));
    assert_eq!(rig.attempt(a.end, work), Status::LocalProtection);
    assert_eq!(a.faults(&mut rig), []);
    rig.diagnosed(codes::PAGE_FAULT_FAILED);
}

#[test]
fn a_datagram_cannot_wait_for_its_buffer() {
    let (mut rig, a, b) = Rig::connected(ud(), usual());
    let b = Paged::new(&mut rig, b);
    rig.listen(b.end, 1);
    let work = rig.datagram(Work::send(&first(a, 64)), b.end);
    rig.run(a, work);
    assert_eq!(rig.next(b.end).status, Status::LocalProtection);
    rig.diagnosed(codes::PAGE_NOT_PRESENT);
}

#[test]
fn a_page_fault_that_fails_behind_another_request_still_fails_its_own() {
    let mut lab = two_port_lab(2);
    lab.time_links(1, &lab::TimingSettings::default());
    let mut rig = Rig::with(&lab, Options::default());
    let (a, b) = rig.pair(rc(), usual());
    let paged = Paged::new(&mut rig, a).end;
    rig.control("inject page-fault-fails node1 nth=1");
    let both = [a, paged].map(|from| Work::write(&first(from, 64), b.region.slice(0, 64)));
    rig.on(a).post_sends(a.qp, &both).unwrap();
    assert_eq!(
        [rig.next(a).status, rig.next(a).status],
        [Status::Success, Status::LocalProtection]
    );
}

#[test]
fn a_qp_that_matches_tags_waits_for_the_pages_of_its_sends() {
    let mut rig = Rig::new();
    let (a, b) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
    let srq = rig.on(a).create_srq(a.pd, SrqSettings::default().tags(a.cq)).unwrap();
    let a = rig.sibling(a, rc().srq(srq));
    rig.connect(a, b, usual());
    let a = Paged::new(&mut rig, a);
    rig.post(a.end, Work::write(&first(a.end, 64), b.region.slice(0, 64)));
    assert_eq!(a.serve(&mut rig), FaultKind::GATHER);
    rig.next_ok(a.end);
}
