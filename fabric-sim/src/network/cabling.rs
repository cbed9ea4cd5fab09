//! Cables, and the links that train over them.

use ib_protocol::link::{Link, LinkLayer, LinkOffer};
use ib_protocol::{Diagnosis, Time};

use super::Network;
use super::node::offer_up_to;
use crate::topology::Cable;
use crate::{Output, PortId, codes};

impl Network {
    /// Lays a cable between two free ports. The link trains at the next [`Self::train`].
    pub fn insert_cable(&mut self, cable: &Cable) {
        let (width, speed) = cable.rate();
        let limit = offer_up_to(width, speed);
        let [a, b] = cable.ends;
        for (end, peer) in [(a, b), (b, a)] {
            let node = self.node_mut(end.node);
            let socket = node.socket_mut(end.port);
            (socket.peer, socket.limit) = (Some(peer), Some(limit));
            node.show_support(end.port);
        }
    }

    /// Pulls a cable out at both ends, and returns it.
    pub fn remove_cable(&mut self, port: PortId, now: Time) -> Option<Cable> {
        let socket = *self.node(port.node).socket(port.port);
        let (peer, limit) = (socket.peer?, socket.limit?);
        for end in [port, peer] {
            self.node_mut(end.node).socket_mut(end.port).peer = None;
        }
        self.take_down(port, now);
        Some(Cable { ends: [port, peer], width: limit.widths.best(), speed: limit.speeds.best() })
    }

    pub fn train_all(&mut self, now: Time) {
        for id in self.ids() {
            (1..=self.node(id).agent.port_count()).for_each(|port| self.train(id.port(port), now));
        }
    }

    /// Takes the link down if an end offers nothing, and brings it up if it is down and both do.
    pub fn train(&mut self, port: PortId, now: Time) {
        let socket = *self.node(port.node).socket(port.port);
        let Some(peer) = socket.peer else { return };
        let Some((near, far)) = self.offer(port).zip(self.offer(peer)) else {
            return self.take_down(port, now);
        };
        if socket.neighbor.is_some() {
            return;
        }
        let layers =
            [port, peer].map(|end| match self.node(end.node).socket(end.port).is_ethernet {
                true => LinkLayer::Ethernet,
                false => LinkLayer::InfiniBand,
            });
        if let Some((mut near, mut far)) =
            near.train(far).zip(far.train(near)).filter(|_| layers[0] == layers[1])
        {
            [near.layer, far.layer] = layers;
            self.set_link([(port, Some(near)), (peer, Some(far))], now);
        } else {
            let node = self.node(port.node);
            let show = |offer: LinkOffer, layer: LinkLayer| match layers[0] == layers[1] {
                true => format!("{:?} at {:?}", offer.widths, offer.speeds),
                false => layer.to_string(),
            };
            let (name, near, far) = (node.name(), show(near, layers[0]), show(far, layers[1]));
            let message =
                format!("{name} offers {near}, but the other end of its cable offers {far}");
            let diagnosis = Diagnosis::new(codes::LINK_NOT_TRAINED, message);
            self.diagnose(diagnosis.about_port(node.agent.node_guid(), port.port));
        }
    }

    pub(super) fn take_down(&mut self, port: PortId, now: Time) {
        if let Some(neighbor) = self.node(port.node).socket(port.port).neighbor {
            self.set_link([(port, None), (neighbor, None)], now);
        }
    }

    fn offer(&self, port: PortId) -> Option<LinkOffer> {
        let node = self.node(port.node);
        let socket = node.socket(port.port);
        let mut offer = if node.is_card { socket.card_offer } else { node.agent.offer(port.port) }?;
        offer.widths = offer.widths.intersection(socket.limit?.widths);
        offer.speeds = offer.speeds.intersection(socket.limit?.speeds);
        self.restricted(port, offer)
    }

    /// Both ends change before either sends its trap.
    fn set_link(&mut self, ends: [(PortId, Option<Link>); 2], now: Time) {
        self.catch_up(now);
        self.diagnosed.clear();
        self.report_link(ends);
        let joins_switches = ends.iter().all(|(end, _)| self.node(end.node).switch.is_some());
        for (&(end, link), (other, _)) in ends.iter().zip([ends[1], ends[0]]) {
            self.watched_changed |= self.watched == Some(end);
            if let Some(timed) = &mut self.timed {
                timed.set_link(&mut self.nodes, end, link.map(|link| (link, other)));
            }
            let node = &mut self.nodes[end.node.index()];
            node.socket_mut(end.port).neighbor = link.map(|_| other);
            if node.is_card {
                self.outputs.push_back(Output::Link { node: end.node, port: end.port, link });
            } else {
                node.agent.set_link(end.port, link);
            }
            if node.socket(end.port).is_ethernet {
                self.bridge.follow_link(end, joins_switches);
            } else if let Some(switch) = &mut node.switch {
                switch.info.set_port_state_change(true);
                node.agent.report_link_change(now);
            }
        }
        ends.iter().for_each(|(end, _)| self.follow_agent(end.node, now));
    }
}
