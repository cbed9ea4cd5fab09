//! A process that makes runs for `hcasim run`, one after another.
//!
//! It has the same arguments. Its standard input is a socket, with one line of JSON a message.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, PoisonError};

use scenarios::{Report, Run, RunOptions, Script, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The hidden option that makes a worker.
pub const OPTION: &str = "--worker";

static SUPERVISOR: OnceLock<Mutex<BufReader<UnixStream>>> = OnceLock::new();

/// A run to make. Paths are `OsString`s, which need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Job {
    name: String,
    text: String,
    path: Option<OsString>,
    seed: u64,
    /// The capture, the event log, the recording and the consoles' folder.
    files: [Option<OsString>; 4],
    /// Whether the report wants its page if it fails, and if it passes.
    wants_page: [bool; 2],
}

impl Job {
    pub fn new(script: &Script, options: &RunOptions, wants_page: [bool; 2]) -> Self {
        let files = [&options.pcap, &options.event_log, &options.record, &options.guest.logs];
        Self {
            name: script.name().to_owned(),
            text: script.text().to_owned(),
            path: script.path().map(Into::into),
            seed: options.seed,
            files: files.map(|path| path.clone().map(Into::into)),
            wants_page,
        }
    }
}

/// What a worker tells its supervisor.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// The script is about to read this file. The answer is a `Result<(), String>`.
    Reads(OsString),
    /// Work has begun that is not the script's, such as building the kit.
    Busy,
    Done {
        outcome: Box<Outcome>,
        is_last: bool,
    },
}

/// A run. Its lab stays in the worker, so what is wanted of that is here.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub run: Run,
    pub is_repeatable: bool,
    pub page: Option<String>,
}

impl From<Run> for Outcome {
    fn from(run: Run) -> Self {
        let is_repeatable = run.lab.as_ref().is_none_or(|lab| lab.is_repeatable);
        Self { run, is_repeatable, page: None }
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Makes runs until the supervisor hangs up.
pub fn serve(mut options: RunOptions) -> anyhow::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // What a script starts must not inherit it.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    SUPERVISOR.get_or_init(|| Mutex::new(BufReader::new(socket)));
    // Or else `ps` would call it "exe".
    let _ = std::fs::write("/proc/self/comm", "hcasim");
    crate::signals::cancel_on_signals(&options.guest.cancel)?;
    options.on_progress = |step| {
        eprintln!("hcasim: {step}");
        let _ = tell(&News::Busy);
    };
    options.on_input = |path: &Path| {
        let answer = tell(&News::Reads(path.into())).and_then(|()| receive());
        answer.unwrap_or_else(|error| Err(error.to_string()))
    };
    while let Ok(job) = receive::<Job>() {
        let script = Script::new(job.name, job.text).with_path(job.path.map(PathBuf::from));
        options.seed = job.seed;
        [options.pcap, options.event_log, options.record, options.guest.logs] =
            job.files.map(|path| path.map(PathBuf::from));
        let mut outcome = Box::new(Outcome::from(scenarios::run(&script, &options)));
        if job.wants_page[usize::from(outcome.run.verdict == Verdict::Passed)] {
            tell(&News::Busy)?;
            outcome.page = Some(Report::page(&outcome.run));
        }
        tell(&News::Done { outcome, is_last: options.guest.cancel.load(Ordering::Relaxed) })?;
    }
    Ok(())
}

fn with_supervisor<T>(
    work: impl FnOnce(&mut BufReader<UnixStream>) -> io::Result<T>,
) -> io::Result<T> {
    let socket = SUPERVISOR.get().ok_or(io::ErrorKind::NotConnected)?;
    work(&mut socket.lock().unwrap_or_else(PoisonError::into_inner))
}

fn tell(news: &News) -> io::Result<()> {
    with_supervisor(|socket| send(socket.get_ref(), news))
}

fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = Vec::new();
    with_supervisor(|socket| socket.read_until(b'\n', &mut line))?;
    Ok(serde_json::from_slice(&line)?)
}
