//! The built-in SM beside another, which the test plays at the second host.

use fabric_sim::codes;
use ib_protocol::Lid;
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method, SmInfo, SmState, Status};

use crate::bench::{Bench, generate};

const HANDOVER: u32 = 1;
const ACKNOWLEDGE: u32 = 2;
const DISABLE: u32 = 3;
const STANDBY: u32 = 4;

struct Rival {
    bench: Bench,
    info: SmInfo,
}

impl Rival {
    fn new(priority: u8, state: SmState) -> Self {
        let mut bench = Bench::with(generate("star:2"), |options| options.sm_priority = 5);
        let info = SmInfo::default().with_guid(bench.port(bench.hosts[1]).guid());
        bench.fabric.set_is_sm(bench.hosts[1], true, bench.now).unwrap();
        Self { bench, info: info.with_priority(priority).with_state(state) }
    }

    /// Answers SMInfo for a while, and returns the modifiers of the Sets.
    fn serve(&mut self, seconds: u64) -> Vec<u32> {
        let mut sets = Vec::new();
        for _ in 0..seconds {
            self.bench.run();
            while let Some((port, request, from)) = self.bench.mads.pop() {
                assert_eq!(request.attribute(), Attribute::SM_INFO);
                sets.extend((request.method() == Method::SET).then_some(request.modifier()));
                let answer = request.answer(Status::OK).with_returning(true).with_data(&self.info);
                self.bench.fabric.send_mad(port, &answer, from.reversed(), self.bench.now).unwrap();
                self.bench.run();
            }
            self.bench.wait(1);
            self.bench.mads.dedup();
        }
        sets
    }

    fn tell(&mut self, command: u32) -> Status {
        let (host, sm) = (self.bench.hosts[1], self.bench.lid(self.bench.switches[0].port(0)));
        let set = Mad::request(Class::SUBNET, Method::SET, Attribute::SM_INFO, command)
            .with_data(&self.info);
        self.bench.fabric.send_mad(host, &set, Address::smp(Lid(0), sm), self.bench.now).unwrap();
        self.bench.run();
        let mut answers = self.bench.mads.extract_if(.., |(_, mad, _)| mad.method().is_response());
        answers.next().unwrap().1.status()
    }

    fn built_in(&self) -> SmState {
        self.bench.fabric.sm_state().unwrap()
    }
}

#[test]
fn it_stays_master_over_a_lower_priority_and_shows_that_it_is_alive() {
    let mut rival = Rival::new(4, SmState::STANDBY);
    assert_eq!((rival.serve(10), rival.built_in()), (vec![], SmState::MASTER));
    let bench = &mut rival.bench;
    let sm = bench.port(bench.hosts[0]).sm_lid();
    let [first, second] =
        [(); 2].map(|()| bench.smp(sm, Attribute::SM_INFO, 0, None).data::<SmInfo>());
    assert_eq!((first.state(), first.priority(), first.sm_key()), (SmState::MASTER, 5, 1));
    assert!(second.activity() > first.activity());
    assert_eq!(bench.fabric.next_deadline(), None);
}

#[test]
fn it_hands_over_to_a_higher_priority_and_takes_the_subnet_back_when_that_dies() {
    let mut rival = Rival::new(6, SmState::DISCOVERING);
    assert_eq!((rival.serve(2), rival.built_in()), (vec![], SmState::MASTER));
    rival.info.set_state(SmState::STANDBY);
    assert_eq!((rival.serve(4), rival.built_in()), (vec![HANDOVER], SmState::STANDBY));
    assert_eq!(rival.tell(ACKNOWLEDGE), Status::OK);
    rival.info.set_state(SmState::MASTER);
    assert_eq!((rival.serve(60), rival.built_in()), (vec![], SmState::STANDBY));
    rival.bench.assert_said(codes::SM_STATE, "stands by");

    let host = rival.bench.hosts[1];
    rival.bench.fabric.set_is_sm(host, false, rival.bench.now).unwrap();
    rival.bench.wait(15);
    assert_eq!(rival.built_in(), SmState::MASTER);
    rival.bench.assert_said(codes::SM_STATE, "the master has gone");
    rival.bench.assert_up();
}

#[test]
fn it_starts_as_a_standby_under_any_master_and_accepts_a_handover() {
    let mut rival = Rival::new(0, SmState::MASTER);
    rival.bench.fabric.start_sm(rival.bench.switches[0], rival.bench.now).unwrap();
    assert_eq!((rival.serve(10), rival.built_in()), (vec![], SmState::STANDBY));
    assert_eq!((rival.tell(DISABLE), rival.built_in()), (Status::OK, SmState::NOT_ACTIVE));
    assert_eq!(rival.tell(HANDOVER), Status::INVALID_VALUE);
    assert_eq!((rival.tell(STANDBY), rival.built_in()), (Status::OK, SmState::STANDBY));

    assert_eq!(rival.tell(HANDOVER), Status::OK);
    rival.info.set_state(SmState::STANDBY);
    assert_eq!(rival.tell(HANDOVER), Status::INVALID_VALUE);
    assert_eq!((rival.serve(5), rival.built_in()), (vec![ACKNOWLEDGE], SmState::MASTER));
    rival.bench.assert_up();
}
