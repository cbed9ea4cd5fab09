//! What an operator can ask of the SM.

use ib_protocol::{Guid, Lid};

use super::SubnetManager;

impl SubnetManager {
    /// Sweeps, trusting nothing that it has read before.
    pub fn sweep_all(&mut self) {
        self.changed.extend(self.subnet.stations.iter().map(|station| station.guid()));
        self.sweep_wanted = true;
    }

    pub fn assign_lid(&mut self, guid: Guid, lid: Lid, lmc: u8) {
        self.lids.pin(guid, lid, lmc);
        self.sweep_all();
    }
}
