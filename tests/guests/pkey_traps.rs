//! Bad P_Key traps between limited members, with suppression off and on.

use std::sync::{Arc, Mutex};

use ib_protocol::Packet;
use ib_protocol::mad::{Mad, Method, Notice, TrapNumber};

use crate::harness::{Node, Rig, assert_has};
use crate::subnet::{FAT_TREE, own_lid, query};

/// Both guests are in IPoIB's broadcast group, so its tree carries any group's packets.
const BROADCAST_LID: u16 = 0xc000;

/// Has `from` send one datagram to `to`, which must drop it. Returns how many traps `to` raised.
fn traps_for_one_packet(rig: &Rig, from: &Node, to: &Node, multicast: bool) -> usize {
    let (traps, lid) = (Arc::new(Mutex::new(Vec::new())), own_lid(to));
    let seen = traps.clone();
    let tap = move |_, _, bytes: &[u8]| {
        let packet = Packet::from_wire(bytes).unwrap();
        let mad = Mad::from_packet(&packet.parse().unwrap());
        if let Some(mad) = mad.filter(|mad| mad.method() == Method::TRAP)
            && packet.lrh().slid().0 == lid
        {
            seen.lock().unwrap().push(mad.data::<Notice>());
        }
    };
    rig.lab.call(|lab| lab.set_tap(tap)).unwrap();

    let violations = || -> u32 {
        let info = query(to, "smpquery -D portinfo 0");
        info.lines()
            .find_map(|line| line.strip_prefix("PkeyViolations: "))
            .unwrap()
            .parse()
            .unwrap()
    };
    let before = violations();
    // The partition's IPoIB interface gives a QP that takes its broadcasts too.
    let hardware_address = to.sh("ip link add limited link ib0 type ipoib pkey 0x8010
        ip link set limited up; cd /sys/class/net/limited
        until grep -q up operstate; do sleep 0.1; done; cat address");
    let address = match multicast {
        true => format!("{BROADCAST_LID} ffffff"),
        false => format!("{lid} {}", hardware_address[3..11].replace(':', "")),
    };
    from.sh(&format!("python3 /tmp/limited_member.py {address}"));
    assert_eq!(violations(), before + 1);
    // The driver relays a trap in order with this answer, so none is still on its way.
    from.sh(&format!("smpquery nodedesc {lid}"));
    to.sh("ip link delete limited");

    let traps = traps.lock().unwrap();
    assert!(traps.iter().all(|trap| trap.trap() == TrapNumber::BAD_P_KEY && trap.key() == 0x10));
    traps.len()
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn suppression_silences_multicast_violations_only() {
    FAT_TREE.with(|rig| {
        let (plain, modern) = rig.pair();
        for (node, enabled) in [(plain, 0), (modern, 1)] {
            node.put("/tmp/limited_member.py", include_str!("programs/limited_member.py"));
            let info = query(plain, &format!("smpquery portinfo {}", own_lid(node)));
            assert_has(&info, &[&format!("McastPkeyTrapSuppressionEnabled: {enabled}")]);
            assert_eq!(info.matches("IsMcastPkeyTrapSuppressionSupported").count(), enabled);
        }
        assert_eq!(traps_for_one_packet(rig, modern, plain, true), 1);
        assert_eq!(traps_for_one_packet(rig, plain, modern, true), 0);
        assert_eq!(traps_for_one_packet(rig, plain, modern, false), 1);
    });
}
