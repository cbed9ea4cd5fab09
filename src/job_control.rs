//! Ctrl-Z. Guests are in process groups of their own, so the terminal does not stop them.

use std::thread;

use qemu_glue::guest::with_guests_stopped;
use signal_hook::consts::SIGTSTP;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// From now on, guests stand still with hcasim, so that no time-out of theirs expires.
pub fn stop_guests_too() {
    // The signal is caught only once there is a thread to act on it.
    let _ = thread::Builder::new().name("job control".into()).spawn(|| {
        let Ok(mut signals) = Signals::new([SIGTSTP]) else { return };
        for signal in &mut signals {
            with_guests_stopped(|| _ = emulate_default_handler(signal));
        }
    });
}
