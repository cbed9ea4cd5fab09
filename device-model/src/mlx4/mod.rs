//! ConnectX, ConnectX-2 and ConnectX-3: the cards of the mlx4 driver.

pub mod abi;
mod bars;
mod counters;
mod entries;
mod firmware;
mod inspect;
mod intercept;
mod memory;
mod port_events;
mod qp;
mod steering;

use ib_protocol::agent::AgentEvent;
use ib_protocol::mad::Address;
use ib_protocol::{Lid, Packet};

use self::abi::context::SrqContext;
use self::abi::entry::{Cqe, Eqe};
use self::abi::mailbox::InitHca;
use self::abi::register::{Hcr, bar0, uar};
use self::bars::Registers;
use self::counters::{Counters, WHOLE_CARD, count};
use self::firmware::Firmware;
use self::memory::{Groups, Icm, Memory, Table};
use self::qp::Qps;
use self::steering::Steering;
use crate::hca::Generation;
use crate::pci::Bars;
use crate::{Guids, Profile};

pub(crate) const BARS: Bars = Bars {
    bar0: bar0::SIZE,
    bar2: uar::BAR_SIZE,
    msix_table: bar0::MSIX_TABLE,
    msix_pending: bar0::MSIX_PENDING,
};

type Hca = crate::hca::Hca<Mlx4>;

/// What INIT_HCA said.
#[derive(Default)]
pub(crate) struct Setup {
    settings: InitHca,
    qps: Table,
    cqs: Table,
    eqs: Table,
    srqs: Table,
    groups: Groups,
    steering: Steering,
    /// The first of the numbers that stand for QP0 and QP1; zero before CONF_SPECIAL_QP.
    special_qps: u32,
}

/// All that is behind the card's BARs.
pub(crate) struct Mlx4 {
    pub registers: Registers,
    firmware: Firmware,
    pub qps: Qps,
    pub hca: Hca,
}

impl Generation for Mlx4 {
    type Memory = Memory;
    type Setup = Setup;
    type Counters = Counters;
    type SrqContext = SrqContext;
    type Cqe = Cqe;
    type Eqe = Eqe;

    fn announce(hca: &mut Hca, event: &AgentEvent) {
        hca.announce_port_event(event);
    }

    fn count_overrun(counters: &mut Counters) {
        count!(counters, WHOLE_CARD, cq_overruns);
    }
}

impl Mlx4 {
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        let (registers, firmware, qps) = Default::default();
        Self { registers, firmware, qps, hca: Hca::new(profile, guids, seed) }
    }

    /// Whether a driver has written a command since the last reset.
    pub fn is_used(&self) -> bool {
        self.registers.hcr != Hcr::default()
    }

    pub fn is_halted(&self) -> bool {
        self.registers.error.is_some()
    }

    pub fn reset(&mut self) {
        (self.registers, self.firmware, self.qps) = Default::default();
        self.hca.reset();
        self.hca.memory.icm = Icm::default();
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.qps.engine.has_work()
    }

    #[inline(always)]
    pub fn poll_transmit(&mut self) -> Option<(u8, Packet)> {
        self.qps.engine.poll_transmit(&mut self.hca)
    }

    /// Acts on whatever the ports' agent has to say.
    #[cold]
    pub fn follow_agent(&mut self) {
        while let Some(event) = self.hca.agent.poll_event() {
            tracing::debug!(target: "device_model::ports", guid = %self.hca.agent.node_guid(), ?event);
            match event {
                // The driver relays a trap that seems to come from LID 0.
                AgentEvent::Trap { port, mad } => {
                    let own_lid = self.hca.agent.port(port).lid();
                    let packet = mad.to_packet(&Address::smp(Lid(0), own_lid));
                    self.qps.engine.deliver(&mut self.hca, port, &packet, None);
                }
                event => self.hca.pass_on(&event),
            }
        }
    }
}
