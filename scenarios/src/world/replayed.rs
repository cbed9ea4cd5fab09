//! The event log and the report of a lab that no script drives: one that is being replayed.

use std::path::Path;

use lab::Lab;

use super::conclusion::record;
use super::journal::Journal;
use crate::{Run, Verdict};

/// Keeps a replayed lab's events as a script's run would.
pub struct Replayed(Journal);

impl Replayed {
    /// Every event also goes to `event_log`, as a line of JSON.
    pub fn new(event_log: Option<&Path>) -> Result<Self, String> {
        Journal::new(event_log).map(Self).map_err(|stop| stop.message)
    }

    /// Takes the lab's new events.
    pub fn catch_up(&mut self, lab: &mut Lab) {
        self.0.follow(lab);
    }

    /// Completes the event log.
    pub fn flush(&mut self) -> Result<(), String> {
        self.0.flush().map_err(|stop| stop.message)
    }

    /// The replay as a run, for a [`Report`](crate::Report). `failure` is why it could not go on.
    pub fn into_run(mut self, lab: &Lab, failure: Option<String>) -> Run {
        let mut record = record(lab);
        self.0.complete(&mut record);
        record.is_repeatable = true;
        let verdict = if failure.is_some() { Verdict::Failed } else { Verdict::Passed };
        let diagnoses = runtime::Summary::of(lab).lines(false);
        Run { verdict, failure, diagnoses, is_replay: true, lab: Some(record), ..Run::default() }
    }
}
