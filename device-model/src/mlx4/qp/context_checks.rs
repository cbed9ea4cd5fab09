//! What a QP context must satisfy, and the rings that it describes.

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, diagnosis, ensure};

use crate::hca::qp_context::check_reads;
use crate::mlx4::Hca;
use crate::mlx4::abi::context::{Migration, Path, QpContext, Service};
use crate::mlx4::abi::wqe::UNIT;
use crate::mlx4::memory::Ring;
use crate::profile::log2;
use crate::refusal::require;

/// The MTU code of a raw packet QP.
pub(super) const RAW_MTU: u8 = 7;

fn check_path(hca: &Hca, path: &Path) -> Result<()> {
    let limits = &hca.profile.limits;
    for (name, value, most) in [
        ("port", path.port(), limits.ports),
        ("P_Key index", path.pkey_index(), limits.pkeys - 1),
        ("GID index", path.route().gid_index(), limits.gids - 1),
    ] {
        ensure!(
            value <= most,
            LIMIT_EXCEEDED,
            "the highest {name} is {most}, and the path has {value}"
        );
    }
    Ok(())
}

pub(super) fn check_settings(hca: &Hca, context: &QpContext) -> Result<()> {
    check_path(hca, &context.path())?;
    if context.rss() {
        // Its hash lies over the rest.
        return Ok(());
    }
    check_path(hca, &context.alternate_path())?;
    check_reads(&hca.profile.limits, context.log_requester_reads(), context.log_responder_reads())?;
    let room = hca.setup.settings.log_reads_per_qp();
    ensure!(
        context.log_responder_reads() <= room,
        LIMIT_EXCEEDED,
        "INIT_HCA gave each QP room to answer {} reads, and this one asks for {}",
        1 << room,
        1 << context.log_responder_reads()
    );
    let is_migrated =
        context.migration() == Migration::MIGRATED || context.service() == Service::MLX;
    require(is_migrated || hca.profile.features.path_migration, "path migration")
}

pub(super) fn check_service(hca: &Hca, service: Service, special: bool) -> Result<()> {
    let features = &hca.profile.features;
    match service {
        Service::MLX if hca.profile.has_ethernet() => Ok(()),
        _ if special != (service == Service::MLX) => Err(diagnosis!(
            BAD_PARAMETER,
            "QP0 and QP1, and no others, have the MLX service; this QP has {service}"
        )),
        Service::RC | Service::UD | Service::MLX => Ok(()),
        Service::UC if features.uc => Ok(()),
        Service::XRC if features.xrc => Ok(()),
        Service::RD => {
            Err(diagnosis!(UNSUPPORTED, "the card has no RD (reliable datagram) service"))
        }
        _ => Err(diagnosis!(UNSUPPORTED, "this card's profile has no {service} service")),
    }
}

/// A QP that only sends frames names the smallest RQ, and a doorbell record, that do not exist.
pub(super) fn has_receive_queue(context: &QpContext) -> bool {
    let is_smallest = (context.log_rq_size(), context.log_rq_stride()) == (0, 0);
    let only_sends = context.service() == Service::MLX && is_smallest && context.mtu() == RAW_MTU;
    !context.has_srq() && context.service() != Service::XRC && !only_sends
}

/// Lays out the two rings. The one with the larger stride comes first, and the SQ wins a tie.
pub(super) fn rings(hca: &Hca, context: &QpContext) -> Result<(Ring, Option<Ring>)> {
    let limits = &hca.profile.limits;
    let log_unit = log2(UNIT as u64);
    let send = (context.log_sq_size(), context.log_sq_stride() + log_unit);
    // The RQ's geometry is garbage where there is no RQ.
    let has_rq = has_receive_queue(context);
    let receive = has_rq.then(|| (context.log_rq_size(), context.log_rq_stride() + log_unit));

    let most_wqes = limits.qp_wqes;
    if receive.into_iter().chain([send]).any(|(log_size, _)| log_size > log2(most_wqes))
        && context.service() != Service::XRC
    {
        bail!(LIMIT_EXCEEDED, "a work queue may have {most_wqes} WQEs");
    }
    if receive.is_some_and(|(_, log_stride)| log_stride > log_unit + log2(limits.receive_entries)) {
        bail!(LIMIT_EXCEEDED, "a receive WQE may have {} entries", limits.receive_entries);
    }

    let bytes = |(log_size, log_stride): (u8, u8)| 1u64 << (log_size + log_stride);
    let ring = |skip: u64, (log_size, log_stride): (u8, u8)| {
        let start = u64::from(context.page_offset64()) * 64 + skip;
        Ring::new(context.mtt_offset(), context.log_page(), start, log_size, log_stride)
    };
    Ok(match receive {
        None => (ring(0, send)?, None),
        Some(receive) if receive.1 > send.1 => {
            (ring(bytes(receive), send)?, Some(ring(0, receive)?))
        }
        Some(receive) => (ring(0, send)?, Some(ring(bytes(send), receive)?)),
    })
}
