//! Writing to the subnet what differs from what it should hold.

use ib_protocol::Gid;
use ib_protocol::mad::{
    Attribute, Capabilities, Mad, Method, PortInfo, PortState, SwitchInfo, table_block,
};

use super::SubnetManager;
use super::requests::{Request, Write};
use crate::subnet::{LIFETIME, Place, lanes, pkey_block};

/// In an SL-to-VL modifier: the table is for packets from every port.
const ALL_INPUTS: u32 = 1 << 17;
/// Anyone may read a port, but not its M_Key.
const HIDE_M_KEY: u8 = 1;
const M_KEY_LEASE_SECONDS: u16 = 60;
/// As OpenSM has them: a packet waits a quarter as long for a CA as for a switch.
const LEAF_LIFETIME: u8 = LIFETIME - 2;
const STALL_COUNT: u8 = 7;

/// Each is done at every station before the next begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// First, so that a port which is told of its SM can reach it.
    Routes,
    Addresses,
    Arm,
    /// Before the end nodes, whose clients start to send at once.
    ActivateSwitches,
    ActivateEndNodes,
    /// Sets congestion control, which needs Active ports, and looks for changes whose traps had no
    /// SM to go to, or no route.
    Check,
}

impl Stage {
    pub fn next(self) -> Option<Self> {
        use Stage::*;
        [Addresses, Arm, ActivateSwitches, ActivateEndNodes, Check].get(self as usize).copied()
    }
}

impl SubnetManager {
    pub(super) fn write(&mut self, station: usize, write: Write) {
        self.requests.push(Request::Write(station, write));
    }

    /// Queues what one station needs in a stage.
    pub(super) fn plan(&mut self, stage: Stage, at: usize) {
        if stage == Stage::Check && self.options.congestion_control {
            self.plan_congestion_control(at);
        }
        let station = &self.subnet.stations[at];
        let is_switch = station.is_switch();
        match stage {
            _ if station.failed || !station.lid.is_unicast() => {}
            Stage::Routes if is_switch => {
                self.plan_multicast(at);
                for block in self.subnet.tables[at].take_unwritten_linear() {
                    self.requests.push(Request::Write(at, Write::Linear(block)));
                }
            }
            Stage::Addresses => {
                let port = station.end_number();
                self.plan_pkeys(at);
                self.plan_port(Place { station: at, port }, PortState::UNCHANGED);
            }
            Stage::Arm => self.plan_links(at, PortState::ARMED),
            Stage::ActivateSwitches if is_switch => self.plan_links(at, PortState::ACTIVE),
            Stage::ActivateEndNodes if !is_switch => self.plan_links(at, PortState::ACTIVE),
            Stage::Check if is_switch => self.write(at, Write::CheckLinks),
            Stage::Check if !station.settled => self.write(at, Write::CheckName),
            _ => {}
        }
    }

    pub(super) fn plan_multicast(&mut self, at: usize) {
        let current = self.subnet.stations[at].switch.with_port_state_change(false);
        if self.switch_settings(at) != current {
            self.write(at, Write::Switch);
        }
        for block in self.subnet.tables[at].take_unwritten_multicast() {
            self.write(at, Write::Multicast(block));
        }
    }

    /// Moves each port of a station on to `goal`, if it and its peer have come to the state before.
    fn plan_links(&mut self, at: usize, goal: PortState) {
        let (station, before) = (&self.subnet.stations[at], PortState(goal.0 - 1));
        let is_ready = |peer: Place| {
            let far = &self.subnet.stations[peer.station];
            !far.failed && far.lid.is_unicast() && far.port(peer.port).info.state() >= before
        };
        let ports = station.numbered_ports();
        let ready = ports.filter(|&(number, port)| number == 0 || port.peer.is_some_and(is_ready));
        let ready: Vec<_> = ready.map(|(number, port)| (number, port.info.state())).collect();
        for (port, state) in ready {
            let place = Place { station: at, port };
            if goal == PortState::ARMED && port != 0 {
                self.plan_lanes(place);
            }
            self.plan_port(place, if state == before { goal } else { PortState::UNCHANGED });
        }
    }

    fn plan_lanes(&mut self, place: Place) {
        let lanes = PortInfo::vl_count(self.port_settings(place).operational_vls());
        let Place { station, port } = place;
        // A port with one lane need have neither table, and iPXE leaves a Set of one unanswered.
        if !self.subnet.stations[station].end_port().info.can(Capabilities::SL_MAPPING) {
            return;
        }
        if std::mem::replace(&mut self.subnet.port_mut(place).lanes, lanes) != lanes {
            self.write(station, Write::SlToVl(port));
            for block in lanes::ARBITRATION_BLOCKS {
                self.write(station, Write::Arbitration { port, block });
            }
        }
    }

    fn plan_port(&mut self, place: Place, state: PortState) {
        if state != PortState::UNCHANGED
            || self.port_settings(place) != self.subnet.port(place).info.unchanged()
        {
            self.write(place.station, Write::Port(place.port, state));
        }
    }

    fn switch_settings(&self, at: usize) -> SwitchInfo {
        let info = self.subnet.stations[at].switch.with_port_state_change(false);
        info.with_linear_top(self.subnet.top_lid())
            .with_multicast_top(self.subnet.tables[at].multicast_top())
            .with_life_time(LIFETIME)
    }

    fn port_settings(&self, place: Place) -> PortInfo {
        let station = &self.subnet.stations[place.station];
        let port = station.port(place.port);
        let mut info = port.info.unchanged();
        if let Some(peer) = port.peer {
            let far = &self.subnet.port(peer).info;
            info.set_neighbor_mtu(info.mtu_cap().min(far.mtu_cap()));
            info.set_operational_vls(info.vl_cap().min(far.vl_cap()));
        }
        if let Some(tables) = self.options.arbitration.as_ref().filter(|_| place.port != 0) {
            info.set_vl_high_limit(tables.high_limit);
        }
        if place.port != station.end_number() {
            let faces_end_node =
                port.peer.is_some_and(|peer| !self.subnet.stations[peer.station].is_switch());
            let enforces = faces_end_node && !port.pkeys.is_empty();
            return info
                .with_enforce_inbound(enforces)
                .with_enforce_outbound(enforces)
                .with_hoq_life(if faces_end_node { LEAF_LIFETIME } else { LIFETIME })
                .with_vl_stall_count(STALL_COUNT);
        }
        if info.can(Capabilities::MULTICAST_TRAP_SUPPRESSION) {
            info.set_multicast_trap_suppression(self.options.suppress_multicast_traps.into());
        }
        let reregister = self.options.client_reregister && station.reregister;
        let has_key = self.options.m_key != 0;
        info.with_lid(station.lid)
            .with_lmc(station.lmc)
            .with_sm_lid(self.subnet.own_lid())
            .with_sm_sl(0)
            .with_gid_prefix(Gid::DEFAULT_PREFIX)
            .with_subnet_timeout(LIFETIME)
            .with_m_key(self.options.m_key)
            .with_m_key_protection(if has_key { HIDE_M_KEY } else { 0 })
            .with_m_key_lease(if has_key { M_KEY_LEASE_SECONDS } else { 0 })
            .with_client_reregister(reregister && info.can(Capabilities::CLIENT_REREGISTRATION))
    }

    pub(super) fn write_smp(&self, at: usize, write: Write) -> Mad {
        let (station, tables) = (&self.subnet.stations[at], &self.subnet.tables[at]);
        // These attributes name a port on switches only.
        let named = |port: u8| if station.is_switch() { u32::from(port) } else { 0 };
        let (attribute, modifier, data) = match write {
            Write::Switch => (Attribute::SWITCH_INFO, 0, table_block([self.switch_settings(at).0])),
            Write::Linear(block) => {
                let data = tables.linear_blocks()[usize::from(block)];
                (Attribute::LINEAR_FORWARDING_TABLE, block.into(), data)
            }
            Write::Multicast(block) => {
                let data = tables.multicast_block(block);
                (Attribute::MULTICAST_FORWARDING_TABLE, block.modifier(), data)
            }
            Write::Port(port, state) => {
                let info = self.port_settings(Place { station: at, port }).with_state(state);
                (Attribute::PORT_INFO, port.into(), info.0)
            }
            Write::PKeys { port, block } => {
                let data = pkey_block(&station.port(port).pkeys, block);
                (Attribute::PKEY_TABLE, named(port) << 16 | u32::from(block), data)
            }
            Write::SlToVl(port) => {
                let modifier = if station.is_switch() { ALL_INPUTS | u32::from(port) } else { 0 };
                let table = lanes::sl_to_vl(station.port(port).lanes).to_be_bytes();
                (Attribute::SL_TO_VL_TABLE, modifier, table_block([table]))
            }
            Write::Arbitration { port, block } => {
                let data = lanes::arbitration(
                    station.port(port).lanes,
                    block,
                    self.options.arbitration.as_ref(),
                );
                (Attribute::VL_ARBITRATION_TABLE, u32::from(block) << 16 | named(port), data)
            }
            Write::Congestion(block) => return self.congestion_mad(at, block),
            Write::CheckLinks => (Attribute::SWITCH_INFO, 0, [0; 64]),
            Write::CheckName => (Attribute::NODE_DESCRIPTION, 0, [0; 64]),
        };
        let is_check = matches!(write, Write::CheckLinks | Write::CheckName);
        let method = if is_check { Method::GET } else { Method::SET };
        let mut smp = Mad::directed(method, attribute, modifier, &station.path);
        smp.set_smp_data(data);
        smp
    }

    pub(super) fn take_write(&mut self, at: usize, write: Write, answer: &Mad) {
        let station = &mut self.subnet.stations[at];
        match write {
            Write::Switch => station.switch = answer.data(),
            Write::CheckName => station.description = answer.data(),
            Write::CheckLinks => {
                let old = std::mem::replace(&mut station.switch, answer.data());
                self.sweep_wanted |= station.switch.port_state_change();
                // It has rebooted during this sweep, which the next could no longer tell.
                if old.linear_top() != station.switch.linear_top() {
                    self.subnet.tables[at].mark_unwritten();
                    self.sweep_wanted = true;
                }
            }
            Write::Port(port, _) => {
                let old = std::mem::replace(&mut station.port_mut(port).info, answer.data());
                self.has_roused_host |=
                    station.reregister && !station.is_switch() && old.state() == PortState::INIT;
                station.reregister &= port != station.end_number();
                // Its trap may have had no SM to go to.
                let is_sm = |info: &PortInfo| info.can(Capabilities::IS_SM);
                self.sweep_wanted |= is_sm(&old) != is_sm(&station.port(port).info);
            }
            _ => {}
        }
    }

    pub(super) fn fail_write(&mut self, at: usize, write: Write) {
        let station = &mut self.subnet.stations[at];
        (station.failed, station.settled) = (true, false);
        match write {
            Write::Linear(_) | Write::Multicast(_) => self.subnet.tables[at].mark_unwritten(),
            Write::SlToVl(port) | Write::Arbitration { port, .. } => {
                station.port_mut(port).lanes = 0
            }
            Write::Congestion(_) => station.controls_congestion = false,
            _ => {}
        }
    }

    /// Notes which stations the next sweep can take as they are. A link that bounced in this one
    /// may have been made Active with a card that had lost its settings.
    pub(super) fn settle(&mut self) {
        for at in 0..self.subnet.stations.len() {
            let station = &self.subnet.stations[at];
            let is_steady = |peer: Place| {
                let far = &self.subnet.stations[peer.station];
                !far.failed && !far.switch.port_state_change()
            };
            let is_done = !station.failed
                && station.end_port().info.state() == PortState::ACTIVE
                && station.end_port().peer.is_none_or(is_steady);
            self.subnet.stations[at].settled |= is_done;
        }
    }
}
