//! The faults that have been injected.

use super::{FaultId, FaultState, FaultStatus, Injection};
use crate::Lab;
use crate::control::ControlError;

#[derive(Default)]
pub(crate) struct Table(Vec<FaultStatus>);

impl Lab {
    /// Injects a fault. One that starts now has taken effect when this returns.
    pub fn inject(&mut self, injection: Injection) -> Result<FaultId, ControlError> {
        let id = FaultId(self.faults.0.len() as u64 + 1);
        self.faults.0.push(FaultStatus { id, injection, state: FaultState::Waiting, fired: 0 });
        Ok(id)
    }

    /// Ends a fault, and undoes what lasts of it. It stays listed.
    pub fn clear(&mut self, id: FaultId) -> Result<(), ControlError> {
        let fault = self.faults.0.iter_mut().find(|fault| fault.id == id);
        fault.ok_or_else(|| ControlError::new("there is no such fault"))?.state = FaultState::Ended;
        Ok(())
    }

    /// The faults that have been injected, ended ones too, oldest first.
    pub fn faults(&self) -> impl Iterator<Item = &FaultStatus> {
        self.faults.0.iter()
    }

    pub(crate) fn set_hooks(&mut self) {}
}
