//! Watches a host look for its neighbours. Where none answers, RoCE fails inside the host's kernel,
//! before the card sees any of it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ib_protocol::ethernet::{Frame, Neighbor};
use ib_protocol::{Diagnosis, diagnosis};

/// Linux gives up after so many.
const REQUESTS: u8 = 3;
/// A host that scans a subnet would add more.
const MAX_WANTED: usize = 256;

/// How often each address has been asked for since it last answered.
#[derive(Default)]
pub(crate) struct Neighbors(BTreeMap<IpAddr, u8>);

impl Neighbors {
    pub fn note_sent(&mut self, frame: &Frame<'_>) -> Option<Box<Diagnosis>> {
        let Neighbor::Wanted(address) = frame.neighbor()? else { return None };
        if self.0.len() >= MAX_WANTED {
            self.0.clear();
        }
        let requests = self.0.entry(address).or_default();
        *requests = requests.saturating_add(1);
        (*requests == REQUESTS).then(|| {
            let vlan = frame.tag.map(|tag| format!(" on VLAN {}", tag.vlan())).unwrap_or_default();
            diagnosis!(
                NO_NEIGHBOR,
                "the host asks for the third time who has {address}{vlan}, and nobody has answered"
            )
        })
    }

    pub fn note_received(&mut self, frame: &Frame<'_>) {
        if !self.0.is_empty()
            && let Some(Neighbor::Found(address)) = frame.neighbor()
        {
            self.0.remove(&address);
        }
    }
}
