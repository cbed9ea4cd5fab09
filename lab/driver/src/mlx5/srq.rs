//! The commands on SRQs: XRC and tag matching have their own, and any other SRQ is an RMP.

use device_model::mlx5::abi::command::{CONTEXT, Opcode, RMP_CONTEXT};
use device_model::mlx5::abi::context::{NO_USER_INDEX, RmpContext, XrcSrqContext};
use device_model::mlx5::abi::tags::{
    LOG_TAGS, RMP_QUEUE, TAG_MATCHING, XRQ_PAGES, XRQ_QUEUE, XrqContext,
};

use super::memory::page_list;
use super::{OFFSET_UNIT, command};
use crate::srq::SrqState;
use crate::{Command, Error, Host, Pd, Result, Srq};

const READY: u8 = 1;
/// MODIFY_RMP's mask, for the limit alone.
const LIMIT: u64 = 1;
const LOG_UNIT: u8 = 4;

pub(crate) fn create_domain(host: &mut Host<'_>) -> Result<u32> {
    command::create(host, Opcode::ALLOC_XRCD, &[])
}

pub(crate) fn create(
    host: &mut Host<'_>,
    pd: Pd,
    srq: &SrqState,
    (log_size, log_stride): (u8, u8),
) -> Result<u32> {
    let (offset, pages) = (srq.memory.page_offset(OFFSET_UNIT), Some(srq.memory.buffer));
    if let Some((domain, cq)) = srq.xrc {
        let context = XrcSrqContext::default()
            .with_log_size(log_size)
            .with_log_stride(log_stride)
            .with_pd(pd.0)
            .with_xrcd(domain.0.into())
            .with_cq(cq.number)
            .with_user_index(NO_USER_INDEX)
            .with_page_offset(offset)
            .with_doorbell_record(srq.record);
        return command::create(
            host,
            Opcode::CREATE_XRC_SRQ,
            &command::mailbox(CONTEXT, &context.0, pages),
        );
    }
    let context = RmpContext::default()
        .with_state(READY)
        .with_log_size(log_size)
        .with_log_wqe_bytes(log_stride + LOG_UNIT)
        .with_pd(pd.0)
        .with_page_offset(offset)
        .with_doorbell_record(srq.record);
    if context.page_offset() != offset {
        return Err(Error::Invalid("an RMP starts in the first half of a page"));
    }
    if let Some(cq) = srq.tags {
        let list = XrqContext::default()
            .with_topology(TAG_MATCHING)
            .with_log_tags(LOG_TAGS)
            .with_cq(cq.number)
            .with_user_index(NO_USER_INDEX);
        let mut mailbox = [&list.0[..], &context.0[RMP_QUEUE..]].concat();
        mailbox.resize(XRQ_PAGES - CONTEXT, 0);
        mailbox.extend(page_list(srq.memory.buffer, |_| 0));
        return command::create(host, Opcode::CREATE_XRQ, &mailbox);
    }
    command::create(host, Opcode::CREATE_RMP, &command::mailbox(RMP_CONTEXT, &context.0, pages))
}

pub(crate) fn destroy(host: &mut Host<'_>, srq: Srq) -> Result<()> {
    let opcode = match host.srq_state(srq)? {
        SrqState { xrc: Some(_), .. } => Opcode::DESTROY_XRC_SRQ,
        SrqState { tags: Some(_), .. } => Opcode::DESTROY_XRQ,
        _ => Opcode::DESTROY_RMP,
    };
    host.run(opcode, srq.number)
}

pub(crate) fn arm(host: &mut Host<'_>, srq: Srq, limit: u16) -> Result<()> {
    let &mut SrqState { xrc, tags, .. } = host.srq_state(srq)?;
    if let Some(opcode) = xrc.map(|_| Opcode::ARM_XRC_SRQ).or(tags.map(|_| Opcode::ARM_XRQ)) {
        let command = Command::new(opcode, srq.number).opmod(1);
        return host.command(command.input(limit.into())).map(drop);
    }
    let context = RmpContext::default().with_state(READY).with_limit(limit);
    let mailbox = [&LIMIT.to_be_bytes()[..], &[0; 8], &context.0].concat();
    host.run_with(Opcode::MODIFY_RMP, u32::from(READY) << 28 | srq.number, &mailbox)
}

pub(crate) fn limit(host: &mut Host<'_>, srq: Srq) -> Result<u16> {
    if host.srq_state(srq)?.xrc.is_some() {
        return Ok(host
            .query::<XrcSrqContext>(Command::new(Opcode::QUERY_XRC_SRQ, srq.number))?
            .limit());
    }
    let (opcode, at) = match host.srq_state(srq)?.tags {
        Some(_) => (Opcode::QUERY_XRQ, CONTEXT + XRQ_QUEUE - RMP_QUEUE),
        None => (Opcode::QUERY_RMP, RMP_CONTEXT),
    };
    Ok(command::query_at::<RmpContext>(host, Command::new(opcode, srq.number), at)?.limit())
}
