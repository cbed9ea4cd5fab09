//! The card, as the transport engine reaches it.

use std::ops::Range;
use std::sync::Arc;

use ib_protocol::agent::Agent;
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::Frame;
use ib_protocol::packet::View;
use ib_protocol::{Diagnosis, Gid, Packet, Qpn, Time};
use transport::{
    Access, Adapter, Counter, Event, Extent, Features, GroupMember, PageFault, Recipient,
    RecvRequest, SendRequest, Sge, Traffic, WorkCompletion, WorkError,
};

use super::{Queues, completions, send};
use crate::hca::EventEntry;
use crate::hca::ReceiveQueue;
use crate::hca::qps::Shown;
use crate::hca::work::{event_number, segment};
use crate::intercept::AsyncEvent;
use crate::mlx5::abi::context::Service;
use crate::mlx5::abi::entry::Eqe;
use crate::mlx5::abi::wqe::{Control, SendOpcode};
use crate::mlx5::memory::{PageList, Place, UmrRights};
use crate::mlx5::{Hca, Mlx5, Setup};

impl Adapter for Hca {
    type Queues = Queues;
    type Place = Place;

    fn now(&self) -> Time {
        self.now
    }

    fn features(&self) -> Features {
        let big_endian = self.setup.is_big_endian_host || !self.setup.atomics_in_host_order;
        let features = self.transport_features(big_endian, true);
        // A block is checked as its end arrives, so the rest must be there by then.
        let in_order_dma = features.in_order_dma || !self.setup.signature_vectors.is_empty();
        Features { in_order_dma, ..features }
    }

    fn agent(&self) -> &Agent {
        &self.agent
    }

    fn agent_mut(&mut self) -> &mut Agent {
        &mut self.agent
    }

    fn rng(&mut self) -> &mut impl rand::Rng {
        &mut self.rng
    }

    fn slot(&self, qpn: Qpn) -> u32 {
        qpn.0 % transport::FIRST_CONNECTION_SLOT
    }

    fn special_qp(&self, wire_number: Qpn, _: u8) -> Option<Qpn> {
        *self.setup.special_qps.get(wire_number.0 as usize)?
    }

    fn group_members(&self, mgid: Gid, members: &mut Vec<GroupMember>) -> Result<()> {
        members.extend(self.setup.groups.get(&mgid).into_iter().flatten());
        Ok(())
    }

    fn steer(
        &self,
        _: u8,
        frame: &Frame<'_>,
        sender: Option<Qpn>,
        out: &mut Vec<Recipient>,
    ) -> Result<()> {
        let Setup { steering, work_queues, .. } = &self.setup;
        let domain = |sender: Qpn| steering.tises.get(work_queues.get(sender.0)?.tis()).copied();
        steering.steer(frame, sender.and_then(domain), out)
    }

    fn takes_mad(&mut self, _: u8, packet: &View<'_>) -> bool {
        self.answer_from_wire(packet)
    }

    fn connection_queues(target: &Queues) -> Option<Queues> {
        Some(Queues { send: None, receive: None, ..*target })
    }

    fn watch_mad(&mut self, traffic: Traffic, packet: &Packet) {
        self.follow_connection_manager(traffic, packet);
    }

    #[inline]
    fn pacing(&mut self) -> Option<&mut transport::Pacing> {
        self.pacing.as_mut()
    }

    fn receives_posted(&self, queues: &Queues) -> Option<u16> {
        Self::receive_queue(queues).map(|queue| queue.peek_waiting(&self.memory))
    }

    fn checks_send_buffers(&self) -> bool {
        self.checks_send_buffers
    }

    #[inline]
    fn has_send(&self, queues: &Queues, index: u32) -> bool {
        queues.send.is_none() || !matches!(queues.blocks_posted(&self.memory, index), Ok(0))
    }

    fn fetch_send(&self, queues: &Queues, index: u32, out: &mut SendRequest) -> Result<bool> {
        match &queues.send {
            Some(ring) => queues.fetch((ring, &self.memory), index, out),
            None => Ok(self.fetch_rendezvous_step(queues, index, out)),
        }
    }

    fn decode_send(&self, queues: &Queues, out: &mut SendRequest) -> Result<(), WorkError> {
        let decoded = queues.decode(self, out);
        tracing::trace!(target: transport::LOG, qpn = %queues.qpn, "{}", queues.describe(out));
        decoded
    }

    fn run_local(&mut self, queues: &Queues, request: &SendRequest) -> Result<()> {
        let (context, wqe) = (&queues.context, &request.data.bytes);
        let wqe = &wqe[..send::size(wqe)];
        match segment::<Control>(wqe, 0).opcode() {
            SendOpcode::UMR => {}
            SendOpcode::SET_PSV => return self.set_signature_vector(queues, wqe),
            SendOpcode::TAG_LIST => return self.change_tag_list(queues, wqe),
            _ => return Ok(()),
        }
        let rights = match context.service() {
            Service::UMR => UmrRights::All,
            _ if context.fast_registration() => UmrRights::OwnDomain,
            _ => UmrRights::Indirect,
        };
        let freed =
            self.memory.run_umr(wqe, (queues.principal(context.pd()), rights), &self.profile)?;
        self.freed_keys.remember(freed, self.now);
        Ok(())
    }

    fn take_recv(
        &mut self,
        queues: &mut Queues,
        srq: Option<u32>,
        out: &mut RecvRequest,
    ) -> Result<bool> {
        (out.srq, out.cq, out.pd) = (srq, queues.context.receive_cq(), queues.context.pd());
        match (srq, &mut queues.receive) {
            (Some(number), _) => {
                self.take_shared(number, queues.context.service() == Service::XRC, out)
            }
            (None, Some(queue)) => queue.take(&self.memory, out),
            (None, None) => Ok(false),
        }
    }

    fn take_tagged(
        &mut self,
        queues: &mut Queues,
        first: &View<'_>,
        out: &mut RecvRequest,
    ) -> Result<bool> {
        self.match_tag(queues, first, out)
    }

    fn page_in(&mut self, queues: &Queues, fault: PageFault) -> Result<()> {
        self.raise_page_fault(queues, fault)
    }

    fn drain_recv(&mut self, queues: &mut Queues) -> Result<Range<u32>> {
        queues.receive.as_mut().map_or(Ok(0..0), |queue| queue.drain(&self.memory))
    }

    fn xrc_pd(&self, queues: &Queues, number: u32) -> Result<u32> {
        self.pd_of_shared(queues.context.xrcd(), number)
    }

    #[inline(always)]
    fn translate(&mut self, queues: &Queues, pd: u32, sge: Sge, access: Access) -> Result<Place> {
        self.memory
            .resolve(
                sge,
                access,
                (queues.principal(pd), queues.cqs()),
                self.profile.limits.reserved_lkey,
            )
            .map_err(|diagnosis| self.freed_keys.explain_reuse(diagnosis, sge, self.now))
    }

    #[inline(always)]
    fn read(&self, place: Place, into: &mut [u8]) -> Result<()> {
        self.memory.read(place, into)
    }

    #[inline(always)]
    fn read_payload(&mut self, place: Place, into: &mut [u8]) -> Result<()> {
        match place {
            Place::Signed(key, at, access) => {
                self.move_signed((key, access), |it| it.read(at, into))
            }
            _ => self.memory.read(place, into),
        }
    }

    #[inline(always)]
    fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        match place {
            Place::Signed(key, at, access) => {
                self.move_signed((key, access), |it| it.write(at, from))
            }
            _ => self.memory.write(place, from),
        }
    }

    fn extents(&self, place: Place, length: usize, out: &mut Vec<Extent>) -> Result<()> {
        self.memory.extents(place, length, out)
    }

    fn invalidate(&mut self, queues: &Queues, pd: u32, rkey: u32) -> Result<()> {
        let freed = self.memory.invalidate(rkey, queues.principal(pd))?;
        self.freed_keys.remember(freed, self.now);
        Ok(())
    }

    #[inline(always)]
    fn complete(&mut self, queues: &Queues, done: &WorkCompletion<'_>) -> bool {
        if queues.matches_tags {
            return self.complete_tagged(queues, done);
        }
        self.post_completion(completions::encode(self, queues, done))
    }

    fn raise(&mut self, Queues { qpn, context, .. }: &mut Queues, event: Event) {
        if event == Event::PathMigrated {
            context.set_path(context.alternate_path());
        }
        // What fails at a DC target is one connection, of which its driver knows nothing.
        if context.service() == Service::RAW {
            let eqe = Eqe::of(AsyncEvent::about(crate::connectx::Event::QP_CATASTROPHIC, qpn.0));
            self.raise(eqe.with_queue_type(2 - u8::from(context.no_sq())));
        } else if context.service() != Service::DCT {
            self.raise_about(event_number(event), qpn.0);
        }
    }

    fn report(&mut self, mut diagnosis: Box<Diagnosis>) {
        self.freed_keys.explain_bad_key(&mut diagnosis, self.now);
        self.outbox.report(diagnosis);
    }

    fn count(&mut self, queues: &Queues, _: u8, counter: Counter) {
        self.counters.count(queues.context.counter_set(), counter);
    }

    /// Only the port counts packets.
    fn count_traffic(&mut self, _: &Queues, _: Traffic, _: u32, _: usize) {}
}

impl Shown<Mlx5> for Hca {
    fn cqs_of(queues: &Queues) -> [u32; 2] {
        queues.cqs()
    }

    fn receive_queue(queues: &Queues) -> Option<&ReceiveQueue<Arc<PageList>>> {
        queues.receive.as_ref()
    }

    fn describe(queues: &Queues, request: &SendRequest) -> (String, String) {
        let opcode = segment::<Control>(&request.data.bytes, 0).opcode();
        (opcode.to_string(), queues.describe(request).to_string())
    }
}
