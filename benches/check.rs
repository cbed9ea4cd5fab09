//! Times `hcasim check`: against the sweep, against `ibdmchk`, and with `--each-failure`.
//!
//! `cargo bench --bench check [-- PORTS]`; docs/check.md has the method.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

const HCASIM: &str = env!("CARGO_BIN_EXE_hcasim");
const MAX_SWEEPS: f64 = 5.0;
const MAX_MEGABYTES: f64 = 1000.0;
const MIN_SPEED_UP: f64 = 20.0;
const MAX_FAILURE_SECONDS: f64 = 60.0;
/// About the largest tree that `ibdmchk` finishes in ten minutes.
const USUAL_PORTS: &str = "36";
/// Prints the peak memory of the command that it runs, in KiB.
const PEAK: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
const OPENSM: &str = "
    opensm -F /dev/null -P none -f opensm.log -e -D 0x43 --dump_files_dir . -R ftree --once >/dev/null
    ibnetdiscover >topo";
/// It crashes once it has printed its verdict.
const IBDMCHK: &str = "ulimit -c 0
    timeout 600 stdbuf -oL ibdmchk -s opensm-subnet.lst -f opensm.fdbs -m opensm.mcfdbs |
    grep 'no credit loops found'";

/// The seconds that a command takes, and its output.
fn time(folder: &Path, program: &str, arguments: &[&str]) -> Result<(f64, String)> {
    let (mut command, start) = (Command::new(program), Instant::now());
    let output = command.args(arguments).current_dir(folder).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok((start.elapsed().as_secs_f64(), String::from_utf8(output.stdout)?))
}

fn main() -> Result<ExitCode> {
    let ports = std::env::args().skip(1).find(|argument| argument != "--bench");
    let tree = format!("fat-tree:{}", ports.as_deref().unwrap_or(USUAL_PORTS));
    let (scratch, mut all_met) = (tempfile::tempdir()?, true);
    let folder = scratch.path();
    let hcasim = |line: &str| anyhow::Ok(time(folder, HCASIM, &Vec::from_iter(line.split(' ')))?.0);
    let mut judge = |is_met: bool, text: String| {
        println!("{}: {text}", if is_met { "met" } else { "MISSED" });
        all_met &= is_met;
    };

    let sweep = hcasim("topology fat-tree:36 --sweep")?;
    let arguments = ["-c", PEAK, HCASIM, "check", "--topology", "fat-tree:36", "--json"];
    let (check, peak) = time(folder, "python3", &arguments)?;
    let (sweeps, megabytes) = (check / sweep, peak.trim().parse::<f64>()? * 1024.0 / 1e6);
    judge(
        sweeps <= MAX_SWEEPS,
        format!(
            "fat-tree:36 takes {check:.2} s, {sweeps:.1} times its sweep of {sweep:.2} s (at most {MAX_SWEEPS})"
        ),
    );
    judge(megabytes < MAX_MEGABYTES, format!("it takes {megabytes:.0} MB (under {MAX_MEGABYTES})"));

    for routing in ["min-hop", "up-down", "fat-tree"] {
        let seconds = hcasim(&format!(
            "check --topology fat-tree:36,levels=2 --each-failure --routing {routing}"
        ))?;
        judge(
            seconds < MAX_FAILURE_SECONDS,
            format!(
                "each failure of 648 hosts under {routing} takes {seconds:.1} s (under {MAX_FAILURE_SECONDS})"
            ),
        );
    }

    time(
        folder,
        HCASIM,
        &["tool", "--topology", &tree, "--sm", "none", "--", "sh", "-ec", OPENSM],
    )?;
    let ours = hcasim("check --topology topo --tables opensm.fdbs opensm.mcfdbs")?;
    let theirs = time(folder, "sh", &["-c", IBDMCHK]);
    let (theirs, _) =
        theirs.context("ibdmchk gave no verdict in ten minutes; name a smaller tree")?;
    let speed_up = theirs / ours;
    judge(
        speed_up >= MIN_SPEED_UP,
        format!(
            "OpenSM's dumps of {tree} take {ours:.2} s, and {theirs:.0} s in ibdmchk: {speed_up:.0} times as fast (at least {MIN_SPEED_UP})"
        ),
    );
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
