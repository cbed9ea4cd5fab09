//! Answers what clients of the control socket ask about guests, each on a thread of its own.

mod command;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use lab::control::ControlError;
use lab::{CardId, GuestId, Input};
use runtime::control::{Caller, Conclusion, Errand, Owner, line};
use runtime::{Runtime, Strictness, Summary};
use serde_json::{Value, json};

use crate::guest::{Guest, GuestState, PowerSupply};

type Outcome<T = Value> = Result<T, ControlError>;

/// The owner of a lab's guests, as its control socket sees it. Clones are the same one.
#[derive(Clone)]
pub struct GuestServer(Arc<Shared>);

struct Shared {
    count: u32,
    strictness: Strictness,
    /// The guests' own flag, which ends every wait for them.
    cancel: Arc<AtomicBool>,
    power: PowerSupply,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stage: Stage,
    guests: Arc<Vec<Guest>>,
    /// How many of each guest's ports a subnet manager will bring up.
    ports: Vec<usize>,
    threads: Vec<JoinHandle<()>>,
    /// Those who have asked for the lab's end.
    enders: Vec<Caller>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Empty,
    Booting,
    Open,
    Closed,
}

impl GuestServer {
    /// For a lab whose first `count` hosts are Linux guests. The request `down` sets `cancel`.
    pub fn new(count: usize, strictness: Strictness, cancel: Arc<AtomicBool>) -> Self {
        let (count, (power, state, changed)) = (count.try_into().unwrap_or(0), Default::default());
        Self(Arc::new(Shared { count, strictness, cancel, power, state, changed }))
    }

    /// Tells a lab of its guests, and gives what its control socket needs. Every `cards_a_host`
    /// cards in a row belong to one host.
    pub fn attach(
        &self,
        runtime: &mut Runtime,
        cards_a_host: usize,
    ) -> Result<Owner, runtime::Error> {
        let cards: Vec<CardId> = runtime.lab().cards().collect();
        for (cards, guest) in cards.chunks(cards_a_host.max(1)).zip(0..self.0.count) {
            cards.iter().for_each(|&card| runtime.lab().give(Input::InGuest(card, GuestId(guest))));
        }
        self.0.power.attach(runtime)?;
        let server = self.clone();
        Ok(Box::new(move |errand, caller| server.take(errand, caller)))
    }

    /// Takes the guests, which have been started, and how many ports of each will come up.
    pub fn adopt(&self, guests: &Arc<Vec<Guest>>, ports: &[usize]) {
        guests.iter().for_each(|guest| self.0.power.plug_in(guest));
        let mut state = self.lock();
        (state.guests, state.ports) = (Arc::clone(guests), ports.to_vec());
        self.reach(&mut state, Stage::Booting);
    }

    /// Lets commands start. They have waited until now, for the lab to be ready.
    pub fn open(&self) {
        self.reach(&mut self.lock(), Stage::Open);
    }

    /// Ends the clients' commands, and lets go of the guests.
    pub fn close(&self) {
        self.0.cancel.store(true, Ordering::Relaxed);
        let mut state = self.lock();
        self.reach(&mut state, Stage::Closed);
        state.guests = Arc::default();
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        threads.into_iter().for_each(|thread| _ = thread.join());
    }

    /// Answers those who have asked for the lab's end.
    pub fn conclude(&self, conclusion: &Conclusion) {
        let answer = line(&json!({ "ok": conclusion }));
        for caller in std::mem::take(&mut self.lock().enders) {
            let _ = caller.keep().and_then(|mut stream| {
                stream.set_write_timeout(Some(command::LAST_WORDS))?;
                stream.write_all(&answer)
            });
        }
    }

    /// It runs on the lab's thread.
    fn take(&self, errand: Errand, caller: Caller) {
        let mut state = self.lock();
        if let Errand::Down = errand {
            self.0.cancel.store(true, Ordering::Relaxed);
            state.enders.push(caller);
        } else if state.stage == Stage::Closed {
            caller.answer(Err(ending()));
        } else {
            state.threads.retain(|thread| !thread.is_finished());
            let server = self.clone();
            let thread = thread::Builder::new().name("client".into());
            state.threads.extend(thread.spawn(move || server.serve(errand, caller)));
        }
    }

    fn serve(&self, errand: Errand, caller: Caller) {
        let is_command = matches!(errand, Errand::Run { .. });
        let guests = match self.guests_at(if is_command { Stage::Open } else { Stage::Booting }) {
            Ok(guests) => guests,
            Err(error) => return caller.answer(Err(error)),
        };
        // So that a request sees what the commands before it have done to the power.
        self.0.power.settle();
        let find = |id| guests.iter().find(|guest| guest.id() == id).ok_or_else(ending);
        let outcome = match errand {
            Errand::Run { guest, run, timeout } => match find(guest) {
                Ok(guest) => return command::serve(guest, &run, timeout, caller, &self.0.cancel),
                Err(error) => Err(error),
            },
            Errand::Console { guest, since, count } => {
                find(guest).map(|it| console(it, since, count))
            }
            Errand::Problems(summary) => Ok(self.problems(&guests, &summary)),
            Errand::Guests => {
                let ports = self.lock().ports.clone();
                Ok(guests.iter().zip(ports).map(guest_row).collect())
            }
            Errand::Down => Err(ending()),
        };
        caller.answer(outcome);
    }

    fn problems(&self, guests: &[Guest], summary: &Summary) -> Value {
        let row = |guest: Option<&Guest>,
                   kind: &str,
                   number: Option<u64>,
                   title: &str,
                   text: &str| {
            let node = guest.map(name);
            json!({ "node": node, "kind": kind, "number": number, "title": title, "text": text })
        };
        let mut rows = Vec::new();
        for guest in guests {
            for report in guest.kernel_reports() {
                let text = format!("{}'s kernel reported: {report}", name(guest));
                rows.push(row(
                    Some(guest),
                    "kernel-report",
                    Some(report.number),
                    &report.title,
                    &text,
                ));
            }
            if let GuestState::Failed(error) = guest.state() {
                let text = error.to_string();
                let title = text.lines().next().unwrap_or_default();
                rows.push(row(Some(guest), "guest-failed", None, title, &text));
            }
        }
        // The count makes a repeat news, so that it fails each command that causes it.
        let mut by_code = BTreeMap::new();
        for logged in &summary.diagnoses {
            let (count, latest) = by_code.entry(logged.diagnosis.code.name).or_insert((0, logged));
            (*count, *latest) = (*count + logged.count, logged);
        }
        for (count, logged) in by_code.into_values() {
            let objection = self.0.strictness.objection(logged);
            rows.extend(objection.map(|text| row(None, "diagnosis", Some(count), &text, &text)));
        }
        rows.into()
    }

    fn guests_at(&self, stage: Stage) -> Outcome<Arc<Vec<Guest>>> {
        let state = self.0.changed.wait_while(self.lock(), |state| state.stage < stage);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        (state.stage != Stage::Closed).then(|| Arc::clone(&state.guests)).ok_or_else(ending)
    }

    fn reach(&self, state: &mut State, stage: Stage) {
        state.stage = state.stage.max(stage);
        self.0.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ending() -> ControlError {
    ControlError::new("the lab is ending")
}

fn name(guest: &Guest) -> String {
    format!("node{}", guest.node())
}

fn guest_row((guest, ports): (&Guest, usize)) -> Value {
    let state = match guest.state() {
        GuestState::Booting => "booting",
        GuestState::Ready => "ready",
        GuestState::Frozen => "frozen",
        GuestState::Off => "off",
        GuestState::Failed(_) => "failed",
    };
    json!({ "node": name(guest), "state": state, "ports": ports })
}

fn console(guest: &Guest, since: Option<u64>, count: u16) -> Value {
    let seen = since.map_or(0, |line| line.try_into().unwrap_or(usize::MAX));
    let ((lines, total), count) = (guest.kernel_log_since(seen), usize::from(count));
    let skipped = if since.is_some() { 0 } else { lines.len().saturating_sub(count) };
    let numbered = lines.iter().zip(total + 1 - lines.len()..).skip(skipped).take(count);
    numbered.map(|(it, line)| json!({ "line": line, "level": it.level, "text": it.text })).collect()
}
