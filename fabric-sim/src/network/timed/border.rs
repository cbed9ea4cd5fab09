//! Where the rest of the network meets its timed part. Under instant links, none of it does anything.

use std::time::Duration;

use ib_protocol::agent::Agent;
use ib_protocol::{Packet, Time};

use super::flight::Flight;
use super::{Exit, Flow, FlowId, Timed};
use crate::network::Network;
use crate::network::bridge::Bridge;
use crate::network::intercept::{Activity, Crossing};
use crate::network::node::Node;
use crate::{NodeId, Output, PortId};

/// The events after which running ahead lets its caller look round.
const EVENTS_AT_ONCE: usize = 8192;

impl Timed {
    fn add_packet(&mut self, packet: Packet, flood: Option<u32>) -> u32 {
        if packet.is_frame() {
            let flight = Flight {
                is_flooded: flood.is_some(),
                owner: flood.unwrap_or(0),
                ..Flight::of_frame(&packet, self.now)
            };
            return self.insert_whole(flight, packet);
        }
        let flood = flood.unwrap_or_else(|| self.floods.begin());
        self.insert_whole(Flight::of(&packet, flood, self.now), packet)
    }
}

impl Network {
    /// Runs events up to `until`, and acts on their exits. If it stops before, it returns the time,
    /// and whether a flow has ended.
    fn run_links(&mut self, until: Time, budget: &mut usize) -> Option<(Time, bool)> {
        let timed = self.timed.as_mut()?;
        let last = timed.clock.nanos(until);
        let nanos =
            timed.run((&mut self.nodes, &self.interception, &mut self.bridge), last, budget)?;
        let (now, has_news) = (timed.clock.deadline(nanos)?, std::mem::take(&mut timed.has_news));
        self.take_exits(now);
        Some((now, has_news))
    }

    /// Runs every event that is due.
    #[inline]
    pub fn catch_up(&mut self, now: Time) {
        while self.timed.is_some() && self.run_links(now, &mut { usize::MAX }).is_some() {}
    }

    /// Runs events until something has come of them, and returns the time that it has reached.
    pub fn run_ahead(&mut self, limit: Time) -> Time {
        let mut budget = EVENTS_AT_ONCE;
        let timers = self.timers.next();
        while let Some((now, has_news)) = self.run_links(limit, &mut budget) {
            if has_news
                || budget == 0
                || !self.outputs.is_empty()
                || self.has_deliveries()
                || self.timers.next() != timers
            {
                self.catch_up(now);
                return now;
            }
        }
        limit
    }

    fn take_exits(&mut self, now: Time) {
        while let Some(exit) = self.timed.as_mut().and_then(|timed| timed.exits.pop_front()) {
            match exit {
                Exit::Arrived(PortId { node, port }, packet) if self.node(node).is_card => {
                    self.outputs.push_back(Output::Deliver { node, port, packet });
                }
                Exit::Arrived(at, packet) if packet.is_frame() => self.take_frame(at, packet),
                Exit::Arrived(at, packet) => self.take_locally(at, &packet, now),
                Exit::Discarded(at, why, packet) => self.discard(at, why, &packet, now),
                Exit::Intercepted { from, to, packet, hops, flood } => {
                    let crossing = Crossing { from, to, packet, waits: hops, flood };
                    self.outputs.push_back(Output::Activity(Activity::PacketWaits(crossing)));
                }
                Exit::Ready(PortId { node, port }) => {
                    self.outputs.push_back(Output::Ready { node, port });
                }
                Exit::Diagnosis(diagnosis) => self.diagnose(diagnosis),
            }
        }
    }

    /// Does something to the timed part, as it is at `now`.
    pub fn with_timed<T>(
        &mut self,
        now: Time,
        work: impl FnOnce(&mut Timed, &mut [Node]) -> T,
    ) -> Option<T> {
        self.catch_up(now);
        let result = work(self.timed.as_mut()?, &mut self.nodes);
        self.take_exits(now);
        Some(result)
    }

    /// The same for work that puts traffic in.
    fn inject<T>(
        &mut self,
        now: Time,
        work: impl FnOnce(&mut Timed, &mut [Node], &mut Bridge) -> T,
    ) -> Option<T> {
        self.catch_up(now);
        self.timed.as_mut()?.wake((&mut self.nodes, &self.interception, &mut self.bridge), now);
        let result = work(self.timed.as_mut()?, &mut self.nodes, &mut self.bridge);
        self.take_exits(now);
        Some(result)
    }

    /// Queues a packet, on the lane that it names, at an end node's port or a switch's port 0.
    #[inline(never)]
    pub(in crate::network) fn launch(&mut self, from: PortId, packet: Packet, now: Time) {
        self.inject(now, |timed, nodes, _| {
            let (id, number) = (timed.add_packet(packet, None), timed.number(from));
            if from.port == 0 {
                timed.enter(nodes, id, number);
            } else {
                timed.enqueue(nodes, id, number);
            }
        });
    }

    /// Lets a packet that was intercepted arrive. It takes its room in the buffer again, even if
    /// there is none.
    pub(in crate::network) fn land(&mut self, crossing: Crossing, now: Time) {
        let Crossing { from, to, packet, waits, flood } = crossing;
        self.inject(now, |timed, nodes, bridge| {
            let id = timed.add_packet(packet, flood.and_then(|flood| flood.try_into().ok()));
            let (sender, input) = (timed.number(from), timed.number(to));
            let (flight, port) = (&mut timed.flights[id], &mut timed.ports[sender as usize]);
            (flight.from, flight.hops) = (sender, waits);
            flight.tail += port.line.pace.time(flight.len.into());
            if flight.is_frame {
                return timed.enter_frame(nodes, bridge, id, input);
            }
            (flight.held_vl, flight.held) = (flight.vl, flight.blocks());
            port.lane(flight.vl, timed.capacity).credits -= i32::from(flight.held);
            timed.enter(nodes, id, input);
        });
    }

    /// Call when a node's settings may have changed.
    #[inline(never)]
    pub fn follow_settings(&mut self, id: NodeId, now: Time) {
        self.with_timed(now, |timed, nodes| timed.follow(nodes, id));
    }

    #[inline(never)]
    pub fn update_counters(&mut self, id: NodeId, now: Time) {
        self.with_timed(now, |timed, nodes| {
            (1..=nodes[id.index()].agent.port_count())
                .for_each(|port| timed.update_counters(nodes, id.port(port)));
        });
    }

    /// The agent that a card has replaced stands in for the card's.
    pub fn sync_card(&mut self, id: NodeId, card: &mut Agent, now: Time) {
        self.update_counters(id, now);
        let (own, mut has_changed) = (&mut self.node_mut(id).agent, false);
        for port in 1..=own.port_count().min(card.port_count()) {
            has_changed |= own.port_mut(port).mirror(card.port_mut(port));
        }
        if has_changed {
            self.follow_settings(id, now);
        }
    }

    pub fn start_flow(&mut self, flow: &Flow, now: Time) -> Option<FlowId> {
        self.inject(now, |timed, nodes, _| timed.add_flow(nodes, flow))
    }

    pub fn stop_flow(&mut self, id: FlowId, now: Time) {
        self.with_timed(now, |timed, nodes| timed.stop_flow(nodes, id));
    }

    pub fn sample_every(&mut self, interval: Option<Duration>, now: Time) {
        self.with_timed(now, |timed, _| timed.sample_every(interval));
    }
}
