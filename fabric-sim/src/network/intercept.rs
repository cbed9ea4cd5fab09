//! The boundaries inside the fabric at which its owner can watch, and step in to make it fail.
//!
//! An intercepted packet or MAD comes out as an [`Activity`], and goes on only if it is handed back.

#![allow(missing_docs, reason = "only the lab uses it")]

use ib_protocol::link::{Link, LinkOffer, Speeds, Widths};
use ib_protocol::mad::{Address, Class, Mad, Method};
use ib_protocol::packet::Malformed;
use ib_protocol::{Packet, Time};
use rustc_hash::FxHashMap;

use super::Network;
use super::discard::Discard;
use super::node::Node;
use crate::topology::{self, Cable};
use crate::{NodeId, Output, PortId};

/// What the owner wants of a fabric.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intercepts {
    /// Packets wait at the end of every cable, and not only of those that are watched.
    pub all_cables: bool,
    /// The SA class's MADs wait at the nodes that have no card.
    pub administration: bool,
    /// So do the Gets and Sets of subnet management.
    pub smps: bool,
    pub report_traps: bool,
    pub report_links: bool,
}

/// A packet at the end of a cable.
#[derive(Clone, Debug)]
pub struct Crossing {
    pub from: PortId,
    pub to: PortId,
    pub packet: Packet,
    /// How often it has waited. With `flood`, this lets a loop be found across the waits.
    pub(super) waits: u8,
    pub(super) flood: Option<u64>,
}

/// A MAD that has reached a node with no card.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// The port that it came in through, or the end port behind that.
    pub at: PortId,
    pub mad: Mad,
    pub from: Address,
}

#[derive(Debug)]
pub enum Activity {
    PacketWaits(Crossing),
    MadWaits(Box<Arrival>),
    /// At the port that it came in through.
    SmpWaits(Box<Arrival>),
    Trap(Box<Arrival>),
    Link {
        ends: [PortId; 2],
        link: Option<Link>,
    },
}

/// The most that a port trains to. With nothing in either set, it is dark.
pub type Restriction = (Widths, Speeds);

#[derive(Default)]
pub(crate) struct Interception {
    wanted: Intercepts,
    /// How many watch each port's cable.
    watchers: FxHashMap<PortId, usize>,
    any_cable: bool,
    restrictions: FxHashMap<PortId, Restriction>,
    /// The packet being carried on has come back from the owner after this many waits.
    waits: u8,
    /// Its next arrival is the one that it waited for.
    is_resumed: bool,
}

impl Interception {
    /// Whether packets wait at the ends of the cable between two ports.
    #[inline]
    pub(super) fn watches(&self, from: PortId, to: PortId) -> bool {
        let is_watched = |end| self.watchers.contains_key(end);
        self.any_cable && (self.wanted.all_cables || is_watched(&to) || is_watched(&from))
    }
}

impl Crossing {
    /// Makes it a packet of its own, which switches do not take for one that has gone round a loop.
    #[must_use]
    pub fn detached(self) -> Self {
        Self { flood: self.flood.filter(|_| self.packet.is_frame()), ..self }
    }
}

impl Network {
    pub fn intercept(&mut self, wanted: Intercepts) {
        self.interception.any_cable = wanted.all_cables || !self.interception.watchers.is_empty();
        self.interception.wanted = wanted;
    }

    /// Packets wait at both ends of a port's cable until each watch that has begun has ended.
    pub fn watch_cable(&mut self, port: PortId, begins: bool) {
        let watchers = self.interception.watchers.entry(port).or_default();
        *watchers = if begins { *watchers + 1 } else { watchers.saturating_sub(1) };
        if *watchers == 0 {
            self.interception.watchers.remove(&port);
        }
        self.intercept(self.interception.wanted);
    }

    /// Whether packets that arrive at this port have to wait.
    #[inline]
    pub(super) fn is_intercepted(&self, to: PortId) -> bool {
        self.interception.any_cable && self.intercepted_sender(to).is_some()
    }

    fn intercepted_sender(&self, to: PortId) -> Option<PortId> {
        let from = self.node(to.node).socket(to.port).neighbor?;
        self.interception.watches(from, to).then_some(from)
    }

    #[inline]
    pub(super) fn must_wait(&mut self, to: PortId) -> bool {
        self.is_intercepted(to) && !std::mem::take(&mut self.interception.is_resumed)
    }

    #[cold]
    pub(super) fn hand_out(&mut self, to: PortId, packet: Packet, is_flooded: bool, now: Time) {
        let waits = self.interception.waits.checked_add(1);
        let Some((from, waits)) = self.intercepted_sender(to).zip(waits) else {
            return self.discard(to, Discard::Loop, &packet, now);
        };
        let has_flooded = is_flooded && self.node(from.node).switch.is_some();
        let flood = has_flooded.then_some(if packet.is_frame() {
            self.bridge.epoch.into()
        } else {
            self.floods
        });
        self.tell(Activity::PacketWaits(Crossing { from, to, packet, waits, flood }));
    }

    /// A packet whose link has gone down meanwhile is lost.
    pub fn resume(&mut self, Crossing { from, to, packet, waits, flood }: Crossing, now: Time) {
        let node = self.node(to.node);
        if node.socket(to.port).neighbor != Some(from) {
            return;
        } else if !node.is_card
            && matches!(packet.check_crcs(), Err(Malformed::BadVcrc | Malformed::BadFcs))
        {
            return self.discard(to, Discard::BadCrc, &packet, now);
        } else if self.is_timed(&packet) {
            return self.land(Crossing { from, to, packet, waits, flood }, now);
        } else if packet.is_frame()
            && node.switch.is_some()
            && flood.is_some_and(|it| it != self.bridge.epoch.into())
        {
            return self.discard(to, Discard::NoPath, &packet, now);
        }
        let floods = self.floods;
        self.floods =
            flood.filter(|_| !packet.is_frame()).map_or(floods, |flood| flood.saturating_sub(1));
        (self.interception.waits, self.interception.is_resumed) = (waits, self.is_intercepted(to));
        if !packet.is_frame() {
            self.carry(to, packet, now);
        } else if let Some((at, packet)) = self.carry_frame(to, packet, flood.is_some(), now) {
            self.take_frame(at, packet);
        }
        self.interception.waits = 0;
        self.floods = self.floods.max(floods);
    }

    /// Hands a MAD to the owner if it has to wait, and says whether it has.
    pub fn holds_mad(&mut self, delivery: &Arrival) -> bool {
        let Intercepts { administration, report_traps, .. } = self.interception.wanted;
        let (mad, arrival) = (&delivery.mad, || Box::new(delivery.clone()));
        if administration && mad.class() == Class::ADMINISTRATION {
            self.tell(Activity::MadWaits(arrival()));
            return true;
        } else if report_traps && mad.method() == Method::TRAP {
            self.tell(Activity::Trap(arrival()));
        }
        false
    }

    /// The same for an SMP, before its node's agent sees it.
    #[inline]
    pub fn holds_smp(&mut self, delivery: &Arrival) -> bool {
        let Arrival { at, mad, .. } = delivery;
        if self.interception.wanted.smps
            && mad.class().is_subnet()
            && matches!(mad.method(), Method::GET | Method::SET)
            && !self.node(at.node).is_card
        {
            self.tell(Activity::SmpWaits(Box::new(delivery.clone())));
            return true;
        }
        false
    }

    pub(super) fn report_link(&mut self, [(near, link), (far, _)]: [(PortId, Option<Link>); 2]) {
        if self.interception.wanted.report_links {
            self.tell(Activity::Link { ends: [near, far], link });
        }
    }

    fn tell(&mut self, activity: Activity) {
        self.outputs.push_back(Output::Activity(activity));
    }

    pub fn restrict(&mut self, port: PortId, restriction: Option<Restriction>, now: Time) {
        let restrictions = &mut self.interception.restrictions;
        let old = match restriction {
            Some(restriction) => restrictions.insert(port, restriction),
            None => restrictions.remove(&port),
        };
        if old != restriction {
            self.take_down(port, now);
            self.train(port, now);
        }
    }

    pub(super) fn restricted(&self, port: PortId, mut offer: LinkOffer) -> Option<LinkOffer> {
        if let Some(&(widths, speeds)) = self.interception.restrictions.get(&port) {
            widths.best().and(speeds.best())?;
            offer.widths = offer.widths.intersection(widths);
            offer.speeds = offer.speeds.intersection(speeds);
        }
        Some(offer)
    }

    /// Gives a node the state that it has at power-on. Its links drop and train again.
    pub fn power_cycle(&mut self, id: NodeId, model: &topology::Node, now: Time) {
        let ports = 1..=self.node(id).agent.port_count();
        let limits = self.node(id).sockets.iter().filter_map(|socket| socket.limit);
        let width = limits.clone().filter_map(|limit| limit.widths.best()).max();
        let speed = limits.filter_map(|limit| limit.speeds.best()).max();
        let rating = (width.unwrap_or(Cable::DEFAULT_WIDTH), speed.unwrap_or(Cable::DEFAULT_SPEED));
        let Node { agent, switch, .. } = Node::new(model, rating.into());
        // The new agent knows no SM, so it cannot tell of its own links' loss.
        let node = &mut self.nodes[id.index()];
        let old = std::mem::replace(&mut node.agent, agent);
        node.switch = switch;
        for port in (0..=old.port_count()).filter(|&port| old.has_port(port)) {
            if let Some(limit) = node.socket(port).limit {
                node.agent.port_mut(port).set_supported(limit);
            }
            if let Some(before) = old.port(port).ethernet() {
                node.run_ethernet(port, self.lossless);
                // A switch keeps its configuration.
                node.agent
                    .port_mut(port)
                    .ethernet_mut()
                    .into_iter()
                    .for_each(|it| it.mtu = before.mtu);
            }
            if old.end_port(port) == port {
                node.agent.set_capabilities(port, old.port(port).info().capabilities(), now);
            }
        }
        ports.clone().for_each(|port| self.take_down(id.port(port), now));
        ports.for_each(|port| self.train(id.port(port), now));
        self.follow_agent(id, now);
    }
}
