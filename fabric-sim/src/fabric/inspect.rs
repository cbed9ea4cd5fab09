//! For looking into the fabric.

use ib_protocol::Lid;
use ib_protocol::agent::Agent;
use ib_protocol::mad::SmState;

use super::Fabric;
use crate::network::NO_PORT;
use crate::{NodeId, PortId};

impl Fabric {
    /// Where the built-in SM runs.
    pub fn sm_port(&self) -> Option<PortId> {
        self.sm.as_ref().map(|&(port, _)| port)
    }

    /// Whether the fabric has the built-in SM, though a fault may have stopped it.
    pub fn has_own_sm(&self) -> bool {
        self.options.sm || self.sm.is_some()
    }

    /// The built-in SM's state.
    pub fn sm_state(&self) -> Option<SmState> {
        self.sm.as_ref().map(|(_, sm)| sm.state)
    }

    /// Why its last sweep has routed up-down, if that was not asked for.
    pub(super) fn sm_fallback(&self) -> Option<String> {
        self.sm.as_ref()?.1.fallback.clone()
    }

    /// The agent of a switch or light node, which has its ports' state, tables and counters.
    pub fn agent(&self, node: NodeId) -> Option<&Agent> {
        self.light_agent(node).ok()
    }

    /// The ports through which a switch sends a LID: one at most, unless it is a multicast LID.
    pub fn routes(&self, switch: NodeId, lid: Lid) -> Vec<u8> {
        match self.network.get(switch).and_then(|node| node.switch.as_ref()) {
            Some(switch) if lid.is_multicast() => switch.copies(lid).collect(),
            Some(switch) if switch.route(lid) != NO_PORT => vec![switch.route(lid)],
            _ => Vec::new(),
        }
    }

    /// How many ports with a cable are Active, on switches and end nodes alike. A card's port
    /// counts when the port at the other end of its cable does.
    pub fn active_ports(&self) -> usize {
        self.network.active_ports()
    }

    /// How many ordered pairs of cabled CA ports of one link layer the forwarding tables do not join, on every one
    /// of the destination's LIDs.
    pub fn unreachable_pairs(&self) -> u64 {
        self.network.unreachable_pairs()
    }
}
