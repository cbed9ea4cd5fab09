//! One queue pair's state, and what its two halves share.

use ib_protocol::Diagnosis;
use ib_protocol::agent::Port;
use ib_protocol::diagnosis::Object;
use ib_protocol::packet::{Bth, Grh, Lrh, Operation, Transport, Writer};
use ib_protocol::{Lid, Mtu, Packet, Psn, Qpn, Time};

use super::errors::FlushPoll;
use super::requester::Requester;
use super::responder::Responder;
use crate::abi::context::{Migration, QpContext, QpState, Route, Service};
use crate::abi::entry::{Cqe, Event};
use crate::hca::Hca;

/// A packet on its way out of a QP.
pub(crate) struct Outgoing {
    pub packet: Packet,
    pub port: u8,
    pub sender: Qpn,
    pub force_loopback: bool,
}

#[derive(Default)]
pub(super) struct Qp {
    pub context: QpContext,
    /// For QP0 and QP1, the number that the wire knows them by.
    pub special: Option<Qpn>,
    pub requester: Requester,
    pub responder: Responder,
    pub flush_poll: Option<FlushPoll>,
    /// A CQ refused a completion. The QP fails once the step in hand is over.
    pub lost_completion: bool,
    /// Whether RST2INIT made it, so that it has rings and counts as a user of its CQs and SRQ.
    pub has_queues: bool,
    pub in_urgent_line: bool,
    pub in_ready_line: bool,
    /// Its entry in the card's timers, which may be earlier than it needs.
    pub timer: Option<Time>,
}

impl Qp {
    #[inline]
    pub fn qpn(&self) -> Qpn {
        self.context.qpn()
    }

    #[inline]
    pub fn state(&self) -> QpState {
        self.context.state()
    }

    #[inline]
    pub fn is_reliable(&self) -> bool {
        matches!(self.context.service(), Service::RC | Service::XRC)
    }

    #[inline]
    pub fn transport(&self) -> Transport {
        match self.context.service() {
            Service::RC => Transport::RC,
            Service::UC => Transport::UC,
            Service::XRC => Transport::XRC,
            _ => Transport::UD,
        }
    }

    #[inline]
    pub fn port(&self) -> u8 {
        self.context.path().port()
    }

    #[inline]
    pub fn mtu(&self) -> u32 {
        Mtu::from_code(self.context.mtu()).unwrap_or(Mtu::B256).bytes()
    }

    /// How many packets a message takes. An empty one takes one.
    #[inline]
    pub fn packets_for(&self, length: u32) -> u32 {
        length.div_ceil(self.mtu()).max(1)
    }

    #[inline]
    pub fn principal(&self, pd: u32) -> crate::memory::Principal {
        let may_use_reserved_lkey = self.context.reserved_lkey();
        crate::memory::Principal { pd, qpn: self.qpn(), may_use_reserved_lkey }
    }

    /// The context, with the fields that traffic has moved.
    pub fn current_context(&self) -> QpContext {
        let context = self.requester.show_in(self.context);
        self.responder.show_in(context)
    }

    #[inline(always)]
    pub fn deadline(&self) -> Option<Time> {
        if self.flush_poll.is_none() && self.responder.held_packet.is_none() {
            return self.requester.wait.deadline();
        }
        let poll = self.flush_poll.map(|poll| poll.at);
        let held = self.responder.held_packet.as_ref().map(|&(at, _)| at);
        Time::earliest(self.requester.wait.deadline(), Time::earliest(poll, held))
    }

    pub fn handle_timeout(&mut self, hca: &mut Hca) {
        let now = hca.now;
        if self.responder.held_packet.as_ref().is_some_and(|&(at, _)| at <= now) {
            self.release_held_packet(hca);
        }
        if self.requester.wait.deadline().is_some_and(|at| at <= now) {
            self.end_wait(hca);
        }
        if self.flush_poll.is_some_and(|poll| poll.at <= now) {
            self.poll_for_flush(hca);
        }
    }

    pub fn report(&self, hca: &mut Hca, diagnosis: Box<Diagnosis>) {
        hca.outbox.report_on(Object::Qp(self.qpn()), diagnosis);
    }

    pub fn raise(&self, hca: &mut Hca, event: Event) {
        hca.raise_about(event, self.qpn().0);
    }

    #[inline(always)]
    pub fn post(&mut self, hca: &mut Hca, cqn: u32, cqe: Cqe, solicited: bool) {
        self.lost_completion |= !hca.complete(cqn, cqe.with_qpn(self.qpn()), solicited);
    }

    /// The transport header of a packet to this QP's peer.
    #[inline(always)]
    pub fn bth(&self, hca: &Hca, operation: Operation, psn: Psn) -> Bth {
        let pkey = hca.agent.port(self.port()).pkey(self.context.path().pkey_index().into());
        Bth::default()
            .with_transport(self.transport())
            .with_operation(operation)
            .with_migrated(self.context.migration() == Migration::MIGRATED)
            .with_pkey(pkey)
            .with_dest_qp(self.context.remote_qpn())
            .with_psn(psn)
    }

    /// Starts a packet on the primary path.
    #[inline(always)]
    pub fn begin_packet(&self, hca: &Hca, bth: Bth) -> Writer {
        let path = self.context.path();
        begin_packet(hca.agent.port(path.port()), &path.route(), path.sl(), bth)
    }

    #[inline(always)]
    pub fn outgoing(&self, hca: &mut Hca, packet: Packet, force_loopback: bool) -> Outgoing {
        hca.counters.set(self.context.path().counter_set()).sent.add(packet.wire_len());
        Outgoing { packet, port: self.port(), sender: self.qpn(), force_loopback }
    }
}

/// The low bits of a LID that choose among a port's paths.
#[inline]
pub(super) fn path_mask(port: &Port) -> u16 {
    (1 << port.lmc()) - 1
}

#[inline(always)]
pub(super) fn begin_packet(port: &Port, route: &Route, sl: u8, bth: Bth) -> Writer {
    let lrh = Lrh::default()
        .with_vl(port.vl_for(sl))
        .with_sl(sl)
        .with_dlid(route.dlid())
        .with_slid(Lid(port.lid().0 | u16::from(route.path_bits()) & path_mask(port)));
    let grh = route.global().then(|| {
        Grh::default()
            .with_traffic_class(route.traffic_class())
            .with_flow_label(route.flow_label())
            .with_hop_limit(route.hop_limit())
            .with_sgid(port.gid(route.gid_index().into()).unwrap_or_default())
            .with_dgid(route.dgid())
    });
    Packet::begin(lrh, grh, bth)
}
