//! A QP's use of keys with signatures.

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::ensure;
use ib_protocol::layout::Layout;
use transport::Access;

use super::Queues;
use crate::hca::work::segment;
use crate::mlx5::Hca;
use crate::mlx5::abi::entry::{Cqe, CqeKind};
use crate::mlx5::abi::signature::SetVector;
use crate::mlx5::abi::wqe::Control;
use crate::mlx5::memory::{Transfer, Use};

impl Hca {
    /// Moves a packet's data. A block that is wrong gets a CQE of its own, and the message goes on.
    #[inline(never)]
    pub(super) fn move_signed(
        &mut self,
        (index, access): (u32, Use),
        act: impl FnOnce(&mut Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        let (outcome, mismatch) =
            self.memory.transfer((index, access), self.intercepts.corrupt_block, act);
        if let Some((error, diagnosis)) = mismatch {
            let is_for_send = matches!(access.purpose, Access::Gather | Access::Fetch);
            let cqe = Cqe(error.with_qpn(access.who.qpn).0).with_kind(CqeKind::SIGNATURE_ERROR);
            self.outbox.report_on(Object::Qp(access.who.qpn), diagnosis);
            self.write_and_report(access.cqs[usize::from(!is_for_send)], cqe, false);
        }
        outcome
    }

    /// A key's format has all that a vector would carry from block to block, so this only checks.
    pub(super) fn set_signature_vector(&self, queues: &Queues, wqe: &[u8]) -> Result<()> {
        let number = segment::<SetVector>(wqe, Control::SIZE).number();
        let is_own = self.setup.signature_vectors.get(number) == Some(&queues.context.pd());
        ensure!(is_own, WRONG_DOMAIN, "the QP's PD has no PSV {number:#x}");
        Ok(())
    }
}
