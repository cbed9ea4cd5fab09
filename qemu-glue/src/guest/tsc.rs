//! The rate of the host's time-stamp counter, which an emulated guest reads as its own.
//!
//! Left to measure it on a busy host, Linux can be wrong many times over, and so is its clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(5);
const TRIES: usize = 16;

pub(super) fn kilohertz() -> u128 {
    static RATE: LazyLock<u128> = LazyLock::new(|| {
        let (began, first) = reading();
        std::thread::sleep(INTERVAL);
        let (ended, last) = reading();
        u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - began).as_nanos()
    });
    *RATE
}

/// The time and the counter, from the try that was interrupted least.
fn reading() -> (Instant, u64) {
    let once = || {
        let (time, count) = (Instant::now(), counter());
        (time.elapsed(), (time, count))
    };
    (1..TRIES).fold(once(), |best, _| best.min(once())).1
}

#[allow(unsafe_code, reason = "the counter has no safe interface")]
fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}
