//! The signals that end hcasim in good order.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// A signal this soon after the first is the same request: `timeout`, for one, signals both its
/// child and that child's group.
const ECHO_MILLIS: u64 = 1000;

/// SIGINT, SIGTERM and, except under `nohup`, SIGHUP.
pub fn stopping() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let hang_up = (ignored & 1 << (SIGHUP - 1) == 0).then_some(SIGHUP);
    [SIGINT, SIGTERM].into_iter().chain(hang_up).collect()
}

/// The signal that has come, or 0.
pub struct Caught(Arc<AtomicUsize>);

/// How many of those there are.
static CATCHERS: AtomicUsize = AtomicUsize::new(0);

/// The first signal sets `cancel` and is noted, so that files are finished; a later one kills.
#[allow(unsafe_code, reason = "no ready-made handler can tell the time")]
pub fn catch_signals(cancel: &Arc<AtomicBool>) -> anyhow::Result<Caught> {
    let (caught, started) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let first = Arc::new(AtomicU64::new(u64::MAX));
    for signal in stopping() {
        let first = Arc::clone(&first);
        let kill_if_late = move || {
            let now = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
            if now.saturating_sub(first.fetch_min(now, Ordering::Relaxed)) > ECHO_MILLIS {
                let _ = low_level::emulate_default_handler(signal);
            }
        };
        // SAFETY: it reads the clock, sets an atomic and raises a signal, as a handler may.
        unsafe { low_level::register(signal, kill_if_late) }?;
        flag::register_usize(signal, caught.clone(), signal.try_into()?)?;
    }
    cancel_on_signals(cancel)?;
    CATCHERS.fetch_add(1, Ordering::Relaxed);
    Ok(Caught(caught))
}

/// Each of the signals sets `cancel`, and ends the waits for readers that do not read.
#[allow(unsafe_code, reason = "no ready-made handler calls a function")]
pub fn cancel_on_signals(cancel: &Arc<AtomicBool>) -> io::Result<()> {
    for signal in stopping() {
        flag::register(signal, cancel.clone())?;
        // SAFETY: it only sets an atomic.
        unsafe { low_level::register(signal, runtime::files::hurry) }?;
    }
    Ok(())
}

/// Waits for the end of the process that has this pidfd.
pub fn wait_for_exit(process: &OwnedFd) {
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(process, PollFlags::IN)], None));
}

impl Caught {
    /// Dying of the signal tells a shell's loop, or git bisect, to stop too. Where catchers are
    /// nested, that is left to the outermost, which has yet to clear up.
    pub fn die_if_any(&self) -> io::Result<()> {
        match i32::try_from(self.0.load(Ordering::Relaxed)) {
            Ok(signal @ 1..) if CATCHERS.load(Ordering::Relaxed) == 1 => {
                low_level::emulate_default_handler(signal)
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Caught {
    fn drop(&mut self) {
        CATCHERS.fetch_sub(1, Ordering::Relaxed);
    }
}
