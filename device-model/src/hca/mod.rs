//! Everything in a card that a QP works with, as far as all generations have it.

mod cq;
mod entry_ring;
mod eq;
mod freed_keys;
mod generation;
pub mod keys;
mod ports;
pub mod qp_context;
pub mod qps;
mod receive;
mod rejections;
mod reports;
mod ring;
pub mod rss;
pub mod work;

use std::mem::take;

use ib_protocol::agent::Agent;
use ib_protocol::link::LinkOffer;
use ib_protocol::{Deadlines, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use transport::{Features, Numbered, Pacing};

pub(crate) use self::cq::Cq;
pub(crate) use self::entry_ring::EntryRing;
pub(crate) use self::eq::{Eq, EventQueues};
use self::freed_keys::FreedKeys;
pub(crate) use self::freed_keys::{Ending, FreedKey};
pub(crate) use self::generation::{CompletionEntry, Entry, EventEntry, Generation, Memory};
use self::ports::new_agent;
pub(crate) use self::receive::{ReceiveQueue, Srq};
use self::rejections::SentRequests;
pub(crate) use self::ring::{Ring, check_ring_size};
use crate::dma::BusState;
use crate::intercept::{Activity, Intercepts};
use crate::output::Outbox;
use crate::pci::Interrupts;
use crate::{Guids, Profile};

type PagesOf<G> = <<G as Generation>::Memory as Memory>::Pages;

/// Producer and consumer indexes count in 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

/// How far `later` is ahead of `earlier`.
fn distance(earlier: u32, later: u32) -> u32 {
    later.wrapping_sub(earlier) & INDEX_MASK
}

/// The kinds of object that there are any of, with their counts, in words.
pub(crate) fn list_counts(counts: &[(usize, &str)]) -> Option<String> {
    let present = counts.iter().filter(|(count, _)| *count > 0);
    let words: Vec<_> = present.map(|(count, kind)| format!("{kind}: {count}")).collect();
    (!words.is_empty()).then(|| words.join(", "))
}

pub(crate) struct Hca<G: Generation> {
    pub profile: Profile,
    pub guids: Guids,
    pub now: Time,
    pub rng: ChaCha8Rng,
    pub memory: G::Memory,
    pub interrupts: Interrupts,
    pub outbox: Outbox,
    pub agent: Agent,
    /// What each port last offered its cable.
    offers: [Option<LinkOffer>; 2],
    is_open: [bool; 2],
    pub setup: G::Setup,
    pub eqs: EventQueues<G>,
    pub cqs: Numbered<Cq<G>>,
    pub srqs: Numbered<Srq<G>>,
    /// The ends of CQs' moderation periods.
    pub timers: Deadlines<u32>,
    pub counters: G::Counters,
    pub intercepts: Intercepts,
    pub checks_send_buffers: bool,
    pub pacing: Option<Pacing>,
    pub freed_keys: FreedKeys,
    sent_requests: SentRequests,
}

impl<G: Generation> Hca<G> {
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        Self {
            now: Time::ZERO,
            rng: ChaCha8Rng::seed_from_u64(seed),
            memory: G::Memory::default(),
            interrupts: Interrupts::new(profile.limits.msix_vectors),
            outbox: Outbox::default(),
            agent: new_agent(&profile, guids),
            guids,
            offers: [None; 2],
            is_open: [false; 2],
            setup: G::Setup::default(),
            eqs: EventQueues::default(),
            cqs: Numbered::default(),
            srqs: Numbered::default(),
            timers: Deadlines::default(),
            counters: G::Counters::default(),
            intercepts: Intercepts::default(),
            checks_send_buffers: false,
            pacing: None,
            freed_keys: FreedKeys::default(),
            sent_requests: SentRequests::default(),
            profile,
        }
    }

    /// Forgets everything since INIT_HCA.
    pub fn close(&mut self) {
        self.report_destroyed(None);
        self.outbox.tell(Activity::Closed);
        self.memory.forget_keys();
        take(&mut self.freed_keys);
        take(&mut self.sent_requests);
        take(&mut self.setup);
        take(&mut self.eqs);
        take(&mut self.cqs);
        take(&mut self.srqs);
        take(&mut self.timers);
        take(&mut self.counters);
        for port in 1..=self.agent.port_count() {
            self.set_open(port, false);
            if let Some(port) = self.agent.port_mut(port).ethernet_mut() {
                (port.roce, port.gids, port.macs) = Default::default();
            }
        }
    }

    /// Closes the HCA, and makes its ports as they were at power-on.
    pub fn restart(&mut self) {
        self.close();
        self.agent = new_agent(&self.profile, self.guids);
        (1..=self.agent.port_count()).for_each(|port| self.publish_offer(port));
    }

    pub fn reset(&mut self) {
        self.outbox.tell(Activity::Reset);
        self.restart();
        self.interrupts.clear_intx(&mut self.outbox);
        let masking_delegated = self.interrupts.masking_delegated;
        self.interrupts = Interrupts::new(self.profile.limits.msix_vectors);
        self.interrupts.masking_delegated = masking_delegated;
    }

    #[inline(always)]
    pub fn transport_features(&self, big_endian_atomics: bool, wants_checksums: bool) -> Features {
        let features = &self.profile.features;
        Features {
            is_enabled: self.memory.bus().state != BusState::Disabled,
            max_message: self.profile.limits.message_bytes,
            loopback: features.loopback,
            in_order_dma: features.in_order_dma,
            big_endian_atomics,
            verifies_checksums: wants_checksums && features.ipoib_checksum,
        }
    }

    /// The core clock, which stamps completions.
    pub fn clock(&self) -> u64 {
        self.profile.clock_at(self.now)
    }
}
