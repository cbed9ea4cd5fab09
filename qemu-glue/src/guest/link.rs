//! What the host knows of one guest, kept up to date from its agent, its console and its machine.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use runtime::clock::{self, Instant};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use super::command::Sink;
use super::console::Console;
use super::protocol::{CHUNK, Decoder, Message, OUTPUT_WINDOW, Stream};
use super::window::Window;
use super::{GuestError, Result, owners};

/// The most output that is collected from one stream of one command.
const OUTPUT_LIMIT: usize = 256 << 20;
/// Above the window and what a command can leave in its pipes, so no working agent reaches it.
const PACED_LIMIT: usize = 4 << 20;
pub(super) const CONSOLE_TAIL: usize = 25;
/// How often a wait looks at the cancel flag.
const TICK: Duration = Duration::from_millis(50);
/// How long a panicking kernel is given to finish its report.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// A guest can seem stuck to itself after a pause of hcasim that is this long, and says so this soon.
const STALLING_PAUSE: Duration = Duration::from_secs(5);
const AFTER_A_PAUSE: Duration = Duration::from_secs(10);

pub(super) enum Ending {
    Exited(i32),
    Rebooted,
    PoweredOff,
    TimedOut,
    TooMuchOutput,
}

/// A command under way.
pub(super) struct Slot {
    pub collected: [Vec<u8>; 2],
    pub sinks: Option<Arc<Mutex<[Sink; 2]>>>,
    pub input_taken: SyncSender<()>,
    pub ending: Option<Ending>,
    /// Whether collected output counts as taken only once it has been read.
    pub is_paced: bool,
    /// How much has been taken that the agent does not know of.
    pub taken: usize,
}

impl Slot {
    pub fn limit(&self) -> usize {
        if self.is_paced { PACED_LIMIT } else { OUTPUT_LIMIT }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub console: Console,
    /// How often the agent has started, and its name for the latest boot.
    pub boots: u64,
    pub boot: u32,
    pub drivers_loaded: bool,
    /// Why the machine is gone.
    pub stopped: Option<String>,
    pub processes: HashMap<u32, Slot>,
    pub last_id: u32,
    /// Whether the lab has cut the power, and how often it has.
    pub is_off: bool,
    pub cuts: u64,
    /// When a guest whose clock ran on was last thawed.
    pub thawed_at: Option<Instant>,
    /// The agent that was last heard of has lost its power.
    is_agent_gone: bool,
    /// The sockets of its cards.
    pub cards: Vec<PathBuf>,
    panicked_at: Option<Instant>,
}

impl State {
    fn end_commands(&mut self, ending: impl Fn() -> Ending) {
        for slot in self.processes.values_mut() {
            slot.ending.get_or_insert_with(&ending);
        }
    }

    fn forget_panic(&mut self) {
        (self.console.panicked, self.console.halted, self.panicked_at) = (false, false, None);
    }
}

pub(super) struct Link {
    pub node: usize,
    state: Mutex<State>,
    changed: Condvar,
    to_agent: Sender<Vec<u8>>,
    window: Arc<Window>,
    console: UnixStream,
    cancel: Arc<AtomicBool>,
}

impl Link {
    /// Starts the threads that serve the two sockets. They end when the machine closes its side.
    pub fn start(
        node: usize,
        mut agent: UnixStream,
        console: UnixStream,
        window: Window,
        state: State,
        cancel: Arc<AtomicBool>,
    ) -> io::Result<Arc<Self>> {
        console.set_nonblocking(true)?;
        let (to_agent, frames) = mpsc::channel::<Vec<u8>>();
        let (state, changed) = (Mutex::new(state), Condvar::new());
        let window = Arc::new(window);
        let link = Arc::new(Self { node, state, changed, to_agent, window, console, cancel });
        let named = |job| thread::Builder::new().name(format!("node{node} {job}"));

        let (reader, from_agent) = (link.clone(), agent.try_clone()?);
        named("agent").spawn(move || reader.read_agent(from_agent))?;
        // On its own thread, because a hung guest stops reading.
        let window = link.window.clone();
        named("requests")
            .spawn(move || frames.iter().try_for_each(|f| window.write(&mut agent, &f)))?;
        let watcher = link.clone();
        named("console").spawn(move || watcher.watch_console())?;
        Ok(link)
    }

    pub fn send(&self, message: &Message) {
        // If the machine has gone, whoever waits for the answer is told so.
        let _ = self.to_agent.send(message.encode());
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, with all that the guest has written to its console so far.
    pub fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        self.drain_console(&mut state);
        state
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Comes before the machine is killed, so that nobody takes its end for a failure.
    pub fn note_power_off(&self) {
        self.update(|state| {
            (state.is_off, state.is_agent_gone, state.drivers_loaded) = (true, true, false);
            state.cuts += 1;
            state.end_commands(|| Ending::PoweredOff);
        });
    }

    pub fn note_power_on(&self) {
        self.update(|state| {
            self.drain_console(state);
            state.console.feed(b"\nhcasim: the power is back\n");
            state.forget_panic();
            (state.is_off, state.stopped) = (false, None);
        });
    }

    /// Lets the agent send more of a command's output. It is told in large steps.
    pub fn note_taken(&self, id: u32, slot: &mut Slot, count: usize) {
        slot.taken += count;
        if slot.taken >= OUTPUT_WINDOW / 4 {
            let count = std::mem::take(&mut slot.taken).try_into().unwrap_or(u32::MAX);
            self.send(&Message::OutputTaken { id, count });
        }
    }

    /// Waits until `check` gives something, or the guest is down, or `deadline` has passed.
    pub fn wait<T>(
        &self,
        awaited: &str,
        deadline: Option<Instant>,
        mut check: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut state = self.lock();
        loop {
            if let Some(value) = check(&mut state) {
                return Ok(value);
            }
            self.check_alive(&mut state)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(self.timeout(&state, awaited.to_owned()));
            }
            state = self.changed.wait_timeout(state, TICK).unwrap_or_else(|e| e.into_inner()).0;
        }
    }

    pub fn check_alive(&self, state: &mut State) -> Result<()> {
        if self.cancel.load(Ordering::Relaxed) {
            return Err(GuestError::Cancelled);
        }
        self.check_running(state)
    }

    pub fn check_running(&self, state: &mut State) -> Result<()> {
        self.drain_console(state);
        if state.is_off {
            return Err(GuestError::PoweredOff { node: self.node });
        }
        if state.console.panicked {
            let since = state.panicked_at.get_or_insert_with(Instant::now).elapsed();
            if state.console.halted || state.stopped.is_some() || since > LAST_WORDS {
                // An oops comes as a report of its own, just before the panic that it causes.
                let last = state.console.reports.iter().rev().take(2).rev();
                let mut console: Vec<String> = Vec::new();
                for report in last {
                    let fresh = |line: &&String| !console.contains(line);
                    console.extend(report.lines.iter().filter(fresh).cloned().collect::<Vec<_>>());
                }
                let reason = "the kernel panicked".to_owned();
                return Err(GuestError::Failed { node: self.node, reason, console });
            }
        }
        state.stopped.clone().map_or(Ok(()), |reason| Err(self.failure(state, reason)))
    }

    pub fn failure(&self, state: &State, reason: String) -> GuestError {
        GuestError::Failed { node: self.node, reason, console: state.console.tail(CONSOLE_TAIL) }
    }

    pub fn timeout(&self, state: &State, awaited: String) -> GuestError {
        GuestError::TimedOut { node: self.node, awaited, console: state.console.tail(CONSOLE_TAIL) }
    }

    /// Reads what has arrived, up to a bound. Returns whether more can come.
    fn drain_console(&self, state: &mut State) -> bool {
        let _span = tracing::debug_span!("console", node = self.node).entered();
        let mut buffer = [0; 4096];
        for _ in 0..256 {
            match (&self.console).read(&mut buffer) {
                Ok(0) => return false,
                Ok(length) => {
                    state.console.excuses_stalls = clock::pause_within(AFTER_A_PAUSE)
                        >= STALLING_PAUSE
                        || state.thawed_at.is_some_and(|at| at.elapsed() < AFTER_A_PAUSE);
                    state.console.feed(&buffer[..length]);
                }
                Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
            }
        }
        true
    }

    fn watch_console(&self) {
        while self.drain_console(&mut self.lock()) {
            // The serial port writes a byte at a time; waking for each would slow the guest.
            thread::sleep(Duration::from_millis(1));
            let _ = poll(&mut [PollFd::new(&self.console, PollFlags::IN)], None);
        }
    }

    fn read_agent(&self, mut agent: UnixStream) {
        let (mut decoder, mut buffer) = (Decoder::default(), vec![0; 2 * CHUNK]);
        while let Ok(length @ 1..) = agent.read(&mut buffer) {
            for message in decoder.feed(&buffer[..length]) {
                self.handle(message);
            }
        }
        self.window.close();
    }

    fn handle(&self, message: Message) {
        match message {
            Message::Booted { boot } => self.update(|state| {
                self.window.note_read(usize::MAX);
                self.drain_console(state);
                (state.boot, state.drivers_loaded) = (boot, false);
                state.boots += 1;
                state.end_commands(|| Ending::Rebooted);
                state.forget_panic();
                (state.is_agent_gone, state.console.is_in_ipxe) = (state.is_off, false);
            }),
            Message::Received { count } => self.window.note_read(count as usize),
            Message::Ready => self.update(|state| state.drivers_loaded = !state.is_agent_gone),
            Message::Exited { id, wait_status } => self.update(|state| {
                if let Some(slot) = state.processes.get_mut(&id) {
                    slot.ending.get_or_insert(Ending::Exited(wait_status));
                }
            }),
            Message::InputTaken { id } => {
                if let Some(slot) = self.lock().processes.get(&id) {
                    let _ = slot.input_taken.try_send(());
                }
            }
            Message::Output { id, stream, data } => self.deliver(id, stream, &data),
            Message::TellsOwners => owners::expect(&self.cards()),
            Message::Owner { guid, qpn, owner } => owners::tell(&self.cards(), (guid, qpn), owner),
            _ => {}
        }
    }

    fn cards(&self) -> Vec<PathBuf> {
        self.lock().cards.clone()
    }

    fn deliver(&self, id: u32, stream: Stream, data: &[u8]) {
        let mut state = self.lock();
        let Some(slot) = state.processes.get_mut(&id) else { return };
        match slot.is_paced {
            true => self.changed.notify_all(),
            false => self.note_taken(id, slot, data.len()),
        }
        let Some(sinks) = slot.sinks.clone() else {
            if slot.collected[stream as usize].len() + data.len() <= slot.limit() {
                slot.collected[stream as usize].extend(data);
            } else {
                slot.ending.get_or_insert(Ending::TooMuchOutput);
            }
            return;
        };
        // A writer may block, and time-outs must go on working meanwhile.
        drop(state);
        let sink = &mut sinks.lock().unwrap_or_else(PoisonError::into_inner)[stream as usize];
        if sink.write_all(data).and_then(|()| sink.flush()).is_err() {
            self.send(&Message::Signal { id, signal: Signal::PIPE.as_raw() });
        }
    }
}
