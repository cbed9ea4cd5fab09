//! Many runs: each script with each seed, spread over shards and threads.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, mpsc};

use crate::world::lock;
use crate::{Run, RunOptions, Script, run};

/// One of several equal parts of a batch, written `I/N` with `I` from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 1 to N, such as 2/8".to_owned()),
        }
    }
}

/// Scripts and seeds to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The scripts.
    pub scripts: Vec<Script>,
    /// Each script runs with each of these.
    pub seeds: RangeInclusive<u64>,
    /// The runs are dealt out in turn, and only this shard's are made.
    pub shard: Option<Shard>,
    /// How many run at once.
    pub jobs: NonZeroUsize,
    /// What all runs have in common. If there are several, each adds its name and seed to the
    /// names of its files.
    pub options: RunOptions,
}

impl Batch {
    /// Each script once, with the seed of `options`.
    pub fn new(scripts: Vec<Script>, options: RunOptions) -> Self {
        let seeds = options.seed..=options.seed;
        Self { scripts, seeds, shard: None, jobs: NonZeroUsize::MIN, options }
    }

    /// The runs of this shard, in order.
    pub fn runs(&self) -> impl Iterator<Item = (&Script, u64)> + Send {
        let Shard { index, count } = self.shard.unwrap_or(Shard { index: 1, count: 1 });
        let all = self.scripts.iter().flat_map(|s| self.seeds.clone().map(move |seed| (s, seed)));
        all.skip(index - 1).step_by(count)
    }

    /// Makes the runs, and hands each to `take` as it ends, with its place in [`Self::runs`].
    pub fn run(&self, take: impl FnMut(usize, Run)) {
        self.run_with(|| run, take);
    }

    /// As [`Self::run`], but each job's thread has `runner` give it a way to make runs.
    pub fn run_with<T: Send, R: FnMut(&Script, &RunOptions) -> T>(
        &self,
        runner: impl Fn() -> R + Sync,
        mut take: impl FnMut(usize, T),
    ) {
        let runs = Mutex::new(self.runs().enumerate());
        let (sender, finished) = mpsc::sync_channel(self.jobs.get());
        let is_wanted = || !self.options.guest.cancel.load(Ordering::Relaxed);
        let next = || lock(&runs).next().filter(|_| is_wanted());
        std::thread::scope(|scope| {
            for _ in self.runs().take(self.jobs.get()) {
                let (sender, runner) = (sender.clone(), &runner);
                scope.spawn(move || {
                    let mut run = runner();
                    while let Some((place, (script, seed))) = next() {
                        let _ = sender.send((place, run(script, &self.options_for(script, seed))));
                    }
                });
            }
            drop(sender);
            finished.into_iter().for_each(|(place, run)| take(place, run));
        });
    }

    /// The scripts with runs after the first `made`, and how many each has. A batch that is
    /// cancelled has made its first runs, with no gap.
    pub fn left_after(&self, made: usize) -> Vec<(&Script, usize)> {
        let mut left: Vec<(&Script, usize)> = Vec::new();
        for (script, _) in self.runs().skip(made) {
            match left.last_mut() {
                Some((last, count)) if std::ptr::eq(*last, script) => *count += 1,
                _ => left.push((script, 1)),
            }
        }
        left
    }

    fn options_for(&self, script: &Script, seed: u64) -> RunOptions {
        let mut options = self.options.clone();
        options.seed = seed;
        if self.scripts.len() > 1 || self.seeds.start() != self.seeds.end() {
            let label = format!("{}-{seed}", self.label(script));
            options.pcap = options.pcap.map(|path| labelled(&path, &label));
            options.record = options.record.map(|path| labelled(&path, &label));
            options.event_log = options.event_log.map(|path| labelled(&path, &label));
            options.guest.logs = options.guest.logs.map(|folder| folder.join(&label));
        }
        options
    }

    /// The script's file name, and its number if another has the same.
    fn label(&self, script: &Script) -> String {
        let stem = |script: &Script| Path::new(script.name()).file_stem().map(ToOwned::to_owned);
        let alike: Vec<_> =
            self.scripts.iter().filter(|other| stem(other) == stem(script)).collect();
        let name = stem(script).unwrap_or_default().to_string_lossy().into_owned();
        match alike.iter().position(|other| std::ptr::eq(*other, script)) {
            Some(index @ 1..) => format!("{name}~{}", index + 1),
            _ => name,
        }
    }
}

/// `out.pcap` as `out-LABEL.pcap`.
fn labelled(path: &Path, label: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{label}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
