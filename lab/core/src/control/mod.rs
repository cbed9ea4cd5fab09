//! One set of commands for Rust, scripts, the control socket and `hcasim ctl`.
//!
//! ```
//! use lab::control::Command;
//! use lab::{Lab, LabOptions};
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
pub(crate) mod catalogue;
mod command;
pub(crate) mod error;
mod events;
mod execute;
pub(crate) mod setting;
mod subnet;

use serde_json::Value;

pub use crate::event::{EventCursor, EventRow};
pub use catalogue::{Entry, Field};
pub use command::Command;
pub use error::ControlError;
pub use execute::help;
#[doc(hidden)]
pub use setting::{choose, duration};

/// What a command answers: a JSON object, or for a command that lists, an array of flat objects.
///
/// GUIDs, GIDs and addresses are text in hexadecimal, so that no reader rounds them.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct Answer(Value);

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
