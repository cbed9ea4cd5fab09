//! What a guest sees of its card, and of the fabric, once the subnet manager has been by.

use crate::harness::{assert_has, with_pair};

#[test]
fn the_card_is_a_connectx3_with_an_active_fdr_port() {
    with_pair(|rig| {
        for node in &rig.nodes {
            assert_has(&node.sh("lspci -d 15b3:"), &["ConnectX-3"]);
            assert_has(&node.sh("ibstat mlx4_0"), &["CA type: MT4099", "Number of ports: 2"]);
            let cabled = ["State: Active", "Physical state: LinkUp", "Rate: 56", "InfiniBand"];
            assert_has(&node.sh("ibstat mlx4_0 1"), &cabled);
            assert_has(&node.sh("ibstat mlx4_0 2"), &["State: Down"]);
            assert_has(&node.sh("grep mlx4 /proc/interrupts"), &["PCI-MSI", "mlx4-async"]);
        }
    });
}

#[test]
fn a_guest_discovers_the_other_by_its_description() {
    with_pair(|rig| {
        let found = rig.nodes[0].sh("ibnetdiscover");
        assert_has(&found, &["Switch", "\"node1 mlx4_0\"", "\"node2 mlx4_0\"", "4xFDR"]);
    });
}

#[test]
fn port_counters_follow_the_traffic() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        let lid = two.sh("cat /sys/class/infiniband/mlx4_0/ports/1/lid");
        let received = || {
            let query = format!("perfquery {} 1 | sed -n 's/^PortRcvPkts:\\.*//p'", lid.trim());
            one.sh(&query).trim().parse::<u64>().unwrap()
        };
        let before = received();
        one.sh("ping -c 20 -A node2");
        assert!(received() >= before + 20);
    });
}
