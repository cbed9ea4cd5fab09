//! The RD service, which the card refuses. A WQE posted to a refused RD QP is still decoded, so
//! that whoever writes such a driver sees what the card would have read.

use ib_protocol::{Diagnosis, Qpn, diagnosis};
use transport::{LOG, SendRequest};

use super::context_checks::rings;
use super::send::SendWqe;
use crate::mlx4::Hca;
use crate::mlx4::abi::context::{QpContext, Service};
use crate::mlx4::abi::wqe::ReliableDatagram;
use crate::mlx4::memory::Ring;

/// The send queue of an RD QP that RST2INIT refused.
pub(super) struct RefusedQp {
    pub qpn: Qpn,
    ring: Ring,
}

impl RefusedQp {
    pub fn of(hca: &Hca, context: &QpContext) -> Option<Self> {
        let (ring, _) = rings(hca, context).ok().filter(|_| context.service() == Service::RD)?;
        Some(Self { qpn: context.qpn(), ring })
    }

    /// Traces the first WQE, and says why it is not sent.
    pub fn explain_doorbell(&self, hca: &Hca) -> Option<Box<Diagnosis>> {
        let mut request = SendRequest::default();
        SendWqe::fetch(&self.ring, &hca.memory, 0, &mut request).ok().filter(|&posted| posted)?;
        tracing::trace!(target: LOG, qpn = %self.qpn, "{}", SendWqe::describe(&request, Service::RD));
        let wqe = SendWqe::of(&request);
        let segment: ReliableDatagram = wqe.second();
        Some(diagnosis!(
            UNSUPPORTED,
            "a {} to QP {} with Q_Key {:#x} is not sent: the card refused this RD QP",
            wqe.control().opcode(),
            segment.dest_qp().in_full(),
            segment.qkey()
        ))
    }
}
