//! A QP context as the engine's attributes, and back. A DC target is kept as a QP context too.

use ib_protocol::ethernet::Mac;
use ib_protocol::mad::sa::Rate;
use ib_protocol::{Lid, Qpn};
use transport::{EthernetRoute, GlobalRoute, QpAttributes, Route};

use super::{Queues, srq_of};
use crate::Profile;
use crate::hca::qp_context::{context_readers, shared_attributes};
use crate::mlx5::abi::context::{
    DctContext, Migration, Path, QpContext, QpState, Receives, Service,
};
use crate::mlx5::{Hca, PORT};
use crate::profile::log2;

const DCT_DRAINED: u8 = 2;

/// The rates past 120 Gb/s in the SA's order have codes of their own, from 1.
pub(super) fn static_rate(code: u8) -> Rate {
    let mbps = match code {
        1..=6 => [56_000, 25_000, 100_000, 200_000, 50_000, 400_000][usize::from(code - 1)],
        _ => return crate::connectx::static_rate(code),
    };
    Rate::at_most(mbps).unwrap_or_default()
}

/// On an Ethernet port, the way to a MAC from the interface that a GID entry belongs to.
pub(super) fn ethernet_route(
    hca: &Hca,
    gid_index: u8,
    destination: Mac,
    udp_source: u16,
) -> Option<EthernetRoute> {
    let port = hca.agent.port(PORT).ethernet()?;
    let (mac, vlan) = port.gid(gid_index).map_or((None, None), |entry| (entry.mac, entry.vlan));
    Some(EthernetRoute { destination, source: mac.unwrap_or(port.mac), vlan, udp_source })
}

fn path(path: &Path, hca: &Hca, is_connected: bool) -> transport::Path {
    let ethernet = ethernet_route(hca, path.gid_index(), path.mac(), path.udp_source())
        .filter(|_| is_connected);
    let global = (path.global() || ethernet.is_some()).then(|| GlobalRoute {
        dgid: path.dgid(),
        gid_index: path.gid_index(),
        traffic_class: path.traffic_class(),
        hop_limit: path.hop_limit(),
        flow_label: path.flow_label(),
        ethernet,
    });
    let rate = static_rate(path.static_rate());
    transport::Path {
        port: PORT,
        pkey_index: path.pkey_index(),
        ack_timeout: path.ack_timeout(),
        route: Route {
            dlid: ethernet.map_or(path.dlid(), |_| Lid(0)),
            sl: ethernet.map_or(path.sl(), |_| path.priority()),
            path_bits: path.path_bits(),
            rate,
            global,
        },
    }
}

/// For QP0 and QP1, the number that the wire knows them by.
pub(super) fn special(service: Service) -> Option<Qpn> {
    [(Service::QP0, Qpn::SMI), (Service::QP1, Qpn::GSI)]
        .into_iter()
        .find(|it| it.0 == service)
        .map(|it| it.1)
}

pub(super) fn decode(
    queues @ Queues { qpn, context, receive, .. }: &Queues,
    hca: &Hca,
) -> QpAttributes {
    let is_connected = matches!(context.service(), Service::RC | Service::UC | Service::XRC);
    QpAttributes {
        qpn: *qpn,
        special: special(context.service()),
        sends_as: Some(context.source_qp()).filter(|source| source.0 != 0),
        service: match context.service() {
            Service::RC | Service::UMR => transport::Service::Rc,
            Service::UC => transport::Service::Uc,
            Service::XRC => transport::Service::Xrc,
            Service::DCI => transport::Service::Dci,
            Service::DCT => transport::Service::Dct,
            Service::RAW => transport::Service::Raw,
            _ => transport::Service::Ud,
        },
        send_depth: match context.no_sq() {
            true if queues.offloads() => super::rendezvous::MAX_STEPS,
            true => 0,
            false => 1 << context.log_sq_size(),
        },
        has_receive_queue: receive.is_some(),
        srq: srq_of(context),
        matches_tags: queues.matches_tags,
        strips_tag: hca.setup.work_queues.get(qpn.0).is_some_and(|queue| !queue.keeps_tag()),
        dc_key: context.dc_key(),
        path: path(&context.path(), hca, is_connected),
        alternate_path: path(&context.alternate_path(), hca, is_connected),
        ..shared_attributes!(context, hca.profile)
    }
}

context_readers!(Hca, QpContext);

/// Copies the fields that a QP's context, or its path, and a DC target's have under one name.
macro_rules! alike {
    ($into:ident, $from:ident: $($field:ident)*) => {
        ib_protocol::layout::paste!($into$(.[<with_ $field>]($from.$field()))*)
    };
}

pub fn dct_context(dct: &DctContext, profile: &Profile) -> QpContext {
    // Its answers have a GRH only if the request had one.
    let (path, context) = (Path::default().with_global(true), QpContext::default());
    alike!(context, dct: user_index counter_set remote_read remote_write remote_atomic rnr_timer srq pd mtu)
        .with_path(alike!(path, dct: traffic_class flow_label port pkey_index gid_index hop_limit))
        .with_service(Service::DCT)
        .with_state(QpState::RTR)
        .with_migration(Migration::MIGRATED)
        .with_no_sq(true)
        .with_receives(Receives::SHARED)
        .with_send_cq(dct.cq())
        .with_receive_cq(dct.cq())
        .with_dc_key(dct.key())
        .with_log_responder_reads(log2(profile.limits.responder_reads))
}

pub fn dct_view(context: &QpContext) -> DctContext {
    let (dct, path) = (DctContext::default(), context.path());
    let dct = alike!(dct, context: user_index counter_set remote_read remote_write remote_atomic rnr_timer srq pd mtu);
    alike!(dct, path: traffic_class flow_label port pkey_index gid_index hop_limit)
        .with_state(if context.state() == QpState::ERROR { DCT_DRAINED } else { 0 })
        .with_cq(context.receive_cq())
        .with_key(context.dc_key())
}
