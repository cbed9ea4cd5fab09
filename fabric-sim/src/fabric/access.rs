//! What the lab needs in order to make the fabric fail, and to look inside it.

use ib_protocol::agent::Agent;
use ib_protocol::mad::Status;
use ib_protocol::mad::sa::McMemberRecord;
use ib_protocol::{Guid, Lid, Time};

use super::{Fabric, FabricError};
use crate::intercept::{Arrival, Crossing, Intercepts, Restriction};
use crate::{NodeId, Partitions, PortId, Topology, topology};

#[allow(missing_docs, reason = "see `intercept`")]
impl Fabric {
    pub fn intercept(&mut self, wanted: Intercepts) {
        self.network.intercept(wanted);
    }

    pub fn watch_cable(&mut self, port: PortId, begins: bool) {
        self.network.watch_cable(port, begins);
    }

    pub fn resume(&mut self, crossing: Crossing, now: Time) {
        self.network.resume(crossing, now);
    }

    pub fn resume_mad(&mut self, arrival: Arrival, now: Time) {
        self.dispatch(&arrival, now);
        self.note_sm();
    }

    pub fn resume_smp(&mut self, mut arrival: Arrival, now: Time) {
        if self.network.serve(&mut arrival, now) {
            self.resume_mad(arrival, now);
        }
    }

    /// Answers an SMP that has waited, and does not carry it out.
    pub fn refuse_smp(&mut self, Arrival { at, mad, from }: Arrival, status: Status, now: Time) {
        let end_port = at.node.port(self.network.node(at.node).agent.end_port(at.port));
        self.network.reply(end_port, &mut mad.answer(status), &from, now);
    }

    /// Changes the agent of a node with no card, and sends what it then has to say.
    pub fn change_agent(&mut self, node: NodeId, change: impl FnOnce(&mut Agent), now: Time) {
        change(&mut self.network.node_mut(node).agent);
        self.network.follow_agent(node, now);
    }

    /// Answers a MAD that was intercepted.
    pub fn reply(&mut self, Arrival { at, mut mad, from }: Arrival, now: Time) {
        self.network.reply(at, &mut mad, &from, now);
    }

    /// The other end of a port's cable, whether or not the link is up.
    pub fn cabled_to(&self, port: PortId) -> Option<PortId> {
        self.peer(port).ok()?
    }

    /// Limits what a port trains to, or lifts the limit. A change trains the link again.
    pub fn restrict(&mut self, port: PortId, restriction: Option<Restriction>, now: Time) {
        if self.peer(port).is_ok() {
            self.network.restrict(port, restriction, now);
        }
    }

    /// Restarts a node with no card as `model`, which differs from before in GUIDs at most.
    pub fn power_cycle(
        &mut self,
        node: NodeId,
        model: &topology::Node,
        now: Time,
    ) -> Result<(), FabricError> {
        self.light_agent(node)?;
        self.network.power_cycle(node, model, now);
        Ok(())
    }

    /// Whether the SMs that start from now on set ClientReregister.
    pub fn set_client_reregister(&mut self, reregister: bool) {
        self.options.client_reregister = reregister;
    }

    /// Has the built-in SM, and those after it, give a port this LID. With no SM to do so, a node
    /// with no card takes it by itself.
    pub fn assign_lid(&mut self, port: PortId, guid: Guid, lid: Lid, lmc: u8) {
        self.known_lids.pin(guid, lid, lmc);
        if let Some((_, sm)) = &mut self.sm {
            sm.assign_lid(guid, lid, lmc);
            self.note_sm();
        } else if self.check_end_port(port).is_ok() {
            self.network.node_mut(port.node).agent.restore_lid(port.port, lid, lmc);
        }
    }

    /// Gives the built-in SM, and those after it, other partitions. `topology` is the fabric's.
    pub fn set_partitions(&mut self, partitions: Partitions, topology: &Topology) {
        partitions.slips(topology).into_iter().for_each(|slip| self.network.diagnose(slip));
        if let Some((_, sm)) = &mut self.sm {
            sm.set_partitions(partitions.clone());
            self.note_sm();
        }
        self.options.partitions = Some(partitions);
    }

    /// Has the built-in SM sweep, and says whether there is one.
    pub fn sweep(&mut self) -> bool {
        let has_sm = self.sm.as_mut().map(|(_, sm)| sm.sweep_all()).is_some();
        self.note_sm();
        has_sm
    }

    /// The built-in SA's groups, each with its members' port GUIDs and join states.
    pub fn groups(&self) -> Vec<(McMemberRecord, Vec<(Guid, u8)>)> {
        self.sm.as_ref().map(|(_, sm)| sm.sa.groups.list()).unwrap_or_default()
    }
}
