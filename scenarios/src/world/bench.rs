//! A built lab. It runs on virtual time until something outside needs the wall clock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ib_protocol::Time;
use lab::args::Word;
use lab::driver::{Driver, Host};
use lab::{CardId, Lab, Topic};
use qemu_glue::Transport;
use qemu_glue::guest::PowerSupply;
use runtime::umad::ToolServer;
use runtime::{Capture, FrontEnd, Printer, Recording, RunningLab, Runtime, RuntimeOptions};
use tempfile::TempDir;

use super::journal::Journal;
use super::lock;
use crate::RunOptions;
use crate::stop::{Result, Stop};

/// The longest jump of virtual time between two looks at a wait's condition.
const MAX_JUMP: Duration = Duration::from_millis(10);
/// The time between two looks on the wall clock.
const POLL: Duration = Duration::from_millis(3);

/// The built-in drivers.
#[derive(Default)]
pub(crate) struct Drivers(pub BTreeMap<CardId, Driver>);

impl Drivers {
    pub fn on<'a>(&'a mut self, lab: &'a mut Lab, card: CardId) -> Result<Host<'a>> {
        let missing = || Stop::invalid(format!("{} has no built-in driver", lab.name(card)));
        Ok(self.0.get_mut(&card).ok_or_else(missing)?.on(lab))
    }
}

/// Serves the built-in drivers' interrupts, and takes note of what the lab has to tell.
#[derive(Clone)]
struct Attendant {
    drivers: Arc<Mutex<Drivers>>,
    journal: Arc<Mutex<Journal>>,
}

impl FrontEnd for Attendant {
    fn ready(&mut self, _: u32, _: &mut Lab) {}

    fn interrupted(&mut self, card: CardId, lab: &mut Lab) {
        if let Some(driver) = lock(&self.drivers).0.get_mut(&card) {
            // Under a fault, a driver may fail to answer a MAD. Its sender will notice.
            let _ = driver.on(lab).service();
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        lock(&self.journal).follow(lab);
    }
}

enum Clock {
    Virtual(Box<Lab>),
    Wall(RunningLab),
    Stopped,
}

pub(crate) struct Bench {
    clock: Clock,
    attendant: Attendant,
    capture: Option<Capture>,
    recording: Option<Recording>,
    /// The cards that guests drive.
    guest_cards: Vec<(CardId, Transport)>,
    sockets: Option<TempDir>,
    pub power: PowerSupply,
}

impl Bench {
    pub fn new(
        (mut lab, mut recording): (Lab, Option<Recording>),
        guest_cards: Vec<(CardId, Transport)>,
        options: &RunOptions,
    ) -> Result<Self> {
        let capture = options
            .pcap
            .as_ref()
            .map(|path| Capture::create(path, runtime::CaptureFormat::of(&lab), Duration::ZERO));
        let capture = capture.transpose().map_err(Stop::invalid)?;
        capture.iter().for_each(|capture| capture.tap(&mut lab));
        recording.iter_mut().try_for_each(|it| it.open(Duration::ZERO)).map_err(Stop::invalid)?;
        lab.record(Topic::ALL);
        let journal = Arc::new(Mutex::new(Journal::new(options.event_log.as_deref())?));
        let attendant = Attendant { drivers: Arc::default(), journal };
        let clock = Clock::Virtual(Box::new(lab));
        let power = PowerSupply::default();
        Ok(Self { clock, attendant, capture, recording, guest_cards, sockets: None, power })
    }

    /// The lab's thread waits while this is held.
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.attendant.journal)
    }

    pub fn is_virtual(&self) -> bool {
        self.sockets.is_none()
    }

    /// Runs `work` on the lab, on whichever thread has it.
    pub fn with<R: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Lab, &mut Drivers) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let mut attendant = self.attendant.clone();
        let work = move |lab: &mut Lab| {
            let result = work(lab, &mut lock(&attendant.drivers));
            attendant.after_turn(lab);
            result
        };
        match &mut self.clock {
            Clock::Virtual(lab) => work(lab),
            Clock::Wall(running) => running.handle().call(work).inspect(|_| self.power.settle())?,
            Clock::Stopped => Err(runtime::Error::Stopped.into()),
        }
    }

    /// Lets a little time pass, though not beyond `deadline`, and returns the time.
    pub fn advance(&mut self, deadline: Time) -> Result<Time> {
        let Clock::Virtual(lab) = &mut self.clock else {
            // So that a run that hangs and is killed leaves its files. Errors come back in `finish`.
            let _ = self.journal().flush();
            let _ = self.capture.as_ref().map(Capture::flush);
            let now = self.with(|lab, _| Ok(lab.now()))?;
            std::thread::sleep(POLL.min(deadline - now));
            return self.with(|lab, _| Ok(lab.now()));
        };
        lab.advance(deadline.min(lab.now() + MAX_JUMP));
        for _ in lab.cards() {
            let Some(card) = lab.poll_interrupted_card() else { break };
            self.attendant.interrupted(card, lab);
        }
        self.attendant.after_turn(lab);
        Ok(lab.now())
    }

    /// Moves the lab to the wall clock, if it is not there yet. Returns the folder of its sockets.
    pub fn open_sockets(&mut self) -> Result<PathBuf> {
        if let Some(folder) = &self.sockets {
            return Ok(folder.path().to_owned());
        }
        let folder = runtime::files::private_folder().map_err(Stop::failed)?;
        let Clock::Virtual(lab) = std::mem::replace(&mut self.clock, Clock::Stopped) else {
            return Err(runtime::Error::Stopped.into());
        };
        let place = |&(card, transport): &(CardId, Transport)| {
            (card, transport, socket_of(folder.path(), lab.name(card)))
        };
        let sockets: Vec<_> = self.guest_cards.iter().map(place).collect();
        let options =
            RuntimeOptions { printer: Printer::new(std::io::sink(), false), ..Default::default() };
        let mut runtime = Runtime::new(*lab, options)?;
        qemu_glue::serve_cards(&mut runtime, &sockets)?;
        self.power.attach(&mut runtime)?;
        runtime.add(|watcher, _| ToolServer::bind(watcher, folder.path()))?;
        runtime.add(|_, _| Ok(self.attendant.clone()))?;
        self.clock = Clock::Wall(runtime.spawn()?);
        Ok(self.sockets.insert(folder).path().to_owned())
    }

    /// Stops the lab, and completes its files.
    pub fn finish(&mut self) -> Result<()> {
        let ended = match std::mem::replace(&mut self.clock, Clock::Stopped) {
            Clock::Wall(running) => running.finish().map(drop),
            _ => Ok(()),
        };
        let logged = self.journal().flush();
        let captured = self.capture.as_ref().map_or(Ok(()), Capture::finish);
        let recorded = self.recording.as_mut().map_or(Ok(()), Recording::finish);
        ended.and(captured).and(recorded)?;
        logged
    }
}

pub(crate) fn socket_of(folder: &Path, card: &str) -> PathBuf {
    folder.join(format!("{card}.sock"))
}
