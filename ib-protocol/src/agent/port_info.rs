//! Reading and setting PortInfo: the SM's side of the port state machine (IBA 14.2.5.6).

use super::{Agent, AgentEvent, Arrival, Port, PortChanges};
use crate::Lid;
use crate::link::Speeds;
use crate::mad::{
    Capabilities, ExtendedPortInfo, Mad, Method, PhysicalState, PortInfo, PortState, Status,
};

const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0xf;
const NO_EXTENDED_SPEEDS: u8 = 30;
const ALL_EXTENDED_SPEEDS: u8 = 31;
/// As in the field before it, the highest value is all speeds, and the next is none.
const NO_SECOND_SPEEDS: u8 = 6;
const ALL_SECOND_SPEEDS: u8 = 7;

impl Agent {
    pub(super) fn serve_port_info(
        &mut self,
        port: u8,
        request: &Mad,
        arrival: Arrival,
        answer: &mut Mad,
    ) -> Result<(), Status> {
        let (mut outcome, mut reregister) = (Ok(()), false);
        if request.method() == Method::SET {
            let mut new: PortInfo = request.data();
            if new.lid() == self.unset_lid {
                new.set_lid(Lid(0));
            }
            outcome = self.set_port_info(port, &new);
            reregister = outcome.is_ok() && self.port(port).asked_to_reregister(&new);
        }
        let mut info = self.port(port).info.with_lid(self.shown_lid(port));
        if self.hides_m_key(port, request, arrival) {
            info.set_m_key(0);
        }
        answer.set_data(&info.with_local_port(arrival.port).with_client_reregister(reregister));
        outcome
    }

    /// Changes nothing unless every field is valid.
    fn set_port_info(&mut self, number: u8, new: &PortInfo) -> Result<(), Status> {
        let (is_switch, is_end_port) = (self.is_switch(), self.end_port(number) == number);
        let offer = self.offer(number);
        let port = self.port_mut(number);
        let (widths, speeds) = port.enabled_by(new).ok_or(Status::INVALID_VALUE)?;
        if !port.accepts_link_fields(new, number) || is_end_port && !has_valid_addresses(new) {
            return Err(Status::INVALID_VALUE);
        }
        port.info.set_width_enabled(widths);
        port.enable_speeds(speeds);
        port.take_link_fields(new, is_switch && !is_end_port);
        if is_end_port {
            let changes = port.take_end_port_fields(new);
            if changes != PortChanges::default() {
                self.emit(AgentEvent::PortInfoChanged { port: number, changes });
            }
        }
        self.change_state(number, new);
        if self.offer(number) != offer {
            self.emit(AgentEvent::OfferChanged { port: number });
        }
        Ok(())
    }

    fn change_state(&mut self, number: u8, new: &PortInfo) {
        let port = self.port_mut(number);
        if new.physical_state() != PhysicalState::UNCHANGED {
            port.disabled = new.physical_state() == PhysicalState::DISABLED;
        }
        if new.physical_state() != PhysicalState::UNCHANGED || new.state() == PortState::DOWN {
            if number == 0 {
                port.show_link(port.link);
            } else {
                self.set_link(number, None);
                self.emit(AgentEvent::Retrain { port: number });
            }
        } else if new.state() > port.state() {
            port.info.set_state(new.state());
            if port.is_active() {
                self.emit(AgentEvent::PortActive { port: number });
            }
        }
    }

    pub(super) fn extended_port_info(
        &mut self,
        number: u8,
        new: Option<ExtendedPortInfo>,
    ) -> Result<ExtendedPortInfo, Status> {
        let port = self.port_mut(number);
        let (supported, before) = (port.supported_speeds, port.enabled_speeds);
        if let Some(new) = new {
            if new.speed_enabled() & !supported.vendor_bits() != 0 {
                return Err(Status::INVALID_VALUE);
            }
            let (base, extended) = (before.base_bits(), before.extended_bits());
            let speeds = Speeds::from_fields(base, extended, new.speed_enabled());
            port.enable_speeds(speeds.with_second(before.second_bits()));
        }
        let (enabled, active) = (port.enabled_speeds, port.link.iter().map(|link| link.speed));
        let info = ExtendedPortInfo::default()
            .with_speed_supported(supported.vendor_bits())
            .with_speed_enabled(enabled.vendor_bits())
            .with_speed_active(active.collect::<Speeds>().vendor_bits());
        if enabled != before {
            self.emit(AgentEvent::OfferChanged { port: number });
        }
        Ok(info)
    }
}

fn has_valid_addresses(new: &PortInfo) -> bool {
    new.lid() < Lid::FIRST_MULTICAST && new.sm_lid() < Lid::FIRST_MULTICAST
}

/// What a field of enabled abilities becomes, unless it asks for one that is not supported.
fn enabled(asked: u8, all: u8, current: u8, supported: u8) -> Option<u8> {
    match asked {
        0 => Some(current),
        _ if asked == all => Some(supported),
        _ => (asked & !supported == 0).then_some(asked),
    }
}

impl Port {
    fn enabled_by(&self, new: &PortInfo) -> Option<(u8, Speeds)> {
        let old = &self.info;
        let widths =
            enabled(new.width_enabled(), ALL_WIDTHS, old.width_enabled(), old.width_supported())?;
        let base =
            enabled(new.speed_enabled(), ALL_SPEEDS, old.speed_enabled(), old.speed_supported())?;
        let extended = match new.extended_speed_enabled() {
            NO_EXTENDED_SPEEDS => 0,
            asked => enabled(
                asked,
                ALL_EXTENDED_SPEEDS,
                old.extended_speed_enabled(),
                old.extended_speed_supported(),
            )?,
        };
        let second = match new.second_speed_enabled() {
            NO_SECOND_SPEEDS => 0,
            asked => enabled(
                asked,
                ALL_SECOND_SPEEDS,
                old.second_speed_enabled(),
                old.second_speed_supported(),
            )?,
        };
        let speeds = Speeds::from_fields(base, extended, self.enabled_speeds.vendor_bits());
        Some((widths, speeds.with_second(second)))
    }

    fn accepts_link_fields(&self, new: &PortInfo, number: u8) -> bool {
        let state_follows = match new.state() {
            PortState::UNCHANGED | PortState::DOWN => true,
            // A Set that is sent again, because its answer was lost, finds its work done.
            state if state == self.state() => true,
            PortState::ARMED => self.state() == PortState::INIT,
            PortState::ACTIVE => self.state() == PortState::ARMED,
            _ => false,
        };
        let highest_physical =
            if number == 0 { PhysicalState::UNCHANGED } else { PhysicalState::DISABLED };
        state_follows
            && new.physical_state() <= highest_physical
            && new.down_default() <= PhysicalState::POLLING
            && new.neighbor_mtu() <= self.info.mtu_cap()
            && new.operational_vls() <= self.info.vl_cap()
    }

    fn take_link_fields(&mut self, new: &PortInfo, is_switch_port: bool) {
        let info = &mut self.info;
        if new.down_default() != PhysicalState::UNCHANGED {
            info.set_down_default(new.down_default());
        }
        if new.neighbor_mtu() != 0 {
            info.set_neighbor_mtu(new.neighbor_mtu());
        }
        if new.operational_vls() != 0 {
            info.set_operational_vls(new.operational_vls());
        }
        info.set_vl_high_limit(new.vl_high_limit());
        info.set_local_phy_errors(new.local_phy_errors());
        info.set_overrun_errors(new.overrun_errors());
        if is_switch_port {
            info.set_vl_stall_count(new.vl_stall_count());
            info.set_hoq_life(new.hoq_life());
            info.set_enforce_inbound(new.enforce_inbound());
            info.set_enforce_outbound(new.enforce_outbound());
        }
    }

    fn asked_to_reregister(&self, new: &PortInfo) -> bool {
        new.client_reregister() && self.info.can(Capabilities::CLIENT_REREGISTRATION)
    }

    fn take_end_port_fields(&mut self, new: &PortInfo) -> PortChanges {
        let client_reregister = self.asked_to_reregister(new);
        let info = &mut self.info;
        let changes = PortChanges {
            lid: (info.lid(), info.lmc()) != (new.lid(), new.lmc()),
            sm_lid: info.sm_lid() != new.sm_lid(),
            sm_sl: info.sm_sl() != new.sm_sl(),
            gid_prefix: info.gid_prefix() != new.gid_prefix(),
            client_reregister,
        };
        info.set_m_key(new.m_key());
        info.set_m_key_lease(new.m_key_lease());
        info.set_m_key_protection(new.m_key_protection());
        info.set_gid_prefix(new.gid_prefix());
        info.set_lid(new.lid());
        info.set_lmc(new.lmc());
        info.set_sm_lid(new.sm_lid());
        info.set_sm_sl(new.sm_sl());
        info.set_subnet_timeout(new.subnet_timeout());
        info.set_m_key_violations(new.m_key_violations());
        info.set_p_key_violations(new.p_key_violations());
        info.set_q_key_violations(new.q_key_violations());
        if info.can(Capabilities::MULTICAST_TRAP_SUPPRESSION) {
            info.set_multicast_trap_suppression(new.multicast_trap_suppression());
        }
        if changes.sm_lid || client_reregister {
            self.memberships.clear();
        }
        changes
    }
}
