//! `hcasim replay`: a recorded lab, run again with no guest.

mod info;
mod outputs;
mod stop;

use std::fs::File;
use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Context;
use clap::Args;
use ib_protocol::text::{printable, shell_quoted};
use lab::args::Word;
use lab::journal::{Ending, Reader, Replay, ReplayError};
use lab::{Lab, Topic};
use runtime::control::ControlServer;
use runtime::{Runtime, RuntimeOptions};
use signal_hook::iterator::Signals;

use self::outputs::Outputs;
use self::stop::StopAt;
use crate::files::claims;
use crate::signals::{catch_signals, stopping};
use crate::status::Status;

const EXAMPLES: &str = "\
Examples:
  hcasim exec --hosts 2 --record run.rec -- ./test.sh
  hcasim replay run.rec --pcap run.pcap --report report
  hcasim replay run.rec --stop-at retries-exceeded --control lab

The status is 0 if the replay did what was recorded, whatever became of the recorded run, and 1 if
it diverged.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ReplayArgs {
    /// What --record wrote
    #[arg(value_name = "FILE")]
    recording: PathBuf,
    /// Describe the recording and list its faults, and replay nothing
    #[arg(long, conflicts_with_all = ["pcap", "events", "report", "stop_at", "control"])]
    info: bool,
    /// Capture the cards' packets, as the recorded run could have
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write every event as a line of JSON
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write an HTML page of the topology and the events into this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Stop at the event with this sequence number, or at the first whose line holds this text
    #[arg(long, value_name = "N|TEXT")]
    stop_at: Option<StopAt>,
    /// Where the replay stops or ends, open the socket for `hcasim ctl` in this directory, and wait
    #[arg(long, value_name = "DIR")]
    control: Option<PathBuf>,
}

/// Why a replay has not come to its end.
enum Failure {
    /// The file, or an option, is at fault.
    Input(anyhow::Error),
    Replay(String),
}

impl ReplayArgs {
    fn name(&self) -> String {
        printable(&self.recording.display().to_string())
    }

    fn open(&self) -> anyhow::Result<Reader> {
        let open =
            || anyhow::Ok(Reader::open(Box::new(BufReader::new(File::open(&self.recording)?)))?);
        open().with_context(|| self.name())
    }

    fn start(&self) -> anyhow::Result<Replay> {
        let files = [&self.events, &self.report, &self.control];
        let needs_events = self.stop_at.is_some() || files.iter().any(|file| file.is_some());
        let topics = if needs_events { Topic::ALL } else { &[] };
        Replay::new(self.open()?, topics, scenarios::diagnosis_codes()).with_context(|| self.name())
    }

    /// Replays until `has_enough`, which is asked after each input that went as recorded.
    fn play(
        &self,
        replay: &mut Replay,
        cancel: &AtomicBool,
        mut has_enough: impl FnMut(&mut Replay) -> bool,
    ) -> Result<Option<Ending>, Failure> {
        let play = || {
            while !cancel.load(Ordering::Relaxed) {
                match replay.advance() {
                    Ok(None) if has_enough(replay) => return Ok(None),
                    Ok(None) => {}
                    Ok(ending) => return Ok(ending),
                    Err(error @ ReplayError::Diverged { .. }) => {
                        return Err(Failure::Replay(error.to_string()));
                    }
                    Err(error) => {
                        return Err(Failure::Input(anyhow::Error::new(error).context(self.name())));
                    }
                }
            }
            Err(Failure::Replay("interrupted".to_owned()))
        };
        // The files are still completed, since they show what led to it.
        catch_unwind(AssertUnwindSafe(play)).unwrap_or_else(|_| {
            let input = replay.reader().inputs();
            Err(Failure::Replay(format!("the lab stopped on a bug in hcasim, in input {input}")))
        })
    }
}

impl Failure {
    fn text(&self) -> String {
        match self {
            Self::Input(error) => format!("{error:#}"),
            Self::Replay(text) => text.clone(),
        }
    }

    fn conclude(self) -> anyhow::Result<Status> {
        match self {
            Self::Input(error) => return Err(error),
            Self::Replay(text) => eprintln!("hcasim: {text}"),
        }
        Ok(Status::Failed)
    }
}

pub fn run(args: &ReplayArgs) -> anyhow::Result<Status> {
    claims::input(&args.recording)?;
    if args.info {
        return info::print(args.open()?).with_context(|| args.name()).map(|()| Status::Success);
    }
    Outputs::claim(args)?;
    let (mut replay, started) = (args.start()?, Instant::now());
    let (cancel, mut signals) = (Arc::default(), Signals::new(stopping())?);
    let signal = catch_signals(&cancel)?;
    let stop = match args.stop_at.as_ref().map(|stop| stop.find(args, &cancel)).transpose() {
        Ok(stop) => stop,
        Err(failure) => return signal.die_if_any().map(|()| failure.conclude())?,
    };
    stop.iter().for_each(|event| replay.stop_at(event.sequence));

    let mut outputs = Outputs::begin(args, &mut replay)?;
    let outcome = args.play(&mut replay, &cancel, |replay| {
        outputs.catch_up(replay.lab());
        replay.has_stopped()
    });
    let failure = outcome.as_ref().err().map(Failure::text);
    let written = outputs.finish(args, &mut replay, failure, started.elapsed());
    signal.die_if_any()?;
    let ending = match outcome {
        Ok(ending) => written.map(|()| ending)?,
        Err(failure) => {
            written.unwrap_or_else(|error| eprintln!("hcasim: {error:#}"));
            return failure.conclude();
        }
    };

    let (inputs, lab) = (replay.reader().inputs(), replay.into_lab());
    eprint!("{}", runtime::Summary::of(&lab));
    let (time, taken) = (lab.now(), started.elapsed().as_secs_f64());
    eprintln!("hcasim: replayed {inputs} inputs, up to {time}, as recorded, in {taken:.3} s");
    if let Some(event) = stop {
        eprintln!("hcasim: stopped at event {}: {}", event.sequence, printable(&event.to_string()));
    } else if let Some(ending) = ending.filter(|&ending| ending != Ending::Finished) {
        eprintln!("hcasim: {}", info::explain(ending));
    }
    match &args.control {
        Some(directory) => offer(lab, directory, &mut signals),
        None => Ok(Status::Success),
    }
}

/// Lets `hcasim ctl` look at the lab until a signal comes.
fn offer(lab: Lab, directory: &Path, signals: &mut Signals) -> anyhow::Result<Status> {
    let mut runtime = Runtime::new(lab, RuntimeOptions::default())?;
    runtime.add(|watcher, lab| ControlServer::bind(watcher, lab, directory))?;
    let running = runtime.spawn()?;
    eprintln!("hcasim: the hosts' memory is as the cards last saw it. Ctrl-C ends the replay.");
    println!("hcasim ctl --join {} status", shell_quoted(&directory.to_string_lossy()));
    signals.forever().next();
    running.finish()?;
    Ok(Status::Success)
}
