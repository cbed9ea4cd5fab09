//! Why a queue stands: a starved lane, a credit deadlock, or the root of a congestion tree.

use std::collections::hash_map::Entry;

use ib_protocol::Diagnosis;
use ib_protocol::diagnosis::Code;
use rustc_hash::{FxHashMap, FxHashSet};

use super::port::{Lane, lanes_in};
use super::{BLOCK, Exit, Timed};
use crate::codes;
use crate::network::node::Node;
use crate::timing::{NANO, NONE, Pace, Picos, Timing};

/// How long a queue has to stand before it is worth a diagnosis.
pub(super) const WATCH: Picos = 100_000 * NANO;
/// Of each code, until the network has been quiet or a link has changed.
const MAX_TOLD: usize = 16;
/// The most ports of a cycle that are named.
const MAX_NAMED: usize = 64;

/// A port's number, and one of its lanes.
type Channel = (u32, u8);

#[derive(Default)]
pub(super) struct Told(Vec<(Code, Channel)>);

impl Told {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn has_room_for(&self, code: Code, channel: Channel) -> bool {
        let same = self.0.iter().filter(|told| told.0 == code);
        same.clone().count() < MAX_TOLD && same.clone().all(|told| told.1 != channel)
    }
}

impl Timed {
    fn lane(&self, (number, vl): Channel) -> &Lane {
        &self.ports[number as usize].lanes[usize::from(vl)]
    }

    fn name(&self, nodes: &[Node], number: u32) -> String {
        let id = self.ports[number as usize].id;
        format!("{} port {}", nodes[id.node.index()].name(), id.port)
    }

    fn lane_name(&self, (number, vl): Channel) -> String {
        if self.ports[number as usize].is_ethernet {
            format!("priority {vl}")
        } else {
            format!("VL{vl}")
        }
    }

    fn tell(&mut self, nodes: &[Node], code: Code, channel: Channel, message: String) {
        if self.told.has_room_for(code, channel) {
            self.told.0.push((code, channel));
            let id = self.ports[channel.0 as usize].id;
            let guid = nodes[id.node.index()].agent.node_guid();
            let diagnosis = Diagnosis::new(code, message).about_port(guid, id.port);
            self.exits.push_back(Exit::Diagnosis(diagnosis));
        }
    }

    fn lacks_credit(&self, channel: Channel) -> bool {
        let lane = self.lane(channel);
        lane.queues.head().is_some_and(|id| lane.credits < self.flights[id].blocks().into())
    }

    fn has_lately_lacked_credit(&self, channel: Channel) -> bool {
        let short_at = self.lane(channel).short_at;
        self.lacks_credit(channel) || short_at != 0 && short_at + WATCH / 2 > self.now
    }

    pub(super) fn diagnose_lane(&mut self, nodes: &[Node], channel @ (number, vl): Channel) {
        let (port, lane) = (&self.ports[number as usize], self.lane(channel));
        if lane.busy_since + WATCH > self.now {
            return;
        }
        let stands = lane.sent_at + WATCH <= self.now;
        let starved = if port.starved >> vl & 1 != 0 {
            Some("neither arbitration table gives the lane a weight")
        } else if stands && !self.lacks_credit(channel) && port.rare.arbiter.shuts_out(vl) {
            Some("VLHighLimit is 255, and the high-priority lanes always have packets")
        } else {
            None
        };
        if let Some(why) = starved {
            let name = self.name(nodes, number);
            let message = format!("{name} has packets for VL{vl} and sends none: {why}");
            self.tell(nodes, codes::STARVED_LANE, channel, message);
        } else if !(stands && (lane.is_explained || self.find_deadlock(nodes, channel))) {
            self.find_root(nodes, channel);
        }
    }

    /// The lanes of the next switch that a channel's packets wait for, if every credit that it
    /// lacks is held by one of those packets.
    fn waits_for(&self, nodes: &[Node], channel: Channel) -> Option<Vec<Channel>> {
        let peer = self.ports[channel.0 as usize].peer;
        let input = self.ports.get(peer as usize).filter(|_| self.lacks_credit(channel))?.id;
        let (mut credits, mut next) = (self.lane(channel).credits, Vec::new());
        for exit in 1..=nodes[input.node.index()].agent.port_count() {
            let number = self.number(input.node.port(exit));
            for vl in lanes_in(self.ports[number as usize].backlog) {
                let queue =
                    self.lane((number, vl)).queues.of_input(&self.flights, input.port.into());
                let own =
                    queue.map(|id| &self.flights[id]).filter(|it| (it.from, it.held_vl) == channel);
                let held: i32 = own.map(|flight| i32::from(flight.held)).sum();
                credits += held;
                next.extend((held != 0).then_some((number, vl)));
            }
        }
        let pauses = self.ports[channel.0 as usize].rare.pauses.as_ref();
        let all = pauses.map_or(self.capacity, |it| it.occupied[usize::from(channel.1)]);
        (credits == all && !next.is_empty()).then_some(next)
    }

    /// A lane is deadlocked if all that it waits for, however indirectly, waits in the same way.
    fn find_deadlock(&mut self, nodes: &[Node], start: Channel) -> bool {
        let (mut follower, mut open) = (FxHashMap::default(), vec![start]);
        while let Some(channel) = open.pop() {
            if let Entry::Vacant(entry) = follower.entry(channel) {
                let Some(next) = self.waits_for(nodes, channel) else { return false };
                entry.insert(next[0]);
                open.extend(next);
            }
        }
        for &(number, vl) in follower.keys() {
            self.ports[number as usize].lanes[usize::from(vl)].is_explained = true;
        }
        let from = |channel| std::iter::successors(Some(channel), |it| follower.get(it).copied());
        let inside = from(start).nth(follower.len()).unwrap_or(start);
        let length = from(inside).skip(1).take_while(|&it| it != inside).count() + 1;
        let first = from(inside).take(length).min().unwrap_or(inside);
        let name = |channel: Channel| {
            format!("{} {}", self.name(nodes, channel.0), self.lane_name(channel))
        };
        let mut names: Vec<_> = from(first).take(length.min(MAX_NAMED)).map(name).collect();
        names.extend((length > MAX_NAMED).then(|| format!("and {} more", length - MAX_NAMED)));
        let lacks = if self.ports[first.0 as usize].is_ethernet { "room" } else { "credits" };
        let message = format!(
            "each of these {length} ports waits for {lacks} that packets for the next one hold, \
             and the last for the first: {}",
            names.join(", ")
        );
        self.tell(nodes, codes::CREDIT_DEADLOCK, first, message);
        true
    }

    /// How many lanes before this one are short of credit because of it.
    fn tree_size(&self, root: Channel) -> usize {
        let (mut seen, mut open) = (FxHashSet::from_iter([root]), vec![root]);
        while let Some(channel) = open.pop() {
            let heads = self.lane(channel).queues.heads().map(|id| &self.flights[id]);
            let feeders = heads.filter(|it| it.from != NONE).map(|it| (it.from, it.held_vl));
            open.extend(feeders.filter(|&it| self.has_lately_lacked_credit(it) && seen.insert(it)));
        }
        seen.len() - 1
    }

    /// A root's queue stands for a reason of its own, and not for one in the next switch.
    fn find_root(&mut self, nodes: &[Node], channel @ (number, vl): Channel) {
        let port = &self.ports[number as usize];
        let (Some(link), true) =
            (port.rare.link, self.told.has_room_for(codes::CONGESTION_ROOT, channel))
        else {
            return;
        };
        let (peer, is_short) =
            (&self.ports[port.peer as usize], self.has_lately_lacked_credit(channel));
        let buffer = u64::from(self.capacity.cast_unsigned()) * u64::from(BLOCK);
        let spare = buffer.saturating_sub(2 * u64::from(Timing::MIN_BUFFER_BYTES));
        let is_too_long =
            !port.is_ethernet && 2 * port.line.delay + port.onward > port.line.pace.time(spare);
        let (far, behind) = (self.name(nodes, port.peer), self.tree_size(channel));
        let mut code = codes::CONGESTION_ROOT;
        let why = if is_short && port.is_ethernet && port.withheld != 0 {
            code = codes::PAUSE_STORM;
            format!("{far} sends pause frames without end")
        } else if is_short && port.withheld >> vl & 1 != 0 {
            format!("{far} returns no credits")
        } else if is_short && peer.is_end && (!is_too_long || peer.rare.drain != Pace::default()) {
            format!("{far} takes packets in more slowly than its {link} link brings them")
        } else if is_short && is_too_long && !self.is_held_up_beyond(nodes, channel) {
            format!("a buffer of {buffer} bytes does not cover the round trip to {far}")
        } else if !is_short && behind != 0 {
            format!("its inputs offer more than the lane gets of its {link} link to {far}")
        } else {
            return;
        };
        let waiting = match behind {
            0 => String::new(),
            1 if port.is_ethernet => "; 1 port behind it is paused".to_owned(),
            _ if port.is_ethernet => format!("; {behind} ports behind it are paused"),
            1 => "; 1 port behind it waits for credit".to_owned(),
            _ => format!("; {behind} ports behind it wait for credit"),
        };
        let (name, lane) = (self.name(nodes, number), self.lane_name(channel));
        self.tell(
            nodes,
            code,
            channel,
            format!("packets queue up for {lane} of {name}, because {why}{waiting}"),
        );
    }

    /// Whether a channel's packets stand in a queue of the next switch.
    fn is_held_up_beyond(&self, nodes: &[Node], channel: Channel) -> bool {
        let input = self.ports[self.ports[channel.0 as usize].peer as usize].id;
        (1..=nodes[input.node.index()].agent.port_count()).any(|exit| {
            self.ports[self.number(input.node.port(exit)) as usize]
                .lanes
                .iter()
                .any(|lane| lane.queues.of_input(&self.flights, input.port.into()).nth(1).is_some())
        })
    }
}
