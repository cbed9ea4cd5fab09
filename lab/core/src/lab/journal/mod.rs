//! Recording all that reaches a lab, and running that again with no host.
//!
//! A lab is a function of its options, its inputs, and what the hosts' memory, link gates and
//! packet filters answer while it acts on them. A journal has one entry for each input, with those
//! answers and with digests of what the lab did. `docs/replay.md` has the format.

mod entry;
mod file;
mod memory;
mod recorder;
mod replay;
mod shadow;
mod tape;

use std::sync::Arc;

pub use self::file::{Ending, Header, Packer, ReadError, Reader};
use self::recorder::Recorder;
pub use self::recorder::Unrecordable;
pub use self::replay::{Replay, ReplayError};
pub(super) use self::tape::{Aspect, Tape};
use super::{Input, Lab, Reply};
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::{LabError, LabOptions};

/// What stands between a lab and its inputs.
pub(super) enum Journal {
    Writing(Recorder),
    /// A replay has stopped here.
    Frozen,
}

impl Lab {
    /// As [`Self::new`], and gives `sink` an entry after each input, for a [`Packer`]. After an
    /// error the lab runs on, and gives it no more.
    pub fn journaled(
        options: &LabOptions,
        sink: impl FnMut(Result<&[u8], Unrecordable>) + Send + 'static,
    ) -> Result<Self, LabError> {
        let (mut lab, tape) = Self::taped(options)?;
        lab.journal = Some(Box::new(Journal::Writing(Recorder::new(tape, Box::new(sink)))));
        Ok(lab)
    }

    /// Whether it is what a replay has left, which takes only the commands that look at it.
    pub fn is_frozen(&self) -> bool {
        matches!(self.journal.as_deref(), Some(Journal::Frozen))
    }

    fn taped(options: &LabOptions) -> Result<(Self, Arc<Tape>), LabError> {
        let (mut lab, tape) = (Self::new(options)?, Arc::new(Tape::default()));
        (lab.tape, lab.is_tapped) = (Some(Arc::clone(&tape)), true);
        // A report takes a place in a queue, and so can change the order of turns. With all of them
        // made, a replay is free to keep other events than the recorded lab did.
        lab.cx.events.needs_all = true;
        lab.faults.set_hooks(&mut lab.cx);
        Ok((lab, tape))
    }

    #[cold]
    #[inline(never)]
    pub(super) fn apply_journaled(&mut self, input: Input<'_>) -> Result<Reply, ControlError> {
        let mut journal = self.journal.take();
        let reply = match journal.as_deref_mut() {
            Some(Journal::Writing(recorder)) => recorder.apply(self, input),
            _ => self.look(input),
        };
        self.journal = journal;
        reply
    }

    fn look(&mut self, input: Input<'_>) -> Result<Reply, ControlError> {
        match &input {
            Input::Control(command) if command.only_looks() => self.apply(input),
            _ => refuse!("this lab is a replay that has stopped: it can be looked at, not changed"),
        }
    }
}
