//! The link's side of the port state machine (IBA 7.2).

use super::{Agent, AgentEvent, Port};
use crate::ethernet::PortEvent;
use crate::link::{Link, LinkOffer, Speed, Speeds, Width, Widths};
use crate::mad::{Counter, Notice, PhysicalState, PortInfo, PortState, TrapNumber};
use crate::{Mtu, Time};

impl Agent {
    /// Opens or closes a port, as INIT_PORT and CLOSE_PORT do. Closing it takes it Down.
    pub fn set_enabled(&mut self, port: u8, enabled: bool) {
        if std::mem::replace(&mut self.port_mut(port).open, enabled) != enabled {
            self.set_link(port, None);
            self.emit(AgentEvent::OfferChanged { port });
        }
    }

    /// What the port offers to the other end of its cable; nothing while closed or disabled.
    pub fn offer(&self, port: u8) -> Option<LinkOffer> {
        let port = self.port(port);
        (port.open && !port.disabled).then(|| LinkOffer {
            widths: Widths::from_bits(port.info.width_enabled()),
            speeds: port.enabled_speeds,
            mtu: Mtu::from_code(port.info.mtu_cap()).unwrap_or(Mtu::B256),
            vls: PortInfo::vl_count(port.info.vl_cap()),
        })
    }

    /// Replaces the widths or speeds that a port supports, and enables them all. A link that runs
    /// at another trains again.
    pub fn set_supported_rates(
        &mut self,
        number: u8,
        widths: Option<Widths>,
        speeds: Option<Speeds>,
    ) {
        let port = self.port_mut(number);
        if let Some(widths) = widths {
            port.support_widths(widths);
        }
        if let Some(speeds) = speeds {
            port.support_speeds(speeds);
        }
        let is_left_out = |link: Link| {
            widths.is_some_and(|widths| !widths.contains(link.width))
                || speeds.is_some_and(|speeds| !speeds.contains(link.speed))
        };
        if port.link.is_some_and(is_left_out) {
            self.set_link(number, None);
            self.emit(AgentEvent::Retrain { port: number });
        } else {
            self.emit(AgentEvent::OfferChanged { port: number });
        }
    }

    /// Tells a port that its link trained, which puts it in Init, or was lost, which takes it Down.
    /// An Ethernet port waits for no SM.
    pub fn set_link(&mut self, number: u8, link: Option<Link>) {
        let link = link.filter(|_| self.offer(number).is_some());
        let port = self.port_mut(number);
        let (was_up, was_active) = (port.link.is_some(), port.is_up());
        port.show_link(link);
        let is_up = port.is_up();
        if was_up {
            port.count(Counter::LinkDownedCounter);
            port.count_event(PortEvent::LinkDown);
            self.emit(AgentEvent::PortDown { port: number, was_active });
        }
        if is_up {
            self.emit(AgentEvent::PortActive { port: number });
        }
    }

    /// Sends a switch's trap 128: one of its ports has gone Down or come up.
    pub fn report_link_change(&mut self, now: Time) {
        let port = self.first_port;
        let notice = Notice::generic(TrapNumber::LINK_STATE_CHANGED);
        self.raise(port, notice.with_switch_lid(self.port(port).lid()), now);
    }
}

impl Port {
    pub(super) fn show_link(&mut self, link: Option<Link>) {
        self.link = link;
        self.memberships.clear();
        let link = link.filter(|_| self.ethernet.is_none());
        let (width, speed) = link.map_or((Width::X4, Speed::Sdr), |link| (link.width, link.speed));
        let info = &mut self.info;
        info.set_width_active(width.bit());
        info.set_speed_active(Speeds::of(&[speed.min(Speed::Qdr)]).base_bits());
        info.set_extended_speed_active(Speeds::of(&[speed.min(Speed::Ndr)]).extended_bits());
        info.set_second_speed_active(Speeds::of(&[speed]).second_bits());
        if let Some(link) = link {
            info.set_state(PortState::INIT);
            info.set_physical_state(PhysicalState::LINK_UP);
            info.set_neighbor_mtu(info.mtu_cap().min(link.neighbor_mtu.code()));
            info.set_operational_vls(info.vl_cap().min(PortInfo::vl_code(link.vls)));
        } else {
            info.set_state(PortState::DOWN);
            let idle = if self.disabled { PhysicalState::DISABLED } else { PhysicalState::POLLING };
            info.set_physical_state(idle);
        }
    }
}
