//! All that one run of a script has: its lab, its hosts, and what it has made in them.

pub(crate) mod bench;
mod buffers;
pub(crate) mod chronicle;
mod conclusion;
pub(crate) mod hosts;
pub(crate) mod job;
mod journal;
pub(crate) mod plan;
pub(crate) mod queue_pair;
pub(crate) mod replayed;
pub(crate) mod stream;
mod unpolled;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ib_protocol::{Qpn, Time};
use lab::{CardId, GuestId, Input, Lab, Topic};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rhai::Position;
use runtime::clock::Instant;

use self::bench::Bench;
use self::hosts::{Host, Machine};
use self::job::Job;
use self::plan::Plan;
use self::queue_pair::QueuePair;
use crate::stop::{Result, Stop};
use crate::value::Vocabulary;
use crate::{RunOptions, Script};

/// How long a wait lasts unless the script says.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// A run that prints more fails.
const MAX_PRINTED: usize = 64 << 20;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A moment as scripts see it.
pub(crate) fn seconds(time: Time) -> f64 {
    (time - Time::ZERO).as_secs_f64()
}

/// What ends a run from outside.
#[derive(Clone)]
pub(crate) struct Limits {
    started: Instant,
    timeout: Duration,
    cancel: Arc<AtomicBool>,
}

impl Limits {
    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    pub fn check(&self) -> Result<()> {
        if self.cancel.load(Ordering::Relaxed) {
            Err(Stop::failed("interrupted"))
        } else if self.time_left().is_zero() {
            Err(Stop::failed(format!("the run has taken its limit of {:?}", self.timeout)))
        } else {
            Ok(())
        }
    }
}

/// A fault that the script has asked for.
pub(crate) struct Injected {
    /// `None` while faults are switched off.
    pub id: Option<lab::fault::FaultId>,
    pub position: Position,
    pub must_fire: bool,
}

pub(crate) struct World {
    pub options: RunOptions,
    /// Where the script's relative paths start.
    pub folder: PathBuf,
    /// The script's text.
    pub text: String,
    pub limits: Limits,
    /// The call that is being carried out.
    pub position: Position,
    pub plan: Option<Plan>,
    pub is_started: bool,
    pub jobs: Vec<Option<Job>>,
    pub hosts: Vec<Host>,
    bench: Option<Bench>,
    pub queue_pairs: BTreeMap<(CardId, Qpn), QueuePair>,
    pub faults: Vec<Injected>,
    /// The ids of the traffic that the script has stopped.
    pub stopped: BTreeSet<u32>,
    pub last_tid: u64,
    /// How many expectations and waits the script has had.
    pub expectations: u64,
    /// The lines of the checks that this run is excused from.
    pub skipped_lines: Vec<usize>,
    /// Whether another seed could take the script another way.
    pub uses_seed: bool,
    /// Whether `--no-faults` could.
    pub asks_about_faults: bool,
    pub vocabularies: BTreeMap<u8, Rc<Vocabulary>>,
    pub rng: ChaCha8Rng,
    printed: String,
}

impl World {
    pub fn new(script: &Script, options: RunOptions) -> Self {
        let (timeout, cancel) = (options.timeout, Arc::clone(&options.guest.cancel));
        let mut rng = ChaCha8Rng::seed_from_u64(options.seed);
        // The lab has the first stream of this seed.
        rng.set_stream(1);
        Self {
            options,
            folder: script.folder().to_owned(),
            text: script.text().to_owned(),
            limits: Limits { started: Instant::now(), timeout, cancel },
            position: Position::NONE,
            plan: None,
            is_started: false,
            jobs: Vec::new(),
            hosts: Vec::new(),
            bench: None,
            queue_pairs: BTreeMap::new(),
            faults: Vec::new(),
            stopped: BTreeSet::new(),
            last_tid: 0,
            expectations: 0,
            skipped_lines: Vec::new(),
            uses_seed: false,
            asks_about_faults: false,
            vocabularies: BTreeMap::new(),
            rng,
            printed: String::new(),
        }
    }

    pub fn is_built(&self) -> bool {
        self.bench.is_some()
    }

    pub fn is_on_wall_clock(&self) -> bool {
        self.bench.as_ref().is_some_and(|bench| !bench.is_virtual())
    }

    /// The lab, which is built when it is first needed.
    pub fn bench(&mut self) -> Result<&mut Bench> {
        let bench = match self.bench.take() {
            Some(bench) => bench,
            None => {
                hosts::announce_images(&self.hosts)?;
                let (mut lab, recording) =
                    self.plan.get_or_insert_default().build(&self.hosts, &self.options)?;
                for host in self.hosts.iter().filter(|host| host.software.is_linux()) {
                    lab.give(Input::InGuest(host.card, GuestId(host.card.0)));
                }
                let guests =
                    self.hosts.iter().filter_map(|h| Some((h.card, h.software.transport()?)));
                Bench::new((lab, recording), guests.collect(), &self.options)?
            }
        };
        Ok(self.bench.insert(bench))
    }

    pub fn now(&mut self) -> Result<Time> {
        self.bench()?.with(|lab, _| Ok(lab.now()))
    }

    /// Lets time pass until `look` finds something, or gives `None` after `within`.
    pub fn wait<T>(
        &mut self,
        within: Duration,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut now = self.now()?;
        let deadline = now + within;
        loop {
            self.mark_ends()?;
            let found = look(self)?;
            if found.is_some() || now >= deadline {
                return Ok(found);
            }
            self.limits.check()?;
            for host in &self.hosts {
                if let Machine::Linux(guest) = &host.machine
                    && let Err(error) = guest.check_alive()
                {
                    // Its last words may be what is waited for.
                    let error = guest.wait_until_ready().err().unwrap_or(error);
                    return look(self)?.ok_or_else(|| error.into()).map(Some);
                }
            }
            now = self.bench()?.advance(deadline)?;
        }
    }

    pub fn sleep(&mut self, time: Duration) -> Result<()> {
        self.wait(time, |_| Ok(None::<()>)).map(drop)
    }

    /// Runs until no packet or interrupt is left, only timers. Guests' traffic may never end, so
    /// on the wall clock this waits a moment at most.
    pub fn settle(&mut self) -> Result<()> {
        let within = if self.bench()?.is_virtual() { PATIENCE } else { Duration::from_secs(1) };
        let quiet = |lab: &Lab| lab.is_quiet().then_some(());
        self.wait(within, |world| world.bench()?.with(move |lab, _| Ok(quiet(lab)))).map(drop)
    }

    /// Hides the events of these kinds so far from waits and lists.
    pub fn forget(&mut self, topics: impl IntoIterator<Item = Topic>) -> Result<()> {
        self.now()?;
        let mut journal = self.bench()?.journal();
        topics.into_iter().for_each(|topic| journal.stream(topic).forget());
        Ok(())
    }

    pub fn print(&mut self, line: &str) {
        if self.printed.len() <= MAX_PRINTED {
            self.printed.extend([line, "\n"]);
        }
    }
}
