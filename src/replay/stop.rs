//! `hcasim replay --stop-at`.

use std::str::FromStr;
use std::sync::atomic::AtomicBool;

use anyhow::anyhow;
use lab::Event;
use tracing::subscriber::{NoSubscriber, with_default};

use super::{Failure, ReplayArgs};

#[derive(Clone)]
pub enum StopAt {
    Sequence(u64),
    Text(String),
}

impl FromStr for StopAt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(0) => Err("events count from 1"),
            Ok(sequence) => Ok(Self::Sequence(sequence)),
            Err(_) if text.is_empty() => Err("give an event's number, or words of its line"),
            Err(_) => Ok(Self::Text(text.to_owned())),
        }
    }
}

impl StopAt {
    /// Finds the event in a replay of its own. That checks the whole of the input in which it
    /// happens, as a replay that stops in the middle of that input cannot.
    pub(super) fn find(&self, args: &ReplayArgs, cancel: &AtomicBool) -> Result<Event, Failure> {
        if !args.recording.is_file() {
            return Err(Failure::Input(anyhow!(
                "--stop-at needs a plain file, as it reads it twice"
            )));
        }
        let (mut found, mut count) = (None, 0);
        with_default(NoSubscriber::new(), || {
            args.play(&mut args.start().map_err(Failure::Input)?, cancel, |replay| {
                let events = std::iter::from_fn(|| replay.lab().poll_event());
                found = events.inspect(|event| count = event.sequence).find(|it| self.fits(it));
                found.is_some()
            })
        })?;
        found.ok_or_else(|| {
            Failure::Input(anyhow!(
                "--stop-at fits none of the {count} events; --events lists them"
            ))
        })
    }

    fn fits(&self, event: &Event) -> bool {
        match self {
            Self::Sequence(sequence) => event.sequence == *sequence,
            Self::Text(text) => event.to_string().contains(text),
        }
    }
}
