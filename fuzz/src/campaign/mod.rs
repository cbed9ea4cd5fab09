//! A campaign: LibAFL's launcher forks a worker for each job, and this process is their broker.

mod broker;
mod executor;
mod mutator;
mod relay;
mod risk;
mod scheduler;
mod shared_memory;
mod store;
mod summary;
mod triage;
mod worker;

use std::cell::RefCell;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libafl::events::{ClientDescription, EventConfig, Launcher};
use libafl::monitors::NopMonitor;
use libafl_bolts::core_affinity::{Cores, get_core_ids};

use self::shared_memory::Unlinked;
use self::store::Store;
pub use self::summary::{FindingSummary, Summary};
use crate::error::{Error, Result};
use crate::kernel_build::KernelBuild;
use crate::trial::{Mode, Trial, Workload};

const MAX_JOBS: usize = 256;

/// What to fuzz, and for how long.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// Holds `corpus/` and `findings/`.
    pub folder: PathBuf,
    /// Which deviations to make.
    pub mode: Mode,
    /// The name of the card's profile.
    pub profile: String,
    /// `None` goes on until `stop` is set.
    pub duration: Option<Duration>,
    /// How many workers.
    pub jobs: NonZeroUsize,
    /// The source of the workers' choices.
    pub seed: u64,
    /// Where other campaigns can join. Without it, the broker has no port.
    pub listen: Option<SocketAddr>,
    /// Another campaign's broker, to share inputs with.
    pub broker: Option<SocketAddr>,
    /// Set by a signal's handler, which the workers inherit.
    pub stop: Arc<AtomicBool>,
}

/// What every process of a running campaign knows.
struct Plan {
    campaign: Campaign,
    kernel: KernelBuild,
    store: Store,
    corpus: Vec<Trial>,
    started: Instant,
}

impl Plan {
    fn is_interrupted(&self) -> bool {
        self.campaign.stop.load(Ordering::Relaxed)
    }

    fn is_over(&self) -> bool {
        let is_due = |duration| self.started.elapsed() >= duration;
        self.is_interrupted() || self.campaign.duration.is_some_and(is_due)
    }
}

impl Campaign {
    /// One job that makes any deviation, with no end.
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            mode: Mode::AnyValue,
            profile: "connectx3".into(),
            duration: None,
            jobs: NonZeroUsize::MIN,
            seed: 0,
            listen: None,
            broker: None,
            stop: Arc::default(),
        }
    }

    /// Runs to the end, and calls `show` with the status from time to time. `kernel` is called
    /// once all else is known to be in order.
    ///
    /// It forks, so the process must have no other thread.
    pub fn run<E: From<Error>>(
        self,
        kernel: impl FnOnce() -> Result<KernelBuild, E>,
        show: &mut dyn FnMut(&Summary),
    ) -> Result<Summary, E> {
        Trial::clean(&self.profile, Workload::Probe).check().map_err(Error::BadInput)?;
        if self.jobs.get() > MAX_JOBS {
            return Err(Error::BadInput(format!("there can be {MAX_JOBS} jobs at most")).into());
        }
        let store = Store::open(&self.folder)?;
        let corpus = store.corpus()?;
        let listen = |address| {
            TcpListener::bind(address)
                .map_err(|error| Error::BadInput(format!("cannot listen on {address}: {error}")))
        };
        let listener = self.listen.map(listen).transpose()?;
        let kernel = kernel()?;
        let plan = Plan { campaign: self, kernel, store, corpus, started: Instant::now() };
        Ok(launch(&plan, listener, show)?)
    }
}

fn launch(
    plan: &Plan,
    listener: Option<TcpListener>,
    show: &mut dyn FnMut(&Summary),
) -> Result<Summary> {
    let jobs = plan.campaign.jobs.get();
    // From the core that the system chose for us, so that two campaigns seldom share one.
    let mut cores: Vec<usize> = get_core_ids()?.into_iter().map(|core| core.0).collect();
    let first = cores.iter().position(|&core| core == rustix::thread::sched_getcpu());
    cores.rotate_left(first.unwrap_or(0));
    cores.truncate(jobs);
    let overcommit = jobs.div_ceil(cores.len().max(1));
    let cores = Cores::from(cores);

    let lines = (0..jobs).map(|_| UnixStream::pair()).collect::<Result<Vec<_>, _>>()?;
    let parts = RefCell::new(Some((lines, listener)));
    let (parent, mut outcome) = (rustix::process::getpid(), None);
    let work = |_: Option<()>, (): (), client: ClientDescription| -> Result<(), libafl::Error> {
        let job = client.id() - 1;
        let line = parts.take().and_then(|(lines, _)| Some(lines.into_iter().nth(job)?.1));
        if let Some(line) = line {
            worker::run(plan, job, parent, line);
        }
        std::process::exit(0)
    };
    Launcher::builder()
        .shmem_provider(Unlinked::default())
        .configuration(EventConfig::AlwaysUnique)
        .monitor(NopMonitor::new())
        .run_client(work)
        .cores(&cores)
        .overcommit(overcommit)
        .build()
        // Its stock broker can neither take a socket that is already bound, nor join another.
        .launch_with_manager(|_, client, _| {
            if let Some((lines, listener)) = client.is_none().then(|| parts.take()).flatten() {
                let lines = lines.into_iter().map(|(line, _)| line).collect();
                outcome = Some(broker::run(plan, listener, lines, show));
            }
            Ok((None, ()))
        })?;
    outcome.unwrap_or_else(|| Err(Error::System("LibAFL started no broker".into())))
}
