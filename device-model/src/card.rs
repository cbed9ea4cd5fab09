//! The card as its surroundings see it.

use ib_protocol::agent::{Agent, Port};
use ib_protocol::packet::View;
use ib_protocol::{Guid, Packet, Time};
use transport::Burst;

use crate::aftermath::Aftermath;
use crate::dma::BusState;
use crate::intercept::{Activity, Disturbance, Edit, Intercepts, Message};
use crate::mlx4::inspect::Inspector;
use crate::mlx4::{BARS, Mlx4};
use crate::pci::ConfigSpace;
use crate::{Dma, Guids, Output, Profile, Region};

/// One ConnectX card.
///
/// No call fails, whatever the guest or the wire supplies: a mistake gets the hardware's answer
/// and a [diagnosis](Output::Diagnosis). After each call, drain [`poll_output`](Self::poll_output),
/// and call [`poll_transmit`](Self::poll_transmit) while the card [has work](Self::has_work).
pub struct Card {
    config: ConfigSpace,
    model: Mlx4,
}

impl Card {
    /// A card just powered on, with no memory to reach. `seed` fixes whatever it leaves to chance.
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        let config = ConfigSpace::new(&profile, &BARS, guids.node);
        Self { config, model: Mlx4::new(profile, guids, seed) }
    }

    /// Runs `work` at the time `now`, and then acts on what the ports' agent has to say.
    #[inline(always)]
    fn at<R>(&mut self, now: Time, work: impl FnOnce(&mut Mlx4) -> R) -> R {
        self.model.hca.now = now;
        let result = work(&mut self.model);
        if self.model.hca.agent.has_event() {
            self.model.follow_agent();
        }
        result
    }

    /// The size of a region in bytes.
    pub const fn region_size(region: Region) -> u64 {
        match region {
            Region::Config => ConfigSpace::SIZE,
            Region::Bar0 => BARS.bar0,
            Region::Bar2 => BARS.bar2,
        }
    }

    /// The card's model.
    pub fn profile(&self) -> &Profile {
        &self.model.hca.profile
    }

    /// The node GUID.
    pub fn guid(&self) -> Guid {
        self.model.hca.agent.node_guid()
    }

    /// A port's state, addresses and counters. Ports count from 1.
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.model.hca.agent.has_port(number).then(|| self.model.hca.agent.port(number))
    }

    /// What silicon hides: queues, keys and groups.
    pub fn inspect(&self) -> Inspector<'_> {
        Inspector(&self.model)
    }

    /// Gives the card its host's memory.
    pub fn set_memory(&mut self, memory: Box<dyn Dma>) {
        self.model.hca.memory.bus.dma = memory;
    }

    /// The host's memory.
    pub fn memory(&mut self) -> &mut dyn Dma {
        self.model.hca.memory.bus.dma.as_mut()
    }

    /// How many MSI-X vectors the card has.
    pub fn msix_vectors(&self) -> u16 {
        self.model.hca.profile.limits.msix_vectors
    }

    /// The address and data in a vector's entry of the MSI-X table.
    pub fn msix_message(&self, vector: u16) -> Option<(u64, u32)> {
        self.model.hca.interrupts.message(vector)
    }

    /// For a front end that keeps the MSI-X table itself: vectors then fire whatever their masks.
    pub fn delegate_msix_masking(&mut self) {
        self.model.hca.interrupts.masking_delegated = true;
    }

    /// For a front end through which BlueFlame is slower than a doorbell: the card then has it only
    /// if its profile's file asks for it.
    pub fn prefer_doorbells(&mut self) {
        self.model.hca.profile.features.blueflame &= self.model.hca.profile.names_blueflame;
    }

    fn decodes(&self, region: Region, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= Self::region_size(region))
            && (region == Region::Config || self.config.memory_enabled())
    }

    /// The address in BAR 0 that an access to configuration space reaches, if any.
    fn through_gateway(&self, offset: u64, len: usize) -> Option<u64> {
        self.config.through_gateway(offset, len).filter(|&address| address < BARS.bar0)
    }

    /// Reads registers. What the card does not decode reads as all ones.
    pub fn read(&mut self, region: Region, offset: u64, into: &mut [u8], now: Time) {
        self.model.hca.now = now;
        if !self.decodes(region, offset, into.len()) {
            into.fill(0xff);
        } else if region != Region::Config {
            self.model.read_bar(region, offset, into);
        } else if let Some(address) = self.through_gateway(offset, into.len()) {
            self.model.read_bar(Region::Bar0, address, into);
            // Configuration space is little-endian.
            into.reverse();
        } else {
            let asserted = self.model.hca.interrupts.intx_asserted();
            for (at, byte) in (config_offset(offset)..).zip(into) {
                *byte = self.config.read_byte(at, asserted);
            }
        }
    }

    /// Writes registers. A firmware command completes within the write that starts it.
    #[inline]
    pub fn write(&mut self, region: Region, offset: u64, bytes: &[u8], now: Time) {
        self.model.hca.now = now;
        if !self.decodes(region, offset, bytes.len()) {
            tracing::debug!(?region, offset, "a write that the card does not decode");
        } else if region == Region::Config {
            self.write_config(offset, bytes);
        } else {
            self.model.write_bar(region, offset, bytes);
        }
        if std::mem::take(&mut self.model.registers.wants_reset) {
            match self.model.hca.intercepts.resets {
                true => self.model.hca.outbox.tell(Activity::WantsReset),
                // Other threads of a driver may not yet know that the firmware has died.
                false if self.model.registers.error.is_some() => self.reset(now),
                false => self.reset_now(Aftermath::OwnReset),
            }
        }
    }

    #[inline(never)]
    fn write_config(&mut self, offset: u64, bytes: &[u8]) {
        if let Some(address) = self.through_gateway(offset, bytes.len()) {
            let swapped = [bytes[3], bytes[2], bytes[1], bytes[0]];
            return self.model.write_bar(Region::Bar0, address, &swapped);
        }
        let mut reset = false;
        for (at, &byte) in (config_offset(offset)..).zip(bytes) {
            reset |= self.config.write_byte(at, byte);
        }
        if reset { self.reset_now(Aftermath::OutsideReset) } else { self.follow_config() }
    }

    fn follow_config(&mut self) {
        let hca = &mut self.model.hca;
        hca.memory.bus.state = match (self.config.bus_master(), self.config.memory_enabled()) {
            (true, _) if hca.intercepts.block_dma => BusState::Blocked,
            (true, _) => BusState::Master,
            (false, true) => BusState::RegistersOnly,
            (false, false) => BusState::Disabled,
        };
        hca.interrupts.configure(&self.config, &mut hca.outbox);
    }

    /// A PCI reset: all DMA stops, the links drop, and everything is as at power-on.
    pub fn reset(&mut self, now: Time) {
        self.model.hca.now = now;
        self.reset_now(Aftermath::OutsideReset);
    }

    #[cold]
    fn reset_now(&mut self, aftermath: Aftermath) {
        // A card that nobody has used leaves nothing behind.
        if self.model.is_used() || self.model.hca.outbox.aftermath != Aftermath::None {
            self.model.hca.outbox.aftermath = aftermath;
        }
        tracing::debug!(guid = %self.guid(), "reset");
        self.config = ConfigSpace::new(self.profile(), &BARS, self.guid());
        self.model.reset();
        self.follow_config();
    }

    /// Changes the ports' agent, as when a cable has trained.
    pub fn change_agent(&mut self, change: impl FnOnce(&mut Agent), now: Time) {
        self.at(now, |model| change(&mut model.hca.agent));
    }

    /// Takes a packet from a port's cable.
    #[inline]
    pub fn handle_packet(&mut self, port: u8, packet: &Packet, now: Time) {
        if self.model.hca.agent.has_port(port) {
            self.at(now, |Mlx4 { qps, hca, .. }| qps.engine.handle_packet(hca, port, packet));
        }
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) can make progress.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.model.qps.engine.has_work()
    }

    /// Does one packet's worth of work, taking the QPs in turn, and returns the packet with its
    /// port. A step may have none: loopback and memory operations stay inside the card.
    pub fn poll_transmit(&mut self, now: Time) -> Option<(u8, Packet)> {
        self.at(now, |Mlx4 { qps, hca, .. }| qps.engine.poll_transmit(hca))
    }

    /// Offers up to `max` packets that would follow `first`, the middle packet that the card has
    /// just sent.
    pub fn offer_burst(&mut self, first: &View<'_>, max: u32, burst: &mut Burst) {
        self.model.qps.engine.offer_burst(&mut self.model.hca, first, max, burst);
    }

    /// As [`handle_packet`](Self::handle_packet), and then takes what it can of the burst, from the
    /// memory of the sender's host. Returns how many packets that is.
    pub fn handle_burst(
        &mut self,
        arrival @ (port, ..): (u8, &Packet, &View<'_>),
        (burst, source): (&Burst, &dyn Dma),
        now: Time,
    ) -> u32 {
        if !self.model.hca.agent.has_port(port) {
            return 0;
        }
        self.at(now, |Mlx4 { qps, hca, .. }| {
            qps.engine.handle_burst(hca, arrival, burst, |hca, places| {
                hca.memory.bus.copy_from(source, &burst.extents, places)
            })
        })
    }

    /// Counts the first `packets` of the burst that it has offered as sent.
    pub fn commit_burst(&mut self, first: (&Packet, &View<'_>), packets: u32) {
        self.model.qps.engine.commit_burst(&mut self.model.hca, first, packets);
    }

    /// Whether [`poll_output`](Self::poll_output) has an output.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.model.hca.outbox.is_empty()
    }

    /// The next interrupt, change of link offer or diagnosis.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.model.hca.outbox.pop()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        let own =
            Time::earliest(self.model.hca.timers.next(), self.model.hca.agent.next_deadline());
        Time::earliest(self.model.qps.engine.next_deadline(), own)
    }

    /// Acts on timers that are due. If there are many, the next deadline has already passed.
    /// Deliver waiting packets first, or a retry may be false.
    pub fn handle_timeout(&mut self, now: Time) {
        self.at(now, Mlx4::handle_timeout);
    }

    /// Chooses what waits for the card's owner, and what is reported to it.
    pub fn intercept(&mut self, intercepts: Intercepts) {
        let before = std::mem::replace(&mut self.model.hca.intercepts, intercepts);
        if before.block_dma != intercepts.block_dma {
            self.follow_config();
        }
    }

    /// Lets a message that has waited go on to the driver.
    pub fn release(&mut self, message: &Message, edits: &[Edit], now: Time) {
        self.at(now, |model| model.release(message, edits));
    }

    /// Makes the card fail in a way that no message stands for.
    pub fn disturb(&mut self, disturbance: Disturbance, now: Time) {
        self.model.hca.now = now;
        match disturbance {
            Disturbance::FailQp { qpn, in_send } => self.model.fail_qp(qpn, in_send),
            Disturbance::Raise(event) => self.model.raise(event),
            Disturbance::Halt(error) => self.at(now, |model| model.halt(error)),
            Disturbance::SeemGone if self.model.hca.outbox.aftermath != Aftermath::None => {}
            Disturbance::SeemGone => self.model.hca.outbox.aftermath = Aftermath::Vanished,
        }
    }
}

fn config_offset(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}
