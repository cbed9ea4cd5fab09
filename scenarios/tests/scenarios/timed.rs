//! Timed links in scripts, and the library's rows of published and derived figures.

use scenarios::{Batch, Report, RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops, run};

fn timed(text: &str) -> scenarios::Run {
    run(&format!(r#"lab(#{{ links: "timed", topology: "star:6,speed=EDR" }}); {text}"#))
}

#[test]
fn the_timed_scenarios_pass() {
    let scripts = Script::find("timed".as_ref()).unwrap();
    Batch::new(scripts, RunOptions::default()).run(|_, run| assert_passes(&run));
}

#[test]
fn the_quick_scenarios_pass_on_timed_links_too() {
    for profile in ["connectx3", "connectx5"] {
        let mut options = RunOptions::default();
        options.profile = lab::Profile::named(profile).unwrap();
        options.timed_links = Some((1, Default::default()));
        Batch::new(Script::find("quick".as_ref()).unwrap(), options).run(|_, run| {
            assert_passes(&run);
            assert!(run.lab.unwrap().traffic.is_some());
        });
    }
}

#[test]
fn each_pattern_delivers_its_bytes_with_or_without_cards() {
    assert_passes(&timed(
        r#"
        host(#{ profile: "connectx5" }); host(#{ profile: "connectx6" }); start();
        let counts = #{ permutation: 6, pairs: 6, bisection: 3, shift: 6, "all-to-all": 30 };
        for pattern in counts.keys() {
            let all = traffic(pattern, #{ bytes: 50000 });
            expect(wait_traffic(all), #{ ended: counts[pattern], delivered: 50000 * counts[pattern], lost: 0 });
            expect(all.flows().all(|flow| flow.state == "ended" && flow.gbps > 10 && flow.gbps < 100));
        }
        expect(wait_traffic(traffic("all-reduce", #{ bytes: 60000 })), #{ flows: 60, delivered: 600000 });
        expect(wait_traffic(traffic("incast", #{ to: "node1", bytes: 1 << 20 })), #{ flows: 5, gbps: near(99.4, 0.02) });

        let limited = traffic("flow", #{ from: ["node3", "node4"], to: "node[5,6]", mbps: 10000, after: "1ms" });
        expect(limited.rates("900us"), [0, 0]);
        sleep("200us");
        expect(limited.rates("1ms"), [near(9.94, 0.01), near(9.94, 0.01)]);
        expect(counters("node1").PortRcvData, at_least(5 << 18));
    "#,
    ));
}

#[test]
fn a_slowdown_stretches_the_clock_and_no_result() {
    let result = |slowdown: u32| {
        let run = run(&format!(
            r#"lab(#{{ topology: "star:4", slowdown: {slowdown} }}); start();
            let before = now();
            let done = wait_traffic(traffic("incast", #{{ to: "node1", bytes: 1 << 20 }}));
            expect(now() - before, near(done.seconds * {slowdown}, 0.001));
            print(done.gbps);"#
        ));
        assert_passes(&run);
        run.output.trim().parse::<f64>().unwrap()
    };
    assert!((result(1) / result(100) - 1.0).abs() < 1e-4);
}

#[test]
fn a_static_rate_holds_a_connection_back() {
    assert_passes(&timed(
        r#"let a = host(); let b = host(); start();
        let client = a.qp();
        connect(client, b.qp(), #{ rate: 10 });
        let posted = now();
        client.post_send(#{ op: "WRITE", length: 1 << 20 });
        client.wait_completion();
        // Ten of FDR's nominal 56 Gb/s, of which 53.9 are payload.
        expect((1 << 20) * 8e-9 / (now() - posted), near(53.9 * 10 / 56, 0.01));"#,
    ));
}

#[test]
fn mistakes_about_traffic_are_named() {
    for (call, words) in [
        (r#"traffic("incats")"#, "did you mean `incast`"),
        (r#"traffic("flow", #{ from: "node1" })"#, "takes `from` and `to`"),
        (r#"traffic("flow", #{ from: "node1", to: "node1" })"#, "node1 would write to itself"),
        (
            r#"traffic("flow", #{ from: "node[1-2]", to: "node3" })"#,
            "`from` has 2 hosts, and `to` has 1",
        ),
        (r#"traffic("incast", #{ to: "switch1" })"#, "switch1 is a switch"),
        (r#"traffic("shift", #{ hosts: "node[1-3],node2" })"#, "node2 is in `hosts` twice"),
        (r#"traffic("shift", #{ distance: 6 })"#, "from 1 to 5"),
        (r#"traffic("pairs", #{ mtu: 1500 })"#, "`mtu` must be"),
        (r#"traffic("pairs", #{ bytes: 0 })"#, "`bytes` must be"),
        (r#"wait_traffic(traffic("pairs"))"#, "has no end"),
        (r#"wait_traffic(7)"#, "there is no traffic 7"),
        (r#"expect(1, near(1, 5))"#, "a share below 1"),
    ] {
        assert_stops(
            &timed(&format!("start(); {call}; expect(true);")),
            Verdict::Invalid,
            &[words],
        );
    }
    for (text, words) in [
        (r#"start(); traffic("pairs")"#, "needs timed links"),
        (r#"lab(#{ links: "instant", slowdown: 2 })"#, "are for timed links"),
        (r#"lab(#{ timing: #{ cabel_m: 2 } })"#, "did you mean `cable_m`"),
        (r#"lab(#{ arbitration: #{ low: [[15, 1]] } })"#, "pairs of a VL and a weight"),
    ] {
        assert_stops(&run(&format!("{text}; expect(true);")), Verdict::Invalid, &[words]);
    }
    let late = timed(r#"start(); wait_traffic(traffic("pairs", #{ bytes: 1 << 30 }), "20us");"#);
    assert_stops(&late, Verdict::Failed, &["did not end within 20µs", "ended: 0"]);
    assert_stops(&run("expect(1.2, near(1, 0.1));"), Verdict::Failed, &["near(1, 0.1)"]);
}

#[test]
fn the_report_plots_rates_queues_and_completion_times() {
    let run =
        timed(r#"start(); wait_traffic(traffic("incast", #{ to: "node1", bytes: 1 << 20 }));"#);
    let page = Report::page(&run);
    assert_eq!(page.matches("<figure").count(), 4);
    for words in ["node2 → node1", "switch1 port 1, VL0", "5 flows: median", "1: incast"] {
        assert!(page.contains(words), "{words}");
    }
    assert!(!page.contains("NaN"));
    assert!(!Report::page(&crate::run("start(); expect(true);")).contains("<figure"));
}
