//! Dropped packets: the counters that they move, and their diagnoses.

use ib_protocol::diagnosis::Code;
use ib_protocol::ethernet::PortEvent;
use ib_protocol::mad::Counter::{self, *};
use ib_protocol::mad::{Mad, Method};
use ib_protocol::{Diagnosis, Packet, Qpn, Time};

use super::Network;
use crate::{PortId, codes};

/// Past this many different discards, the rest go undiagnosed until a link changes.
const MAX_DIAGNOSED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(super) enum Discard {
    #[error("its CRC is wrong")]
    BadCrc,
    #[error("it is malformed")]
    Malformed,
    #[error("the SM has not armed the port")]
    NotArmed,
    #[error("the port is not Active")]
    NotActive,
    #[error("the forwarding table has no port for that LID")]
    NoRoute,
    #[error("the forwarding table sends it back the way it came")]
    TurnedBack,
    #[error("it is going round a loop")]
    Loop,
    #[error("its service level maps to VL15")]
    NoLane,
    #[error("neither arbitration table gives its lane a weight")]
    Starved,
    #[error("it has waited at the head of its queue for longer than HOQLife")]
    HeadExpired,
    #[error("it has been in the switch for longer than the switch's lifetime")]
    Expired,
    #[error("its lane has stalled, after VLStallCount packets in a row outlived HOQLife")]
    Stalled,
    #[error("the node sends faster than its port can")]
    Overflow,
    #[error("VL15 is for QP0's packets, and only for those")]
    WrongLane,
    #[error("it is longer than the link's MTU")]
    TooLong,
    #[error("the port does not let that P_Key in")]
    InboundPKey,
    #[error("the port does not let that P_Key out")]
    OutboundPKey,
    #[error("that LID is not the port's")]
    WrongLid,
    #[error("the node has no card, and takes only MADs")]
    NotManagement,
    #[error("no link leads to its destination")]
    NoPath,
    #[error("it is longer than the port's MTU")]
    TooLongToEnter,
    #[error("the port is not in that VLAN")]
    WrongVlan,
    #[error("the port's buffer is full, and its priority has no PFC")]
    BufferFull,
    #[error("the PFC watchdog has found its priority paused for too long")]
    Watchdog,
}

impl Discard {
    fn code(self) -> Code {
        match self {
            Self::NotActive | Self::NoRoute | Self::NoPath => codes::NO_ROUTE,
            Self::WrongVlan => codes::WRONG_VLAN,
            Self::Watchdog => codes::PAUSE_STORM,
            Self::TurnedBack | Self::Loop => codes::ROUTING_LOOP,
            Self::InboundPKey | Self::OutboundPKey => codes::PARTITION_ENFORCED,
            Self::Starved => codes::STARVED_LANE,
            Self::NotManagement => codes::NOBODY_HOME,
            _ => codes::PACKET_DISCARDED,
        }
    }

    fn counters(self) -> &'static [Counter] {
        match self {
            Self::BadCrc => &[PortRcvErrors, PortLocalPhysicalErrors],
            Self::Malformed => &[PortRcvErrors, PortMalformedPktErrors],
            Self::NotActive => &[PortXmitDiscards, PortInactiveDiscards],
            Self::NoRoute => &[PortRcvSwitchRelayErrors, PortDLIDMappingErrors],
            Self::TurnedBack => &[PortRcvSwitchRelayErrors, PortLoopingErrors],
            Self::Loop | Self::Expired => &[PortXmitDiscards, PortSwLifetimeLimitDiscards],
            Self::NoLane => &[PortRcvSwitchRelayErrors, PortVLMappingErrors],
            Self::Starved | Self::HeadExpired | Self::Stalled => {
                &[PortXmitDiscards, PortSwHOQLifetimeLimitDiscards]
            }
            Self::Overflow => &[PortXmitDiscards],
            Self::WrongLane => &[VL15Dropped],
            Self::TooLong => &[PortXmitDiscards, PortNeighborMTUDiscards],
            Self::InboundPKey => &[PortRcvConstraintErrors],
            Self::OutboundPKey => &[PortXmitConstraintErrors],
            Self::WrongLid => &[PortRcvErrors],
            _ => &[],
        }
    }

    /// What an Ethernet port counts it as.
    fn event(self) -> PortEvent {
        match self {
            Self::BadCrc => PortEvent::BadFcs,
            Self::TooLongToEnter => PortEvent::TooLong,
            Self::BufferFull | Self::WrongVlan | Self::NoPath | Self::Loop => {
                PortEvent::ReceiveDiscard
            }
            _ => PortEvent::SendDiscard,
        }
    }
}

impl Network {
    #[cold]
    pub(super) fn discard(&mut self, at: PortId, why: Discard, packet: &Packet, now: Time) {
        if self.node(at.node).socket(at.port).is_ethernet {
            return self.discard_frame(at, why, packet);
        }
        let (code, counters) = (why.code(), why.counters());
        let (lrh, pkey) = (packet.lrh(), packet.pkey());
        // On timed links, a card's stand-in hands its counts on.
        let (is_timed, node) = (self.timed.is_some(), self.node_mut(at.node));
        if !node.is_card || is_timed {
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
                "{} dropped a packet from LID {slid} to LID {dlid} with P_Key {pkey}: {why}",
                node.name()
            );
            self.diagnose(
                Diagnosis::new(code, message).about_port(node.agent.node_guid(), at.port),
            );
        }
    }

    fn discard_frame(&mut self, at: PortId, why: Discard, packet: &Packet) {
        let node = &mut self.nodes[at.node.index()];
        node.agent.port_mut(at.port).count_event(why.event());
        if self.diagnosed.len() < MAX_DIAGNOSED && self.diagnosed.insert((why, at, 0)) {
            let frame = packet
                .frame()
                .map_or("a flow's frame".to_owned(), |it| format!("a frame ({it:?})"));
            let diagnosis =
                Diagnosis::new(why.code(), format!("{} dropped {frame}: {why}", node.name()));
            self.outputs.push_back(crate::Output::Diagnosis(
                diagnosis.about_port(node.agent.node_guid(), at.port),
            ));
        }
    }
}

/// A trap about a lost link often takes that link. It is sent again, so its loss is no news.
fn is_trap(packet: &Packet) -> bool {
    let smp = packet.parse().ok().filter(|view| view.bth.dest_qp() == Qpn::SMI);
    smp.and_then(|view| Mad::from_packet(&view)).is_some_and(|smp| smp.method() == Method::TRAP)
}
