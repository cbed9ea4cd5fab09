//! What can be told of subnet managers other than the built-in one without sending them anything.

use fabric_sim::PortId;
use ib_protocol::agent::Port;
use ib_protocol::mad::sa::McMemberRecord;
use ib_protocol::mad::{Capabilities, SmState};
use ib_protocol::{Guid, Lid};
use rustc_hash::FxHashSet;

use super::Viewer;

impl Viewer<'_> {
    /// The ports at which a program, on the host or in a guest, has set IsSM.
    fn other_managers(&self) -> impl Iterator<Item = (PortId, &Port)> {
        let built_in = self.0.fabric.sm_port();
        let ports = self.0.end_ports();
        ports
            .filter(move |&(id, port)| port.info().can(Capabilities::IS_SM) && Some(id) != built_in)
    }

    /// Every SM with its state, the built-in one first. Another's state follows from whom its own
    /// port takes for the master.
    pub(super) fn managers(&self) -> Vec<(PortId, SmState)> {
        let others = self.other_managers().map(|(id, port)| match port.sm_lid() {
            Lid(0) => (id, SmState::DISCOVERING),
            master if master != port.lid() => (id, SmState::STANDBY),
            _ if port.is_active() => (id, SmState::MASTER),
            _ => (id, SmState::DISCOVERING),
        });
        let built_in = self.0.fabric.sm_port().zip(self.0.fabric.sm_state());
        built_in.into_iter().chain(others).collect()
    }

    /// Each group with each of its members, as the SAs of those SMs have answered the members.
    pub(super) fn overheard_members(&self) -> Vec<(McMemberRecord, Guid)> {
        let managers = FxHashSet::from_iter(self.other_managers().map(|(_, port)| port.lid()));
        let ports = self.0.end_ports().filter(|(_, port)| managers.contains(&port.sm_lid()));
        let records = ports.flat_map(|(_, port)| port.memberships());
        records.map(|record| (*record, record.port_gid().guid())).collect()
    }
}
