#![no_main]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::SIGPIPE;

libfuzzer_sys::fuzz_target!(
    // Rust's own `main` keeps SIGPIPE from ending hcasim, and libFuzzer's does not.
    init: signal_hook::flag::register(SIGPIPE, Arc::new(AtomicBool::new(false)))
        .expect("a signal to catch"),
    |input: &[u8]| drop(fuzz_checks::SOCKETS.run(input))
);
