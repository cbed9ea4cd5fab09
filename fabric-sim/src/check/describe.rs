//! Puts what was found into a report, by name.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::failure::{self, Aftermath};
use super::lanes::bits;
use super::load::Scale;
use super::report::*;
use super::snapshot::{Forwarding, Peer, Rate, Wire};
use super::traffic::{Dependency, Traffic};
use super::walk::{Cause, hops};
use super::{Check, Snapshot, bisection, credits, multicast};
use crate::topology::{Cable, CableLoad};

const MAX_CREDIT_LOOPS: usize = 8;

fn show((width, speed): Rate) -> String {
    format!("{width} {speed}")
}

impl Check {
    /// If the tables were mended, only the routes in `kept` are searched for credit loops: the
    /// SM that wrote them would choose the others, and their SLs, in its own way.
    pub(super) fn describe(&self, links: &Forwarding, kept: Option<&Forwarding>) -> Report {
        let (snapshot, chosen) = (&self.snapshot, &self.chosen[..]);
        // A loop decides the verdict, so one is always listed.
        let most = self.options.max_listed.max(1);
        let judged = kept.unwrap_or(links);
        let (mut traffic, loops) =
            credits::find_loops(snapshot, judged, chosen, MAX_CREDIT_LOOPS.min(most));
        if kept.is_some() {
            traffic = Traffic::new(snapshot, links, chosen, |_| {});
        }
        let loops = credits::witnesses(snapshot, judged, chosen, &loops);
        let scale = Scale::new(snapshot, links, &traffic);
        let load = |slot: usize| Some(scale.load(&traffic, slot, snapshot.rates[slot]?));
        let is_loop = |(cause, _): &(&Cause, _)| matches!(cause, Cause::Loop(_));
        let hops = traffic.hops.iter().enumerate().filter(|&(_, &routes)| routes > 0);
        let hosts = || snapshot.hosts.iter().zip(chosen).filter(|it| *it.1).map(|it| it.0);
        let mut multicast_trees = multicast::trees(snapshot, chosen);
        multicast_trees.truncate(most);
        let mut notes = notes(snapshot, &traffic, !loops.is_empty());
        notes
            .extend(kept.map(|_| "the mended routes are not searched for credit loops".to_owned()));
        notes.extend(self.blame_inner_cas([links, judged], &traffic, !loops.is_empty()));
        Report {
            switches: snapshot.switches.len(),
            host_ports: hosts().count(),
            subnets: BTreeSet::from_iter(hosts().map(|host| host.subnet)).len(),
            routing: snapshot.routing.map(|routing| routing.name().to_owned()),
            pairs: traffic.pairs,
            unreachable_pairs: traffic.unreachable.count,
            unreachable: traffic.unreachable.blocks(snapshot, &traffic.senders, most),
            causes: causes(snapshot, &traffic, most),
            looping_routes: traffic.causes.iter().filter(is_loop).map(|(_, it)| it.0).sum(),
            forwarding_loops: forwarding_loops(snapshot, links, &traffic).take(most).collect(),
            sls: bits(traffic.sls).collect(),
            hops: hops.map(|(links, &routes)| HopCount { links, routes }).collect(),
            max_routes_per_link: traffic.max_routes(links),
            max_load: scale.max_load(snapshot, links, &traffic),
            routes_per_host_link: scale.routes_per_host_link,
            oversubscribed_links: links.trunks().filter(|&slot| load(slot) > Some(1.0)).count(),
            links: link_loads(snapshot, links, &traffic, &scale, most),
            effective_bisection: bisection::estimate(snapshot, links, chosen),
            degraded_links: self.degraded_links(&traffic).take(most).collect(),
            multicast_trees,
            has_multicast_tables: snapshot.has_multicast_tables,
            rerouting: None,
            without: None,
            failures: None,
            notes,
            picture: self.options.draw.then(|| draw(snapshot, links, &traffic, &scale)),
            credit_loops: loops.iter().map(|it| credit_loop(snapshot, judged, it)).collect(),
        }
    }

    pub(super) fn describe_change(&self, aftermath: &Aftermath) -> Removal {
        let (snapshot, chosen, most) = (&self.snapshot, &self.chosen, self.options.max_listed);
        let before = &snapshot.forwarding;
        let change = failure::compare(snapshot, before, &aftermath.forwarding, chosen);
        let traffic = Traffic::new(snapshot, before, chosen, |_| {});
        Removal {
            removed: self.removed.iter().map(|failure| failure.name(snapshot)).collect(),
            hit_pairs: change.hit,
            moved_pairs: change.moved.count,
            moved: change.moved.blocks(snapshot, &change.senders, most),
            cut_pairs: change.cut.count,
            cut: change.cut.blocks(snapshot, &change.senders, most),
            max_routes_per_link_before: traffic.max_routes(before),
            max_load_before: Scale::new(snapshot, before, &traffic)
                .max_load(snapshot, before, &traffic),
            effective_bisection_before: bisection::estimate(snapshot, before, chosen),
        }
    }

    /// Says which findings the hosts alone are free of. Routes between the CAs inside spines must
    /// go down and up again, so many SMs leave them out or let them close a loop.
    fn blame_inner_cas(
        &self,
        [links, judged]: [&Forwarding; 2],
        traffic: &Traffic,
        has_credit_loop: bool,
    ) -> Vec<String> {
        let snapshot = &self.snapshot;
        let hosts = snapshot.hosts.iter().zip(&self.chosen);
        let outside = Vec::from_iter(hosts.map(|(host, &chosen)| chosen && !host.is_inside));
        if outside == self.chosen {
            return Vec::new();
        }
        let are_joined = || Traffic::new(snapshot, links, &outside, |_| {}).unreachable.count == 0;
        let has_no_loop = || credits::find_loops(snapshot, judged, &outside, 1).1.is_empty();
        let findings = [
            (traffic.unreachable.count > 0 && are_joined()).then_some("unreachable pair"),
            (has_credit_loop && has_no_loop()).then_some("credit loop"),
        ];
        let note = |finding| {
            format!(
                "each {finding} involves a CA inside a switch, such as an aggregation node; the hosts alone have none"
            )
        };
        findings.into_iter().flatten().map(note).collect()
    }

    /// For some hosts, only their own links and those that their routes take.
    fn degraded_links(&self, traffic: &Traffic) -> impl Iterator<Item = DegradedLink> {
        let snapshot = &self.snapshot;
        let matters = move |&end: &crate::PortId| match snapshot.host_at(end) {
            _ if self.options.hosts.is_none() => true,
            Some(host) => self.chosen[host],
            None => traffic.routes[snapshot.slot(end)] > 0,
        };
        let is_degraded = move |wire: &&Wire| {
            wire.rate.is_none_or(|(width, speed)| width < wire.best.0 || speed < wire.best.1)
                && wire.ends.iter().any(matters)
        };
        snapshot.wires.iter().filter(is_degraded).map(|wire| DegradedLink {
            node: snapshot.node_name(wire.ends[0].node),
            port: wire.ends[0].port,
            peer: snapshot.node_name(wire.ends[1].node),
            peer_port: wire.ends[1].port,
            rate: wire.rate.map(show),
            could_be: show(wire.best),
        })
    }
}

fn causes(snapshot: &Snapshot, traffic: &Traffic, most: usize) -> Vec<BrokenRoutes> {
    let mut causes = Vec::from_iter(&traffic.causes);
    causes.sort_by_key(|&(_, &(routes, _))| Reverse(routes));
    let switch = |at: u16| snapshot.switch_name(at.into());
    let host = |host: u32| snapshot.host_name(host as usize);
    let describe = |(&cause, &(routes, first)): (&Cause, &(u64, usize))| {
        let to = snapshot.host_name(first);
        let cause = match cause {
            Cause::Loop(at) => format!("a loop through {}, as for {to}", switch(at)),
            Cause::NoRoute(at) => format!("{} has no route, as for {to}", switch(at)),
            Cause::DeadPort(at, port) => {
                format!("{}:{port} has no Active link, but is the way to {to}", switch(at))
            }
            Cause::WrongHost(at, port) => {
                format!("{}:{port} leads to another host, but is the way to {to}", switch(at))
            }
            Cause::NoLane(at, port) => {
                format!("{}:{port} has no lane for the SL, as for {to}", switch(at))
            }
            Cause::NoLaneAtHost(at) => format!("{} has no lane for the SL, as for {to}", host(at)),
            Cause::NoLink(at) => format!("{} has no Active link", host(at)),
            Cause::NoLid(at) => format!("{} has no LID", host(at)),
            Cause::Apart => format!("no cable joins the subnets, as for {to}"),
        };
        BrokenRoutes { routes, cause }
    };
    causes.into_iter().take(most).map(describe).collect()
}

fn forwarding_loops(
    snapshot: &Snapshot,
    links: &Forwarding,
    traffic: &Traffic,
) -> impl Iterator<Item = ForwardingLoop> {
    traffic.loops.iter().map(move |&(host, column, index)| {
        let way = hops(links, Peer::Switch { index, port: 0 }, column).enumerate();
        let round = way.take_while(|&(count, (at, _, _))| count == 0 || at != index);
        let port = |(_, (at, _, exit))| format!("{}:{exit}", snapshot.switch_name(usize::from(at)));
        let (to, lid) = (snapshot.host_name(host), snapshot.lids[column]);
        ForwardingLoop { to, lid, ports: round.map(port).collect() }
    })
}

fn credit_loop(snapshot: &Snapshot, links: &Forwarding, cycle: &[Dependency]) -> Vec<LoopChannel> {
    let channel = |&Dependency { slot, vl, sl, goal, .. }: &Dependency| {
        let [near, far] = [slot, links.far_slot(slot)?].map(|slot| snapshot.port(slot));
        Some(LoopChannel {
            node: snapshot.node_name(near.node),
            port: near.port,
            vl,
            peer: snapshot.node_name(far.node),
            to: snapshot.host_name(goal.host),
            lid: snapshot.lids[goal.column],
            sl,
        })
    };
    cycle.iter().filter_map(channel).collect()
}

/// The links between switches, the most loaded first.
fn link_loads(
    snapshot: &Snapshot,
    links: &Forwarding,
    traffic: &Traffic,
    scale: &Scale,
    most: usize,
) -> Vec<LinkLoad> {
    let mut trunks = Vec::from_iter(links.trunks().filter_map(|slot| {
        let (rate, routes) = (snapshot.rates[slot]?, traffic.routes[slot]);
        Some((scale.load(traffic, slot, rate), routes, rate, [slot, links.far_slot(slot)?]))
    }));
    trunks.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
    let describe = |(load, routes, rate, slots): (f64, u64, Rate, [usize; 2])| {
        let [near, far] = slots.map(|slot| snapshot.port(slot));
        let [node, peer] = [near, far].map(|end| snapshot.node_name(end.node));
        let rate = show(rate);
        LinkLoad { node, port: near.port, peer, peer_port: far.port, rate, routes, load }
    };
    trunks.into_iter().take(most).map(describe).collect()
}

fn notes(snapshot: &Snapshot, traffic: &Traffic, has_credit_loop: bool) -> Vec<String> {
    let mut notes = snapshot.notes.clone();
    if has_credit_loop && !snapshot.path_sls.are_known() && snapshot.routing.is_none() {
        notes.push(
            "no path SLs are known, so every path counts as on SL 0; dfsssp, lash and torus-2QoS avoid credit loops only by their SLs"
                .to_owned(),
        );
    }
    if traffic.lacking_sls > 0 {
        notes
            .push(format!("{} routes have no known SL, and count as on SL 0", traffic.lacking_sls));
    }
    if traffic.sls > 1 && !snapshot.lanes.are_known {
        notes.push("no SL-to-VL tables are known, so SL n counts as on VL n".to_owned());
    }
    notes
}

fn draw(snapshot: &Snapshot, links: &Forwarding, traffic: &Traffic, scale: &Scale) -> String {
    let drawn = |wire: &Wire| {
        let slots = wire.ends.map(|end| snapshot.slot(end));
        let rate = wire.rate.unwrap_or(wire.best);
        let routes = slots.iter().filter_map(|&slot| traffic.routes.get(slot)).copied().max();
        let routes = routes.unwrap_or(0);
        let [near, far] = slots.map(|slot| scale.load(traffic, slot, rate));
        let load = CableLoad { routes, load: near.max(far) };
        let cable = Cable { ends: wire.ends, width: Some(rate.0), speed: Some(rate.1) };
        (cable, links.far_slot(slots[0]).map(|_| load))
    };
    snapshot.topology.to_load_svg(snapshot.wires.iter().map(drawn), &snapshot.labels)
}
