//! `hcasim run`: scenario scripts, as tests.

mod results;
mod summary;
mod supervisor;
mod worker;

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;
use driver_fuzz::Replayer;
use ib_protocol::text::printable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use scenarios::{Batch, RunOptions, Script, Shard};

use self::results::Results;
use self::summary::Summary;
use self::supervisor::Supervisor;
use crate::files::claims::{self, Output};
use crate::guest_args::{GuestArgs, mebibytes, seconds};
use crate::link_args::LinkArgs;
use crate::profile_args::load_profile;
use crate::signals::catch_signals;
use crate::status::Status;
use crate::strict_args::StrictArgs;

const MAX_SEEDS: u64 = 10_000_000;
const MAX_JOBS: usize = 1024;
const USUAL_MEMORY_LIMIT_MIB: u64 = 4096;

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
    /// The model of the cards, or a TOML file that describes one, for scripts that name none
    /// [default: connectx3]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<PathBuf>,
    /// Inject no fault, to see that a scenario fails without it
    #[arg(long)]
    no_faults: bool,
    /// Report a send buffer that changes before its completion. This slows sends down
    #[arg(long)]
    check_send_buffers: bool,
    /// Fail a run that takes longer than this on the wall clock [default: 900]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Fail a run that takes more memory than this, not counting its guests' [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    memory_limit: Option<u64>,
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
    /// Record each run's lab for `hcasim replay`, named as with --pcap
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[arg(long, hide = true)]
    worker: bool,

    #[command(flatten)]
    links: LinkArgs,

    #[command(flatten)]
    strict: StrictArgs,

    #[command(flatten)]
    guest: GuestArgs,
}

fn seed_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = text.split_once("..=").or_else(|| text.split_once(".."));
    match ends.and_then(|(first, last)| first.parse::<u64>().ok().zip(last.parse().ok())) {
        Some((first, last)) if first <= last && last - first < MAX_SEEDS => Ok(first..=last),
        _ => Err(format!("expected a range such as 1..100, of at most {MAX_SEEDS} seeds")),
    }
}

impl RunArgs {
    fn scripts(&self) -> anyhow::Result<Vec<Script>> {
        let mut scripts = Vec::from_iter(scenarios::library().filter(|_| self.targets.is_empty()));
        for target in &self.targets {
            scripts.extend(Script::find(target)?);
        }
        for script in &scripts {
            let files = script.path().map(PathBuf::from).into_iter().chain(script.named_files());
            files.into_iter().try_for_each(|file| claims::input(&file))?;
        }
        for output in [&self.junit, &self.pcap, &self.events, &self.record].into_iter().flatten() {
            let is_script = output.extension().is_some_and(|extension| extension == "rhai");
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

    fn options(&self) -> anyhow::Result<RunOptions> {
        ensure!(self.jobs.get() <= MAX_JOBS, "--jobs is at most {MAX_JOBS}");
        ensure!(!self.guest.gdb, "--gdb is for hcasim exec");
        let mut options = RunOptions::default();
        (options.seed, options.faults) = (self.seed, !self.no_faults);
        (options.pcap, options.event_log) = (self.pcap.clone(), self.events.clone());
        options.record.clone_from(&self.record);
        (options.guest, options.repeat_arguments) = (self.guest.options(), self.guest.words());
        if let Some(choice) = &self.profile {
            ensure!(
                !choice.exists() || choice.is_file(),
                "--profile {} must be a plain file, as each job reads it",
                choice.display()
            );
            options.profile = load_profile(choice)?;
            options.repeat_arguments.push(format!("--profile={}", choice.display()));
        }
        if self.check_send_buffers {
            options.check_send_buffers = true;
            options.repeat_arguments.push("--check-send-buffers".to_owned());
        }
        options.timed_links = self.links.timed()?;
        options.repeat_arguments.extend(self.links.words());
        self.strict.check()?;
        options.strictness = self.strict.strictness();
        options.repeat_arguments.extend(self.strict.words());
        options.notes = tracing::enabled!(tracing::Level::INFO);
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
            options.repeat_arguments.push(format!("--timeout={}", timeout.as_secs_f64()));
        }
        if let Some(limit) = self.memory_limit {
            options.repeat_arguments.push(format!("--memory-limit={limit}M"));
        }
        options.trials = Some(Arc::new(Replayer::default()));
        Ok(options)
    }

    fn batch(&self, scripts: Vec<Script>) -> anyhow::Result<Batch> {
        let mut batch = Batch::new(scripts, self.options()?);
        claims::guest_files(&batch.options.guest)?;
        self.profile.iter().try_for_each(|path| claims::input(path))?;
        let files = [&self.pcap, &self.events, &self.record];
        files.into_iter().flatten().try_for_each(|path| Output::file(path).claim())?;
        batch.seeds = self.seeds.clone().unwrap_or(batch.seeds);
        (batch.shard, batch.jobs) = (self.shard, self.jobs);
        Ok(batch)
    }
}

pub fn run(args: &RunArgs) -> anyhow::Result<Status> {
    if args.worker {
        return worker::serve(args.options()?).map(|()| Status::Success);
    }
    let scripts = args.scripts()?;
    if args.list || args.show {
        print_scripts(&scripts, args.show);
        return Ok(Status::Success);
    }
    let batch = args.batch(scripts)?;
    let signal = catch_signals(&batch.options.guest.cancel)?;
    let mut results = Results::begin(args.junit.as_deref(), args.report.as_deref(), &batch)?;
    allow_descriptors(args.jobs.get());

    let (mut summary, started) = (Summary::begin(&batch, args.show_output), Instant::now());
    let wants_page = &results.wants_page().map(AtomicBool::new);
    let memory_limit = args.memory_limit.unwrap_or(USUAL_MEMORY_LIMIT_MIB);
    let runner = || {
        let mut supervisor = Supervisor::new(&batch.options, memory_limit);
        move |script: &Script, options: &RunOptions| {
            let wants_page = wants_page.each_ref().map(|flag| flag.load(Ordering::Relaxed));
            supervisor.run(script, options, wants_page)
        }
    };
    batch.run_with(runner, |place, outcome| {
        summary.add(&outcome.run, outcome.is_repeatable);
        results.add(place, outcome);
        for (flag, is_wanted) in wants_page.iter().zip(results.wants_page()) {
            flag.store(is_wanted, Ordering::Relaxed);
        }
    });
    let mut status = summary.end(started.elapsed());
    for error in results.finish(&batch) {
        eprintln!("hcasim: {error:#}");
        status = Status::BadInput;
    }
    signal.die_if_any()?;
    Ok(status)
}

/// Each job has a worker's socket open, and the usual limit is no more than the most jobs.
fn allow_descriptors(jobs: usize) {
    let (limit, wanted) = (getrlimit(Resource::Nofile), 4 * jobs as u64);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |most| most.min(wanted)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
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
