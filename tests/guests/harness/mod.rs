//! Booted guests for tests, and the checks that every test gets.

pub mod cli;
mod node;
mod rig;

use std::sync::{Mutex, PoisonError, RwLock};

use qemu_glue::kit::{Kit, KitStore};

pub use node::{Listener, Node, assert_has, client_and_server};
pub use rig::{Rig, Setup};

/// Two guests that poll for completions starve on a host that is busy with more. So a test with
/// several guests runs alone, and tests with one guest each share the host.
static HOST: RwLock<()> = RwLock::new(());
static PAIR: Mutex<Option<Rig>> = Mutex::new(None);

/// Lends `check` the shared pair of guests, whose ports are active; it must leave them so.
/// Afterwards the kernel logs must be clean, and the cards must have seen no driver mistake.
pub fn with_pair(check: impl FnOnce(&Rig)) {
    let _alone = HOST.write().unwrap_or_else(PoisonError::into_inner);
    // A check that fails does not put the pair back, so the next one gets fresh guests.
    let booted = PAIR.lock().unwrap().take();
    let rig = booted.unwrap_or_else(|| Rig::boot(Setup::default()));
    check(&rig);
    rig.assert_clean();
    *PAIR.lock().unwrap() = Some(rig);
}

/// As [`with_pair`], with guests that are booted for this check alone.
pub fn with_own(setup: Setup, check: impl FnOnce(&Rig)) {
    alone(|| {
        let rig = Rig::boot(setup);
        check(&rig);
        rig.assert_clean();
    });
}

/// Runs `work` while no other test uses a guest.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    let _alone = HOST.write().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Runs `work`, which boots one guest, beside others of its kind.
pub fn beside_others<T>(work: impl FnOnce() -> T) -> T {
    let _shared = HOST.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// The kit, built if need be. Where that is not possible, tests fail.
pub fn kit() -> Kit {
    let kit = KitStore::locate().and_then(|store| store.kit(&mut |step| eprintln!("{step}")));
    kit.unwrap_or_else(|error| panic!("{error}"))
}
