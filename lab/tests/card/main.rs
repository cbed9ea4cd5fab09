//! The card, through the built-in driver on virtual time.

/// For a test that is about mlx4's own interface, in a file that `mlx5` runs too.
macro_rules! mlx4_only {
    ($test:item) => {
        $test
    };
}

mod atomics;
mod bursts;
mod caps;
mod causes;
mod commands;
mod completion_queues;
mod counters;
mod datagrams;
mod disorder;
mod errors;
mod ethernet;
mod exhaustion;
mod firmware;
mod freed_keys;
mod garbage;
mod hermon;
mod interrupts;
mod keys;
mod lifecycle;
mod load;
mod lossy;
mod management;
mod message;
mod migration;
mod mistakes;
mod mlx5;
mod offload;
mod owners;
mod port_settings;
mod profiles;
mod rc;
mod recovery;
mod rig;
mod send_buffers;
mod settings;
mod shared_queues;
mod stalls;
mod states;
mod syndromes;
mod timed;
mod training;
mod uc;
mod unreliable_errors;
mod windows;
