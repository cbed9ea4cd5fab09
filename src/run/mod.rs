//! `hcasim run`: scenario scripts, as tests.

mod summary;

use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use driver_fuzz::Replayer;
use ib_protocol::text::printable;
use scenarios::{Batch, Report, RunOptions, Script, Shard};

use self::summary::Summary;
use crate::files::overwrites;
use crate::guest_args::{GuestArgs, seconds};
use crate::signals::catch_signals;
use crate::status::Status;

const MOST_SEEDS: u64 = 10_000_000;
const MOST_JOBS: usize = 1024;

#[derive(Args)]
pub struct RunArgs {
    /// Scripts, folders of .rhai files, or scenarios and groups of the library; `library` is all of it
    #[arg(value_name = "FILE|DIR|NAME", required_unless_present = "list")]
    targets: Vec<PathBuf>,
    /// List the scenarios, by default the library's, and run none
    #[arg(long, conflicts_with = "show")]
    list: bool,
    /// Print the scripts, and run none
    #[arg(long)]
    show: bool,
    /// Only scenarios whose name holds this text, or any of these
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Leave out scenarios whose name holds this text
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// The seed of every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run each scenario with every seed from A to B, both included
    #[arg(long, value_name = "A..B", value_parser = seed_range, conflicts_with = "seed")]
    seeds: Option<RangeInclusive<u64>>,
    /// Make this many runs at once
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Make only every Nth run, starting with the Ith
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Inject no fault, to see that a scenario fails without it
    #[arg(long)]
    no_faults: bool,
    /// Fail a run that takes longer than this on the wall clock [default: 900]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Show what scripts print, also when they pass
    #[arg(long)]
    show_output: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write an HTML page of each run's topology and events into this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Capture the cards' packets. Several runs add their names and seeds to the file's name
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write every event as a line of JSON, named as with --pcap
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,

    #[command(flatten)]
    guest: GuestArgs,
}

fn seed_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = text.split_once("..=").or_else(|| text.split_once(".."));
    match ends.and_then(|(first, last)| first.parse::<u64>().ok().zip(last.parse().ok())) {
        Some((first, last)) if first <= last && last - first < MOST_SEEDS => Ok(first..=last),
        _ => Err(format!("expected a range such as 1..100, of at most {MOST_SEEDS} seeds")),
    }
}

impl RunArgs {
    fn scripts(&self) -> anyhow::Result<Vec<Script>> {
        let mut scripts = Vec::from_iter(scenarios::library().filter(|_| self.targets.is_empty()));
        for target in &self.targets {
            scripts.extend(Script::find(target)?);
        }
        for output in [&self.junit, &self.pcap, &self.events].into_iter().flatten() {
            let mut inputs = scripts.iter().filter_map(Script::path);
            let is_script = inputs.any(|input| overwrites(output, input))
                || output.extension().is_some_and(|extension| extension == "rhai");
            ensure!(!is_script, "{} is a script: not overwriting it", output.display());
        }
        let holds =
            |script: &Script, texts: &[String]| texts.iter().any(|t| script.name().contains(t));
        scripts.retain(|s| {
            (self.filter.is_empty() || holds(s, &self.filter)) && !holds(s, &self.skip)
        });
        ensure!(!scripts.is_empty(), "--filter and --skip leave no scenario");
        Ok(scripts)
    }

    fn batch(&self, scripts: Vec<Script>) -> anyhow::Result<Batch> {
        ensure!(self.jobs.get() <= MOST_JOBS, "--jobs is at most {MOST_JOBS}");
        ensure!(!self.guest.gdb, "--gdb is for hcasim exec");
        let mut options = RunOptions::default();
        (options.seed, options.faults) = (self.seed, !self.no_faults);
        (options.pcap, options.event_log) = (self.pcap.clone(), self.events.clone());
        (options.guest, options.repeat_arguments) = (self.guest.options(), self.guest.words());
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
            options.repeat_arguments.push(format!("--timeout={}", timeout.as_secs_f64()));
        }
        options.on_progress = |step| eprintln!("hcasim: {step}");
        options.trials = Some(Arc::new(Replayer::default()));
        let mut batch = Batch::new(scripts, options);
        batch.seeds = self.seeds.clone().unwrap_or(batch.seeds);
        (batch.shard, batch.jobs) = (self.shard, self.jobs);
        Ok(batch)
    }
}

pub fn run(args: &RunArgs) -> anyhow::Result<Status> {
    let scripts = args.scripts()?;
    if args.list || args.show {
        print_scripts(&scripts, args.show);
        return Ok(Status::Success);
    }
    let batch = args.batch(scripts)?;
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    // It is made first, so that a long sweep does not end with nowhere to put its results.
    let junit = args.junit.as_deref().map(|path| {
        File::create(path).map(|file| (path, file)).with_context(|| cannot_write(path))
    });
    let junit = junit.transpose()?;
    let mut report = match &args.report {
        Some(folder) => {
            Some((folder, Ok(Report::create(folder).with_context(|| cannot_write(folder))?)))
        }
        None => None,
    };
    let signal = catch_signals(&batch.options.guest.cancel)?;

    let mut summary = Summary::begin(&batch, args.show_output);
    let mut runs = Vec::new();
    batch.run(|place, mut run| {
        summary.add(&run);
        if let Some((_, outcome)) = &mut report
            && let Ok(pages) = outcome
            && let Err(error) = pages.add(place, &run)
        {
            *outcome = Err(error);
        }
        if junit.is_some() {
            run.lab = None;
            runs.push((place, run));
        }
    });
    let status = summary.end();
    runs.sort_by_key(|&(place, _)| place);
    let runs: Vec<_> = runs.into_iter().map(|(_, run)| run).collect();
    if let Some((path, mut file)) = junit {
        file.write_all(scenarios::junit(&runs).as_bytes()).with_context(|| cannot_write(path))?;
    }
    if let Some((folder, outcome)) = report {
        let index = outcome.and_then(Report::finish).with_context(|| cannot_write(folder))?;
        eprintln!("hcasim: the report is {}", index.display());
    }
    signal.die_if_any()?;
    Ok(status)
}

fn print_scripts(scripts: &[Script], whole: bool) {
    let width = scripts.iter().map(|script| script.name().len()).max().unwrap_or(0).min(60);
    for script in scripts {
        let name = printable(script.name());
        let text = match (whole, scripts.len()) {
            (true, 1) => script.text().trim_end().to_owned(),
            (true, _) => format!("// {name}\n{}\n", script.text().trim_end()),
            (false, _) => format!("{name:width$}  {}", printable(&script.summary())),
        };
        println!("{text}");
    }
}
