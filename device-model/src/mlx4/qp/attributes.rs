//! A QP context as the engine's attributes, and back.

use ib_protocol::Qpn;
use transport::QpAttributes;

use super::context_checks::has_receive_queue;
use crate::hca::qp_context::{context_readers, shared_attributes};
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
        send_depth: 1 << context.log_sq_size(),
        has_receive_queue: has_receive_queue(context),
        srq: context.has_srq().then(|| context.srq()),
        strips_tag: !context.keeps_tag(),
        path: path(&context.path(), context, hca),
        alternate_path: path(&context.alternate_path(), context, hca),
        ..shared_attributes!(context, hca.profile)
    }
}

context_readers!(Hca, QpContext);
