//! Joins the ports' management agent to the card: its events become EQEs, offers and traps.

use ib_protocol::agent::{Agent, AgentEvent, NodeSpec, PortChanges};
use ib_protocol::link::{LinkOffer, Speed, Speeds, Widths};
use ib_protocol::mad::{Address, Capabilities, NodeDescription, NodeType};
use ib_protocol::{Guid, Lid, Mtu};

use crate::abi::entry::{Eqe, Event, subtype};
use crate::hca::Hca;
use crate::profile::log2;
use crate::{Card, Output, Profile};

pub(crate) const MELLANOX_OUI: u32 = 0x02c9;
/// Firmware of every generation starts with this name.
const DESCRIPTION: &str = "MT25408 ConnectX Mellanox Technologies";

impl Profile {
    pub(crate) fn link(&self) -> LinkOffer {
        let speed = Speed::from_name(&self.limits.speed).unwrap_or(Speed::Sdr);
        let mtu = Mtu::from_code(log2(self.limits.mtu / 128)).unwrap_or(Mtu::B256);
        LinkOffer::new(Widths::USUAL, Speeds::up_to(speed), mtu, self.limits.vls)
    }
}

/// The GUIDs in a card's flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guids {
    /// The node GUID.
    pub node: Guid,
    /// The system image GUID; by default the node GUID plus 3.
    pub system: Option<Guid>,
    /// Those of ports 1 and 2.
    pub ports: [Guid; 2],
}

pub(crate) fn new_agent(profile: &Profile, guids: Guids) -> Agent {
    let mut spec = NodeSpec::new(NodeType::CA, guids.node, profile.limits.ports);
    spec.system_guid = guids.system.unwrap_or(spec.system_guid);
    spec.port_guids = guids.ports.into();
    spec.vendor_id = MELLANOX_OUI;
    spec.device_id = profile.identity.device_id;
    spec.revision = profile.identity.revision.into();
    spec.description = NodeDescription::from_text(DESCRIPTION);
    spec.pkeys = profile.limits.pkeys.into();
    spec.guids = profile.limits.gids;
    spec.link = profile.link();
    if profile.features.multicast_pkey_trap_suppression {
        spec.capabilities |= Capabilities::MULTICAST_TRAP_SUPPRESSION;
    }
    Agent::new(spec)
}

impl Card {
    /// Acts on whatever the agent has to say. Call after anything that may have changed it.
    #[inline(always)]
    pub(crate) fn follow_agent(&mut self) {
        if self.hca.agent.has_event() {
            self.act_on_agent_events();
        }
    }

    #[cold]
    fn act_on_agent_events(&mut self) {
        while let Some(event) = self.hca.agent.poll_event() {
            tracing::debug!(guid = %self.guid(), ?event);
            match event {
                // The driver relays a trap that seems to come from LID 0.
                AgentEvent::Trap { port, mad } => {
                    let own_lid = self.hca.agent.port(port).lid();
                    let packet = mad.to_packet(&Address::smp(Lid(0), own_lid));
                    self.qps.engine.deliver(&mut self.hca, port, &packet, None);
                }
                event => self.hca.pass_on(&event),
            }
        }
    }
}

impl Hca {
    fn pass_on(&mut self, event: &AgentEvent) {
        match *event {
            AgentEvent::PortActive { port } => self.port_changed(port, subtype::PORT_ACTIVE),
            AgentEvent::PortDown { port, was_active: true } => {
                self.port_changed(port, subtype::PORT_DOWN);
            }
            AgentEvent::PortInfoChanged { port, changes } => self.port_info_changed(port, changes),
            AgentEvent::PKeysChanged { port, block, entries } => {
                self.table_changed(port, subtype::PKEY_TABLE, block.into(), entries);
            }
            AgentEvent::GuidsChanged { port, block, entries } => {
                self.table_changed(port, subtype::GUID_TABLE, block.into(), entries.into());
            }
            AgentEvent::OfferChanged { port } => self.publish_offer(port),
            AgentEvent::Retrain { port } => {
                self.offer(port, None);
                self.publish_offer(port);
            }
            _ => {}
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

    fn port_changed(&mut self, port: u8, subtype: u8) {
        let eqe = Eqe::default().with_event(Event::PORT_CHANGE).with_subtype(subtype);
        self.raise(eqe.with_changed_port(port));
    }

    fn port_info_changed(&mut self, number: u8, changes: PortChanges) {
        let port = self.agent.port(number);
        let eqe = Eqe::default()
            .with_sm_lid(port.sm_lid())
            .with_sm_sl(port.sm_sl())
            .with_lid(port.lid())
            .with_prefix(port.info().gid_prefix())
            .with_lid_changed(changes.lid)
            .with_sm_lid_changed(changes.sm_lid)
            .with_sm_sl_changed(changes.sm_sl)
            .with_prefix_changed(changes.gid_prefix)
            .with_client_reregister(changes.client_reregister);
        self.management_event(number, subtype::PORT_INFO, eqe);
    }

    fn table_changed(&mut self, port: u8, subtype: u8, block: u32, entries: u32) {
        self.management_event(
            port,
            subtype,
            Eqe::default().with_block(block).with_changed_entries(entries),
        );
    }

    /// Without the feature, drivers learn of changes by watching the SM's Sets go by.
    fn management_event(&mut self, port: u8, subtype: u8, eqe: Eqe) {
        if self.profile.features.port_management_events {
            self.raise(
                eqe.with_event(Event::PORT_MANAGEMENT)
                    .with_subtype(subtype)
                    .with_managed_port(port),
            );
        }
    }
}
