//! `hcasim fuzz`: the Linux driver against a card that spoils chosen replies.

mod export;

use std::hash::{BuildHasher, RandomState};
use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use driver_fuzz::{Campaign, Error, KernelBuild, Mode, Replay, Replayer, Summary};
use ib_protocol::text::printable;
use scenarios::{RunOptions, Script, Verdict};

use crate::guest_args::seconds;
use crate::progress::Progress;
use crate::signals::catch_signals;
use crate::status::Status;

/// Where standard error is no terminal, a status line comes this often.
const SECONDS_BETWEEN_LINES: f64 = 10.0;

#[derive(Subcommand)]
pub enum FuzzCommand {
    /// Fuzz the card's Linux drivers, mlx4 or mlx5; the status is 1 if the folder then holds a finding
    Driver(DriverArgs),
    /// Run a finding again; the status is 1 if the kernel reports anything
    Replay(ReplayArgs),
    /// Write a finding as a plain-text report and a scenario for a stock kernel; nothing is sent
    Export(export::ExportArgs),
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeArg {
    /// Only what failing hardware could do: errors, time-outs and resets
    Plausible,
    /// Also any value in any field
    #[value(alias = "any")]
    AnyValue,
    /// No deviation: the workloads alone
    Clean,
}

#[derive(Args)]
pub struct DriverArgs {
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    seconds: Option<Duration>,
    /// The folder for the corpus and the findings; a campaign goes on from what it holds
    #[arg(long, value_name = "DIR", default_value = "hcasim-fuzz")]
    out: PathBuf,
    /// Fuzz on this many cores
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Which deviations to make
    #[arg(long, value_enum, default_value = "any-value")]
    mode: ModeArg,
    /// The card's model
    #[arg(long, value_name = "NAME", default_value = "connectx3")]
    profile: String,
    /// The seed of the fuzzer's choices [default: a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Let other machines' campaigns join at this address; anyone who can reach it is trusted
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Share inputs with the campaign that listens there
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    broker: Option<SocketAddr>,
    /// A Linux source tree, which is left unchanged [default: Debian's linux-source]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
    /// End with the counts as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A finding
    file: PathBuf,
    /// Run it this often, each time on a new kernel
    #[arg(long, value_name = "N", default_value = "1")]
    times: NonZeroU32,
    /// A Linux source tree, which is left unchanged [default: Debian's linux-source]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
    /// Print a line of JSON for each run
    #[arg(long)]
    json: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|error| error.to_string())?;
    found.next().ok_or_else(|| "that name has no address".into())
}

pub fn run(command: FuzzCommand) -> anyhow::Result<Status> {
    match command {
        FuzzCommand::Driver(args) => fuzz(args),
        FuzzCommand::Replay(args) => replay(&args),
        FuzzCommand::Export(args) => export::run(&args),
    }
}

fn fuzz(args: DriverArgs) -> anyhow::Result<Status> {
    let mut campaign = Campaign::new(args.out);
    (campaign.duration, campaign.jobs, campaign.profile) = (args.seconds, args.jobs, args.profile);
    (campaign.listen, campaign.broker) = (args.listen, args.broker);
    campaign.seed = args.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
    campaign.mode = match args.mode {
        ModeArg::Plausible => Mode::Plausible,
        ModeArg::AnyValue => Mode::AnyValue,
        ModeArg::Clean => Mode::Clean,
    };
    let (stop, mut kernel) = (Arc::clone(&campaign.stop), None);
    let build = || {
        let tree = args.kernel.as_deref();
        let build = KernelBuild::of(kernel.insert(crate::kit::uml_kernel(tree)?), tree)?;
        catch_signals(&stop).map(|_| build)
    };
    let mut status = LiveStatus::default();
    let summary = match campaign.run(build, &mut |summary| status.show(summary)) {
        Err(error) if matches!(error.downcast_ref(), Some(Error::NeverBooted(_))) => {
            eprintln!("hcasim: {error}");
            return Ok(Status::NeverBooted);
        }
        other => other?,
    };
    drop(status);

    if args.json {
        println!("{}", serde_json::to_string(&summary)?);
    } else {
        println!("{}", status_line(&summary));
        for group in summary.saved.chunk_by(|one, other| one.cause == other.cause) {
            println!("\nCause: {}", group[0].cause);
            for finding in group {
                let file = printable(&finding.file.to_string_lossy());
                println!("  {} ({})\n    {file}", finding.title, finding.mode);
            }
        }
    }
    Ok(if summary.findings == 0 { Status::Success } else { Status::Failed })
}

#[derive(Default)]
struct LiveStatus {
    /// Made only after the fork, as it starts a thread.
    progress: Option<Progress>,
    known: Vec<PathBuf>,
    last_line: f64,
}

impl LiveStatus {
    fn show(&mut self, summary: &Summary) {
        let is_first = self.progress.is_none();
        let progress = self.progress.get_or_insert_with(Progress::new);
        if is_first && summary.resumed > 0 {
            progress.say(&format!("resuming from {} inputs", summary.resumed));
        }
        if let Some(address) = summary.listening_on.filter(|_| is_first) {
            progress.say(&format!("the broker listens on {address}"));
        }
        for finding in summary.saved.iter().filter(|it| !is_first && !self.known.contains(&it.file))
        {
            progress.say(&format!("after {:.0} s, found {}", summary.seconds, finding.title));
        }
        self.known = summary.saved.iter().map(|finding| finding.file.clone()).collect();
        if std::io::stderr().is_terminal() {
            progress.step(&status_line(summary));
        } else if summary.seconds >= self.last_line + SECONDS_BETWEEN_LINES {
            self.last_line = summary.seconds;
            progress.say(&status_line(summary));
        }
    }
}

fn status_line(summary: &Summary) -> String {
    let Summary { seconds, executions, edges, corpus, findings, causes, unconfirmed, .. } = summary;
    let [probing, bound] = summary.rates();
    format!(
        "{seconds:.0} s: {executions} executions ({probing:.1}/s probing, {bound:.0}/s bound), \
         {edges} edges, {corpus} inputs, {findings} findings of {causes} causes, \
         {unconfirmed} unconfirmed"
    )
}

/// For a script whose trials `replayer` is to run.
fn replay_options(replayer: &Arc<Replayer>, kernel: Option<&Path>) -> RunOptions {
    let mut options = RunOptions::default();
    options.trials = Some(replayer.clone());
    options.guest.kernel = kernel.map(Path::to_owned);
    options.on_progress = |step| eprintln!("hcasim: {step}");
    // The kernel's first build is part of the first run.
    options.timeout = Duration::from_secs(24 * 60 * 60);
    options
}

fn replay(args: &ReplayArgs) -> anyhow::Result<Status> {
    let (script, replayer) = (Script::open(&args.file)?, Arc::new(Replayer::default()));
    let options = replay_options(&replayer, args.kernel.as_deref());
    let (mut is_found, mut is_untested, mut has_failed) = (false, false, false);
    for _ in 0..args.times.get() {
        let run = scenarios::run(&script, &options);
        let (failure, replays) = (run.failure.unwrap_or_default(), replayer.take());
        match run.verdict {
            Verdict::Invalid => bail!("{failure}"),
            Verdict::NeverBooted => {}
            _ => ensure!(
                !replays.is_empty(),
                "{} is no finding: it calls no `trial`",
                printable(script.name())
            ),
        }
        for replay in &replays {
            match args.json {
                true => println!("{}", serde_json::to_string(replay)?),
                false => println!("{}", outcome_text(replay, is_found)),
            }
            is_found |= replay.finding.is_some();
        }
        let has_finding = replays.iter().any(|replay| replay.finding.is_some());
        let tests_nothing = replays.iter().any(tests_nothing);
        if run.verdict == Verdict::NeverBooted {
            eprintln!("hcasim: {failure}");
            is_untested = true;
            break;
        } else if run.verdict != Verdict::Passed && !has_finding && !tests_nothing {
            eprintln!("hcasim: {failure}");
            has_failed = true;
        }
        is_untested |= tests_nothing;
    }
    Ok(match (is_found || has_failed, is_untested) {
        (true, _) => Status::Failed,
        (false, true) => Status::NeverBooted,
        (false, false) => Status::Success,
    })
}

/// The driver came to none of the deviations, or fails with none.
fn tests_nothing(replay: &Replay) -> bool {
    let is_clean_success = replay.fired.is_empty() && replay.failed_steps.is_empty();
    replay.finding.is_none() && !replay.fired.contains(&true) && !is_clean_success
}

fn outcome_text(replay: &Replay, is_report_shown: bool) -> String {
    let missed = replay.fired.iter().filter(|&&fired| !fired).count();
    match &replay.finding {
        Some(title) if is_report_shown => format!("found: {title}"),
        Some(title) => format!("{}\nfound: {title}", replay.report),
        None if missed > 0 => format!("no finding, but {missed} deviations were never reached"),
        None if tests_nothing(replay) => {
            format!("no finding, but these steps failed: {}", replay.failed_steps.join(", "))
        }
        None => "no finding".to_owned(),
    }
}
