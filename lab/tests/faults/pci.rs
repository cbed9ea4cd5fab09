use device_model::Region::{Bar0, Bar2, Config};
use device_model::mlx4::abi::PAGE;
use device_model::mlx4::abi::register::{bar0, uar};
use lab::{CardId, Interrupt};

use crate::bench::*;

fn interrupts_for_a_send(bench: &mut Bench) -> u64 {
    let (cq, before) = (bench.a.cq, bench.host(0).interrupts());
    bench.host(0).arm(cq, false).unwrap();
    bench.send(1);
    bench.drain(bench.a);
    bench.host(0).interrupts() - before
}

#[test]
fn each_kind_of_interrupt_is_lost_apart_from_the_other() {
    for (msix, fault, expected) in [
        (true, "", 0),
        (true, "kind=msix", 0),
        (true, "vector=1", 0),
        (true, "vector=0", 1),
        (true, "kind=intx", 1),
        (false, "", 0),
        (false, "kind=intx", 0),
        (false, "kind=msix", 1),
    ] {
        let mut bench = Bench::with(&lab_of("star:2"), Options::default().msix(msix));
        bench.inject(&format!("interrupts-lost node1 {fault}"));
        assert_eq!(interrupts_for_a_send(&mut bench), expected, "{msix} {fault}");
        assert_eq!(bench.fired(), 1 - expected);
    }
}

#[test]
fn a_line_that_is_still_high_interrupts_once_the_fault_ends() {
    let mut bench = Bench::with(&lab_of("star:2"), Options::default().msix(false));
    bench.inject("interrupts-lost node1 for=1s");
    assert_eq!(interrupts_for_a_send(&mut bench), 0);
    bench.pass(ms(1001));
    let cq = bench.a.cq;
    assert_eq!(bench.host(0).take_events(), [Event::Completion(cq.number)]);
}

#[test]
fn spurious_interrupts_come_with_no_event() {
    let mut bench = Bench::new();
    let before = bench.host(0).interrupts();
    bench.inject("spurious-interrupt node1 vector=1 every=1ms times=3");
    bench.pass(ms(10));
    assert_eq!((bench.host(0).interrupts() - before, bench.host(0).take_events()), (3, vec![]));

    bench.inject("spurious-interrupt node1 kind=intx");
    let lab = bench.bed.lab();
    assert_eq!(lab.poll_interrupt(CardId(0)), Some(Interrupt::Intx(true)));
    lab.run_for(ms(2));
    assert_eq!(lab.poll_interrupt(CardId(0)), Some(Interrupt::Intx(false)));
}

#[test]
fn blocked_dma_fails_the_first_command_and_blames_no_driver() {
    let mut bench = Bench::new();
    bench.host(0).unload().unwrap();
    bench.inject("dma-blocked node1");
    let error = bench.host(0).probe().unwrap_err();
    assert_eq!(error.to_string(), "QUERY_FW failed with status INTERNAL_ERROR");
    assert_eq!(bench.fired(), 1);
    assert!(!bench.ctl("diagnoses").to_string().contains("driver mistake"));
    bench.ctl("clear");
    bench.host(0).probe().unwrap();
}

#[test]
fn reads_return_all_ones_in_the_chosen_region() {
    let mut bench = Bench::new();
    bench.inject("all-ones node1 region=bar0");
    assert_eq!(bench.host(0).register(Bar0, bar0::ERROR_BUFFER), [0xff; 64]);
    assert_eq!(bench.host(0).register(Config, 0), [0xb3, 0x15]);
    assert_eq!(bench.host(1).register(Bar0, bar0::ERROR_BUFFER), [0; 4]);
    bench.inject("all-ones node1 times=1");
    assert_eq!([(); 2].map(|()| bench.host(0).register(Config, 0)), [[0xff; 2], [0xb3, 0x15]]);
}

#[test]
fn a_driver_that_has_seen_its_card_gone_is_not_blamed_for_doorbells() {
    let mut bench = Bench::new();
    bench.inject("all-ones node1 region=config times=1");
    assert_eq!(bench.host(0).register(Config, 0), [0xff; 2]);
    bench.host(0).write_register(Bar2, 100 * PAGE + uar::EQ_DOORBELL, &[0; 4]);
    let diagnoses = bench.log(Topic::Diagnosis);
    assert!(matches!(&diagnoses[..], [note] if note.contains("off the bus")), "{diagnoses:?}");
}

#[test]
fn a_configuration_read_overtakes_a_late_reset() {
    let mut bench = Bench::new();
    bench.inject("reset-late node1 delay=5ms");
    bench.host(0).write_register(Bar0, bar0::RESET, &[1, 0, 0, 1]);
    assert_eq!(bench.host(0).register(Config, 0), [0xb3, 0x15]);
    assert_eq!(bench.write(), Status::Success);
    assert!(bench.log(Topic::Reset).is_empty());
    bench.pass(ms(5));
    assert_eq!(bench.log(Topic::Reset), ["node1 reset"]);
    assert_eq!(bench.host(0).register(Config, 4), [0], "what the driver restored is gone");
}

#[test]
fn a_slow_reset_is_waited_out_or_outlasts_the_driver() {
    let mut bench = Bench::new();
    bench.inject("reset-slow node1 delay=2s times=1");
    assert!(bench.time(|bench| bench.host(0).probe().unwrap()) >= ms(2000));
    bench.inject("reset-slow node1 delay=1min");
    assert_eq!(bench.host(0).probe(), Err(Error::TimedOut("the card to answer on PCI")));
    bench.ctl("clear");
    bench.host(0).probe().unwrap();
}
