//! Seeded nonsense, from clients and from a card. The subnet must outlive it.

use ib_protocol::Lid;
use ib_protocol::mad::sa::{NodeRecord, SaMad};
use ib_protocol::mad::{
    Address, Attribute, Class, Mad, Method, NodeInfo, NodeType, PortInfo, PortState,
};
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::bench::Bench;
use crate::multicast::{CREATE, member};

fn seeded(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

fn spoil(bytes: &mut [u8], most: u32, rng: &mut TestRng) {
    for _ in 0..rng.random_range(0..=most) {
        let values = [0, 1, 2, 0xff, rng.random()];
        bytes[rng.random_range(0..bytes.len())] = values[rng.random_range(0..values.len())];
    }
}

#[test]
fn the_sa_and_the_sm_survive_any_request() {
    let (mut bench, mut rng) = (Bench::new("torus:3"), seeded(1));
    let attributes = [
        1, 2, 3, 0x11, 0x12, 0x13, 0x14, 0x15, 0x17, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35, 0x36,
        0x38, 0xf3,
    ];
    let methods = [Method::GET, Method::SET, Method::GET_TABLE, Method::DELETE, Method::TRAP];
    for round in 0..20_000 {
        let host = bench.hosts[round % 3];
        let components =
            [0, CREATE, rng.next_u64() & rng.next_u64() & rng.next_u64(), u64::MAX][round % 4];
        let request = SaMad::request(
            methods[rng.random_range(0..5)],
            &member(&bench, host, "ff12::1"),
            components,
        );
        let mut mad = request.mad().with_attribute(Attribute(attributes[rng.random_range(0..18)]));
        spoil(&mut mad.0[2..120], 6, &mut rng);
        if round % 7 == 0 && [Attribute::NOTICE, Attribute::SM_INFO].contains(&mad.attribute()) {
            let smp = mad.with_class(Class::SUBNET).with_class_version(1);
            bench.send(host, smp, Address::smp(Lid(0), bench.port(host).sm_lid()));
        }
        bench.send(host, mad, bench.to_sa(host));
        bench.wait((round % 100 == 0).into());
        bench.mads.clear();
    }
    bench.wait(60);
    bench.mads.clear();
    bench.assert_up();
    assert_eq!(bench.table(bench.hosts[0], NodeRecord::default(), 0).len(), 6);
}

#[test]
fn a_card_that_answers_nonsense_harms_only_itself() {
    for seed in 0..150 {
        let (mut bench, mut rng) = (Bench::new("star:3"), seeded(seed));
        let (card, link) = (bench.hosts[2], bench.switches[0].port(3));
        bench.attach(card, true);
        bench.card().spoil = Box::new(move |answer: &mut Mad| {
            if seed % 3 == 0 && answer.attribute() == Attribute::NODE_INFO {
                answer.set_data(&answer.data::<NodeInfo>().with_node_type(NodeType::SWITCH));
            } else if seed % 2 == 0 && answer.attribute() == Attribute::PORT_INFO {
                answer.set_data(&answer.data::<PortInfo>().with_state(PortState::ACTIVE));
            }
            spoil(&mut answer.data_bytes_mut()[..44], 8, &mut rng);
        });
        for _ in 0..4 {
            bench.wait(5);
            let cable = bench.fabric.unplug(link, bench.now).unwrap();
            bench.fabric.plug(cable, bench.now).unwrap();
        }
        bench.fabric.unplug(link, bench.now).unwrap();
        bench.wait(60);
        bench.mads.clear();
        assert_eq!(
            (bench.fabric.active_ports(), bench.fabric.unreachable_pairs()),
            (4, 0),
            "{seed}"
        );
        assert_eq!(bench.table(bench.hosts[0], NodeRecord::default(), 0).len(), 3, "{seed}");
    }
}
