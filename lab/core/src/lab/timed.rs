//! The cards on timed links. A card is asked for a packet only for a lane that has room, so no queue
//! grows, and the fabric says when a packet arrives.

use fabric_sim::{NodeId, PortId};
use ib_protocol::ethernet::PortEvent;
use ib_protocol::mad::Counter;
use ib_protocol::{Packet, Time};

use super::Lab;
use super::traffic::LOG;
use crate::CardId;
use crate::event::record::Seen;

impl Lab {
    /// Whether its links have a rate.
    pub fn is_timed(&self) -> bool {
        self.timed.is_some()
    }

    /// Whether a card's packet or a MAD is on its way over timed links. Flows do not count.
    pub fn carries_packets(&self) -> bool {
        self.timed.as_ref().is_some_and(|timed| {
            let is_paused = |card| self.card(card).waits_for().1.is_some();
            self.fabric.carries_packets()
                || !timed.outlets.iter().all(|outlet| outlet.is_empty())
                || self.cards().any(is_paused)
        })
    }

    /// Brings the counters of timed links up to date, for [`Cluster::port`](crate::Cluster::port).
    /// That changes nothing else, and commands and MADs do it by themselves.
    pub fn update_counters(&mut self) {
        if self.is_timed() {
            self.cx.cluster.fabric.update_counters(self.cx.cluster.now);
            self.cards().for_each(|card| self.sync(card));
        }
    }

    /// The fabric times a card's ports by their settings, and counts their waits.
    #[inline(never)]
    pub(super) fn sync(&mut self, card: CardId) {
        let cluster = &mut self.cx.cluster;
        let (slot, now) = (&mut cluster.slots[card.index()], cluster.now);
        slot.card.change_agent(|agent| cluster.fabric.sync_card(slot.node, agent, now), now);
    }

    /// Takes a step: asks the card for one packet, and gives its ports those that they have room for.
    #[inline(never)]
    pub(super) fn transmit_timed(&mut self, id: CardId) {
        self.sync(id);
        self.feed_ports(id);
        let (now, Some(timed)) = (self.cx.cluster.now, &self.timed) else { return };
        let open = timed.outlets[id.index()].open();
        let card = &mut self.cx.cluster.slots[id.index()].card;
        if let Some((port, packet, is_fetched)) = card.poll_timed(open, now) {
            self.queue_packet((id, port), packet, is_fetched);
            self.feed_ports(id);
        }
        let Some(outlet) = self.timed.as_ref().map(|it| &it.outlets[id.index()]) else { return };
        let (lanes, pause) = self.cx.cluster.card(id).waits_for();
        if lanes & outlet.open() != 0 {
            self.scheduler.busy.push(id);
        }
        if let Some(deadline) = Time::earliest(pause, outlet.next_deadline(now)) {
            self.scheduler.wake_by(id, deadline);
        }
        self.with_card(id, |_, _| {});
    }

    fn queue_packet(&mut self, (id, port): (CardId, u8), packet: Packet, is_fetched: bool) {
        let (cluster, Some(timed)) = (&mut self.cx.cluster, &mut self.timed) else { return };
        let link = cluster.card(id).port(port).and_then(|port| port.link());
        if !timed.outlets[id.index()].push((port, link), packet, is_fetched, cluster.now) {
            let node = cluster.node(id);
            cluster.change_agent(node, |it| {
                it.port_mut(port).count(Counter::PortXmitDiscards);
                it.port_mut(port).count_event(PortEvent::SendDiscard);
            });
        }
    }

    fn feed_ports(&mut self, id: CardId) {
        let (now, node) = (self.now, self.node(id));
        while let Some(timed) = &mut self.timed
            && let Some((port, mut packet)) = timed.outlets[id.index()]
                .pop(now, |port| self.cx.cluster.fabric.open_lanes(node.port(port)))
        {
            tracing::trace!(target: LOG, "{} port {port} sends {packet:?}", self.name(id));
            if self.watches_packets() {
                self.watch_packet(Seen::Leaving(node.port(port)), &mut packet);
            }
            self.cx.cluster.fabric.send(node, port, packet, now);
        }
    }

    /// A port of a node has room again, or its link has changed.
    pub(super) fn wake_sender(&mut self, node: NodeId) {
        if let Some(card) = self.card_at(node).filter(|_| self.is_timed()) {
            self.scheduler.busy.push(card);
        }
    }

    pub(super) fn deliver_timed(&mut self, at @ PortId { node, port }: PortId, mut packet: Packet) {
        let Some(id) = self.card_at(node).filter(|_| self.port(at).is_some()) else { return };
        self.sync(id);
        if packet.has_fecn() || packet.has_becn() || packet.is_cnp() {
            let (now, card) = (self.now, &mut self.cx.cluster.slots[id.index()].card);
            if let Some(cnp) = card.follow_congestion(port, &packet, now) {
                self.queue_packet((id, port), cnp, false);
                self.scheduler.busy.push(id);
            }
        }
        if !packet.is_cnp() {
            self.deliver(node, port, packet);
        } else if self.watches_packets() {
            self.watch_arrival(at, &mut packet);
        }
    }
}
