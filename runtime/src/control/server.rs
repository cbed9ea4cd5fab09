//! The control socket's front end.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use ib_protocol::Time;
use lab::control::ControlError;
use lab::{Lab, Topic};
use rustix::net::{SendFlags, SocketType};

use super::SOCKET;
use super::connection::{Connection, refusal};
use crate::entrance::Entrance;
use crate::{Error, FrontEnd, Watcher};

const LISTENER: u32 = u32::MAX;
const MAX_CLIENTS: usize = 256;
/// Past this many bytes of replies that nobody takes, the client with the most is cut off.
const MAX_BACKLOG: usize = 256 << 20;
/// After a command that takes longer, the lab gets as long for itself.
const SLOW_COMMAND: Duration = Duration::from_millis(20);
/// How long a lab that has stopped goes on sending events to those who follow them.
const LAST_EVENTS_LIMIT: Duration = Duration::from_secs(2);
/// The kinds of event that cost the data path nothing.
const USUAL_TOPICS: &[Topic] = &[
    Topic::Command,
    Topic::Reset,
    Topic::Trap,
    Topic::AsyncEvent,
    Topic::Link,
    Topic::Fault,
    Topic::Diagnosis,
];

/// Serves [`lab::control::Command`]s on a socket that only the user can use.
pub struct ControlServer {
    watcher: Watcher,
    entrance: Entrance,
    /// By key.
    clients: Vec<Option<Connection>>,
    /// The keys of those that are ready. One is served in each turn of the lab.
    waiting: VecDeque<usize>,
    has_served: bool,
    rests_until: Instant,
    /// The keys of those that are being sent events.
    readers: Vec<usize>,
}

impl ControlServer {
    /// Listens in `directory`, and has the lab record all events but packets and completions.
    pub fn bind(watcher: Watcher, lab: &mut Lab, directory: &Path) -> Result<Self, Error> {
        let entrance =
            Entrance::bind(SocketType::STREAM, &directory.join(SOCKET), &watcher, LISTENER)?;
        lab.record(USUAL_TOPICS);
        let clients = std::iter::repeat_with(|| None).take(MAX_CLIENTS).collect();
        Ok(Self {
            watcher,
            entrance,
            clients,
            waiting: VecDeque::new(),
            has_served: false,
            rests_until: Instant::now(),
            readers: Vec::new(),
        })
    }

    fn accept(&mut self, now: Time) {
        let Some(stream) = self.entrance.accept(now) else { return };
        match self.clients.iter_mut().zip(0..).find(|(client, _)| client.is_none()) {
            Some((free, key)) => *free = self.watcher.watch(stream, key).ok().map(Connection::new),
            None => {
                let error = ControlError::new(format!("the lab has {MAX_CLIENTS} clients already"));
                let _ = rustix::net::send(&stream, &refusal(&error), SendFlags::NOSIGNAL);
            }
        }
    }

    fn serve_next(&mut self, lab: &mut Lab) {
        let started = Instant::now();
        if self.has_served || started < self.rests_until {
            return;
        }
        let Some(key) = self.waiting.pop_front() else { return };
        self.has_served = true;
        self.clients[key].take_if(|client| !client.serve(lab).unwrap_or(false));
        self.limit_backlog();
        let place = |key: usize| self.clients[key].as_ref()?.place_in_events();
        self.readers = (0..MAX_CLIENTS).filter(|&key| place(key).is_some()).collect();
        lab.hold_events_after(self.readers.iter().filter_map(|&key| place(key)).min());
        let taken = started.elapsed();
        if taken > SLOW_COMMAND {
            self.rests_until = started + 2 * taken;
        }
    }

    fn limit_backlog(&mut self) {
        let backlog = |client: &Option<Connection>| client.as_ref().map_or(0, Connection::backlog);
        if self.clients.iter().map(backlog).sum::<usize>() > MAX_BACKLOG {
            self.clients.iter_mut().max_by_key(|client| backlog(client)).map(Option::take);
        }
    }
}

impl FrontEnd for ControlServer {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        if key == LISTENER {
            self.accept(lab.now());
        } else {
            if !self.waiting.contains(&(key as usize)) {
                self.waiting.push_back(key as usize);
            }
            self.serve_next(lab);
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        self.entrance.resume_if_due(lab.now());
        self.has_served = false;
        for &key in &self.readers {
            self.clients[key].take_if(|client| client.watch(lab).is_err());
        }
    }

    fn stopping(&mut self, lab: &mut Lab) {
        let started = Instant::now();
        while !self.readers.is_empty() && started.elapsed() < LAST_EVENTS_LIMIT {
            self.readers.retain(|&key| {
                let client = self.clients[key].as_mut();
                client.is_some_and(|client| client.send_last_events(lab).unwrap_or(false))
            });
            std::thread::yield_now();
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.entrance.paused_until
    }
}
