//! What stays of a guest while its machine is stopped and started.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lab::fault::Power;
use runtime::clock::Instant;
use rustix::net::{RecvFlags, recv};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::link::Link;
use super::machine::{Engine, Machine};
use super::{Result, at, qmp};

/// How long a QEMU that has just been started may take to listen.
const QMP_START_LIMIT: Duration = Duration::from_secs(30);
const QMP_RETRY: Duration = Duration::from_millis(10);

/// Makes a machine's command anew, as a confined one can be spawned only once.
pub(super) type Recipe = Box<dyn Fn() -> Result<Command> + Send>;

pub(super) struct Chassis {
    link: Arc<Link>,
    engine: Engine,
    qmp: PathBuf,
    inside: Mutex<Inside>,
}

struct Inside {
    machine: Option<Machine>,
    process_id: u32,
    /// With the guest's ends of the agent's and the console's sockets. iPXE has none.
    recipe: Option<(Recipe, [UnixStream; 2])>,
    is_frozen: bool,
}

impl Chassis {
    /// Starts the machine on `ends`.
    pub fn start(
        link: Arc<Link>,
        engine: Engine,
        qmp: PathBuf,
        (command, recipe): (Command, Option<Recipe>),
        ends: [UnixStream; 2],
    ) -> io::Result<Self> {
        let machine = start_machine(&engine, command, &ends, &link)?;
        let (process_id, recipe) = (machine.0.id(), recipe.map(|recipe| (recipe, ends)));
        let inside = Inside { machine: Some(machine), process_id, recipe, is_frozen: false };
        Ok(Self { link, engine, qmp, inside: Mutex::new(inside) })
    }

    pub fn process_id(&self) -> u32 {
        self.lock().process_id
    }

    pub fn is_frozen(&self) -> bool {
        self.lock().is_frozen
    }

    /// Ends the machine for good.
    pub fn remove(&self) {
        let mut inside = self.lock();
        (inside.machine, inside.recipe) = (None, None);
    }

    /// Makes the machine as `wanted`, where it was last made as `earlier`.
    pub fn follow(&self, earlier: Power, wanted: Power) {
        let inside = &mut *self.lock();
        let Some((recipe, ends)) = &inside.recipe else { return };
        let has_stopped = || {
            let state = self.link.current();
            state.stopped.is_some() || state.console.panicked
        };
        if wanted.is_off
            || wanted.cuts != earlier.cuts
            || (wanted.starts != earlier.starts && has_stopped())
        {
            self.link.note_power_off();
            (inside.machine, inside.is_frozen) = (None, false);
        }
        if !wanted.is_off && inside.machine.is_none() {
            // What the last agent did not read.
            while matches!(recv(&ends[0], &mut [0; 4096], RecvFlags::DONTWAIT), Ok((1.., _))) {}
            self.link.note_power_on();
            let start = |command| {
                start_machine(&self.engine, command, ends, &self.link)
                    .map_err(at(Path::new(self.engine.name())))
            };
            match recipe().and_then(start) {
                Ok(machine) => {
                    (inside.process_id, inside.machine) = (machine.0.id(), Some(machine))
                }
                Err(error) => self.fail(format!("it cannot be powered on: {error}")),
            }
        }
        if let Some(machine) = &inside.machine
            && inside.is_frozen != wanted.is_frozen
        {
            match self.set_frozen(machine, wanted.is_frozen) {
                Ok(()) => inside.is_frozen = wanted.is_frozen,
                Err(error) => self.fail(format!("it cannot be frozen or thawed: {error}")),
            }
        }
    }

    fn set_frozen(&self, machine: &Machine, is_frozen: bool) -> io::Result<()> {
        if self.engine.is_user_mode() {
            self.link.lock().thawed_at = Some(Instant::now());
            let signal = if is_frozen { Signal::STOP } else { Signal::CONT };
            return Ok(kill_process(Pid::from_child(&machine.0), signal)?);
        }
        // Unlike a signal, this stops the guest's clock too.
        let (command, asked) = (if is_frozen { "stop" } else { "cont" }, Instant::now());
        loop {
            match qmp::execute(&self.qmp, command, &json!({})) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::ConnectionRefused
                    ) && self.link.lock().stopped.is_none()
                        && asked.elapsed() < QMP_START_LIMIT =>
                {
                    std::thread::sleep(QMP_RETRY);
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// A guest that is not as the lab wants it would pass tests that it should not.
    fn fail(&self, reason: String) {
        self.link.update(|state| _ = state.stopped.get_or_insert(reason));
    }

    fn lock(&self) -> MutexGuard<'_, Inside> {
        self.inside.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn start_machine(
    engine: &Engine,
    mut command: Command,
    [agent, console]: &[UnixStream; 2],
    link: &Arc<Link>,
) -> io::Result<Machine> {
    tracing::debug!("node{}: {command:?}", link.node);
    command.stdin(OwnedFd::from(agent.try_clone()?)).stdout(OwnedFd::from(console.try_clone()?));
    Machine::start(engine, command, Arc::clone(link))
}
