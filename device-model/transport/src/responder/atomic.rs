//! Atomic operations. They are atomic among one card's QPs, not against the host's CPUs.

use ib_protocol::diagnosis::Answered;
use ib_protocol::fail;
use ib_protocol::packet::{Operation, View};

use super::{Outcome, Verdict, pd_for};
use crate::common::Common;
use crate::transfer::operand_bytes;
use crate::{Access, Adapter, Sge};

/// Adds fields side by side: no carry leaves a bit that is set in `boundaries`.
fn add_fields(a: u64, b: u64, boundaries: u64) -> u64 {
    (a & !boundaries).wrapping_add(b & !boundaries) ^ ((a ^ b) & boundaries)
}

fn outcome(view: &View<'_>, original: u64) -> u64 {
    let (operand, compare) = (view.atomic.swap_or_add(), view.atomic.compare());
    let (swap_mask, compare_mask) = match view.bth.operation() {
        Operation::FETCH_ADD => return original.wrapping_add(operand),
        Operation::MASKED_FETCH_ADD => return add_fields(original, operand, compare),
        Operation::MASKED_COMPARE_SWAP => (view.masks.swap(), view.masks.compare()),
        _ => (u64::MAX, u64::MAX),
    };
    if (original ^ compare) & compare_mask == 0 {
        original & !swap_mask | operand & swap_mask
    } else {
        original
    }
}

/// Returns the value that memory held before.
pub(super) fn execute<A: Adapter>(qp: &Common<A>, card: &mut A, view: &View<'_>) -> Outcome<u64> {
    let (address, key) = (view.atomic.address(), view.atomic.rkey());
    if !qp.remote_atomic {
        fail!(
            Verdict::INVALID,
            ACCESS_DENIED,
            "the QP's access flags, or its card, do not allow atomics"
        );
    }
    if !address.is_multiple_of(8) {
        fail!(
            Verdict::INVALID,
            INVALID_REQUEST,
            "an atomic's address must be a multiple of 8, and {address:#x} is not"
        );
    }
    let (pd, sge) = (pd_for(qp, card, view)?, Sge { address, length: 8, key });
    let place = card.translate(&qp.queues, pd, sge, Access::Atomic).answer(Verdict::NO_ACCESS)?;
    let mut bytes = [0; 8];
    card.read(place, &mut bytes).answer(Verdict::BAD_BUFFER)?;
    // A change of byte order undoes itself.
    let original = u64::from_le_bytes(operand_bytes(card, u64::from_le_bytes(bytes)));
    let changed = outcome(view, original);
    if changed != original {
        card.write(place, &operand_bytes(card, changed)).answer(Verdict::BAD_BUFFER)?;
    }
    Ok(original)
}

#[test]
fn carries_stop_at_field_boundaries() {
    assert_eq!(add_fields(0x01ff_7fff, 0x0101_0001, 0x8080_8000), 0x0200_8000);
    assert_eq!(add_fields(u64::MAX, 2, 0), 1);
}
