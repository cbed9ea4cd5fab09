//! Odd partition files, under the built-in SM and under stock OpenSM.

use super::support::{Desk, assert_has, expect_status};

/// Each end port's keys, and the groups of node1's partitions without their MLIDs.
const DUMP: &str = "
    for route in 0 0,1 0,1,2; do smpquery -D pkeys $route; done
    saquery MCMR | grep -v mlid | tr -d '\\n' | sed 's/MCMember/\\n/g' | sort";
const OPENSM: &str = "
    opensm -F /dev/null -f opensm.log -d2 -P file >/dev/null 2>&1 &
    until grep -qs 'SUBNET UP' opensm.log; do kill -0 $!; sleep 0.05; done";

/// The built-in SM's dump and diagnoses, and OpenSM's dump.
fn under_both(file: &str) -> (String, String, String) {
    let desk = Desk::new();
    std::fs::write(desk.path().join("file"), file).unwrap();
    let built_in = ["--at", "node1", "--sm-at", "node1", "--partitions", "file"];
    let (ours, said) = expect_status(&mut desk.tool(&built_in, DUMP), 0);
    let script = format!("{OPENSM}{DUMP}\nkill -KILL $!");
    let (theirs, _) = expect_status(&mut desk.tool(&["--at", "node1", "--sm", "none"], &script), 0);
    (ours, said, theirs)
}

#[test]
fn mistakes_give_the_keys_and_groups_that_they_give_under_opensm() {
    let (ours, said, theirs) = under_both(
        "Default=0x7fff, ipoib, rate=7: ALL=full, ALL_SWITCHES;
        bytes=1, ipoib, mtu=2048: ALL=full;
        gigabits=2, ipoib, rate=40: ALL=full;
        wide=0x10003, ipoib, Q_Key=0x1x, TClass=300: ALL=;
        first=4, indx0: ALL;
        second=5, indx0: ALL;
        second: ALL_CAS;
        short=6, ind, defmember=full, defmember=most: ALL;
        0: SELF;
        0: ALL_SWITCHES;
        a_name_of_more_than_thirty_one_letters: SELF;
        a_name_of_more_than_thirty_one_letters: ALL_CAS;
        twice=0x20: mgid=ff12::1, sl=1
            mgid=ff12::1, scope=5
            ALL;\n",
    );
    assert_eq!(ours, theirs);
    assert_eq!(ours.matches("MGID").count(), 3, "{ours}");
    assert_has(
        &said,
        &["line 2: `mtu` cannot", "line 3: `rate` cannot", "line 4: the P_Key", "line 8"],
    );
}

#[test]
fn a_file_that_opensm_throws_away_is_diagnosed() {
    let (clean, ..) = under_both("Default=0x7fff: SELF=full;\nblue=2: ALL;\n");
    for file in [
        "Default=0x7fff: SELF=full;\r\nblue=2: ALL;\r\n",
        "\u{feff}# Ours\nDefault=0x7fff: SELF=full;\nblue=2: ALL;\n",
        "Default=0x7fff: SELF=full;\nblue=2:\n    ALL\n;\n",
    ] {
        let (ours, said, theirs) = under_both(file);
        assert_eq!(ours, clean);
        assert_eq!(theirs.matches(": 0xffff 0x0000").count(), 3, "{theirs}");
        assert_has(&said, &["[partition-file]", "throws the whole file away"]);
    }
}
