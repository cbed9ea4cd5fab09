//! Joins the ports' management agent to the card: its events become EQEs and offers.

use ib_protocol::agent::{Agent, AgentEvent, NodeSpec};
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{EthernetPort, Mac};
use ib_protocol::link::LinkOffer;
use ib_protocol::mad::{Capabilities, NodeDescription, NodeType};
use ib_protocol::{Lid, diagnosis};

use super::{Generation, Hca};
use crate::connectx::MELLANOX_OUI;
use crate::intercept::Activity;
use crate::{Family, Guids, Output, Profile};

/// The capability mask of an mlx5 port, before its link's bits and the driver's own.
const MLX5_CAPABILITIES: u32 = 0x0650_0848;
const SM_DISABLED: u32 = 1 << 10;
/// That of an Ethernet port, until its driver sets another.
const FIRST_MTU: u16 = 1500;

pub(super) fn new_agent(profile: &Profile, guids: Guids) -> Agent {
    let mut spec = NodeSpec::new(NodeType::CA, guids.node, profile.limits.ports);
    spec.system_guid = guids.system.unwrap_or(spec.system_guid);
    spec.port_guids = guids.ports.into();
    spec.vendor_id = MELLANOX_OUI;
    spec.device_id = profile.identity.device_id;
    spec.revision = profile.identity.revision.into();
    spec.description = NodeDescription::from_text(&profile.description());
    spec.pkeys = profile.limits.pkeys.into();
    spec.guids = profile.limits.gids;
    spec.link = profile.link();
    if profile.family() == Family::Mlx5 {
        spec.capabilities = MLX5_CAPABILITIES | if profile.is_vf { SM_DISABLED } else { 0 };
        spec.unset_lid = Lid::PERMISSIVE;
    }
    if profile.features.multicast_pkey_trap_suppression {
        spec.capabilities |= Capabilities::MULTICAST_TRAP_SUPPRESSION;
    }
    let mut agent = Agent::new(spec);
    for number in profile.ethernet_ports() {
        let port = agent.port_mut(number);
        port.run_ethernet(EthernetPort {
            mtu: FIRST_MTU,
            ..EthernetPort::new(Mac::of(port.guid()), profile.lossless)
        });
    }
    agent
}

impl<G: Generation> Hca<G> {
    /// Opens or closes a port. Drivers repeat both.
    pub fn set_open(&mut self, port: u8, is_open: bool) {
        if std::mem::replace(&mut self.is_open[usize::from(port - 1)], is_open) != is_open {
            self.outbox.tell(Activity::Port { port, is_open });
        }
        self.agent.set_enabled(port, is_open);
    }

    /// A port that the card has, for a command that only Ethernet ports take.
    pub fn ethernet(&mut self, port: u8) -> Result<&mut EthernetPort> {
        let missing =
            || diagnosis!(UNKNOWN_COMMAND, "this is for Ethernet, and port {port} runs InfiniBand");
        self.agent.port_mut(port).ethernet_mut().ok_or_else(missing)
    }

    pub fn pass_on(&mut self, event: &AgentEvent) {
        match *event {
            AgentEvent::OfferChanged { port } => self.publish_offer(port),
            AgentEvent::Retrain { port } => {
                self.offer(port, None);
                self.publish_offer(port);
            }
            _ => G::announce(self, event),
        }
    }

    pub fn publish_offer(&mut self, port: u8) {
        self.offer(port, self.agent.offer(port));
    }

    fn offer(&mut self, port: u8, offer: Option<LinkOffer>) {
        if std::mem::replace(&mut self.offers[usize::from(port - 1)], offer) != offer {
            self.outbox.push(Output::Offer { port, offer });
        }
    }
}
