//! ConnectX, ConnectX-2 and ConnectX-3: the cards of the mlx4 driver.

pub mod abi;
mod bars;
mod counters;
mod firmware;
mod hca;
pub mod inspect;
mod intercept;
mod memory;
mod qp;
mod refusal;

use ib_protocol::Lid;
use ib_protocol::agent::AgentEvent;
use ib_protocol::mad::Address;

use self::abi::register::{Hcr, bar0, uar};
use self::bars::Registers;
use self::firmware::Firmware;
use self::hca::Hca;
use self::qp::Qps;
use crate::pci::Bars;
use crate::{Guids, Profile};

pub(crate) const BARS: Bars = Bars {
    bar0: bar0::SIZE,
    bar2: uar::BAR_SIZE,
    msix_table: bar0::MSIX_TABLE,
    msix_pending: bar0::MSIX_PENDING,
};

/// A guest can make every CQ's timer due at once.
const TIMERS_PER_CALL: usize = 64;

/// All that is behind the card's BARs.
pub(crate) struct Mlx4 {
    pub registers: Registers,
    firmware: Firmware,
    pub qps: Qps,
    pub hca: Hca,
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

    pub fn reset(&mut self) {
        (self.registers, self.firmware, self.qps) = Default::default();
        self.hca.reset();
    }

    pub fn handle_timeout(&mut self) {
        self.qps.engine.handle_timeout(&mut self.hca);
        for _ in 0..TIMERS_PER_CALL {
            let Some(cqn) = self.hca.timers.pop_due(self.hca.now) else { break };
            self.hca.end_moderation(cqn);
        }
        self.hca.agent.handle_timeout(self.hca.now);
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
