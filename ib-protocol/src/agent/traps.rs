//! Traps: raised, sent again until the SM represses them, and limited in rate (IBA 13.4.9).

use std::time::Duration;

use super::{Agent, AgentEvent};
use crate::Time;
use crate::mad::{Attribute, Capabilities, Class, Counter, Mad, Method, Notice, TrapNumber};
use crate::packet::View;

/// About the usual subnet timeout. Each later wait is twice the one before.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_SENDS: u32 = 6;
/// Trap 259's bits for the LIDs, P_Key, SL and QPs; and for the GIDs.
const LOCAL_DETAILS: u16 = 0xfc00;
const GLOBAL_DETAILS: u16 = 0x0300;

/// A port has one trap of each number on its way, and the newest of the rest waits behind it.
#[derive(Clone, Debug)]
struct Pending {
    port: u8,
    tid: u64,
    notice: Notice,
    next: Option<Notice>,
    sends: u32,
    deadline: Time,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Traps {
    pending: Vec<Pending>,
    last_tid: u64,
}

impl Agent {
    /// Counts a packet that `port` dropped for its P_Key, and raises trap 257, or 259 at a
    /// switch's port that takes a cable.
    #[cold]
    pub fn bad_pkey(&mut self, port: u8, packet: &View<'_>, now: Time) {
        let (end_port, pkey) = (self.end_port(port), packet.bth.pkey());
        let info = &mut self.port_mut(end_port).info;
        info.set_p_key_violations(info.p_key_violations().saturating_add(1));
        let (lid, suppression) = (info.lid(), info.multicast_trap_suppression() != 0);
        let both_limited = !pkey.is_full() && self.port(port).pkeys().contains(&pkey);
        if suppression && both_limited && pkey.0 != 0 && packet.lrh.dlid().is_multicast() {
            return;
        }
        let notice = if port == end_port {
            violation(TrapNumber::BAD_P_KEY, packet).with_key(pkey.0.into())
        } else {
            violation(TrapNumber::BAD_P_KEY_AT_SWITCH, packet)
                .with_valid_details(LOCAL_DETAILS | packet.grh.map_or(0, |_| GLOBAL_DETAILS))
                .with_switch_pkey(pkey)
                .with_enforcing_lid(lid)
                .with_enforcing_port(port)
        };
        self.raise(end_port, notice, now);
    }

    /// Counts a packet that `port` dropped for its Q_Key, and raises trap 258.
    #[cold]
    pub fn bad_qkey(&mut self, port: u8, packet: &View<'_>, now: Time) {
        let port = self.end_port(port);
        let info = &mut self.port_mut(port).info;
        info.set_q_key_violations(info.q_key_violations().saturating_add(1));
        let notice = violation(TrapNumber::BAD_Q_KEY, packet).with_key(packet.deth.qkey());
        self.raise(port, notice, now);
    }

    /// Raises trap 129, 130 or 131 about a port, and counts the errors that lie behind the first two.
    pub fn report_link_errors(&mut self, port: u8, trap: TrapNumber, now: Time) {
        if trap == TrapNumber::LINK_INTEGRITY {
            self.port_mut(port).count(Counter::LocalLinkIntegrityErrors);
        } else if trap == TrapNumber::BUFFER_OVERRUN {
            self.port_mut(port).count(Counter::ExcessiveBufferOverrunErrors);
        }
        let end_port = self.end_port(port);
        let notice = Notice::generic(trap).with_lid(self.port(end_port).lid()).with_port(port);
        self.raise(end_port, notice, now);
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.traps.pending.iter().map(|trap| trap.deadline).min()
    }

    /// Sends again each trap that the SM has not repressed in time.
    pub fn handle_timeout(&mut self, now: Time) {
        while let Some(index) = self.traps.pending.iter().position(|trap| trap.deadline <= now) {
            let trap = self.traps.pending.remove(index);
            if trap.sends < MAX_SENDS {
                self.send_trap(trap, now);
            } else if let Some(next) = trap.next {
                self.raise(trap.port, next, now);
            }
        }
    }

    pub(super) fn report_local_change(&mut self, port: u8, renamed: bool, now: Time) {
        let info = &self.port(port).info;
        if info.can(Capabilities::MASK_NOTICE) {
            let notice = Notice::generic(TrapNumber::LOCAL_CHANGE)
                .with_lid(info.lid())
                .with_capabilities(info.capabilities())
                .with_capabilities2(info.capabilities2())
                .with_other_local_changes(renamed)
                .with_description_changed(renamed);
            self.raise(port, notice, now);
        }
    }

    pub(super) fn raise(&mut self, port: u8, mut notice: Notice, now: Time) {
        // A switch's port 0 sends traps 129 to 131 for each of its other ports.
        let subject =
            |it: &Notice| (it.trap(), it.trap().is_about_link_errors().then(|| it.port()));
        let same =
            |trap: &&mut Pending| trap.port == port && subject(&trap.notice) == subject(&notice);
        if let Some(trap) = self.traps.pending.iter_mut().find(same) {
            let is_rename = |waiting: Notice| {
                waiting.trap() == TrapNumber::LOCAL_CHANGE && waiting.description_changed()
            };
            if trap.next.is_some_and(is_rename) {
                notice = notice.with_other_local_changes(true).with_description_changed(true);
            }
            trap.next = Some(notice);
        } else {
            self.traps.last_tid += 1;
            let tid = self.traps.last_tid;
            self.send_trap(Pending { port, tid, notice, next: None, sends: 0, deadline: now }, now);
        }
    }

    pub(super) fn repress(&mut self, tid: u64, now: Time) {
        // Linux writes its agent's number into the upper half of a trap that it forwards.
        let same = |trap: &Pending| (trap.tid ^ tid) << 32 == 0;
        if let Some(index) = self.traps.pending.iter().position(same)
            && let Pending { port, next: Some(next), .. } = self.traps.pending.remove(index)
        {
            self.raise(port, next, now);
        }
    }

    /// Forgets the trap if the port has no link or knows no SM.
    fn send_trap(&mut self, trap: Pending, now: Time) {
        let port = self.port(trap.port);
        if port.link.is_none() || port.sm_lid().0 == 0 || !port.info.can(Capabilities::TRAPS) {
            return;
        }
        let producer = self.info.node_type().0.into();
        let mad = Mad::request(Class::SUBNET, Method::TRAP, Attribute::NOTICE, 0)
            .with_tid(trap.tid)
            .with_m_key(port.info.m_key())
            .with_data(&trap.notice.with_producer(producer).with_issuer_lid(port.lid()));
        self.emit(AgentEvent::Trap { port: trap.port, mad: Box::new(mad) });
        let deadline = now + FIRST_WAIT * (1 << trap.sends);
        self.traps.pending.push(Pending { sends: trap.sends + 1, deadline, ..trap });
    }
}

fn violation(trap: TrapNumber, packet: &View<'_>) -> Notice {
    let grh = packet.grh.unwrap_or_default();
    Notice::generic(trap)
        .with_lid(packet.lrh.slid())
        .with_dlid(packet.lrh.dlid())
        .with_sl(packet.lrh.sl())
        .with_source_qp(packet.deth.source_qp())
        .with_dest_qp(packet.bth.dest_qp())
        .with_sgid(grh.sgid())
        .with_dgid(grh.dgid())
}
