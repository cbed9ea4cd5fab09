//! The control socket's front end.

use std::path::Path;

use ib_protocol::Time;
use lab::control::ControlError;
use lab::{Lab, Topic};
use rustix::net::SendFlags;

use super::SOCKET;
use super::connection::{Connection, refusal};
use crate::entrance::Entrance;
use crate::{Error, FrontEnd, Watcher};

const LISTENER: u32 = u32::MAX;
const MOST_CLIENTS: usize = 256;
/// Past this many bytes of replies that nobody takes, the client with the most is cut off.
const MOST_BACKLOG: usize = 256 << 20;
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
}

impl ControlServer {
    /// Listens in `directory`, and has the lab record all events but packets and completions.
    pub fn bind(watcher: Watcher, lab: &mut Lab, directory: &Path) -> Result<Self, Error> {
        let entrance = Entrance::bind(&directory.join(SOCKET), &watcher, LISTENER)?;
        lab.record(USUAL_TOPICS);
        let clients = std::iter::repeat_with(|| None).take(MOST_CLIENTS).collect();
        Ok(Self { watcher, entrance, clients })
    }

    fn accept(&mut self, now: Time) {
        let Some(stream) = self.entrance.accept(now) else { return };
        match self.clients.iter_mut().zip(0..).find(|(client, _)| client.is_none()) {
            Some((free, key)) => *free = self.watcher.watch(stream, key).ok().map(Connection::new),
            None => {
                let error =
                    ControlError::new(format!("the lab has {MOST_CLIENTS} clients already"));
                let _ = rustix::net::send(&stream, &refusal(&error), SendFlags::NOSIGNAL);
            }
        }
    }

    fn limit_backlog(&mut self) {
        let backlog = |client: &Option<Connection>| client.as_ref().map_or(0, Connection::backlog);
        if self.clients.iter().map(backlog).sum::<usize>() > MOST_BACKLOG {
            self.clients.iter_mut().max_by_key(|client| backlog(client)).map(Option::take);
        }
    }
}

impl FrontEnd for ControlServer {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        if key == LISTENER {
            self.accept(lab.now());
        } else if let Some(client) = self.clients.get_mut(key as usize) {
            client.take_if(|client| !client.serve(lab).unwrap_or(false));
            self.limit_backlog();
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        self.entrance.resume_if_due(lab.now());
    }

    fn next_deadline(&self) -> Option<Time> {
        self.entrance.next_deadline()
    }
}
