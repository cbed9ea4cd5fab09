//! A send WQE: copied from the ring once, then decoded and checked.

use std::fmt;

use ib_protocol::diagnosis::Result;
use ib_protocol::fail;
use ib_protocol::layout::Layout;

use super::data_list::{DataList, Segment};
use crate::Profile;
use crate::abi::context::{QpContext, Service};
use crate::abi::entry::Syndrome;
use crate::abi::wqe::{
    Atomic, Bind, Control, Datagram, FastRegistration, LargeSend, LocalInvalidate,
    ReliableDatagram, RemoteAddress, SendOpcode, UNIT,
};
use crate::memory::{Memory, Ring};
use crate::profile::MAX_READ_ENTRIES;
use crate::transport::WorkError;

/// Most WQEs fit in one read of this size.
const FIRST_READ: usize = 64;
const ATOMIC_BYTES: u64 = 8;

#[derive(Default)]
pub(crate) struct SendWqe {
    /// Grows to the largest WQE that its queue has held.
    bytes: Vec<u8>,
    /// The WQE's place in the queue, once it has been decoded.
    pub counter: Option<u32>,
    pub control: Control,
    data_start: usize,
    /// Of the message.
    pub length: u32,
}

impl SendWqe {
    /// Copies the WQE at `counter`, if the driver has handed it over.
    #[inline(always)]
    pub fn fetch(&mut self, ring: &Ring, memory: &Memory, counter: u32) -> Result<bool> {
        // The driver writes the owner bit last, so it has to be read first, and alone.
        let mut control = Control::default();
        ring.read(memory, counter, 0, &mut control.0[..4])?;
        if control.owner() != ring.lap(counter) {
            return Ok(false);
        }
        self.counter = None;
        let first = FIRST_READ.min(ring.stride());
        ring.read(memory, counter, 0, self.room(0..first))?;
        self.control = self.segment(0);
        if self.size() > first {
            ring.read(memory, counter, first, self.room(first..self.size()))?;
        }
        Ok(true)
    }

    #[inline]
    fn room(&mut self, part: std::ops::Range<usize>) -> &mut [u8] {
        if self.bytes.len() < part.end {
            self.bytes.resize(part.end, 0);
        }
        &mut self.bytes[part]
    }

    #[inline]
    fn size(&self) -> usize {
        usize::from(self.control.units()) * UNIT
    }

    /// How many places of the ring the WQE takes.
    #[inline]
    pub fn places(&self, ring: &Ring) -> u32 {
        u32::try_from(self.size().div_ceil(ring.stride())).unwrap_or(1).max(1)
    }

    #[inline]
    pub fn opcode(&self) -> SendOpcode {
        self.control.opcode()
    }

    #[inline]
    fn segment<L: Layout>(&self, at: usize) -> L {
        self.bytes.get(at..).and_then(L::read).unwrap_or_default()
    }

    /// The segment behind the control segment, whose type the opcode and service decide.
    #[inline]
    pub fn second<L: Layout>(&self) -> L {
        self.segment(Control::SIZE)
    }

    /// An atomic's operands, and the masks that only a masked compare-and-swap has.
    pub fn operands(&self) -> (Atomic, Atomic) {
        let at = Control::SIZE + RemoteAddress::SIZE;
        (self.segment(at), self.segment(at + Atomic::SIZE))
    }

    /// A large send's segment size, and the headers to repeat.
    pub fn large_send(&self) -> (u16, &[u8]) {
        let at = Control::SIZE + Datagram::SIZE;
        let segment: LargeSend = self.segment(at);
        let headers = self.bytes.get(at + LargeSend::SIZE..).unwrap_or_default();
        (segment.segment_bytes(), headers.get(..segment.header_bytes().into()).unwrap_or_default())
    }

    #[inline]
    pub fn data(&self) -> DataList<'_> {
        DataList::of_send(self.bytes.get(self.data_start..self.size()).unwrap_or_default())
    }

    /// Checks the fetched WQE against its QP, and finds its data.
    #[inline(always)]
    pub fn decode(
        &mut self,
        counter: u32,
        qp: &QpContext,
        profile: &Profile,
    ) -> Result<(), WorkError> {
        let (opcode, size) = (self.opcode(), self.size());
        self.data_start = Control::SIZE + self.operand_bytes(qp, profile)?;
        if size < self.data_start {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                MALFORMED_WQE,
                "a {opcode} WQE needs {} bytes, and this has {size}",
                self.data_start
            );
        }
        if size > profile.limits.send_wqe_bytes.into() {
            let most = profile.limits.send_wqe_bytes;
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                LIMIT_EXCEEDED,
                "a send WQE may have {most} bytes, and this has {size}"
            );
        }
        let ring_bytes = UNIT << qp.log_sq_stride() << qp.log_sq_size();
        if size > ring_bytes {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                MALFORMED_WQE,
                "the WQE has {size} bytes, and its whole ring only {ring_bytes}"
            );
        }
        self.length = if opcode.is_local() { 0 } else { self.measure(qp, profile)? };
        self.counter = Some(counter);
        Ok(())
    }

    /// The size of the segments between control and data, if the QP takes this opcode at all.
    #[inline(always)]
    fn operand_bytes(&self, qp: &QpContext, profile: &Profile) -> Result<usize, WorkError> {
        use SendOpcode as Op;
        let (opcode, service, features) = (self.opcode(), qp.service(), &profile.features);
        let reliable = matches!(service, Service::RC | Service::XRC);
        let connected = reliable || service == Service::UC;
        let address = if service == Service::UD { Datagram::SIZE } else { 0 };
        let atomic = RemoteAddress::SIZE + Atomic::SIZE;
        let (allowed, supported, bytes) = match opcode {
            Op::NOP => (true, true, 0),
            Op::SEND | Op::SEND_IMMEDIATE => (true, true, address),
            Op::SEND_INVALIDATE => (reliable, features.fast_registration, 0),
            Op::WRITE | Op::WRITE_IMMEDIATE => (connected, true, RemoteAddress::SIZE),
            Op::READ => (reliable, true, RemoteAddress::SIZE),
            Op::COMPARE_SWAP | Op::FETCH_ADD | Op::MASKED_FETCH_ADD => {
                (reliable, features.atomics, atomic)
            }
            Op::MASKED_COMPARE_SWAP => (reliable, features.atomics, atomic + Atomic::SIZE),
            Op::BIND => (connected, features.memory_windows, Bind::SIZE),
            Op::FAST_REGISTER => (
                connected && qp.fast_registration(),
                features.fast_registration,
                FastRegistration::SIZE,
            ),
            Op::LOCAL_INVALIDATE => (connected, features.fast_registration, LocalInvalidate::SIZE),
            Op::LARGE_SEND => {
                let headers = self.segment::<LargeSend>(Control::SIZE + address).header_bytes();
                let bytes = (LargeSend::SIZE + usize::from(headers)).next_multiple_of(UNIT);
                (service == Service::UD, features.large_send, address + bytes)
            }
            _ => {
                fail!(Syndrome::LOCAL_QP_OPERATION, MALFORMED_WQE, "{opcode} is not a send opcode")
            }
        };
        if !supported {
            fail!(Syndrome::LOCAL_QP_OPERATION, UNSUPPORTED, "this card's profile has no {opcode}");
        }
        if !allowed {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                BAD_OPERATION,
                "this {service} QP cannot do a {opcode}"
            );
        }
        Ok(bytes)
    }

    #[inline(always)]
    fn measure(&self, qp: &QpContext, profile: &Profile) -> Result<u32, WorkError> {
        let (opcode, limits) = (self.opcode(), &profile.limits);
        let (mut list, mut length, mut entries) = (self.data(), 0, 0);
        while let Some(segment) = list.next_segment() {
            match segment {
                Segment::Cut => fail!(
                    Syndrome::LOCAL_QP_OPERATION,
                    MALFORMED_WQE,
                    "inline data runs past the end of the WQE"
                ),
                Segment::Inline([_, ..]) if opcode.fetches() => {
                    fail!(
                        Syndrome::LOCAL_QP_OPERATION,
                        BAD_OPERATION,
                        "a {opcode} cannot have inline data"
                    )
                }
                Segment::Inline(_) => {}
                Segment::Pointer { .. } => entries += 1,
            }
            length += segment.len();
        }
        let most_entries = limits.send_entries.min(if opcode == SendOpcode::READ {
            MAX_READ_ENTRIES
        } else {
            u8::MAX
        });
        if entries > most_entries {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                LIMIT_EXCEEDED,
                "a {opcode} may have {most_entries} data entries, and this has {entries}"
            );
        }
        if opcode.is_atomic() && length != ATOMIC_BYTES {
            fail!(
                Syndrome::LOCAL_LENGTH,
                BAD_LENGTH,
                "an atomic needs a buffer of 8 bytes, and this has {length}"
            );
        }
        let card_most = if opcode == SendOpcode::LARGE_SEND {
            limits.large_send_bytes
        } else {
            limits.message_bytes
        };
        let most = card_most.min(1 << qp.log_message());
        match u32::try_from(length) {
            Ok(length) if length <= most => Ok(length),
            _ => fail!(
                Syndrome::LOCAL_LENGTH,
                BAD_LENGTH,
                "a message on this QP may have {most} bytes, and this has {length}"
            ),
        }
    }

    /// The segments in words, for traces. The data is shown once the WQE has been decoded.
    pub fn describe(&self, service: Service) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "{} {:?}", self.opcode(), self.control)?;
            self.describe_operands(service, f)?;
            let mut list = self.data();
            while self.counter.is_some()
                && !self.opcode().is_local()
                && let Some(segment) = list.next_segment()
            {
                write!(f, " {segment}")?;
            }
            Ok(())
        })
    }

    fn describe_operands(&self, service: Service, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut show = |segment: &dyn fmt::Debug| write!(f, " {segment:?}");
        match (service, self.opcode()) {
            (_, SendOpcode::NOP) => Ok(()),
            (Service::UD, SendOpcode::LARGE_SEND) => {
                show(&self.second::<Datagram>())?;
                show(&self.segment::<LargeSend>(Control::SIZE + Datagram::SIZE))
            }
            (Service::UD, _) => show(&self.second::<Datagram>()),
            (Service::RD, _) => show(&self.second::<ReliableDatagram>()),
            (_, SendOpcode::BIND) => show(&self.second::<Bind>()),
            (_, SendOpcode::FAST_REGISTER) => show(&self.second::<FastRegistration>()),
            (_, SendOpcode::LOCAL_INVALIDATE) => show(&self.second::<LocalInvalidate>()),
            (_, opcode) if opcode.is_atomic() => {
                let (operands, masks) = self.operands();
                show(&self.second::<RemoteAddress>())?;
                show(&operands)?;
                if opcode == SendOpcode::MASKED_COMPARE_SWAP { show(&masks) } else { Ok(()) }
            }
            (_, opcode) if opcode.is_write() || opcode.fetches() => {
                show(&self.second::<RemoteAddress>())
            }
            _ => Ok(()),
        }
    }
}
