//! A send WQE: copied from the ring once, then checked and decoded into a request.

use std::fmt;

use ib_protocol::bail;
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{Mac, Tag, ether_type};
use ib_protocol::layout::Layout;
use transport::{FrameOptions, Loopback, Opcode, Operands, SendRequest, WorkError};

use super::Queues;
use crate::Profile;
use crate::hca::work::{decode_data, remote_operands, segment};
use crate::mlx4::Hca;
use crate::mlx4::abi::context::{QpContext, Service};
use crate::mlx4::abi::wqe::{
    Atomic, Bind, Control, Datagram, FastRegistration, LargeSend, LocalInvalidate, MlxControl,
    RawControl, ReliableDatagram, RemoteAddress, SendOpcode, UNIT,
};
use crate::mlx4::memory::{Memory, Ring};

/// Most WQEs fit in one read of this size.
const FIRST_READ: usize = 64;

const OPERANDS: usize = Control::SIZE + RemoteAddress::SIZE;
const LARGE_SEND: usize = Control::SIZE + Datagram::SIZE;

/// The copy that a request holds. It may be longer than the WQE.
#[derive(Clone, Copy)]
pub(crate) struct SendWqe<'a>(&'a [u8]);

impl<'a> SendWqe<'a> {
    pub fn of(request: &'a SendRequest) -> Self {
        Self(&request.data.bytes)
    }

    /// Copies the WQE at `index`, if the driver has handed it over.
    #[inline(always)]
    pub fn fetch(ring: &Ring, memory: &Memory, index: u32, out: &mut SendRequest) -> Result<bool> {
        if !Self::is_posted(ring, memory, index)? {
            return Ok(false);
        }
        let (bytes, first) = (&mut out.data.bytes, FIRST_READ.min(ring.stride()));
        if bytes.len() < FIRST_READ {
            bytes.resize(FIRST_READ, 0);
        }
        ring.read(memory, index, 0, &mut bytes[..first])?;
        let control = SendWqe(bytes).control();
        let size = usize::from(control.units()) * UNIT;
        if size > first {
            bytes.resize(size.max(bytes.len()), 0);
            ring.read(memory, index, first, &mut bytes[first..size])?;
        }
        (out.places, out.silent_when_flushed) = (ring.places(size), control.no_error_completion());
        Ok(true)
    }

    /// The driver writes the owner bit last, so it has to be read first, and alone.
    #[inline(always)]
    pub fn is_posted(ring: &Ring, memory: &Memory, index: u32) -> Result<bool> {
        let mut control = Control::default();
        ring.read(memory, index, 0, &mut control.0[..4])?;
        Ok(control.owner() == ring.lap(index))
    }

    fn segment<L: Layout>(self, at: usize) -> L {
        segment(self.0, at)
    }

    pub fn control(self) -> Control {
        self.segment(0)
    }

    /// The segment behind the control segment, whose type the opcode and service decide.
    pub fn second<L: Layout>(self) -> L {
        self.segment(Control::SIZE)
    }

    /// Checks the fetched WQE against its QP, and fills in the request.
    #[inline(always)]
    pub fn decode(hca: &Hca, queues: &Queues, out: &mut SendRequest) -> Result<(), WorkError> {
        out.data.clear();
        let (control, profile, qp) = (SendWqe::of(out).control(), &hca.profile, &queues.context);
        let (own, size) = (control.opcode(), usize::from(control.units()) * UNIT);
        let (opcode, operand_bytes) = SendWqe::of(out).admit(own, queues, profile)?;
        let (start, max) = (Control::SIZE + operand_bytes, profile.limits.send_wqe_bytes);
        let ring_bytes = UNIT << qp.log_sq_stride() << qp.log_sq_size();
        if size < start {
            bail!(MALFORMED_WQE, "a {own} WQE needs {start} bytes, and this has {size}");
        } else if size > max.into() {
            bail!(LIMIT_EXCEEDED, "a send WQE may have {max} bytes, and this has {size}");
        } else if size > ring_bytes {
            bail!(MALFORMED_WQE, "the WQE has {size} bytes, and its whole ring only {ring_bytes}");
        }
        (out.opcode, out.signaled) = (opcode, control.completion() == Control::SIGNALED);
        (out.fence, out.strong_order) = (control.fence(), control.strong_order());
        (out.solicited, out.force_loopback) = (control.solicited(), control.force_loopback());
        (out.immediate, out.remote_srq) = (control.immediate(), control.remote_srq());
        out.operands = Operands::None;
        if matches!(opcode, Opcode::Local(_)) {
            return Ok(());
        }
        decode_data(out, start..size, qp.log_message(), &profile.limits)?;
        if operand_bytes > 0 || qp.service() == Service::MLX {
            decode_operands(hca, queues, out)?;
        }
        Ok(())
    }

    /// The opcode, and the size of the segments between control and data, if the QP takes it at all.
    #[inline(always)]
    fn admit(
        self,
        own: SendOpcode,
        &Queues { context: ref qp, is_raw, .. }: &Queues,
        profile: &Profile,
    ) -> Result<(Opcode, usize), WorkError> {
        use SendOpcode as Op;
        let (service, features, local) = (qp.service(), &profile.features, Opcode::Local(own.0));
        let reliable = matches!(service, Service::RC | Service::XRC);
        let connected = reliable || service == Service::UC;
        let address = if service == Service::UD { Datagram::SIZE } else { 0 };
        let (remote, atomic) = (RemoteAddress::SIZE, RemoteAddress::SIZE + Atomic::SIZE);
        let (opcode, allowed, supported, bytes) = match own {
            Op::SEND => (Opcode::Send, true, true, address),
            Op::SEND_IMMEDIATE => (Opcode::SendImmediate, !is_raw, true, address),
            Op::SEND_INVALIDATE => {
                (Opcode::SendInvalidate, reliable, features.fast_registration, 0)
            }
            Op::WRITE => (Opcode::Write, connected, true, remote),
            Op::WRITE_IMMEDIATE => (Opcode::WriteImmediate, connected, true, remote),
            Op::READ => (Opcode::Read, reliable, true, remote),
            Op::COMPARE_SWAP => (Opcode::CompareSwap, reliable, features.atomics, atomic),
            Op::FETCH_ADD => (Opcode::FetchAdd, reliable, features.atomics, atomic),
            Op::MASKED_FETCH_ADD => (Opcode::MaskedFetchAdd, reliable, features.atomics, atomic),
            Op::MASKED_COMPARE_SWAP => {
                (Opcode::MaskedCompareSwap, reliable, features.atomics, atomic + Atomic::SIZE)
            }
            Op::NOP => (local, true, true, 0),
            Op::BIND => (local, connected, features.memory_windows, Bind::SIZE),
            Op::FAST_REGISTER => {
                let allowed = connected && qp.fast_registration();
                (local, allowed, features.fast_registration, FastRegistration::SIZE)
            }
            Op::LOCAL_INVALIDATE => {
                (local, connected, features.fast_registration, LocalInvalidate::SIZE)
            }
            Op::LARGE_SEND => {
                let headers =
                    usize::from(self.segment::<LargeSend>(Control::SIZE + address).header_bytes());
                let bytes = address + (LargeSend::SIZE + headers).next_multiple_of(UNIT);
                (Opcode::LargeSend, service == Service::UD || is_raw, features.large_send, bytes)
            }
            _ => bail!(MALFORMED_WQE, "{own} is not a send opcode"),
        };
        if !supported {
            bail!(UNSUPPORTED, "this card's profile has no {own}");
        } else if !allowed {
            bail!(BAD_OPERATION, "this {service} QP cannot do a {own}");
        }
        Ok((opcode, bytes))
    }

    /// The segments in words, for traces. The data is shown as far as it has been decoded.
    pub fn describe(request: &'a SendRequest, service: Service) -> impl fmt::Display {
        let (wqe, control) = (Self::of(request), Self::of(request).control());
        fmt::from_fn(move |f| {
            write!(f, "{} {control:?}", control.opcode())?;
            let mut show = |segment: &dyn fmt::Debug| write!(f, " {segment:?}");
            match (service, control.opcode()) {
                (_, SendOpcode::NOP) => {}
                (Service::UD, _) => show(&wqe.second::<Datagram>())?,
                (Service::RD, _) => show(&wqe.second::<ReliableDatagram>())?,
                (_, SendOpcode::BIND) => show(&wqe.second::<Bind>())?,
                (_, SendOpcode::FAST_REGISTER) => show(&wqe.second::<FastRegistration>())?,
                (_, SendOpcode::LOCAL_INVALIDATE) => show(&wqe.second::<LocalInvalidate>())?,
                (_, opcode) if opcode.is_write() || opcode.fetches() => {
                    show(&wqe.second::<RemoteAddress>())?;
                }
                _ => {}
            }
            if control.opcode().is_atomic() {
                show(&wqe.segment::<Atomic>(OPERANDS))?;
            }
            match control.opcode() {
                SendOpcode::LARGE_SEND if service == Service::MLX => {
                    show(&wqe.second::<LargeSend>())?
                }
                SendOpcode::LARGE_SEND => show(&wqe.segment::<LargeSend>(LARGE_SEND))?,
                SendOpcode::MASKED_COMPARE_SWAP => {
                    show(&wqe.segment::<Atomic>(OPERANDS + Atomic::SIZE))?
                }
                _ => {}
            }
            write!(f, "{}", request.data)
        })
    }
}

#[inline(never)]
fn decode_operands(hca: &Hca, queues: &Queues, out: &mut SendRequest) -> Result<(), WorkError> {
    let (wqe, qp) = (SendWqe(&out.data.bytes), &queues.context);
    let control = wqe.control();
    out.operands = match qp.service() {
        _ if queues.is_raw => Operands::Frame(frame_options(wqe)),
        Service::MLX => {
            let mlx = MlxControl(control.0);
            Operands::Prebuilt { keeps_slid: mlx.keep_slid(), uses_vl15: mlx.vl15() }
        }
        Service::UD => {
            let (address, large) = (wqe.second::<Datagram>(), wqe.segment::<LargeSend>(LARGE_SEND));
            check_address(hca, qp, &address)?;
            out.force_loopback |= address.force_loopback();
            let (offloads, headers) =
                (hca.profile.features.ipoib_checksum, LARGE_SEND + LargeSend::SIZE);
            let (source, vlan) =
                ((qp.path().port(), qp.path().route().path_bits()), address.vlan());
            let destination = (address.mac(), (1..=Tag::MAX_VLAN).contains(&vlan).then_some(vlan));
            let [low, high, ..] = (qp.qpn().0 ^ address.dest_qp().0).to_le_bytes();
            let ethernet = hca.ethernet_route(source, destination, u16::from_le_bytes([low, high]));
            Operands::Datagram(transport::Datagram {
                route: address.route().native(address.sl(), ethernet),
                qpn: address.dest_qp(),
                qkey: address.qkey(),
                ip_checksum: offloads && control.ip_checksum(),
                transport_checksum: offloads && control.transport_checksum(),
                segment_bytes: large.segment_bytes(),
                headers: headers..headers + usize::from(large.header_bytes()),
            })
        }
        _ => remote_operands(wqe.0, Control::SIZE, out.opcode),
    };
    Ok(())
}

fn frame_options(wqe: SendWqe<'_>) -> FrameOptions {
    let (control, raw, large) =
        (wqe.control(), RawControl(wqe.control().0), wqe.second::<LargeSend>());
    let kind = if raw.inserts_tag() { ether_type::VLAN } else { ether_type::SERVICE_VLAN };
    let tag = Tag::default().with_ether_type(kind).with_control(raw.tag());
    let (([a, b], [c, d, e, f]), headers) =
        ((raw.mac_high(), raw.mac_low()), Control::SIZE + LargeSend::SIZE);
    FrameOptions {
        tag: (raw.inserts_tag() || raw.inserts_service_tag()).then_some(tag),
        loopback: Loopback::IfFor(Mac([a, b, c, d, e, f])),
        ip_checksum: control.ip_checksum(),
        transport_checksum: control.transport_checksum(),
        segment_bytes: large.segment_bytes(),
        headers: headers..headers + usize::from(large.header_bytes()),
    }
}

fn check_address(hca: &Hca, qp: &QpContext, address: &Datagram) -> Result<(), WorkError> {
    let ((pd, port), (own_pd, own_port)) =
        ((address.pd(), address.port()), (qp.pd(), qp.path().port()));
    if pd != own_pd {
        bail!(WRONG_DOMAIN, "the address handle belongs to PD {pd:#x}, not to PD {own_pd:#x}");
    } else if hca.setup.settings.address_vector_port_check() && port != own_port {
        bail!(
            BAD_OPERATION,
            "the address handle is for port {port}, and the QP is on port {own_port}"
        );
    }
    Ok(())
}
