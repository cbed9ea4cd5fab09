//! One queue pair: its two halves, and the changes of state that concern both.

use ib_protocol::packet::{Transport, View};
use ib_protocol::{Packet, Psn, Qpn, Time, diagnosis};

use crate::attributes::path_mask;
use crate::common::Common;
use crate::requester::{Credits, Requester, SendError, Wait};
use crate::responder::{Rejection, Responder};
use crate::{Adapter, Event, Migration, QpAttributes, QpState, Service, Traffic, WorkError};

/// A queue pair that has left RESET.
pub struct Qp<A: Adapter> {
    pub(crate) common: Common<A>,
    pub(crate) requester: Requester,
    pub(crate) responder: Responder,
    /// Whether the next free turn is the responder's.
    responder_has_turn: bool,
    pub(crate) in_urgent_queue: bool,
    pub(crate) in_ready_queue: bool,
    /// Its entry in the engine's timers, which may be earlier than it needs.
    pub(crate) timer: Option<Time>,
}

/// A transition that the card has checked.
pub struct Modification {
    /// All of them, with the new state.
    pub attributes: QpAttributes,
    /// It counts from RTR to RTS.
    pub send_psn: Psn,
    /// It counts on the way to RTR.
    pub receive_psn: Psn,
    /// Whether the end of draining raises an event.
    pub report_drained: bool,
}

/// How far a QP's traffic has come.
pub struct Progress {
    /// Just past the furthest packet sent.
    pub send_psn: Psn,
    pub last_acked_psn: Psn,
    pub receive_psn: Psn,
    pub msn: u32,
    /// The index of the oldest send WQE that has not completed, and of the next to start.
    pub oldest_send: u32,
    pub next_send: u32,
    pub sends_in_flight: usize,
    pub retries_used: u8,
    pub rnr_retries_used: u8,
    /// What the send queue waits for, if anything.
    pub waits_for: Option<&'static str>,
}

/// A packet on its way out of a QP.
pub(crate) struct Outgoing {
    pub packet: Packet,
    pub force_loopback: bool,
}

impl<A: Adapter> Qp<A> {
    pub(crate) fn new(attributes: QpAttributes, queues: A::Queues) -> Self {
        Self {
            common: Common { attributes, queues, lost_completion: false },
            requester: Requester::default(),
            responder: Responder::default(),
            responder_has_turn: false,
            in_urgent_queue: false,
            in_ready_queue: false,
            timer: None,
        }
    }

    pub fn attributes(&self) -> &QpAttributes {
        &self.common.attributes
    }

    pub fn queues(&self) -> &A::Queues {
        &self.common.queues
    }

    pub fn queues_mut(&mut self) -> &mut A::Queues {
        &mut self.common.queues
    }

    pub fn into_queues(self) -> A::Queues {
        self.common.queues
    }

    pub fn progress(&self) -> Progress {
        let (requester, (sends_in_flight, oldest_send)) =
            (&self.requester, self.requester.outstanding());
        Progress {
            send_psn: requester.sent_end,
            last_acked_psn: requester.unacked.previous(),
            receive_psn: self.responder.expected,
            msn: self.responder.msn,
            oldest_send,
            next_send: requester.next_index,
            sends_in_flight,
            retries_used: requester.retries_used,
            rnr_retries_used: requester.rnr_retries_used,
            waits_for: match requester.wait {
                Wait::None => None,
                Wait::ForAck(_) => Some("ack"),
                Wait::ForReceiver(_) => Some("receiver"),
                Wait::ForCheck(_) => Some("buffer check"),
            },
        }
    }

    pub fn modify(&mut self, card: &mut A, change: &Modification) {
        let (qp, requester) = (&mut self.common, &mut self.requester);
        let old = std::mem::replace(&mut qp.attributes, change.attributes);
        requester.stalled = false;
        if old.service == Service::Dci {
            // Its peer is that of its latest request.
            (qp.attributes.path.route, qp.attributes.remote_qpn) = (old.path.route, old.remote_qpn);
        }
        match (old.state, qp.state) {
            (_, QpState::Rtr) => self.responder.expected = change.receive_psn,
            (QpState::Rtr, _) => {
                requester.start_at(change.send_psn);
                let has_credits = qp.service == Service::Rc && card.pacing().is_some();
                requester.credits = Credits(has_credits.then_some(0));
            }
            (_, QpState::SqDraining) => {
                requester.report_drained = change.report_drained;
                requester.finish_draining(qp, card);
            }
            _ => {}
        }
        if (old.migration, qp.migration) == (Migration::Armed, Migration::Migrated)
            && qp.transport() != Transport::UD
        {
            qp.migrate(card, "the driver asked for it");
            requester.retries_used = 0;
        }
    }

    /// The driver has posted sends.
    pub fn handle_doorbell(&mut self, card: &mut A) {
        self.requester.doorbell_pending = true;
        if matches!(self.common.state, QpState::Error | QpState::SqError) {
            self.requester.flush(&mut self.common, card);
        } else if card.checks_send_buffers() {
            self.requester.note_buffers(&self.common, card);
        }
    }

    /// A page fault of its send queue is over, for better or worse.
    pub fn resume(&mut self, _: &mut A) {
        self.requester.stalled = false;
    }

    /// Enters ERROR, and sends none of the replies that are queued.
    pub fn abort(&mut self, card: &mut A) {
        self.responder.replies.clear();
        self.enter_error(card);
    }

    /// Enters the state that a failed send leaves. Only a reliable QP takes its receives with it.
    pub fn fail_sends(&mut self, card: &mut A) {
        if self.common.is_reliable() || self.common.state == QpState::Error {
            return self.abort(card);
        }
        self.common.attributes.state = QpState::SqError;
        self.requester.flush(&mut self.common, card);
    }

    /// A CQ has refused one of its completions, and has had its own diagnosis.
    #[cold]
    pub fn lose_completion(&mut self, card: &mut A) {
        if self.common.state != QpState::Error {
            card.raise(&mut self.common.queues, Event::Catastrophic);
            self.abort(card);
        }
        self.common.lost_completion = false;
    }

    /// Replies already queued still go out, since the last may be the NAK that explains it all.
    fn enter_error(&mut self, card: &mut A) {
        let qp = &mut self.common;
        let before = std::mem::replace(&mut qp.attributes.state, QpState::Error);
        self.requester.flush(qp, card);
        self.responder.start_flushing(qp, card);
        if before != QpState::Error && qp.srq.is_some() {
            card.raise(&mut qp.queues, Event::LastWqe);
        }
    }

    #[cold]
    fn fail_oldest(&mut self, card: &mut A, error: WorkError) {
        self.requester.fail_oldest(&mut self.common, card, error);
        self.fail_sends(card);
    }

    #[cold]
    pub(crate) fn reject(&mut self, card: &mut A, rejection: Rejection) {
        self.responder.report_rejection(&mut self.common, card, rejection);
        self.enter_error(card);
    }

    pub(crate) fn handle_timeout(&mut self, card: &mut A) {
        if let Err(rejection) = self.responder.release_held_packet(&mut self.common, card, false) {
            self.reject(card, rejection);
        }
        if self.requester.deadline().is_some_and(|at| at <= card.now())
            && let Err(error) = self.requester.handle_timeout(&mut self.common, card)
        {
            self.fail_oldest(card, error);
        }
        self.responder.flush_if_due(&mut self.common, card);
    }

    /// An urgent turn is the responder's. Otherwise read responses and requests take turns.
    #[inline(always)]
    pub(crate) fn poll_transmit(&mut self, card: &mut A, is_urgent: bool) -> Option<Outgoing> {
        let can_send = self.requester.can_send(self.common.state);
        self.responder_has_turn ^= !is_urgent;
        let replies = self.responder.replies.any() && (self.responder_has_turn || !can_send);
        let (packet, force_loopback) = if is_urgent || replies {
            let reply = self.responder.poll_transmit(&self.common, card);
            (reply.map_err(|rejection| self.reject(card, rejection)).ok()??, false)
        } else if can_send {
            let request = self.requester.poll_transmit(&mut self.common, card);
            request.map_err(|error| self.fail_to_send(card, error)).ok()??
        } else {
            return None;
        };
        card.count_traffic(&self.common.queues, Traffic::Sent, 1, packet.wire_len());
        Some(Outgoing { packet, force_loopback })
    }

    #[cold]
    fn fail_to_send(&mut self, card: &mut A, error: SendError) {
        match error {
            SendError::Work(error) => self.fail_oldest(card, error),
            SendError::Queue(diagnosis) => {
                self.common.report(card, diagnosis);
                card.raise(&mut self.common.queues, Event::Catastrophic);
                self.enter_error(card);
            }
        }
    }

    /// Returns false if the QP does not receive on this port.
    #[inline(always)]
    pub(crate) fn handle_packet(
        &mut self,
        card: &mut A,
        port: u8,
        (packet, view): (&Packet, &View<'_>),
    ) -> bool {
        let connected = self.common.transport() != Transport::UD;
        if connected
            && self.common.migration != Migration::Migrated
            && !self.follow_peer_migration(card, port, view)
        {
            return true;
        }
        let (qp, responder) = (&mut self.common, &mut self.responder);
        if port != qp.path.port {
            return false;
        }
        let Some(pkey_index) = admit(qp, card, connected, view) else { return true };
        card.count_traffic(&qp.queues, Traffic::Received, 1, packet.wire_len());
        let outcome = if !connected {
            responder.handle_datagram(qp, card, view, pkey_index)
        } else if view.bth.operation().is_response() {
            if let Err(error) = self.requester.handle_response(qp, card, view) {
                self.fail_oldest(card, error);
            }
            Ok(())
        } else {
            if qp.state == QpState::Rtr && !std::mem::replace(&mut responder.established, true) {
                card.raise(&mut qp.queues, Event::CommunicationEstablished);
            }
            // A rendezvous gives the QP sends of the card's own.
            self.requester.doorbell_pending |= qp.matches_tags;
            match card.features().in_order_dma || qp.matches_tags {
                true => responder.handle_request(qp, card, view),
                false => responder.handle_request_out_of_order(qp, card, (packet, view)),
            }
        };
        if let Err(rejection) = outcome {
            self.reject(card, rejection);
        }
        true
    }

    /// Each end learns the other's migration state from one BTH bit (IBA 17.2.8). Returns whether
    /// the packet may go on.
    #[inline(never)]
    fn follow_peer_migration(&mut self, card: &mut A, port: u8, view: &View<'_>) -> bool {
        let qp = &mut self.common;
        match (qp.migration, view.bth.migrated()) {
            (Migration::Rearm, false) => qp.attributes.migration = Migration::Armed,
            (Migration::Armed, true) => {
                let (path, slid) = (qp.alternate_path, view.lrh.slid());
                let dgid = path.route.global.map(|global| global.dgid);
                let same_gid = view.grh.is_none_or(|grh| Some(grh.sgid()) == dgid);
                if port != path.port || slid != path.route.dlid || !same_gid {
                    card.raise(&mut qp.queues, Event::PathMigrationFailed);
                    qp.report(card, diagnosis!(
                        MIGRATION_REFUSED,
                        "the peer now comes from LID {slid} to port {port}, but the alternate path is LID {} on port {}",
                        path.route.dlid,
                        path.port
                    ));
                    return false;
                }
                qp.migrate(card, "the peer migrated");
                self.requester.retries_used = 0;
            }
            _ => {}
        }
        true
    }
}

/// Returns the index of the P_Key that lets a packet in. QP1 takes any in the table, and QP0 all.
/// A connected QP hears only its peer's port (IBA 9.6.1), under any of that port's LIDs.
#[inline(always)]
fn admit<A: Adapter>(
    qp: &Common<A>,
    card: &mut A,
    connected: bool,
    view: &View<'_>,
) -> Option<u16> {
    let (port, pkey) = (qp.port(card), view.bth.pkey());
    let (slid, peer) = (view.lrh.slid(), qp.path.route.dlid);
    if connected && slid != peer && (slid.0 ^ peer.0) & !path_mask(port) != 0 {
        let stranger = diagnosis!(
            PACKET_DROPPED,
            "a packet from LID {slid} is dropped: the QP's path leads to LID {peer}"
        );
        qp.report(card, stranger);
        return None;
    }
    let own = port.pkey(qp.path.pkey_index.into());
    let index = match qp.special {
        Some(Qpn::SMI) => Some(0),
        Some(_) => port.find_pkey(pkey),
        None => own.admits(pkey).then_some(qp.path.pkey_index),
    };
    if index.is_none() {
        let wrong = diagnosis!(
            BAD_PKEY,
            "a packet from {} has P_Key {pkey}, and the QP has {own}",
            view.sender()
        );
        qp.report(card, wrong);
        let now = card.now();
        card.agent_mut().bad_pkey(qp.path.port, view, now);
    }
    index
}
