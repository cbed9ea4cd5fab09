//! Chooses the input to mutate next. It shares out time, not turns: a probe takes twenty times as
//! long as a verbs run, and an input that breaks the card a hundred times.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use libafl::Error;
use libafl::corpus::{Corpus, CorpusId};
use libafl::inputs::Input;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl_bolts::rands::Rand;
use serde::{Deserialize, Serialize};

use crate::machine::Outcome;
use crate::trial::{Deviation, Sites, Trial, Workload};

/// It travels as JSON, so that one from another machine is checked like a file.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Candidate(pub Trial);

impl Input for Candidate {}

impl From<Candidate> for String {
    fn from(candidate: Candidate) -> Self {
        candidate.0.to_json()
    }
}

impl TryFrom<String> for Candidate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Trial::from_json(&text).map(Self)
    }
}

/// How often a workload's clean input is chosen. Most faults need only one deviation.
const CLEAN_SHARE: f64 = 0.5;
const RIVALS: usize = 8;
/// A trial is costly if it spoils its kernel, or takes this many more stops than the clean one.
/// That is a fifth of what it takes to start the card again.
const COSTLY_STOPS: u64 = 300;
/// While costly trials have had more of a workload's time, only what is likely to be cheap is tried.
const COSTLY_SHARE: f64 = 0.5;

struct Entry {
    id: CorpusId,
    sites: Sites,
    stops: u64,
    is_costly: bool,
    spent: Duration,
}

#[derive(Default)]
struct Family {
    /// The clean input is the first.
    entries: Vec<Entry>,
    spent: Duration,
    costly: Duration,
}

impl Family {
    fn can_afford_costly(&self) -> bool {
        self.costly.as_secs_f64() <= COSTLY_SHARE * self.spent.as_secs_f64()
    }
}

/// What the executor, the scheduler and the mutator tell each other.
#[derive(Default)]
pub(super) struct Notes {
    families: BTreeMap<Workload, Family>,
    chosen: Option<(Workload, usize)>,
    /// The last trial without the deviations that it never reached, with its sites and stops.
    last: Option<(Trial, Sites, u64)>,
    /// The deviations that it did reach.
    pub fired: Vec<Deviation>,
    pub was_costly: bool,
    /// New entries of the corpus, for the worker to save.
    pub unsaved: Vec<Trial>,
}

impl Notes {
    /// Says whether the trial was costly.
    pub fn follow(&mut self, trial: &Trial, outcome: &mut Outcome, took: Duration) -> bool {
        let reached = trial.keeping(&outcome.fired);
        self.fired.clone_from(&reached.deviations);
        self.last = Some((reached, std::mem::take(&mut outcome.sites), outcome.stops));
        let clean = self.families.get(&trial.workload).and_then(|family| family.entries.first());
        self.was_costly =
            !outcome.is_fit || clean.is_some_and(|it| outcome.stops > it.stops + COSTLY_STOPS);
        if let Some((workload, index)) = self.chosen
            && let Some(family) = self.families.get_mut(&workload)
        {
            family.spent += took;
            family.costly += if self.was_costly { took } else { Duration::ZERO };
            family.entries[index].spent += took;
        }
        self.was_costly
    }

    pub fn can_afford_costly(&self, workload: Workload) -> bool {
        self.families.get(&workload).is_none_or(Family::can_afford_costly)
    }

    pub fn has_input_for(&self, workload: Workload) -> bool {
        self.families.contains_key(&workload)
    }

    fn chosen(&self) -> Option<&Entry> {
        let (workload, index) = self.chosen?;
        self.families.get(&workload)?.entries.get(index)
    }

    /// The sites that the chosen input reaches.
    pub fn chosen_sites(&self) -> Option<&Sites> {
        self.chosen().map(|entry| &entry.sites)
    }

    pub fn is_chosen_costly(&self) -> bool {
        self.chosen().is_some_and(|entry| entry.is_costly)
    }
}

/// Of the campaign's time, in twentieths.
fn share(workload: Workload) -> u32 {
    match workload {
        Workload::Probe => 8,
        Workload::Ports => 3,
        Workload::VerbsRc | Workload::Ipoib | Workload::Recovery => 2,
        Workload::VerbsSrq | Workload::VerbsUc | Workload::VerbsUd => 1,
    }
}

pub(super) struct FairScheduler(pub Rc<RefCell<Notes>>);

impl<S: HasCorpus<Candidate> + HasRand> Scheduler<Candidate, S> for FairScheduler {
    fn on_add(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        let notes = &mut *self.0.borrow_mut();
        let Some((trial, sites, stops)) = notes.last.take() else { return Ok(()) };
        let family = notes.families.entry(trial.workload).or_default();
        // A clean run finds new edges too, as when a ring wraps.
        if family.entries.is_empty() || !trial.deviations.is_empty() {
            let is_costly = notes.was_costly;
            family.entries.push(Entry { id, sites, stops, is_costly, spent: Duration::ZERO });
            notes.unsaved.push(trial.clone());
        }
        state.corpus().get(id)?.borrow_mut().set_input(Candidate(trial));
        Ok(())
    }

    fn next(&mut self, state: &mut S) -> Result<CorpusId, Error> {
        let mut notes = self.0.borrow_mut();
        let poorest = notes.families.iter().min_by_key(|(it, family)| family.spent / share(**it));
        let (&workload, family) = poorest.ok_or_else(|| Error::empty("there is no input"))?;
        let rand = state.rand_mut();
        let rivals = [(); RIVALS].map(|()| rand.below_or_zero(family.entries.len()));
        let is_allowed = |&it: &usize| !family.entries[it].is_costly || family.can_afford_costly();
        let rival =
            rivals.into_iter().filter(is_allowed).min_by_key(|&index| family.entries[index].spent);
        let index = rival.filter(|_| !rand.coinflip(CLEAN_SHARE)).unwrap_or(0);
        let id = family.entries[index].id;
        notes.chosen = Some((workload, index));
        *state.corpus_mut().current_mut() = Some(id);
        Ok(id)
    }

    fn set_current_scheduled(&mut self, state: &mut S, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}
