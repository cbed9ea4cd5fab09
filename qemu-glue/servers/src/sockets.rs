//! What both front ends have: a socket for each card, with at most one client.

use std::fmt::Display;
use std::io;
use std::path::Path;

use ib_protocol::{Diagnosis, Time};
use lab_core::{CardId, Lab};
use runtime::{Error, Interest, PrivateListener, Watched, Watcher};

use crate::codes;

/// The last of a card's sources of events. Those below it are the front end's to number.
pub const LISTENER: u32 = 3;
const KEYS_A_CARD: u32 = LISTENER + 1;

/// The key under which one of a card's sources is watched.
pub fn key(card: CardId, source: u32) -> u32 {
    card.0 * KEYS_A_CARD + source
}

pub fn split_key(key: u32) -> (CardId, u32) {
    (CardId(key / KEYS_A_CARD), key % KEYS_A_CARD)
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
    pub fn diagnose_failed_accept(&self, error: &io::Error, lab: &mut Lab) {
        let message = format!("cannot take a client: {error}");
        lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
    }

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

pub struct Sockets<S> {
    by_card: Vec<Option<Socket<S>>>,
    /// When the listeners that are paused take clients again.
    pub resume_at: Option<Time>,
}

impl<S> Sockets<S> {
    pub fn bind<'a>(
        watcher: &Watcher,
        cards: impl IntoIterator<Item = (CardId, &'a Path)>,
    ) -> Result<Self, Error> {
        let mut by_card = Vec::new();
        for (card, path) in cards {
            let listener = watcher
                .watch(PrivateListener::bind(path)?, key(card, LISTENER))
                .map_err(Error::EventLoop)?;
            by_card.resize_with(by_card.len().max(card.index() + 1), || None);
            by_card[card.index()] = Some(Socket { card, listener, session: None });
        }
        Ok(Self { by_card, resume_at: None })
    }

    pub fn of(&mut self, card: CardId) -> Option<&mut Socket<S>> {
        self.by_card.get_mut(card.index())?.as_mut()
    }

    pub fn pause(&mut self, card: CardId, until: Time) {
        if let Some(socket) = self.of(card) {
            let _ = socket.listener.wait_for(Interest::Paused);
            self.resume_at = Some(until);
        }
    }

    pub fn resume_if_due(&mut self, lab: &Lab) {
        if self.resume_at.take_if(|resume_at| *resume_at <= lab.now()).is_some() {
            for socket in self.by_card.iter_mut().flatten() {
                let _ = socket.listener.wait_for(Interest::Read);
            }
        }
    }
}
