//! The card, as the transport engine reaches it.

use crate::hca::ReceiveQueue;
use crate::hca::qps::Shown;
use crate::mlx4::Mlx4;
use crate::mlx4::abi::context::Service;
use std::ops::Range;

use ib_protocol::agent::Agent;
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::Frame;
use ib_protocol::{Diagnosis, Gid, Packet, Qpn, Time};
use transport::{
    Access, Adapter, Counter, Extent, Features, GroupMember, Recipient, RecvRequest, SendRequest,
    Sge, Traffic, WorkCompletion, WorkError,
};

use super::send::SendWqe;
use super::{Queues, completions};
use crate::hca::work::event_number;
use crate::mlx4::Hca;
use crate::mlx4::abi::wqe::{LocalInvalidate, SendOpcode};
use crate::mlx4::memory::Place;

impl Adapter for Hca {
    type Queues = Queues;
    type Place = Place;

    fn now(&self) -> Time {
        self.now
    }

    fn features(&self) -> Features {
        let settings = &self.setup.settings;
        self.transport_features(settings.big_endian_host(), settings.ipoib_checksum())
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
        self.setup.qps.index_of(qpn.0)
    }

    fn special_qp(&self, wire_number: Qpn, port: u8) -> Option<Qpn> {
        let base = self.setup.special_qps;
        (base != 0).then(|| Qpn(base + wire_number.0 * 2 + u32::from(port - 1)))
    }

    fn group_members(&self, mgid: Gid, members: &mut Vec<GroupMember>) -> Result<()> {
        self.setup.groups.members(&self.memory, (mgid, 0), members)
    }

    fn steer(
        &self,
        port: u8,
        frame: &Frame<'_>,
        sender: Option<Qpn>,
        out: &mut Vec<Recipient>,
    ) -> Result<()> {
        self.steer_frame(port, frame, sender, out)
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
        let is_posted = |ring| SendWqe::is_posted(ring, &self.memory, index).unwrap_or(true);
        queues.send.as_ref().is_some_and(is_posted)
    }

    fn fetch_send(&self, queues: &Queues, index: u32, out: &mut SendRequest) -> Result<bool> {
        queues
            .send
            .as_ref()
            .map_or(Ok(false), |ring| SendWqe::fetch(ring, &self.memory, index, out))
    }

    fn decode_send(&self, queues: &Queues, out: &mut SendRequest) -> Result<(), WorkError> {
        let decoded = SendWqe::decode(self, queues, out);
        tracing::trace!(
            target: transport::LOG,
            qpn = %queues.context.qpn(),
            "{}",
            SendWqe::describe(out, queues.context.service())
        );
        decoded
    }

    fn run_local(&mut self, queues: &Queues, request: &SendRequest) -> Result<()> {
        let (wqe, who) = (SendWqe::of(request), queues.principal(queues.context.pd()));
        let (memory, limits) = (&mut self.memory, &self.profile.limits);
        let freed = match wqe.control().opcode() {
            SendOpcode::BIND => memory.bind_window(&wqe.second(), who, limits),
            SendOpcode::FAST_REGISTER => {
                memory.fast_register(&wqe.second(), who, limits).map(|()| None)
            }
            SendOpcode::LOCAL_INVALIDATE => {
                memory.invalidate(wqe.second::<LocalInvalidate>().key(), who, false)
            }
            _ => Ok(None),
        };
        self.freed_keys.remember(freed?, self.now);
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

    fn drain_recv(&mut self, queues: &mut Queues) -> Result<Range<u32>> {
        queues.receive.as_mut().map_or(Ok(0..0), |queue| queue.drain(&self.memory))
    }

    fn xrc_pd(&self, queues: &Queues, number: u32) -> Result<u32> {
        self.pd_of_shared(queues.context.xrcd().into(), number)
    }

    #[inline(always)]
    fn translate(&mut self, queues: &Queues, pd: u32, sge: Sge, access: Access) -> Result<Place> {
        self.memory
            .resolve(sge.key, sge.address, sge.length.into(), access, queues.principal(pd))
            .map_err(|diagnosis| self.freed_keys.explain_reuse(diagnosis, sge, self.now))
    }

    #[inline(always)]
    fn read(&self, place: Place, into: &mut [u8]) -> Result<()> {
        self.memory.read(place, into)
    }

    #[inline(always)]
    fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        self.memory.write(place, from)
    }

    fn extents(&self, place: Place, length: usize, out: &mut Vec<Extent>) -> Result<()> {
        self.memory.extents(place, length, out)
    }

    fn invalidate(&mut self, queues: &Queues, pd: u32, rkey: u32) -> Result<()> {
        let freed = self.memory.invalidate(rkey, queues.principal(pd), true)?;
        self.freed_keys.remember(freed, self.now);
        Ok(())
    }

    #[inline(always)]
    fn complete(&mut self, queues: &Queues, done: &WorkCompletion<'_>) -> bool {
        self.post_completion(completions::encode(&queues.context, done))
    }

    fn raise(&mut self, Queues { context, .. }: &mut Queues, event: transport::Event) {
        if event == transport::Event::PathMigrated {
            let counter_set = context.path().counter_set();
            context.set_path(context.alternate_path().with_counter_set(counter_set));
        }
        self.raise_about(event_number(event), context.qpn().0);
    }

    fn report(&mut self, mut diagnosis: Box<Diagnosis>) {
        self.freed_keys.explain_bad_key(&mut diagnosis, self.now);
        self.outbox.report(diagnosis);
    }

    #[inline]
    fn count(&mut self, _: &Queues, port: u8, counter: Counter) {
        self.counters.count(port, counter);
    }

    fn count_traffic(&mut self, queues: &Queues, traffic: Traffic, packets: u32, each: usize) {
        let set = self.counters.set(queues.context.path().counter_set());
        if traffic == Traffic::Sent { &mut set.sent } else { &mut set.received }.add(packets, each);
    }
}

impl Shown<Mlx4> for Hca {
    fn cqs_of(queues: &Queues) -> [u32; 2] {
        [queues.context.send_cq(), queues.context.receive_cq()]
    }

    fn receive_queue(queues: &Queues) -> Option<&ReceiveQueue<u64>> {
        queues.receive.as_ref()
    }

    fn describe(queues: &Queues, request: &SendRequest) -> (String, String) {
        let segments = SendWqe::describe(request, queues.context.service());
        (SendWqe::of(request).control().opcode().to_string(), segments.to_string())
    }
}
