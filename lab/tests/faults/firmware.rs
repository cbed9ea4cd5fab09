use device_model::Region::Bar0;
use device_model::mlx4::abi::command::Status as Refusal;
use device_model::mlx4::abi::query::QueryFw;
use device_model::mlx4::abi::register::{Hcr, bar0};

use crate::bench::*;

#[test]
fn a_command_fails_with_the_chosen_status_and_is_not_carried_out() {
    for by_event in [true, false] {
        let options = Options::default().command_events(by_event);
        let mut bench = Bench::with(&lab_of("star:2"), options);
        bench.inject("command-fails node1 opcode=SW2HW_CQ status=EXCEEDS_LIMIT times=1");
        let before = bench.ctl("cqs node1");
        bench.nop().unwrap();
        bench.host(1).create_cq(CqSettings::default()).unwrap();
        let error = bench.host(0).create_cq(CqSettings::default()).unwrap_err();
        assert!(
            matches!(error, Error::Command { status, .. } if status == Refusal::EXCEEDS_LIMIT.0)
        );
        assert_eq!(bench.ctl("cqs node1"), before);
        bench.host(0).create_cq(CqSettings::default()).unwrap();
        assert_eq!(bench.fired(), 1);
    }
}

#[test]
fn a_command_fault_can_pick_one_qp() {
    let mut bench = Bench::new();
    let spared = bench.a.qp;
    bench.reconnect(Service::Rc);
    let aimed = bench.a.qp;
    bench.inject(&format!("command-fails node1 qp={}", aimed.number));
    assert!(bench.host(0).query_qp(spared).is_ok() && bench.host(0).query_qp(aimed).is_err());
}

#[test]
fn a_late_command_succeeds_late() {
    let mut bench = Bench::new();
    bench.inject("command-late node1 opcode=NOP delay=3s");
    let took = bench.time(|bench| assert_eq!(bench.nop(), Ok(0)));
    assert!((ms(3000)..ms(3200)).contains(&took), "{took:?}");
}

#[test]
fn a_hung_command_keeps_the_go_bit_until_the_fault_is_cleared() {
    let mut bench = Bench::new();
    let is_going = |bench: &mut Bench| Hcr(bench.host(0).register(Bar0, bar0::HCR)).go();
    bench.inject("command-hangs node1 nth=2");
    bench.nop().unwrap();
    assert_eq!(bench.nop(), Err(Error::TimedOut("a firmware command")));
    assert!(is_going(&mut bench));
    bench.ctl("clear");
    assert!(!is_going(&mut bench));
    bench.nop().unwrap();
}

#[test]
fn a_reset_forgets_a_hung_command() {
    let mut bench = Bench::new();
    bench.inject("command-hangs node1 times=1");
    bench.nop().unwrap_err();
    bench.host(0).probe().unwrap();
    bench.inject("command-hangs node1 times=1");
    bench.nop().unwrap_err();
    bench.ctl("clear 1");
    assert!(Hcr(bench.host(0).register(Bar0, bar0::HCR)).go(), "that is the second fault's");
}

#[test]
fn an_output_is_altered_by_name_by_offset_or_as_the_immediate() {
    let mut bench = Bench::new();
    let query = |bench: &mut Bench| -> QueryFw {
        bench.host(0).query(Command::new(Opcode::QUERY_FW, 0)).unwrap()
    };
    let honest = query(&mut bench);
    bench.inject("command-altered node1 QUERY_FW field=interface_revision value=9 times=1");
    bench.inject("command-altered node1 QUERY_FW field=0:2 value=0x1234 times=1");
    bench.inject("command-altered node1 NOP field=immediate value=77");
    assert_eq!(query(&mut bench), honest.with_interface_revision(9));
    assert_eq!(query(&mut bench), honest.with_pages(0x1234));
    assert_eq!((query(&mut bench), bench.nop()), (honest, Ok(77)));

    let qp = bench.a.qp;
    bench.inject("command-altered node1 QUERY_QP field=state value=6");
    assert_eq!(bench.host(0).query_qp(qp).unwrap().0, QpState::Error);
    assert_eq!(bench.write(), Status::Success);
}

#[test]
fn a_catastrophic_error_fills_the_buffer_and_lasts_until_a_reset() {
    let mut bench = Bench::new();
    let buffer = |bench: &mut Bench| bench.host(0).register(Bar0, bar0::ERROR_BUFFER);
    bench.inject("catastrophic-error node1 value=0x01020304");
    bench.ctl("clear");
    assert_eq!(buffer(&mut bench), [1, 2, 3, 4, 0, 0, 0, 0]);
    bench.send(1);
    assert_eq!(bench.drain(bench.b), []);
    assert_eq!(bench.nop(), Err(Error::TimedOut("a firmware command")));
    assert_eq!(bench.port("switch1 1", "state"), "DOWN");

    bench.host(0).probe().unwrap();
    assert_eq!(buffer(&mut bench), [0; 8]);
    bench.pass(ms(3000));
    bench.reconnect(Service::Rc);
    assert_eq!(bench.write(), Status::Success);
    assert!(!bench.ctl("diagnoses").to_string().contains("driver mistake"));
}
