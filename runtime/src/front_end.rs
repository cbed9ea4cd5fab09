//! What connects a lab to the outside, and how it waits for its descriptors.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use ib_protocol::Time;
use lab::{CardId, Lab};
use rustix::event::epoll::{self, EventData, EventFlags};

/// A source of events for a lab. It runs on the lab's thread, so it must never block.
pub trait FrontEnd: Send {
    /// The descriptor watched under `key` may be ready. Do a bounded piece of work: the call comes
    /// again for as long as the descriptor stays ready.
    fn ready(&mut self, key: u32, lab: &mut Lab);

    /// `card`, which may be another front end's, has interrupts for [`Lab::poll_interrupt`].
    fn interrupted(&mut self, _card: CardId, _lab: &mut Lab) {}

    /// The lab has had a turn, or [`Self::next_deadline`] has come.
    fn after_turn(&mut self, _lab: &mut Lab) {}

    /// All front ends have had [`Self::after_turn`]. While one [holds the lab
    /// up](Self::holds_up_until), none should bring it more packets.
    fn before_wait(&mut self, _lab: &mut Lab, _is_held: bool) {}

    /// The lab has had its last turn.
    fn stopping(&mut self, _lab: &mut Lab) {}

    /// When [`Self::after_turn`] must be called even if nothing happens.
    fn next_deadline(&self) -> Option<Time> {
        None
    }

    /// Until when the cards should send nothing, because it has no room for what they send.
    fn holds_up_until(&self) -> Option<Time> {
        None
    }
}

/// What to wait for on a descriptor. A hang-up or an error always counts as ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Input.
    Read,
    /// Room for output.
    Write,
    /// Input, or room for output.
    Both,
    /// Neither, for now.
    Paused,
}

impl Interest {
    fn flags(self) -> EventFlags {
        match self {
            Self::Read => EventFlags::IN,
            Self::Write => EventFlags::OUT,
            Self::Both => EventFlags::IN | EventFlags::OUT,
            Self::Paused => EventFlags::empty(),
        }
    }
}

/// One front end's access to the event loop.
#[derive(Clone, Debug)]
pub struct Watcher {
    pub(crate) epoll: Arc<OwnedFd>,
    pub(crate) owner: u32,
}

impl Watcher {
    /// Has [`FrontEnd::ready`] called with `key` whenever `source` has input.
    pub fn watch<S: AsFd>(&self, source: S, key: u32) -> io::Result<Watched<S>> {
        let token = u64::from(self.owner) << 32 | u64::from(key);
        let interest = Interest::Read;
        epoll::add(&*self.epoll, &source, EventData::new_u64(token), interest.flags())?;
        Ok(Watched { source, epoll: Arc::clone(&self.epoll), token, interest })
    }

    /// The owner and key of an event.
    #[allow(clippy::cast_possible_truncation, reason = "the token is two halves")]
    pub(crate) fn decode(data: EventData) -> (u32, u32) {
        ((data.u64() >> 32) as u32, data.u64() as u32)
    }
}

/// A descriptor that the event loop watches until this is dropped.
#[derive(Debug)]
pub struct Watched<S: AsFd> {
    source: S,
    epoll: Arc<OwnedFd>,
    token: u64,
    interest: Interest,
}

impl<S: AsFd> Watched<S> {
    /// Changes what to wait for.
    pub fn wait_for(&mut self, interest: Interest) -> io::Result<()> {
        if interest != self.interest {
            let data = EventData::new_u64(self.token);
            epoll::modify(&*self.epoll, &self.source, data, interest.flags())?;
            self.interest = interest;
        }
        Ok(())
    }
}

impl<S: AsFd> Deref for Watched<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.source
    }
}

impl<S: AsFd> Drop for Watched<S> {
    fn drop(&mut self) {
        // Closing is not enough: epoll keeps a descriptor that another process still holds.
        let _ = epoll::delete(&*self.epoll, &self.source);
    }
}
