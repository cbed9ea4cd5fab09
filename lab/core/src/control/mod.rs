//! One set of commands for Rust, scripts, the control socket and `hcasim ctl`.
//!
//! ```
//! use lab_core::control::Command;
//! use lab_core::{Lab, LabOptions};
//!
//! let mut lab = Lab::new(&LabOptions::star(2)?)?;
//! let json = serde_json::json!({"command": "inject", "fault": "link-down", "node": "node1"});
//! let id = lab.execute(Command::from_json(json)?)?["id"].clone();
//! assert_eq!(lab.execute("faults".parse()?)?[0]["id"], id);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Names of commands, faults and other choices are in kebab case, and keys are in snake case.

mod cards;
mod check;
mod command;
mod ethernet;
mod managers;
mod subnet;

use serde_json::{Value, json};

pub(crate) use self::check::Checks;
pub use self::check::Pending;
pub use self::command::Command;
use crate::Cluster;
pub use crate::args::{ControlError, Entry, Field};
pub use crate::event::{EventCursor, EventLog, EventRow};
use crate::fault::Injection;

/// How many WQEs, CQEs, events or lines a command lists unless told.
pub const USUAL_COUNT: u16 = 64;

pub(crate) type Outcome = Result<Value, ControlError>;

/// Answers the commands that only look at the cards and the fabric.
pub(crate) struct Viewer<'a>(pub &'a Cluster);

/// What a command answers: a JSON object, or for a command that lists, an array of flat objects.
///
/// GUIDs, GIDs and addresses are text in hexadecimal, so that no reader rounds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct Answer(pub(crate) Value);

impl std::ops::Deref for Answer {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl From<Answer> for Value {
    fn from(answer: Answer) -> Self {
        answer.0
    }
}

/// What the command `help` answers, which needs no lab.
pub fn help(topic: Option<&str>) -> Result<Answer, ControlError> {
    let (commands, faults) = (Command::catalogue(), Injection::catalogue());
    let list = |kind: &'static str, entries: Vec<Entry>| {
        let row = move |it: Entry| json!({"kind": kind, "name": it.name, "summary": it.summary});
        entries.into_iter().map(row)
    };
    let Some(topic) = topic else {
        return Ok(Answer(list("command", commands).chain(list("fault", faults)).collect()));
    };
    match Entry::find("command or fault", topic, &[commands, faults.clone()].concat())? {
        entry if entry.name == "inject" => Ok(Answer(list("fault", faults).collect())),
        entry => Ok(Answer(json!(entry))),
    }
}
