//! The congestion control agent: its settings, its key and its log (IBA annex A10).

use std::collections::VecDeque;
use std::time::Duration;

use super::{Agent, Arrival, Throttle};
use crate::Time;
use crate::layout::Layout;
use crate::mad::congestion::{
    CaCongestionSetting, CaLog, CaLogEntry, CongestionControlTable, CongestionInfo,
    CongestionKeyInfo, PortCongestionSetting, PortMask, SwitchCongestionSetting, SwitchLog,
    SwitchLogEntry,
};
use crate::mad::{Attribute, ClassPortInfo, Mad, Method, Status};
use crate::packet::Lrh;

/// The unit of timestamps, and of a sender's timer.
pub(super) const TICK_NANOS: u64 = 1024;
const PORTS_PER_BLOCK: usize = 48;
const SWITCH_LOG: u8 = 1;
const CA_LOG: u8 = 2;
const SWITCH_LOG_ENTRIES: usize = 15;
const CA_LOG_ENTRIES: usize = 13;

/// What an end port holds, once a manager has spoken to it.
#[derive(Clone, Debug, Default)]
pub(super) struct Congestion {
    pub sender: SenderSettings,
    /// By service level, for when its QPs share an index.
    pub shared: [Option<Throttle>; 16],
    switch: SwitchCongestionSetting,
    /// By port number.
    ports: Vec<PortCongestionSetting>,
    key: CongestionKeyInfo,
    /// When anyone may read the key again.
    lease: Option<Time>,
    log: Log,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SenderSettings {
    pub levels: CaCongestionSetting,
    pub limit: u16,
    pub table: [CongestionControlTable; CongestionControlTable::BLOCKS as usize],
}

/// Reading it clears the count and the maps, and leaves the entries.
#[derive(Clone, Debug, Default)]
struct Log {
    events: u16,
    ports: PortMask,
    service_levels: u16,
    marked: VecDeque<SwitchLogEntry>,
    notified: VecDeque<CaLogEntry>,
}

/// When a switch's port sets FECN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marking {
    /// Its threshold is not zero.
    pub setting: PortCongestionSetting,
    /// Whether it marks also when it lacks credit.
    pub as_victim: bool,
}

pub(super) fn timestamp(now: Time) -> u32 {
    ((now.as_nanos() / TICK_NANOS) & 0xffff_ffff) as u32
}

fn keep_latest<T>(entries: &mut VecDeque<T>, entry: T, room: usize) {
    entries.truncate(room - 1);
    entries.push_front(entry);
}

fn write_log<E: Layout>(answer: &mut Mad, head: &impl Layout, entries: &VecDeque<E>) {
    let bytes = head.as_bytes().iter().chain(entries.iter().flat_map(E::as_bytes));
    answer.log_bytes_mut().iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte);
}

impl Congestion {
    pub fn log_becn(&mut self, entry: CaLogEntry) {
        self.log.events = self.log.events.saturating_add(1);
        self.log.service_levels |= 1 << entry.sl();
        keep_latest(&mut self.log.notified, entry, CA_LOG_ENTRIES);
    }

    fn read_log(&mut self, is_switch: bool, answer: &mut Mad, now: Time) {
        let (log, now) = (&mut self.log, timestamp(now));
        let events = std::mem::take(&mut log.events);
        if is_switch {
            let head = SwitchLog::default().with_log_type(SWITCH_LOG).with_events(events);
            let head = head.with_now(now).with_ports(std::mem::take(&mut log.ports));
            write_log(answer, &head, &log.marked);
        } else {
            let head = CaLog::default().with_log_type(CA_LOG).with_events(events).with_now(now);
            let head = head.with_service_levels(std::mem::take(&mut log.service_levels));
            write_log(answer, &head, &log.notified);
        }
    }

    /// Credit starvation is not offered, so its fields stay zero.
    fn set_switch(&mut self, new: &SwitchCongestionSetting) {
        let means = |fields| new.control_map() & fields != 0;
        self.switch.set_control_map(new.control_map());
        if means(SwitchCongestionSetting::VICTIM_MASK) {
            self.switch.set_victim_mask(new.victim_mask());
        }
        if means(SwitchCongestionSetting::THRESHOLD) {
            self.switch.set_threshold(new.threshold());
            self.switch.set_packet_size(new.packet_size());
            for port in &mut self.ports {
                *port = port.with_threshold(new.threshold()).with_packet_size(new.packet_size());
            }
        }
        if means(SwitchCongestionSetting::MARKING_RATE) {
            self.switch.set_marking_rate(new.marking_rate());
            self.ports.iter_mut().for_each(|port| port.set_marking_rate(new.marking_rate()));
        }
    }

    fn serve_ports(&mut self, request: &Mad, answer: &mut Mad) -> Result<(), Status> {
        let block = self.ports.chunks_mut(PORTS_PER_BLOCK).nth(request.modifier() as usize);
        let asked = request.data_bytes().as_chunks().0.iter().map(|&it| PortCongestionSetting(it));
        let places = answer.data_bytes_mut().as_chunks_mut().0;
        for ((port, new), place) in
            block.ok_or(Status::INVALID_VALUE)?.iter_mut().zip(asked).zip(places)
        {
            if request.method() == Method::SET && new.valid() && !new.is_starvation() {
                *port = new;
            }
            *place = port.0;
        }
        Ok(())
    }
}

impl SenderSettings {
    fn set_levels(&mut self, new: &CaCongestionSetting) {
        self.levels.set_by_sl(new.by_sl());
        self.levels.set_control_map(new.control_map());
        for sl in (0..16).filter(|sl| new.control_map() >> sl & 1 != 0) {
            self.levels.set_entry(sl, new.entry(sl));
        }
    }

    fn serve_table(&mut self, request: &Mad, answer: &mut Mad) -> Result<(), Status> {
        let block = self.table.get_mut(request.modifier() as usize).ok_or(Status::INVALID_VALUE)?;
        if request.method() == Method::SET {
            let new: CongestionControlTable = request.data();
            if new.limit() / CongestionControlTable::BLOCK >= CongestionControlTable::BLOCKS.into()
            {
                return Err(Status::INVALID_VALUE);
            }
            (*block, self.limit) = (new, new.limit());
        }
        answer.set_data(&block.with_limit(self.limit));
        Ok(())
    }
}

impl Agent {
    /// How a switch's port marks packets, if it does.
    pub fn marking(&self, port: u8) -> Option<Marking> {
        let congestion = self.port(self.end_port(port)).congestion.as_ref()?;
        let setting = *congestion.ports.get(usize::from(port))?;
        let as_victim = congestion.switch.victim_mask().contains(port);
        (setting.threshold() != 0).then_some(Marking { setting, as_victim })
    }

    /// Logs a packet that a switch's port has marked.
    pub fn note_marking(&mut self, port: u8, lrh: Lrh, now: Time) {
        let Some(congestion) = &mut self.port_mut(0).congestion else { return };
        let entry = SwitchLogEntry::default().with_slid(lrh.slid()).with_dlid(lrh.dlid());
        let log = &mut congestion.log;
        log.events = log.events.saturating_add(1);
        log.ports.insert(port);
        let entry = entry.with_sl(lrh.sl()).with_timestamp(timestamp(now));
        keep_latest(&mut log.marked, entry, SWITCH_LOG_ENTRIES);
    }

    /// The CC_Key works as the M_Key does, but a violation sends no trap.
    pub(super) fn admits_cc_key(&mut self, request: &Mad, arrival: Arrival, now: Time) -> bool {
        let port = self.port_mut(self.end_port(arrival.port));
        let Some(congestion) = &mut port.congestion else { return true };
        let Congestion { key, lease, .. } = &mut **congestion;
        if lease.take_if(|ends| *ends <= now).is_some() {
            key.set_protect(false);
        }
        if key.key() == request.cc_key() {
            *lease = None;
            return true;
        }
        let is_open = key.key() == 0 || request.method() == Method::GET && !key.protect();
        if is_open || !arrival.check_m_key {
            return true;
        }
        if key.lease() != 0 {
            lease.get_or_insert(now + Duration::from_secs(key.lease().into()));
        }
        key.set_violations(key.violations().saturating_add(1));
        false
    }

    pub(super) fn serve_congestion(
        &mut self,
        request: &Mad,
        arrival: Arrival,
        answer: &mut Mad,
        now: Time,
    ) -> Result<(), Status> {
        let (is_switch, is_set) = (self.is_switch(), request.method() == Method::SET);
        let ports = if is_switch { usize::from(self.port_count()) + 1 } else { 0 };
        let port = self.port_mut(self.end_port(arrival.port));
        let congestion = port.congestion.get_or_insert_default();
        congestion.ports.resize(ports, PortCongestionSetting::default().with_valid(true));
        answer.log_bytes_mut().fill(0);
        match request.attribute() {
            Attribute::CLASS_PORT_INFO => {
                let info = ClassPortInfo::default().with_base_version(1).with_response_time(18);
                answer.set_data(&info.with_class_version(request.class().version()));
            }
            Attribute::CONGESTION_INFO if !is_set => {
                let blocks = if is_switch { 0 } else { CongestionControlTable::BLOCKS };
                answer.set_data(&CongestionInfo::default().with_table_cap(blocks));
            }
            Attribute::CONGESTION_KEY_INFO => {
                if is_set {
                    congestion.key = request.data();
                }
                answer.set_data(&congestion.key);
            }
            Attribute::CONGESTION_LOG if !is_set => congestion.read_log(is_switch, answer, now),
            Attribute::TIMESTAMP if !is_set => {
                answer.data_bytes_mut()[..4].copy_from_slice(&timestamp(now).to_be_bytes());
            }
            Attribute::SWITCH_CONGESTION_SETTING if is_switch => {
                if is_set {
                    congestion.set_switch(&request.data());
                }
                answer.set_data(&congestion.switch);
            }
            Attribute::SWITCH_PORT_CONGESTION_SETTING if is_switch => {
                congestion.serve_ports(request, answer)?;
            }
            Attribute::CA_CONGESTION_SETTING if !is_switch => {
                if is_set {
                    congestion.sender.set_levels(&request.data());
                }
                answer.set_data(&congestion.sender.levels);
            }
            Attribute::CONGESTION_CONTROL_TABLE if !is_switch => {
                congestion.sender.serve_table(request, answer)?;
            }
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
        Ok(())
    }
}
