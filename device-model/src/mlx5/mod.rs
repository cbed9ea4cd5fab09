//! ConnectX-5 and ConnectX-6: the cards of the mlx5 driver. A card here is one PCI function.

pub mod abi;
mod bar;
mod commands;
mod counters;
mod entries;
mod firmware;
mod gateway;
mod health;
mod management;
mod memory;
mod qp;
mod steering;
mod tag_list;

use std::collections::VecDeque;

use ib_protocol::agent::AgentEvent;
use ib_protocol::{Gid, Packet, Qpn};
use rustc_hash::FxHashMap;
use transport::{GroupMember, Numbered};

use self::abi::context::XrcSrqContext;
use self::abi::entry::{Cqe, Eqe};
use self::abi::ethernet::WorkQueue;
use self::abi::register::bar as offsets;
use self::bar::Registers;
use self::counters::Counters;
use self::firmware::Firmware;
use self::memory::Memory;
use self::qp::{PageFaults, Qps, Transfers};
use self::steering::Steering;
use self::tag_list::TagList;
use crate::hca::Generation;
use crate::inspect::KeyView;
use crate::pci::Bars;
use crate::{Guids, Profile};

type Hca = crate::hca::Hca<Mlx5>;

/// A function has one port.
const PORT: u8 = 1;

pub(crate) fn bars(profile: &Profile) -> Bars {
    Bars {
        bar0: if profile.is_vf { offsets::VF_SIZE } else { offsets::SIZE },
        bar2: 0,
        msix_table: offsets::MSIX_TABLE,
        msix_pending: offsets::MSIX_PENDING,
    }
}

/// What the driver has set up, as far as traffic depends on it.
#[derive(Default)]
pub(crate) struct Setup {
    is_big_endian_host: bool,
    atomics_in_host_order: bool,
    /// QP0 and QP1.
    special_qps: [Option<Qpn>; 2],
    groups: FxHashMap<Gid, Vec<GroupMember>>,
    attachments: usize,
    /// What the card's own agents have yet to send, each as QP0 or QP1.
    mads: VecDeque<(Qpn, Packet)>,
    steering: Steering,
    /// The SQs and RQs, as their commands have set them.
    work_queues: Numbered<WorkQueue>,
    /// The link modes that the driver has enabled, unless all are.
    link_modes: Option<u32>,
    is_forced: bool,
    page_faults: PageFaults,
    /// By SRQ.
    tag_lists: Numbered<TagList>,
    /// By QP.
    rendezvous: Numbered<Transfers>,
    /// The PD of each protection signature vector (PSV).
    signature_vectors: Numbered<u32>,
}

/// All that is behind the card's BAR.
pub(crate) struct Mlx5 {
    pub registers: Registers,
    firmware: Firmware,
    pub qps: Qps,
    pub hca: Hca,
}

impl Generation for Mlx5 {
    type Memory = Memory;
    type Setup = Setup;
    type Counters = Counters;
    /// An RMP's settings are kept in this form too.
    type SrqContext = XrcSrqContext;
    type Cqe = Cqe;
    type Eqe = Eqe;

    fn announce(hca: &mut Hca, event: &AgentEvent) {
        hca.announce_port_event(event);
    }

    fn count_overrun(counters: &mut Counters) {
        counters.count_overrun();
    }
}

impl Mlx5 {
    pub fn new(profile: Profile, guids: Guids, seed: u64) -> Self {
        let (registers, firmware, qps) = Default::default();
        Self { registers, firmware, qps, hca: Hca::new(profile, guids, seed) }
    }

    /// Whether a driver has given it a command queue since the last reset.
    pub fn is_used(&self) -> bool {
        self.registers.queue.is_some()
    }

    pub fn reset(&mut self) {
        (self.registers, self.firmware, self.qps) = Default::default();
        self.hca.reset();
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.qps.engine.has_work() || !self.hca.setup.mads.is_empty()
    }

    /// Whether the next packet is the firmware's own, and no QP's.
    pub fn has_mad(&self) -> bool {
        !self.hca.setup.mads.is_empty()
    }

    #[inline(never)]
    pub fn poll_transmit(&mut self) -> Option<(u8, Packet)> {
        match self.hca.setup.mads.pop_front() {
            Some((from, mad)) => self.qps.engine.send_mad(&mut self.hca, (PORT, from), mad),
            None => self.qps.engine.poll_transmit(&mut self.hca),
        }
    }

    /// Acts on whatever the port's agent has to say.
    #[cold]
    pub fn follow_agent(&mut self) {
        while let Some(event) = self.hca.agent.poll_event() {
            tracing::debug!(target: "device_model::ports", guid = %self.hca.agent.node_guid(), ?event);
            self.hca.pass_on(&event);
        }
    }

    pub fn key_views(&self) -> Vec<KeyView> {
        self.hca.memory.keys.views()
    }

    pub fn attachments(&self) -> Vec<(Gid, Qpn)> {
        let groups = self.hca.setup.groups.iter();
        groups.flat_map(|(&mgid, members)| members.iter().map(move |it| (mgid, it.qpn))).collect()
    }
}
