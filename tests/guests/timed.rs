//! Stock guests on timed links, under a slowdown.

use std::time::Duration;

use lab::TimingSettings;

use crate::harness::{Listener, Node, Rig, Setup, assert_has, client_and_server, with_own};

const SLOWDOWN: u32 = 200;
/// What a QDR link carries of packets with 4,096 bytes, in Gb/s.
const LINK: f64 = 32.0 * 4096.0 / 4122.0;

/// The Gb/s of `ib_write_bw`, times the slowdown.
fn write_bw(client: &Node, server: &Node, port: u16, count: u32) -> f64 {
    let command = format!("ib_write_bw -F -N -p {port} -s 65536 -t 32 -Q 1 -n {count}");
    let run = format!("{command} {} 2>&1", server.name());
    let [table, _] = client_and_server((client, &run), (server, &command), Listener::Tcp(port));
    let row = table.lines().find(|line| line.trim_start().starts_with("65536")).expect(&table);
    let mebibytes: f64 = row.split_whitespace().nth(3).unwrap().parse().unwrap();
    mebibytes * 1_048_576.0 * 8e-9 * f64::from(SLOWDOWN)
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    println!("{actual:.2} Gb/s, where the model gives {expected:.2}");
    assert!((actual / expected - 1.0).abs() <= 0.1, "{actual} Gb/s is not near {expected}");
}

fn control(rig: &Rig, line: &'static str) -> serde_json::Value {
    rig.lab.call(move |lab| lab.execute(line.parse().unwrap()).unwrap().into()).unwrap()
}

#[test]
#[ignore = "boots three guests of its own; make test-full runs it"]
fn perftest_and_ibqueryerrors_see_the_modelled_links() {
    let mut setup = Setup::of(&["connectx3", "connectx5", "connectx3"]);
    setup.lab.topology = lab::Topology::generate("star:3,speed=QDR").unwrap();
    setup.lab.time_links(SLOWDOWN, &TimingSettings::default());
    with_own(setup, |rig| {
        let [one, two, three] = &rig.nodes[..] else { unreachable!() };
        assert_near(write_bw(one, three, 18515, 600), LINK);

        let shares = std::thread::scope(|scope| {
            let senders = [(one, 18516), (two, 18517)];
            let runs =
                senders.map(|(node, port)| scope.spawn(move || write_bw(node, three, port, 1200)));
            runs.map(|run| run.join().unwrap())
        });
        shares.into_iter().for_each(|share| assert_near(share, LINK / 2.0));
        let report = three.sh("ibqueryerrors || true");
        let waiting = report.lines().filter(|line| line.contains("PortXmitWait"));
        assert_eq!(waiting.count(), 2, "{report}");
        assert_has(&report, &["node1", "node2"]);

        control(rig, "inject link-retrain node=node2 width=1x");
        std::thread::sleep(Duration::from_millis(100));
        rig.wait_for_ports();
        assert_near(write_bw(two, three, 18518, 150), LINK / 4.0);
    });
}
