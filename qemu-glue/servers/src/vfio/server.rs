//! Takes each card's client, and passes its events to its session.

use std::io;
use std::time::Duration;

use lab_core::Lab;
use runtime::Watcher;

use super::channel::{Closed, hang_up};
use super::session::{STREAM, Session};
use crate::sockets::{Protocol, Server, Socket};

/// The vfio-user front end of a lab.
pub type VfioServer = Server<Session>;

impl Protocol for Socket<Session> {
    const PAUSE: Duration = Duration::from_secs(1);

    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> io::Result<bool> {
        let Some(stream) = self.listener.accept()? else { return Ok(false) };
        // A restarted QEMU can be here before we have read to the end of the last one.
        if self.session.as_ref().is_some_and(|session| session.channel.is_hung_up()) {
            self.close(Closed::ByClient, lab);
        }
        if self.session.is_some() {
            self.diagnose_second_client(lab);
            hang_up(&stream, Vec::new(), Vec::new());
        } else {
            self.session = Some(Session::new(stream, self.card, watcher, lab)?);
        }
        Ok(false)
    }

    fn ready(&mut self, source: u32, _: &Watcher, lab: &mut Lab) {
        let Some(session) = &mut self.session else { return };
        if source != STREAM {
            session.device.forward_interrupts(lab);
            session.device.interrupts.poll_unmask();
        } else if let Err(why) = session.serve(lab) {
            self.close(why, lab);
        }
    }

    fn interrupted(&mut self, lab: &mut Lab) {
        if let Some(session) = &mut self.session {
            session.device.forward_interrupts(lab);
        }
    }
}

impl Socket<Session> {
    fn close(&mut self, why: Closed, lab: &mut Lab) {
        self.diagnose_ending(why, lab);
        if let Some(session) = self.session.take() {
            session.end(lab);
        }
    }
}
