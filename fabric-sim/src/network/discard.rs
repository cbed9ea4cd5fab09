//! Dropped packets: the counters that they move, and their diagnoses.

use ib_protocol::diagnosis::{Code, Object};
use ib_protocol::mad::Counter::{self, *};
use ib_protocol::mad::{Mad, Method};
use ib_protocol::{Diagnosis, Packet, Qpn, Time};

use super::Network;
use crate::{PortId, codes};

/// Past this many different discards, the rest go undiagnosed until a link changes.
const MAX_DIAGNOSED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Discard {
    BadCrc,
    Malformed,
    NotArmed,
    NotActive,
    NoRoute,
    TurnedBack,
    Loop,
    NoLane,
    Starved,
    WrongLane,
    TooLong,
    InboundPKey,
    OutboundPKey,
    WrongLid,
    NotManagement,
}

impl Discard {
    fn facts(self) -> (Code, &'static [Counter], &'static str) {
        use codes::*;
        match self {
            Self::BadCrc => {
                (PACKET_DISCARDED, &[PortRcvErrors, PortLocalPhysicalErrors], "its CRC is wrong")
            }
            Self::Malformed => {
                (PACKET_DISCARDED, &[PortRcvErrors, PortMalformedPktErrors], "it is malformed")
            }
            Self::NotArmed => (PACKET_DISCARDED, &[], "the SM has not armed the port"),
            Self::NotActive => {
                (NO_ROUTE, &[PortXmitDiscards, PortInactiveDiscards], "the port is not Active")
            }
            Self::NoRoute => (
                NO_ROUTE,
                &[PortRcvSwitchRelayErrors, PortDLIDMappingErrors],
                "the forwarding table has no port for that LID",
            ),
            Self::TurnedBack => (
                ROUTING_LOOP,
                &[PortRcvSwitchRelayErrors, PortLoopingErrors],
                "the forwarding table sends it back the way it came",
            ),
            Self::Loop => (
                ROUTING_LOOP,
                &[PortXmitDiscards, PortSwLifetimeLimitDiscards],
                "it is going round a loop",
            ),
            Self::NoLane => (
                PACKET_DISCARDED,
                &[PortRcvSwitchRelayErrors, PortVLMappingErrors],
                "its service level maps to VL15",
            ),
            Self::Starved => (
                PACKET_DISCARDED,
                &[PortXmitDiscards, PortSwHOQLifetimeLimitDiscards],
                "neither arbitration table gives its lane a weight",
            ),
            Self::WrongLane => {
                (PACKET_DISCARDED, &[VL15Dropped], "VL15 is for QP0's packets, and only for those")
            }
            Self::TooLong => (
                PACKET_DISCARDED,
                &[PortXmitDiscards, PortNeighborMTUDiscards],
                "it is longer than the link's MTU",
            ),
            Self::InboundPKey => (
                PARTITION_ENFORCED,
                &[PortRcvConstraintErrors],
                "the port does not let that P_Key in",
            ),
            Self::OutboundPKey => (
                PARTITION_ENFORCED,
                &[PortXmitConstraintErrors],
                "the port does not let that P_Key out",
            ),
            Self::WrongLid => (PACKET_DISCARDED, &[PortRcvErrors], "that LID is not the port's"),
            Self::NotManagement => (NOBODY_HOME, &[], "the node has no card, and takes only MADs"),
        }
    }
}

impl Network {
    #[cold]
    pub(super) fn discard(&mut self, at: PortId, why: Discard, packet: &Packet, now: Time) {
        let (code, counters, reason) = why.facts();
        let (lrh, pkey) = (packet.lrh(), packet.pkey());
        let node = self.node_mut(at.node);
        if !node.is_card {
            counters.iter().for_each(|&counter| node.agent.port_mut(at.port).count(counter));
        }
        if code == codes::PARTITION_ENFORCED
            && let Ok(view) = packet.parse()
        {
            node.agent.bad_pkey(at.port, &view, now);
            self.follow_agent(at.node, now);
        }
        let key = (why, at, lrh.dlid().0);
        if self.diagnosed.len() < MAX_DIAGNOSED && !is_trap(packet) && self.diagnosed.insert(key) {
            let (node, slid, dlid) = (self.node(at.node), lrh.slid(), lrh.dlid());
            let message = format!(
                "{} dropped a packet from LID {slid} to LID {dlid} with P_Key {pkey}: {reason}",
                node.name()
            );
            let diagnosis =
                Diagnosis::new(code, message).about(Object::Node(node.agent.node_guid()));
            self.diagnose(diagnosis.about(Object::Port(at.port)));
        }
    }
}

/// A trap about a lost link often takes that link. It is sent again, so its loss is no news.
fn is_trap(packet: &Packet) -> bool {
    let smp = packet.parse().ok().filter(|view| view.bth.dest_qp() == Qpn::SMI);
    smp.and_then(|view| Mad::from_packet(&view)).is_some_and(|smp| smp.method() == Method::TRAP)
}
