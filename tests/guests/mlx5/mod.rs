//! ConnectX-5 and ConnectX-6 under the stock mlx5 drivers.

mod identity;
mod lifecycle;
mod machines;
mod offloads;
pub mod rdma_core;
mod traffic;
mod ucx;

use crate::harness::{Rig, Setup, SharedRig};

static PAIR: SharedRig = SharedRig::new(|| Setup::of(&["connectx5", "connectx6"]));

/// Lends `check` a ConnectX-5 guest and a ConnectX-6 guest.
fn with_pair(check: impl FnOnce(&Rig)) {
    PAIR.with(check);
}

#[test]
fn refusals_name_their_cause_and_their_process() {
    with_pair(crate::diagnoses::refusals);
}
