//! IP over InfiniBand.

use crate::harness::{Listener, Node, Rig, assert_has, client_and_server, with_pair};

/// Five pings of the largest size that fits one packet, with no loss once the path is known.
pub fn ping(from: &Node, to: &str) {
    // An old connection may have begun to ask for the address while the link was down. If its last
    // try was lost, the ping would wait for that one, and fail with it.
    from.sh(&format!("ip neighbour flush nud incomplete; ping -c 1 -w 60 {to}"));
    let pinged = from.sh(&format!("ping -c 5 -A -W 30 -M do -s 1996 {to}"));
    assert_has(&pinged, &["5 packets transmitted, 5 received, 0% packet loss"]);
}

#[test]
fn guests_ping_each_other_by_name() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        assert_has(&one.sh("ip address show ib0"), &["mtu 2044", "10.11.0.1/24", "fd00:11::1/64"]);
        ping(one, "node2");
        ping(two, "node1");
        ping(one, "node2-ip6");
    });
}

#[test]
fn guests_have_no_other_network() {
    with_pair(|rig| assert_eq!(rig.nodes[0].sh("ls /sys/class/net"), "ib0\nib1\nlo\n"));
}

#[test]
fn tcp_carries_64_mib_intact() {
    with_pair(tcp_transfer);
}

/// Sends 64 MiB of random data, and compares hashes.
pub fn tcp_transfer(rig: &Rig) {
    let (one, two) = rig.pair();
    let send = "head -c 64M /dev/urandom >/tmp/sent; socat -u -b 65536 /tmp/sent TCP4:node2:5000";
    let receive = "socat -u -b 65536 TCP4-LISTEN:5000 CREATE:/tmp/received";
    let digest = |file| format!("wc -c <{file}; sha256sum <{file}; rm {file}");
    let send = format!("{send}; {}", digest("/tmp/sent"));
    let receive = format!("{receive}; {}", digest("/tmp/received"));
    let [sent, received] = client_and_server((one, &send), (two, &receive), Listener::Tcp(5000));
    assert!(sent.starts_with("67108864\n"), "{sent}");
    assert_eq!(sent, received);
}

#[test]
fn guests_log_in_to_each_other() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        // In this mode sshd serves one client, and then ends with status 255.
        let server = "/usr/sbin/sshd -d || [ $? = 255 ]";
        let [name, _] =
            client_and_server((one, "ssh node2 hostname"), (two, server), Listener::Tcp(22));
        assert_eq!(name, "node2\n");
    });
}
