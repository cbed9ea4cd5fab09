//! The cards' sockets, each with at most one client.

use std::path::Path;
use std::time::Duration;

use ib_protocol::{Diagnosis, Time};
use lab::{CardId, Lab};
use runtime::{Error, FrontEnd, Interest, PrivateListener, Watched, Watcher};

use super::channel::Closed;
use super::codes;
use super::session::{Keys, Session};

/// A key is a card's number times this, plus one of the three below.
const KEYS_A_CARD: u32 = 3;
const LISTENER: u32 = 0;
const STREAM: u32 = 1;
const UNMASK: u32 = 2;

/// How long a socket rests after `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// The vfio-user front end of a lab.
pub struct VfioServer {
    watcher: Watcher,
    /// By card.
    sockets: Vec<Option<Socket>>,
    resume_at: Option<Time>,
}

struct Socket {
    card: CardId,
    listener: Watched<PrivateListener>,
    session: Option<Session>,
}

impl VfioServer {
    /// Serves each card at its path.
    pub fn bind<'a>(
        watcher: Watcher,
        cards: impl IntoIterator<Item = (CardId, &'a Path)>,
    ) -> Result<Self, Error> {
        let mut sockets = Vec::new();
        for (card, path) in cards {
            let listener = watcher
                .watch(PrivateListener::bind(path)?, card.0 * KEYS_A_CARD + LISTENER)
                .map_err(Error::EventLoop)?;
            sockets.resize_with(sockets.len().max(card.index() + 1), || None);
            sockets[card.index()] = Some(Socket { card, listener, session: None });
        }
        Ok(Self { watcher, sockets, resume_at: None })
    }
}

impl FrontEnd for VfioServer {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let Some(Some(socket)) = self.sockets.get_mut((key / KEYS_A_CARD) as usize) else { return };
        match (key % KEYS_A_CARD, &mut socket.session) {
            (LISTENER, _) => {
                if let Err(error) = socket.accept(&self.watcher, lab) {
                    let message = format!("cannot take a client: {error}");
                    let diagnosis = Diagnosis::new(codes::CLIENT_TURNED_AWAY, message);
                    lab.diagnose(Some(socket.card), diagnosis);
                    let _ = socket.listener.wait_for(Interest::Paused);
                    self.resume_at = Some(lab.now() + ACCEPT_PAUSE);
                }
            }
            (STREAM, Some(session)) => {
                if let Err(why) = session.serve(lab) {
                    socket.close(why, lab);
                }
            }
            (_, Some(session)) => session.poll_unmask(lab),
            (_, None) => {}
        }
    }

    fn interrupted(&mut self, card: CardId, lab: &mut Lab) {
        if let Some(Some(Socket { session: Some(session), .. })) =
            self.sockets.get_mut(card.index())
        {
            session.forward_interrupts(lab);
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        if self.resume_at.take_if(|resume_at| *resume_at <= lab.now()).is_some() {
            for socket in self.sockets.iter_mut().flatten() {
                let _ = socket.listener.wait_for(Interest::Read);
            }
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.resume_at
    }
}

impl Socket {
    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> std::io::Result<()> {
        let Some(stream) = self.listener.accept()? else { return Ok(()) };
        // A restarted QEMU can be here before we have read to the end of the last one.
        if self.session.as_ref().is_some_and(Session::is_hung_up) {
            self.close(Closed::ByClient, lab);
        }
        if self.session.is_some() {
            let message = "a second client connected, but the card is in use";
            lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
        } else {
            let first_key = self.card.0 * KEYS_A_CARD;
            let keys = Keys { stream: first_key + STREAM, unmask: first_key + UNMASK };
            self.session = Some(Session::new(stream, self.card, watcher, keys, lab)?);
        }
        Ok(())
    }

    fn close(&mut self, why: Closed, lab: &mut Lab) {
        let diagnosis = match why {
            Closed::ByClient => {
                Diagnosis::new(codes::CLIENT_LEFT, "the client has gone, so the card is reset")
            }
            Closed::For(violation) => {
                Diagnosis::new(codes::CLIENT_DROPPED, format!("dropped the client: {violation}"))
            }
        };
        lab.diagnose(Some(self.card), diagnosis);
        if let Some(session) = self.session.take() {
            session.end(lab);
        }
    }
}
