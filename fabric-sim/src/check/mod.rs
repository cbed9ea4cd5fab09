//! Judges forwarding tables, whoever wrote them: what they join, whether they can deadlock, how
//! they load the links, and what a failure would do.
//!
//! A [`Snapshot`] comes from a running [`Fabric`](crate::Fabric) or from a [`DumpReader`], and a
//! [`Check`] turns it into a [`Report`]. Unless each path has an SL of its own, the work grows
//! with the destinations times the switches, and not with the pairs.

mod bisection;
mod credits;
mod describe;
mod dumps;
mod failure;
mod lanes;
mod load;
mod multicast;
mod names;
mod pairs;
mod report;
mod reroute;
mod snapshot;
mod traffic;
mod walk;

pub use self::dumps::DumpReader;
use self::failure::{Aftermath, Failure};
pub use self::lanes::PortPaths;
pub(crate) use self::lanes::{DROP, SlToVl};
use self::load::Scale;
pub use self::report::*;
pub use self::snapshot::Snapshot;
pub(crate) use self::snapshot::{Forwarding, Wire};
use self::traffic::Traffic;

/// About how many entries of the tables one step looks at, if a failure takes less.
const ENTRIES_PER_STEP: usize = 1 << 21;

/// Why a check cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum CheckError {
    /// With the name as it was given, which may not be safe to print.
    #[error("there is no node {0:?}")]
    NoSuchNode(String),
    #[error("{0}")]
    Refused(String),
}

/// What to ask. Start from `default()` and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The hosts to narrow the check to, in Slurm's host-list syntax.
    pub hosts: Option<String>,
    /// What to remove first: each a `NODE`, or the cable at `NODE:PORT`.
    pub without: Vec<String>,
    /// Whether to try the failure of each switch and each cable.
    pub each_failure: bool,
    /// The most entries in each of the report's lists. Counts are never cut.
    pub max_listed: usize,
    /// Whether to draw the fabric.
    pub draw: bool,
}

impl Default for CheckOptions {
    fn default() -> Self {
        let max_listed = usize::MAX;
        Self { hosts: None, without: Vec::new(), each_failure: false, max_listed, draw: false }
    }
}

/// How far a check has come.
#[allow(missing_docs)]
pub enum Step {
    /// With the failures tried so far, and in all.
    Working {
        done: usize,
        total: usize,
    },
    Done(Box<Report>),
}

/// A check, made in steps so that its owner can show progress and do other work.
pub struct Check {
    snapshot: Snapshot,
    options: CheckOptions,
    /// By host: whether it counts.
    chosen: Vec<bool>,
    removed: Vec<Failure>,
    /// From the first step on.
    begun: Option<Begun>,
}

struct Begun {
    report: Report,
    /// The tables that each failure starts from.
    forwarding: Forwarding,
    /// The routing that gives exactly those, if failures are tried and one is known to.
    author: Option<crate::Routing>,
    untried: Vec<Failure>,
    tried: Vec<FailureOutcome>,
}

impl Check {
    /// Finds the nodes that the options name. It does no long work.
    pub fn new(snapshot: Snapshot, options: CheckOptions) -> Result<Self, CheckError> {
        let mut chosen = Vec::from_iter(snapshot.hosts.iter().map(|host| host.has_tables));
        if let Some(list) = &options.hosts {
            let named = snapshot.find_hosts(list)?;
            chosen.iter_mut().zip(named).for_each(|(chosen, is_named)| *chosen &= is_named);
        }
        let mut removed = Vec::new();
        for name in &options.without {
            removed.extend(snapshot.find_failures(name)?);
        }
        removed.iter().for_each(|failure| failure.drop_inner_cas(&snapshot, &mut chosen));
        Ok(Self { snapshot, options, chosen, removed, begun: None })
    }

    /// The snapshot, which may be given path SLs until the first step.
    pub fn snapshot(&mut self) -> &mut Snapshot {
        &mut self.snapshot
    }

    /// The ports whose path SLs could change the verdict. There are none if the routes close no
    /// cycle of links at all and no SL is dropped, as in a fat tree.
    pub fn ports_needing_sls(&mut self) -> Vec<crate::PortId> {
        let lanes = std::mem::take(&mut self.snapshot.lanes);
        let snapshot = &self.snapshot;
        let matters = lanes.dropped != 0
            || !credits::find_loops(snapshot, &snapshot.forwarding, &self.chosen, 1).1.is_empty();
        self.snapshot.lanes = lanes;
        let hosts = self.snapshot.hosts.iter().zip(&self.chosen);
        hosts.filter(|&(_, &chosen)| chosen && matters).map(|(host, _)| host.port).collect()
    }

    /// Does the next part of the work: first the check itself, then a few failures at a time.
    pub fn step(&mut self) -> Step {
        let mut begun = match self.begun.take() {
            None => self.begin(),
            Some(mut begun) => {
                let count = ENTRIES_PER_STEP / (begun.forwarding.routes.len() + 1) + 1;
                for _ in 0..count {
                    let Some(failure) = begun.untried.pop() else { break };
                    begun.tried.push(self.try_failure(&begun, failure));
                }
                begun
            }
        };
        if begun.untried.is_empty() {
            if self.options.each_failure {
                failure::sort_worst_first(&mut begun.tried);
                begun.tried.truncate(self.options.max_listed);
                begun.report.failures = Some(begun.tried);
            }
            return Step::Done(begun.report.into());
        }
        let (done, total) = (begun.tried.len(), begun.tried.len() + begun.untried.len());
        self.begun = Some(begun);
        Step::Working { done, total }
    }

    /// Takes all the steps.
    pub fn finish(mut self) -> Report {
        loop {
            if let Step::Done(report) = self.step() {
                return *report;
            }
        }
    }

    fn begin(&self) -> Begun {
        let Self { snapshot, options, removed, .. } = self;
        let whole = &snapshot.forwarding;
        let reroutes = options.each_failure || !removed.is_empty();
        let author = snapshot.routing.filter(|&it| reroutes && reroute::gives(snapshot, whole, it));
        let (mut report, forwarding) = if removed.is_empty() {
            (self.describe(whole, None), whole.clone())
        } else {
            let aftermath = Aftermath::new(snapshot, whole, removed, author);
            let mut report = self.describe(&aftermath.forwarding, aftermath.kept.as_ref());
            report.without = Some(self.describe_change(&aftermath));
            report.notes.extend(aftermath.fallback);
            (report, aftermath.forwarding)
        };
        if let Some(why) = snapshot.fallback.as_ref().filter(|_| removed.is_empty()) {
            report.routing = Some(crate::Routing::UpDown.name().to_owned());
            report.notes.push(why.clone());
        }
        report.rerouting = reroutes.then(|| author.map_or("mend", |it| it.name()).to_owned());
        let mut untried = match options.each_failure {
            true => Failure::all(snapshot, &forwarding),
            false => Vec::new(),
        };
        untried.reverse();
        Begun { report, forwarding, author, untried, tried: Vec::new() }
    }

    fn try_failure(&self, begun: &Begun, failure: Failure) -> FailureOutcome {
        let (snapshot, chosen) = (&self.snapshot, &mut self.chosen.clone());
        failure.drop_inner_cas(snapshot, chosen);
        let aftermath = Aftermath::new(snapshot, &begun.forwarding, &[failure], begun.author);
        let after = &aftermath.forwarding;
        let change = failure::compare(snapshot, &begun.forwarding, after, chosen);
        let (traffic, credit_loop) = match begun.author {
            Some(_) => {
                let (traffic, loops) = credits::find_loops(snapshot, after, chosen, 1);
                (traffic, Some(!loops.is_empty()))
            }
            None => (Traffic::new(snapshot, after, chosen, |_| {}), None),
        };
        FailureOutcome {
            kind: failure.kind(snapshot).to_owned(),
            name: failure.name(snapshot),
            peer: failure.peer(snapshot),
            cut_pairs: change.cut.count,
            hit_pairs: change.hit,
            moved_pairs: change.moved.count,
            credit_loop,
            max_routes_per_link: traffic.max_routes(after),
            max_load: Scale::new(snapshot, after, &traffic).max_load(snapshot, after, &traffic),
        }
    }
}
