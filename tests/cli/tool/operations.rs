//! What a fabric's operator does with stock tools: dumps, counters, partitions and dead switches.

use serde_json::{Value, json};

use super::support::{Desk, MIXED, assert_has, expect_status};

const JOIN: &[&str] = &["--join", "lab"];

fn ctl(desk: &Desk, words: &[&str]) -> Value {
    let mut command = desk.hcasim(&["ctl", "--join", "lab", "--json"]);
    serde_json::from_str(&expect_status(command.args(words), 0).0).unwrap()
}

#[test]
fn what_the_tools_dump_loads_as_the_same_subnet() {
    let desk = Desk::new();
    let script = "opensm -F /dev/null -f opensm.log --once --dump_files_dir . >/dev/null
        iblinkinfo >links; iblinkinfo -l -p >lines; ibdiagnet -o . -skip all >/dev/null";
    desk.output(&["--topology", "dragonfly+:3,ports=4,speed=QDR", "--sm", "none"], script);
    let ports =
        |file| desk.output(&["--topology", file], "iblinkinfo -l -p | sed 's/(HOQ[^)]*)//' | sort");
    let original = desk.output(&[], "sed 's/(HOQ[^)]*)//' lines | sort");
    assert_eq!(original.matches("Active/").count(), 60);
    for file in ["links", "lines", "opensm-subnet.lst", "ibdiagnet.lst"] {
        assert_eq!(ports(file), original, "{file}");
    }
}

#[test]
fn a_name_map_names_nodes_to_hcasim_and_to_slurm() {
    let desk = Desk::new();
    let map = MIXED.replace("plain.topo", "names.map");
    let options = ["--topology", MIXED, "--node-name-map", &map, "--at", "elm"];
    assert_has(&desk.output(&options, "ibswitches"), &["\"rack 1\""]);
    let mut check = desk.hcasim(&["check", "--topology", MIXED, "--node-name-map", &map]);
    assert_has(&String::from_utf8(check.output().unwrap().stdout).unwrap(), &["rack 1"]);
    let write = |path| desk.hcasim(&["topology", MIXED, "--node-name-map", &map, "--slurm", path]);
    let (_, stderr) = expect_status(&mut write("topology.conf"), 0);
    assert_has(&stderr, &["leaves out the CAs with no host name (1)"]);
    assert_has(&desk.read("topology.conf"), &["\nSwitchName=rack_1 Nodes=elm\n"]);
}

#[test]
fn xdr_shows_in_sysfs_and_in_paths_and_as_ndr_to_older_tools() {
    let script = "ibstatus; iblinkinfo; smpquery -D portinfo 0,1 0; saquery --src-to-dst 2:3";
    let stdout = Desk::new().output(&["--topology", "star:2,speed=XDR"], script);
    // 0x97 is exactly rate 23, which is 800 Gb/s.
    assert_has(&stdout, &["800 Gb/sec (4X XDR)", "106.25 Gbps Active", "0x97"]);
}

#[test]
fn switches_answer_port_info_extended_and_the_optional_counters() {
    let mut script = "smpquery PortInfoExtended 1 2".to_owned();
    for flag in "oprcvcounters flowctlcounters vloppackets vlopdata vlxmitflowctlerrors".split(' ')
    {
        script += &format!("; perfquery --{flag} 1 2");
    }
    script += "; perfquery --vlxmitcounters -r 1 2; echo again; perfquery --vlxmitcounters 1 2";
    let fault = "counter-set switch1 2 counter=PortVLXmitWait3 value=77";
    let stdout = Desk::new().output(&["--fault", fault], &script).replace('.', "");
    let (before, after) = stdout.split_once("again").unwrap();
    assert_has(before, &["FECModeActive:0", "PortOpRcvData:0", "PortRcvFlowPkts:0"]);
    assert_has(before, &["PortVLOpPackets15:0", "PortVLOpData15:0", "UpdateErrors15:0"]);
    assert_has(before, &["PortVLXmitWait2:0\nPortVLXmitWait3:77\nPortVLXmitWait4:0"]);
    assert_has(after, &["PortVLXmitWait3:0"]);
}

#[test]
fn partitions_are_loaded_from_a_long_file_but_not_from_a_bad_one() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "star:3"]);
    let absent: String = (1..=20_000).map(|guid| format!("{guid:#018x},\n")).collect();
    let good = format!("Default=0x7fff, ipoib : ALL=full ;\nblue=0x10 :\n{absent} ALL=full ;\n");
    std::fs::write(desk.path().join("good"), good).unwrap();
    std::fs::write(desk.path().join("bad"), "\nred=0x20 : nobody ;\n").unwrap();
    assert_eq!(ctl(&desk, &["load-partitions", "good"]), json!({"warnings": []}));
    desk.wait_for("smpquery -D pkeys 0", "0xffff 0x8010 0x0000");
    for (file, cause) in [("bad", "stay as they were: line 2"), ("none", "none: No such file")] {
        let mut load = desk.hcasim(&["ctl", "--join", "lab", "load-partitions", file]);
        assert_has(&expect_status(&mut load, 2).1, &[cause]);
    }
    ctl(&desk, &["sweep"]);
    assert_has(&desk.output(JOIN, "smpquery -D pkeys 0"), &["0xffff 0x8010 0x0000"]);
}

#[test]
fn opensm_routes_round_a_dead_switch_and_takes_it_back() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "fat-tree:4,levels=2", "--sm", "none"]);
    let _opensm = desk.opensm("node2", "--sweep 1");
    let links = "iblinkinfo | grep -c Active/";
    desk.wait_for(links, "30");
    let status = ctl(&desk, &["status"]);
    assert_eq!([&status["sm"], &status["sm_state"]], ["node2", "MASTER"]);

    ctl(&desk, &["inject", "switch-down", "spine1"]);
    desk.wait_for("saquery NR | grep -c 'NodeRecord dump'", "12");
    assert_eq!(ctl(&desk, &["routes", "spine1"]), json!([]));
    ctl(&desk, &["clear"]);
    desk.wait_for(links, "30");
    assert_ne!(ctl(&desk, &["routes", "spine1"]), json!([]));
}
