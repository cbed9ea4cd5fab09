//! Raw packet QPs, and the steering that leads every frame to one.

use device_model::mlx4::abi::ethernet::{PortTable, ReceiveQps};

use crate::{Host, Path, Qp, QpAttributes, QpState, Result, Service};

pub(crate) fn start(host: &mut Host<'_>, qp: Qp, port: u8) -> Result<()> {
    host.bring_up(
        qp,
        QpState::ReadyToSend,
        QpAttributes::default().path(Path::default().port(port)),
    )?;
    if host.queue_pair(qp)?.settings.service == Service::FrameSender {
        return Ok(());
    }
    let all =
        ReceiveQps::default().with_base(qp.number).with_takes_others(true).with_others(qp.number);
    host.set_port_table(
        port,
        PortTable::RECEIVE_QPS,
        &all.with_takes_groups(1).with_groups(qp.number).0,
    )
}
