//! Many guests, the longest message, and a guest that dies in mid-transfer.

use std::thread;

use lab::LabOptions;
use qemu_glue::guest::Command;

use crate::harness::{
    Listener, Rig, Setup, assert_has, client_and_server, with_own, with_spare_card,
};
use crate::ipoib::ping;
use crate::pingpong::pingpong;

const GUESTS: usize = 8;
/// A starved guest's kernel says so.
const SLOW_HOST: &[&str] = &["clocksource", "sched: "];

/// They boot at once, so on few cores their drivers are slow to start, and must still get links.
#[test]
#[ignore = "slow; make test-full runs it"]
fn eight_guests_share_one_fabric() {
    with_own(Setup { lab: LabOptions::star(GUESTS).unwrap(), ..Setup::default() }, |rig| {
        thread::scope(|scope| {
            for (node, next) in rig.nodes.iter().zip(rig.nodes.iter().cycle().skip(1)) {
                scope.spawn(move || {
                    node.sh(&format!(
                        "for n in $(seq {GUESTS}); do ping -c 1 -w 60 node$n || exit; done"
                    ));
                    let server = "ibv_rc_pingpong -e -c -n 20 -s 65536 2>&1";
                    let client = format!("{server} {}", next.name());
                    for output in
                        client_and_server((node, &client), (next, server), Listener::Tcp(18515))
                    {
                        assert!(
                            output.contains("20 iters") && !output.contains("invalid"),
                            "{output}"
                        );
                    }
                });
            }
        });
        rig.nodes.iter().for_each(|node| node.allow_kernel_complaints(SLOW_HOST));
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_gibibyte_goes_there_and_back_in_one_message() {
    let mut setup = Setup::default();
    setup.guest.memory_mib = 1536;
    with_own(setup, |rig| {
        let (one, two) = rig.pair();
        let server = "ibv_rc_pingpong -e -c -n 1 -r 2 -m 4096 -s 1073741824 2>&1";
        let client = format!("{server} node2");
        for output in client_and_server((one, &client), (two, server), Listener::Tcp(18515)) {
            assert_has(&output, &["2147483648 bytes in"]);
            assert!(!output.contains("invalid data"), "{output}");
        }
    });
}

fn boot_node2(rig: &mut Rig) {
    let guest = rig.launcher.start(2, 2, rig.lab.sockets(1)).unwrap();
    guest.wait_until_ready().unwrap();
    rig.adopt(guest);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_killed_guest_fails_its_peer_and_its_card_can_be_attached_again() {
    const PORT: &str = "/sys/class/infiniband/mlx4_0/ports/1";
    with_spare_card(Setup::default(), |rig| {
        boot_node2(rig);
        let (one, two) = rig.pair();
        let lid = two.sh(&format!("cat {PORT}/lid"));
        let both_ways = "ib_write_bw -b -F -s 1048576 -t 8 -n 1000000";
        let _server = two.spawn(Command::shell(both_ways));
        two.sh("until [ -n \"$(ss -Hltn sport = :18515)\" ]; do sleep 0.1; done");
        let client = one.spawn(Command::shell(&format!("{both_ways} node2 2>&1")));
        for counter in ["port_xmit_data", "port_rcv_data"] {
            one.sh(&format!(
                "until [ $(cat {PORT}/counters/{counter}) -gt 4000000 ]; do sleep 0.1; done"
            ));
        }

        // Its QEMU gets SIGKILL.
        rig.nodes.pop();
        let ended = client.wait().unwrap();
        assert!(!ended.status.success(), "{ended}");
        assert_has(&ended.stdout_text(), &["Failed status 12:", "syndrom 0x81"]);
        assert_has(&rig.nodes[0].sh("smpquery -D portinfo 0,1 2"), &["...Down", "...Polling"]);

        boot_node2(rig);
        assert_eq!(rig.nodes[1].sh(&format!("cat {PORT}/lid")), lid);
        ping(&rig.nodes[1], "node1");
        pingpong(rig, "ibv_rc_pingpong -e", 16384);
    });
}
