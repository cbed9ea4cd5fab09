//! This card's side of the transport engine: QP contexts, and the adapter to its rings and keys.

mod adapter;
mod attributes;
mod completions;
mod context_checks;
mod paging;
mod rendezvous;
mod send;
mod signatures;
mod tags;
mod transitions;

use std::sync::Arc;

use ib_protocol::diagnosis::Object;
use ib_protocol::{Qpn, diagnosis};
use transport::{Engine, Numbered};

pub(super) use self::attributes::{dct_context, dct_view};
pub(super) use self::paging::PageFaults;
pub(super) use self::rendezvous::Transfers;
pub(super) use self::transitions::Transition;
use super::Hca;
use super::abi::context::{QpContext, Receives, Service};
use super::memory::{PageList, Ring};
use crate::hca::ReceiveQueue;
use crate::hca::keys::Principal;

/// The card's own part of a QP or a DC target.
pub(crate) struct Queues {
    qpn: Qpn,
    /// As commands have set it. The engine has the state, the PSNs and the migration state.
    context: QpContext,
    send: Option<Ring>,
    receive: Option<ReceiveQueue<Arc<PageList>>>,
    matches_tags: bool,
}

impl Queues {
    #[inline(always)]
    fn principal(&self, pd: u32) -> Principal {
        Principal { pd, qpn: self.qpn, may_use_reserved_lkey: self.context.reserved_lkey() }
    }

    /// Whether the card sends on it by itself.
    fn offloads(&self) -> bool {
        self.context.offload() != 0
    }

    #[inline(always)]
    fn cqs(&self) -> [u32; 2] {
        [self.context.send_cq(), self.context.receive_cq()]
    }
}

/// The SRQ that a QP receives from. The others name one too, as a placeholder.
pub(super) fn srq_of(context: &QpContext) -> Option<u32> {
    let has_none = matches!(context.service(), Service::XRC | Service::DCI);
    (context.receives() == Receives::SHARED && !has_none).then(|| context.srq())
}

/// The card's QPs and DC targets. The slot of each in the engine is its number.
#[derive(Default)]
pub(crate) struct Qps {
    pub engine: Engine<Hca>,
    /// Those in RESET.
    resting: Numbered<Queues>,
    /// Of both kinds.
    count: usize,
}

impl Qps {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    fn queues(&self, qpn: Qpn) -> Option<&Queues> {
        let live = self.engine.qps().get(qpn.0).map(|qp| qp.queues());
        live.or(self.resting.get(qpn.0)).filter(|queues| queues.qpn == qpn)
    }

    pub(super) fn contains(&self, qpn: Qpn) -> bool {
        self.queues(qpn).is_some()
    }

    #[inline]
    pub(super) fn handle_doorbell(&mut self, hca: &mut Hca, uar: u32, qpn: Qpn) {
        let rung = self.engine.with(hca, qpn.0, |qp, hca| {
            let is_own = qp.queues().send.is_some() && qp.queues().context.uar() == uar;
            is_own.then(|| qp.handle_doorbell(hca))
        });
        if rung.flatten().is_none() {
            self.report_stray_doorbell(hca, uar, qpn);
        }
    }

    #[cold]
    fn report_stray_doorbell(&self, hca: &mut Hca, uar: u32, qpn: Qpn) {
        let owner = self.queues(qpn).filter(|it| it.send.is_some()).map(|it| it.context.uar());
        let diagnosis = match owner {
            None => diagnosis!(
                STRAY_DOORBELL,
                "the doorbell of a send queue that does not exist was rung"
            ),
            Some(owner) if owner != uar => diagnosis!(
                WRONG_UAR,
                "the QP belongs to UAR {owner}, so its doorbell on UAR {uar} does nothing"
            ),
            Some(_) => {
                diagnosis!(POST_TO_RESET_QP, "the QP is in RESET, so its doorbell does nothing")
            }
        };
        hca.outbox.report_on(Object::Qp(qpn), diagnosis);
    }
}
