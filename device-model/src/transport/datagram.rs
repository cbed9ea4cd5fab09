//! UD, and the special QPs, which receive like UD but send headers that the driver built.

use ib_protocol::layout::Layout;
use ib_protocol::mad::{Counter, Mad};
use ib_protocol::packet::{Bth, Deth, Grh, Immediate, Lrh, Operation, View};
use ib_protocol::{Lid, Packet, Qpn};
use ib_protocol::{diagnosis, fail};

use super::offload;
use super::qp::{Qp, begin_packet, path_mask};
use super::requester::InFlight;
use super::responder::{Rejection, payload_len};
use crate::abi::entry::{Cqe, Syndrome, cqe_opcode};
use crate::abi::wqe::{Datagram, MlxControl, OWN_QKEY, SendOpcode};
use crate::counters::count;
use crate::hca::Hca;
use crate::queue::SendWqe;
use crate::transport::WorkError;

/// Every datagram's buffer starts with room for a GRH.
const GRH_ROOM: u32 = 40;
/// The driver leaves room for the ICRC at the end of a prebuilt packet.
const ICRC_ROOM: usize = 4;
/// A 4096-byte payload under every header that a datagram can have.
const MAX_PREBUILT: usize =
    4096 + Lrh::SIZE + Grh::SIZE + Bth::SIZE + Deth::SIZE + Immediate::SIZE + ICRC_ROOM;

impl Qp {
    /// How many packets a UD WQE makes: one, unless it is a large send.
    pub fn datagrams_of(&self, wqe: &SendWqe) -> Result<u32, WorkError> {
        let (mut longest, mut packets) = (wqe.length as usize, 1);
        if wqe.opcode() == SendOpcode::LARGE_SEND {
            let (segment, headers) = wqe.large_send();
            if segment == 0 {
                fail!(
                    Syndrome::LOCAL_QP_OPERATION,
                    MALFORMED_WQE,
                    "a large send has a segment size of zero"
                );
            }
            longest = headers.len() + longest.min(segment.into());
            packets = wqe.length.div_ceil(segment.into()).max(1);
        }
        if longest > self.mtu() as usize {
            fail!(
                Syndrome::LOCAL_LENGTH,
                BAD_LENGTH,
                "a datagram may have {} bytes, and this has {longest}",
                self.mtu()
            );
        }
        Ok(packets)
    }

    /// Packet `index` of the UD WQE in hand, and whether it must loop back.
    #[inline(never)]
    pub fn datagram_packet(
        &self,
        hca: &mut Hca,
        work: &InFlight,
        index: u32,
    ) -> Result<(Packet, bool), WorkError> {
        let wqe = &self.requester.wqe;
        let (address, control): (Datagram, _) = (wqe.second(), wqe.control);
        self.check_address(hca, &address)?;

        let immediate = work.opcode == SendOpcode::SEND_IMMEDIATE;
        let operation =
            if immediate { Operation::SEND_ONLY_IMMEDIATE } else { Operation::SEND_ONLY };
        let bth = self
            .bth(hca, operation, work.first_psn.plus(index))
            .with_dest_qp(address.dest_qp())
            .with_solicited(control.solicited());
        let mut writer =
            begin_packet(hca.agent.port(self.port()), &address.route(), address.sl(), bth);
        let qkey =
            if address.qkey() & OWN_QKEY == 0 { address.qkey() } else { self.context.qkey() };
        writer.put(&Deth::default().with_qkey(qkey).with_source_qp(self.qpn()).0);
        if immediate {
            writer.put(&Immediate::default().with_value(control.immediate()).0);
        }

        if work.opcode == SendOpcode::LARGE_SEND {
            let (segment, headers) = wqe.large_send();
            let offset = index * u32::from(segment);
            let length = work.length.saturating_sub(offset).min(segment.into());
            let frame = writer.space(headers.len() + length as usize);
            let (head, data) = frame.split_at_mut(headers.len());
            head.copy_from_slice(headers);
            self.gather(hca, offset, data)?;
            offload::finish_segment(frame, index, offset, index + 1 == work.packets);
        } else {
            let frame = writer.space(work.length as usize);
            self.gather(hca, 0, frame)?;
            if hca.profile.features.ipoib_checksum {
                offload::insert_checksums(
                    frame,
                    control.ip_checksum(),
                    control.transport_checksum(),
                );
            }
        }
        Ok((writer.finish(), address.force_loopback() || control.force_loopback()))
    }

    fn check_address(&self, hca: &Hca, address: &Datagram) -> Result<(), WorkError> {
        let (pd, port) = (self.context.pd(), self.port());
        if address.pd() != pd {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                WRONG_DOMAIN,
                "the address handle belongs to PD {:#x}, not to PD {pd:#x}",
                address.pd()
            );
        }
        if hca.setup.settings.address_vector_port_check() && address.port() != port {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                BAD_OPERATION,
                "the address handle is for port {}, and the QP is on port {port}",
                address.port()
            );
        }
        Ok(())
    }

    /// The packet of the QP0 or QP1 WQE in hand. The card adds its LID, the lane and the CRCs.
    #[inline(never)]
    pub fn prebuilt_packet(
        &self,
        hca: &mut Hca,
        work: &InFlight,
    ) -> Result<(Packet, bool), WorkError> {
        let mut buffer = [0; MAX_PREBUILT];
        let Some(bytes) = buffer.get_mut(..work.length as usize) else {
            fail!(
                Syndrome::LOCAL_LENGTH,
                BAD_LENGTH,
                "{} bytes are too many for one packet",
                work.length
            );
        };
        self.gather(hca, 0, bytes)?;
        let Some((lrh, grh, bth, body)) = split_headers(bytes)
            .filter(|parts| parts.3.len() <= 4096 + Deth::SIZE + Immediate::SIZE)
        else {
            fail!(
                Syndrome::LOCAL_QP_OPERATION,
                MALFORMED_WQE,
                "{} bytes do not make the headers, payload and ICRC of a packet",
                work.length
            );
        };
        let (control, port) = (self.requester.wqe.control, hca.agent.port(self.port()));
        let mlx = MlxControl(control.0);
        let slid = if mlx.keep_slid() {
            lrh.slid()
        } else {
            Lid(port.lid().0 | lrh.slid().0 & path_mask(port))
        };
        let vl = if mlx.vl15() { Lrh::MANAGEMENT_VL } else { port.vl_for(lrh.sl()) };
        let mut writer = Packet::begin(lrh.with_slid(slid).with_vl(vl), grh, bth);
        writer.put(body);
        Ok((writer.finish(), control.force_loopback()))
    }

    #[inline(never)]
    pub fn take_datagram(&mut self, hca: &mut Hca, view: &View<'_>, pkey_index: u16) {
        let (operation, slid) = (view.bth.operation(), view.lrh.slid());
        let (qkey, own) = (view.deth.qkey(), self.context.qkey());
        if qkey != own && self.special != Some(Qpn::SMI) {
            self.report(
                hca,
                diagnosis!(
                    BAD_QKEY,
                    "a datagram from LID {slid} has Q_Key {qkey:#x}, and the QP has {own:#x}"
                ),
            );
            return hca.agent.bad_qkey(self.port(), view, hca.now);
        }
        let cause = if !matches!(operation, Operation::SEND_ONLY | Operation::SEND_ONLY_IMMEDIATE) {
            "UD has no such operation"
        } else if self.special.is_some() && view.payload.len() > Mad::SIZE {
            // Or any node could break this one's management QPs.
            "it is longer than a MAD"
        } else {
            match self.place_datagram(hca, view, pkey_index) {
                Ok(true) => return,
                Ok(false) => "no receive is posted",
                Err(rejection) if rejection.answer.is_senders_doing() => {
                    count!(hca.counters, self.port(), rq_datagrams_dropped);
                    return self.drop_bad_message(hca, rejection);
                }
                Err(rejection) => return self.reject(hca, rejection),
            }
        };
        count!(hca.counters, self.port(), rq_datagrams_dropped);
        if self.special == Some(Qpn::SMI) {
            hca.agent.port_mut(self.port()).count(Counter::VL15Dropped);
        }
        self.report(
            hca,
            diagnosis!(PACKET_DROPPED, "a {operation} from LID {slid} is dropped: {cause}"),
        );
    }

    fn place_datagram(
        &mut self,
        hca: &mut Hca,
        view: &View<'_>,
        pkey_index: u16,
    ) -> Result<bool, Rejection> {
        if !self.claim_wqe(hca, view)? {
            return Ok(false);
        }
        self.scatter(hca, GRH_ROOM, view.payload)?;
        if let Some(grh) = view.grh {
            self.scatter(hca, 0, &grh.0)?;
        }
        let mut cqe = Cqe::default()
            .with_length(GRH_ROOM + payload_len(view))
            .with_source(view.deth.source_qp().0);
        cqe = if view.bth.operation().has_immediate() {
            cqe.with_opcode(cqe_opcode::RECEIVED_SEND_IMMEDIATE)
                .with_immediate(view.immediate.value())
        } else {
            cqe.with_opcode(cqe_opcode::RECEIVED_SEND).with_immediate(pkey_index.into())
        };
        if hca.setup.settings.ipoib_checksum()
            && hca.profile.features.ipoib_checksum
            && self.special.is_none()
        {
            offload::verify_checksums(view.payload, &mut cqe);
        }
        self.complete_receive(hca, view, cqe);
        Ok(true)
    }
}

fn split_headers(bytes: &[u8]) -> Option<(Lrh, Option<Grh>, Bth, &[u8])> {
    let (mut rest, _) = bytes.split_last_chunk::<ICRC_ROOM>()?;
    let lrh = Lrh::take(&mut rest)?;
    let grh = if lrh.is_global() { Some(Grh::take(&mut rest)?) } else { None };
    Some((lrh, grh, Bth::take(&mut rest)?, rest))
}
