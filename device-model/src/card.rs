//! The card as its surroundings see it.

use ib_protocol::link::Link;
use ib_protocol::packet::View;
use ib_protocol::{Guid, Packet, Time};
use transport::Burst;

use crate::abi::register::{bar0, uar};
use crate::firmware::Firmware;
use crate::hca::Hca;
use crate::hca::Timer;
use crate::memory::BusState;
use crate::pci::{Aftermath, ConfigSpace, Registers};
use crate::qp::Qps;
use crate::{Dma, Guids, Output, Profile, Region};

/// A guest can make every CQ's timer due at once.
const TIMERS_PER_CALL: usize = 64;

/// One ConnectX card.
///
/// No call fails, whatever the guest or the wire supplies: a mistake gets the hardware's answer
/// and a [diagnosis](Output::Diagnosis). After each call, drain [`poll_output`](Self::poll_output),
/// and call [`poll_transmit`](Self::poll_transmit) while the card [has work](Self::has_work).
pub struct Card {
    pub(crate) config: ConfigSpace,
    pub(crate) registers: Registers,
    pub(crate) firmware: Firmware,
    pub(crate) qps: Qps,
    pub(crate) hca: Hca,
}

impl Card {
    /// A card just powered on, with no memory to reach. `seed` fixes whatever it leaves to rng.
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        Self {
            config: ConfigSpace::new(&profile, guids.node),
            registers: Registers::default(),
            firmware: Firmware::default(),
            qps: Qps::default(),
            hca: Hca::new(profile, guids, seed),
        }
    }

    /// The size of a region in bytes.
    pub const fn region_size(region: Region) -> u64 {
        match region {
            Region::Config => ConfigSpace::SIZE,
            Region::Bar0 => bar0::SIZE,
            Region::Bar2 => uar::BAR_SIZE,
        }
    }

    /// The card's model.
    pub fn profile(&self) -> &Profile {
        &self.hca.profile
    }

    /// The node GUID.
    pub fn guid(&self) -> Guid {
        self.hca.agent.node_guid()
    }

    /// A port's state, addresses and counters. Ports count from 1.
    pub fn port(&self, number: u8) -> Option<&ib_protocol::agent::Port> {
        self.hca.agent.has_port(number).then(|| self.hca.agent.port(number))
    }

    /// When the ports that the driver has opened will all have offered their links, unless
    /// it goes on setting the card up.
    pub fn trained_at(&self) -> Option<Time> {
        self.hca.training.iter().filter_map(|training| training.ends).max()
    }

    /// Gives the card its host's memory.
    pub fn set_memory(&mut self, memory: Box<dyn Dma>) {
        self.hca.memory.bus.dma = memory;
    }

    /// Says that the host has mapped more memory for the card. Behind an IOMMU, that is all that
    /// shows of a driver that is filling its queues, and links wait for it as they train.
    pub fn note_mapping(&mut self, now: Time) {
        self.hca.now = now;
        self.hca.stretch_training();
    }

    /// The host's memory.
    pub fn memory(&mut self) -> &mut dyn Dma {
        self.hca.memory.bus.dma.as_mut()
    }

    /// How many MSI-X vectors the card has.
    pub fn msix_vectors(&self) -> u16 {
        self.hca.profile.limits.msix_vectors
    }

    /// The address and data in a vector's entry of the MSI-X table.
    pub fn msix_message(&self, vector: u16) -> Option<(u64, u32)> {
        self.hca.interrupts.message(vector)
    }

    /// For a front end that keeps the MSI-X table itself: vectors then fire whatever their masks.
    pub fn delegate_msix_masking(&mut self) {
        self.hca.interrupts.masking_delegated = true;
    }

    /// For a front end through which BlueFlame is slower than a doorbell: the card then has it only
    /// if its profile's file asks for it.
    pub fn prefer_doorbells(&mut self) {
        self.hca.profile.features.blueflame &= self.hca.profile.names_blueflame;
    }

    fn decodes(&self, region: Region, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= Self::region_size(region))
            && (region == Region::Config || self.config.memory_enabled())
    }

    /// Reads registers. What the card does not decode reads as all ones.
    pub fn read(&mut self, region: Region, offset: u64, into: &mut [u8], now: Time) {
        self.hca.now = now;
        if !self.decodes(region, offset, into.len()) {
            into.fill(0xff);
        } else if region == Region::Config {
            if let Some(address) = self.config.through_gateway(offset, into.len()) {
                self.read_bar(Region::Bar0, address, into);
                // Configuration space is little-endian.
                return into.reverse();
            }
            let asserted = self.hca.interrupts.intx_asserted();
            for (at, byte) in (config_offset(offset)..).zip(into) {
                *byte = self.config.read_byte(at, asserted);
            }
        } else {
            self.read_bar(region, offset, into);
        }
    }

    /// Writes registers. A firmware command completes within the write that starts it.
    pub fn write(&mut self, region: Region, offset: u64, bytes: &[u8], now: Time) {
        self.hca.now = now;
        if !self.decodes(region, offset, bytes.len()) {
            tracing::debug!(?region, offset, "a write that the card does not decode");
        } else if region == Region::Config {
            self.write_config(config_offset(offset), bytes);
        } else {
            self.write_bar(region, offset, bytes);
        }
    }

    #[inline(never)]
    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(address) = self.config.through_gateway(offset as u64, bytes.len()) {
            return self.write_bar(
                Region::Bar0,
                address,
                &[bytes[3], bytes[2], bytes[1], bytes[0]],
            );
        }
        let mut reset = false;
        for (at, &byte) in (offset..).zip(bytes) {
            reset |= self.config.write_byte(at, byte);
        }
        if reset { self.reset_now(Aftermath::OutsideReset) } else { self.follow_config() }
    }

    pub(crate) fn follow_config(&mut self) {
        self.hca.memory.bus.state = match (self.config.bus_master(), self.config.memory_enabled()) {
            (true, _) if self.hca.intercepts.block_dma => BusState::Blocked,
            (true, _) => BusState::Master,
            (false, true) => BusState::RegistersOnly,
            (false, false) => BusState::Disabled,
        };
        self.hca.interrupts.configure(&self.config, &mut self.hca.outbox);
    }

    /// A PCI reset: all DMA stops, the links drop, and everything is as at power-on.
    pub fn reset(&mut self, now: Time) {
        self.hca.now = now;
        self.reset_now(Aftermath::OutsideReset);
    }

    pub(crate) fn reset_now(&mut self, aftermath: Aftermath) {
        self.begin_aftermath(aftermath);
        tracing::debug!(guid = %self.guid(), "reset");
        self.config = ConfigSpace::new(&self.hca.profile, self.guid());
        self.registers = Registers::default();
        self.firmware = Firmware::default();
        self.qps = Qps::default();
        self.hca.reset();
        self.follow_config();
    }

    /// Tells a port what its cable trained to, or that the link is down.
    pub fn set_link(&mut self, port: u8, link: Option<Link>, now: Time) {
        self.hca.now = now;
        if self.hca.agent.has_port(port) {
            self.hca.agent.set_link(port, link);
            self.follow_agent();
        }
    }

    /// Takes a packet from a port's cable.
    #[inline]
    pub fn handle_packet(&mut self, port: u8, packet: &Packet, now: Time) {
        self.hca.now = now;
        if self.hca.agent.has_port(port) {
            self.qps.engine.handle_packet(&mut self.hca, port, packet);
            self.follow_agent();
        }
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) can make progress.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.qps.engine.has_work()
    }

    /// Does one packet's worth of work, taking the QPs in turn, and returns the packet with its
    /// port. A step may have none: loopback and memory operations stay inside the card.
    pub fn poll_transmit(&mut self, now: Time) -> Option<(u8, Packet)> {
        self.hca.now = now;
        let sent = self.qps.engine.poll_transmit(&mut self.hca);
        self.follow_agent();
        sent
    }

    /// Offers up to `max` packets that would follow `first`, the middle packet that the card has
    /// just sent.
    pub fn offer_burst(&mut self, first: &View<'_>, max: u32, burst: &mut Burst) {
        self.qps.engine.offer_burst(&mut self.hca, first, max, burst);
    }

    /// As [`handle_packet`](Self::handle_packet), and then takes what it can of the burst, from the
    /// memory of the sender's host. Returns how many packets that is.
    pub fn handle_burst(
        &mut self,
        arrival @ (port, ..): (u8, &Packet, &View<'_>),
        (burst, source): (&Burst, &dyn Dma),
        now: Time,
    ) -> u32 {
        self.hca.now = now;
        if !self.hca.agent.has_port(port) {
            return 0;
        }
        let copy =
            |hca: &mut Hca, places: &[_]| hca.memory.bus.copy_from(source, &burst.extents, places);
        let taken = self.qps.engine.handle_burst(&mut self.hca, arrival, burst, copy);
        self.follow_agent();
        taken
    }

    /// Counts the first `packets` of the burst that it has offered as sent.
    pub fn commit_burst(&mut self, first: (&Packet, &View<'_>), packets: u32) {
        self.qps.engine.commit_burst(&mut self.hca, first, packets);
    }

    /// Whether [`poll_output`](Self::poll_output) has an output.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.hca.outbox.is_empty()
    }

    /// The next interrupt, change of link offer or diagnosis.
    #[inline]
    pub fn poll_output(&mut self) -> Option<Output> {
        self.hca.outbox.pop()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        let own = Time::earliest(self.hca.timers.next(), self.hca.agent.next_deadline());
        Time::earliest(self.qps.engine.next_deadline(), own)
    }

    /// Acts on timers that are due. If there are many, the next deadline has already passed.
    /// Deliver waiting packets first, or a retry may be false.
    pub fn handle_timeout(&mut self, now: Time) {
        self.hca.now = now;
        self.qps.engine.handle_timeout(&mut self.hca);
        for _ in 0..TIMERS_PER_CALL {
            let Some(timer) = self.hca.timers.pop_due(now) else { break };
            match timer {
                Timer::Moderation(cqn) => self.hca.end_moderation(cqn),
                Timer::Training(port) => self.hca.end_training(port),
            }
        }
        self.hca.agent.handle_timeout(now);
        self.follow_agent();
    }
}

fn config_offset(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}
