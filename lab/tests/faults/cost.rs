//! Ten times the work takes at most 15 times the instructions, which valgrind counts exactly.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it runs itself again")]

use ib_protocol::mad::sa::{JoinState, McMemberRecord, SaMad, ServiceRecord};
use ib_protocol::mad::{self, Address, Method};
use ib_protocol::{Gid, Lid, PKey};
use lab::fault::Injection;

use crate::bench::*;

const COUNT: &str = "HCASIM_TEST_COUNT";

fn instructions(test: &str, count: u32) -> u64 {
    let mut valgrind = std::process::Command::new("valgrind");
    valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]);
    valgrind.arg(std::env::current_exe().unwrap()).args(["--exact", test]);
    let output =
        valgrind.env(COUNT, count.to_string()).output().expect("valgrind should be installed");
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    let summary = String::from_utf8_lossy(&output.stderr);
    summary.rsplit("refs:").next().unwrap().trim().replace(',', "").parse().unwrap()
}

fn assert_linear(work: impl Fn(u32)) {
    if let Ok(count) = std::env::var(COUNT) {
        return work(count.parse().unwrap());
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let [none, some, many] = [0, 400, 4000].map(|count| instructions(&test, count));
    let ratio = (many - none) as f64 / (some - none) as f64;
    println!("{test}: {none}, {some} and {many} instructions, a ratio of {ratio:.1}");
    assert!(ratio <= 15.0);
}

fn inject(bench: &mut Bench, fault: &str, count: u32, wait: impl Fn(u32) -> Duration) {
    let mut injection: Injection = fault.parse().unwrap();
    for index in 0..count {
        injection.timing.after = Some(wait(index));
        bench.bed.lab().inject(injection.clone()).unwrap();
    }
}

#[test]
fn triggers_that_are_set_fired_and_cleared() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        inject(&mut bench, "packet-drop node3", count / 2, |_| ms(0));
        inject(&mut bench, "command-fails node1 times=1", count / 2, |_| ms(0));
        (0..count / 2).for_each(|_| drop(bench.nop().unwrap_err()));
        bench.ctl("clear");
    });
}

#[test]
fn triggers_that_each_wait_for_a_later_occasion() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        for index in 0..count {
            bench.inject(&format!("command-fails node1 nth={}", 2 * index + 1));
        }
        // Each counts only what the older ones have let pass, so every third command fails.
        for turn in 0..3 * count {
            assert_eq!(bench.nop().is_err(), turn % 3 == 0);
        }
    });
}

#[test]
fn conditions_that_overlap_and_end() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        inject(&mut bench, "link-down node3 for=10s", count, |index| ms(index.into()));
        bench.pass(ms(20_000));
        assert!(bench.bed.lab().faults().all(|fault| fault.fired == 1));
    });
}

#[test]
fn services_and_groups_that_come_and_go() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        let lab = bench.bed.lab();
        let port = lab.find_node("node3").unwrap().port(1);
        let (gid, sm) = lab.port(port).map(|port| (port.gid(0).unwrap(), port.sm_lid())).unwrap();
        lab.apply(lab::Input::Listen(port, true)).unwrap();
        let service = ServiceRecord::default().with_gid(gid).with_lease(99);
        let group = McMemberRecord::default().with_port_gid(gid).with_pkey(PKey::DEFAULT);
        let group = group.with_join_state(JoinState::FULL);
        let named = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        let created = named
            | McMemberRecord::QKEY
            | McMemberRecord::TRAFFIC_CLASS
            | McMemberRecord::PKEY
            | McMemberRecord::FLOW_LABEL
            | McMemberRecord::SL;
        for (method, components) in
            [(Method::SET, created), (Method::GET, named), (Method::DELETE, named)]
        {
            for index in 0..count / 2 {
                let mgid = Gid((0xff12 << 112 | u128::from(index)).to_be_bytes());
                for request in [
                    SaMad::request(
                        method,
                        &service.with_id(index.into()),
                        ServiceRecord::ID | ServiceRecord::GID | ServiceRecord::LEASE,
                    ),
                    SaMad::request(method, &group.with_mgid(mgid), components),
                ] {
                    lab.apply(lab::Input::Mad(port, &request.mad(), Address::gmp(Lid(0), sm)))
                        .unwrap();
                    while lab.is_busy() {
                        lab.step(64);
                    }
                    assert_eq!(lab.poll_mad().unwrap().1.status(), mad::Status::OK);
                }
            }
        }
    });
}
