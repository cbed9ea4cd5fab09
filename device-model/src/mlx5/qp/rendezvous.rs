//! A rendezvous that matches a tag: the card reads the data, and then tells the sender so. It does
//! both with WQEs of its own, on a QP that has no send queue.

use std::collections::VecDeque;

use ib_protocol::diagnosis::Result;
use ib_protocol::ensure;
use ib_protocol::layout::Layout;
use ib_protocol::packet::View;
use transport::SendRequest;

use super::Queues;
use crate::connectx::{DataPointer, InlineHeader, RemoteAddress, UNIT};
use crate::hca::work::segment;
use crate::mlx5::Hca;
use crate::mlx5::abi::tags::{MAX_RENDEZVOUS, MessageKind, RendezvousHeader, TagHeader};
use crate::mlx5::abi::wqe::{Control, Fence, SendOpcode};
use crate::mlx5::tag_list::Tag;

/// Of one QP. Each rendezvous takes two.
pub(super) const MAX_STEPS: u32 = 512;

/// A QP's own WQEs that have not completed.
#[derive(Default)]
pub(crate) struct Transfers {
    /// The index of the oldest.
    first: u32,
    /// A read has the index of its tag.
    steps: VecDeque<(Vec<u8>, Option<u16>)>,
}

#[expect(clippy::cast_possible_truncation, reason = "these WQEs are short")]
fn wqe(queues: &Queues, (opcode, fence): (SendOpcode, Fence), segments: &[&[u8]]) -> Vec<u8> {
    let mut wqe = [&[0; Control::SIZE][..], &segments.concat()].concat();
    wqe.resize(wqe.len().next_multiple_of(UNIT), 0);
    let control = Control::default().with_opcode(opcode).with_fence(fence).with_signaled(true);
    let control = control.with_qpn(queues.qpn).with_units((wqe.len() / UNIT) as u8);
    wqe[..Control::SIZE].copy_from_slice(&control.0);
    wqe
}

impl Hca {
    /// The error says why the card does not fetch the data.
    #[expect(clippy::cast_possible_truncation, reason = "the request's length is checked")]
    pub(super) fn start_rendezvous(
        &mut self,
        queues: &Queues,
        first: &View<'_>,
        tag: &Tag,
    ) -> Result<()> {
        let (request, least) = (first.payload, TagHeader::SIZE + RendezvousHeader::SIZE);
        let source: RendezvousHeader = segment(request, TagHeader::SIZE);
        let (length, room) = (source.length(), tag.buffer.map_or(0, |buffer| buffer.length));
        ensure!(
            queues.offloads(),
            RENDEZVOUS_INCOMPLETE,
            "only an RC QP with no send queue fetches by itself"
        );
        ensure!(
            (least..=MAX_RENDEZVOUS).contains(&request.len()),
            RENDEZVOUS_INCOMPLETE,
            "a request must have from {least} to {MAX_RENDEZVOUS} bytes"
        );
        ensure!(
            length <= room,
            RENDEZVOUS_INCOMPLETE,
            "it has {length} bytes, and the buffer holds {room}"
        );
        let all = &mut self.setup.rendezvous;
        let mut transfers = all.remove(queues.qpn.0).unwrap_or_default();
        let has_room = transfers.steps.len() < MAX_STEPS as usize - 1;
        if has_room {
            let remote =
                RemoteAddress::default().with_address(source.address()).with_rkey(source.rkey());
            let buffer = tag.buffer.filter(|_| length > 0).map(|buffer| {
                DataPointer::default()
                    .with_address(buffer.address)
                    .with_lkey(buffer.key)
                    .with_length(length)
            });
            let pointer = buffer.as_ref().map_or(&[][..], |pointer| &pointer.0);
            let read = wqe(queues, (SendOpcode::READ, Fence::NONE), &[&remote.0, pointer]);
            let inline =
                InlineHeader::default().with_inline(true).with_length(request.len() as u16);
            let message = [&inline.0[..], &[MessageKind::FINISHED.0], &request[1..]];
            let finish = wqe(queues, (SendOpcode::SEND, Fence::READS), &message);
            transfers.steps.extend([(read, Some(tag.index)), (finish, None)]);
        }
        all.insert(queues.qpn.0, transfers);
        ensure!(has_room, RENDEZVOUS_INCOMPLETE, "the QP has {} others under way", MAX_STEPS / 2);
        Ok(())
    }

    #[cold]
    pub(super) fn fetch_rendezvous_step(
        &self,
        queues: &Queues,
        index: u32,
        out: &mut SendRequest,
    ) -> bool {
        let transfers = self.setup.rendezvous.get(queues.qpn.0);
        let step = transfers.and_then(|it| it.steps.get(index.wrapping_sub(it.first) as usize));
        let Some((wqe, _)) = step else { return false };
        out.data.bytes.clone_from(wqe);
        (out.places, out.silent_when_flushed) = (1, false);
        true
    }

    /// The oldest has moved so many bytes, or has failed.
    pub(super) fn end_rendezvous_step(&mut self, queues: &Queues, length: Option<u32>) -> bool {
        let Some(transfers) = self.setup.rendezvous.get_mut(queues.qpn.0) else { return true };
        transfers.first = transfers.first.wrapping_add(1);
        let tag = transfers.steps.pop_front().and_then(|(_, tag)| tag);
        tag.is_none_or(|index| self.report_data(queues, index, length))
    }
}
