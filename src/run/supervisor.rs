//! Has a worker make each run, so that one that crashes, swells or sticks fails alone.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::Ordering;
use std::time::Duration;

use runtime::clock::Instant;
use runtime::files::private_folder;
use rustix::process::{Pid, Signal, kill_process};
use scenarios::{Run, RunOptions, Script, Verdict};
use tempfile::TempDir;

use super::worker::{self, Job, News, Outcome, send};
use crate::files::claims::{self, Output};

const TICK: Duration = Duration::from_millis(50);
/// How long a run that should end gets to do so itself, which says more and completes its files.
const GRACE: Duration = Duration::from_secs(3);
const GRACE_WITH_GUESTS: Duration = Duration::from_secs(30);
/// A kit or a kernel whose build were cut short at each run's time-out would never be built.
const GRACE_WHEN_BUSY: Duration = Duration::from_secs(4 * 60 * 60);
const INTERRUPTED: &str = "interrupted";

/// Keeps one worker from run to run, for as long as that is sound.
pub struct Supervisor<'a> {
    /// What the runs have in common. Its files have been claimed.
    common: &'a RunOptions,
    most_memory_mib: u64,
    worker: Option<Worker>,
}

impl<'a> Supervisor<'a> {
    pub fn new(common: &'a RunOptions, most_memory_mib: u64) -> Self {
        Self { common, most_memory_mib, worker: None }
    }

    pub fn run(&mut self, script: &Script, options: &RunOptions, wants_page: [bool; 2]) -> Outcome {
        let started = Instant::now();
        let own_files = self.own_files(options);
        let outcome = match own_files.iter().try_for_each(Output::check) {
            Ok(()) => self
                .supervise(&Job::new(script, options, wants_page), &own_files)
                .map_err(|cause| (Verdict::Failed, cause)),
            Err(clash) => Err((Verdict::Invalid, clash.to_string())),
        };
        outcome.unwrap_or_else(|(verdict, cause)| {
            let mut run = Run::unfinished(script, options);
            (run.verdict, run.failure, run.duration) = (verdict, Some(cause), started.elapsed());
            run.into()
        })
    }

    /// Those that have the run's name and seed in theirs.
    fn own_files(&self, options: &RunOptions) -> Vec<Output> {
        let common = self.common;
        let pcap = options.pcap.as_deref().filter(|_| options.pcap != common.pcap);
        let events = options.event_log.as_deref().filter(|_| options.event_log != common.event_log);
        let record = options.record.as_deref().filter(|_| options.record != common.record);
        let logs =
            options.guest.logs.as_deref().filter(|_| options.guest.logs != common.guest.logs);
        pcap.into_iter()
            .chain(events)
            .chain(record)
            .map(Output::file)
            .chain(logs.map(Output::logs))
            .collect()
    }

    fn supervise(&mut self, job: &Job, own_files: &[Output]) -> Result<Outcome, String> {
        let worker = self.worker.take().map_or_else(Worker::start, Ok);
        let mut worker = worker.map_err(|error| format!("cannot start the run: {error}"))?;
        let mut watch = Watch { started: Instant::now(), is_busy: false, cancelled: None };
        // If it has died, reading shows that.
        let _ = send(worker.socket.get_ref(), job);
        loop {
            match worker.listen() {
                Ok(None) => self.check(&worker, &mut watch)?,
                Ok(Some(News::Busy)) => watch.is_busy = true,
                Ok(Some(News::Reads(path))) => {
                    let path = Path::new(&path);
                    let answer = claims::input(path)
                        .and_then(|()| own_files.iter().try_for_each(|file| file.spare(path)));
                    let _ = send(worker.socket.get_ref(), &answer.map_err(|it| it.to_string()));
                    self.check(&worker, &mut watch)?;
                }
                Ok(Some(News::Done { outcome, is_last })) => {
                    // What one script has leaked must not count against the next.
                    let is_lean = worker.memory_mib() < self.most_memory_mib / 4;
                    self.worker = (is_lean && !is_last).then_some(worker);
                    return Ok(*outcome);
                }
                Err(_) if self.is_cancelled() => return Err(INTERRUPTED.to_owned()),
                Err(_) => return Err(worker.cause_of_death()),
            }
        }
    }

    fn is_cancelled(&self) -> bool {
        self.common.guest.cancel.load(Ordering::Relaxed)
    }

    /// Fails if the worker is to be killed.
    fn check(&self, worker: &Worker, watch: &mut Watch) -> Result<(), String> {
        let (most, timeout) = (self.most_memory_mib, self.common.timeout);
        if worker.memory_mib() > most {
            return Err(format!(
                "the run has taken its limit of {most} MiB of memory; --memory-limit sets it"
            ));
        }
        let grace = if worker.has_sockets() { GRACE_WITH_GUESTS } else { GRACE };
        if self.is_cancelled() {
            let since = watch.cancelled.get_or_insert_with(|| {
                let _ = kill_process(Pid::from_child(&worker.process), Signal::TERM);
                Instant::now()
            });
            if since.elapsed() > grace {
                return Err(INTERRUPTED.to_owned());
            }
        }
        let grace = if watch.is_busy { GRACE_WHEN_BUSY } else { grace };
        if watch.started.elapsed() > timeout.saturating_add(grace) {
            return Err(format!(
                "the run has taken its limit of {timeout:?}, in a step that did not end"
            ));
        }
        Ok(())
    }
}

/// What is known of the run under way.
struct Watch {
    started: Instant,
    is_busy: bool,
    cancelled: Option<Instant>,
}

/// Dropping this kills it, and with it its guests and programs.
struct Worker {
    process: Child,
    socket: BufReader<UnixStream>,
    /// As much of a message as has come.
    line: Vec<u8>,
    /// Its `TMPDIR`, which it cannot clear once it is killed. Runs on virtual time need none.
    scratch: Option<TempDir>,
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TICK))?;
        let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let subcommand = arguments.iter().position(|word| word == "run");
        arguments.insert(subcommand.map_or(0, |place| place + 1), worker::OPTION.into());
        // This stays the same program even if a build replaces its file during a sweep.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hcasim").args(arguments).stdin(OwnedFd::from(far_end));
        let scratch = private_folder().ok();
        command.envs(scratch.iter().map(|folder| ("TMPDIR", folder.path())));
        qemu_glue::end_with_this_thread(&mut command, Signal::KILL);
        let (process, socket) = (command.spawn()?, BufReader::new(socket));
        // If the machine runs out of memory first, the kernel should end a run, not the sweep.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", process.id()), "500");
        Ok(Self { process, socket, line: Vec::new(), scratch })
    }

    /// Waits a moment for a message.
    fn listen(&mut self) -> io::Result<Option<News>> {
        match self.socket.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
            Ok(_) => Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?)),
        }
    }

    /// Its own memory, without its guests'. A resource limit would bind those too.
    fn memory_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()));
        let kibibytes = |line: &str| {
            let size = line.strip_prefix("RssAnon:").or(line.strip_prefix("VmSwap:"))?;
            size.trim_end_matches("kB").trim().parse::<u64>().ok()
        };
        status.unwrap_or_default().lines().filter_map(kibibytes).sum::<u64>() >> 10
    }

    /// Whether its lab is open to guests or programs.
    fn has_sockets(&self) -> bool {
        let entries = self.scratch.as_ref().and_then(|folder| folder.path().read_dir().ok());
        entries.is_none_or(|mut entries| entries.next().is_some())
    }

    fn cause_of_death(&mut self) -> String {
        let _ = self.process.kill();
        let status = match self.process.wait() {
            Ok(status) => status,
            Err(error) => return format!("the run's process is lost: {error}"),
        };
        let hint = match status.signal().and_then(Signal::from_named_raw) {
            Some(Signal::ABORT | Signal::SEGV) => {
                ", as when values are nested too deep for the stack, or memory runs out"
            }
            Some(Signal::KILL) => ", as when the machine runs out of memory",
            _ => "",
        };
        format!("the run's process died ({status}){hint}")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
