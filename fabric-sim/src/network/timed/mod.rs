//! The network when links take time: InfiniBand's credits, lanes and lifetimes, and Ethernet's
//! pauses, on top of [`timing`](crate::timing).
//!
//! A packet is one [`Flight`], from its source to its sink. Each link costs it an event when its
//! head arrives and one when its credits return, and one more only if it has to queue. Subnet
//! management's packets do not come here: they need no credit, go first, and stay instant.

mod arbiter;
mod arrive;
mod border;
mod diagnose;
mod flight;
mod flows;
mod frames;
mod lifetimes;
mod pause;
mod port;
mod samples;
mod send;
mod settings;

use std::collections::VecDeque;

use ib_protocol::{Diagnosis, Packet, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::arrive::Floods;
use self::diagnose::Told;
use self::flight::Flight;
use self::flows::Flows;
pub use self::flows::{Flow, FlowId, FlowStatus};
use self::port::{Host, Port};
use self::samples::Sampler;
pub use self::samples::{QueueDepth, Sample};
use super::bridge::Bridge;
use super::discard::Discard;
use super::intercept::Interception;
use super::node::Node;
use crate::timing::{Calendar, Clock, NANO, Picos, Pool, Timing};
use crate::{FabricOptions, NodeId, PortId};

/// The bytes of a credit.
const BLOCK: u16 = 64;
/// A network that has run for so many nanoseconds starts its clock again when it is next quiet.
const CLOCK_RESTART: u64 = 1 << 50;

/// Ports and flights go by their numbers.
#[derive(Clone, Copy)]
enum Event {
    /// A flight's head has crossed a cable, and the switch behind it.
    Arrive(u32),
    /// Enough of a flight has come in for a faster link to start on it.
    Queue {
        flight: u32,
        port: u32,
    },
    /// A port's line is free again.
    Wake(u32),
    Credit {
        port: u32,
        vl: u8,
        blocks: u8,
    },
    /// A port hears which priorities its peer wants stopped.
    Pause {
        port: u32,
        priorities: u8,
    },
    /// A slow receiver has taken its oldest flight in.
    Drain(u32),
    /// A flight is whole at its end.
    Deliver {
        flight: u32,
        port: u32,
    },
    /// A flow starts, or its pace lets it send again.
    Flow(FlowId),
    /// Looks at a queue that may have stood for long.
    Review {
        port: u32,
        vl: u8,
    },
    Sample,
}

/// What events need of the rest of the network.
type Around<'a> = (&'a mut [Node], &'a Interception, &'a mut Bridge);

/// What the rest of the network has to act on.
enum Exit {
    Arrived(PortId, Packet),
    Discarded(PortId, Discard, Packet),
    Intercepted { from: PortId, to: PortId, packet: Packet, hops: u8, flood: Option<u64> },
    Ready(PortId),
    Diagnosis(Diagnosis),
}

pub(crate) struct Timed {
    pub settings: Timing,
    clock: Clock,
    calendar: Calendar<Event>,
    /// The time of the event in hand. Within a nanosecond it may go back a little.
    now: Picos,
    /// The credits of each lane of each link.
    capacity: i32,
    ports: Vec<Port>,
    /// By node.
    hosts: Vec<Host>,
    flights: Pool<Flight>,
    /// By flight, for those that have bytes.
    packets: Vec<Option<Packet>>,
    /// How many do.
    pub packet_count: usize,
    pub flows: Flows,
    pub sampler: Sampler,
    floods: Floods,
    /// Chooses the packets to mark. Every nth would fall in step with the inputs' turns.
    marks: ChaCha8Rng,
    /// Whether Ethernet switches mark.
    marks_frames: bool,
    /// Nodes whose settings may have changed while the network was quiet.
    stale: Vec<NodeId>,
    told: Told,
    exits: VecDeque<Exit>,
    /// Whether a flow has just ended.
    has_news: bool,
}

impl Timed {
    pub fn new(nodes: &[Node], options: &FabricOptions) -> Self {
        let settings = options.timing;
        let (mut ports, mut hosts) = (Vec::new(), Vec::new());
        for (node, id) in nodes.iter().zip((0..).map(NodeId)) {
            let first = u32::try_from(ports.len()).expect("a topology's ports are bounded");
            hosts.push(Host::new(first, settings.host));
            let own = (0..=node.agent.port_count()).map(|number| id.port(number));
            ports.extend(own.map(|id| Port::new(id, node, settings.cable_metres)));
        }
        Self {
            settings,
            clock: Clock { start: Time::ZERO, slowdown: settings.slowdown.into() },
            calendar: Calendar::default(),
            now: 0,
            capacity: (settings.buffer_bytes / u32::from(BLOCK)).cast_signed(),
            ports,
            hosts,
            flights: Pool::default(),
            packets: Vec::new(),
            packet_count: 0,
            flows: Flows::default(),
            sampler: Sampler::default(),
            floods: Floods::default(),
            marks: ChaCha8Rng::seed_from_u64(0),
            marks_frames: options.congestion_control,
            stale: Vec::new(),
            told: Told::default(),
            exits: VecDeque::new(),
            has_news: false,
        }
    }

    pub fn seed_marks(&mut self, seed: u64) {
        self.marks = ChaCha8Rng::seed_from_u64(seed);
    }

    #[inline(always)]
    fn number(&self, port: PortId) -> u32 {
        self.hosts[port.node.index()].first_port + u32::from(port.port)
    }

    /// Whether nothing is on its way. What events are left then can wait until something is.
    #[inline]
    fn is_quiet(&self) -> bool {
        self.flights.is_empty() && self.flows.unfinished == 0
    }

    pub fn next_deadline(&self) -> Option<Time> {
        if self.is_quiet() { None } else { self.clock.deadline(self.calendar.next()?) }
    }

    /// Runs the events up to the nanosecond `until`. If there is an exit or news before, or the
    /// budget of events is spent, it returns the nanosecond after which it has stopped.
    fn run(
        &mut self,
        (nodes, cables, bridge): Around<'_>,
        until: u64,
        budget: &mut usize,
    ) -> Option<u64> {
        while let Some(nanos) = self.calendar.next().filter(|&nanos| nanos <= until) {
            self.calendar.move_to(nanos);
            while let Some((at, event)) = self.calendar.pop() {
                self.now = at;
                self.handle((nodes, cables, bridge), event);
                *budget = budget.saturating_sub(1);
            }
            if self.has_news || !self.exits.is_empty() || *budget == 0 {
                self.now = nanos * NANO;
                return Some(nanos);
            }
        }
        self.calendar.move_to(until);
        self.now = self.calendar.today() * NANO;
        None
    }

    #[inline(always)]
    fn handle(&mut self, (nodes, cables, bridge): Around<'_>, event: Event) {
        match event {
            Event::Arrive(flight) => self.arrive((nodes, cables, bridge), flight),
            Event::Queue { flight, port } => self.enqueue(nodes, flight, port),
            Event::Wake(port) => {
                self.ports[port as usize].line.will_wake = false;
                self.serve(nodes, port);
            }
            Event::Credit { port, vl, blocks } => self.take_credit(nodes, port, vl, blocks),
            Event::Pause { port, priorities } => self.hear_pause(nodes, port, priorities),
            Event::Drain(port) => self.drain(nodes, port),
            Event::Deliver { flight, port } => self.deliver(nodes, flight, port),
            Event::Flow(flow) => self.resume_flow(nodes, flow),
            Event::Review { port, vl } => self.review(nodes, port, vl),
            Event::Sample => self.sample_again(),
        }
    }

    /// Call before putting anything into the network.
    fn wake(&mut self, (nodes, cables, bridge): Around<'_>, now: Time) {
        if !self.is_quiet() {
            return;
        } else if self.calendar.today() >= CLOCK_RESTART {
            while self.run((nodes, cables, bridge), u64::MAX / NANO, &mut { usize::MAX }).is_some()
            {
            }
            (self.clock.start, self.calendar, self.now) = (now, Calendar::default(), 0);
            self.ports.iter_mut().for_each(Port::forget_times);
            self.hosts.iter_mut().for_each(Host::forget_times);
        }
        while let Some(node) = self.stale.pop() {
            self.refresh(nodes, node);
        }
        self.told.clear();
        self.start_sampling();
    }
}
