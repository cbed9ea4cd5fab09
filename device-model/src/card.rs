//! The card as its surroundings see it.

use ib_protocol::agent::{Agent, Port};
use ib_protocol::packet::View;
use ib_protocol::{Guid, Packet, Time};
use transport::{Burst, Pacing};

use crate::aftermath::Aftermath;
use crate::dma::BusState;
use crate::inspect::Inspector;
use crate::intercept::{Activity, Disturbance, Edit, Intercepts, Message};
use crate::mlx4::{self, Mlx4};
use crate::mlx5::{self, Mlx5};
use crate::model::{Model, either};
use crate::pci::{Bars, ConfigSpace};
use crate::{Dma, Family, Guids, Output, Profile, Region};

/// `at!(self, now, model => work)` runs `work` at that time, and then acts on what the ports'
/// agent has to say.
macro_rules! at {
    ($card:expr, $now:expr, $model:ident => $work:expr) => {
        either!(&mut $card.model, $model => {
            $model.hca.now = $now;
            let result = $work;
            if $model.hca.agent.has_event() {
                $model.follow_agent();
            }
            result
        })
    };
}

/// One ConnectX card.
///
/// No call fails, whatever the guest or the wire supplies: a mistake gets the hardware's answer
/// and a [diagnosis](Output::Diagnosis). After each call, drain [`poll_output`](Self::poll_output),
/// and call [`poll_transmit`](Self::poll_transmit) while the card [has work](Self::has_work).
pub struct Card {
    config: ConfigSpace,
    bars: Bars,
    model: Model,
}

impl Card {
    /// A card just powered on, with no memory to reach. `seed` fixes whatever it leaves to chance.
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        let bars = if profile.family() == Family::Mlx4 { mlx4::BARS } else { mlx5::bars(&profile) };
        let config = ConfigSpace::new(&profile, &bars, guids.node);
        let model = match profile.family() {
            Family::Mlx4 => Model::Mlx4(Mlx4::new(profile, guids, seed)),
            Family::Mlx5 => Model::Mlx5(Mlx5::new(profile, guids, seed)),
        };
        Self { config, bars, model }
    }

    /// The size of a region in bytes; zero for one that the card lacks.
    pub fn region_size(&self, region: Region) -> u64 {
        match region {
            Region::Config => ConfigSpace::SIZE,
            Region::Bar0 => self.bars.bar0,
            Region::Bar2 => self.bars.bar2,
        }
    }

    /// The card's model.
    pub fn profile(&self) -> &Profile {
        either!(&self.model, model => &model.hca.profile)
    }

    #[inline]
    fn agent(&self) -> &Agent {
        either!(&self.model, model => &model.hca.agent)
    }

    /// The node GUID.
    pub fn guid(&self) -> Guid {
        self.agent().node_guid()
    }

    /// A port's state, addresses and counters. Ports count from 1.
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.agent().has_port(number).then(|| self.agent().port(number))
    }

    /// What silicon hides: queues, keys and groups.
    pub fn inspect(&self) -> Inspector<'_> {
        Inspector(&self.model)
    }

    /// Gives the card its host's memory.
    pub fn set_memory(&mut self, memory: Box<dyn Dma>) {
        either!(&mut self.model, model => model.hca.memory.bus.dma = memory);
    }

    /// The host's memory.
    pub fn memory(&mut self) -> &mut dyn Dma {
        either!(&mut self.model, model => model.hca.memory.bus.dma.as_mut())
    }

    /// How many MSI-X vectors the card has.
    pub fn msix_vectors(&self) -> u16 {
        self.profile().limits.msix_vectors
    }

    /// The address and data in a vector's entry of the MSI-X table.
    pub fn msix_message(&self, vector: u16) -> Option<(u64, u32)> {
        either!(&self.model, model => model.hca.interrupts.message(vector))
    }

    /// For a front end that keeps the MSI-X table itself: vectors then fire whatever their masks.
    pub fn delegate_msix_masking(&mut self) {
        either!(&mut self.model, model => model.hca.interrupts.masking_delegated = true);
    }

    /// For a front end that makes a message of each access to a BAR: the card then has BlueFlame and
    /// device memory only if its profile's file asks for them.
    pub fn prefer_doorbells(&mut self) {
        let profile = either!(&mut self.model, model => &mut model.hca.profile);
        profile.features.blueflame &= profile.names_blueflame;
        profile.features.device_memory &= profile.names_device_memory;
    }

    /// From now on, reports each send buffer that changes between its post and its completion.
    /// Sends then wait a little before they start.
    pub fn check_send_buffers(&mut self) {
        either!(&mut self.model, model => model.hca.checks_send_buffers = true);
    }

    /// Whether it [does](Self::check_send_buffers). It must then see each doorbell before its host
    /// goes on.
    pub fn checks_send_buffers(&self) -> bool {
        either!(&self.model, model => model.hca.checks_send_buffers)
    }

    fn decodes(&self, region: Region, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.region_size(region))
            && (region == Region::Config || self.config.memory_enabled())
    }

    /// Reads registers. What the card does not decode reads as all ones.
    pub fn read(&mut self, region: Region, offset: u64, into: &mut [u8], now: Time) {
        let decodes = self.decodes(region, offset, into.len());
        either!(&mut self.model, model => {
            model.hca.now = now;
            if !decodes {
                into.fill(0xff);
            } else if region != Region::Config {
                model.read_bar(region, offset, into);
            } else {
                let asserted = model.hca.interrupts.intx_asserted();
                for (at, byte) in (config_offset(offset)..).zip(&mut *into) {
                    *byte = self.config.read_byte(at, asserted);
                }
                model.read_gateway(&self.config, offset, into);
            }
        });
    }

    /// Writes registers. A firmware command completes within the write that starts it.
    #[inline]
    pub fn write(&mut self, region: Region, offset: u64, bytes: &[u8], now: Time) {
        if !self.decodes(region, offset, bytes.len()) {
            return tracing::debug!(?region, offset, "a write that the card does not decode");
        }
        let wants_reset = either!(&mut self.model, model => {
            model.hca.now = now;
            match region {
                Region::Config => model.write_gateway(&self.config, offset, bytes),
                _ => model.write_bar(region, offset, bytes),
            }
            std::mem::take(&mut model.registers.wants_reset)
        });
        if region == Region::Config {
            self.write_config(offset, bytes);
        }
        if wants_reset {
            self.ask_for_reset(now);
        }
    }

    #[cold]
    fn ask_for_reset(&mut self, now: Time) {
        either!(&mut self.model, model => if model.hca.intercepts.resets {
            return model.hca.outbox.tell(Activity::WantsReset);
        });
        match &self.model {
            Model::Mlx4(model) if !model.is_halted() => self.reset_now(Aftermath::OwnReset),
            // Other threads of a driver may not yet know that the firmware has died.
            _ => self.reset_as_asked(now),
        }
    }

    /// The reset that a driver has [asked for](Activity::WantsReset). On mlx5 it spares PCI's state.
    pub fn reset_as_asked(&mut self, now: Time) {
        match &mut self.model {
            Model::Mlx4(_) => self.reset(now),
            Model::Mlx5(model) => {
                model.hca.now = now;
                model.reset_firmware();
            }
        }
    }

    #[inline(never)]
    fn write_config(&mut self, offset: u64, bytes: &[u8]) {
        let mut reset = false;
        for (at, &byte) in (config_offset(offset)..).zip(bytes) {
            reset |= self.config.write_byte(at, byte);
        }
        if reset { self.reset_now(Aftermath::OutsideReset) } else { self.follow_config() }
    }

    fn follow_config(&mut self) {
        let state = |is_blocked| match (self.config.bus_master(), self.config.memory_enabled()) {
            (true, _) if is_blocked => BusState::Blocked,
            (true, _) => BusState::Master,
            (false, true) => BusState::RegistersOnly,
            (false, false) => BusState::Disabled,
        };
        either!(&mut self.model, model => {
            model.hca.memory.bus.state = state(model.hca.intercepts.block_dma);
            model.hca.interrupts.configure(&self.config, &mut model.hca.outbox);
        });
    }

    /// A PCI reset: all DMA stops, the links drop, and everything is as at power-on.
    pub fn reset(&mut self, now: Time) {
        either!(&mut self.model, model => model.hca.now = now);
        self.reset_now(Aftermath::OutsideReset);
    }

    #[cold]
    fn reset_now(&mut self, aftermath: Aftermath) {
        tracing::debug!(guid = %self.guid(), "reset");
        self.config = ConfigSpace::new(self.profile(), &self.bars, self.guid());
        either!(&mut self.model, model => {
            // A card that nobody has used leaves nothing behind.
            if model.is_used() || model.hca.outbox.aftermath != Aftermath::None {
                model.hca.outbox.aftermath = aftermath;
            }
            model.reset();
        });
        self.follow_config();
    }

    /// Changes the ports' agent, as when a cable has trained.
    pub fn change_agent(&mut self, change: impl FnOnce(&mut Agent), now: Time) {
        at!(self, now, model => change(&mut model.hca.agent));
    }

    /// Takes a packet from a port's cable.
    #[inline]
    pub fn handle_packet(&mut self, port: u8, packet: &Packet, now: Time) {
        at!(self, now, model => if model.hca.agent.has_port(port) {
            model.qps.engine.handle_packet(&mut model.hca, port, packet);
        });
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) can make progress.
    #[inline]
    pub fn has_work(&self) -> bool {
        either!(&self.model, model => model.has_work())
    }

    /// Does one packet's worth of work, taking the QPs in turn, and returns the packet with its
    /// port. A step may have none: loopback and memory operations stay inside the card.
    pub fn poll_transmit(&mut self, now: Time) -> Option<(u8, Packet)> {
        at!(self, now, model => model.poll_transmit())
    }

    /// Offers up to `max` packets that would follow `first`, the middle packet that the card has
    /// just sent.
    pub fn offer_burst(&mut self, first: &View<'_>, max: u32, burst: &mut Burst) {
        either!(&mut self.model, model => model.qps.engine.offer_burst(&mut model.hca, first, max, burst));
    }

    /// As [`handle_packet`](Self::handle_packet), and then takes what it can of the burst, from the
    /// memory of the sender's host. Returns how many packets that is.
    pub fn handle_burst(
        &mut self,
        arrival @ (port, ..): (u8, &Packet, &View<'_>),
        (burst, source): (&Burst, &dyn Dma),
        now: Time,
    ) -> u32 {
        if !self.agent().has_port(port) {
            return 0;
        }
        at!(self, now, model => {
            model.qps.engine.handle_burst(&mut model.hca, arrival, burst, |hca, places| {
                hca.memory.bus.copy_from(source, &burst.extents, places)
            })
        })
    }

    /// Counts the first `packets` of the burst that it has offered as sent.
    pub fn commit_burst(&mut self, first: (&Packet, &View<'_>), packets: u32) {
        either!(&mut self.model, model => model.qps.engine.commit_burst(&mut model.hca, first, packets));
    }

    /// Whether [`poll_output`](Self::poll_output) has an output.
    #[inline]
    pub fn has_output(&self) -> bool {
        either!(&self.model, model => !model.hca.outbox.is_empty())
    }

    /// The next interrupt, change of link offer or diagnosis.
    pub fn poll_output(&mut self) -> Option<Output> {
        either!(&mut self.model, model => model.hca.outbox.pop())
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        either!(&self.model, model => {
            let own = Time::earliest(model.hca.timers.next(), model.hca.agent.next_deadline());
            Time::earliest(model.qps.engine.next_deadline(), own)
        })
    }

    /// Acts on timers that are due. If there are many, the next deadline has already passed.
    /// Deliver waiting packets first, or a retry may be false.
    pub fn handle_timeout(&mut self, now: Time) {
        at!(self, now, model => model.hca.handle_timeout(&mut model.qps.engine));
    }

    /// Chooses what waits for the card's owner, and what is reported to it.
    pub fn intercept(&mut self, intercepts: Intercepts) {
        let own = either!(&mut self.model, model => &mut model.hca.intercepts);
        if std::mem::replace(own, intercepts).block_dma != intercepts.block_dma {
            self.follow_config();
        }
    }

    /// Lets a message that has waited go on to the driver.
    pub fn release(&mut self, message: &Message, edits: &[Edit], now: Time) {
        at!(self, now, model => match message {
            Message::Command(command) => model.release_command(command, edits),
            &Message::Completion(held) => {
                model.hca.release_completion(&mut model.qps.engine, held, edits);
            }
            Message::Event { eqn, bytes, .. } => model.release_event(*eqn, bytes, edits),
        });
    }

    /// Makes the card fail in a way that no message stands for.
    pub fn disturb(&mut self, disturbance: Disturbance, now: Time) {
        at!(self, now, model => match disturbance {
            Disturbance::FailQp { qpn, in_send } => {
                model.hca.fail_qp(&mut model.qps.engine, qpn, in_send);
            }
            Disturbance::Raise(event) => model.hca.raise_async(event),
            Disturbance::Halt(error) => model.halt(error),
            Disturbance::SeemGone if model.hca.outbox.aftermath != Aftermath::None => {}
            Disturbance::SeemGone => model.hca.outbox.aftermath = Aftermath::Vanished,
        });
    }
}

/// On timed links.
impl Card {
    /// From now on, its packets are taken with [`poll_timed`](Self::poll_timed), and its ACKs carry
    /// end-to-end credits.
    pub fn pace(&mut self, slowdown: u32) {
        either!(&mut self.model, model => model.hca.pacing = Some(Pacing::new(slowdown)));
    }

    /// As [`poll_transmit`](Self::poll_transmit), among the QPs that may now send on one of the `open`
    /// [lanes](crate::lane_bit). The others are no longer work: see [`Self::waits_for`]. It also tells
    /// whether the payload has to be fetched from the host's memory.
    pub fn poll_timed(&mut self, open: u32, now: Time) -> Option<(u8, Packet, bool)> {
        if matches!(&self.model, Model::Mlx5(model) if model.has_mad()) {
            return self.poll_transmit(now).map(|(port, mad)| (port, mad, false));
        } else if !at!(self, now, model => model.qps.engine.choose(&mut model.hca, open)) {
            return None;
        }
        let (port, packet) = self.poll_transmit(now)?;
        let is_fetched =
            at!(self, now, model => model.qps.engine.note_sent(&mut model.hca, port, &packet));
        Some((port, packet, is_fetched))
    }

    /// The lanes on which QPs wait, and when the next of the others may go.
    pub fn waits_for(&self) -> (u32, Option<Time>) {
        either!(&self.model, model => model.qps.engine.waits_for())
    }

    /// Acts on the FECN or BECN of a packet that has come to one of its ports, and returns the CNP
    /// that answers it. Unless it is a CNP itself, it must then be [handled](Self::handle_packet) too.
    pub fn follow_congestion(&mut self, port: u8, packet: &Packet, now: Time) -> Option<Packet> {
        at!(self, now, model => model.qps.engine.follow_congestion(&mut model.hca, port, packet))
    }
}

fn config_offset(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}
