//! Everything in the card that a QP works with.

mod ports;
pub(super) mod queue;
mod reports;

use std::mem::take;

use ib_protocol::agent::Agent;
use ib_protocol::link::LinkOffer;
use ib_protocol::{Deadlines, Time};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use transport::Numbered;

use self::ports::new_agent;
use self::queue::{Cq, EventQueues, Srq};
pub(super) use self::reports::Entry;
use super::abi::mailbox::InitHca;
use super::counters::Counters;
use super::memory::{Groups, Icm, Keys, Memory, Table};
use crate::intercept::{Activity, Intercepts};
use crate::output::Outbox;
use crate::pci::Interrupts;
use crate::{Guids, Profile};

/// What INIT_HCA said.
#[derive(Default)]
pub(crate) struct Setup {
    pub settings: InitHca,
    pub qps: Table,
    pub cqs: Table,
    pub eqs: Table,
    pub srqs: Table,
    /// The first of the numbers that stand for QP0 and QP1; zero before CONF_SPECIAL_QP.
    pub special_qps: u32,
}

pub(crate) struct Hca {
    pub profile: Profile,
    pub guids: Guids,
    pub now: Time,
    pub rng: ChaCha8Rng,
    pub memory: Memory,
    pub interrupts: Interrupts,
    pub outbox: Outbox,
    pub agent: Agent,
    /// What each port last offered its cable.
    pub offers: [Option<LinkOffer>; 2],
    is_open: [bool; 2],
    pub setup: Setup,
    pub eqs: EventQueues,
    pub cqs: Numbered<Cq>,
    pub srqs: Numbered<Srq>,
    pub groups: Groups,
    /// The ends of CQs' moderation periods.
    pub timers: Deadlines<u32>,
    pub counters: Counters,
    pub intercepts: Intercepts,
}

impl Hca {
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        Self {
            now: Time::ZERO,
            rng: ChaCha8Rng::seed_from_u64(seed),
            memory: Memory::default(),
            interrupts: Interrupts::new(profile.limits.msix_vectors),
            outbox: Outbox::default(),
            agent: new_agent(&profile, guids),
            guids,
            offers: [None; 2],
            is_open: [false; 2],
            setup: Setup::default(),
            eqs: EventQueues::default(),
            cqs: Numbered::default(),
            srqs: Numbered::default(),
            groups: Groups::default(),
            timers: Deadlines::default(),
            counters: Counters::default(),
            intercepts: Intercepts::default(),
            profile,
        }
    }

    /// Forgets everything since INIT_HCA.
    pub fn close(&mut self) {
        self.report_destroyed(None);
        self.memory.keys = Keys::default();
        take(&mut self.setup);
        take(&mut self.eqs);
        take(&mut self.cqs);
        take(&mut self.srqs);
        take(&mut self.groups);
        take(&mut self.timers);
        take(&mut self.counters);
        for port in 1..=self.agent.port_count() {
            self.set_open(port, false);
        }
    }

    pub fn reset(&mut self) {
        self.outbox.tell(Activity::Reset);
        self.close();
        self.memory.icm = Icm::default();
        self.agent = new_agent(&self.profile, self.guids);
        (1..=self.agent.port_count()).for_each(|port| self.publish_offer(port));

        self.interrupts.clear_intx(&mut self.outbox);
        let masking_delegated = self.interrupts.masking_delegated;
        self.interrupts = Interrupts::new(self.profile.limits.msix_vectors);
        self.interrupts.masking_delegated = masking_delegated;
    }

    /// The core clock, which stamps completions.
    pub fn clock(&self) -> u64 {
        Self::clock_at(self.now, self.profile.identity.clock_mhz)
    }

    pub fn clock_at(now: Time, mhz: u16) -> u64 {
        u64::try_from(u128::from(now.as_nanos()) * u128::from(mhz) / 1000).unwrap_or(u64::MAX)
    }
}
