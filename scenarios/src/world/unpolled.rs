//! Requests that failed, and that the script never learnt of.

use std::collections::BTreeMap;

use ib_protocol::Qpn;
use lab::{CardId, Event, EventKind};
use rhai::Position;

use super::World;
use crate::stop::{Result, Stop};

/// The error completions that each of the script's QPs has had and the script has not seen, by
/// their sequence numbers. They come from events, so they outlast a reset of the QP or its card.
#[derive(Default)]
pub(crate) struct Unpolled(BTreeMap<(String, u32), BTreeMap<u64, Event>>);

impl Unpolled {
    /// The errors of a QP, which are noted from the first call on.
    pub fn of(&mut self, node: &str, qp: Qpn) -> &mut BTreeMap<u64, Event> {
        self.0.entry((node.to_owned(), qp.0)).or_default()
    }

    /// Where an event belongs, if it is such an error. A flush only follows from another cause.
    fn place(&mut self, event: &Event) -> Option<&mut BTreeMap<u64, Event>> {
        let EventKind::Completion { qp, status, .. } = &event.kind else { return None };
        let is_error = status != "OK" && status != "FLUSHED";
        is_error.then(|| self.0.get_mut(&(event.node.clone(), *qp)))?
    }

    pub fn note(&mut self, event: &Event) {
        if let Some(errors) = self.place(event) {
            errors.insert(event.sequence, event.clone());
        }
    }

    /// The script has been given this event.
    pub fn strike_out(&mut self, event: &Event) {
        if let Some(errors) = self.place(event) {
            errors.remove(&event.sequence);
        }
    }
}

impl World {
    pub fn host_name(&self, card: CardId) -> String {
        self.hosts[card.index()].name.clone()
    }

    /// The script has taken an error completion. The peer's receive that failed with it is no news.
    pub fn polled_error(&mut self, key @ (card, qp): (CardId, Qpn)) -> Result<()> {
        let peer = self.queue_pairs.get(&key).and_then(|own| own.peer);
        let peer = peer.map(|(card, qp, _)| (self.host_name(card), qp));
        let node = self.host_name(card);
        let unpolled = &mut self.bench()?.journal().unpolled;
        unpolled.of(&node, qp).pop_first();
        if let Some((node, qp)) = peer {
            let is_send =
                |event: &Event| matches!(event.kind, EventKind::Completion { queue: "send", .. });
            unpolled.of(&node, qp).retain(|_, event| is_send(event));
        }
        Ok(())
    }

    /// Fails if a request has failed unseen. Sends that are still on their way get there first.
    pub(super) fn check_polled(&mut self) -> Result<()> {
        if !self.is_built() {
            return Ok(());
        } else if self.queue_pairs.values().any(|own| own.requests.has_sends()) {
            self.settle()?;
        }
        let journal = self.bench()?.journal();
        let firsts = journal.unpolled.0.values().filter_map(|errors| errors.values().next());
        let first = firsts.min_by_key(|event| event.sequence).cloned();
        drop(journal);
        let Some(Event { node, kind: EventKind::Completion { qp, queue, status, .. }, .. }) = first
        else {
            return Ok(());
        };
        let stop = Stop::failed(format!(
            "a request on {node}'s {queue} queue failed with {status}, and nobody polled its completion"
        ));
        Err(stop.at(self.origin_of_error(&node, Qpn(qp)).unwrap_or(Position::NONE)))
    }

    /// Where the request was posted whose error is the next on a QP's CQ.
    fn origin_of_error(&mut self, node: &str, qp: Qpn) -> Option<Position> {
        let card = self.hosts.iter().find(|host| host.name == node)?.card;
        let cq = self.queue_pairs.get(&(card, qp))?.cq;
        loop {
            let done = self.drive(card, move |host| host.poll(cq)).ok()??;
            if done.status != lab::driver::Status::Success {
                let request = self.queue_pairs.get_mut(&(card, qp))?.requests.retire(done.id)?;
                return Some(request.position);
            }
        }
    }
}
