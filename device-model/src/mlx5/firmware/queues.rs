//! The commands on EQs and CQs.

use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure, fail};

use super::caps::LOG_EQES;
use super::objects::Kind;
use super::umems::{QueuePlace, UserRings};
use super::{Executor, Outcome, created, done, found, reply};
use crate::connectx::Event;
use crate::hca::{Cq, Eq, check_ring_size};
use crate::mlx5::abi::command::{CONTEXT, Status, cq_field, opmod};
use crate::mlx5::abi::context::{CqContext, EqContext, EventMask, RingSettings};
use crate::mlx5::abi::devx::{CQ_MEMORY, CQ_RECORD};
use crate::mlx5::abi::entry::LOG_ENTRY_BYTES;
use crate::mlx5::memory::Ring;
use crate::refusal::{Refusal, require};

impl Executor<'_> {
    /// The ring of the CQ or EQ that the input describes, and a CQ's doorbell record. An EQ's
    /// context has its sizes where a CQ's has.
    fn entry_ring(&self, most: u32, user: Option<UserRings>) -> Result<(Ring, u64), Refusal> {
        let settings: RingSettings = self.read(CONTEXT)?;
        let (context, offset) = (CqContext(settings.0), settings.page_offset());
        let place = QueuePlace::new(context.log_page(), offset, context.doorbell_record());
        let ((placement, record), log_size) = (self.place(place, user, true)?, context.log_size());
        check_ring_size(log_size, most)?;
        if settings.entry_size() > 1 || settings.compressed() || settings.period_from_entry() != 0 {
            bail!(
                UNSUPPORTED,
                "the card's entries have 64 or 128 bytes, are not compressed, and start no period"
            );
        }
        let shape = (log_size, LOG_ENTRY_BYTES + settings.entry_size());
        Ok((self.hca.memory.ring(placement, shape)?, record))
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
        let (ring, _) = self.entry_ring(1 << LOG_EQES, None)?;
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
        let (context, user): (CqContext, _) =
            (self.read(CONTEXT)?, self.user_rings(CQ_MEMORY, CONTEXT + CQ_RECORD));
        let (ring, record) = self.entry_ring(self.hca.profile.limits.cqes, user)?;
        self.check(Kind::Uar, context.uar())?;
        self.check(Kind::Eq, context.eq())?;
        require(
            context.period_micros() == 0 || self.hca.profile.features.cq_moderation,
            "CQ moderation",
        )?;
        let number = self.free_number(Kind::Cq)?;
        let context = context.with_collapsed(RingSettings(context.0).collapsed());
        self.hca.cqs.insert(number, Cq::new(context.with_doorbell_record(record), ring));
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
                self.refuse_umem(CQ_MEMORY, "the new ring of a CQ")?;
                let (ring, _) = self.entry_ring(self.hca.profile.limits.cqes, None)?;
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
}
