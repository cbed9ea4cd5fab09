//! The SM's one policy for congestion control.

use ib_protocol::mad::congestion::{
    CaCongestionEntry, CaCongestionSetting, CongestionControlTable, PortMask,
    SwitchCongestionSetting, TableEntry,
};
use ib_protocol::mad::{Attribute, Class, Mad, Method, PortState};

use super::SubnetManager;
use super::requests::Write;

const THRESHOLD: u8 = 15;
/// In credits: ACKs and MADs are not marked.
const PACKET_SIZE: u8 = 8;
const MARKING_RATE: u16 = 10;
const TIMER: u16 = 75;
const INCREASE: u8 = 1;
/// The table counts in eighths of a packet's time.
const SHIFT: u8 = 3;

impl SubnetManager {
    pub(super) fn plan_congestion_control(&mut self, at: usize) {
        let station = &mut self.subnet.stations[at];
        let is_up = !station.failed && station.end_port().info.state() == PortState::ACTIVE;
        if is_up && !std::mem::replace(&mut station.controls_congestion, true) {
            let blocks = if station.is_switch() { 0 } else { CongestionControlTable::BLOCKS };
            self.write(at, Write::Congestion(None));
            (0..blocks).for_each(|block| self.write(at, Write::Congestion(Some(block))));
        }
    }

    /// Sets a block of a CA's table, or else a node's settings.
    pub(super) fn congestion_mad(&self, at: usize, block: Option<u8>) -> Mad {
        let set =
            |attribute, modifier| Mad::request(Class::CONGESTION, Method::SET, attribute, modifier);
        let station = &self.subnet.stations[at];
        if let Some(block) = block {
            set(Attribute::CONGESTION_CONTROL_TABLE, block.into()).with_data(&table(block))
        } else if station.is_switch() {
            // A CA that takes its packets in slowly cannot mark them, so its switch has to.
            let mut victims = PortMask::default();
            for (number, port) in station.numbered_ports() {
                if port.peer.is_none_or(|peer| !self.subnet.stations[peer.station].is_switch()) {
                    victims.insert(number);
                }
            }
            let fields = SwitchCongestionSetting::VICTIM_MASK
                | SwitchCongestionSetting::THRESHOLD
                | SwitchCongestionSetting::MARKING_RATE;
            let setting = SwitchCongestionSetting::default()
                .with_control_map(fields)
                .with_victim_mask(victims)
                .with_threshold(THRESHOLD)
                .with_packet_size(PACKET_SIZE)
                .with_marking_rate(MARKING_RATE);
            set(Attribute::SWITCH_CONGESTION_SETTING, 0).with_data(&setting)
        } else {
            let mut setting = CaCongestionSetting::default().with_control_map(u16::MAX);
            let entry = CaCongestionEntry::default().with_timer(TIMER).with_increase(INCREASE);
            (0..16).for_each(|sl| setting.set_entry(sl, entry.with_trigger_threshold(1)));
            set(Attribute::CA_CONGESTION_SETTING, 0).with_data(&setting)
        }
    }
}

fn table(block: u8) -> CongestionControlTable {
    const BLOCK: u16 = CongestionControlTable::BLOCK;
    let limit = BLOCK * u16::from(CongestionControlTable::BLOCKS) - 1;
    let mut table = CongestionControlTable::default().with_limit(limit);
    for index in (u16::from(block) * BLOCK..).take(BLOCK.into()) {
        // Its steps widen, so the first spare a victim and the last slow a sender 80-fold.
        let multiplier = index + index * index / 32;
        table.set_entry(index, TableEntry::default().with_shift(SHIFT).with_multiplier(multiplier));
    }
    table
}
