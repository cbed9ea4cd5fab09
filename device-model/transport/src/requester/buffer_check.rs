//! Finds the send buffers that change between their post and their completion.
//!
//! The doorbell takes a checksum of each, and the completion another. This card would often be done
//! before a program has touched the buffer again, so it waits before it starts, as a busy card may.

use std::collections::VecDeque;
use std::time::Duration;

use crc32fast::Hasher;
use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Object;

use super::{Requester, Wait};
use crate::common::Common;
use crate::{Access, Adapter, Extent, QpState, Segment, SendRequest, Sge};

/// A QP's first waits are long enough for a slow program in an emulated guest. Such a mistake is
/// usually made every time, so the later ones can be short.
const LONG_WAITS: u32 = 32;
const LONG_WAIT: Duration = Duration::from_millis(20);
const SHORT_WAIT: Duration = Duration::from_millis(1);

/// Of a longer buffer, half as many bytes are checked at each end.
const MAX_CHECKED_BYTES: u32 = 1 << 20;
/// What one doorbell takes on, and what one QP keeps. The rest waits for the next doorbell.
const MAX_BYTES_AT_ONCE: u32 = 64 << 20;
const MAX_BUFFERS: usize = 1024;
const CHUNK: usize = 4096;

#[derive(Default)]
pub(super) struct BufferCheck {
    /// The first WQE that has not been looked at.
    next_index: u32,
    /// The latest read or atomic, until it completes.
    last_fetch: Option<u32>,
    /// Each with the index of its WQE, oldest first.
    buffers: VecDeque<(u32, Sge, Checksums)>,
    waits: u32,
    request: SendRequest,
    extents: Vec<Extent>,
}

#[derive(Clone, Copy)]
struct Checksums {
    /// Of the bus addresses. An earlier WQE may yet point the key at other memory.
    places: u32,
    data: u32,
}

impl BufferCheck {
    /// A buffer that cannot be read has none. Its request will fail, or finds its key made by then.
    fn checksums<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        sge: Sge,
    ) -> Option<Checksums> {
        let head = sge.length.min(MAX_CHECKED_BYTES / 2);
        let tail = sge.length.saturating_sub(MAX_CHECKED_BYTES / 2).max(head);
        let (mut places, mut data, mut chunk) = (Hasher::new(), Hasher::new(), [0; CHUNK]);
        for part in [0..head, tail..sge.length] {
            for offset in part.clone().step_by(CHUNK) {
                let bytes = &mut chunk[..CHUNK.min((part.end - offset) as usize)];
                let place =
                    card.translate(&qp.queues, qp.pd, sge.skip(offset), Access::Gather).ok()?;
                card.read(place, bytes).ok()?;
                data.update(bytes);
                self.extents.clear();
                card.extents(place, bytes.len(), &mut self.extents).ok()?;
                self.extents.iter().for_each(|extent| places.update(&extent.address.to_le_bytes()));
            }
        }
        Some(Checksums { places: places.finalize(), data: data.finalize() })
    }

    /// Notes the buffers of the WQE in hand, and returns how many bytes that has read.
    fn note_request<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A) -> u32 {
        let (index, request, mut bytes) = (self.next_index, &self.request, 0);
        if request.opcode.fetches() {
            self.last_fetch = Some(index);
            return 0;
        } else if (request.fence || request.strong_order) && self.last_fetch.is_some() {
            // It may rightly send what a read has yet to bring.
            return 0;
        }
        for place in 0..request.data.segments.len() {
            if let Segment::Memory(sge) = self.request.data.segments[place] {
                bytes += sge.length.min(MAX_CHECKED_BYTES);
                let checksums = self.checksums(qp, card, sge);
                self.buffers.extend(checksums.map(|checksums| (index, sge, checksums)));
            }
        }
        bytes
    }
}

impl Requester {
    /// Notes the buffers that have been posted since the last doorbell.
    #[cold]
    pub fn note_buffers<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A) {
        // Whoever asked for a MAD's answer would see the wait, and may give up.
        if qp.special.or(qp.sends_as).is_some() {
            return;
        }
        let (in_flight, oldest) = self.outstanding();
        let check = self.buffer_check.get_or_insert_default();
        if check.next_index.wrapping_sub(oldest) > qp.send_depth {
            check.next_index = oldest;
        }
        let (known, mut bytes) = (check.buffers.len(), 0);
        while check.next_index.wrapping_sub(oldest) < qp.send_depth
            && check.buffers.len() < MAX_BUFFERS
            && bytes < MAX_BYTES_AT_ONCE
            && matches!(card.fetch_send(&qp.queues, check.next_index, &mut check.request), Ok(true))
            && card.decode_send(&qp.queues, &mut check.request).is_ok()
        {
            bytes += check.note_request(qp, card);
            check.next_index = check.next_index.wrapping_add(check.request.places);
        }
        let is_idle = in_flight == 0 && matches!(self.wait, Wait::None) && qp.state == QpState::Rts;
        if is_idle && check.buffers.len() > known {
            let wait = if check.waits < LONG_WAITS { LONG_WAIT } else { SHORT_WAIT };
            check.waits = check.waits.saturating_add(1);
            self.wait = Wait::ForCheck(card.now() + wait);
        }
    }

    /// Call just before the oldest WQE completes, whether or not it is signalled.
    #[cold]
    pub(super) fn compare_buffers<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A) {
        let (Some(check), Some(work)) = (&mut self.buffer_check, self.in_flight.front()) else {
            return;
        };
        check.last_fetch.take_if(|index| *index == work.index);
        while let Some(&(index, sge, posted)) =
            check.buffers.front().filter(|it| it.0 == work.index)
        {
            check.buffers.pop_front();
            let now = check.checksums(qp, card, sge);
            if now.is_some_and(|now| now.places == posted.places && now.data != posted.data) {
                let (Sge { address, length, key }, opcode) = (sge, work.opcode);
                let mut diagnosis = diagnosis!(
                    SEND_BUFFER_CHANGED,
                    "the {length} bytes at {address:#x} changed between the post of send WQE {index}, a {opcode}, and its completion, so the peer may get the old data, the new, or a mix"
                );
                diagnosis.objects.push(Object::Key(key));
                qp.report(card, diagnosis);
            }
        }
    }
}
