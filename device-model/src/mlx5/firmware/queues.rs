//! The commands on EQs, CQs and SRQs.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure, fail};

use super::caps::LOG_EQES;
use super::objects::Kind;
use super::{Executor, Outcome, created, done, found, reply};
use crate::connectx::Event;
use crate::hca::{Cq, Eq, ReceiveQueue, Srq, check_ring_size};
use crate::mlx5::Mlx5;
use crate::mlx5::abi::command::{CONTEXT, Opcode, RMP_CONTEXT, Status, cq_field, opmod};
use crate::mlx5::abi::context::{
    CqContext, EqContext, EventMask, RingSettings, RmpContext, XrcSrqContext,
};
use crate::mlx5::abi::entry::LOG_ENTRY_BYTES;
use crate::mlx5::memory::{Placement, Ring};
use crate::profile::log2;
use crate::refusal::{Refusal, require};

/// The logarithm of a unit.
const LOG_UNIT: u8 = 4;
const RMP_READY: u8 = 1;
const RMP_FAILED: u8 = 3;
/// Where MODIFY_RMP says that it changes the limit, and nothing else.
const RMP_CHANGES: (usize, [u8; 8]) = (0x10, 1_u64.to_be_bytes());

impl Executor<'_> {
    /// The ring of the CQ or EQ that the input describes.
    fn entry_ring(&self, log_page: u8, log_size: u8, most: u32) -> Result<Ring, Refusal> {
        let settings: RingSettings = self.read(CONTEXT)?;
        check_ring_size(log_size, most)?;
        if settings.entry_size() > 1 || settings.compressed() || settings.period_from_entry() != 0 {
            bail!(
                UNSUPPORTED,
                "the card's entries have 64 or 128 bytes, are not compressed, and start no period"
            );
        }
        let placement = Placement { log_page, page_offset: settings.page_offset() };
        Ok(self.hca.memory.ring(
            self.page_list(),
            placement,
            (log_size, LOG_ENTRY_BYTES + settings.entry_size()),
        )?)
    }

    pub(super) fn create_eq(&mut self) -> Outcome {
        let (context, mask): (EqContext, EventMask) =
            (self.read(CONTEXT)?, self.read(CONTEXT + EqContext::SIZE)?);
        self.check(Kind::Uar, RingSettings(context.0).uar())?;
        let vector = context.vector();
        ensure!(
            vector < self.hca.profile.limits.msix_vectors,
            BAD_PARAMETER,
            "the card has no MSI-X vector {vector}"
        );
        let ring = self.entry_ring(context.log_page(), context.log_size(), 1 << LOG_EQES)?;
        let number = self.free_number(Kind::Eq)?;
        self.hca.eqs.by_number.insert(number, Eq::new(context, ring));
        let events = (1..64).filter(|bit| mask.events() >> bit & 1 != 0);
        self.hca.eqs.routes.extend(events.map(|event| (Event(event), number)));
        created(number)
    }

    pub(super) fn destroy_eq(&mut self, number: u32) -> Outcome {
        found(self.hca.eqs.by_number.remove(number))?;
        self.hca.eqs.routes.retain(|_, &mut eqn| eqn != number);
        done()
    }

    pub(super) fn create_cq(&mut self) -> Outcome {
        let context: CqContext = self.read(CONTEXT)?;
        self.check(Kind::Uar, context.uar())?;
        self.check(Kind::Eq, context.eq())?;
        require(
            context.period_micros() == 0 || self.hca.profile.features.cq_moderation,
            "CQ moderation",
        )?;
        let ring =
            self.entry_ring(context.log_page(), context.log_size(), self.hca.profile.limits.cqes)?;
        let number = self.free_number(Kind::Cq)?;
        let context = context.with_collapsed(RingSettings(context.0).collapsed());
        self.hca.cqs.insert(number, Cq::new(context, ring));
        created(number)
    }

    pub(super) fn query_cq(&mut self, number: u32) -> Outcome {
        reply(CONTEXT, &found(self.hca.cqs.get(number))?.current_context().with_collapsed(false).0)
    }

    pub(super) fn modify_cq(&mut self, number: u32) -> Outcome {
        let (new, fields): (CqContext, _) = (self.read(CONTEXT)?, self.header().argument());
        let features = &self.hca.profile.features;
        match self.header().opmod() {
            opmod::RESIZE_CQ => {
                require(features.cq_resize, "CQ resizing")?;
                ensure!(
                    fields == cq_field::GEOMETRY,
                    BAD_PARAMETER,
                    "a resize gives the size, the offset and the page size"
                );
                let ring =
                    self.entry_ring(new.log_page(), new.log_size(), self.hca.profile.limits.cqes)?;
                found(self.hca.cqs.get_mut(number))?.resize(
                    &new,
                    ring,
                    true,
                    &mut self.hca.memory,
                )?;
            }
            opmod::MODIFY_CQ => {
                let has = |field| fields & field != 0;
                require(
                    !has(cq_field::PERIOD | cq_field::COUNT) || features.cq_moderation,
                    "CQ moderation",
                )?;
                ensure!(
                    fields < 2 * cq_field::PERIOD_MODE,
                    UNSUPPORTED,
                    "a CQ has no fields {fields:#x} to change"
                );
                has(cq_field::EQ).then(|| self.check(Kind::Eq, new.eq())).transpose()?;
                let context = &mut found(self.hca.cqs.get_mut(number))?.context;
                let from = |field| if has(field) { new } else { *context };
                *context = context
                    .with_period_micros(from(cq_field::PERIOD).period_micros())
                    .with_max_count(from(cq_field::COUNT).max_count())
                    .with_ignore_overrun(from(cq_field::IGNORE_OVERRUN).ignore_overrun())
                    .with_eq(from(cq_field::EQ).eq());
            }
            _ => return Err(self.unknown_opmod()),
        }
        done()
    }

    pub(super) fn destroy_cq(&mut self, number: u32) -> Outcome {
        let cq = found(self.hca.cqs.get_mut(number))?;
        if cq.users > 0 {
            fail!(
                Status::BAD_RESOURCE_STATE,
                STILL_IN_USE,
                "{} queues of live QPs or XRC SRQs still complete on it",
                cq.users
            );
        }
        self.hca.timers.set(number, &mut cq.moderation_end, None);
        self.hca.cqs.remove(number);
        done()
    }

    fn is_for_xrc(&self) -> bool {
        use Opcode as Op;
        matches!(
            self.opcode(),
            Op::CREATE_XRC_SRQ | Op::QUERY_XRC_SRQ | Op::ARM_XRC_SRQ | Op::DESTROY_XRC_SRQ
        )
    }

    /// Both kinds share one range of numbers.
    fn srq(&mut self) -> Result<&mut Srq<Mlx5>, Refusal> {
        let (number, is_for_xrc) = (self.header().number(), self.is_for_xrc());
        found(self.hca.srqs.get_mut(number).filter(|srq| srq.xrc.is_some() == is_for_xrc))
    }

    pub(super) fn create_srq(&mut self) -> Outcome {
        let context = if self.is_for_xrc() {
            self.read(CONTEXT)?
        } else {
            from_rmp(&self.read(RMP_CONTEXT)?)?
        };
        let (limits, xrc) =
            (&self.hca.profile.limits, self.is_for_xrc().then(|| (context.xrcd(), context.cq())));
        self.check(Kind::Pd, context.pd())?;
        if let Some((domain, cq)) = xrc {
            self.check(Kind::XrcDomain, domain).and(self.check(Kind::Cq, cq))?;
        }
        // Linux makes one of each kind as placeholders, with room for one WQE.
        require(self.hca.profile.features.srq || context.log_size() <= 1, "SRQs")?;
        ensure!(
            !context.signs_wqes() && !context.is_cyclic(),
            UNSUPPORTED,
            "the card's SRQs are linked lists, with no signatures"
        );
        check_ring_size(context.log_size(), limits.srq_wqes)?;
        if context.log_stride() > log2(limits.receive_entries) {
            bail!(LIMIT_EXCEEDED, "an SRQ's WQE may have {} entries", limits.receive_entries - 1);
        }
        let placement =
            Placement { log_page: context.log_page(), page_offset: context.page_offset() };
        let ring = self.hca.memory.ring(
            self.page_list(),
            placement,
            (context.log_size(), context.log_stride() + LOG_UNIT),
        )?;
        let (number, queue) =
            (self.free_number(Kind::Srq)?, ReceiveQueue::new(ring, context.doorbell_record()));
        self.hca
            .srqs
            .insert(number, Srq::new(context, (context.pd(), xrc), context.limit(), queue));
        xrc.into_iter().for_each(|(_, cq)| self.hca.count_uses([cq; 2], None, 1));
        created(number)
    }

    pub(super) fn query_srq(&mut self) -> Outcome {
        let &mut Srq { context, limit, broken, xrc, .. } = self.srq()?;
        if xrc.is_some() {
            return reply(CONTEXT, &context.with_limit(limit).with_state(broken.into()).0);
        }
        let rmp = RmpContext::default()
            .with_state(if broken { RMP_FAILED } else { RMP_READY })
            .with_limit(limit)
            .with_pd(context.pd())
            .with_doorbell_record(context.doorbell_record())
            .with_page_offset(context.page_offset())
            .with_log_page(context.log_page())
            .with_log_size(context.log_size())
            .with_log_wqe_bytes(context.log_stride() + LOG_UNIT);
        reply(RMP_CONTEXT, &rmp.0)
    }

    pub(super) fn arm_srq(&mut self) -> Outcome {
        let limit = if self.is_for_xrc() {
            self.header().argument() & 0xffff
        } else {
            let (at, only_the_limit) = RMP_CHANGES;
            ensure!(
                self.bytes(at, 8)? == only_the_limit,
                UNSUPPORTED,
                "only an RMP's limit can be changed"
            );
            self.read::<RmpContext>(RMP_CONTEXT)?.limit().into()
        };
        self.srq()?.arm(limit.into())?;
        done()
    }

    pub(super) fn destroy_srq(&mut self) -> Outcome {
        let &mut Srq { users, xrc, .. } = self.srq()?;
        if users > 0 {
            fail!(
                Status::BAD_RESOURCE_STATE,
                STILL_IN_USE,
                "{users} live QPs still receive from it"
            );
        }
        self.hca.srqs.remove(self.header().number());
        xrc.into_iter().for_each(|(_, cq)| self.hca.count_uses([cq; 2], None, -1));
        done()
    }
}

fn from_rmp(rmp: &RmpContext) -> Result<XrcSrqContext> {
    let Some(log_stride @ ..8) = rmp.log_wqe_bytes().checked_sub(LOG_UNIT) else {
        bail!(BAD_PARAMETER, "a WQE cannot have 2^{} bytes", rmp.log_wqe_bytes());
    };
    check_ring_size(rmp.log_size(), 1 << 15)?;
    Ok(XrcSrqContext::default()
        .with_signs_wqes(rmp.signs_wqes())
        .with_is_cyclic(rmp.kind() != 0)
        .with_limit(rmp.limit())
        .with_pd(rmp.pd())
        .with_doorbell_record(rmp.doorbell_record())
        .with_page_offset(rmp.page_offset())
        .with_log_page(rmp.log_page())
        .with_log_size(rmp.log_size())
        .with_log_stride(log_stride))
}
