//! One seed's lab, and the course of a round.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_sim::Links;
use ib_protocol::{Packet, Severity};
use lab::driver::*;
use lab::fault::FaultId;
use lab::{CardId, LabOptions, LinkLayer, Profile, TimingSettings, Topic, Topology};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::storm::{self, ask, micros, pick};
use crate::stream::{Excuses, MESSAGES, REGION, Stream};

const TOPOLOGIES: &[&str] = &[
    "star:4",
    "star:4,ports=2",
    "fat-tree:4,levels=2",
    "fat-tree:4,levels=3,hosts=1",
    "torus:4",
    "torus:5,hosts=2",
    "torus:2x2",
    "torus:3x2",
];
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

fn lacks_pfc(seed: u64) -> bool {
    seed.is_multiple_of(3)
}

#[derive(Debug, Default)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
    pub fired: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        other
            .fired
            .into_iter()
            .for_each(|(name, count)| *self.fired.entry(name).or_default() += count);
    }
}

pub struct World {
    /// Without PFC: how many frames the ports had discarded when this round began.
    discards: Option<u64>,
    bed: Testbed,
    rng: ChaCha8Rng,
    connections: Vec<([Endpoint; 2], Service)>,
    /// On Ethernet, a raw packet QP for each host.
    announcers: Vec<Endpoint>,
    /// The faults of the round in hand.
    faults: Vec<FaultId>,
    /// What to print if a check fails.
    story: Vec<String>,
    pub tally: Tally,
}

fn endpoint(bed: &mut Testbed, card: CardId, service: Service) -> Endpoint {
    let settings = QpSettings::default().service(service);
    bed.host_of(card).unwrap().create_endpoint(settings, REGION).unwrap()
}

fn announcer(bed: &mut Testbed, card: CardId) -> Endpoint {
    let end = endpoint(bed, card, Service::FrameSender);
    bed.host_of(card).unwrap().start_frames(end.qp, 1).unwrap();
    end
}

impl World {
    pub fn new(model: &str, (layer, links): (LinkLayer, Links), seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (topology, hosts) = (pick(&mut rng, TOPOLOGIES), rng.random_range(2..=4_u32));
        let has_two_ports = Profile::named(model).unwrap().ports() == 2;
        let topology = if has_two_ports { topology } else { topology.trim_end_matches(",ports=2") };
        let mut options = LabOptions::new(Topology::generate(topology).unwrap(), hosts as usize);
        (options.seed, options.fabric.link_layer) = (seed, layer);
        options.fabric.routing = pick(&mut rng, &[Default::default(), fabric_sim::Routing::UpDown]);
        let profile =
            format!("extends = '{model}'\nfeatures.in_order_dma = {}", rng.random_ratio(4, 5));
        options.profile = Profile::from_toml(profile.as_bytes()).unwrap();
        if links == Links::Timed {
            let settings = [
                format!("buffer_bytes={}", pick(&mut rng, &[4224, 16_384, 65_536])),
                format!("cable_m={}", pick(&mut rng, &[2, 2, 1000])),
                format!("pfc={}", if lacks_pfc(seed) { 0 } else { 255 }),
            ];
            options.fabric.congestion_control = rng.random();
            let slowdown = pick(&mut rng, &[1, 1, 10]);
            options.time_links(slowdown, &TimingSettings::from_words(&settings).unwrap());
        }
        let driver = Options::default().msix(rng.random()).command_events(rng.random());
        let mut bed = Testbed::with(&options, driver).unwrap();
        bed.lab().record(&[Topic::Link, Topic::Trap, Topic::Diagnosis]);
        let connect = |service| {
            let from: u32 = rng.random_range(0..hosts);
            let cards = [from, (from + rng.random_range(1..hosts)) % hosts].map(CardId);
            (cards.map(|card| endpoint(&mut bed, card, service)), service)
        };
        let connections =
            [Service::Rc, Service::Rc, Service::Rc, Service::Uc, Service::Ud].map(connect);
        let story =
            vec![format!("seed {seed}: {hosts} {model} hosts on {topology}, {links:?} {layer}")];
        let (connections, tally) = (connections.into(), Tally::default());
        let silent = (0..hosts).map(CardId).filter(|_| layer == LinkLayer::Ethernet);
        let announcers = silent.map(|card| announcer(&mut bed, card)).collect();
        let is_lossy = (layer, links) == (LinkLayer::Ethernet, Links::Timed) && lacks_pfc(seed);
        let discards = is_lossy.then_some(0);
        Self { discards, bed, rng, connections, announcers, faults: Vec::new(), story, tally }
    }

    /// Stops the event log, and fills the list of faults and the pool of packets. Their growth up
    /// to a bound is no leak.
    pub fn reach_bounds(&mut self) {
        let lab = self.bed.lab();
        lab.record(&[]);
        drop(vec![Packet::from_wire(&[0; 64]).unwrap(); 4096]);
        for _ in 0..4096 {
            let id = lab.inject("packet-drop node1 1 packet=nak".parse().unwrap()).unwrap();
            lab.clear(id).unwrap();
        }
    }

    pub fn weather_a_storm(&mut self) {
        let faults = self.rng.random_range(1..=5);
        self.round(faults);
    }

    /// With no fault, every request must succeed.
    pub fn check_calm(&mut self) {
        self.round(0);
    }

    fn round(&mut self, faults: u32) {
        self.story.drain(1..self.story.len().saturating_sub(20).max(1));
        self.story.push(format!("a round at {}", self.bed.lab().now()));
        self.faults.clear();
        self.discards = self.discards.map(|_| self.count_discards());
        self.announce_hosts();
        let (bed, rng) = (&mut self.bed, &mut self.rng);
        let streams = self.connections.iter().map(|&(ends, it)| Stream::new(bed, rng, ends, it));
        let mut streams: Vec<_> = streams.collect();
        // Receives that come late bring RNR NAKs in.
        let is_late: Vec<_> = streams.iter().map(|it| it.is_reliable() && rng.random()).collect();
        let post_receives = |bed: &mut Testbed, streams: &[Stream], late| {
            let chosen = streams.iter().zip(&is_late).filter(|&(_, &is_late)| is_late == late);
            chosen.for_each(|(stream, _)| stream.post_receives(bed));
        };
        post_receives(bed, &streams, false);
        (0..faults).for_each(|_| self.inject());
        for burst in 0..3 {
            for stream in &mut streams {
                let count = if burst == 2 { MESSAGES } else { self.rng.random_range(0..8) };
                stream.post_sends(&mut self.bed, count);
            }
            let pause = micros(&mut self.rng);
            self.pass(Duration::from_micros(if burst == 0 { pause % 4000 } else { pause }));
            if burst == 0 {
                post_receives(&mut self.bed, &streams, true);
            }
        }
        self.end_faults();
        streams.iter().for_each(|stream| self.check(stream));
        self.recover();
    }

    /// Does what ARP does for real hosts. Packets for a MAC that no switch knows are flooded, and
    /// the first one that goes the short way would overtake them.
    fn announce_hosts(&mut self) {
        for end in self.announcers.clone() {
            let port = self.bed.lab().card(end.qp.card).port(1).unwrap().ethernet().unwrap();
            let frame = [&[0xff; 6][..], &port.mac.0, b"\x88\xb5", &[0; 46]].concat();
            let (mut host, segment) =
                (self.bed.host_of(end.qp.card).unwrap(), end.region.slice(0, 60));
            host.write(end.region, 0, &frame).unwrap();
            host.post_send(end.qp, &Work::send(&[segment])).unwrap();
            self.bed.wait(end.cq).unwrap();
        }
        if !self.announcers.is_empty() {
            self.pass(Duration::from_millis(1));
        }
    }

    fn inject(&mut self) {
        let lab = self.bed.lab();
        let ends = self.connections.iter().flat_map(|(ends, _)| ends);
        let qps: Vec<_> =
            ends.map(|end| (lab.name(end.qp.card).to_owned(), end.qp.number.0)).collect();
        let fault = storm::fault(lab, &mut self.rng, &qps);
        match lab.inject(fault.parse().unwrap()) {
            Ok(id) => self.faults.push(id),
            // An earlier fault may have taken the cable or the LID.
            Err(error) => {
                let causes = ["has no cable", "has that LID", "two different ports"];
                assert!(causes.iter().any(|it| error.to_string().contains(it)), "{fault}: {error}");
            }
        }
        self.story.push(fault);
    }

    fn fired(&mut self) -> Vec<(&'static str, Option<String>, u64)> {
        let own = self.bed.lab().faults().filter(|it| self.faults.contains(&it.id) && it.fired > 0);
        own.map(|it| (it.injection.fault.name(), it.injection.aim.node.clone(), it.fired)).collect()
    }

    fn is_dead(&mut self, card: CardId) -> bool {
        let name = Some(self.bed.lab().name(card).to_owned());
        self.fired().iter().any(|(fault, node, _)| *fault == "catastrophic-error" && *node == name)
    }

    /// A driver whose card dies under it times out, and that is all.
    fn pass(&mut self, duration: Duration) {
        if let Err(error) = self.bed.run_for(duration) {
            let cards = self.bed.lab().cards();
            let has_dead = cards.into_iter().any(|card| self.is_dead(card));
            assert!(has_dead && matches!(error, Error::TimedOut(_)), "{error}");
        }
    }

    fn end_faults(&mut self) {
        let mut order = self.faults.clone();
        while !order.is_empty() {
            let id = order.swap_remove(self.rng.random_range(0..order.len()));
            self.bed.lab().clear(id).unwrap();
        }
        for (name, _, count) in self.fired() {
            *self.tally.fired.entry(name).or_default() += count;
        }
        // An MSI-X message that is lost never comes again, so the driver has to look by itself.
        if self.fired().iter().any(|(name, ..)| *name == "interrupts-lost") {
            for card in self.bed.lab().cards() {
                for vector in 0..2 {
                    let poke =
                        format!("spurious-interrupt {} vector={vector}", self.bed.lab().name(card));
                    self.bed.lab().inject(poke.parse().unwrap()).unwrap();
                }
            }
        }
        self.pass(Duration::from_millis(1));
    }

    fn check(&mut self, stream: &Stream) {
        let (from, deadline, mut sends) =
            (stream.from, self.bed.lab().now() + PATIENCE, Vec::new());
        loop {
            let mut host = self.bed.host_of(from.qp.card).unwrap();
            sends.extend(std::iter::from_fn(|| host.poll(from.cq).unwrap()));
            if sends.len() >= MESSAGES as usize || self.is_dead(from.qp.card) {
                break;
            }
            assert!(self.bed.lab().now() < deadline, "requests never complete: {sends:?}");
            self.pass(POLL);
        }
        // On timed links, a datagram's send completes before its receive does.
        if !stream.is_reliable() && self.bed.lab().is_timed() {
            while !self.bed.lab().is_quiet() {
                assert!(self.bed.lab().now() < deadline, "packets never arrive");
                self.pass(Duration::from_millis(1));
            }
        }
        // A card that places data out of order takes up to a millisecond more.
        if !stream.is_reliable() {
            self.pass(Duration::from_millis(2));
        }
        self.read_diagnoses();
        let fired = self.fired();
        let excuses = Excuses {
            losses: self.discards.map_or(0, |before| self.count_discards().saturating_sub(before)),
            errors: !fired.is_empty(),
            doubles: fired.iter().any(|(name, ..)| *name == "packet-duplicate"),
            dead_receiver: self.is_dead(stream.to.qp.card),
        };
        let succeeded = stream.check(&mut self.bed, &sends, excuses);
        self.tally.succeeded += u64::from(succeeded);
        self.tally.failed += u64::from(MESSAGES - succeeded);
    }

    /// Restarts dead cards, and waits until the subnet is whole and quiet.
    fn recover(&mut self) {
        for card in self.bed.lab().cards() {
            if self.is_dead(card) {
                self.restart(card);
            }
        }
        // A QP in the error state keeps a timer for as long as it stays there.
        for end in self.connections.iter().flat_map(|(ends, _)| ends) {
            let mut host = self.bed.host_of(end.qp.card).unwrap();
            host.modify_qp(end.qp, QpState::Reset, QpAttributes::default()).unwrap();
        }
        for card in self.bed.lab().cards() {
            let mut host = self.bed.host_of(card).unwrap();
            host.take_events();
            host.take_mads();
        }
        // A watchdog that has acted goes on dropping for as long again as it had waited.
        if self.fired().iter().any(|(name, ..)| *name == "pause-storm") {
            self.pass(POLL);
        }
        let deadline = self.bed.lab().now() + PATIENCE;
        while !self.is_whole() {
            assert!(self.bed.lab().now() < deadline, "the subnet does not recover");
            self.pass(POLL);
        }
        self.read_diagnoses();
    }

    /// Only the first at each port has a diagnosis.
    fn count_discards(&mut self) -> u64 {
        let rows = ask(self.bed.lab(), "counters counter=rx_discards_phy");
        rows.iter().map(|row| row["value"].as_u64().unwrap()).sum()
    }

    fn read_diagnoses(&mut self) {
        while let Some(logged) = self.bed.lab().poll_diagnosis() {
            assert!(
                logged.diagnosis.code.severity != Severity::DriverMistake,
                "{}",
                logged.diagnosis
            );
        }
    }

    fn restart(&mut self, card: CardId) {
        self.bed.host_of(card).unwrap().probe().unwrap();
        if let Some(end) = self.announcers.get_mut(card.index()) {
            *end = announcer(&mut self.bed, card);
        }
        for (ends, service) in &mut self.connections {
            let void = ends.iter_mut().filter(|end| end.qp.card == card);
            void.for_each(|end| *end = endpoint(&mut self.bed, card, *service));
        }
    }

    /// The bytes of the hosts' sparse RAM, which grows as rings advance and empties at a reset.
    pub fn host_ram(&mut self) -> isize {
        let cards = self.bed.lab().cards();
        let bytes = cards.map(|card| self.bed.host_of(card).unwrap().resident_bytes());
        bytes.sum::<usize>().try_into().unwrap()
    }

    fn is_whole(&mut self) -> bool {
        let lab = self.bed.lab();
        !lab.is_busy()
            && lab.fabric().next_deadline().is_none()
            && ask(lab, "ports").iter().all(|port| port["state"] == "ACTIVE")
            && lab.fabric().active_ports() == 2 * lab.topology().cables().len()
            && lab.fabric().unreachable_pairs() == 0
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.story.join("\n"));
            let lab = self.bed.lab();
            let odd = ask(lab, "ports").into_iter().filter(|port| port["state"] != "ACTIVE");
            odd.for_each(|port| eprintln!("{port}"));
            let (fabric, now) = (lab.fabric(), lab.now());
            let (lost, due) = (fabric.unreachable_pairs(), fabric.next_deadline());
            eprintln!("at {now}, {lost} pairs are unreachable, and the fabric waits for {due:?}");
            lab.events()
                .rev()
                .take(30)
                .collect::<Vec<_>>()
                .iter()
                .rev()
                .for_each(|it| eprintln!("{it}"));
        }
    }
}
