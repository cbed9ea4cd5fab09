//! A fabric's tables in plain maps, and what following each pair through them finds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use fabric_sim::check::{PairBlock, Report};
use fabric_sim::{NodeId, PortId, Topology};
use ib_protocol::Lid;

use crate::bench::Bench;

#[derive(Clone)]
pub struct Tables {
    pub topology: Topology,
    pub peers: BTreeMap<PortId, PortId>,
    pub lids: BTreeMap<PortId, Vec<u16>>,
    pub ports: BTreeMap<(NodeId, u16), u8>,
}

/// Each pair's routes, with `None` for one that does not arrive.
pub type Routes = BTreeMap<(String, String), Vec<Option<Vec<PortId>>>>;

pub fn pairs_in(blocks: &[PairBlock]) -> BTreeSet<(String, String)> {
    let mut all = BTreeSet::new();
    for PairBlock { pairs, from, to } in blocks {
        let own = from.iter().flat_map(|a| to.iter().map(move |b| (a.clone(), b.clone())));
        let own = Vec::from_iter(own.filter(|(a, b)| a != b));
        assert_eq!(own.len() as u64, *pairs);
        all.extend(own);
    }
    all
}

/// Whether buffers can wait for each other in a ring.
pub fn has_credit_loop(routes: &[Vec<PortId>]) -> bool {
    let mut waits: BTreeSet<_> =
        routes.iter().flat_map(|route| route.array_windows::<2>()).collect();
    loop {
        let (waiting, before): (BTreeSet<_>, _) =
            (waits.iter().map(|[port, _]| port).collect(), waits.len());
        waits.retain(|[_, next]| waiting.contains(next));
        if waits.len() == before {
            return before != 0;
        }
    }
}

impl Tables {
    pub fn of(bench: &Bench) -> Self {
        let ends = bench.topology.cables().iter().flat_map(|cable| cable.ends);
        let hosts = ends.clone().filter(|end| !bench.topology.node(end.node).is_switch());
        let lids_of =
            |host| Vec::from_iter((bench.lid(host).0..).take(1 << bench.port(host).lmc()));
        let lids = BTreeMap::from_iter(hosts.map(|host| (host, lids_of(host))));
        let mut ports = BTreeMap::new();
        for (&switch, &lid) in
            bench.switches.iter().flat_map(|it| lids.values().flatten().map(move |lid| (it, lid)))
        {
            ports.extend(
                bench.fabric.routes(switch, Lid(lid)).pop().map(|port| ((switch, lid), port)),
            );
        }
        let peers = ends.filter_map(|end| Some((end, bench.fabric.cabled_to(end)?))).collect();
        Self { topology: bench.topology.clone(), peers, lids, ports }
    }

    /// As `opensm-lfts.dump`.
    pub fn dump(&self) -> String {
        let mut text = String::new();
        for (id, node) in self.topology.iter().filter(|(_, node)| node.is_switch()) {
            writeln!(text, "Unicast lids [0-99] of switch Lid 1 guid {} ('x'):", node.guid)
                .unwrap();
            for (host, lids) in &self.lids {
                let guid = self.topology.node(host.node).port_guid(host.port);
                for (lid, port) in
                    lids.iter().filter_map(|&lid| Some((lid, self.ports.get(&(id, lid))?)))
                {
                    writeln!(text, "{lid:#06x} {port:03} # Channel Adapter portguid {guid}: 'x'")
                        .unwrap();
                }
            }
            text += "99 lids dumped\n";
        }
        text
    }

    pub fn trace(&self, from: PortId, to: PortId, lid: u16) -> Option<Vec<PortId>> {
        let (mut at, mut exits) = (*self.peers.get(&from)?, Vec::new());
        while at != to {
            let exit = at.node.port(*self.ports.get(&(at.node, lid))?);
            at = *self.peers.get(&exit).filter(|_| !exits.contains(&exit))?;
            exits.push(exit);
        }
        Some(exits)
    }

    pub fn routes(&self) -> Routes {
        let name = |host: PortId| {
            let is_alone = self.lids.keys().all(|other| *other == host || other.node != host.node);
            let name = &self.topology.node(host.node).name;
            if is_alone { name.clone() } else { format!("{name}:{}", host.port) }
        };
        let mut routes = Routes::new();
        for &from in self.lids.keys() {
            for (&to, lids) in self.lids.iter().filter(|(to, _)| **to != from) {
                let own = lids.iter().map(|&lid| self.trace(from, to, lid)).collect();
                routes.insert((name(from), name(to)), own);
            }
        }
        routes
    }

    #[track_caller]
    pub fn assert_agrees(&self, report: &Report) {
        let routes = self.routes();
        let lost = routes.iter().filter(|(_, own)| own.contains(&None)).map(|it| it.0.clone());
        let lost = BTreeSet::from_iter(lost);
        assert_eq!(
            (report.pairs, report.unreachable_pairs),
            (routes.len() as u64, lost.len() as u64)
        );
        assert_eq!(pairs_in(&report.unreachable), lost);
        let broken = routes.values().flatten().filter(|route| route.is_none()).count();
        assert_eq!(report.causes.iter().map(|it| it.routes).sum::<u64>(), broken as u64);

        let arriving = Vec::from_iter(routes.into_values().flatten().flatten());
        let (mut hops, mut loads) = (BTreeMap::new(), BTreeMap::new());
        for route in &arriving {
            *hops.entry(route.len() + 1).or_insert(0) += 1;
            route[..route.len() - 1].iter().for_each(|&port| *loads.entry(port).or_insert(0) += 1);
        }
        assert_eq!(BTreeMap::from_iter(report.hops.iter().map(|it| (it.links, it.routes))), hops);
        let used = report.links.iter().filter(|link| link.routes > 0);
        let used = used.map(|it| (self.topology.find(&it.node).unwrap().port(it.port), it.routes));
        assert_eq!(BTreeMap::from_iter(used), loads);
        assert_eq!(report.max_routes_per_link, loads.into_values().max().unwrap_or(0));
        assert_eq!(!report.credit_loops.is_empty(), has_credit_loop(&arriving));
    }
}
