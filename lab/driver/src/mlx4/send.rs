//! Send WQEs, and their doorbells.

use device_model::Region::Bar2;
use device_model::connectx::{INLINE_BOUNDARY, PAGE, Rights};
use device_model::mlx4::abi::register::{SendDoorbell, uar};
use device_model::mlx4::abi::wqe::{
    Bind, Control, Datagram, FastRegistration, LargeSend, LocalInvalidate, SendOpcode,
};

use super::UAR;
use crate::work::{Destination, Flags, Request};
use crate::wqe::{MAX_WQE, Wqe};
use crate::{Access, Error, Host, Qp, Result, Work};

const BLUEFLAME_BUFFER: u64 = uar::BLUEFLAME_REGISTER / 2;
const BLUEFLAME_BLOCK: usize = 64;
const BLUEFLAME_STORE: usize = 8;

/// Appends a request's own segments, and returns its opcode.
fn lay_out(request: &Request, wqe: &mut Wqe) -> Result<SendOpcode> {
    match *request {
        Request::Plain(opcode, ref segments) => wqe.put(segments).and(Ok(opcode)),
        Request::LargeSend { ref headers, segment_bytes } => {
            let length = u16::try_from(headers.len()).unwrap_or(u16::MAX);
            let head =
                LargeSend::default().with_segment_bytes(segment_bytes).with_header_bytes(length);
            wqe.put(&[&head.0, &headers[..]].concat()).and(Ok(SendOpcode::LARGE_SEND))
        }
        Request::Bind(window, to, access) => {
            let segment = Bind::default()
                .with_access(access.rights() & Rights::REMOTE)
                .with_type_2(window.type_2)
                .with_new_key(window.key)
                .with_region_key(to.key)
                .with_start(to.address)
                .with_length(to.length.into());
            wqe.put(&segment.0).and(Ok(SendOpcode::BIND))
        }
        Request::Register(region, list, access) => {
            let segment = FastRegistration::default()
                .with_access(access.rights())
                .with_bindable(access.contains(Access::BIND))
                .with_key(region.key)
                .with_page_list(list.bus_address(0))
                .with_start(region.buffer.address())
                .with_length(region.buffer.length())
                .with_log_page_bytes(region.buffer.paging.log_page.into());
            wqe.put(&segment.0).and(Ok(SendOpcode::FAST_REGISTER))
        }
        Request::Invalidate(key) => wqe
            .put(&LocalInvalidate::default().with_key(key).0)
            .and(Ok(SendOpcode::LOCAL_INVALIDATE)),
    }
}

pub(crate) fn write(host: &mut Host<'_>, qp: Qp, work: &Work) -> Result<Wqe> {
    let pd = host.queue_pair(qp)?.pd;
    write_with(host, qp, work, |wqe| {
        if let Some(Destination { path, qp, qkey, .. }) = work.destination {
            let datagram = Datagram::default()
                .with_route(path.route())
                .with_sl(path.sl_code())
                .with_port(path.port);
            let datagram = datagram.with_mac(path.mac.unwrap_or_default());
            wqe.put(&datagram.with_dest_qp(qp).with_qkey(qkey).with_pd(pd.0).0)?;
        }
        let opcode = lay_out(&work.request, wqe)?;
        wqe.inline(&work.inline, INLINE_BOUNDARY)?;
        wqe.pointers(&work.slices).and(Ok(opcode))
    })
}

/// Hands the card a WQE with the flags of `work`, and what `lay_out` appends.
pub(super) fn write_with(
    host: &mut Host<'_>,
    qp: Qp,
    work: &Work,
    lay_out: impl FnOnce(&mut Wqe) -> Result<SendOpcode>,
) -> Result<Wqe> {
    let (state, has) = (host.queue_pair(qp)?, |flag| work.flags.contains(flag));
    let (buffer, queue) = (state.memory.buffer, &mut state.sends);
    if usize::from(queue.outstanding()) == queue.ids.len() {
        return Err(Error::Full("the send queue"));
    }
    let mut wqe = Wqe::new(queue.stride().min(if has(Flags::BLUEFLAME) {
        BLUEFLAME_BUFFER
    } else {
        MAX_WQE
    }));
    wqe.put(&Control::default().0)?;
    let control = Control::default()
        .with_opcode(lay_out(&mut wqe)?)
        .with_units(wqe.units())
        .with_completion(if has(Flags::UNSIGNALED) { 0 } else { Control::SIGNALED })
        .with_fence(has(Flags::FENCED))
        .with_solicited(has(Flags::SOLICITED))
        .with_ip_checksum(has(Flags::CHECKSUMS))
        .with_transport_checksum(has(Flags::CHECKSUMS))
        .with_strong_order(matches!(work.request, Request::Bind(..) | Request::Invalidate(_)))
        .with_remote_srq(work.remote_srq)
        .with_immediate(work.immediate);
    let mut control = Control(work.force(control.0)).with_owner(queue.is_odd_lap(queue.posted));
    if has(Flags::BLUEFLAME) {
        control = control.with_counter(queue.posted).with_qpn(qp.number);
    }
    wqe.set_head(&control.0);
    let (slot, at) = (queue.slot(queue.posted), queue.offset(queue.posted));
    queue.ids[slot] = work.id;
    queue.posted = queue.posted.wrapping_add(1);
    host.driver.store(buffer, at, wqe.bytes());
    Ok(wqe)
}

pub(crate) fn ring_doorbell(host: &mut Host<'_>, qp: Qp) {
    let doorbell = SendDoorbell::default().with_qpn(qp.number);
    host.write_register(Bar2, u64::from(UAR) * PAGE + uar::SEND_DOORBELL, &doorbell.0);
}

pub(crate) fn copy_to_blueflame(host: &mut Host<'_>, wqe: &Wqe) {
    let second = &mut host.driver.state.mlx4.second_blueflame_buffer;
    let start = u64::from(uar::PAGES + UAR) * PAGE + u64::from(*second) * BLUEFLAME_BUFFER;
    *second = !*second;
    let stores = wqe.padded(BLUEFLAME_BLOCK).chunks(BLUEFLAME_STORE);
    for (at, store) in (start..).step_by(BLUEFLAME_STORE).zip(stores) {
        host.write_register(Bar2, at, store);
    }
}

/// No WQE is valid for the first lap.
pub(crate) fn clear(host: &Host<'_>, qp: Qp) {
    let (state, invalid) =
        (&host.driver.state.qps[&qp.number], Control::default().with_owner(true));
    for (counter, _) in (0..).zip(&state.sends.ids) {
        host.driver.store(state.memory.buffer, state.sends.offset(counter), &invalid.0);
    }
}
