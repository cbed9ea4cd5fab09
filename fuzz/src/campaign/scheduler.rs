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

struct Entry {
    id: CorpusId,
    sites: Sites,
    spent: Duration,
}

#[derive(Default)]
struct Family {
    /// The clean input is the first.
    entries: Vec<Entry>,
    spent: Duration,
}

/// What the executor, the scheduler and the mutator tell each other.
#[derive(Default)]
pub(super) struct Notes {
    families: BTreeMap<Workload, Family>,
    chosen: Option<(Workload, usize)>,
    /// The last trial without the deviations that it never reached, and the sites that it did.
    last: Option<(Trial, Sites)>,
    /// The deviations that it did reach.
    pub fired: Vec<Deviation>,
    /// New entries of the corpus, for the worker to save.
    pub unsaved: Vec<Trial>,
}

impl Notes {
    pub fn follow(&mut self, trial: &Trial, sites: Sites, fired: &[bool], took: Duration) {
        let reached = trial.keeping(fired);
        self.fired.clone_from(&reached.deviations);
        self.last = Some((reached, sites));
        if let Some((workload, index)) = self.chosen
            && let Some(family) = self.families.get_mut(&workload)
        {
            family.spent += took;
            family.entries[index].spent += took;
        }
    }

    pub fn has_input_for(&self, workload: Workload) -> bool {
        self.families.contains_key(&workload)
    }

    /// The sites that the chosen input reaches.
    pub fn chosen_sites(&self) -> Option<&Sites> {
        let (workload, index) = self.chosen?;
        Some(&self.families.get(&workload)?.entries[index].sites)
    }
}

/// Of the campaign's time, in twentieths.
fn share(workload: Workload) -> u32 {
    match workload {
        Workload::Probe => 10,
        Workload::Ports => 3,
        Workload::VerbsRc | Workload::Ipoib => 2,
        Workload::VerbsSrq | Workload::VerbsUc | Workload::VerbsUd => 1,
    }
}

pub(super) struct FairScheduler(pub Rc<RefCell<Notes>>);

impl<S: HasCorpus<Candidate> + HasRand> Scheduler<Candidate, S> for FairScheduler {
    fn on_add(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        let notes = &mut *self.0.borrow_mut();
        let Some((trial, sites)) = notes.last.take() else { return Ok(()) };
        let family = notes.families.entry(trial.workload).or_default();
        // A clean run finds new edges too, as when a ring wraps.
        if family.entries.is_empty() || !trial.deviations.is_empty() {
            family.entries.push(Entry { id, sites, spent: Duration::ZERO });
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
        let rival = rivals.into_iter().min_by_key(|&index| family.entries[index].spent);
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
