//! Carries what a guest's agent says of its QPs' owners to the lab that has its cards.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ib_protocol::{Guid, Qpn};
use lab::{CardId, Input, Lab};
use runtime::{FrontEnd, LabHandle};

/// Each card that this process serves, by its socket, which is all that a guest knows of it.
fn served() -> MutexGuard<'static, Vec<(PathBuf, CardId, LabHandle)>> {
    static SERVED: Mutex<Vec<(PathBuf, CardId, LabHandle)>> = Mutex::new(Vec::new());
    SERVED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets guests reach a lab's cards for as long as it runs.
pub(crate) struct OwnerRelay(Vec<(PathBuf, CardId)>);

impl OwnerRelay {
    pub fn new(lab: &LabHandle, cards: Vec<(PathBuf, CardId)>) -> Self {
        served().extend(cards.iter().map(|(socket, card)| (socket.clone(), *card, lab.clone())));
        Self(cards)
    }
}

impl FrontEnd for OwnerRelay {
    fn ready(&mut self, _: u32, _: &mut Lab) {}

    /// No diagnosis is left waiting for a name.
    fn stopping(&mut self, lab: &mut Lab) {
        self.0.iter().for_each(|&(_, card)| lab.give(Input::TellsOwners(card, false)));
    }
}

impl Drop for OwnerRelay {
    fn drop(&mut self) {
        served().retain(|(socket, ..)| !self.0.iter().any(|own| own.0 == *socket));
    }
}

/// It returns once the lab has done `work`, so whatever the agent says next finds it done.
fn for_each_card(
    sockets: &[PathBuf],
    work: impl FnOnce(&mut Lab, CardId) + Clone + Send + 'static,
) {
    let cards = Vec::from_iter(served().iter().filter(|it| sockets.contains(&it.0)).cloned());
    for (_, card, lab) in cards {
        let work = work.clone();
        // A lab that has stopped needs no names.
        let _ = lab.call(move |lab| work(lab, card));
    }
}

pub(super) fn expect(sockets: &[PathBuf]) {
    for_each_card(sockets, |lab, card| lab.give(Input::TellsOwners(card, true)));
}

/// Names the owner of a QP on the card with this node GUID, if that is one of the guest's own.
pub(super) fn tell(sockets: &[PathBuf], (guid, qpn): (u64, u32), owner: String) {
    for_each_card(sockets, move |lab, card| {
        if lab.card(card).guid() == Guid(guid) {
            lab.give(Input::Owner(card, Qpn(qpn), &owner));
        }
    });
}
