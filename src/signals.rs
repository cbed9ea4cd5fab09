//! The signals that end hcasim in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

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

/// The first signal sets `cancel` and is noted, so that captures are finished; a second one kills.
pub fn catch_signals(cancel: &Arc<AtomicBool>) -> anyhow::Result<Caught> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in stopping() {
        flag::register_conditional_default(signal, cancel.clone())?;
        flag::register_usize(signal, caught.clone(), signal.try_into()?)?;
        flag::register(signal, cancel.clone())?;
    }
    Ok(Caught(caught))
}

impl Caught {
    /// Dying of the signal tells a shell's loop, or git bisect, to stop too.
    pub fn die_if_any(&self) -> io::Result<()> {
        match i32::try_from(self.0.load(Ordering::Relaxed)) {
            Ok(signal @ 1..) => low_level::emulate_default_handler(signal),
            _ => Ok(()),
        }
    }
}
