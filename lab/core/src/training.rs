//! Link training: the lab holds a port's link offer back for a while after the driver has opened it.
//!
//! Drivers count on that wait to outlast their start-up. Linux opens a port while it registers the
//! device, but listens for the card's events only at the very end of its probe, and nothing makes up
//! for a lost "port active". An emulated guest can be many times slower than any real host, so the
//! wait stretches with the driver's pace. An owner that can see into the guest can make it exact.

use std::collections::BTreeMap;
use std::time::Duration;

use ib_protocol::link::LinkOffer;
use ib_protocol::{Deadlines, Time};

use crate::cluster::{CardId, Cluster};

/// However busy its driver is, a link trains for at most this many times the profile's time.
const MAX_STRETCH: u32 = 10;
/// Counted from the port's opening, one step of Linux's probe comes up to about twice as late as the
/// step before it, at any speed of the guest. This leaves a margin over that.
const PACE_FACTOR: u32 = 4;
/// How often a shut gate is asked again.
const GATE_POLL: Duration = Duration::from_millis(5);

/// Says whether a port that was opened at the first time may have its link at the second.
pub type LinkGate = Box<dyn FnMut(Time, Time) -> bool + Send>;

#[derive(Default)]
struct Training {
    /// When the driver opened the port, until the link has trained.
    since: Option<Time>,
    ends: Option<Time>,
    offer: Option<LinkOffer>,
}

#[derive(Default)]
pub(crate) struct LinkTrainer {
    open_ports: BTreeMap<(CardId, u8), Training>,
    pub deadlines: Deadlines<(CardId, u8)>,
    pub gates: BTreeMap<CardId, LinkGate>,
}

impl LinkTrainer {
    pub fn set_open(&mut self, cluster: &Cluster, port: (CardId, u8), is_open: bool) {
        let mut training = self.open_ports.remove(&port).unwrap_or_default();
        let ends = cluster.now + cluster.card(port.0).profile().link_training();
        self.deadlines.set(port, &mut training.ends, is_open.then_some(ends));
        if is_open {
            self.open_ports.insert(port, Training { since: Some(cluster.now), ..training });
        }
    }

    pub fn offer(&mut self, cluster: &mut Cluster, port: (CardId, u8), offer: Option<LinkOffer>) {
        match self.open_ports.get_mut(&port).filter(|training| training.since.is_some()) {
            Some(training) if offer.is_some() => training.offer = offer,
            training => {
                training.into_iter().for_each(|training| training.offer = None);
                cluster.fabric.set_offer(cluster.node(port.0), port.1, offer, cluster.now);
            }
        }
    }

    /// A driver that is still setting the card up gets a multiple of the time that it has taken.
    pub fn stretch(&mut self, cluster: &Cluster, card: CardId) {
        let longest = cluster.card(card).profile().link_training() * MAX_STRETCH;
        for (&port, training) in self.open_ports.range_mut((card, 0)..=(card, u8::MAX)) {
            if let Some(start) = training.since {
                let wait = longest.min((cluster.now - start) * PACE_FACTOR);
                let ends = training.ends.max(Some(start + wait));
                self.deadlines.set(port, &mut training.ends, ends);
            }
        }
    }

    pub fn trained_at(&self, card: CardId) -> Option<Time> {
        self.open_ports.range((card, 0)..=(card, u8::MAX)).filter_map(|(_, it)| it.ends).max()
    }

    pub fn handle_timeout(&mut self, cluster: &mut Cluster) {
        while let Some(port) = self.deadlines.pop_due(cluster.now) {
            let Some(training) = self.open_ports.get_mut(&port) else { continue };
            if let (Some(gate), Some(opened)) = (self.gates.get_mut(&port.0), training.since)
                && !gate(opened, cluster.now)
            {
                self.deadlines.set(port, &mut training.ends, Some(cluster.now + GATE_POLL));
            } else {
                training.since = None;
                let offer = training.offer.take();
                self.offer(cluster, port, offer);
            }
        }
    }
}
