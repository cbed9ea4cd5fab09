//! What the QP contexts of all generations have in common.
//!
//! Their layouts are different types whose fields have the same names, so most of this is macros.

use ib_protocol::diagnosis::Result;
use ib_protocol::{Diagnosis, ensure};

use crate::codes;
use crate::connectx::QpState;
use crate::profile::{Limits, log2};

/// The attributes that every context has. The generation adds the rest.
macro_rules! shared_attributes {
    ($context:ident, $profile:expr) => {
        transport::QpAttributes {
            state: $crate::hca::work::native(&$crate::hca::work::STATES, $context.state()),
            pd: $context.pd(),
            qkey: $context.qkey(),
            remote_qpn: $context.remote_qpn(),
            mtu: ib_protocol::Mtu::from_code($context.mtu())
                .unwrap_or(ib_protocol::Mtu::B256)
                .bytes(),
            migration: $crate::hca::work::native(
                &$crate::hca::work::MIGRATIONS,
                $context.migration(),
            ),
            ack_interval: 1 << $context.log_ack_interval().min(8),
            retries: $context.retries(),
            rnr_retries: $context.rnr_retries(),
            rnr_timer: $context.rnr_timer(),
            requester_reads: 1 << $context.log_requester_reads(),
            responder_reads: 1 << $context.log_responder_reads(),
            remote_read: $context.remote_read(),
            remote_write: $context.remote_write(),
            remote_atomic: $context.remote_atomic() && $profile.features.atomics,
            ..transport::QpAttributes::default()
        }
    };
}

/// Defines `settings` and `current_context`, which read a generation's context out of a QP.
macro_rules! context_readers {
    ($Hca:ty, $Context:ty) => {
        /// The context, with the states that the engine has moved.
        pub(super) fn settings(qp: &transport::Qp<$Hca>) -> $Context {
            use $crate::hca::work::{MIGRATIONS, STATES, own};
            let transport::QpAttributes { state, migration, .. } = *qp.attributes();
            let context = qp.queues().context.with_state(own(&STATES, state));
            context.with_migration(own(&MIGRATIONS, migration))
        }

        /// As [`settings`], with the PSNs and counters that traffic has moved too.
        #[expect(clippy::cast_possible_truncation, reason = "the context keeps the low 16 bits")]
        pub(super) fn current_context(qp: &transport::Qp<$Hca>) -> $Context {
            let (progress, receive) = (qp.progress(), qp.queues().receive.as_ref());
            settings(qp)
                .with_send_psn(progress.send_psn)
                .with_last_acked_psn(progress.last_acked_psn)
                .with_sq_counter(progress.next_send as u16)
                .with_receive_psn(progress.receive_psn)
                .with_msn(progress.msn)
                .with_rq_counter(receive.map_or(0, |queue| queue.consumed).into())
        }
    };
}

/// Copies the optional parameters that `fields` names: those listed, or else those of every context.
macro_rules! copy_optional {
    ($fields:ident: $into:ident from $from:ident) => {
        $crate::hca::qp_context::copy_optional!($fields: $into from $from {
            ALTERNATE_PATH => alternate_path,
            REMOTE_READ => remote_read,
            REMOTE_WRITE => remote_write,
            REMOTE_ATOMIC => remote_atomic,
            QKEY => qkey,
            RNR_TIMER => rnr_timer,
            REQUESTER_READS => log_requester_reads,
            RESPONDER_READS => log_responder_reads,
            MIGRATION => migration,
            RETRIES => retries,
            RNR_RETRIES => rnr_retries,
        })
    };
    ($fields:ident: $into:ident from $from:ident { $($field:ident => $name:ident,)* }) => {{$(
        if $fields.intersects($crate::connectx::Optional::$field) {
            ib_protocol::layout::paste!($into.[<set_ $name>]($from.$name()));
        }
    )*}};
}

pub(crate) use {context_readers, copy_optional, shared_attributes};

/// Why a QP in `state` cannot take a transition that starts elsewhere.
pub(crate) fn wrong_state(state: QpState, from: QpState) -> Box<Diagnosis> {
    // A driver cannot know that the card has moved a QP on its own, or is still draining it.
    let is_overtaken = matches!(state, QpState::ERROR | QpState::SQ_ERROR | QpState::SQ_DRAINING)
        && from != QpState::RESET;
    let code = if is_overtaken { codes::BAD_OPERATION } else { codes::ILLEGAL_TRANSITION };
    Diagnosis::boxed(
        code,
        format_args!("the QP is in {state}, and the transition starts from {from}"),
    )
}

pub(crate) fn check_reads(limits: &Limits, log_requester: u8, log_responder: u8) -> Result<()> {
    for (role, log, most) in [
        ("requester", log_requester, limits.requester_reads),
        ("responder", log_responder, limits.responder_reads),
    ] {
        ensure!(
            log <= log2(most),
            LIMIT_EXCEEDED,
            "a {role} may have {most} reads in flight, and the QP asks for {}",
            1 << log
        );
    }
    Ok(())
}
