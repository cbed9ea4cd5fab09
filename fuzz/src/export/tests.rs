use scenarios::{RunOptions, Script, Verdict};
use serde_json::{Value, json};

use super::*;
use crate::machine::{Landmark, Made};
use crate::report::Report;
use crate::trial::{Deviation, Opcode, Site, Trial, Workload};

/// As if the deviations had all been made in one step.
fn export(profile: &str, deviations: &[Value]) -> Export {
    let mut trial = Trial::clean(profile, Workload::Ipoib);
    trial.deviations = serde_json::from_value(json!(deviations)).unwrap();
    trial.check().unwrap();
    let made = trial.deviations.iter().map(|&deviation| {
        let Deviation { at, nth, .. } = deviation;
        let after = match at {
            Site::Command(opcode) => Landmark::Command(opcode, nth),
            Site::Query(..) => Landmark::Command(Opcode::Named("MAD_IFC"), nth + 100),
            Site::Reset => Landmark::Reset(nth),
            _ => Landmark::Step,
        };
        Made { deviation, step: 0, after }
    });
    let outcome = Outcome { made: made.collect(), steps: vec![Step::Query], ..Outcome::default() };
    let finding = Finding { case: trial.into(), report: Report::find("BUG: x\n").unwrap() };
    let kernel = KernelBuild { image: "".into(), name: "Linux 1.0".into(), config: String::new() };
    Evidence { finding, outcomes: vec![outcome], kernel }.export("a.config", "a.rhai").unwrap()
}

fn at(site: &str, nth: u32, change: Value) -> Value {
    json!({ "at": site, "nth": nth, "change": change })
}

fn set(bit: u16, width: u8, value: i64) -> Value {
    json!({ "set": { "bit": bit, "width": width, "value": value } })
}

#[test]
fn a_lab_takes_every_fault_that_is_exported() {
    let shared = [
        at("command INIT_HCA", 1, json!({ "fail": 3 })),
        at("command INIT_HCA", 2, json!({ "fail": 222 })),
        at("command INIT_HCA", 3, json!("lose")),
        at("command INIT_HCA", 4, json!({ "delay_us": 50 })),
        at("command INIT_HCA", 5, json!({ "output": -1 })),
        at("command INIT_HCA", 6, set(128, 64, i64::MIN)),
        at("command INIT_HCA", 7, json!("catastrophe")),
        at("command MAD_IFC SUBNET PORT_INFO", 1, set(640, 16, -1)),
        at("mad ADMINISTRATION 0x38", 1, json!("lose")),
        at("mad ADMINISTRATION 0x38", 2, json!("repeat")),
        at("mad SUBNET 0x15", 1, json!({ "delay_us": 50 })),
        at("interrupt", 9, json!("lose")),
        at("event PORT_CHANGE", 1, json!("lose")),
        at("completion send", 1, json!({ "fail": 4 })),
        at("step", 1, json!({ "all_ones_ms": 50 })),
        at("step", 1, json!({ "link_down": { "port": 1, "ms": 50 } })),
        at("step", 1, json!({ "interrupt": 1 })),
        at("reset", 1, json!({ "raise": { "event": 9, "subtype": 1 } })),
    ];
    let by_name = [at("command QUERY_PORT", 1, set(92, 4, 15))];
    for (profile, own) in [("connectx3", &by_name[..]), ("connectx5", &[])] {
        let deviations = [&shared[..], own].concat();
        let scenario = export(profile, &deviations).scenario.unwrap();
        let faults: Vec<_> = scenario.lines().filter(|it| it.contains("fault(\"")).collect();
        // The catastrophe takes two, as the firmware is held for it.
        assert_eq!(faults.len(), deviations.len() + 1, "{scenario}");
        let text = format!(
            "let a = host(#{{ profile: \"{profile}\" }}); start(); expect(true);\n{}\nfail(\"all taken\");",
            faults.join("\n")
        );
        let run = scenarios::run(&Script::new("faults", text), &RunOptions::default());
        let failure = run.failure.unwrap_or_default();
        assert!(run.verdict == Verdict::Failed && failure.contains("all taken"), "{failure}");
    }
}

#[test]
fn an_incident_waits_for_its_moment_and_later_triggers_come_first() {
    let deviations = [
        at("command MAP_ICM", 2, json!({ "fail": 3 })),
        at("command MAP_ICM", 5, json!("catastrophe")),
        at("reset", 2, json!("unbind")),
    ];
    let scenario = export("connectx3", &deviations).scenario.unwrap();
    let mut rest = scenario.as_str();
    for line in [
        r#"let at_map_icm_5 = fault("command-hangs", #{ node: a, opcode: "MAP_ICM", nth: 5 });"#,
        r#"fault("command-fails", #{ node: a, opcode: "MAP_ICM", nth: 2, status: "BAD_PARAMETER" });"#,
        "let running = a.launch(",
        "wait_fired(at_map_icm_5);",
        "fault(\"catastrophic-error\"",
        "clear_fault(at_map_icm_5);",
        "wait_event(\"reset\"",
        "wait_event(\"reset\"",
        "a.launch(unbind);",
        "unbinding.wait_exit(step);",
    ] {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("{line}\n{scenario}")).1;
    }
}

#[test]
fn a_deviation_that_no_fault_stands_for_leaves_only_the_report() {
    let twice = at("command QUERY_FW", 1, set(80, 16, 9));
    for (deviations, why) in [
        (vec![at("event PORT_CHANGE", 2, set(96, 4, 15))], "changed_port is 0xf"),
        (vec![at("completion send", 1, json!("repeat"))], "it comes twice"),
        (vec![at("step", 1, json!("reset"))], "a PCI reset"),
        (vec![twice.clone(), twice], "the same occasion"),
    ] {
        let Export { report, scenario, .. } = export("connectx3", &deviations);
        let refusal = scenario.unwrap_err();
        assert!(refusal.contains(why) && report.contains(&refusal), "{refusal}\n{report}");
        assert!(report.contains("Linux 1.0") && !report.contains("a.rhai"), "{report}");
    }
}
