//! What a QP context must satisfy, and the rings that it describes.

use ib_protocol::diagnosis::Result;
use ib_protocol::{Mtu, Qpn, bail, ensure};

use super::{Queues, srq_of};
use crate::Profile;
use crate::connectx::UNIT;
use crate::hca::ReceiveQueue;
use crate::hca::qp_context::check_reads;
use crate::mlx5::abi::context::{Migration, QpContext, Receives, Service};
use crate::mlx5::abi::wqe::LOG_BLOCK;
use crate::mlx5::memory::Placement;
use crate::mlx5::{Hca, PORT};
use crate::profile::log2;
use crate::refusal::require;

pub(super) fn check_settings(
    Profile { limits, features, .. }: &Profile,
    context: &QpContext,
) -> Result<()> {
    for path in [context.path(), context.alternate_path()] {
        for (name, value, most) in [
            ("port", path.port().into(), PORT),
            ("P_Key index", path.pkey_index(), limits.pkeys - 1),
            ("GID index", path.gid_index().into(), limits.gids - 1),
        ] {
            ensure!(
                value <= most.into(),
                LIMIT_EXCEEDED,
                "the highest {name} is {most}, and the path has {value}"
            );
        }
    }
    check_reads(limits, context.log_requester_reads(), context.log_responder_reads())?;
    let stays = context.migration() == Migration::MIGRATED || context.service().is_datagram();
    require(stays || features.path_migration, "path migration")
}

/// The code of the MTU that a QP gets. One for datagrams need not give any.
pub(super) fn checked_mtu(profile: &Profile, service: Service, code: u8) -> Result<u8> {
    let max = profile.link().mtu;
    match Mtu::from_code(code) {
        mtu if service.is_datagram() || service == Service::UMR => {
            Ok(mtu.unwrap_or(max).min(max).code())
        }
        Some(mtu) if mtu <= max => Ok(code),
        Some(mtu) => bail!(
            LIMIT_EXCEEDED,
            "the card's MTU is {}, and the path asks for {}",
            max.bytes(),
            mtu.bytes()
        ),
        None => bail!(BAD_PARAMETER, "{code} is not an MTU code"),
    }
}

fn check_service(Profile { features, .. }: &Profile, context: &QpContext) -> Result<()> {
    let service = context.service();
    let exists = match service {
        Service::UC => features.uc,
        Service::XRC => features.xrc,
        Service::DCI | Service::DCT => features.dc,
        _ => service.name().is_some(),
    };
    ensure!(exists, UNSUPPORTED, "this card's profile has no {service} service");
    ensure!(
        context.receives().name().is_some(),
        BAD_PARAMETER,
        "{} is no type of receive queue",
        context.receives()
    );
    require(context.ipoib_mode() <= features.ipoib_checksum.into(), "such offloads for IPoIB")?;
    if context.signs_wqes() || context.cross_channel() != 0 || context.log_dc_streams() != 0 {
        bail!(UNSUPPORTED, "the card has no WQE signatures, cross-channel QPs or DC streams");
    }
    Ok(())
}

/// Checks a new QP's context, and lays its rings out: the receive queue comes first.
pub(super) fn queues(
    hca: &Hca,
    qpn: Qpn,
    context: QpContext,
    placement: Placement<'_>,
) -> Result<Queues> {
    check_service(&hca.profile, &context)?;
    check_settings(&hca.profile, &context)?;
    let (limits, log_unit) = (&hca.profile.limits, log2(UNIT as u64));
    let has_rq = context.receives() == Receives::OWN;
    let receive = has_rq.then(|| (context.log_rq_size(), context.log_rq_stride() + log_unit));
    let send = (!context.no_sq()).then(|| (context.log_sq_size(), LOG_BLOCK));
    if [receive, send].into_iter().flatten().any(|(log_size, _)| log_size > log2(limits.qp_wqes)) {
        bail!(LIMIT_EXCEEDED, "a work queue may have {} WQEs", limits.qp_wqes);
    } else if has_rq && context.log_rq_stride() > log2(limits.receive_entries) {
        bail!(LIMIT_EXCEEDED, "a receive WQE may have {} entries", limits.receive_entries);
    }
    let matches_tags = srq_of(&context).is_some_and(|srq| hca.setup.tag_lists.contains(srq));
    let service = context.service();
    if matches_tags && !matches!(service, Service::RC | Service::DCT) {
        bail!(UNSUPPORTED, "a {service} QP cannot match tags");
    } else if context.offload() > u8::from(matches_tags && service == Service::RC && send.is_none())
    {
        bail!(
            UNSUPPORTED,
            "only an RC QP with a tag-matching SRQ and no send queue has an offload"
        );
    }
    let [receive, send] = match (receive, send) {
        (None, None) => [None, None],
        _ => hca.memory.rings(placement, [receive, send])?,
    };
    let receive = receive.map(|ring| ReceiveQueue::new(ring, context.doorbell_record()));
    Ok(Queues { qpn, context, send, receive, matches_tags })
}
