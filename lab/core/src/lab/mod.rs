//! The lab, and what comes out of it.

mod burst;
mod execute;
mod flows;
mod input;
pub mod journal;
mod timed;
mod traffic;
mod virtual_time;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use device_model::{Burst, Dma};
use fabric_sim::{NodeId, PortId};
use ib_protocol::link::LinkLayer;
use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Packet, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub use self::input::{Input, Reply};
use self::journal::{Journal, Tape};
use crate::control::Checks;
use crate::event::EventLog;
use crate::fault::{Context, FaultId, FaultInjector, FaultStatus, Power};
use crate::hold::Held;
use crate::log::{Log, LoggedDiagnosis};
use crate::schedule::Scheduler;
use crate::timed::Timed;
use crate::training::LinkTrainer;
use crate::{CardId, Cluster, Event, GuestId, Interrupt, LabError, LabOptions};

type Tap = Box<dyn FnMut(Time, LinkLayer, &[u8]) + Send>;

/// Cards and a fabric under one clock.
///
/// Every change goes in through [`Self::apply`], for which most other methods are shorthand. What
/// comes out is taken with the `poll_*` methods, and the [`Cluster`] is there to look at.
pub struct Lab {
    cx: Context,
    scheduler: Scheduler,
    faults: FaultInjector,
    trainer: LinkTrainer,
    checks: Checks,
    timed: Option<Box<Timed>>,
    rng: ChaCha8Rng,
    log: Log,
    mads: VecDeque<(PortId, Mad, Address)>,
    /// Those that leave the lab, by the CA that leads there.
    frames: BTreeMap<NodeId, VecDeque<Packet>>,
    diverted: VecDeque<Held>,
    tap: Option<Tap>,
    journal: Option<Box<Journal>>,
    /// Takes digests of what a recorded or replayed lab does.
    tape: Option<Arc<Tape>>,
    /// Whether there is a tap or a tape. Every packet asks.
    is_tapped: bool,
    /// In a replay: whether the recorded lab allowed bursts in this turn.
    recorded_bursts: Option<bool>,
    /// The lane on which the last packet that was watched left its card.
    sent_vl: u8,
    burst: Burst,
    burst_packets: u64,
}

impl std::ops::Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cx.cluster
    }
}

impl Lab {
    /// Builds a lab at time zero. Its cards have no memory until [`Self::set_memory`].
    pub fn new(options: &LabOptions) -> Result<Self, LabError> {
        let mut rng = ChaCha8Rng::seed_from_u64(options.seed);
        let mut cluster = Cluster::new(options, &mut rng)?;
        let timed = Timed::new(&mut cluster, options.seed)?;
        let (scheduler, faults) =
            (Scheduler::new(cluster.slots.len()), FaultInjector::new(&cluster));
        let (trainer, log, mads, diverted, tap, journal, burst) = Default::default();
        let cx = Context::new(cluster);
        Ok(Self {
            cx,
            scheduler,
            faults,
            trainer,
            checks: Checks::default(),
            timed,
            rng,
            log,
            mads,
            frames: BTreeMap::new(),
            diverted,
            tap,
            journal,
            tape: None,
            is_tapped: false,
            recorded_bursts: None,
            sent_vl: 0,
            burst,
            burst_packets: 0,
        })
    }

    /// Shows `tap` each packet once, with its CRCs: as it leaves a card or comes from outside, or as it
    /// enters a card if the fabric made it. It sees packets as they were before any fault.
    pub fn set_tap(&mut self, tap: impl FnMut(Time, LinkLayer, &[u8]) + Send + 'static) {
        self.tap = Some(Box::new(tap));
        self.is_tapped = true;
    }

    /// The memory of a card's host.
    pub fn memory(&mut self, card: CardId) -> &mut dyn Dma {
        self.cx.cluster.slots[card.index()].card.memory()
    }

    /// When the ports that a card's driver has opened will all have offered their links, unless it
    /// goes on setting the card up.
    pub fn trained_at(&self, card: CardId) -> Option<Time> {
        self.trainer.trained_at(card)
    }

    /// A card that has interrupted its host since it was last named here.
    pub fn poll_interrupted_card(&mut self) -> Option<CardId> {
        self.cx.cluster.interrupted.pop()
    }

    /// Takes one of a card's interrupts.
    pub fn poll_interrupt(&mut self, card: CardId) -> Option<Interrupt> {
        self.cx.cluster.slots[card.index()].interrupts.pop()
    }

    /// Takes a guest whose power has changed since it was last named here.
    pub fn poll_power(&mut self) -> Option<(GuestId, Power)> {
        self.faults.power.poll()
    }

    /// Takes the next MAD that reached a port that is [listened to](Input::Listen).
    pub fn poll_mad(&mut self) -> Option<(PortId, Mad, Address)> {
        self.mads.pop_front()
    }

    /// Takes the next frame that has reached one of the CAs that lead [outside](Cluster::outside).
    pub fn poll_frame(&mut self, node: NodeId) -> Option<Packet> {
        self.frames.get_mut(&node)?.pop_front()
    }

    /// Takes the next thing that is [diverted](Input::Divert). It waits for [`Input::Verdict`].
    pub fn poll_diverted(&mut self) -> Option<Held> {
        self.diverted.pop_front()
    }

    /// Whether a verdict has put off something that has yet to go on.
    pub fn holds_any(&self) -> bool {
        self.cx.holds.agenda.iter().next().is_some()
    }

    /// The first diagnosis of each card, code and main object, with the count of all like it.
    pub fn diagnoses(&self) -> &[LoggedDiagnosis] {
        &self.log.entries
    }

    /// Takes the oldest diagnosis not yet polled, repeats included. Only so many wait here.
    pub fn poll_diagnosis(&mut self) -> Option<LoggedDiagnosis> {
        self.log.news.pop_front()
    }

    /// The faults that have been injected, ended ones too, oldest first.
    pub fn faults(&self) -> impl Iterator<Item = &FaultStatus> {
        self.cx.faults()
    }

    /// One of [`Self::faults`].
    pub fn fault(&self, id: FaultId) -> Option<&FaultStatus> {
        self.cx.fault(id)
    }

    /// The oldest event not yet polled. The lab keeps the latest 65,536, so a gap in
    /// [`Event::sequence`] shows that polling fell behind.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.cx.events.poll()
    }

    /// Keeps the events after this sequence number, up to 1,048,576, until it is told another.
    pub fn hold_events_after(&mut self, sequence: Option<u64>) {
        self.cx.events.held_after = sequence;
    }

    /// The events that the lab still keeps, polled or not, oldest first.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.cx.events.after(0)
    }

    /// The same, for an [`EventCursor`](crate::control::EventCursor).
    pub fn event_log(&self) -> &EventLog {
        &self.cx.events
    }
}
