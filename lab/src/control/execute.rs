//! Carrying commands out.

use serde_json::{Value, json};

use super::error::refuse;
use super::{Answer, Command, ControlError};
use crate::Lab;

impl Lab {
    /// Carries out a command. No time passes.
    pub fn execute(&mut self, command: Command) -> Result<Answer, ControlError> {
        Ok(Answer(match command {
            Command::Inject(injection) => json!({"id": self.inject(injection)?}),
            Command::Faults {} => self
                .faults()
                .map(|fault| json!({"id": fault.id, "state": fault.state, "fired": fault.fired}))
                .collect::<Value>(),
            other => refuse!("{} is not implemented", other.name()),
        }))
    }
}
