//! Who owns each QP, as the cards' hosts tell it, and the words that this adds to a diagnosis.

use std::collections::VecDeque;
use std::fmt::Write;

use ib_protocol::diagnosis::Object;
use ib_protocol::text::printable;
use ib_protocol::{Diagnosis, Qpn};
use rustc_hash::FxHashMap;

use crate::{CardId, Cluster};

/// For each card. Past this many, the QP that was named first is forgotten.
const MAX_QPS: usize = 1 << 16;
const MAX_NAME_CHARS: usize = 80;

#[derive(Debug, Default)]
struct CardOwners {
    is_told: bool,
    /// With `None`, the name has been waited for in vain.
    by_qp: FxHashMap<Qpn, Option<String>>,
    order: VecDeque<Qpn>,
}

#[derive(Debug, Default)]
pub(crate) struct Owners(FxHashMap<CardId, CardOwners>);

/// Who a diagnosis is about.
#[derive(Debug, Default)]
pub(crate) struct Parties {
    own: Option<(CardId, Qpn)>,
    peer: Option<(CardId, Qpn)>,
    peer_node: Option<String>,
}

impl Parties {
    pub fn of(cluster: &Cluster, card: Option<CardId>, diagnosis: &Diagnosis) -> Self {
        let qpn = diagnosis.objects.iter().find_map(|object| match *object {
            Object::Qp(qpn) => Some(qpn),
            _ => None,
        });
        let port = diagnosis.peer.and_then(|peer| match peer.gid {
            Some(gid) => {
                cluster.ethernet_port(|port| port.gid_entries().any(|(_, entry)| entry.gid == gid))
            }
            None => cluster.owner_of(peer.lid),
        });
        let node = port.map(|port| port.node);
        let peer_card = node.and_then(|node| cluster.card_at(node));
        Self {
            own: card.zip(qpn),
            peer: peer_card.zip(diagnosis.peer.and_then(|peer| peer.qpn)),
            peer_node: node.map(|node| cluster.node_name(node)),
        }
    }

    fn qps(&self) -> impl Iterator<Item = (CardId, Qpn)> {
        self.own.into_iter().chain(self.peer)
    }
}

impl Owners {
    pub fn expect(&mut self, card: CardId, is_told: bool) {
        self.0.entry(card).or_default().is_told = is_told;
    }

    pub fn name(&mut self, qp: (CardId, Qpn), owner: &str) {
        self.set(qp, Some(printable(&String::from_iter(owner.chars().take(MAX_NAME_CHARS)))));
    }

    fn set(&mut self, (card, qpn): (CardId, Qpn), owner: Option<String>) {
        let CardOwners { by_qp, order, .. } = self.0.entry(card).or_default();
        if by_qp.insert(qpn, owner).is_none() {
            order.push_back(qpn);
        }
        if order.len() > MAX_QPS
            && let Some(oldest) = order.pop_front()
        {
            by_qp.remove(&oldest);
        }
    }

    pub fn forget(&mut self, card: CardId) {
        if let Some(owners) = self.0.get_mut(&card) {
            *owners = CardOwners { is_told: owners.is_told, ..CardOwners::default() };
        }
    }

    fn is_awaited(&self, (card, qpn): (CardId, Qpn)) -> bool {
        self.0.get(&card).is_some_and(|owners| owners.is_told && !owners.by_qp.contains_key(&qpn))
    }

    /// Whether a name may still be on its way.
    pub fn awaits(&self, parties: &Parties) -> bool {
        parties.qps().any(|qp| self.is_awaited(qp))
    }

    /// No later diagnosis waits for the names that have not come.
    pub fn give_up(&mut self, parties: &Parties) {
        for qp in parties.qps() {
            if self.is_awaited(qp) {
                self.set(qp, None);
            }
        }
    }

    /// The diagnosis, with the names that are known.
    pub fn named(&self, parties: &Parties, diagnosis: &Diagnosis) -> Diagnosis {
        let owner = |(card, qpn): (CardId, Qpn)| self.0.get(&card)?.by_qp.get(&qpn)?.as_deref();
        let mut named = diagnosis.clone();
        if let Some(owner) = parties.own.and_then(owner) {
            let _ = write!(named.message, "; the QP belongs to {owner}");
        }
        let _ = match (&parties.peer_node, parties.peer.and_then(owner)) {
            (Some(node), Some(owner)) => write!(named.message, "; the peer is {owner} on {node}"),
            (Some(node), None) => write!(named.message, "; the peer is on {node}"),
            (None, _) => Ok(()),
        };
        named
    }
}

#[test]
fn a_flood_of_names_is_bounded() {
    let mut owners = Owners::default();
    (0..70_000).for_each(|qpn| owners.name((CardId(0), Qpn(qpn)), &"x".repeat(100)));
    let CardOwners { by_qp, order, .. } = &owners.0[&CardId(0)];
    assert_eq!((by_qp.len(), order.len()), (MAX_QPS, MAX_QPS));
    assert_eq!(by_qp[&Qpn(69_999)], Some("x".repeat(MAX_NAME_CHARS)));
}
