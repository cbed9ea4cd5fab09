//! Ethernet ports and RoCE, under the stock drivers.

mod interfaces;
mod outside;
mod rdma_core;
mod roce;

use lab::{LinkLayer, LinkLayers};

use crate::harness::{Rig, Setup, SharedRig, with_own};

/// Hosts with these cards and two CPUs each, on one Ethernet switch.
pub fn setup(profiles: &[&str]) -> Setup {
    let mut setup = Setup::of(profiles);
    setup.lab.set_link_layers(LinkLayers([LinkLayer::Ethernet; 2]));
    (setup.guest.cpus, setup.guest.has_ethernet) = (2, true);
    setup
}

static PAIR: SharedRig = SharedRig::new(|| setup(&["connectx5", "connectx3-pro"]));

/// Lends `check` a guest of each family, so that one boot tries both drivers.
fn with_pair(check: impl FnOnce(&Rig)) {
    PAIR.with(check);
}

fn everything(rig: &Rig) {
    interfaces::pings(rig);
    interfaces::offloaded_tcp(rig);
    interfaces::settings(rig);
    roce::examples(rig);
    roce::perftests(rig);
    crate::payloads::compare(rig, 1, 10);
    crate::storage::nvme(rig);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn two_connectx3_cards_do_everything_with_roce_v1() {
    with_own(setup(&["connectx3"; 2]), everything);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn two_connectx3_pro_cards_do_everything() {
    with_own(setup(&["connectx3-pro"; 2]), everything);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_connectx5_and_a_connectx6_do_everything() {
    with_own(setup(&["connectx5", "connectx6"]), everything);
}
