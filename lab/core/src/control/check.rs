//! The command `check`. One that takes long is a job, which its client asks to go on.

use std::collections::VecDeque;

use fabric_sim::InquiryStep;
use fabric_sim::check::{Check, CheckError, CheckOptions, Step};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Command, Outcome};
use crate::Cluster;
use crate::args::ControlError;
use crate::args::error::refuse;

/// Each holds a copy of all the tables. One more ends the one that was least lately asked for.
const MAX_JOBS: usize = 4;
const USUAL_COUNT: u32 = 64;

/// What `check` answers until it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// The number to give as `job`.
    pub job: u64,
    /// Whether it waits for the SA to give path SLs, which takes the lab's time. If not, it is
    /// trying failures.
    pub waits_for_sa: bool,
    /// The ports or failures so far.
    pub done: usize,
    /// Those in all.
    pub total: usize,
}

impl Pending {
    /// `None` if this answer of `check` is the last.
    pub fn of(answer: &Value) -> Option<Self> {
        answer.get("job").and_then(|_| Self::deserialize(answer).ok())
    }

    /// The command that goes on.
    pub fn command(&self) -> Command {
        let (hosts, without, each_failure, count, draw) = Default::default();
        Command::Check { hosts, without, each_failure, count, draw, job: Some(self.job) }
    }
}

struct Job {
    id: u64,
    check: Check,
    waits_for_sa: bool,
}

#[derive(Default)]
pub(crate) struct Checks {
    jobs: VecDeque<Job>,
    last_id: u64,
    is_frozen: bool,
}

impl ControlError {
    /// Says why a check is refused. `labels` are the nodes' names, for a suggestion.
    pub fn of_check(error: CheckError, labels: &[String]) -> Self {
        match error {
            CheckError::NoSuchNode(name) => Self::unknown("node", &name, labels),
            CheckError::Refused(cause) => Self::new(cause),
        }
    }
}

impl Checks {
    /// For a lab whose clock stands still, so that no SA can be asked.
    pub fn frozen() -> Self {
        Self { is_frozen: true, ..Self::default() }
    }

    /// `command` is a `check`.
    pub fn carry_out(&mut self, cluster: &mut Cluster, command: Command) -> Outcome {
        let Command::Check { hosts, without, each_failure, count, draw, job } = command else {
            refuse!("this is no check");
        };
        let mut options = CheckOptions::default();
        (options.hosts, options.without) = (hosts, without.unwrap_or_default());
        (options.each_failure, options.draw) = (each_failure == Some(true), draw == Some(true));
        let job = match job {
            Some(_) if options != CheckOptions::default() || count.is_some() => {
                refuse!("`job` goes with no other field")
            }
            Some(id) => {
                let index = self.jobs.iter().position(|job| job.id == id);
                let Some(job) = index.and_then(|index| self.jobs.remove(index)) else {
                    refuse!("there is no job {id}: it has ended, or {MAX_JOBS} later ones run");
                };
                job
            }
            None => {
                options.max_listed = count.unwrap_or(USUAL_COUNT) as usize;
                self.start(cluster, options)?
            }
        };
        self.advance(cluster, job)
    }

    fn start(&mut self, cluster: &mut Cluster, options: CheckOptions) -> Result<Job, ControlError> {
        let snapshot = cluster
            .fabric
            .snapshot(cluster.topology(), cluster.labels.clone(), |it| cluster.port(it));
        let check = snapshot.and_then(|snapshot| Check::new(snapshot, options));
        let mut check = check.map_err(|error| ControlError::of_check(error, &cluster.labels))?;
        self.last_id += 1;
        let own_sa = cluster.fabric.sm_port().and_then(|port| cluster.port(port));
        let own_sa = own_sa.filter(|port| port.sm_lid() == port.lid()).map(|port| port.lid());
        // The built-in SA has every path on SL 0.
        let has_other_sa = |port| {
            let state = cluster.port(port)?;
            (state.is_active() && Some(state.sm_lid()) != own_sa).then(|| (port, state.lid()))
        };
        let is_any = cluster.end_ports().any(|(port, _)| has_other_sa(port).is_some());
        let ports = if is_any { check.ports_needing_sls() } else { Vec::new() };
        let ports = Vec::from_iter(ports.into_iter().filter_map(has_other_sa));
        let waits_for_sa = !ports.is_empty();
        if waits_for_sa && self.is_frozen {
            refuse!("this check needs path SLs from the SA, which a stopped replay cannot ask");
        } else if waits_for_sa {
            cluster.fabric.ask_for_path_sls(self.last_id, ports, cluster.now);
        }
        Ok(Job { id: self.last_id, check, waits_for_sa })
    }

    fn advance(&mut self, cluster: &mut Cluster, mut job: Job) -> Outcome {
        if job.waits_for_sa {
            match cluster.fabric.poll_path_sls(job.id, cluster.now) {
                InquiryStep::Waiting { done, total } => {
                    return Ok(self.keep(cluster, job, done, total));
                }
                InquiryStep::Done(paths) => {
                    let taken = job.check.snapshot().set_path_sls(paths);
                    taken.map_err(|error| ControlError::of_check(error, &[]))?;
                    job.waits_for_sa = false;
                }
            }
        }
        Ok(match job.check.step() {
            Step::Working { done, total } => self.keep(cluster, job, done, total),
            Step::Done(report) => json!(report),
        })
    }

    fn keep(&mut self, cluster: &mut Cluster, job: Job, done: usize, total: usize) -> Value {
        let pending = Pending { job: job.id, waits_for_sa: job.waits_for_sa, done, total };
        if self.jobs.len() == MAX_JOBS
            && let Some(oldest) = self.jobs.pop_front()
        {
            cluster.fabric.forget_path_sls(oldest.id);
        }
        self.jobs.push_back(job);
        json!(pending)
    }
}
