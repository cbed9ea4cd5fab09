//! The control socket's front end.

use std::path::Path;
use std::time::Duration;

use ib_protocol::Time;
use lab::control::ControlError;
use lab::{Lab, Topic};
use rustix::net::SendFlags;

use super::SOCKET;
use super::connection::{Connection, refusal};
use crate::{Error, FrontEnd, Interest, PrivateListener, Watched, Watcher};

const LISTENER: u32 = u32::MAX;
const MOST_CLIENTS: usize = 256;
/// Past this many bytes of replies that nobody takes, the client with the most is cut off.
const MOST_BACKLOG: usize = 256 << 20;
/// The wait after the process has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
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
    listener: Watched<PrivateListener>,
    paused_until: Option<Time>,
    /// By key.
    clients: Vec<Option<Connection>>,
}

impl ControlServer {
    /// Listens in `directory`, and has the lab record all events but packets and completions.
    pub fn bind(watcher: Watcher, lab: &mut Lab, directory: &Path) -> Result<Self, Error> {
        let listener = PrivateListener::bind(&directory.join(SOCKET))?;
        let listener = watcher.watch(listener, LISTENER).map_err(Error::EventLoop)?;
        lab.record(USUAL_TOPICS);
        let clients = std::iter::repeat_with(|| None).take(MOST_CLIENTS).collect();
        Ok(Self { watcher, listener, paused_until: None, clients })
    }

    fn accept(&mut self, now: Time) {
        let stream = match self.listener.accept() {
            Ok(Some(stream)) => stream,
            Ok(None) => return,
            Err(_) => {
                self.paused_until = Some(now + ACCEPT_PAUSE);
                return drop(self.listener.wait_for(Interest::Paused));
            }
        };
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
        if self.paused_until.take_if(|until| *until <= lab.now()).is_some() {
            let _ = self.listener.wait_for(Interest::Read);
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.paused_until
    }
}
