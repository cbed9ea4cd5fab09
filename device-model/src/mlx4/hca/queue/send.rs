//! A send WQE: copied from the ring once, then checked and decoded into a request.

use std::fmt;

use ib_protocol::bail;
use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::packet::{AtomicEth, AtomicMasks};
use transport::{Opcode, Operands, Segment, SendRequest, Sge, WorkError};

use crate::Profile;
use crate::mlx4::abi::context::{QpContext, Service};
use crate::mlx4::abi::wqe::{
    Atomic, Bind, Control, DataPointer, Datagram, FastRegistration, InlineHeader, LargeSend,
    LocalInvalidate, MlxControl, ReliableDatagram, RemoteAddress, SendOpcode, UNIT,
};
use crate::mlx4::hca::Hca;
use crate::mlx4::memory::{Memory, Ring};
use crate::profile::MAX_READ_ENTRIES;

/// Most WQEs fit in one read of this size.
const FIRST_READ: usize = 64;
const ATOMIC_BYTES: u64 = 8;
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
        self.0.get(at..).and_then(L::read).unwrap_or_default()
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
    pub fn decode(hca: &Hca, qp: &QpContext, out: &mut SendRequest) -> Result<(), WorkError> {
        out.data.clear();
        let (control, profile) = (SendWqe::of(out).control(), &hca.profile);
        let (own, size) = (control.opcode(), usize::from(control.units()) * UNIT);
        let (opcode, operand_bytes) = SendWqe::of(out).admit(own, qp, profile)?;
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
        decode_data(out, start..size, qp, profile)?;
        if operand_bytes > 0 || qp.service() == Service::MLX {
            decode_operands(hca, qp, out)?;
        }
        Ok(())
    }

    /// The opcode, and the size of the segments between control and data, if the QP takes it at all.
    #[inline(always)]
    fn admit(
        self,
        own: SendOpcode,
        qp: &QpContext,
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
            Op::SEND_IMMEDIATE => (Opcode::SendImmediate, true, true, address),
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
                let headers = usize::from(self.segment::<LargeSend>(LARGE_SEND).header_bytes());
                let bytes = address + (LargeSend::SIZE + headers).next_multiple_of(UNIT);
                (Opcode::LargeSend, service == Service::UD, features.large_send, bytes)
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

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a WQE has 1,008 bytes at most")]
fn decode_data(
    out: &mut SendRequest,
    std::ops::Range { start: mut at, end }: std::ops::Range<usize>,
    qp: &QpContext,
    profile: &Profile,
) -> Result<(), WorkError> {
    let (opcode, limits, mut entries) = (out.opcode, &profile.limits, 0);
    while at < end {
        let pointer: DataPointer = SendWqe::of(out).segment(at);
        let header = InlineHeader::read(&pointer.0).unwrap_or_default();
        if !header.inline() {
            let length = Some(pointer.length()).filter(|&length| length != 0).unwrap_or(1 << 31);
            let sge = Sge { address: pointer.address(), length, key: pointer.lkey() };
            out.data.push(Segment::Memory(sge));
            (at, entries) = (at + UNIT, entries + 1);
            continue;
        }
        let (start, length) = (at + InlineHeader::SIZE, header.length());
        at = (start + usize::from(length)).next_multiple_of(UNIT);
        if at > end {
            bail!(MALFORMED_WQE, "inline data runs past the end of the WQE");
        } else if length > 0 && opcode.fetches() {
            bail!(BAD_OPERATION, "a {opcode} cannot have inline data");
        }
        out.data.push(Segment::Inline { start: start as u16, length });
    }
    let max_entries =
        limits.send_entries.min(if opcode == Opcode::Read { MAX_READ_ENTRIES } else { u8::MAX });
    let card_max =
        if opcode == Opcode::LargeSend { limits.large_send_bytes } else { limits.message_bytes };
    let (length, max) = (out.data.total(), card_max.min(1 << qp.log_message()));
    if entries > max_entries {
        bail!(
            LIMIT_EXCEEDED,
            "a {opcode} may have {max_entries} data entries, and this has {entries}"
        );
    } else if opcode.is_atomic() && length != ATOMIC_BYTES {
        bail!(BAD_LENGTH, "an atomic needs a buffer of 8 bytes, and this has {length}");
    } else if length > max.into() {
        bail!(BAD_LENGTH, "a message on this QP may have {max} bytes, and this has {length}");
    }
    Ok(())
}

#[inline(never)]
fn decode_operands(hca: &Hca, qp: &QpContext, out: &mut SendRequest) -> Result<(), WorkError> {
    let wqe = SendWqe(&out.data.bytes);
    let (control, remote) = (wqe.control(), wqe.second::<RemoteAddress>());
    out.operands = match qp.service() {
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
            Operands::Datagram(transport::Datagram {
                route: address.route().native(address.sl()),
                qpn: address.dest_qp(),
                qkey: address.qkey(),
                ip_checksum: offloads && control.ip_checksum(),
                transport_checksum: offloads && control.transport_checksum(),
                segment_bytes: large.segment_bytes(),
                headers: headers..headers + usize::from(large.header_bytes()),
            })
        }
        _ if out.opcode.is_atomic() => {
            let [operands, masks] =
                [0, Atomic::SIZE].map(|at| wqe.segment::<Atomic>(OPERANDS + at));
            let header =
                AtomicEth::default().with_address(remote.address()).with_rkey(remote.rkey());
            Operands::Atomic(
                header.with_swap_or_add(operands.swap_or_add()).with_compare(operands.compare()),
                AtomicMasks::default().with_swap(masks.swap_or_add()).with_compare(masks.compare()),
            )
        }
        _ => Operands::Rdma { address: remote.address(), rkey: remote.rkey() },
    };
    Ok(())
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
