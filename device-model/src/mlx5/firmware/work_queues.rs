//! The commands on SQs and RQs, the queues of frames. The card keeps each as a QP with one half.

use ib_protocol::{Qpn, bail, ensure, fail};

use super::objects::Kind;
use super::umems::QueuePlace;
use super::{Executor, Outcome, created, done, found};
use crate::mlx5::PORT;
use crate::mlx5::abi::command::{Opcode, RMP_CONTEXT, Status};
use crate::mlx5::abi::context::{Migration, Path, QpContext, QpState, Receives, Service};
use crate::mlx5::abi::ethernet::{Changes, QueueState, WorkQueue, field};
use crate::mlx5::abi::wqe::LOG_BLOCK;
use crate::refusal::Refusal;

const PLAIN_RING: u8 = 1;
/// The logarithm of a unit.
const LOG_UNIT: u8 = 4;

fn as_qp(queue: &WorkQueue, sends: bool) -> QpContext {
    let context = QpContext::default()
        .with_service(Service::RAW)
        .with_migration(Migration::MIGRATED)
        .with_path(Path::default().with_port(PORT))
        .with_pd(queue.pd())
        .with_user_index(queue.user_index())
        .with_send_cq(queue.cq())
        .with_receive_cq(queue.cq())
        .with_doorbell_record(queue.doorbell_record())
        .with_log_page(queue.log_page())
        .with_page_offset(queue.page_offset());
    if sends {
        return context
            .with_receives(Receives::NONE)
            .with_uar(queue.uar())
            .with_log_sq_size(queue.log_size());
    }
    context
        .with_no_sq(true)
        .with_counter_set(queue.counter_set())
        .with_log_rq_size(queue.log_size())
        .with_log_rq_stride(queue.log_wqe_bytes().saturating_sub(LOG_UNIT))
}

impl Executor<'_> {
    fn is_for_sending(&self) -> bool {
        use Opcode as Op;
        matches!(self.opcode(), Op::CREATE_SQ | Op::MODIFY_SQ | Op::QUERY_SQ | Op::DESTROY_SQ)
    }

    /// With the state that it is in now.
    pub(super) fn work_queue(&self, number: Qpn) -> Result<WorkQueue, Refusal> {
        let context = self.qps.context_of(number).filter(|it| it.no_sq() != self.is_for_sending());
        let (queue, context) = found(self.hca.setup.work_queues.get(number.0).zip(context))?;
        Ok(queue.with_state(match context.state() {
            QpState::RESET => QueueState::RESET,
            QpState::RTS => QueueState::READY,
            _ => QueueState::ERROR,
        }))
    }

    pub(super) fn create_work_queue(&mut self) -> Outcome {
        let (queue, sends): (WorkQueue, _) = (self.read(RMP_CONTEXT)?, self.is_for_sending());
        let place = QueuePlace::new(queue.log_page(), queue.page_offset(), queue.doorbell_record());
        let (placement, record) = self.place(place, self.user_queue(RMP_CONTEXT), false)?;
        let strides = if sends { LOG_BLOCK..=LOG_BLOCK } else { LOG_UNIT..=LOG_UNIT + 7 };
        if queue.kind() != PLAIN_RING
            || queue.signs_wqes()
            || !sends && (queue.memory() != 0 || queue.keeps_fcs())
        {
            bail!(
                UNSUPPORTED,
                "the card's queues are plain rings of their own, with no signatures and no FCS"
            );
        } else if !strides.contains(&queue.log_wqe_bytes()) || queue.log_size() > 15 {
            bail!(
                BAD_PARAMETER,
                "the queue cannot have 2^{} WQEs of 2^{} bytes",
                queue.log_size(),
                queue.log_wqe_bytes()
            );
        }
        for (kind, number, counts) in [
            // An RQ that is only there to drop frames has no PD.
            (Kind::Pd, queue.pd(), sends || queue.pd() != 0),
            (Kind::Uar, queue.uar(), sends),
            (Kind::Cq, queue.cq(), true),
            (Kind::Tis, queue.tis(), sends && queue.tises() != 0),
        ] {
            counts.then(|| self.check(kind, number)).transpose()?;
        }
        let context = as_qp(&queue, sends).with_doorbell_record(record);
        self.check_privileges(&context)?;
        let number = self.free_number(Kind::Qp)?;
        self.qps.create(self.hca, Qpn(number), context, placement)?;
        self.hca.setup.work_queues.insert(number, queue);
        self.enter(Qpn(number), queue.state());
        created(number)
    }

    fn enter(&mut self, number: Qpn, state: QueueState) {
        let state = match state {
            QueueState::RESET => QpState::RESET,
            QueueState::READY => QpState::RTS,
            _ => QpState::ERROR,
        };
        if let Some(queue) = self.hca.setup.work_queues.get(number.0) {
            let counter_set = queue.counter_set();
            self.qps.move_work_queue(self.hca, number, state, counter_set);
        }
    }

    pub(super) fn modify_work_queue(&mut self, number: Qpn) -> Outcome {
        use QueueState as State;
        let (mut queue, changes, new): (_, Changes, WorkQueue) =
            (self.work_queue(number)?, self.read(0)?, self.read(RMP_CONTEXT)?);
        let (state, from, to, fields) =
            (queue.state(), changes.state(), new.state(), changes.fields());
        let known =
            if self.is_for_sending() { 0 } else { field::RQ_KEEPS_TAG | field::RQ_COUNTER_SET };
        if state == State::ERROR && from == State::READY && to == State::READY {
            // A driver cannot know that the card has failed a queue on its own.
            fail!(Status::BAD_RESOURCE_STATE, BAD_OPERATION, "the queue has failed");
        } else if (state != from && (state, from) != (State::ERROR, State::READY))
            || to.name().is_none()
            || (from, to) == (State::ERROR, State::READY)
        {
            fail!(
                Status::BAD_RESOURCE_STATE,
                ILLEGAL_TRANSITION,
                "the queue is in {state}, and cannot go from {from} to {to}"
            );
        }
        ensure!(
            fields & !known == 0,
            UNSUPPORTED,
            "the card cannot change the fields {:#x} of a queue",
            fields & !known
        );
        if fields & field::RQ_KEEPS_TAG != 0 {
            queue.set_keeps_tag(new.keeps_tag());
        }
        if fields & field::RQ_COUNTER_SET != 0 {
            self.check_owner((Kind::CounterSet, new.counter_set().into()))?;
            queue.set_counter_set(new.counter_set());
        }
        self.hca.setup.work_queues.insert(number.0, queue);
        self.enter(number, to);
        done()
    }

    pub(super) fn destroy_work_queue(&mut self, number: Qpn) -> Outcome {
        self.work_queue(number)?;
        self.hca.setup.work_queues.remove(number.0);
        self.qps.remove(self.hca, number);
        done()
    }
}
