//! The commands on SRQs. Plain ones are RMPs, and those that match tags are XRQs.

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure, fail};

use super::objects::Kind;
use super::umems::QueuePlace;
use super::{Executor, Outcome, created, done, found, reply};
use crate::hca::{ReceiveQueue, Srq, check_ring_size};
use crate::mlx5::Mlx5;
use crate::mlx5::abi::command::{CONTEXT, Opcode, RMP_CONTEXT, Status};
use crate::mlx5::abi::context::{RmpContext, XrcSrqContext};
use crate::mlx5::abi::tags::{LOG_TAGS, RMP_QUEUE, TAG_MATCHING, XRQ_PAGES, XRQ_QUEUE, XrqContext};
use crate::mlx5::tag_list::TagList;
use crate::profile::log2;
use crate::refusal::{Refusal, require};

/// The logarithm of a unit.
const LOG_UNIT: u8 = 4;
const RMP_READY: u8 = 1;
const RMP_FAILED: u8 = 3;
/// Where MODIFY_RMP says that it changes the limit, and nothing else.
const RMP_CHANGES: (usize, [u8; 8]) = (0x10, 1_u64.to_be_bytes());
/// Where an RMP's context would start, for its queue to lie where an XRQ's does.
pub(super) const XRQ_AS_RMP: usize = CONTEXT + XRQ_QUEUE - RMP_QUEUE;

/// All share one range of numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Rmp,
    Xrc,
    Xrq,
}

impl Executor<'_> {
    fn sort(&self) -> Sort {
        use Opcode as Op;
        match self.opcode() {
            Op::CREATE_RMP | Op::QUERY_RMP | Op::MODIFY_RMP | Op::DESTROY_RMP => Sort::Rmp,
            Op::CREATE_XRC_SRQ | Op::QUERY_XRC_SRQ | Op::ARM_XRC_SRQ | Op::DESTROY_XRC_SRQ => {
                Sort::Xrc
            }
            _ => Sort::Xrq,
        }
    }

    fn srq(&mut self) -> Result<&mut Srq<Mlx5>, Refusal> {
        let (number, sort) = (self.header().number(), self.sort());
        let has_tags = self.hca.setup.tag_lists.contains(number);
        let is_of_sort = (has_tags, sort == Sort::Xrc);
        found(
            self.hca
                .srqs
                .get_mut(number)
                .filter(|srq| (sort == Sort::Xrq, srq.xrc.is_some()) == is_of_sort),
        )
    }

    fn given_tag_list(&self) -> Result<XrqContext, Refusal> {
        require(self.hca.profile.features.tag_matching, "tag matching")?;
        let list: XrqContext = self.read(CONTEXT)?;
        ensure!(list.topology() == TAG_MATCHING, UNSUPPORTED, "an XRQ must match tags");
        ensure!(
            list.log_tags() <= LOG_TAGS,
            LIMIT_EXCEEDED,
            "a tag list may have 2^{LOG_TAGS} entries"
        );
        Ok(list)
    }

    pub(super) fn create_srq(&mut self) -> Outcome {
        let sort = self.sort();
        let list = (sort == Sort::Xrq).then(|| self.given_tag_list()).transpose()?;
        let (context, user) = match list {
            Some(list) => {
                let context = from_rmp(&self.read::<RmpContext>(XRQ_AS_RMP)?.with_is_basic(false))?;
                (
                    context.with_cq(list.cq()).with_user_index(list.user_index()),
                    self.user_queue(XRQ_AS_RMP),
                )
            }
            None if sort == Sort::Xrc => (self.read(CONTEXT)?, None),
            None => (from_rmp(&self.read(RMP_CONTEXT)?)?, self.user_queue(RMP_CONTEXT)),
        };
        let mut place =
            QueuePlace::new(context.log_page(), context.page_offset(), context.doorbell_record());
        place.pages = list.map_or(place.pages, |_| XRQ_PAGES);
        let (placement, record) = self.place(place, user, false)?;
        let (cq, limits) = ((sort != Sort::Rmp).then(|| context.cq()), &self.hca.profile.limits);
        let xrc = (sort == Sort::Xrc).then(|| (context.xrcd(), context.cq()));
        self.check(Kind::Pd, context.pd())?;
        xrc.map(|(domain, _)| self.check(Kind::XrcDomain, domain)).transpose()?;
        cq.map(|cq| self.check(Kind::Cq, cq)).transpose()?;
        // Linux makes two as placeholders, with room for one WQE.
        require(self.hca.profile.features.srq || context.log_size() <= 1, "SRQs")?;
        ensure!(!context.signs_wqes(), UNSUPPORTED, "the card's WQEs have no signatures");
        check_ring_size(context.log_size(), limits.srq_wqes)?;
        if context.log_stride() > log2(limits.receive_entries) {
            bail!(LIMIT_EXCEEDED, "an SRQ's WQE may have {} entries", limits.receive_entries - 1);
        }
        let ring = self
            .hca
            .memory
            .ring(placement, (context.log_size(), context.log_stride() + LOG_UNIT))?;
        let (number, queue) = (self.free_number(Kind::Srq)?, ReceiveQueue::new(ring, record));
        let mut srq = Srq::new(context, (context.pd(), xrc), context.limit(), queue);
        srq.is_cyclic = context.is_cyclic();
        self.hca.srqs.insert(number, srq);
        list.into_iter()
            .for_each(|list| self.hca.setup.tag_lists.insert(number, TagList::new(list)));
        cq.into_iter().for_each(|cq| self.hca.count_uses([cq; 2], None, 1));
        created(number)
    }

    pub(super) fn query_srq(&mut self) -> Outcome {
        let &mut Srq { context, limit, broken, xrc, .. } = self.srq()?;
        if xrc.is_some() {
            return reply(CONTEXT, &context.with_limit(limit).with_state(broken.into()).0);
        }
        let rmp = RmpContext::default()
            .with_state(if broken { RMP_FAILED } else { RMP_READY })
            .with_kind(context.is_cyclic().into())
            .with_limit(limit)
            .with_pd(context.pd())
            .with_doorbell_record(context.doorbell_record())
            .with_page_offset(context.page_offset())
            .with_log_page(context.log_page())
            .with_log_size(context.log_size())
            .with_log_wqe_bytes(context.log_stride() + LOG_UNIT);
        match self.hca.setup.tag_lists.get(self.header().number()) {
            Some(list) => reply(
                CONTEXT,
                &[&list.context.with_has_failed(broken).0[..], &rmp.0[RMP_QUEUE..]].concat(),
            ),
            None => reply(RMP_CONTEXT, &rmp.0),
        }
    }

    pub(super) fn arm_srq(&mut self) -> Outcome {
        let limit = if self.sort() == Sort::Rmp {
            let (at, only_the_limit) = RMP_CHANGES;
            ensure!(
                self.bytes(at, 8)? == only_the_limit,
                UNSUPPORTED,
                "only an RMP's limit can be changed"
            );
            self.read::<RmpContext>(RMP_CONTEXT)?.limit().into()
        } else {
            self.header().argument() & 0xffff
        };
        self.srq()?.arm(limit.into())?;
        done()
    }

    pub(super) fn destroy_srq(&mut self) -> Outcome {
        let &mut Srq { users, context, .. } = self.srq()?;
        if users > 0 {
            fail!(
                Status::BAD_RESOURCE_STATE,
                STILL_IN_USE,
                "{users} live QPs still receive from it"
            );
        }
        self.hca.srqs.remove(self.header().number());
        self.hca.setup.tag_lists.remove(self.header().number());
        if self.sort() != Sort::Rmp {
            self.hca.count_uses([context.cq(); 2], None, -1);
        }
        done()
    }
}

fn from_rmp(rmp: &RmpContext) -> Result<XrcSrqContext> {
    let Some(log_stride @ ..8) = rmp.log_wqe_bytes().checked_sub(LOG_UNIT) else {
        bail!(BAD_PARAMETER, "a WQE cannot have 2^{} bytes", rmp.log_wqe_bytes());
    };
    ensure!(
        rmp.kind() <= 1 && !rmp.is_basic(),
        UNSUPPORTED,
        "the card's SRQs are linked or cyclic, and each WQE has a link and takes one message"
    );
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
