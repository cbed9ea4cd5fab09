//! The request packets of RC, UC and XRC.

use ib_protocol::Packet;
use ib_protocol::diagnosis::Answered;
use ib_protocol::packet::{AtomicEth, AtomicMasks, Immediate, Operation, Reth, Writer, XrcEth};

use super::qp::Qp;
use super::requester::InFlight;
use crate::abi::context::Service;
use crate::abi::entry::Syndrome;
use crate::abi::wqe::{RemoteAddress, SendOpcode};
use crate::hca::Hca;
use crate::transport::WorkError;

#[inline]
fn operation(opcode: SendOpcode, first: bool, last: bool) -> Operation {
    use Operation as Op;
    let [middle, opening] = if opcode.is_write() {
        [Op::WRITE_MIDDLE, Op::WRITE_FIRST]
    } else {
        [Op::SEND_MIDDLE, Op::SEND_FIRST]
    };
    let [closing, only] = match opcode {
        SendOpcode::READ => return Op::READ_REQUEST,
        SendOpcode::COMPARE_SWAP => return Op::COMPARE_SWAP,
        SendOpcode::FETCH_ADD => return Op::FETCH_ADD,
        SendOpcode::MASKED_COMPARE_SWAP => return Op::MASKED_COMPARE_SWAP,
        SendOpcode::MASKED_FETCH_ADD => return Op::MASKED_FETCH_ADD,
        SendOpcode::WRITE => [Op::WRITE_LAST, Op::WRITE_ONLY],
        SendOpcode::WRITE_IMMEDIATE => [Op::WRITE_LAST_IMMEDIATE, Op::WRITE_ONLY_IMMEDIATE],
        SendOpcode::SEND_IMMEDIATE => [Op::SEND_LAST_IMMEDIATE, Op::SEND_ONLY_IMMEDIATE],
        SendOpcode::SEND_INVALIDATE => [Op::SEND_LAST_INVALIDATE, Op::SEND_ONLY_INVALIDATE],
        _ => [Op::SEND_LAST, Op::SEND_ONLY],
    };
    match (first, last) {
        (true, true) => only,
        (true, false) => opening,
        (false, false) => middle,
        (false, true) => closing,
    }
}

impl Qp {
    /// Packet `index` of the WQE in hand, and whether it must loop back. A read that is retried
    /// from the middle asks only for the rest.
    #[inline]
    pub fn connected_packet(
        &self,
        hca: &mut Hca,
        work: &InFlight,
        index: u32,
        wants_ack: bool,
    ) -> Result<(Packet, bool), WorkError> {
        let (wqe, offset) = (&self.requester.wqe, index * self.mtu());
        let operation = operation(work.opcode, index == 0, index + 1 == work.packets);
        let completes_receive =
            (operation.is_send() && !operation.has_more()) || operation.has_immediate();
        let bth = self
            .bth(hca, operation, work.first_psn.plus(index))
            .with_solicited(completes_receive && wqe.control.solicited())
            .with_ack_request(wants_ack);
        let mut writer = self.begin_packet(hca, bth);

        if self.context.service() == Service::XRC {
            writer.put(&XrcEth::default().with_srq(wqe.control.remote_srq()).0);
        }
        if operation.has_reth() {
            let remote: RemoteAddress = wqe.second();
            let reth = Reth::default()
                .with_address(remote.address().wrapping_add(offset.into()))
                .with_rkey(remote.rkey())
                .with_length(work.length - offset);
            writer.put(&reth.0);
        } else if operation.is_atomic() {
            self.put_atomic_headers(&mut writer, operation);
        }
        if operation.has_immediate() || operation.has_invalidate() {
            writer.put(&Immediate::default().with_value(wqe.control.immediate()).0);
        }
        if !work.opcode.fetches() {
            let payload = writer.space((work.length - offset).min(self.mtu()) as usize);
            self.gather(hca, offset, payload)?;
        }
        Ok((writer.finish(), wqe.control.force_loopback()))
    }

    fn put_atomic_headers(&self, writer: &mut Writer, operation: Operation) {
        let remote: RemoteAddress = self.requester.wqe.second();
        let (operands, masks) = self.requester.wqe.operands();
        let header = AtomicEth::default()
            .with_address(remote.address())
            .with_rkey(remote.rkey())
            .with_swap_or_add(operands.swap_or_add())
            .with_compare(operands.compare());
        writer.put(&header.0);
        if operation == Operation::MASKED_COMPARE_SWAP {
            writer.put(
                &AtomicMasks::default()
                    .with_swap(masks.swap_or_add())
                    .with_compare(masks.compare())
                    .0,
            );
        }
    }

    /// Copies from the message of the WQE in hand.
    #[inline]
    pub fn gather(&self, hca: &mut Hca, offset: u32, into: &mut [u8]) -> Result<(), WorkError> {
        let (data, who) = (self.requester.wqe.data(), self.principal(self.context.pd()));
        data.gather(&mut hca.memory, who, offset.into(), into).answer(Syndrome::LOCAL_PROTECTION)
    }
}
