//! A kernel and a lab in lock step, on one virtual clock.
//!
//! Only one of them runs at a time. The kernel stops for each register access and at each of the
//! lab's deadlines, and its clock moves only while it is idle.

mod kernel;
mod link;
mod rig;
mod saboteur;

use std::path::Path;
use std::time::Duration;

use device_model::Profile;
use ib_protocol::Time;
use lab::{BusAddr, CardId, Lab, LabOptions, Topology};
use qemu_glue::Confinement;
use qemu_glue::vhost::Stepped;

use self::kernel::Kernel;
pub(crate) use self::link::COVERAGE_BYTES;
use self::link::Step;
pub(crate) use self::rig::Rig;
use self::saboteur::Saboteur;
use crate::error::{Error, Result};
use crate::trial::Site;

const CARD: CardId = CardId(0);
/// On the virtual clock. A command's time-out is one minute.
const MAX_STEP: Duration = Duration::from_secs(600);
/// Fifty times what a probe takes. An interrupt storm lets no time pass.
const MAX_STOPS_IN_A_STEP: u32 = 250_000;
/// Of packets and timers between two stops, so that endless traffic cannot hold the kernel.
const MAX_ROUNDS: usize = 4096;
const SOON: Duration = Duration::from_micros(100);
/// After this many accesses to which the card had nothing to say, the driver is polling.
const POLLING: u32 = 256;

/// Why a step gave no result.
enum Halt {
    /// The console says why.
    Died,
    /// The kernel broke the card's protocol, as when something has overwritten a virtqueue.
    Dropped(std::io::Error),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct Machine {
    kernel: Kernel,
    device: Stepped,
    lab: Lab,
    saboteur: Saboteur,
    coverage: BusAddr,
    /// Holds the socket until the kernel has connected.
    folder: Option<tempfile::TempDir>,
}

impl Machine {
    /// Starts a kernel. Its first step, which [`Self::finish_step`] awaits, is its boot.
    fn start(image: &Path, profile: Profile) -> Result<Self> {
        let build = || {
            let mut options = LabOptions::new(Topology::star(1, 2)?, 1);
            options.profile = profile;
            Lab::new(&options)
        };
        let mut lab = build().map_err(|error| Error::BadInput(error.to_string()))?;
        lab.give(lab::Input::Divert(CARD));
        let folder = Confinement::make_folder()?;
        let socket = folder.path().join("card.sock");
        let device = Stepped::listen(&socket, CARD)?;
        let kernel =
            Kernel::start(image, folder.path(), &socket).map_err(crate::error::at(image))?;
        let (saboteur, coverage) = (Saboteur::default(), BusAddr(0));
        Ok(Self { kernel, device, lab, saboteur, coverage, folder: Some(folder) })
    }

    /// Says whether the step succeeded.
    fn step(&mut self, step: Step) -> Result<bool, Halt> {
        self.saboteur.decide(&mut self.lab, Site::Step);
        self.settle()?;
        self.resume(step, Duration::ZERO, self.lab.now() + MAX_STEP);
        self.finish_step()
    }

    fn finish_step(&mut self) -> Result<bool, Halt> {
        let (deadline, mut idle_accesses) = (self.lab.now() + MAX_STEP, 0);
        for stops in 0.. {
            let news = self.kernel.receive()?.ok_or(Halt::Died)?;
            self.advance_to(news.now)?;
            let accessed = self.device.serve(&mut self.lab).map_err(Halt::Dropped)? > 0;
            idle_accesses = if self.settle()? { 0 } else { idle_accesses + u32::from(accessed) };
            if let Some(succeeded) = news.ended {
                (self.coverage, self.folder) = (BusAddr(news.coverage), None);
                return Ok(succeeded);
            }
            let hangs = news.now >= deadline || stops >= MAX_STOPS_IN_A_STEP;
            let stall = if accessed { stall_after(idle_accesses) } else { Duration::ZERO };
            self.resume(if hangs { Step::ReportHang } else { Step::Continue }, stall, deadline);
        }
        Err(Halt::Died)
    }

    fn resume(&mut self, step: Step, stall: Duration, deadline: Time) {
        let busy = self.lab.is_busy().then(|| self.lab.now() + SOON);
        let wake_at =
            Time::earliest(busy, self.lab.next_deadline()).unwrap_or(deadline).min(deadline);
        self.kernel.send(&step.encode(stall, wake_at));
    }

    fn advance_to(&mut self, now: Time) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let Some(due) = self.lab.next_deadline().filter(|&due| due <= now) else { break };
            self.lab.set_time(due);
            self.lab.handle_timeout();
            self.settle()?;
        }
        self.lab.set_time(now);
        Ok(())
    }

    /// Runs the lab until it rests, and says whether the card told the driver anything.
    fn settle(&mut self) -> Result<bool> {
        let mut told = self.saboteur.pass_on(&mut self.lab);
        for _ in 0..MAX_ROUNDS {
            if !self.lab.is_busy() {
                break;
            }
            self.lab.step(1);
            told |= self.saboteur.pass_on(&mut self.lab);
        }
        while let Some(interrupt) = self.lab.poll_interrupt(CARD) {
            // It fails if the kernel has died, which the next stop shows.
            let _ = self.device.interrupt(&mut self.lab, interrupt);
        }
        Ok(told)
    }

    fn clear_coverage(&mut self) {
        static BLANK: [u8; COVERAGE_BYTES] = [0; COVERAGE_BYTES];
        let _ = self.lab.memory(CARD).write(self.coverage, &BLANK);
    }

    fn read_coverage(&mut self, into: &mut [u8]) -> Result<()> {
        let read = self.lab.memory(CARD).read(self.coverage, into);
        read.map_err(|error| Error::System(format!("cannot read the kernel's coverage: {error}")))
    }
}

/// Polling lets no time pass, so a driver that polls is made to wait longer and longer.
fn stall_after(idle_accesses: u32) -> Duration {
    let polls = idle_accesses.checked_sub(POLLING);
    polls.map_or(Duration::ZERO, |polls| Duration::from_micros(1 << (polls / 4).min(18)))
}

fn inject(lab: &mut Lab, fault: &str) {
    // A port that a profile lacks, or too many faults: the trial goes on without this one.
    if let Err(error) = fault.parse().and_then(|fault| lab.inject(fault)) {
        tracing::debug!("{fault}: {error}");
    }
}
