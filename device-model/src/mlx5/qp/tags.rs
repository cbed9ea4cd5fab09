//! QPs that receive from a tag-matching SRQ: its matches, its list's changes, and their CQEs.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::packet::View;
use ib_protocol::{diagnosis, ensure};
use transport::{RecvRequest, Segment, Sge, Tagged, WorkCompletion};

use super::{Queues, completions, srq_of};
use crate::connectx::{DataPointer, END_OF_LIST};
use crate::hca::work::segment;
use crate::mlx5::Hca;
use crate::mlx5::abi::context::NO_USER_INDEX;
use crate::mlx5::abi::entry::{Cqe, CqeKind};
use crate::mlx5::abi::tags::{
    Change, ListChange, MessageKind, TagCompletion, TagHeader, TagOutcome,
};
use crate::mlx5::abi::wqe::Control;
use crate::mlx5::tag_list::{Tag, TagList};

fn mark(cqe: Cqe, outcome: TagOutcome, index: u16) -> TagCompletion {
    TagCompletion(cqe.0).with_is_tagged(true).with_outcome(outcome).with_index(index)
}

/// The entry of the tag list whose buffer a message has taken, if it has not taken a WQE.
fn entry_of(request: &RecvRequest) -> Option<u16> {
    let outcome = TagOutcome(request.tagged.as_ref()?.outcome);
    let is_match = !matches!(outcome, TagOutcome::UNEXPECTED | TagOutcome::NO_TAG);
    u16::try_from(request.index).ok().filter(|_| is_match)
}

impl Hca {
    fn tag_list(&mut self, queues: &Queues) -> Result<(u32, &mut TagList)> {
        let list =
            srq_of(&queues.context).and_then(|it| Some((it, self.setup.tag_lists.get_mut(it)?)));
        list.ok_or_else(|| diagnosis!(BAD_TAG_OPERATION, "the QP has no tag-matching SRQ"))
    }

    /// Writes a CQE that tells of a tag or of the list, and not of a WQE.
    pub(super) fn report_tag(&mut self, queues: &Queues, cqe: TagCompletion) -> bool {
        let Ok((srq, list)) = self.tag_list(queues) else { return false };
        let (cq, user_index) = (list.context.cq(), list.context.user_index());
        let user_index = if user_index == NO_USER_INDEX { srq } else { user_index };
        self.post_completion((
            cq,
            Cqe(cqe.0).with_qpn(queues.qpn).with_user_index(user_index),
            false,
        ))
    }

    /// Tells that the data for a tag is in its buffer, or with no `length` that it will not come.
    pub(super) fn report_data(&mut self, queues: &Queues, index: u16, length: Option<u32>) -> bool {
        let cqe = Cqe::default().with_kind(CqeKind::SEND).with_length(length.unwrap_or(0));
        self.report_tag(
            queues,
            mark(cqe, length.map_or(TagOutcome::CANCELED, |_| TagOutcome::ARRIVED), index),
        )
    }

    pub(super) fn change_tag_list(&mut self, queues: &Queues, wqe: &[u8]) -> Result<()> {
        let change: ListChange = segment(wqe, Control::SIZE);
        let pointer = wqe.get(Control::SIZE + ListChange::SIZE..).and_then(DataPointer::read);
        let buffer = pointer.filter(|it| it.lkey() != END_OF_LIST).map(|it| Sge {
            address: it.address(),
            length: it.length(),
            key: it.lkey(),
        });
        let (_, list) = self.tag_list(queues)?;
        let (outcome, index) = match change.change() {
            Change::APPEND => (TagOutcome::APPENDED, list.context.next_tag()),
            Change::REMOVE => (TagOutcome::REMOVED, change.index()),
            _ => (TagOutcome::SYNCED, 0),
        };
        let cqe = mark(Cqe::default().with_kind(CqeKind::NO_PACKET), outcome, index)
            .with_has_succeeded(list.change(&change, buffer)?)
            .with_unexpected(list.context.unexpected());
        ensure!(
            !change.signaled() || self.report_tag(queues, cqe),
            CQ_OVERRUN,
            "the SRQ's CQ has failed"
        );
        Ok(())
    }

    /// Finds a message its buffer: that of the first tag to match, or else the SRQ's next WQE.
    pub(super) fn match_tag(
        &mut self,
        queues: &Queues,
        first: &View<'_>,
        out: &mut RecvRequest,
    ) -> Result<bool> {
        let is_send = first.bth.operation().is_send();
        let header = TagHeader::read(first.payload).filter(|header| {
            is_send && matches!(header.kind(), MessageKind::EAGER | MessageKind::RENDEZVOUS)
        });
        let (srq, list) = self.tag_list(queues)?;
        (out.srq, out.cq, out.tagged) = (Some(srq), list.context.cq(), None);
        if let Some((header, tag)) =
            header.and_then(|header| Some((header, list.take(header.tag())?)))
        {
            out.pd = self.srqs.get(srq).map_or(0, |srq| srq.pd);
            return self.take_match(queues, first, (header, &tag), out).map(|()| true);
        } else if !self.take_shared(srq, false, out)? {
            return Ok(false);
        }
        let TagOutcome(outcome) = header.map_or(TagOutcome::NO_TAG, |_| TagOutcome::UNEXPECTED);
        let (kept, TagHeader(header)) = (0..first.payload.len(), header.unwrap_or_default());
        out.tagged = is_send.then(|| Box::new(Tagged { kept, outcome, header }));
        Ok(true)
    }

    fn take_match(
        &mut self,
        queues: &Queues,
        first: &View<'_>,
        (header, tag): (TagHeader, &Tag),
        out: &mut RecvRequest,
    ) -> Result<()> {
        out.index = tag.index.into();
        out.data.clear();
        tag.buffer.into_iter().for_each(|buffer| out.data.push(Segment::Memory(buffer)));
        let (length, room) = (first.payload.len(), tag.buffer.map_or(0, |it| it.length as usize));
        let (TagOutcome(outcome), kept, header) = if header.kind() == MessageKind::RENDEZVOUS {
            match self.start_rendezvous(queues, first, tag) {
                Ok(()) => (TagOutcome::MATCHED, 0..0, header),
                Err(mut why) => {
                    why.message.insert_str(
                        0,
                        &format!("the program must fetch the data of tag {:#x}: ", header.tag()),
                    );
                    self.outbox.report_on(ib_protocol::diagnosis::Object::Qp(queues.qpn), why);
                    (TagOutcome::LEFT_TO_PROGRAM, 0..length.min(room), header)
                }
            }
        } else if first.bth.operation().has_more() {
            // The program must learn of matches in their order, whenever their data is whole.
            let cqe =
                mark(Cqe::default().with_kind(CqeKind::NO_PACKET), TagOutcome::MATCHED, tag.index);
            ensure!(
                self.report_tag(queues, cqe.with_header(header)),
                CQ_OVERRUN,
                "the SRQ's CQ has failed"
            );
            (TagOutcome::ARRIVED, TagHeader::SIZE..length, TagHeader::default())
        } else {
            (TagOutcome::MATCHED_AND_ARRIVED, TagHeader::SIZE..length, header)
        };
        out.tagged = Some(Box::new(Tagged { kept, outcome, header: header.0 }));
        Ok(())
    }

    /// As [`transport::Adapter::complete`], for a QP that matches tags.
    #[inline(never)]
    pub(super) fn complete_tagged(&mut self, queues: &Queues, done: &WorkCompletion<'_>) -> bool {
        let (cq, mut cqe, solicited) = completions::encode(self, queues, done);
        match *done {
            WorkCompletion::Sent { length, .. } if queues.send.is_none() => {
                return self.end_rendezvous_step(queues, Some(length));
            }
            WorkCompletion::SendFailed { .. } if queues.send.is_none() => {
                return self.end_rendezvous_step(queues, None);
            }
            WorkCompletion::Received(request @ RecvRequest { tagged: Some(tagged), .. }, _) => {
                let (outcome, header) = (TagOutcome(tagged.outcome), TagHeader(tagged.header));
                // Only now, since a program does not count a message that fails.
                if let (TagOutcome::UNEXPECTED, Ok((_, list))) = (outcome, self.tag_list(queues)) {
                    list.count_unexpected(header.tag());
                }
                let kind =
                    if outcome == TagOutcome::MATCHED { CqeKind::NO_PACKET } else { cqe.kind() };
                // Only a match has its header in the CQE; rdma-core's tests expect no tag otherwise.
                let (index, header) = entry_of(request).map(|it| (it, header)).unwrap_or_default();
                cqe = Cqe(mark(cqe.with_kind(kind), outcome, index).with_header(header).0);
            }
            WorkCompletion::ReceiveFailed { request: Some(request), .. } => {
                if let Some(index) = entry_of(request) {
                    return self.report_data(queues, index, None);
                }
            }
            _ => {}
        }
        self.post_completion((cq, cqe, solicited))
    }
}
