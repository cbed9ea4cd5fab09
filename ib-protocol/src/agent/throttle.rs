//! How a sender slows down on BECNs, and recovers (IBA annex A10).

use super::Agent;
use super::congestion::{Congestion, SenderSettings, TICK_NANOS, timestamp};
use crate::mad::Counter;
use crate::mad::congestion::{CaLogEntry, CongestionControlTable};
use crate::packet::Transport;
use crate::{Lid, Qpn, Time};

/// A QP's index into its port's congestion control table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    index: u16,
    /// The timer's ticks up to here have been taken off the index.
    updated: Time,
    slowdown: u32,
}

/// The connection that a BECN has come for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Becn {
    pub sl: u8,
    pub transport: Transport,
    pub local_qp: Qpn,
    pub remote_qp: Qpn,
    pub remote_lid: Lid,
}

impl Throttle {
    /// One that delays nothing yet. Its timer runs `slowdown` times slower than it is set to.
    pub fn new(slowdown: u32) -> Self {
        Self { index: 0, updated: Time::ZERO, slowdown: slowdown.max(1) }
    }

    /// Raises the index by `increase`, after the timer has lowered it.
    fn step(&mut self, settings: &SenderSettings, sl: u8, increase: u8, now: Time) -> u16 {
        let entry = settings.levels.entry(sl);
        let period = u64::from(entry.timer()) * TICK_NANOS * u64::from(self.slowdown);
        if self.index != 0 && period != 0 {
            let ticks = (now.as_nanos() / period).saturating_sub(self.updated.as_nanos() / period);
            self.index = self.index.saturating_sub(ticks.try_into().unwrap_or(u16::MAX));
        }
        self.updated = now;
        self.index = (self.index.max(entry.min().into()) + u16::from(increase)).min(settings.limit);
        self.index
    }
}

impl Congestion {
    fn step(&mut self, own: &mut Throttle, sl: u8, increase: u8, now: Time) -> u16 {
        let throttle = if self.sender.levels.by_sl() {
            self.shared[usize::from(sl & 0xf)].get_or_insert(*own)
        } else {
            own
        };
        throttle.step(&self.sender, sl, increase, now)
    }
}

impl Agent {
    /// Counts a packet that has arrived with FECN. Its receiver then sends a CNP.
    pub fn note_fecn(&mut self, port: u8, sl: u8) {
        let port = self.port_mut(port);
        port.count(Counter::PortPktRcvFECN);
        port.count(Counter::PortSLRcvFECN0.plus(sl & 0xf));
    }

    /// Counts a packet that has arrived with BECN, and slows its QP down.
    pub fn note_becn(&mut self, port: u8, throttle: &mut Throttle, becn: &Becn, now: Time) {
        let (port, sl) = (self.port_mut(port), becn.sl & 0xf);
        port.count(Counter::PortPktRcvBECN);
        port.count(Counter::PortSLRcvBECN0.plus(sl));
        let local_lid = port.lid();
        let Some(congestion) = &mut port.congestion else { return };
        let entry = congestion.sender.levels.entry(sl);
        let index = congestion.step(throttle, sl, entry.increase(), now);
        if entry.trigger_threshold() != 0 && index >= entry.trigger_threshold().into() {
            let entry = CaLogEntry::default()
                .with_local_qp(becn.local_qp)
                .with_sl(sl)
                .with_service_type(becn.transport.0)
                .with_remote_qp(becn.remote_qp)
                .with_local_lid(local_lid)
                .with_remote_lid(becn.remote_lid);
            congestion.log_becn(entry.with_timestamp(timestamp(now)));
        }
    }

    /// How long a QP waits after a packet that takes `packet_time`, in the same unit.
    #[inline]
    pub fn injection_delay(
        &mut self,
        port: u8,
        throttle: &mut Throttle,
        sl: u8,
        packet_time: u64,
        now: Time,
    ) -> u64 {
        let Some(congestion) = &mut self.port_mut(port).congestion else { return 0 };
        let index = congestion.step(throttle, sl, 0, now);
        let block = &congestion.sender.table[usize::from(index / CongestionControlTable::BLOCK)];
        let entry = block.entry(index);
        packet_time.saturating_mul(entry.multiplier().into()) >> entry.shift()
    }
}
