//! Each model of card, against what people have posted of the real one.

use lab::Profile;

use crate::harness::{Listener, Node, Setup, assert_has, client_and_server, with_own, with_pair};
use crate::traffic;

/// What `ibv_devinfo -v` shows on every model.
const VERBS_LIMITS: &[&str] = &[
    "vendor_id: 0x02c9",
    "phys_port_cnt: 2",
    "max_mr_size: 0xffffffffffffffff",
    "max_qp_wr: 16351",
    "max_sge: 32",
    "max_cq: 65408",
    "max_cqe: 4194303",
    "max_pd: 32764",
    "max_qp_rd_atom: 16",
    "max_qp_init_rd_atom: 128",
    "atomic_cap: ATOMIC_HCA",
    "max_srq: 65472",
    "max_srq_wr: 16383",
    "max_srq_sge: 31",
    "max_pkeys: 128",
    "local_ca_ack_delay: 15",
    "gid_tbl_len: 128",
    "max_vl_num: 8",
    "max_msg_sz: 0x40000000",
    "subnet_timeout: 18",
];

/// What `lspci -vv` shows on every model.
const PCI_FUNCTION: &[&str] = &[
    "Interrupt: pin A",
    "(64-bit, non-prefetchable) [size=1M]",
    "(64-bit, prefetchable) [size=8M]",
    "[40] Power Management",
    "[48] Vital Product Data",
    "checksum good",
    "[9c] MSI-X: Enable+",
    "Vector table: BAR=0 offset=0007c000 PBA: BAR=0 offset=0007d000",
    "[60] Express (v2) Endpoint",
    // QEMU blanks the ARI capability that is here.
    "[100 v0] Null",
    "[148 v1] Device Serial Number 00-02-c9-03-00-00-00-10",
];

fn assert_shows(node: &Node, verbs: &[&str], pci: &[&str]) {
    assert_has(&node.sh("ibv_devinfo -v"), &[VERBS_LIMITS, verbs].concat());
    assert_has(&node.sh("lspci -nvv -d 15b3:"), &[PCI_FUNCTION, pci].concat());
}

fn of_model(name: &str) -> Setup {
    let mut setup = Setup::default();
    setup.lab.profile = Profile::named(name).unwrap();
    setup
}

#[test]
fn connectx3_reads_as_the_real_card() {
    let verbs = [
        "fw_ver: 2.42.5000",
        "node_guid: 0002:c903:0000:0010 sys_image_guid: 0002:c903:0000:0013",
        "board_id: MT_1100120019",
        "page_size_cap: 0xfffffe00",
        "device_cap_flags: 0x05361c76",
        "max_sge_rd: 30",
        "max_mr: 524032",
        "hca_core_clock: 427000kHZ",
        "max_mtu: 4096 (5) active_mtu: 4096",
        "port_cap_flags: 0x02514868",
    ];
    let pci = [
        "0207: 15b3:1003 Subsystem: 15b3:0050",
        "Part number: MCX354A-FCBT",
        "Count=128",
        "FLReset+",
        "LnkSta: Speed 8GT/s, Width x8",
        "[154 v2] Advanced Error Reporting",
        "[18c v1] Secondary PCI Express",
    ];
    with_pair(|rig| assert_shows(&rig.nodes[0], &verbs, &pci));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_stock_driver_uses_blueflame_if_a_profile_asks_for_it() {
    let pages = "python3 -c \"from pyverbs.device import Context
context = Context(name='mlx4_0'); print(open('/proc/self/maps').read().count('uverbs'))\"";
    let count = |node: &Node| node.sh(pages).trim().parse::<u32>().unwrap();
    let mut usual = 0;
    with_pair(|rig| usual = count(&rig.nodes[0]));
    let mut setup = Setup::default();
    setup.lab.profile = Profile::from_toml(b"[features]\nblueflame = true").unwrap();
    with_own(setup, |rig| {
        assert_eq!(count(&rig.nodes[0]), usual + 1, "libmlx4 maps a BlueFlame page");
        // It copies small inline sends to that page, and rings no doorbell for them.
        let (one, two) = rig.pair();
        let tool = "ib_send_lat -F -n 100 -s 64";
        client_and_server((one, &format!("{tool} node2")), (two, tool), Listener::Tcp(18515));
    });
}

#[test]
fn mstvpd_identifies_the_card() {
    with_pair(|rig| {
        for name in ["mlx4_0", "$(lspci -Dd 15b3: | cut -d' ' -f1)"] {
            let vpd = rig.nodes[0].sh(&format!("mstvpd {name}"));
            assert_has(&vpd, &["PN: MCX354A-FCBT", "SN: 0002C90300000010"]);
        }
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn connectx2_reads_as_the_real_card_and_carries_traffic() {
    let verbs = [
        "fw_ver: 2.9.1000",
        "board_id: MT_0D81120009",
        "page_size_cap: 0xfffffe00",
        "max_mtu: 4096 (5) active_mtu: 4096",
        "port_cap_flags: 0x02510868",
        "active_speed: 10.0 Gbps (4)",
    ];
    let pci = [
        "0c06: 15b3:673c (rev b0) Subsystem: 15b3:0022",
        "Part number: MHQH19B-XTR",
        "Count=256",
        "LnkSta: Speed 5GT/s, Width x8",
    ];
    with_own(of_model("connectx2"), |rig| {
        assert_shows(&rig.nodes[0], &verbs, &pci);
        traffic::check_all(rig);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn connectx_reads_as_the_real_card_and_carries_traffic() {
    let verbs = [
        "fw_ver: 2.5.000",
        "board_id: DEL08C0000002",
        "page_size_cap: 0xfffff000",
        "max_mtu: 2048 (4) active_mtu: 2048",
        "port_cap_flags: 0x02510868",
        "active_speed: 5.0 Gbps (2)",
    ];
    with_own(of_model("connectx"), |rig| {
        assert_shows(&rig.nodes[0], &verbs, &["15b3:634a (rev a0)"]);
        traffic::check_all(rig);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn connectx3_modern_carries_traffic() {
    with_own(of_model("connectx3-modern"), |rig| {
        assert_shows(&rig.nodes[0], &["port_cap_flags: 0x22514868"], &["15b3:1003"]);
        traffic::check_all(rig);
    });
}
