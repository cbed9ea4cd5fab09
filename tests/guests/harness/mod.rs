//! Booted guests for tests, and the checks that every test gets.

pub mod cli;
mod node;
mod rig;

use std::sync::{Mutex, PoisonError, RwLock};

pub use node::{Listener, Node, assert_has, client_and_server};
use qemu_glue::kit::{Kit, KitStore, UmlKernel};
pub use rig::{Rig, Setup};

/// Two guests that poll for completions starve on a host that is busy with more. So a test with
/// several guests runs alone, and tests with one guest each share the host.
static HOST: RwLock<()> = RwLock::new(());
static PAIR: SharedRig = SharedRig::new(Setup::default);

/// Guests that are booted once, for whichever tests ask for them.
pub struct SharedRig {
    setup: fn() -> Setup,
    booted: Mutex<Option<Rig>>,
}

impl SharedRig {
    pub const fn new(setup: fn() -> Setup) -> Self {
        Self { setup, booted: Mutex::new(None) }
    }

    /// Lends `check` the guests, whose ports are active; it must leave them so. Afterwards the
    /// kernel logs must be clean, and the cards must have seen no driver mistake.
    pub fn with(&self, check: impl FnOnce(&Rig)) {
        alone(|| {
            // A check that fails does not put the guests back, so the next one gets fresh ones.
            let booted = self.booted.lock().unwrap().take();
            let rig = booted.unwrap_or_else(|| Rig::boot((self.setup)()));
            check(&rig);
            rig.assert_clean();
            *self.booted.lock().unwrap() = Some(rig);
        });
    }
}

/// Lends `check` two default guests on one switch, as [`SharedRig::with`] does.
pub fn with_pair(check: impl FnOnce(&Rig)) {
    PAIR.with(check);
}

/// As [`with_pair`], with guests that are booted for this check alone.
pub fn with_own(setup: Setup, check: impl FnOnce(&Rig)) {
    alone(|| {
        let rig = Rig::boot(setup);
        check(&rig);
        rig.assert_clean();
    });
}

/// As [`with_own`], but the last card gets no guest: `check` boots something else on it.
pub fn with_spare_card(setup: Setup, check: impl FnOnce(&mut Rig)) {
    alone(|| {
        let mut rig = Rig::boot_leaving(1, setup);
        check(&mut rig);
        rig.assert_clean();
    });
}

/// As [`with_own`], with one more guest outside the lab.
pub fn with_outside(mut setup: Setup, check: impl FnOnce(&Rig)) {
    setup.lab.topology = lab::Topology::star(setup.lab.cards.len() + 1, 1).unwrap();
    setup.lab.outside = 1;
    alone(|| {
        let mut rig = Rig::boot(setup);
        rig.boot_outside();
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

/// The User-Mode Linux kernel, built if need be.
pub fn uml_kernel() -> UmlKernel {
    let built = |store: KitStore| store.uml_kernel(None, &mut |step| eprintln!("{step}"));
    KitStore::locate().and_then(built).unwrap_or_else(|error| panic!("{error}"))
}

/// The kit, built if need be. Where that is not possible, tests fail.
pub fn kit() -> Kit {
    let kit = KitStore::locate().and_then(|store| store.kit(&mut |step| eprintln!("{step}")));
    kit.unwrap_or_else(|error| panic!("{error}"))
}
