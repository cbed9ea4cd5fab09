//! This card's side of the transport engine: QP contexts, and the adapter to its rings and keys.

mod adapter;
mod attributes;
mod completions;
mod context_checks;
mod refused;
mod send;
mod transitions;

use ib_protocol::diagnosis::Object;
use ib_protocol::{Qpn, diagnosis};
use transport::Engine;

use self::refused::RefusedQp;
pub(crate) use self::transitions::Transition;
use crate::hca::ReceiveQueue;
use crate::mlx4::Hca;
use crate::mlx4::abi::context::QpContext;
use crate::mlx4::memory::{Principal, Ring};

/// The card's own part of a QP.
#[derive(Default)]
pub(crate) struct Queues {
    /// As commands have set it. The engine has the state, the PSNs and the migration state.
    pub context: QpContext,
    /// It is `None` for a QP that went from RESET straight to ERROR. Only the others count as users
    /// of their CQs and SRQ.
    pub send: Option<Ring>,
    /// It is `None` with an SRQ, and for XRC.
    pub receive: Option<ReceiveQueue<u64>>,
    /// Whether it sends and receives frames.
    pub is_raw: bool,
}

impl Queues {
    fn principal(&self, pd: u32) -> Principal {
        Principal {
            pd,
            qpn: self.context.qpn(),
            may_use_reserved_lkey: self.context.reserved_lkey(),
        }
    }
}

/// The card's QPs. A QP's slot in the engine is its index in the table in ICM.
#[derive(Default)]
pub(crate) struct Qps {
    pub engine: Engine<Hca>,
    /// Set while the latest RST2INIT was for an RD QP.
    refused: Option<RefusedQp>,
}

impl Qps {
    pub fn handle_doorbell(&mut self, hca: &mut Hca, uar: u32, qpn: Qpn) {
        let owner = self.engine.with(hca, hca.setup.qps.index_of(qpn.0), |qp, hca| {
            let owner = qp.queues().send.as_ref().map(|_| qp.queues().context.uar());
            if owner == Some(uar) {
                qp.handle_doorbell(hca);
            }
            owner.unwrap_or(uar)
        });
        if owner != Some(uar) {
            self.report_stray_doorbell(hca, (uar, qpn), owner);
        }
    }

    #[cold]
    fn report_stray_doorbell(&self, hca: &mut Hca, (uar, qpn): (u32, Qpn), owner: Option<u32>) {
        let refused = self.refused.as_ref().filter(|refused| refused.qpn == qpn);
        let diagnosis = match (owner, refused.and_then(|qp| qp.explain_doorbell(hca))) {
            (Some(owner), _) => diagnosis!(
                WRONG_UAR,
                "the QP belongs to UAR {owner}, so its doorbell on UAR {uar} does nothing"
            ),
            (None, Some(refusal)) => refusal,
            (None, None) => {
                diagnosis!(POST_TO_RESET_QP, "the QP is in RESET, so its doorbell does nothing")
            }
        };
        hca.outbox.report_on(Object::Qp(qpn), diagnosis);
    }
}
