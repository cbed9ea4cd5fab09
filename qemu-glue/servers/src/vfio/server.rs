//! Takes each card's client, and passes its events to its session.

use std::io;
use std::path::Path;
use std::time::Duration;

use ib_protocol::Time;
use lab_core::{CardId, Lab};
use runtime::{Error, FrontEnd, Watcher};

use super::channel::{Closed, hang_up};
use super::session::{STREAM, Session};
use crate::sockets::{LISTENER, Socket, Sockets, split_key};

/// How long a socket rests after `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// The vfio-user front end of a lab.
pub struct VfioServer {
    watcher: Watcher,
    sockets: Sockets<Session>,
}

impl VfioServer {
    /// Serves each card at its path.
    pub fn bind<'a>(
        watcher: Watcher,
        cards: impl IntoIterator<Item = (CardId, &'a Path)>,
    ) -> Result<Self, Error> {
        Ok(Self { sockets: Sockets::bind(&watcher, cards)?, watcher })
    }
}

impl FrontEnd for VfioServer {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let (card, source) = split_key(key);
        let Some(socket) = self.sockets.of(card) else { return };
        match (source, &mut socket.session) {
            (LISTENER, _) => {
                if let Err(error) = socket.accept(&self.watcher, lab) {
                    socket.diagnose_failed_accept(&error, lab);
                    self.sockets.pause(card, lab.now() + ACCEPT_PAUSE);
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
        if let Some(Socket { session: Some(session), .. }) = self.sockets.of(card) {
            session.forward_interrupts(lab);
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        self.sockets.resume_if_due(lab);
    }

    fn next_deadline(&self) -> Option<Time> {
        self.sockets.resume_at
    }
}

impl Socket<Session> {
    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> io::Result<()> {
        let Some(stream) = self.listener.accept()? else { return Ok(()) };
        // A restarted QEMU can be here before we have read to the end of the last one.
        if self.session.as_ref().is_some_and(Session::is_hung_up) {
            self.close(Closed::ByClient, lab);
        }
        if self.session.is_some() {
            self.diagnose_second_client(lab);
            hang_up(&stream, Vec::new(), Vec::new());
        } else {
            self.session = Some(Session::new(stream, self.card, watcher, lab)?);
        }
        Ok(())
    }

    fn close(&mut self, why: Closed, lab: &mut Lab) {
        self.diagnose_ending(why, lab);
        if let Some(session) = self.session.take() {
            session.end(lab);
        }
    }
}
