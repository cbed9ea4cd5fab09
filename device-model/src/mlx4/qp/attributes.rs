//! A QP context as the engine's attributes, and back.

use crate::hca::work::{MIGRATIONS, STATES, native, own};
use ib_protocol::{Mtu, Qpn};
use transport::{Qp, QpAttributes};

use super::context_checks::has_receive_queue;
use crate::mlx4::Hca;
use crate::mlx4::abi::context::{Path, QpContext, Service};

fn path(path: &Path, context: &QpContext, hca: &Hca) -> transport::Path {
    let vlans = &hca.setup.steering.port(path.port()).vlans;
    let vlan =
        vlans.get(usize::from(path.vlan_index())).copied().flatten().filter(|_| path.has_vlan());
    let ethernet = hca.ethernet_route(
        (path.port(), path.route().path_bits()),
        (path.mac(), vlan),
        context.udp_source(),
    );
    let is_connected = matches!(context.service(), Service::RC | Service::UC | Service::XRC);
    transport::Path {
        port: path.port(),
        pkey_index: path.pkey_index().into(),
        ack_timeout: path.ack_timeout(),
        route: path.route().native(path.sl(), ethernet.filter(|_| is_connected)),
    }
}

/// Besides QP0 and QP1, only the QP that sends RoCE v2's MADs has that service and is not raw.
pub(super) fn is_raw(context: &QpContext, special: Option<Qpn>) -> bool {
    context.service() == Service::MLX && special.is_none() && context.roce_mode() == 0
}

pub(super) fn decode(context: &QpContext, special: Option<Qpn>, hca: &Hca) -> QpAttributes {
    QpAttributes {
        qpn: context.qpn(),
        special,
        service: match context.service() {
            Service::RC => transport::Service::Rc,
            Service::UC => transport::Service::Uc,
            Service::XRC => transport::Service::Xrc,
            _ if is_raw(context, special) => transport::Service::Raw,
            _ => transport::Service::Ud,
        },
        state: native(&STATES, context.state()),
        pd: context.pd(),
        send_depth: 1 << context.log_sq_size(),
        has_receive_queue: has_receive_queue(context),
        srq: context.has_srq().then(|| context.srq()),
        qkey: context.qkey(),
        matches_tags: false,
        strips_tag: !context.keeps_tag(),
        remote_qpn: context.remote_qpn(),
        mtu: Mtu::from_code(context.mtu()).unwrap_or(Mtu::B256).bytes(),
        path: path(&context.path(), context, hca),
        alternate_path: path(&context.alternate_path(), context, hca),
        migration: native(&MIGRATIONS, context.migration()),
        ack_interval: 1 << context.log_ack_interval().min(8),
        retries: context.retries(),
        rnr_retries: context.rnr_retries(),
        rnr_timer: context.rnr_timer(),
        requester_reads: 1 << context.log_requester_reads(),
        responder_reads: 1 << context.log_responder_reads(),
        remote_read: context.remote_read(),
        remote_write: context.remote_write(),
        remote_atomic: context.remote_atomic() && hca.profile.features.atomics,
        ..QpAttributes::default()
    }
}

/// The context, with the states that the engine has moved.
pub(super) fn settings(qp: &Qp<Hca>) -> QpContext {
    let QpAttributes { state, migration, .. } = *qp.attributes();
    qp.queues().context.with_state(own(&STATES, state)).with_migration(own(&MIGRATIONS, migration))
}

/// As [`settings`], with the PSNs and counters that traffic has moved too.
#[expect(clippy::cast_possible_truncation, reason = "the context keeps the low 16 bits")]
pub(super) fn current_context(qp: &Qp<Hca>) -> QpContext {
    let progress = qp.progress();
    settings(qp)
        .with_send_psn(progress.send_psn)
        .with_last_acked_psn(progress.last_acked_psn)
        .with_sq_counter(progress.next_send as u16)
        .with_receive_psn(progress.receive_psn)
        .with_msn(progress.msn)
        .with_rq_counter(qp.queues().receive.as_ref().map_or(0, |queue| queue.consumed))
}
