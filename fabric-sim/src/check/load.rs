//! A link's load: the pairs that cross it for its rate, as a multiple of those on a host's link.

use super::Snapshot;
use super::snapshot::{Forwarding, Rate, mbps};
use super::traffic::Traffic;

pub(super) struct Scale {
    pub routes_per_host_link: u64,
    pairs_per_host_link: f64,
    /// That of the median host.
    host_mbps: u32,
}

impl Scale {
    pub fn new(snapshot: &Snapshot, links: &Forwarding, traffic: &Traffic) -> Self {
        let hosts = traffic.senders.groups.iter().flatten().map(|&host| links.host_slot(host));
        let mut rates = Vec::from_iter(hosts.clone().filter_map(|slot| snapshot.rates[slot]));
        rates.sort_by_key(|&rate| mbps(rate));
        let slots = hosts.filter_map(|slot| links.far_slot(slot));
        let slots = slots.filter(|&slot| slot < traffic.routes.len());
        let mut routes = Vec::from_iter(slots.clone().map(|slot| traffic.routes[slot]));
        routes.sort_unstable();
        Self {
            routes_per_host_link: routes.get(routes.len() / 2).copied().unwrap_or(0),
            pairs_per_host_link: slots.map(|slot| traffic.pairs_on[slot]).fold(1.0, f64::max),
            host_mbps: rates.get(rates.len() / 2).copied().map_or(0, mbps),
        }
    }

    /// Of what leaves through a switch's port.
    pub fn load(&self, traffic: &Traffic, slot: usize, rate: Rate) -> f64 {
        let share = traffic.pairs_on.get(slot).unwrap_or(&0.0) / self.pairs_per_host_link;
        (100.0 * share * f64::from(self.host_mbps) / f64::from(mbps(rate))).round() / 100.0
    }

    /// Of the links between switches.
    pub fn max_load(&self, snapshot: &Snapshot, links: &Forwarding, traffic: &Traffic) -> f64 {
        let load = |slot| Some(self.load(traffic, slot, snapshot.rates[slot]?));
        links.trunks().filter_map(load).fold(0.0, f64::max)
    }
}
