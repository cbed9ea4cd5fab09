//! The QP state machine, as firmware commands drive it.

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::{Mtu, Qpn, bail, ensure};
use transport::{Modification, Qp, QpAttributes};

use super::attributes::{current_context, decode, is_raw, settings};
use super::context_checks::{RAW_MTU, check_service, check_settings, rings};
use super::refused::RefusedQp;
use super::{Qps, Queues};
use crate::hca::ReceiveQueue;
use crate::hca::qp_context::{copy_optional, wrong_state};
use crate::mlx4::Hca;
use crate::mlx4::abi::command::{Opcode, Status};
use crate::mlx4::abi::context::{Optional, QpContext, QpMailbox, QpState, Service};
use crate::mlx4::abi::ethernet::Rss;
use crate::refusal::Refusal;

/// As many as Linux's default table has entries.
const MAX_QPS: usize = 1 << 18;
/// QP0 and QP1 of two ports.
const SPECIAL_QPS: u32 = 4;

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
        use QpState as State;
        let none = Optional::empty();
        let responder = Optional::ROUTE | Optional::SCHEDULE | Optional::RESPONDER_READS;
        let retries = Optional::ACK_TIMEOUT | Optional::RETRIES | Optional::RNR_RETRIES;
        let (from, to, implied) = match opcode {
            Opcode::RST2INIT_QP => (State::RESET, State::INIT, none),
            Opcode::INIT2INIT_QP => (State::INIT, State::INIT, none),
            Opcode::INIT2RTR_QP => (State::INIT, State::RTR, responder | Optional::RNR_TIMER),
            Opcode::RTR2RTS_QP => (State::RTR, State::RTS, retries | Optional::REQUESTER_READS),
            Opcode::RTS2RTS_QP => (State::RTS, State::RTS, none),
            Opcode::SQERR2RTS_QP => (State::SQ_ERROR, State::RTS, none),
            Opcode::RTS2SQD_QP => (State::RTS, State::SQ_DRAINING, none),
            Opcode::SQD2SQD_QP => (State::SQ_DRAINED, State::SQ_DRAINED, none),
            Opcode::SQD2RTS_QP => (State::SQ_DRAINED, State::RTS, none),
            _ => return None,
        };
        Some(Self { from, to, implied })
    }

    /// RTS2SQD changes nothing but the state, so a driver may give it no mailbox.
    pub fn has_mailbox(self) -> bool {
        self.to != QpState::SQ_DRAINING
    }
}

/// Drivers build each mailbox from zero, so only the fields that it names may be copied.
fn merge(old: QpContext, new: &QpContext, fields: Optional) -> QpContext {
    let (mut context, mut path, new_path) = (old, old.path(), new.path());
    let ack_timeout = path.ack_timeout();
    copy_optional!(fields: path from new_path {
        ROUTE => route,
        ROUTE => mac,
        ROUTE => has_vlan,
        ROUTE => vlan_index,
    });
    path.set_ack_timeout(ack_timeout);
    copy_optional!(fields: path from new_path {
        ACK_TIMEOUT => ack_timeout,
        PKEY_INDEX => pkey_index,
        SCHEDULE => schedule,
        COUNTER_SET => counter_set,
    });
    copy_optional!(fields: context from new);
    context.with_path(path)
}

/// Counts a QP as a user of its CQs and SRQ, or no longer.
fn count_uses(hca: &mut Hca, context: &QpContext, change: i32) {
    let srq = context.has_srq().then(|| context.srq());
    hca.count_uses([context.send_cq(), context.receive_cq()], srq, change);
}

impl Qps {
    fn state_of(&self, index: u32) -> QpState {
        self.engine.qps().get(index).map_or(QpState::RESET, |qp| settings(qp).state())
    }

    /// The table index of a QP, if its context may be used.
    fn checked_index(hca: &Hca, qpn: Qpn) -> Result<u32, Refusal> {
        let index = hca.setup.qps.index_of(qpn.0);
        hca.setup.qps.checked_address(index)?;
        Ok(index)
    }

    fn write_back(hca: &mut Hca, index: u32, context: &QpContext) -> Result<()> {
        hca.memory.write_icm(hca.setup.qps.address(index), &context.0)
    }

    pub fn query(&self, hca: &Hca, qpn: Qpn) -> Result<QpContext, Refusal> {
        let qp = self.engine.qps().get(Self::checked_index(hca, qpn)?);
        Ok(qp.map_or_else(|| QpContext::default().with_qpn(qpn), current_context))
    }

    pub fn modify(
        &mut self,
        hca: &mut Hca,
        qpn: Qpn,
        transition: Transition,
        mailbox: &QpMailbox,
        report_drained: bool,
    ) -> Result<(), Refusal> {
        let index = Self::checked_index(hca, qpn)?;
        let (state, from) = (self.state_of(index), transition.from);
        if state != from {
            return Err(Refusal {
                answer: Status::BAD_QP_STATE,
                diagnosis: wrong_state(state, from),
            });
        }
        let (spreads, service) = (mailbox.context().rss(), mailbox.context().service());
        if spreads && service != Service::MLX || mailbox.optional().intersects(Optional::RSS) {
            bail!(
                UNSUPPORTED,
                "only a raw packet QP has receive-side scaling, as RST2INIT sets it"
            );
        }
        if from == QpState::RESET {
            return Ok(self.create(hca, index, mailbox.context().with_qpn(qpn))?);
        }
        let changed = self.engine.with(hca, index, |qp, hca| {
            change(qp, hca, index, transition, mailbox, report_drained)
        });
        Ok(changed.unwrap_or(Ok(()))?)
    }

    fn admit_another(&self) -> Result<()> {
        ensure!(
            self.engine.qps().len() < MAX_QPS,
            LIMIT_EXCEEDED,
            "{MAX_QPS} QPs are already alive"
        );
        Ok(())
    }

    fn create(&mut self, hca: &mut Hca, index: u32, context: QpContext) -> Result<()> {
        let offset = index.wrapping_sub(hca.setup.special_qps);
        let special =
            (hca.setup.special_qps != 0 && offset < SPECIAL_QPS).then_some(Qpn(offset / 2));
        self.admit_another()?;
        self.refused = RefusedQp::of(hca, &context);
        check_service(hca, context.service(), special.is_some())?;
        check_settings(hca, &context)?;
        if let Some(cqn) = [context.send_cq(), context.receive_cq()]
            .into_iter()
            .find(|&cqn| !hca.cqs.contains(cqn))
        {
            bail!(BAD_OBJECT, "CQ {cqn:#x} does not exist");
        }
        if context.has_srq() && !hca.srqs.contains(context.srq()) {
            bail!(BAD_OBJECT, "SRQ {:#x} does not exist", context.srq());
        }
        let (send, receive) = rings(hca, &context)?;
        let context = context.with_state(QpState::INIT);
        Self::write_back(hca, index, &context)?;

        let receive = receive.map(|ring| ReceiveQueue::new(ring, context.doorbell_record()));
        count_uses(hca, &context, 1);
        if context.rss() {
            hca.setup.steering.spreading.insert(index, Rss(context.0));
        }
        let queues =
            Queues { context, send: Some(send), receive, is_raw: is_raw(&context, special) };
        self.engine.insert(index, decode(&context, special, hca), queues);
        Ok(())
    }

    pub fn move_to_error(&mut self, hca: &mut Hca, qpn: Qpn) -> Result<(), Refusal> {
        let index = Self::checked_index(hca, qpn)?;
        if self.state_of(index) == QpState::RESET {
            self.admit_another()?;
            let context = QpContext::default().with_qpn(qpn).with_state(QpState::ERROR);
            Self::write_back(hca, index, &context)?;
            let attributes =
                QpAttributes { has_receive_queue: false, ..decode(&context, None, hca) };
            self.engine.insert(index, attributes, Queues { context, ..Queues::default() });
        }
        self.engine.with(hca, index, Qp::abort);
        Ok(())
    }

    pub fn reset(&mut self, hca: &mut Hca, qpn: Qpn) -> Result<(), Refusal> {
        let index = Self::checked_index(hca, qpn)?;
        hca.setup.steering.spreading.remove(&index);
        if let Some(qp) = self.engine.remove(index) {
            if qp.queues().send.is_some() {
                count_uses(hca, &qp.queues().context, -1);
            }
            if let Err(diagnosis) = Self::write_back(hca, index, &QpContext::default()) {
                hca.outbox.report_on(Object::Qp(qp.attributes().qpn), diagnosis);
            }
        }
        Ok(())
    }
}

fn change(
    qp: &mut Qp<Hca>,
    hca: &mut Hca,
    index: u32,
    Transition { from, to, implied }: Transition,
    mailbox: &QpMailbox,
    report_drained: bool,
) -> Result<()> {
    let (new, special) = (mailbox.context(), qp.attributes().special);
    let mut context = merge(settings(qp), &new, mailbox.optional() | implied).with_state(to);
    if to == QpState::RTR {
        context = with_peer(hca, context, &new, special.is_some())?;
    }
    if from == QpState::RTR {
        context =
            context.with_log_ack_interval(new.log_ack_interval()).with_udp_source(new.udp_source());
    }
    check_settings(hca, &context)?;
    Qps::write_back(hca, index, &context)?;

    (qp.queues_mut().context, qp.queues_mut().is_raw) = (context, is_raw(&context, special));
    let (attributes, send_psn) = (decode(&context, special, hca), new.send_psn());
    qp.modify(
        hca,
        &Modification { attributes, send_psn, receive_psn: new.receive_psn(), report_drained },
    );
    Ok(())
}

/// Adds what only INIT2RTR carries.
fn with_peer(
    hca: &Hca,
    context: QpContext,
    new: &QpContext,
    is_special: bool,
) -> Result<QpContext> {
    let (max, service, mut path) = (hca.profile.link().mtu, context.service(), context.path());
    let mtu = match Mtu::from_code(new.mtu()) {
        _ if service == Service::MLX && !is_special && new.mtu() == RAW_MTU => RAW_MTU,
        Some(mtu) if mtu <= max || matches!(service, Service::UD | Service::MLX) => {
            mtu.min(max).code()
        }
        Some(mtu) => {
            let (max, mtu) = (max.bytes(), mtu.bytes());
            bail!(LIMIT_EXCEEDED, "the card's MTU is {max}, and the path asks for {mtu}");
        }
        None => bail!(BAD_PARAMETER, "{} is not an MTU code", new.mtu()),
    };
    if is_special {
        path.set_second_port(context.qpn().0 % 2 == 1);
    }
    Ok(context
        .with_path(path)
        .with_mtu(mtu)
        .with_roce_mode(new.roce_mode())
        .with_log_message(new.log_message())
        .with_remote_qpn(new.remote_qpn()))
}
