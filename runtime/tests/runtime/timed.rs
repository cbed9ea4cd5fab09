//! Timed links on the wall clock.

use std::time::{Duration, Instant};

use ib_protocol::mad::Counter;
use lab::driver::{QpAttributes, QpSettings, Status, Testbed, Work};
use lab::{CardId, Lab, LabOptions, TimingSettings};
use runtime::{FrontEnd, Printer, Runtime, RuntimeOptions};

/// Takes the processor away after each turn.
struct Stall(Duration);

impl FrontEnd for Stall {
    fn ready(&mut self, _: u32, _: &mut Lab) {}

    fn after_turn(&mut self, _: &mut Lab) {
        std::thread::sleep(self.0);
    }
}

/// Writes with no second try, on the wall clock. Gives the time that took on the lab's clock and on
/// the wall clock, and the codes of the diagnoses.
fn write(
    bytes: u32,
    slowdown: u32,
    ack_timeout: u8,
    stall: Duration,
) -> ([Duration; 2], Vec<&'static str>) {
    let mut options = LabOptions::star(2).unwrap();
    options.time_links(slowdown, &TimingSettings::default());
    let mut bed = Testbed::with(&options, Default::default()).unwrap();
    let [a, b] = [0, 1].map(|host| {
        bed.host(host).unwrap().create_endpoint(QpSettings::default(), bytes.into()).unwrap()
    });
    bed.connect(a.qp, b.qp, QpAttributes::default().retries(0).ack_timeout(ack_timeout)).unwrap();
    let work = Work::write(&[a.region.slice(0, bytes)], b.region.slice(0, bytes));
    bed.host(0).unwrap().post_send(a.qp, &work).unwrap();

    let spare = || Lab::new(&LabOptions::star(1).unwrap()).unwrap();
    let (lab, started) = (std::mem::replace(bed.lab(), spare()), Instant::now());
    let posted = lab.now();
    let options =
        RuntimeOptions { printer: Printer::new(std::io::sink(), false), ..Default::default() };
    let mut runtime = Runtime::new(lab, options).unwrap();
    runtime.add(|_, _| Ok(Stall(stall))).unwrap();
    while !runtime.lab().is_quiet() {
        runtime.step().unwrap();
    }
    let times = [runtime.lab().now() - posted, started.elapsed()];
    *bed.lab() = std::mem::replace(runtime.lab(), spare());
    assert_eq!(bed.wait(a.cq).unwrap().status, Status::Success);
    let sent = bed.lab().card(CardId(0)).port(1).unwrap().counter(Counter::PortXmitData) * 4;
    assert!((1.0..1.02).contains(&(sent as f64 / f64::from(bytes))), "{sent} bytes were sent");
    (times, bed.lab().diagnoses().iter().map(|logged| logged.diagnosis.code.name).collect())
}

#[test]
fn the_labs_clock_never_passes_the_wall_clock() {
    // 1 MiB takes 166 µs at 50.4 Gb/s.
    let ([lab, wall], _) = write(1 << 20, 500, 14, Duration::ZERO);
    assert!(Duration::from_millis(83) <= lab && lab <= wall, "{lab:?} in {wall:?}");
}

#[test]
fn a_host_that_cannot_keep_up_says_so_and_causes_no_retry() {
    // Each stall is a thousand times as long as the wait for an ACK.
    let ([lab, wall], codes) = write(8 << 20, 1, 3, Duration::from_millis(33));
    assert!(lab < wall / 2, "{lab:?} in {wall:?}");
    assert_eq!(codes, ["host-too-slow"]);
}

#[test]
fn a_lab_that_is_far_behind_looks_at_its_sockets_between_events() {
    let mut options = LabOptions::new(lab::Topology::generate("star:32").unwrap(), 0);
    options.time_links(1, &TimingSettings::default());
    let mut lab = Lab::new(&options).unwrap();
    lab.run_until_idle();
    lab.execute("start-traffic permutation".parse().unwrap()).unwrap();
    let started = lab.now();
    let mut runtime = Runtime::new(lab, RuntimeOptions::default()).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    runtime.step().unwrap();
    // Five milliseconds of these links are over a million events.
    assert!(runtime.lab().now() - started < Duration::from_millis(5));
}
