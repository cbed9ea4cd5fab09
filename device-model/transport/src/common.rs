//! What a QP's requester and responder share.

use std::ops::Deref;

use ib_protocol::agent::Port;
use ib_protocol::diagnosis::{Answered, Failure, Object, Peer};
use ib_protocol::packet::{Bth, Operation, Writer};
use ib_protocol::{Diagnosis, Psn, diagnosis};

use crate::transfer::Owner;
use crate::{Adapter, Event, Migration, PageFault, QpAttributes, Service, WorkCompletion, codes};

pub(crate) struct Common<A: Adapter> {
    pub attributes: QpAttributes,
    pub queues: A::Queues,
    /// A CQ refused a completion. The QP fails once the step in hand is over.
    pub lost_completion: bool,
}

impl<A: Adapter> Deref for Common<A> {
    type Target = QpAttributes;

    #[inline]
    fn deref(&self) -> &QpAttributes {
        &self.attributes
    }
}

impl<A: Adapter> Common<A> {
    #[inline]
    pub fn port<'a>(&self, card: &'a A) -> &'a Port {
        card.agent().port(self.path.port)
    }

    #[inline]
    pub fn owner(&self, pd: u32) -> Owner<'_, A> {
        Owner { queues: &self.queues, pd }
    }

    #[cold]
    pub fn report(&self, card: &mut A, mut diagnosis: Box<Diagnosis>) {
        diagnosis.objects.insert(0, Object::Qp(self.qpn));
        card.report(diagnosis);
    }

    /// Succeeds if the failure is only a missing page, which is now on its way.
    pub fn page_in<T>(
        &self,
        card: &mut A,
        failure: Failure<T>,
        fault: PageFault,
    ) -> Result<(), Failure<T>> {
        if failure.diagnosis.code != codes::PAGE_NOT_PRESENT {
            return Err(failure);
        }
        card.page_in(&self.queues, fault).answer(failure.answer)
    }

    /// The other end, if the QP is connected.
    pub fn peer(&self) -> Option<Peer> {
        let (lid, qpn) = (self.path.route.dlid, Some(self.remote_qpn));
        let gid = self.path.route.roce().map(|(global, _)| global.dgid);
        (!matches!(self.service, Service::Ud | Service::Raw)).then_some(Peer { lid, gid, qpn })
    }

    #[inline(always)]
    pub fn complete(&mut self, card: &mut A, done: &WorkCompletion<'_>) {
        self.lost_completion |= !card.complete(&self.queues, done);
    }

    /// The transport header of a packet to this QP's peer.
    #[inline(always)]
    pub fn bth(&self, card: &A, operation: Operation, psn: Psn) -> Bth {
        Bth::default()
            .with_transport(self.transport())
            .with_operation(operation)
            .with_migrated(self.migration == Migration::Migrated)
            .with_pkey(self.port(card).pkey(self.path.pkey_index.into()))
            .with_dest_qp(self.remote_qpn)
            .with_psn(psn)
    }

    /// Starts a packet on the primary path.
    #[inline(always)]
    pub fn begin_packet(&self, card: &A, bth: Bth) -> Writer {
        self.path.route.begin_packet(self.port(card), bth)
    }

    /// Moves to the alternate path (IBA 17.2.8). The requester then starts its retries anew.
    #[cold]
    pub fn migrate(&mut self, card: &mut A, cause: &str) {
        (self.attributes.path, self.attributes.migration) =
            (self.alternate_path, Migration::Migrated);
        if let Some(pacing) = card.pacing() {
            pacing.has_migrated = true;
        }
        card.raise(&mut self.queues, Event::PathMigrated);
        let (lid, port) = (self.path.route.dlid, self.path.port);
        self.report(
            card,
            diagnosis!(PATH_MIGRATED, "the path is now LID {lid} on port {port}: {cause}"),
        );
    }

    pub fn note_flushed(&self, card: &mut A, count: u32, kind: &str) {
        if count > 0 {
            let state = self.state;
            self.report(
                card,
                diagnosis!(FLUSHED, "{count} {kind} WQEs are flushed, as the QP is in {state}"),
            );
        }
    }
}
