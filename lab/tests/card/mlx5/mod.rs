//! ConnectX-5: what is its own, and once more the tests that hold for any card.

#![allow(clippy::duplicate_mod, reason = "the shared files run on a second card")]

macro_rules! mlx4_only {
    ($test:item) => {};
}

macro_rules! shared {
    ($($name:ident $path:literal)*) => {$(
        #[path = $path]
        #[allow(unused, reason = "some of it serves the tests that are left out")]
        mod $name;
    )*};
}

shared! {
    atomics "../atomics.rs"
    bursts "../bursts.rs"
    caps "../caps.rs"
    completion_queues "../completion_queues.rs"
    datagrams "../datagrams.rs"
    disorder "../disorder.rs"
    errors "../errors.rs"
    freed_keys "../freed_keys.rs"
    garbage "../garbage.rs"
    keys "../keys.rs"
    lossy "../lossy.rs"
    offload "../offload.rs"
    owners "../owners.rs"
    rc "../rc.rs"
    recovery "../recovery.rs"
    send_buffers "../send_buffers.rs"
    shared_queues "../shared_queues.rs"
    stalls "../stalls.rs"
    syndromes "../syndromes.rs"
    uc "../uc.rs"
    unreliable_errors "../unreliable_errors.rs"
    windows "../windows.rs"
}

mod dc;
mod device_memory;
mod devx;
mod faults;
mod firmware;
mod indirect_keys;
mod limits;
mod migration;
mod paging;
mod signatures;
mod tags;

mod rig {
    pub use crate::rig::*;

    pub type Rig = RigOf<true>;

    /// The cards leave their second cable unused.
    pub fn two_port_lab(hosts: usize) -> LabOptions {
        let mut lab = crate::rig::two_port_lab(hosts);
        lab.profile = Rig::profile("");
        lab
    }
}
