//! What both front ends have: a socket for each card, with at most one client.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

use ib_protocol::{Diagnosis, Time};
use lab_core::{CardId, Lab};
use runtime::{Error, FrontEnd, Interest, PrivateListener, Watched, Watcher};

use crate::codes;

/// The last of a card's sources of events. Those below it are the front end's to number.
const LISTENER: u32 = 3;
const KEYS_A_CARD: u32 = LISTENER + 1;

/// The key under which one of a card's sources is watched.
pub fn key(card: CardId, source: u32) -> u32 {
    card.0 * KEYS_A_CARD + source
}

/// How a connection ends. `V` is a protocol's list of violations.
#[derive(Debug)]
pub enum Ending<V> {
    ByClient,
    For(V),
}

pub struct Socket<S> {
    pub card: CardId,
    pub listener: Watched<PrivateListener>,
    pub session: Option<S>,
}

impl<S> Socket<S> {
    pub fn diagnose_second_client(&self, lab: &mut Lab) {
        let message = "a second client connected, but the card is in use";
        lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
    }

    pub fn diagnose_ending(&self, ending: Ending<impl Display>, lab: &mut Lab) {
        let diagnosis = match ending {
            Ending::ByClient => {
                Diagnosis::new(codes::CLIENT_LEFT, "the client has gone, so the card is reset")
            }
            Ending::For(violation) => {
                Diagnosis::new(codes::CLIENT_DROPPED, format!("dropped the client: {violation}"))
            }
        };
        lab.diagnose(Some(self.card), diagnosis);
    }
}

/// The part of a socket's work that depends on its protocol.
pub trait Protocol {
    /// How long the listener rests, as after `accept` has failed for lack of descriptors.
    const PAUSE: Duration;

    /// Takes or refuses the client that waits. Returns whether it must wait for a pause first.
    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> io::Result<bool>;

    fn ready(&mut self, source: u32, watcher: &Watcher, lab: &mut Lab);

    fn interrupted(&mut self, lab: &mut Lab);
}

pub struct Server<S> {
    watcher: Watcher,
    by_card: Vec<Option<Socket<S>>>,
    /// When the listeners that are paused take clients again.
    resume_at: Option<Time>,
}

impl<S> Server<S> {
    /// Serves each card at its path.
    pub fn bind<'a>(
        watcher: Watcher,
        cards: impl IntoIterator<Item = (CardId, &'a Path)>,
    ) -> Result<Self, Error> {
        let mut by_card = Vec::new();
        for (card, path) in cards {
            let listener = watcher.watch(PrivateListener::bind(path)?, key(card, LISTENER));
            let listener = listener.map_err(Error::EventLoop)?;
            by_card.resize_with(by_card.len().max(card.index() + 1), || None);
            by_card[card.index()] = Some(Socket { card, listener, session: None });
        }
        Ok(Self { watcher, by_card, resume_at: None })
    }
}

impl<S: Send> FrontEnd for Server<S>
where
    Socket<S>: Protocol,
{
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let (card, source) = (CardId(key / KEYS_A_CARD), key % KEYS_A_CARD);
        let Some(Some(socket)) = self.by_card.get_mut(card.index()) else { return };
        if source != LISTENER {
            return socket.ready(source, &self.watcher, lab);
        }
        let must_pause = socket.accept(&self.watcher, lab).unwrap_or_else(|error| {
            let message = format!("cannot take a client: {error}");
            lab.diagnose(Some(card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
            true
        });
        if must_pause {
            let _ = socket.listener.wait_for(Interest::Paused);
            self.resume_at = Some(lab.now() + Socket::<S>::PAUSE);
        }
    }

    fn interrupted(&mut self, card: CardId, lab: &mut Lab) {
        if let Some(Some(socket)) = self.by_card.get_mut(card.index()) {
            socket.interrupted(lab);
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        if self.resume_at.take_if(|resume_at| *resume_at <= lab.now()).is_some() {
            for socket in self.by_card.iter_mut().flatten() {
                let _ = socket.listener.wait_for(Interest::Read);
            }
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.resume_at
    }
}
