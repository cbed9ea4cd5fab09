//! The command queue, the firmware's stages and pages, and drivers' mistakes.

use device_model::Region::{Bar0, Config};
use device_model::mlx5::abi::caps::QueueCounters;
use device_model::mlx5::abi::command::{CounterQuery, Opcode};
use device_model::mlx5::abi::register::{bar, uar};
use ib_protocol::mad::{Attribute, Class, Mad, Method};
use lab::Topic;

use super::rig::*;

#[test]
fn a_probe_an_unload_and_a_probe_raise_no_diagnosis_on_any_model() {
    for name in ["connectx5", "connectx6", "connectx6-vf"] {
        let mut lab = two_port_lab(2);
        lab.profile = Profile::named(name).unwrap();
        for options in [
            Options::default(),
            Options::default().msix(false).command_events(false).ring_offset(64),
        ] {
            let mut rig = Rig::with(&lab, options);
            for _ in 0..2 {
                let (a, b) = rig.pair(rc(), usual());
                rig.exchange(a, b, 10_000);
                rig.host(0).unload().unwrap();
                rig.host(0).probe().unwrap();
                rig.bed.wait_for_ports().unwrap();
            }
            assert_eq!(rig.diagnoses(), [], "{name}");
        }
    }
}

#[test]
fn what_is_not_modelled_or_not_there_is_refused_and_explained() {
    let mut rig = Rig::new();
    let end = rig.endpoint(0, rc());
    let mut host = rig.host(0);
    let (domain, xrc_cq) =
        (host.create_xrc_domain().unwrap(), host.create_cq(CqSettings::default()).unwrap());
    host.create_srq(end.pd, SrqSettings::default().xrc((domain, xrc_cq))).unwrap();
    let mut dc_key = [0; 256];
    dc_key[..4].copy_from_slice(&(1_u32 << 21).to_be_bytes());
    for (command, status, words) in [
        (Command::new(0xa00_u16, 0), Refusal::BAD_OPCODE, "does not implement opcode 0xa00"),
        (
            Command::new(Opcode::QUERY_HCA_CAP, 0).opmod(19),
            Refusal::BAD_OPCODE,
            "opcode modifier 19",
        ),
        (
            Command::new(Opcode::ACCESS_REG, 0x9020).opmod(1),
            Refusal::BAD_PARAMETER,
            "no register 0x9020",
        ),
        (Command::new(Opcode::INIT_HCA, 0), Refusal::BAD_SYSTEM_STATE, "while the HCA is closed"),
        (
            Command::new(Opcode::QUERY_PAGES, 1).opmod(3),
            Refusal::BAD_PARAMETER,
            "no virtual function 1",
        ),
        (
            Command::new(Opcode::RST2INIT_QP, end.qp.number.0).mailbox(&dc_key),
            Refusal::BAD_PARAMETER,
            "optional parameters 0x200000",
        ),
        (
            Command::new(Opcode::DESTROY_CQ, xrc_cq.number),
            Refusal::BAD_RESOURCE_STATE,
            "still complete on it",
        ),
        (Command::new(Opcode::DESTROY_QP, 0x999), Refusal::BAD_RESOURCE, "it does not exist"),
        (Command::new(Opcode::CREATE_CQ, 0), Refusal::BAD_INPUT_LENGTH, "needs 80 bytes of input"),
        (
            Command::new(Opcode::DESTROY_CQ, end.cq.number),
            Refusal::BAD_RESOURCE_STATE,
            "still complete on it",
        ),
        (
            Command::new(Opcode::RTR2RTS_QP, end.qp.number.0).mailbox(&[0; 256]),
            Refusal::BAD_QP_STATE,
            "the QP is in RESET",
        ),
        (
            Command::new(Opcode::MANAGE_PAGES, 0).opmod(1).input(1).mailbox(&[1; 8]),
            Refusal::BAD_PARAMETER,
            "not the start of a page",
        ),
    ] {
        assert_eq!(refusal(rig.host(0).command(command)), status, "{words}");
        rig.explained(words);
    }
}

#[test]
fn stray_doorbells_and_a_teardown_with_live_objects_are_mistakes() {
    let (mut rig, a, _) = Rig::connected(rc(), usual());
    let another_uar = u64::from(uar::FIRST + 1) * 4096 + uar::SEND + uar::SEND_QPN;
    rig.host(0).write_register(Bar0, another_uar, &(a.qp.number.0 << 8).to_be_bytes());
    rig.diagnosed(codes::WRONG_UAR);
    rig.host(0).write_register(Bar0, bar::COMMAND_DOORBELL, &(1_u32 << 9).to_be_bytes());
    rig.explained("slot 9 of the command queue was rung, but not handed over");
    // Its EQ goes with the rest, so no event says that the command has ended.
    rig.host(0).command(Command::new(Opcode::TEARDOWN_HCA, 0)).unwrap_err();
    assert!(rig.diagnosed(codes::ALIVE_AT_CLOSE).contains("QPs"));
    rig.diagnosed(codes::STRAY_DOORBELL);
}

#[test]
fn the_firmware_asks_for_pages_as_objects_come_and_returns_them_all() {
    let mut rig = Rig::new();
    let end = rig.endpoint(0, rc());
    rig.bed.lab().record(&[Topic::AsyncEvent]);
    for _ in 0..4096 {
        rig.on(end).create_window(end.pd, false).unwrap();
    }
    rig.settle();
    let events =
        Vec::from_iter(std::iter::from_fn(|| rig.bed.lab().poll_event()).map(|it| it.to_string()));
    assert!(matches!(&events[..], [only] if only.contains("PAGE_REQUEST")), "{events:?}");
    let lacking = rig.host(0).command(Command::new(Opcode::QUERY_PAGES, 0).opmod(3));
    assert_eq!(lacking, Ok(0));
    rig.host(0).unload().unwrap();
}

#[test]
fn a_counter_set_counts_requests_and_errors() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    rig.exchange(a, b, 5000);
    rig.attempt(a, Work::write(&first(a, 8), Slice::new(0, 0, 0xbad00)));
    let query = CounterQuery::default().with_set(1);
    let [sender, receiver]: [QueueCounters; 2] = [0, 1].map(|host| {
        rig.host(host).query(Command::new(Opcode::QUERY_Q_COUNTER, 0).mailbox(&query.0)).unwrap()
    });
    assert_eq!((receiver.writes(), receiver.reads(), sender.sq_access_errors()), (2, 1, 1));
}

#[test]
fn the_gateway_has_a_semaphore_and_reaches_the_chips_number() {
    let mut rig = Rig::new();
    let mut host = rig.host(0);
    let at = host.find_capability(9).unwrap();
    let mut set = |offset, value: u32| {
        host.write_register(Config, at + offset, &value.to_le_bytes());
        u32::from_le_bytes(host.register(Config, at + offset))
    };
    assert_eq!([set(0xc, 5), set(0xc, 6), set(0xc, 0)], [5, 5, 0]);
    assert_eq!([set(4, 7) >> 29, set(4, 2) >> 29], [0, 1]);
    assert_eq!(set(0x10, 0xf0014) >> 31, 1);
    assert_eq!(u32::from_le_bytes(host.register(Config, at + 0x14)), 0x20d);
}

#[test]
fn an_abandoned_semaphore_outlasts_linuxs_tries_and_is_then_freed() {
    let mut rig = Rig::new();
    let mut host = rig.host(0);
    let semaphore = host.find_capability(9).unwrap() + 0xc;
    host.write_register(Config, semaphore, &5u32.to_le_bytes());
    let polls = (0..20_000).position(|_| host.register(Config, semaphore) == [0; 4]);
    assert_eq!(polls, Some(10_000));
    rig.diagnosed(codes::SEMAPHORE_ABANDONED);
}

#[test]
fn links_train_to_what_both_ends_and_the_cable_have() {
    for (cables, profile, rate) in [
        ("star:2", "connectx5", "4x EDR"),
        ("star:2", "connectx6", "4x HDR"),
        ("star:2,width=2x", "connectx6", "2x HDR"),
        ("star:2,speed=FDR", "connectx6", "4x FDR"),
    ] {
        let mut lab = LabOptions::new(Topology::generate(cables).unwrap(), 2);
        lab.cards[0].profile = Profile::named(profile);
        let mut rig = Rig::with(&lab, Options::default());
        let link = rig.bed.lab().card(CardId(0)).port(1).unwrap().link().unwrap();
        assert_eq!(format!("{} {}", link.width, link.speed), rate);
        let (a, b) = rig.pair(rc(), usual());
        rig.exchange(a, b, 20_000);
    }
}

#[test]
fn a_virtual_function_sends_no_smp() {
    let mut rig = Rig::with_profile("extends = 'connectx6-vf'");
    let request = Mad::request(Class::SUBNET, Method::GET, Attribute::NODE_INFO, 0);
    let path = Path::to(rig.lid(1, 1));
    rig.watch();
    rig.host(0).send_mad(path, &request).unwrap();
    rig.settle();
    rig.explained("a virtual function may send no SMP");
    assert!(rig.wire().is_empty());
}
