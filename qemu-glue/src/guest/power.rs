//! Stops and starts guests as their lab asks.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use lab::fault::Power;
use lab::{GuestId, Lab};
use runtime::{Error, FrontEnd, Runtime};

use super::Guest;
use super::chassis::Chassis;

/// Carries out what [`Lab::poll_power`] asks of the guests that are plugged in. The lab must be
/// told of their cards with [`lab::Input::InGuest`].
#[derive(Clone, Default)]
pub struct PowerSupply(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The lab's thread adds to it, so it is never held for long.
    news: Mutex<BTreeMap<GuestId, Power>>,
    outlets: Mutex<BTreeMap<GuestId, Outlet>>,
}

#[derive(Default)]
struct Outlet {
    power: Power,
    chassis: Weak<Chassis>,
}

impl PowerSupply {
    /// Follows the lab of `runtime`, on a thread that ends with it. The lab's own cannot do the
    /// work: a processor that is to stop may be waiting for its card.
    pub fn attach(&self, runtime: &mut Runtime) -> Result<(), Error> {
        let ((wake, woken), supply) = (mpsc::sync_channel(1), self.clone());
        let work = move || woken.iter().for_each(|()| supply.settle());
        thread::Builder::new().name("power".into()).spawn(work).map_err(Error::EventLoop)?;
        runtime.add(|_, _| Ok(Follower { supply: self.clone(), wake }))
    }

    /// Takes `guest` in place of any other with its number, and makes it as the lab wants it now.
    pub fn plug_in(&self, guest: &Guest) {
        self.settle();
        let mut outlets = lock(&self.0.outlets);
        let outlet = outlets.entry(guest.id()).or_default();
        outlet.chassis = Arc::downgrade(&guest.chassis);
        guest.chassis.follow(outlet.power, outlet.power);
    }

    /// Returns once all that the lab has asked for up to its last turn has been carried out.
    pub fn settle(&self) {
        let mut outlets = lock(&self.0.outlets);
        let news = std::mem::take(&mut *lock(&self.0.news));
        for (guest, wanted) in news {
            let outlet = outlets.entry(guest).or_default();
            let earlier = std::mem::replace(&mut outlet.power, wanted);
            if let Some(chassis) = outlet.chassis.upgrade() {
                chassis.follow(earlier, wanted);
            }
        }
    }
}

struct Follower {
    supply: PowerSupply,
    wake: SyncSender<()>,
}

impl FrontEnd for Follower {
    fn ready(&mut self, _: u32, _: &mut Lab) {}

    fn after_turn(&mut self, lab: &mut Lab) {
        while let Some((guest, power)) = lab.poll_power() {
            lock(&self.supply.0.news).insert(guest, power);
            let _ = self.wake.try_send(());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
