//! A listener in the event loop, which rests while the process is out of descriptors.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use ib_protocol::Time;
use rustix::net::SocketType;

use crate::{Error, Interest, PrivateListener, Watched, Watcher};

/// A client that cannot be accepted keeps the listener ready, so the loop would spin.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Entrance {
    listener: Watched<PrivateListener>,
    pub paused_until: Option<Time>,
}

impl Entrance {
    pub fn bind(kind: SocketType, path: &Path, watcher: &Watcher, key: u32) -> Result<Self, Error> {
        let listener =
            watcher.watch(PrivateListener::bind_as(kind, path)?, key).map_err(Error::EventLoop)?;
        Ok(Self { listener, paused_until: None })
    }

    pub fn accept(&mut self, now: Time) -> Option<UnixStream> {
        self.listener.accept().unwrap_or_else(|_| {
            self.paused_until = Some(now + PAUSE);
            let _ = self.listener.wait_for(Interest::Paused);
            None
        })
    }

    pub fn resume_if_due(&mut self, now: Time) {
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            let _ = self.listener.wait_for(Interest::Read);
        }
    }
}
