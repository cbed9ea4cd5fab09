//! What silicon hides, for the card's owner to look at. Looking changes nothing.

#![allow(missing_docs)]

use ib_protocol::layout::Layout;
use ib_protocol::{Gid, Qpn};

use super::Mlx4;
use crate::mlx4::abi::context::{CqContext, Mpt, QpContext};
use crate::mlx4::abi::entry::Cqe;
use crate::mlx4::abi::mailbox::{GroupEntry, GroupMember};

pub struct QpView {
    /// With the PSNs and counters that traffic has moved.
    pub context: QpContext,
    /// For QP0 and QP1, the number that the wire knows them by.
    pub special: Option<Qpn>,
    pub receives_posted: u16,
    pub progress: transport::Progress,
}

pub struct WqeView {
    pub is_send: bool,
    pub counter: u32,
    /// Whether the card has begun it.
    pub started: bool,
    pub opcode: String,
    pub length: u64,
    /// Its segments in words, or why they cannot be read.
    pub segments: String,
}

pub struct CqeView {
    pub index: u32,
    pub polled: bool,
    pub cqe: Cqe,
}

/// Looks into a card.
#[derive(Clone, Copy)]
pub struct Inspector<'a>(pub(crate) &'a Mlx4);

impl Inspector<'_> {
    /// For QP0 and QP1, the number that the wire knows them by.
    pub fn special_qp(self, qpn: Qpn) -> Option<Qpn> {
        self.0.qps.find(&self.0.hca, qpn)?.attributes().special
    }

    /// By number.
    pub fn qp_views(self) -> Vec<QpView> {
        let mut views: Vec<_> = self.0.qps.views(&self.0.hca).collect();
        views.sort_unstable_by_key(|view| view.context.qpn());
        views
    }

    /// The oldest WQEs of each queue that are not complete, if the QP exists.
    pub fn wqe_views(self, qpn: Qpn, max: u16) -> Option<Vec<WqeView>> {
        self.0.qps.wqe_views(&self.0.hca, qpn, max)
    }

    /// By number.
    pub fn cq_contexts(self) -> Vec<(u32, CqContext)> {
        self.0.hca.cqs.iter().map(|(cqn, cq)| (cqn, cq.peek_context(&self.0.hca.memory))).collect()
    }

    /// The latest entries of a CQ's ring, if the CQ exists.
    pub fn cqe_views(self, cqn: u32, most: u16) -> Option<Vec<CqeView>> {
        Some(self.0.hca.cqs.get(cqn)?.peek_entries(&self.0.hca.memory, most))
    }

    pub fn mpts(self) -> impl Iterator<Item = Mpt> {
        let memory = &self.0.hca.memory;
        memory.live_mpts(0..u32::MAX).filter_map(|index| memory.load_mpt(index).ok()?)
    }

    /// Each group in the multicast table, with a QP that is attached to it.
    pub fn attachments(self) -> Vec<(Gid, Qpn)> {
        let (groups, memory) = (&self.0.hca.groups, &self.0.hca.memory);
        let mut attachments = Vec::new();
        for &index in &groups.written {
            let at = groups.table.address(index);
            let Ok(entry) = memory.read_icm::<GroupEntry>(at) else { continue };
            let places = (GroupEntry::SIZE as u64..).step_by(GroupMember::SIZE);
            let places = places.take(entry.members().min(groups.max_members()) as usize);
            let members = places.flat_map(|place| memory.read_icm::<GroupMember>(at.plus(place)));
            attachments.extend(members.map(|member| (entry.mgid(), member.qpn())));
        }
        attachments.sort_unstable();
        attachments.dedup();
        attachments
    }
}
