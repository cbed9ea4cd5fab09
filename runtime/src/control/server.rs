//! The control socket's front end.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ib_protocol::Time;
use lab::control::ControlError;
use lab::{Lab, Topic};
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{SendFlags, SocketType};

use super::connection::{Connection, Extras};
use super::owner::{Answered, WayBack};
use super::{Caller, Owner, SOCKET, refusal};
use crate::entrance::Entrance;
use crate::{Error, FrontEnd, PacketRing, Watched, Watcher};

const LISTENER: u32 = u32::MAX;
const ANSWERS: u32 = u32::MAX - 1;
const MAX_CLIENTS: usize = 256;
/// Past this many bytes of unfinished lines and untaken replies, the client with the most is cut off.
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
    owner: Option<Owner>,
    way_back: Arc<WayBack>,
    answered: mpsc::Receiver<Answered>,
    has_answers: Watched<Arc<OwnedFd>>,
    packets: Option<PacketRing>,
}

impl ControlServer {
    /// Listens in `directory`, and has the lab record all events but packets and completions.
    pub fn bind(watcher: Watcher, lab: &mut Lab, directory: &Path) -> Result<Self, Error> {
        let entrance =
            Entrance::bind(SocketType::STREAM, &directory.join(SOCKET), &watcher, LISTENER)?;
        lab.record(USUAL_TOPICS);
        let clients = std::iter::repeat_with(|| None).take(MAX_CLIENTS).collect();
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, answered) = mpsc::channel();
        Ok(Self {
            has_answers: watcher.watch(Arc::clone(&wake), ANSWERS).map_err(Error::EventLoop)?,
            watcher,
            entrance,
            clients,
            waiting: VecDeque::new(),
            has_served: false,
            rests_until: Instant::now(),
            readers: Vec::new(),
            owner: None,
            way_back: Arc::new(WayBack { answered: sender, wake }),
            answered,
            packets: None,
        })
    }

    /// Passes the requests about guests to `owner`. With none, they are refused.
    pub fn with_owner(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    /// Answers `capture` from `packets`.
    pub fn with_packets(self, packets: Option<PacketRing>) -> Self {
        Self { packets, ..self }
    }

    fn accept(&mut self, now: Time) {
        let Some(stream) = self.entrance.accept(now) else { return };
        let away = Arc::strong_count(&self.way_back) - 1;
        if self.clients.iter().flatten().count() + away < MAX_CLIENTS {
            self.seat(stream, Vec::new(), Vec::new());
        } else {
            let error = ControlError::new(format!("the lab has {MAX_CLIENTS} clients already"));
            let _ = rustix::net::send(&stream, &refusal(&error), SendFlags::NOSIGNAL);
        }
    }

    fn seat(
        &mut self,
        stream: UnixStream,
        input: Vec<u8>,
        output: Vec<u8>,
    ) -> Option<&mut Connection> {
        let (free, key) = self.clients.iter_mut().zip(0..).find(|(client, _)| client.is_none())?;
        Some(free.insert(Connection::new(self.watcher.watch(stream, key).ok()?, input, output)))
    }

    fn take_answers(&mut self, lab: &Lab) {
        let _ = rustix::io::read(&**self.has_answers, &mut [0; 8]);
        while let Ok(Answered { stream, input, reply }) = self.answered.try_recv() {
            if let Some(client) = self.seat(stream, input, reply) {
                let _ = client.watch(lab);
            }
            self.limit_backlog();
        }
    }

    fn pass_to_owner(&mut self, key: usize) -> Option<()> {
        let errand = self.clients[key].as_mut()?.errand.take()?;
        let (stream, input) = self.clients[key].take()?.leave().ok()?;
        self.owner.as_mut()?(
            errand,
            Caller { stream, input, way_back: Arc::clone(&self.way_back) },
        );
        Some(())
    }

    fn serve_next(&mut self, lab: &mut Lab) {
        let started = Instant::now();
        if self.has_served || started < self.rests_until {
            return;
        }
        let Some(key) = self.waiting.pop_front() else { return };
        self.has_served = true;
        let extras = Extras { has_owner: self.owner.is_some(), packets: self.packets.as_ref() };
        self.clients[key].take_if(|client| !client.serve(lab, extras).unwrap_or(false));
        self.pass_to_owner(key);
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
        } else if key == ANSWERS {
            self.take_answers(lab);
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
        let (started, extras) = (Instant::now(), Extras { has_owner: false, packets: None });
        while !self.readers.is_empty() && started.elapsed() < LAST_EVENTS_LIMIT {
            self.readers.retain(|&key| {
                let client = self.clients[key].as_mut();
                client.is_some_and(|client| client.send_last_events(lab, extras).unwrap_or(false))
            });
            std::thread::yield_now();
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.entrance.paused_until
    }
}
