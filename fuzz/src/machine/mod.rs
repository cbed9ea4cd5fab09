//! A kernel and a lab in lock step, on one virtual clock.
//!
//! Only one of them runs at a time. The kernel stops for each register access and at each of the
//! lab's deadlines, and its clock moves only while it is idle.

mod access;
mod history;
mod kernel;
mod link;
mod rig;
mod saboteur;
mod snapshot;
mod transcript;
mod workloads;

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use device_model::mlx4::abi::register::bar0;
use device_model::{Family, Profile};
use ib_protocol::Time;
use lab::{BusAddr, CardId, Interrupt, Lab, LabOptions, Region, Topic, Topology};
use qemu_glue::Confinement;
use qemu_glue::vhost::Stepped;

use self::access::Access;
use self::kernel::Kernel;
pub(crate) use self::kernel::command_line;
pub(crate) use self::link::{COVERAGE_BYTES, Step, Verbs};
use self::link::{INTERRUPT_LINE, INTERRUPT_UNBIND, MAX_NEWS, News, Order};
pub(crate) use self::rig::{Outcome, Rig};
use self::saboteur::Saboteur;
pub(crate) use self::saboteur::{Landmark, Made};
use self::snapshot::Snapshot;
use self::transcript::Transcript;
use crate::error::{Error, Result};
use crate::trial::Site;

const CARD: CardId = CardId(0);
/// On the virtual clock. A command's time-out is one minute.
const MAX_STEP: Duration = Duration::from_secs(600);
/// Over a hundred times what a probe takes. An interrupt storm lets no time pass.
const MAX_STOPS_IN_A_STEP: u32 = 250_000;
/// Of packets and timers between two stops, so that endless traffic cannot hold the kernel.
const MAX_ROUNDS: usize = 4096;
const SOON: Duration = Duration::from_micros(100);
/// After this many accesses to which the card had nothing to say, the driver is polling.
const POLLING: u32 = 256;
/// From this many on, an interrupt that waits already is not added again.
const MAX_INTERRUPTS_WITH_REPEATS: usize = 10;
/// The word with the go bit, which mlx4 reads before each command.
const HCR_STATUS: u64 = bar0::HCR + 24;

/// Why a step gave no result.
enum Halt {
    /// The console says why.
    Died,
    /// The kernel broke the card's protocol, as when something has overwritten the agent.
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
    /// It only lends the card the kernel's memory.
    device: Stepped,
    /// Of the boot.
    transcript: Transcript,
    /// Once the kernel is at rest.
    snapshot: Option<Snapshot>,
    options: LabOptions,
    lab: Lab,
    saboteur: Saboteur,
    coverage: BusAddr,
    /// Those that the trial in hand has begun.
    steps: Vec<Step>,
    /// For the next order.
    interrupts: VecDeque<u32>,
    answer: Vec<u8>,
    message: Vec<u8>,
    /// Holds the socket until the kernel has connected.
    folder: Option<tempfile::TempDir>,
}

impl Machine {
    /// Starts a kernel. Its first step, which [`Self::finish_step`] awaits, is its boot.
    fn start(image: &Path, profile: Profile) -> Result<Self> {
        let star = Topology::star(1, 2).map_err(|error| Error::BadInput(error.to_string()))?;
        let mut options = LabOptions::new(star, 1);
        options.profile = profile;
        let lab = new_lab(&options)?;
        let folder = Confinement::make_folder()?;
        let socket = folder.path().join("card.sock");
        let device = Stepped::listen(&socket, CARD)?;
        let kernel =
            Kernel::start(image, folder.path(), &socket).map_err(crate::error::at(image))?;
        let (saboteur, steps, interrupts, answer, message) = Default::default();
        let (coverage, folder) = (BusAddr(0), Some(folder));
        Ok(Self {
            kernel,
            device,
            transcript: Transcript::new(),
            snapshot: None,
            options,
            lab,
            saboteur,
            coverage,
            steps,
            interrupts,
            answer,
            message,
            folder,
        })
    }

    /// Goes back to the end of the boot, with a copy of the kernel and a new lab. `boot` takes the
    /// steps that it took then, and the transcript answers in the kernel's place.
    fn rewind(&mut self, boot: impl FnOnce(&mut Self) -> Result<bool, Halt>) -> Result<()> {
        let failure = |error| {
            Error::System(format!(
                "cannot put User-Mode Linux's memory back: {error}; set TMPDIR to a folder with \
                 512 MB free for each job, on a file system that can punch holes"
            ))
        };
        let no_memory = || Error::System("the kernel no longer shares its memory".into());
        if let Some(snapshot) = &self.snapshot {
            self.kernel.end_copy()?;
            snapshot.put_back().map_err(failure)?;
        } else {
            self.kernel.rest()?;
            let (file, part) = self.device.memory_file().ok_or_else(no_memory)?;
            self.snapshot = Some(Snapshot::take(file, part).map_err(failure)?);
        }
        self.lab = new_lab(&self.options)?;
        (self.saboteur, self.steps, self.interrupts, self.answer) = Default::default();
        self.lab.set_memory(CARD, self.transcript.rewind());
        match boot(self) {
            Ok(true) if self.transcript.repeat().is_none() => {}
            _ => return Err(Error::System("a new lab does not repeat the kernel's boot".into())),
        }
        self.lab.set_memory(CARD, self.device.memory().ok_or_else(no_memory)?);
        self.kernel.start_copy()
    }

    /// Says whether the step succeeded.
    fn step(&mut self, step: Step) -> Result<bool, Halt> {
        self.steps.push(step);
        self.saboteur.decide(&mut self.lab, Site::Step);
        self.settle();
        self.resume(step, Duration::ZERO, self.lab.now() + MAX_STEP)?;
        self.finish_step()
    }

    fn finish_step(&mut self) -> Result<bool, Halt> {
        let (deadline, mut idle_accesses) = (self.lab.now() + MAX_STEP, 0);
        let mut buffer = [0; MAX_NEWS];
        for stops in 0.. {
            let message = self.receive(&mut buffer)?;
            if stops == 0 && self.snapshot.is_none() {
                self.device.serve(&mut self.lab).map_err(Halt::Dropped)?;
                if let Some(memory) = self.device.memory() {
                    self.lab.set_memory(CARD, self.transcript.listen_to(memory));
                }
            }
            let news = News::decode(message).ok_or_else(nonsense)?;
            let told = self.follow(&news)?;
            idle_accesses = if told { 0 } else { idle_accesses + u32::from(news.is_for_access) };
            if let Some(succeeded) = news.ended {
                (self.coverage, self.folder) = (BusAddr(news.coverage), None);
                return Ok(succeeded);
            }
            let hangs = news.now >= deadline || stops >= MAX_STOPS_IN_A_STEP;
            let stall =
                if news.is_for_access { stall_after(idle_accesses) } else { Duration::ZERO };
            self.resume(if hangs { Step::ReportHang } else { Step::Continue }, stall, deadline)?;
        }
        Err(Halt::Died)
    }

    fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8], Halt> {
        if let Some(message) = self.transcript.repeat() {
            buffer[..message.len()].copy_from_slice(message);
            return Ok(&buffer[..message.len()]);
        }
        let message = self.kernel.receive(buffer)?.ok_or(Halt::Died)?;
        self.transcript.note(message);
        Ok(message)
    }

    /// Brings the lab up to a stop, and says whether the card then told the driver anything.
    fn follow(&mut self, news: &News<'_>) -> Result<bool, Halt> {
        let (mut rest, mut last) = (news.accesses, None);
        while !rest.is_empty() {
            let access = Access::take(&mut rest).ok_or_else(nonsense)?;
            match news.is_for_access && rest.is_empty() {
                true => last = Some(access),
                false => access.carry_out(&mut self.lab, &mut self.answer),
            }
        }
        self.advance_to(news.now);
        if let Some(access) = last {
            access.carry_out(&mut self.lab, &mut self.answer);
        }
        Ok(self.settle())
    }

    fn resume(&mut self, step: Step, stall: Duration, deadline: Time) -> Result<(), Halt> {
        let busy = self.lab.is_busy().then(|| self.lab.now() + SOON);
        let wake_at =
            Time::earliest(busy, self.lab.next_deadline()).unwrap_or(deadline).min(deadline);
        // After an interrupt, the next command is likely to follow.
        let is_mlx4 = self.lab.card(CARD).profile().family() == Family::Mlx4;
        let status = (is_mlx4 && !self.interrupts.is_empty()).then(|| {
            let mut word = [0; 4];
            self.lab.read(CARD, Region::Bar0, HCR_STATUS, &mut word);
            word
        });
        let (interrupts, answer) = (&mut self.interrupts, &self.answer);
        Order { step, stall, wake_at, status, interrupts, answer }.encode(&mut self.message);
        self.answer.clear();
        if let Some(earlier) = self.transcript.repeat() {
            return if earlier == self.message { Ok(()) } else { Err(nonsense()) };
        }
        self.transcript.note(&self.message);
        self.kernel.send(&self.message);
        Ok(())
    }

    fn advance_to(&mut self, now: Time) {
        for _ in 0..MAX_ROUNDS {
            let Some(due) = self.lab.next_deadline().filter(|&due| due <= now) else { break };
            self.lab.set_time(due);
            self.lab.handle_timeout();
            self.settle();
        }
        self.lab.set_time(now);
    }

    /// Runs the lab until it rests, and says whether the card told the driver anything.
    fn settle(&mut self) -> bool {
        let mut told = self.saboteur.pass_on(&mut self.lab);
        for _ in 0..MAX_ROUNDS {
            if !self.lab.is_busy() {
                break;
            }
            self.lab.step(1);
            told |= self.saboteur.pass_on(&mut self.lab);
        }
        while let Some(interrupt) = self.lab.poll_interrupt(CARD) {
            let number = match interrupt {
                Interrupt::Msix(vector) if vector < self.lab.card(CARD).msix_vectors() => {
                    // After a reset, a vector leads nowhere.
                    let message = self.lab.card(CARD).msix_message(vector);
                    message.filter(|&(address, _)| address != 0).map(|(_, number)| number)
                }
                Interrupt::Intx(true) => Some(INTERRUPT_LINE),
                _ => None,
            };
            number.into_iter().for_each(|number| self.raise(number));
        }
        if std::mem::take(&mut self.saboteur.wants_unbind) {
            self.raise(INTERRUPT_UNBIND);
        }
        told
    }

    fn raise(&mut self, number: u32) {
        let waiting = &mut self.interrupts;
        if waiting.len() < MAX_INTERRUPTS_WITH_REPEATS || !waiting.contains(&number) {
            waiting.push_back(number);
        }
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

fn new_lab(options: &LabOptions) -> Result<Lab> {
    let mut lab = Lab::new(options).map_err(|error| Error::BadInput(error.to_string()))?;
    lab.give(lab::Input::Divert(CARD));
    lab.record(&[Topic::Reset]);
    Ok(lab)
}

fn nonsense() -> Halt {
    Halt::Dropped(std::io::Error::other("a message makes no sense"))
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
