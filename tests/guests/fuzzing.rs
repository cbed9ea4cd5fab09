//! The driver fuzzer on the stock driver. tests/planted has it find faults.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{alone, assert_has, beside_others, uml_kernel};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/fuzz");

/// It runs until it is stopped.
struct Campaign(Option<Child>);

impl Campaign {
    fn command(out: &Path, arguments: &[&str]) -> Command {
        uml_kernel();
        let mut command = hcasim(&["fuzz", "driver", "--json", "--seed=1"]);
        command.arg("--out").arg(out).args(arguments).stdout(Stdio::piped());
        command
    }

    fn start(out: &Path, arguments: &[&str]) -> Self {
        Self(Some(Self::command(out, arguments).spawn().unwrap()))
    }

    fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    fn stop(mut self) -> Value {
        signal(self.id(), Signal::TERM);
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(i32::from(summary["findings"] != 0)));
        summary
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

fn signal(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
}

fn children(id: u32) -> Vec<u32> {
    let is_child = |other: &u32| status(*other).contains(&format!("\nPPid:\t{id}\n"));
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

fn status(id: u32) -> String {
    fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default()
}

fn tcp_sockets(id: u32) -> usize {
    let table = |name| fs::read_to_string(format!("/proc/{id}/net/{name}")).unwrap_or_default();
    let tables = [table("tcp"), table("tcp6")].concat();
    let rows = tables.lines().filter_map(|row| row.split_whitespace().nth(9));
    let names: Vec<_> = rows.map(|inode| format!("socket:[{inode}]")).collect();
    let open = fs::read_dir(format!("/proc/{id}/fd")).unwrap().flatten();
    let open = open.filter_map(|entry| fs::read_link(entry.path()).ok());
    open.filter(|link| names.iter().any(|name| link.as_os_str() == name.as_str())).count()
}

fn inputs(out: &Path) -> Vec<String> {
    let files =
        fs::read_dir(out.join("corpus")).into_iter().flatten().flatten().map(|it| it.path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "json"));
    files.map(|file| fs::read_to_string(file).unwrap()).collect()
}

/// No fuzzer would think of its delay. It reaches new code, and never comes to its last deviation.
fn store_marked_input(out: &Path) {
    let deviations = json!([
        { "at": "command QUERY_FW", "nth": 1, "change": { "delay_us": 4242 } },
        { "at": "command QUERY_FW", "nth": 1, "change": { "set": { "bit": 80, "width": 16, "value": 9 } } },
        { "at": "command INIT_HCA", "nth": 1, "change": "lose" },
    ]);
    let input = json!({ "format": 1, "profile": "connectx3", "workload": "probe", "deviations": deviations });
    fs::create_dir_all(out.join("corpus")).unwrap();
    fs::write(out.join("corpus/marked.json"), input.to_string()).unwrap();
}

fn has_run_marked_input(out: &Path) -> bool {
    inputs(out).iter().any(|input| input.contains("4242") && !input.contains("INIT_HCA"))
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(180), "it never came about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Runs every workload with nothing spoiled, and holds the worker, and so the card, for `pause`.
fn run_clean(profile: &str, pause: Duration) -> Value {
    let out = tempfile::tempdir().unwrap();
    let campaign = Campaign::start(out.path(), &["--mode=clean", "--profile", profile]);
    wait_until(|| inputs(out.path()).len() == 8);
    let [worker] = children(campaign.id())[..] else { panic!("there is not one worker") };
    assert_eq!([campaign.id(), worker].map(tcp_sockets), [0, 0]);
    signal(worker, Signal::STOP);
    // The worker may be just starting a kernel, but it has kept one.
    assert!(children(worker).into_iter().any(|kernel| status(kernel).contains("Seccomp:\t2")));
    std::thread::sleep(pause);
    signal(worker, Signal::CONT);
    std::thread::sleep(Duration::from_secs(1));

    let summary = campaign.stop();
    for count in ["findings", "reports", "failed_clean_runs"] {
        assert_eq!(summary[count], 0, "{summary:#}");
    }
    assert_eq!(summary["boots"], 2, "{summary:#}");
    summary
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn clean_workloads_give_no_finding_and_a_killed_campaign_goes_on_from_its_corpus() {
    alone(|| {
        let clean = run_clean("connectx3", Duration::from_secs(1));
        assert!(clean["edges"].as_u64() > Some(2000), "{clean:#}");

        let out = tempfile::tempdir().unwrap();
        let killed = Campaign::start(out.path(), &["--jobs=2", "--mode=plausible"]);
        wait_until(|| inputs(out.path()).len() >= 25);
        let workers = children(killed.id());
        assert_eq!(workers.len(), 2);
        let kernels: Vec<u32> = workers.iter().flat_map(|&worker| children(worker)).collect();
        let copies: Vec<u32> = kernels.iter().flat_map(|&kernel| children(kernel)).collect();
        assert!(!copies.is_empty());
        let all = [workers, kernels, copies].concat();
        drop(killed);
        wait_until(|| {
            all.iter().map(|&id| status(id)).all(|it| it.is_empty() || it.contains("zombie"))
        });
        let before = inputs(out.path());
        assert!(before.iter().all(|input| !input.contains("\"set\"")), "{before:?}");

        store_marked_input(out.path());
        let resumed = Campaign::start(out.path(), &["--jobs=2"]);
        wait_until(|| has_run_marked_input(out.path()));
        let summary = resumed.stop();
        assert_eq!(summary["resumed"], before.len() + 1);
        assert!(summary["executions"].as_u64() > Some(16), "{summary:#}");
        let after = inputs(out.path());
        assert!(before.iter().all(|input| after.contains(input)));
    });
}

#[test]
#[ignore = "runs a campaign"]
fn a_campaign_boots_other_kernels_for_those_that_are_killed() {
    let out = tempfile::tempdir().unwrap();
    let summary = beside_others(|| {
        let campaign = Campaign::start(out.path(), &["--mode=clean"]);
        wait_until(|| inputs(out.path()).len() == 8);
        let [worker] = children(campaign.id())[..] else { panic!("there is not one worker") };
        let killed = children(worker);
        assert_eq!(killed.len(), 2);
        killed.iter().for_each(|&kernel| signal(kernel, Signal::KILL));
        let is_new = |kernel: &u32| !killed.contains(kernel) && !children(*kernel).is_empty();
        wait_until(|| children(worker).into_iter().filter(is_new).count() == 2);
        campaign.stop()
    });
    assert_eq!(summary["findings"], 0, "{summary:#}");
}

#[test]
fn every_stored_change_reaches_the_driver() {
    uml_kernel();
    beside_others(|| expect_status(hcasim(&["run"]).arg(Path::new(FIXTURES).join("findings")), 0));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_replay_succeeds_only_if_its_trial_ran_to_the_end_and_its_script_passed() {
    uml_kernel();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("finding.rhai");
    let replay = |command: &[&str], deviation: &str, last_line: &str, status| {
        let script = format!(
            r#"let run = trial(#{{ format: 1, profile: "connectx3", workload: "verbs-ud",
                deviations: [{deviation}] }});
            expect(run.finding, ()); {last_line}"#
        );
        fs::write(&file, script).unwrap();
        let (stdout, stderr) = beside_others(|| expect_status(hcasim(command).arg(&file), status));
        [stdout, stderr].concat()
    };
    // The QP cannot leave its group, and so cannot be destroyed.
    let detach = r#"#{ at: "command READ_MCG", nth: 2, change: #{ fail: 3 } }"#;
    for command in [&["fuzz", "replay"][..], &["run"]] {
        assert_has(
            &replay(command, detach, "", 125),
            &["agent panicked: a QP cannot be destroyed"],
        );
    }
    let wrong = "expect(run.fired.len(), 2);";
    assert_has(&replay(&["fuzz", "replay"], "", wrong, 1), &[wrong]);
    assert_has(&replay(&["fuzz", "replay"], "", "", 0), &["no finding"]);
}

#[test]
#[ignore = "waits for longer than a kernel may spin"]
fn a_stopped_back_end_is_no_hang_and_every_profile_runs_clean() {
    beside_others(|| {
        run_clean("connectx2", Duration::from_secs(15));
        run_clean("connectx", Duration::ZERO);
        run_clean("connectx3-modern", Duration::ZERO);
        run_clean("connectx5", Duration::ZERO);
    });
}

#[test]
#[ignore = "runs two campaigns"]
fn a_campaign_that_joins_a_broker_gets_its_inputs() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    store_marked_input(first.path());

    alone(|| {
        let mut command = Campaign::command(first.path(), &["--listen=127.0.0.2:0"]);
        let mut listening = Campaign(Some(command.stderr(Stdio::piped()).spawn().unwrap()));
        let mut lines =
            BufReader::new(listening.0.as_mut().unwrap().stderr.take().unwrap()).lines();
        let address = (lines.by_ref().map(Result::unwrap))
            .find_map(|line| Some(line.split_once("the broker listens on ")?.1.to_owned()));
        wait_until(|| has_run_marked_input(first.path()));
        let joined = Campaign::start(second.path(), &["--broker", &address.unwrap()]);
        wait_until(|| has_run_marked_input(second.path()));
        assert_eq!(joined.stop()["resumed"], 0);
        assert_eq!(listening.stop()["resumed"], 1);
    });
}

/// Once mlx4 has recovered, lockdep knows that an unbind can deadlock with a recovery.
#[test]
#[ignore = "runs a campaign"]
fn a_report_that_needs_two_trials_is_saved_with_its_history_and_an_artefact_is_not() {
    let out = tempfile::tempdir().unwrap();
    let outside_the_bar = json!({ "set": { "bit": 256, "width": 64, "value": 1_u64 << 60 } });
    let artefact = json!([{ "at": "command QUERY_FW", "nth": 1, "change": outside_the_bar }]);
    let unbind = json!([
        { "at": "step", "nth": 1, "change": { "interrupt": 0 } },
        { "at": "step", "nth": 2, "change": "unbind" },
    ]);
    fs::create_dir(out.path().join("corpus")).unwrap();
    for (workload, deviations) in [("probe", artefact), ("ipoib", unbind)] {
        let input = json!({ "format": 2, "profile": "connectx3", "workload": workload, "deviations": deviations });
        fs::write(out.path().join(format!("corpus/{workload}.json")), input.to_string()).unwrap();
    }
    let title = "lockdep: possible circular locking dependency detected in mlx4_stop_catas_poll";
    let name = format!("findings/{}.rhai", title.replace(':', "").replace(' ', "-"));
    let file = out.path().join(name);
    let summary = beside_others(|| {
        let campaign = Campaign::start(out.path(), &[]);
        wait_until(|| file.exists());
        campaign.stop()
    });
    assert!(summary["artefacts"].as_u64() >= Some(1), "{summary:#}");
    assert!(!summary["saved"].to_string().contains("logic_iomem"), "{summary:#}");
    assert_eq!(summary["saved"][0]["mode"], "plausible");

    let text = fs::read_to_string(&file).unwrap();
    let workloads: Vec<_> =
        text.lines().filter_map(|it| it.trim().strip_prefix("workload: ")).collect();
    assert_eq!(workloads, ["\"recovery\",", "\"ipoib\","], "{text}");
    assert_eq!(text.matches("#{ at: ").count(), 1, "{text}");
    assert_has(&text, &["// Cause: the order of the locks ", "// Kernel: User-Mode Linux 6."]);
    let config = text.lines().find_map(|line| line.strip_prefix("// Configuration: ")).unwrap();
    let config = fs::read_to_string(out.path().join("findings").join(config)).unwrap();
    assert_has(&config, &["CONFIG_PROVE_LOCKING=y"]);
    let replay = beside_others(|| expect_status(hcasim(&["fuzz", "replay"]).arg(&file), 1));
    assert_has(&replay.0, &[title]);
}

/// Exports a finding with these fields to `out`, as `finding.txt` and so on.
fn export(out: &Path, profile: &str, fields: &str, status: i32) -> String {
    uml_kernel();
    let file = out.join("finding.rhai");
    let trial = format!("#{{ format: 2, profile: \"{profile}\", {fields} }}");
    fs::write(&file, format!("expect(trial({trial}).finding, ());")).unwrap();
    let mut export = hcasim(&["fuzz", "export", "--out"]);
    beside_others(|| expect_status(export.arg(out).arg(file), status)).1
}

#[test]
#[ignore = "boots a guest, and waits for its kernel to notice a hung task"]
fn the_export_of_a_deadlock_hangs_the_stock_kernel() {
    let out = tempfile::tempdir().unwrap();
    let unbind =
        r#"workload: "recovery", deviations: [#{ at: "reset", nth: 1, change: "unbind" }]"#;
    export(out.path(), "connectx3", unbind, 0);
    assert_has(
        &fs::read_to_string(out.path().join("finding.txt")).unwrap(),
        &[
            "hang: blocked on __flush_workqueue in mlx4_stop_catas_poll\n",
            "User-Mode Linux 6.",
            "another task unbinds the driver",
            "hcasim run finding-stock.rhai",
            "mlx4_handle_error_state drivers/net/ethernet/mellanox/mlx4/catas.c:",
        ],
    );
    assert_has(
        &fs::read_to_string(out.path().join("finding.config")).unwrap(),
        &["CONFIG_KASAN=y"],
    );

    let mut run = hcasim(&["run"]);
    let (stdout, stderr) =
        alone(|| expect_status(run.arg(out.path().join("finding-stock.rhai")), 1));
    assert_has(
        &[stdout, stderr].concat(),
        &["blocked for more than 15 seconds", "mlx4_remove_one"],
    );
}

#[test]
#[ignore = "boots a guest"]
fn the_export_of_a_warning_in_mlx5_warns_in_the_stock_kernel() {
    let out = tempfile::tempdir().unwrap();
    let failure = r#"#{ at: "command INIT2RTR_QP", nth: 3, change: #{ fail: 1 } }"#;
    export(out.path(), "connectx5", &format!(r#"workload: "probe", deviations: [{failure}]"#), 0);
    assert_has(
        &fs::read_to_string(out.path().join("finding.txt")).unwrap(),
        &["WARNING at gsi.c:", "a failure of command INIT2RTR_QP number 3"],
    );

    let mut run = hcasim(&["run"]);
    let (stdout, stderr) =
        beside_others(|| expect_status(run.arg(out.path().join("finding-stock.rhai")), 1));
    assert_has(&[stdout, stderr].concat(), &["kernel reported: WARNING", "hw/mlx5/gsi.c:"]);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn an_export_says_why_it_writes_less() {
    let with = |workload: &str, at: &str, nth: u32, change: &str| {
        format!(
            r#"workload: "{workload}", deviations: [#{{ at: "{at}", nth: {nth}, change: {change} }}]"#
        )
    };
    let bad_port = "#{ set: #{ bit: 96, width: 4, value: 15 } }";
    let outside_the_bar = "#{ set: #{ bit: 256, width: 64, value: 1 << 60 } }";
    for (fields, status, why, files) in [
        (with("ports", "event PORT_CHANGE", 2, bad_port), 0, "no fault of a lab does this", 3),
        (with("probe", "command INIT_HCA", 1, "#{ fail: 1 }"), 1, "gives no report on", 1),
        (with("probe", "command QUERY_FW", 1, outside_the_bar), 2, "User-Mode Linux itself", 1),
    ] {
        let out = tempfile::tempdir().unwrap();
        assert_has(&export(out.path(), "connectx3", &fields, status), &[why]);
        assert_eq!(fs::read_dir(out.path()).unwrap().count(), files);
    }
}
