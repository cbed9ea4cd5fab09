//! Brings a large fat tree up with the built-in SM, with OpenSM on ibsim, and with OpenSM on hcasim.
//!
//! `cargo bench --bench subnet [-- PORTS [LARGER_PORTS]]`; docs/performance.md has the method.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MIN_SPEED_UP: f64 = 10.0;
const MAX_MEGABYTES: f64 = 400.0;

/// Where OpenSM runs, in both simulators.
const SM_HOST: &str = "node1";
/// Prints the simulator's peak memory in KiB, and its processor time in seconds.
const COSTS: &str = r#"
    cd "/proc/${SIMULATOR:-$(awk '/^PPid/ { print $2 }' /proc/$PPID/status)}"
    awk '/VmHWM/ { print $2 }' status
    awk -v ticks="$(getconf CLK_TCK)" '{ print ($14 + $15) / ticks }' stat"#;
/// Prints how many nanoseconds OpenSM takes. `ibstat` waits until the simulator has loaded.
const OPENSM: &str = r#"
    ibstat >/dev/null
    start=$(date +%s%N)
    opensm -F /dev/null -P no-such-file -f opensm.log -e --once >/dev/null
    echo $(($(date +%s%N) - start))
    grep -q 'SUBNET UP' opensm.log"#;

struct Run {
    seconds: f64,
    megabytes: f64,
    processor_seconds: f64,
}

impl Run {
    fn new(seconds: f64, costs: &str) -> Result<Self> {
        let (peak, processor) = costs.trim().split_once('\n').context("a figure is missing")?;
        let megabytes = peak.parse::<f64>()? * 1024.0 / 1e6;
        Ok(Self { seconds, megabytes, processor_seconds: processor.parse()? })
    }

    fn print(&self, what: &str) {
        let Self { seconds, megabytes, processor_seconds } = self;
        let costs = format!("{megabytes:>4.0} MB, {processor_seconds:>6.2} s of processor");
        println!("  {what:<16} {seconds:>7.2} s; the simulator: {costs}");
    }
}

struct Tree {
    folder: tempfile::TempDir,
    summary: Value,
}

impl Tree {
    /// Writes the file that all runs load, and checks the built-in SM's tables on it.
    fn new(ports: u8) -> Result<Self> {
        let (folder, shape) = (tempfile::tempdir()?, format!("fat-tree:{ports}"));
        let arguments = ["topology", &shape, "--write", "tree", "--sweep", "--json"];
        let summary: Value =
            serde_json::from_str(&output(&mut hcasim(folder.path(), &arguments))?)?;
        let tree = Self { folder, summary };
        let is_up = tree.count("active_ports")? == 2 * tree.count("links")?;
        ensure!(is_up && tree.count("unreachable_pairs")? == 0, "{shape} is not up");
        println!("{shape}: {} hosts, {} switches", tree.count("cas")?, tree.count("switches")?);
        Ok(tree)
    }

    fn count(&self, key: &str) -> Result<u64> {
        self.summary[key].as_u64().with_context(|| format!("the summary lacks {key}"))
    }

    fn tool(&self, sm: &str, script: &str) -> Result<String> {
        let options = ["tool", "--topology", "tree", "--at", SM_HOST, "--sm", sm];
        output(hcasim(self.folder.path(), &options).args(["--", "sh", "-ec", script]))
    }

    /// From the start of the command to its end, loading included.
    fn built_in(&self) -> Result<Run> {
        let start = Instant::now();
        let costs = self.tool("builtin", &format!("ibstat | grep -q 'State: Active'; {COSTS}"))?;
        Run::new(start.elapsed().as_secs_f64(), &costs)
    }

    fn opensm_on_hcasim(&self) -> Result<Run> {
        opensm_run(&self.tool("none", &format!("{OPENSM}\n{COSTS}"))?)
    }

    fn opensm_on_ibsim(&self) -> Result<Run> {
        let (folder, name) = (self.folder.path(), format!("hcasim-bench-{}", std::process::id()));
        let (switches, cas) = (self.count("switches")?, self.count("cas")?);
        let ports = 2 * self.count("links")? + switches + cas;
        let mut ibsim = Command::new("ibsim");
        for (flag, limit) in [("-N", switches + cas), ("-S", switches), ("-P", ports)] {
            ibsim.args([flag, &(limit + 64).to_string()]);
        }
        ibsim.args(["-s", "-n", "tree"]).env("IBSIM_SOCKNAME", &name).current_dir(folder);
        let log = File::create(folder.join("ibsim.log"))?;
        ibsim.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let ibsim = Killed(ibsim.spawn().context("cannot run ibsim")?);

        let mut script = Command::new("timeout");
        script.args(["3600", "ibsim-run", "sh", "-ec"]);
        script.arg(format!("PATH=$PATH:/usr/sbin\n{OPENSM}\n{COSTS}")).current_dir(folder);
        script
            .env("IBSIM_SOCKNAME", &name)
            .env_remove("IBSIM_SERVER_NAME")
            .env("SIM_HOST", SM_HOST);
        script.env("OSM_CACHE_DIR", folder).env("OSM_TMP_DIR", folder);
        let printed = output(script.env("SIMULATOR", ibsim.0.id().to_string()));
        let log = || fs::read_to_string(folder.join("ibsim.log")).unwrap_or_default();
        opensm_run(&printed.with_context(log)?)
    }
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn hcasim(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    command.args(arguments).current_dir(folder).env_remove("OSM_CACHE_DIR");
    command
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn opensm_run(printed: &str) -> Result<Run> {
    let (nanoseconds, costs) = printed.split_once('\n').context("a figure is missing")?;
    Run::new(nanoseconds.parse::<f64>()? / 1e9, costs)
}

fn main() -> Result<ExitCode> {
    let sizes = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let sizes = sizes.map(|size| size.parse()).collect::<Result<Vec<u8>, _>>();
    let sizes = sizes.context("the arguments are the switches' numbers of ports")?;
    let sizes = if sizes.is_empty() { vec![36, 54] } else { sizes };

    let tree = Tree::new(sizes[0])?;
    let built_in = tree.built_in().inspect(|run| run.print("built-in SM"))?;
    let on_ibsim = tree.opensm_on_ibsim().inspect(|run| run.print("OpenSM on ibsim"))?;
    let on_hcasim = tree.opensm_on_hcasim().inspect(|run| run.print("OpenSM on hcasim"))?;
    for &ports in &sizes[1..] {
        Tree::new(ports)?.built_in()?.print("built-in SM");
    }

    let (speed_up, memory) = (on_ibsim.seconds / built_in.seconds, built_in.megabytes);
    let share = on_hcasim.seconds / on_ibsim.seconds;
    let targets = [
        (
            speed_up >= MIN_SPEED_UP,
            format!(
                "built-in is {speed_up:.1} times as fast as OpenSM on ibsim (at least {MIN_SPEED_UP})"
            ),
        ),
        (memory < MAX_MEGABYTES, format!("built-in takes {memory:.0} MB (under {MAX_MEGABYTES})")),
        (
            share <= 1.0,
            format!("OpenSM on hcasim takes {share:.2} of its time on ibsim (at most 1)"),
        ),
    ];
    for (is_met, text) in &targets {
        println!("{}: {text}", if *is_met { "met" } else { "MISSED" });
    }
    Ok(if targets.iter().all(|(is_met, _)| *is_met) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
