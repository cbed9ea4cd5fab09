//! The guests that this process has started, for those who hold none of them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use serde_json::json;

use super::handle::QMP_SOCKET;
use super::link::Link;
use super::{Guest, qmp};

/// What a machine starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Boots {
    Linux,
    Ipxe,
}

struct Entry {
    link: Weak<Link>,
    boots: Boots,
    cards: Vec<PathBuf>,
    qmp: PathBuf,
}

fn entries() -> MutexGuard<'static, Vec<Entry>> {
    static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
    let mut entries = ENTRIES.lock().unwrap_or_else(PoisonError::into_inner);
    entries.retain(|entry| entry.link.strong_count() > 0);
    entries
}

pub(super) fn enrol(guest: &Guest, boots: Boots, cards: &[PathBuf]) {
    let (link, qmp) = (Arc::downgrade(&guest.link), guest.folder.path().join(QMP_SOCKET));
    guest.link.lock().cards = cards.to_vec();
    entries().push(Entry { link, boots, cards: cards.to_vec(), qmp });
}

/// The last guest that was started on the card at `socket`.
pub(super) fn guest_on(socket: &Path) -> Option<(Arc<Link>, Boots)> {
    let entries = entries();
    let entry = entries.iter().rfind(|entry| entry.cards.iter().any(|card| card == socket))?;
    Some((entry.link.upgrade()?, entry.boots))
}

/// Does `work` while every QEMU guest stands still, clocks and all. One that a debugger has
/// stopped stays so afterwards.
pub fn with_guests_stopped(work: impl FnOnce()) {
    let ask = |socket: &Path, command| qmp::execute(socket, command, &json!({})).ok();
    let mut sockets: Vec<_> = entries().iter().map(|entry| entry.qmp.clone()).collect();
    sockets.retain(|socket| {
        ask(socket, "query-status").is_some_and(|status| status["running"] == true)
    });
    sockets.iter().for_each(|socket| _ = ask(socket, "stop"));
    work();
    sockets.iter().for_each(|socket| _ = ask(socket, "cont"));
}
