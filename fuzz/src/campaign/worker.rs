//! One job of a campaign: LibAFL's fuzzer, in a process of its own.

use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use libafl::corpus::{Corpus, InMemoryCorpus};
use libafl::events::{EventConfig, LlmpEventManagerBuilder};
use libafl::feedbacks::{CrashFeedback, MapFeedbackMetadata, MaxMapFeedback};
use libafl::observers::StdMapObserver;
use libafl::stages::StdMutationalStage;
use libafl::state::{HasSolutions, StdState};
use libafl::{Evaluator, Fuzzer, HasNamedMetadata, StdFuzzer};
use libafl_bolts::rands::StdRand;
use libafl_bolts::tuples::tuple_list;
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal};

use super::executor::KernelExecutor;
use super::mutator::DeviationMutator;
use super::scheduler::{Candidate, FairScheduler};
use super::shared_memory::Pages;
use super::summary::Tally;
use super::{Plan, triage};
use crate::error::Result;
use crate::machine::{COVERAGE_BYTES, Rig};
use crate::trial::{Trial, Workload};

const EDGES: &str = "edges";
const MUTATIONS_IN_A_TURN: NonZeroUsize = NonZeroUsize::new(4).unwrap();

type State = StdState<InMemoryCorpus<Candidate>, Candidate, StdRand, InMemoryCorpus<Candidate>>;

/// Reports to the broker's process on `line`, and ends with that process.
pub(super) fn run(plan: &Plan, job: usize, parent: Pid, line: UnixStream) {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    if rustix::process::getppid() == Some(parent)
        && let Some(pages) = read_pages(&line)
    {
        let last = fuzz(plan, job, &pages, &line).map(|tally| Tally { is_last: true, ..tally });
        tell(&line, &last);
    }
}

/// A byte at a time, so that a request to stop stays on the line.
fn read_pages(mut line: &UnixStream) -> Option<Pages> {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" {
        line.read_exact(&mut byte).ok()?;
        text.extend(byte);
    }
    serde_json::from_slice(&text).ok()
}

fn tell(mut line: &UnixStream, news: &Result<Tally>) {
    let _ = line.write_all((serde_json::to_string(news).unwrap_or_default() + "\n").as_bytes());
}

fn fuzz(plan: &Plan, job: usize, pages: &Pages, line: &UnixStream) -> Result<Tally> {
    let campaign = &plan.campaign;
    let observer = StdMapObserver::owned(EDGES, vec![0; COVERAGE_BYTES]);
    let (mut feedback, mut objective) = (MaxMapFeedback::new(&observer), CrashFeedback::new());
    let rand = StdRand::with_seed(campaign.seed.wrapping_add(job as u64));
    let (corpus, solutions) = (InMemoryCorpus::new(), InMemoryCorpus::new());
    let mut state: State = StdState::new(rand, corpus, solutions, &mut feedback, &mut objective)?;
    let mut manager = LlmpEventManagerBuilder::new()
        .build_from_client::<Candidate, State, _, _>(pages.attach()?, EventConfig::AlwaysUnique)?;
    let mut executor = KernelExecutor {
        plan,
        rig: Rig::new(plan.kernel.image.clone()),
        observers: tuple_list!(observer),
        notes: Rc::default(),
        triage: triage::Triage::default(),
        tally: Tally::default(),
        error: None,
    };
    let mut fuzzer = StdFuzzer::new(FairScheduler(Rc::clone(&executor.notes)), feedback, objective);
    let mutator = DeviationMutator::new(campaign.mode, Rc::clone(&executor.notes));
    let mut stages =
        tuple_list!(StdMutationalStage::with_max_iterations(mutator, MUTATIONS_IN_A_TURN));

    // Each job takes a part of the stored corpus, and passes on what is still of use.
    let stored = plan.corpus.iter().skip(job).step_by(campaign.jobs.get());
    let mut stored = stored.map(|it| Trial { profile: campaign.profile.clone(), ..it.clone() });
    loop {
        let (state, executor, manager) = (&mut state, &mut executor, &mut manager);
        // A clean input that gives a report joins the corpus only on a later try.
        let unseeded =
            Workload::ALL.into_iter().find(|&it| !executor.notes.borrow().has_input_for(it));
        let turn = if let Some(workload) = unseeded {
            let trial = Trial::clean(&campaign.profile, workload);
            fuzzer.add_input(state, executor, manager, Candidate(trial)).map(drop)
        } else if let Some(trial) = stored.next() {
            fuzzer.evaluate_input(state, executor, manager, &Candidate(trial)).map(drop)
        } else {
            fuzzer.fuzz_one(&mut stages, executor, state, manager).map(drop)
        };
        executor.error.take().map_or(Ok(()), Err)?;
        save(state, executor)?;
        tell(line, &Ok(executor.tally.clone()));
        match turn {
            Err(libafl::Error::ShuttingDown) if plan.is_over() => {
                return Ok(executor.tally.clone());
            }
            // Another machine's message that makes no sense.
            Err(error @ libafl::Error::Serialize(..)) => tracing::warn!("{error}"),
            other => other?,
        }
        if rustix::net::recv(line, &mut [0], RecvFlags::DONTWAIT).is_ok() {
            campaign.stop.store(true, Ordering::Relaxed);
        }
    }
}

/// Puts new inputs and findings on disk, and brings the tally up to date.
fn save(state: &mut State, executor: &mut KernelExecutor<'_>) -> Result<()> {
    let unsaved = std::mem::take(&mut executor.notes.borrow_mut().unsaved);
    unsaved.iter().try_for_each(|trial| executor.plan.store.keep_input(trial))?;
    executor.tally.corpus += unsaved.len();
    while let Some(id) = state.solutions().first() {
        if let Some(Candidate(trial)) = state.solutions_mut().remove(id)?.input() {
            let began = Instant::now();
            let is_confirmed = executor.triage.confirm(executor.plan, &mut executor.rig, trial)?;
            executor.tally.unconfirmed += u64::from(!is_confirmed);
            executor.tally.confirming_seconds += began.elapsed().as_secs_f64();
        }
    }
    executor.tally.edges =
        state.named_metadata::<MapFeedbackMetadata<u8>>(EDGES)?.num_covered_map_indexes;
    executor.tally.boots = executor.rig.boots;
    Ok(())
}
