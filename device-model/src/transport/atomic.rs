//! Atomic operations. They are atomic among this card's QPs, not against the host's CPUs.

use ib_protocol::diagnosis::Answered;
use ib_protocol::fail;
use ib_protocol::packet::{Operation, View};

use super::qp::Qp;
use super::responder::{Rejection, Verdict};
use crate::hca::Hca;
use crate::memory::Use;

impl Hca {
    /// An operand as it lies in the host's memory.
    pub fn in_host_order(&self, value: u64) -> [u8; 8] {
        if self.setup.settings.big_endian_host() {
            value.to_be_bytes()
        } else {
            value.to_le_bytes()
        }
    }

    fn operand_from(&self, bytes: [u8; 8]) -> u64 {
        if self.setup.settings.big_endian_host() {
            u64::from_be_bytes(bytes)
        } else {
            u64::from_le_bytes(bytes)
        }
    }
}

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

impl Qp {
    /// Returns the value that memory held before.
    pub fn execute_atomic(&self, hca: &mut Hca, view: &View<'_>) -> Result<u64, Rejection> {
        let (address, key) = (view.atomic.address(), view.atomic.rkey());
        if !self.context.remote_atomic() || !hca.profile.features.atomics {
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
        let who = self.principal_for(hca, view)?;
        let place =
            hca.memory.resolve(key, address, 8, Use::Atomic, who).answer(Verdict::NO_ACCESS)?;
        let mut bytes = [0; 8];
        hca.memory.read(place, &mut bytes).answer(Verdict::BAD_BUFFER)?;
        let original = hca.operand_from(bytes);
        let changed = outcome(view, original);
        if changed != original {
            let bytes = hca.in_host_order(changed);
            hca.memory.write(place, &bytes).answer(Verdict::BAD_BUFFER)?;
        }
        Ok(original)
    }
}

#[test]
fn carries_stop_at_field_boundaries() {
    assert_eq!(add_fields(0x01ff_7fff, 0x0101_0001, 0x8080_8000), 0x0200_8000);
    assert_eq!(add_fields(u64::MAX, 2, 0), 1);
}
