//! What a script costs grows no faster than its work. Each is measured in a process of its own,
//! which is this test program, running the same test with the script in its environment.

use std::process::Command;

use crate::{assert_passes, run};

const SCRIPT: &str = "HCASIM_TEST_SCRIPT";

/// Runs the script that this process was started for, if any, and prints what the kernel knows.
fn was_child() -> bool {
    let Ok(text) = std::env::var(SCRIPT) else { return false };
    assert_passes(&run(&text));
    eprintln!("{}", std::fs::read_to_string("/proc/self/status").unwrap());
    true
}

/// The number after `label` in what a child writes, when it runs under `wrapper`.
fn measure(wrapper: &[&str], script: &str, label: &str) -> u64 {
    let mut command = Command::new("env");
    command.args(wrapper).arg(std::env::current_exe().unwrap()).env(SCRIPT, script);
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{text}");
    let line = text.lines().find_map(|line| line.split_once(label)).expect(&text).1;
    line.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap()
}

#[test]
fn ten_times_the_items_take_at_most_fifteen_times_the_instructions() {
    if was_child() {
        return;
    }
    let instructions = |count: u32| {
        let script = format!(
            r#"let done = #{{}}; for n in 0..12 {{ done[`field${{n}}`] = n; }}
            let kept = #{{ all: [] }}; let all = [];
            for n in 0..{count} {{ all.push(done); kept.all += [done]; kept.count = all.len(); }}
            expect(all.len(), {count});"#
        );
        let valgrind =
            ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"];
        measure(&valgrind, &script, "refs:")
    };
    let [none, few, many] = [0, 100, 1000].map(instructions);
    assert!(many - none <= 15 * (few - none), "{none}, {few} and {many} instructions");
}

#[test]
fn a_table_is_held_once() {
    if was_child() {
        return;
    }
    // Its records are the largest, with over 50 fields.
    const RECORDS: u64 = 848;
    let peak_kib = |fields: &str, count: u64| {
        let script = format!(
            r#"lab(#{{ topology: "fat-tree:8" }}); let a = host(); start();
            let table = a.sa(#{{ attribute: "PortInfoRecord", method: "GET_TABLE", fields: {fields} }});
            expect(table, #{{ status: "OK", records: containing(#{{ lid: a.port().lid }}) }});
            expect(table.records.len(), {count});"#
        );
        measure(&[], &script, "VmHWM:")
    };
    let (one, all) = (peak_kib("#{ end_port_lid: a.port().lid }", 1), peak_kib("#{}", RECORDS));
    assert!(all - one <= 6 * RECORDS, "{one} KiB with one record, and {all} KiB with all");
}
