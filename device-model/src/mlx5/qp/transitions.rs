//! The life of a QP, as firmware commands drive it.

use ib_protocol::diagnosis::Result;
use ib_protocol::{Psn, Qpn, bail, fail};
use transport::{Modification, Qp};

use super::attributes::{current_context, decode, settings, special};
use super::context_checks::{check_settings, checked_mtu, queues};
use super::{Qps, Queues, srq_of};
use crate::hca::qp_context::{copy_optional, wrong_state};
use crate::mlx5::Hca;
use crate::mlx5::abi::command::{Opcode, Status};
use crate::mlx5::abi::context::{Migration, Optional, Path, QpContext, QpState, Service};
use crate::mlx5::memory::Placement;
use crate::refusal::Refusal;

const LOG_DATAGRAM_BYTES: u8 = 12;

/// A transition from one state only.
#[derive(Clone, Copy)]
pub(crate) struct Transition {
    from: QpState,
    to: QpState,
    /// The fields that this transition always sets.
    implied: Optional,
}

impl Transition {
    pub fn of(opcode: Opcode) -> Option<Self> {
        use {Optional as Field, QpState as State};
        let rights = Field::REMOTE_READ | Field::REMOTE_WRITE | Field::REMOTE_ATOMIC;
        let port = Field::SCHEDULE | Field::PKEY_INDEX | Field::QKEY | Field::MLX5_COUNTER_SET;
        let responder = Field::ROUTE | Field::RESPONDER_READS | Field::RNR_TIMER;
        let retries = Field::ACK_TIMEOUT | Field::RETRIES | Field::RNR_RETRIES;
        let (from, to, implied) = match opcode {
            Opcode::RST2INIT_QP => (State::RESET, State::INIT, port | rights),
            Opcode::INIT2INIT_QP => (State::INIT, State::INIT, Field::empty()),
            Opcode::INIT2RTR_QP => (State::INIT, State::RTR, responder),
            Opcode::RTR2RTS_QP => (State::RTR, State::RTS, retries | Field::REQUESTER_READS),
            Opcode::RTS2RTS_QP => (State::RTS, State::RTS, Field::empty()),
            Opcode::SQERR2RTS_QP => (State::SQ_ERROR, State::RTS, Field::empty()),
            _ => return None,
        };
        Some(Self { from, to, implied })
    }

    /// Drivers build each context from zero, so only the fields that it names may be copied.
    fn apply(
        self,
        hca: &Hca,
        old: QpContext,
        new: &QpContext,
        optional: Optional,
    ) -> Result<QpContext> {
        let (fields, before, new_path) = (optional | self.implied, old.path(), new.path());
        if fields.intersects(Optional::RSS | Optional::COUNTER_SET) {
            bail!(UNSUPPORTED, "a QP cannot change its SRQ, its CQ or its DC settings");
        } else if let unknown @ 1.. = fields.difference(Optional::all()).bits() {
            bail!(UNSUPPORTED, "the card cannot change the optional parameters {unknown:#x}");
        }
        let (mut context, service) = (old.with_state(self.to), old.service());
        let mut path = if fields.contains(Optional::ROUTE) { new_path } else { before };
        path = path
            .with_ack_timeout(before.ack_timeout())
            .with_pkey_index(before.pkey_index())
            .with_port(before.port());
        copy_optional!(fields: path from new_path {
            ACK_TIMEOUT => ack_timeout,
            PKEY_INDEX => pkey_index,
            SCHEDULE => port,
        });
        copy_optional!(fields: context from new { MLX5_COUNTER_SET => counter_set, });
        copy_optional!(fields: context from new);
        context = match (self.from, self.to) {
            (QpState::RESET, _) => context
                .with_pd(if service == Service::UMR { new.pd() } else { old.pd() })
                .with_reserved_lkey(new.reserved_lkey())
                .with_source_qp(new.source_qp()),
            (_, QpState::RTR) => context
                .with_mtu(checked_mtu(&hca.profile, service, new.mtu())?)
                .with_log_message(if service.is_datagram() {
                    LOG_DATAGRAM_BYTES
                } else {
                    new.log_message()
                })
                .with_remote_qpn(new.remote_qpn()),
            (QpState::RTR, _) => context.with_log_ack_interval(new.log_ack_interval()),
            _ => context,
        };
        context.set_path(path);
        check_settings(&hca.profile, &context).map(|()| context)
    }
}

fn forget_work(hca: &mut Hca, qpn: Qpn) {
    hca.setup.page_faults.forget(qpn);
    hca.setup.rendezvous.remove(qpn.0);
}

impl Qps {
    /// The queues of a QP, or with `is_target` of a DC target.
    fn existing(&self, qpn: Qpn, is_target: bool) -> Result<&Queues, Refusal> {
        let fits = |service| service != Service::RAW && (service == Service::DCT) == is_target;
        match self.queues(qpn).filter(|it| fits(it.context.service())) {
            Some(queues) => Ok(queues),
            None => fail!(Status::BAD_RESOURCE, BAD_OBJECT, "it does not exist"),
        }
    }

    pub(in crate::mlx5) fn query(&self, qpn: Qpn, is_target: bool) -> Result<QpContext, Refusal> {
        let context = self.existing(qpn, is_target)?.context;
        Ok(self.context_of(qpn).unwrap_or(context))
    }

    pub(in crate::mlx5) fn context_of(&self, qpn: Qpn) -> Option<QpContext> {
        let context = self.queues(qpn)?.context;
        Some(self.engine.qps().get(qpn.0).map_or(context, current_context))
    }

    /// A DC target is ready at once, and a QP starts in RESET.
    pub(in crate::mlx5) fn create(
        &mut self,
        hca: &mut Hca,
        qpn: Qpn,
        context: QpContext,
        placement: Placement<'_>,
    ) -> Result<(), Refusal> {
        let (service, srq) = (context.service(), srq_of(&context));
        let queues = queues(hca, qpn, context, placement)?;
        if let Some(wire_number) = special(service) {
            match &mut hca.setup.special_qps[wire_number.0 as usize] {
                Some(other) => {
                    bail!(BAD_OBJECT, "QP {} is already the port's {service}", other.in_full())
                }
                place => *place = Some(qpn),
            }
        }
        if service == Service::DCT {
            checked_mtu(&hca.profile, service, context.mtu())?;
        }
        hca.count_uses(queues.cqs(), srq, 1);
        self.count += 1;
        match service {
            Service::DCT => self.engine.insert(qpn.0, decode(&queues, hca), queues),
            _ => self.rest(queues),
        }
        Ok(())
    }

    pub(in crate::mlx5) fn destroy(
        &mut self,
        hca: &mut Hca,
        qpn: Qpn,
        is_target: bool,
    ) -> Result<(), Refusal> {
        self.existing(qpn, is_target)?;
        if is_target {
            self.engine.drain_target(hca, qpn);
        }
        self.remove(hca, qpn);
        Ok(())
    }

    pub(in crate::mlx5) fn remove(&mut self, hca: &mut Hca, qpn: Qpn) {
        let Some((cqs, context)) = self.queues(qpn).map(|it| (it.cqs(), it.context)) else {
            return;
        };
        self.engine.remove(qpn.0);
        forget_work(hca, qpn);
        self.resting.remove(qpn.0);
        self.count -= 1;
        hca.count_uses(cqs, srq_of(&context), -1);
        hca.setup.special_qps.iter_mut().for_each(|place| _ = place.take_if(|it| *it == qpn));
    }

    /// Puts an SQ or an RQ into RESET, RTS or ERROR, with the settings that it has by now.
    pub(in crate::mlx5) fn move_work_queue(
        &mut self,
        hca: &mut Hca,
        qpn: Qpn,
        state: QpState,
        counter_set: u8,
    ) {
        let Some(context) = self.queues(qpn).map(|it| it.context) else { return };
        let context = context.with_state(QpState::RTS).with_counter_set(counter_set);
        self.wake(hca, qpn, context);
        if state == QpState::RTS {
            self.engine.with(hca, qpn.0, |qp, hca| {
                qp.queues_mut().context = context;
                let (attributes, zero) = (decode(qp.queues(), hca), Psn(0));
                qp.modify(
                    hca,
                    &Modification {
                        attributes,
                        send_psn: zero,
                        receive_psn: zero,
                        report_drained: false,
                    },
                );
            });
        } else if state == QpState::ERROR {
            self.engine.with(hca, qpn.0, Qp::abort);
        } else if let Some(qp) = self.engine.remove(qpn.0) {
            self.rest((*qp).into_queues());
        }
    }

    pub(in crate::mlx5) fn drain(&mut self, hca: &mut Hca, number: Qpn) -> Result<(), Refusal> {
        self.existing(number, true)?;
        self.engine.drain_target(hca, number);
        Ok(())
    }

    fn rest(&mut self, mut queues: Queues) {
        queues.receive.iter_mut().for_each(|queue| queue.rewind());
        let context = queues.context.with_state(QpState::RESET).with_migration(Migration::MIGRATED);
        queues.context = context.with_path(Path::default()).with_alternate_path(Path::default());
        self.resting.insert(queues.qpn.0, queues);
    }

    /// Hands a QP that is in RESET to the engine.
    fn wake(&mut self, hca: &Hca, qpn: Qpn, context: QpContext) {
        if let Some(queues) = self.resting.remove(qpn.0) {
            let queues = Queues { context, ..*queues };
            self.engine.insert(qpn.0, decode(&queues, hca), queues);
        }
    }

    pub(in crate::mlx5) fn reset(&mut self, hca: &mut Hca, qpn: Qpn) -> Result<(), Refusal> {
        self.existing(qpn, false)?;
        forget_work(hca, qpn);
        if let Some(qp) = self.engine.remove(qpn.0) {
            self.rest((*qp).into_queues());
        }
        Ok(())
    }

    pub(in crate::mlx5) fn move_to_error(
        &mut self,
        hca: &mut Hca,
        qpn: Qpn,
    ) -> Result<(), Refusal> {
        self.wake(hca, qpn, self.existing(qpn, false)?.context.with_state(QpState::INIT));
        self.engine.with(hca, qpn.0, Qp::abort);
        Ok(())
    }

    pub(in crate::mlx5) fn modify(
        &mut self,
        hca: &mut Hca,
        (qpn, transition): (Qpn, Transition),
        new: &QpContext,
        optional: Optional,
    ) -> Result<(), Refusal> {
        let old = self.engine.qps().get(qpn.0).map_or(self.existing(qpn, false)?.context, settings);
        let (state, from) = (old.state(), transition.from);
        if state != from {
            return Err(Refusal {
                answer: Status::BAD_QP_STATE,
                diagnosis: wrong_state(state, from),
            });
        }
        let context = transition.apply(hca, old, new, optional)?;
        self.wake(hca, qpn, context);
        self.engine.with(hca, qpn.0, |qp, hca| {
            qp.queues_mut().context = context;
            let attributes = decode(qp.queues(), hca);
            let (send_psn, receive_psn) = (new.send_psn(), new.receive_psn());
            qp.modify(
                hca,
                &Modification { attributes, send_psn, receive_psn, report_drained: false },
            );
        });
        Ok(())
    }
}
