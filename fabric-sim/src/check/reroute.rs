//! The tables after a failure: those that the built-in SM would write, or the old ones mended.

use std::collections::BTreeMap;

use super::Snapshot;
use super::snapshot::{Forwarding, Peer, components};
use super::traffic::Traffic;
use super::walk::{Walk, hops};
use crate::Routing;
use crate::routing::{Edge, Engine, Paths, Target, Vertex};

fn edges(links: &Forwarding, at: usize) -> impl Iterator<Item = Edge> {
    links.ports(at).filter_map(|(port, peer)| match peer {
        Peer::Switch { index, port: back } => Some(Edge { port, back, to: index }),
        _ => None,
    })
}

fn hosts(links: &Forwarding, at: usize) -> impl Iterator<Item = (u8, usize)> {
    links.ports(at).filter_map(|(port, peer)| match peer {
        Peer::Host(host) => Some((port, host as usize)),
        _ => None,
    })
}

/// Routes each part of the fabric as an SM there would. `set` gets an entry's place among
/// [`Forwarding::routes`], and its port. Returns why the routing is another, if it is.
pub(super) fn route(
    snapshot: &Snapshot,
    links: &Forwarding,
    routing: Routing,
    mut set: impl FnMut(usize, u8),
) -> Option<String> {
    let all = 0..links.switches;
    let trunks = all.clone().flat_map(|at| edges(links, at).map(move |edge| [at, edge.to()]));
    let (mut parts, mut indexes) = (BTreeMap::<usize, Vec<usize>>::new(), Vec::new());
    for (at, part) in all.zip(components(links.switches, trunks)) {
        let members = parts.entry(part).or_default();
        indexes.push(u16::try_from(members.len()).unwrap_or(u16::MAX));
        members.push(at);
    }
    let vertex = |&at: &usize| Vertex {
        guid: snapshot.topology.node(snapshot.switches[at]).port_guid(0),
        hosts: hosts(links, at).count(),
        edges: edges(links, at).map(|edge| Edge { to: indexes[edge.to()], ..edge }).collect(),
    };
    let mut fallback = None;
    for members in parts.values() {
        let mut engine = Engine::new(&Vec::from_iter(members.iter().map(vertex)), routing);
        let name = |index: usize| snapshot.switch_name(members[index]);
        fallback = fallback.or(engine.fallback.map(|why| why.explain(name)));
        for number in 0..members.len() {
            let (mut targets, mut keys) = (Vec::new(), Vec::new());
            for (port, host) in hosts(links, members[engine.order[number]]) {
                let starts = snapshot.hosts[host].columns.clone().map(|it| it * links.switches);
                targets.extend((0..starts.len()).map(|path| Target { port, path }));
                keys.extend(starts);
            }
            if !targets.is_empty() {
                engine.route(number, 0, &targets, |at, place, ports| {
                    keys[place..]
                        .iter()
                        .zip(ports)
                        .for_each(|(key, &port)| set(key + members[at], port));
                });
            }
        }
    }
    fallback
}

/// Whether the built-in SM would write exactly these tables.
pub(super) fn gives(snapshot: &Snapshot, links: &Forwarding, routing: Routing) -> bool {
    let mut is_same = true;
    route(snapshot, links, routing, |entry, port| is_same &= links.routes[entry] == port);
    is_same
}

/// Keeps each route that still arrives. One that the damage has broken takes a shortest way, by
/// the links with the fewest routes, until it meets a route that arrives.
pub(super) fn mend(snapshot: &Snapshot, before: &Forwarding, damaged: &Forwarding) -> Forwarding {
    let everyone = Vec::from_iter(snapshot.hosts.iter().map(|host| host.has_tables));
    let mut loads = Traffic::new(snapshot, damaged, &everyone, |_| {}).routes;
    let all = || (0..=u16::MAX).take(damaged.switches);
    let senders = Vec::from_iter(all().filter_map(|at| {
        Some((at, hosts(damaged, at.into()).count() as u64)).filter(|&(_, count)| count > 0)
    }));
    let graph = Vec::from_iter(all().map(|at| Vec::from_iter(edges(damaged, at.into()))));
    let (mut mended, mut paths) = (damaged.clone(), Paths::shortest(&graph));
    let (mut then, mut now) = (Walk::new(before), Walk::new(before));
    for &(home, _) in &senders {
        paths.measure(home.into());
        for (_, host) in hosts(damaged, home.into()) {
            for column in snapshot.hosts[host].columns.clone() {
                let ports = damaged.column(column);
                then.forget();
                now.forget();
                let is_broken = |&&(at, _): &&(u16, u64)| {
                    now.follow(damaged, ports, host, at).is_err()
                        && then.follow(before, ports, host, at).is_ok()
                };
                let broken = Vec::from_iter(senders.iter().filter(is_broken));
                if !broken.is_empty() {
                    let arrives = |at| now.follow(damaged, ports, host, at).is_ok();
                    let mut arrives = Vec::from_iter(all().map(arrives));
                    for &sender in broken {
                        mend_route(&mut mended, &paths, (&mut arrives, &mut loads), sender, column);
                    }
                }
            }
        }
    }
    mended
}

fn mend_route(
    links: &mut Forwarding,
    paths: &Paths,
    (arrives, loads): (&mut [bool], &mut [u64]),
    (sender, routes): (u16, u64),
    column: usize,
) {
    let slots_from = |links: &Forwarding, index: u16| {
        let way = hops(links, Peer::Switch { index, port: 0 }, column);
        let mut slots = Vec::from_iter(way.map(|(at, _, exit)| links.slot(at.into(), exit)));
        // The last is the host's own link, which every choice shares.
        slots.pop();
        slots
    };
    let mut at = usize::from(sender);
    while !arrives[at] {
        let worst_load = |edge: &Edge| {
            let own = loads[links.slot(at, edge.port)];
            let beyond = if arrives[edge.to()] { slots_from(links, edge.to) } else { Vec::new() };
            (beyond.iter().map(|&slot| loads[slot]).fold(own, u64::max), own)
        };
        let Some(exit) = paths.exits(at).min_by_key(worst_load) else { return };
        let entry = column * links.switches + at;
        links.routes[entry] = exit.port;
        arrives[at] = true;
        at = exit.to();
    }
    slots_from(links, sender).into_iter().for_each(|slot| loads[slot] += routes);
}
