//! Joins the ports' management agent to the card: its events become EQEs, offers and traps.

use ib_protocol::agent::{Agent, AgentEvent, NodeSpec, PortChanges};
use ib_protocol::link::LinkOffer;
use ib_protocol::mad::{Capabilities, NodeDescription, NodeType};

use super::Hca;
use crate::connectx::MELLANOX_OUI;
use crate::intercept::Activity;
use crate::mlx4::abi::entry::{Eqe, Event, subtype};
use crate::{Guids, Output, Profile};

/// Firmware of every generation starts with this name.
const DESCRIPTION: &str = "MT25408 ConnectX Mellanox Technologies";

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

impl Hca {
    /// Opens or closes a port. Drivers repeat both.
    pub fn set_open(&mut self, port: u8, is_open: bool) {
        if std::mem::replace(&mut self.is_open[usize::from(port - 1)], is_open) != is_open {
            self.outbox.tell(Activity::Port { port, is_open });
        }
        self.agent.set_enabled(port, is_open);
    }

    pub fn pass_on(&mut self, event: &AgentEvent) {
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
