//! What each dword of the BAR is. Wider accesses are split, in ascending order.

use ib_protocol::diagnosis::Object;
use ib_protocol::layout::Layout;
use ib_protocol::{Qpn, diagnosis};
use rustc_hash::FxHashMap;

use super::Mlx5;
use super::abi::command::{LOG_SLOT_BYTES, LOG_SLOTS};
use super::abi::register::{
    CqArm, EqDoorbell, INTERFACE_REVISION, InitSegment, InterfaceState, QueueRegister, bar, uar,
};
use super::gateway::Gateway;
use super::health::Health;
use super::memory::DeviceMemory;
use crate::connectx::{LOG_PAGE, PAGE};
use crate::pci::whole_dwords;
use crate::{BusAddr, Region};

type Dword = [u8; 4];

/// The state behind the BAR that belongs to no queue.
#[derive(Default)]
pub(crate) struct Registers {
    queue_high: u32,
    /// Where the command queue is.
    pub(super) queue: Option<BusAddr>,
    /// A bit for each slot whose command has been intercepted.
    pub(super) waiting: u32,
    /// The card acts on it once the write that asks for it is over.
    pub wants_reset: bool,
    pub(super) health: Health,
    pub(super) gateway: Gateway,
    /// The first half of each UAR's CQ doorbell, waiting for the second.
    arm_latches: FxHashMap<u32, CqArm>,
}

/// The index of the dword at `offset`, if it is in the page at `start`.
fn dword_in(start: u64, offset: u64) -> Option<usize> {
    offset.checked_sub(start).filter(|&at| at < PAGE).map(|at| (at / 4) as usize)
}

impl Mlx5 {
    pub fn read_bar(&mut self, _: Region, offset: u64, into: &mut [u8]) {
        if DeviceMemory::window(&self.hca.profile).contains(&offset) {
            into.fill(0);
            let outcome = self.hca.memory.device.read(offset, into);
            return outcome.unwrap_or_else(|diagnosis| self.hca.outbox.report(diagnosis));
        }
        let mut dword = Dword::default();
        for (at, byte) in (offset..).zip(into) {
            if at == offset || at % 4 == 0 {
                dword = self.read_dword(at & !3);
            }
            *byte = dword[(at % 4) as usize];
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "the clock is read in halves")]
    pub(super) fn read_dword(&mut self, offset: u64) -> Dword {
        if let Some(index) = dword_in(bar::MSIX_TABLE, offset) {
            return self.hca.interrupts.read_table(index).to_le_bytes();
        } else if let Some(index) = dword_in(bar::MSIX_PENDING, offset) {
            return self.hca.interrupts.read_pending(index).to_le_bytes();
        }
        match offset {
            bar::CLOCK => ((self.hca.clock() >> 32) as u32).to_be_bytes(),
            bar::CLOCK_LOW => (self.hca.clock() as u32).to_be_bytes(),
            bar::HEALTH_COUNTER => self.read_health_counter().to_be_bytes(),
            _ if offset >= InitSegment::SIZE as u64 => Dword::default(),
            _ => self.init_segment().0.as_chunks().0[offset as usize / 4],
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "the register has the low half")]
    fn init_segment(&self) -> InitSegment {
        let [major, minor, patch] = self.hca.profile.identity.firmware;
        let queue = QueueRegister::default()
            .with_page(self.registers.queue.unwrap_or_default().0 as u32 >> LOG_PAGE)
            .with_state(self.registers.health.interface_state())
            .with_log_slots(LOG_SLOTS)
            .with_log_stride(LOG_SLOT_BYTES);
        InitSegment::default()
            .with_major(major)
            .with_minor(minor)
            .with_patch(patch)
            .with_interface_revision(INTERFACE_REVISION)
            .with_queue_high(self.registers.queue_high)
            .with_queue(queue)
            .with_offers_reset(!self.hca.profile.is_vf)
            .with_health(self.health_buffer())
    }

    #[inline(never)]
    pub fn write_bar(&mut self, region: Region, offset: u64, bytes: &[u8]) {
        if DeviceMemory::window(&self.hca.profile).contains(&offset) {
            let outcome = self.hca.memory.device.write(offset, bytes);
            return outcome.unwrap_or_else(|diagnosis| self.hca.outbox.report(diagnosis));
        }
        let dwords = whole_dwords((region, offset), bytes, &mut self.hca.outbox);
        for (at, &dword) in (offset..).step_by(4).zip(dwords) {
            let page = u32::try_from(at / PAGE).unwrap_or(u32::MAX);
            if page < uar::FIRST {
                self.write_register(at, dword);
            } else if !self.registers.health.is_halted() {
                self.write_uar(page, at % PAGE, dword);
            }
        }
    }

    #[inline(never)]
    fn write_register(&mut self, offset: u64, dword: Dword) {
        let (hca, value) = (&mut self.hca, u32::from_be_bytes(dword));
        match offset {
            bar::QUEUE_HIGH => self.registers.queue_high = value,
            bar::QUEUE_LOW => self.place_queue(QueueRegister(dword)),
            bar::COMMAND_DOORBELL => self.ring_commands(value),
            bar::CLEAR_INTERRUPT if value & 1 != 0 => hca.interrupts.clear_intx(&mut hca.outbox),
            _ => {
                if let Some(index) = dword_in(bar::MSIX_TABLE, offset) {
                    hca.interrupts.write_table(index, u32::from_le_bytes(dword), &mut hca.outbox);
                }
            }
        }
    }

    fn place_queue(&mut self, register: QueueRegister) {
        let registers = &mut self.registers;
        match register.state() {
            InterfaceState::RUNNING => {
                let low = u64::from(register.page()) << LOG_PAGE;
                registers.queue = Some(BusAddr(u64::from(registers.queue_high) << 32 | low));
                (registers.waiting, registers.health.is_disabled) = (0, false);
            }
            InterfaceState::RESET if !self.hca.profile.is_vf => registers.wants_reset = true,
            state => self.hca.outbox.report(diagnosis!(
                BAD_REGISTER_ACCESS,
                "this function's driver cannot put its interface in state {state}"
            )),
        }
    }

    fn write_uar(&mut self, page: u32, at: u64, dword: Dword) {
        let value = u32::from_be_bytes(dword);
        match at {
            // The ring holds the same WQE, so the dword that names the QP is doorbell enough.
            uar::SEND.. if at % uar::SEND_BUFFER == uar::SEND_QPN => {
                self.qps.handle_doorbell(&mut self.hca, page, Qpn(value >> 8));
            }
            uar::CQ_ARM => _ = self.registers.arm_latches.insert(page, CqArm(dword)),
            uar::CQ_NUMBER => {
                let cqn = value & 0xff_ffff;
                if let Some(arm) = self.registers.arm_latches.remove(&page)
                    && let Err(diagnosis) = self.hca.arm_cq(
                        (page, cqn),
                        (arm.sequence(), arm.solicited_only()),
                        arm.consumer(),
                    )
                {
                    self.hca.outbox.report_on(Object::Cq(cqn), diagnosis);
                }
            }
            uar::EQ_ARM | uar::EQ_UPDATE => {
                self.ring_eq(page, EqDoorbell(dword), at == uar::EQ_ARM)
            }
            _ => {}
        }
    }

    fn ring_eq(&mut self, page: u32, doorbell: EqDoorbell, rearm: bool) {
        let eqn = doorbell.eqn();
        match self.eq_uar(eqn).filter(|&owner| owner != page) {
            None => self.hca.ring_eq_doorbell(eqn, doorbell.consumer(), rearm),
            Some(owner) => self.hca.outbox.report_on(
                Object::Eq(eqn),
                diagnosis!(
                    WRONG_UAR,
                    "the EQ belongs to UAR {owner}, so its doorbell on UAR {page} does nothing"
                ),
            ),
        }
    }

    fn eq_uar(&self, eqn: u32) -> Option<u32> {
        let context = self.hca.eqs.by_number.get(eqn)?.context();
        Some(super::abi::context::RingSettings(context.0).uar())
    }
}
