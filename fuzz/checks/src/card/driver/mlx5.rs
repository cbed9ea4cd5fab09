//! What the faulty driver does to an mlx5 card alone: nested keys, DC, any command, and any register
//! write.

use device_model::Region::{Bar0, Config};
use device_model::connectx::PAGE;
use device_model::mlx4::abi::wqe::SendOpcode;
use device_model::mlx5::abi::command::{HEAD, Opcode, PAGES};
use device_model::mlx5::abi::context::KeyContext;
use device_model::mlx5::abi::devx::SHARED;
use device_model::mlx5::abi::register::{bar, uar};
use device_model::mlx5::abi::wqe::{self, KeyFields, Umr};
use lab::Family;
use lab::driver::{
    Access, Command, Path, QpAttributes, QpSettings, QpState, Result, Service, Slice, Work,
};

use super::{Faulty, work};
use crate::card::hosts::CLIENT;
use crate::choices::Choices;

/// The gateway's first register, and its spaces.
const GATEWAY: u64 = 0xc4;
const SPACES: [u32; 5] = [2, 3, 4, 0xa, 7];
const DC_KEY: u64 = 7;

impl Faulty {
    /// Any command, on one of the driver's objects, with that object's context for a mailbox.
    pub(super) fn mlx5_command(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        use Opcode as Op;
        let (end, srq) = (self.objects.ends[index], self.objects.srq.number);
        let mut host = self.hosts.on(CLIENT);
        let all = Vec::from_iter(Family::Mlx5.commands().map(|(_, opcode)| Opcode(opcode)));
        let (query, number, opcodes): (_, _, &[_]) = match choose.below(8) {
            0 => (Op::QUERY_CQ, end.cq.number, &[Op::CREATE_CQ, Op::MODIFY_CQ, Op::DESTROY_CQ]),
            1 => (Op::QUERY_EQ, host.completion_eq()?, &[Op::CREATE_EQ, Op::DESTROY_EQ]),
            2 => (Op::QUERY_MKEY, self.offered.key >> 8, &[Op::CREATE_MKEY, Op::DESTROY_MKEY]),
            3 => (Op::QUERY_RMP, srq, &[Op::CREATE_RMP, Op::MODIFY_RMP, Op::DESTROY_RMP]),
            4 => (Op::QUERY_QP, end.qp.number.0, &[Op::CREATE_QP, Op::CREATE_DCT, Op::RTS2RTS_QP]),
            5 => (Op::QUERY_QP, end.qp.number.0, &all),
            _ => (Op::QUERY_HCA_CAP, 0, &all),
        };
        let mut mailbox = vec![0; PAGES - HEAD];
        host.exchange(Command::new(query, number), &mut mailbox)?;
        choose.spoil(&mut mailbox);
        let page = end.region.buffer.bus_address(0);
        let page = choose.mostly(page, Choices::wide);
        mailbox.extend(page.to_be_bytes().repeat(choose.pick(&[8, 8, 1, 0, 200])));
        mailbox.truncate(choose.mostly(usize::MAX, |choose| choose.any::<u8>().into()));
        let opcode = choose.pick(opcodes);
        let is_new = opcode.name().is_some_and(|name| name.starts_with("CREATE"));
        let command =
            Command::new(opcode, choose.mostly(if is_new { 0 } else { number }, Choices::number))
                .opmod(choose.pick(&[0, 0, 1, 2, 3, 7]))
                .input(choose.mostly(0, Choices::number).into())
                .mailbox(&mailbox);
        // The first user contexts have these numbers.
        let command = command.user(choose.mostly(0, |choose| choose.pick(&[1, 1, 2, SHARED])));
        host.exchange(command, &mut vec![0; choose.pick(&[0, 8, 600, 5000])]).map(drop)
    }

    pub(super) fn use_mlx5_verb(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, own) = (self.objects.ends[index], Path::to(self.hosts.lid(CLIENT, 1)));
        let (mut host, length) = (self.hosts.on(CLIENT), work::length(choose));
        let here = work::local(choose, end, length);
        match choose.below(6) {
            3.. => self.use_offload(choose, index),
            // The next key has the next index and tag, so a list can name its own key.
            0 => {
                let below = choose
                    .pick(&[self.offered, here.with_key(self.offered.key.wrapping_add(0x101))]);
                let key = host.create_indirect_key(end.pd, &[here, below, below], Access::ALL)?;
                self.offered = Slice::new(0, length.saturating_add(100), key);
                host.post_send(end.qp, &Work::send(&[self.offered]))
            }
            1 => {
                let umr = Umr::default()
                    .with_is_inline(choose.any())
                    .with_has_offset(choose.any())
                    .with_offset_low(choose.mostly(0, Choices::short))
                    .with_list_units(choose.mostly(1, Choices::short))
                    .with_fields(KeyFields::from_bits_truncate(choose.any::<u32>().into()));
                let context = KeyContext::default()
                    .with_length(choose.wide())
                    .with_log_page_bytes(choose.below(64));
                let piece = wqe::Piece::default()
                    .with_address(here.address)
                    .with_length(length)
                    .with_key(here.key);
                let mut segments = [&umr.0[..], &context.0, &piece.0].concat();
                choose.spoil(&mut segments);
                let key = choose.pick(&[self.offered.key, self.objects.fast_key]);
                host.post_send(
                    end.qp,
                    &Work::raw(SendOpcode(wqe::SendOpcode::UMR.0), &segments).immediate(key),
                )
            }
            _ => {
                let settings = QpSettings::default().send_depth(4).dc_key(DC_KEY);
                let target = settings.service(Service::DcTarget).srq(self.objects.srq);
                let target = host.create_qp(end.pd, end.cq, target)?;
                let initiator =
                    host.create_qp(end.pd, end.cq, settings.service(Service::DcInitiator))?;
                host.bring_up(
                    initiator,
                    QpState::ReadyToSend,
                    QpAttributes::default().ack_timeout(1),
                )?;
                let work = choose.pick(&[Work::write, Work::read])(&[here], self.offered);
                let key = choose.mostly(DC_KEY, Choices::wide);
                host.post_send(initiator, &work.to_target(own, target.number, key))?;
                host.post_send(
                    initiator,
                    &Work::send(&[here]).to_target(own, target.number, DC_KEY),
                )
            }
        }
    }

    pub(super) fn write_mlx5_register(&mut self, choose: &mut Choices, index: usize) {
        const UAR: u64 = uar::FIRST as u64 * PAGE;
        let (end, anywhere) = (self.objects.ends[index], choose.wide());
        let (region, base) = choose.pick(&[
            (Bar0, UAR + uar::SEND),
            (Bar0, UAR + uar::CQ_ARM),
            (Bar0, UAR + uar::EQ_ARM),
            (Bar0, UAR + PAGE + uar::SEND),
            (Bar0, anywhere),
            (Bar0, bar::QUEUE_HIGH),
            (Bar0, bar::COMMAND_DOORBELL),
            (Bar0, bar::CLOCK),
            (Bar0, bar::MSIX_TABLE),
            (Config, GATEWAY),
            (Config, GATEWAY + 12),
            (Config, anywhere % 0x200),
        ]);
        let at = base.wrapping_add(choose.pick(&[0, 0, 0, 4, 8, 12, 1, 24]));
        let space = choose.pick(&SPACES).swap_bytes();
        let words = [end.qp.number.0 << 8, end.cq.number, space, choose.number(), choose.any()];
        let mut bytes = choose.pick(&words).to_be_bytes().repeat(16);
        let bytes = &mut bytes[..choose.pick(&[4, 4, 4, 8, 1, 2, 0, 20, 64])];
        choose.spoil(bytes);
        self.host().write_register(region, at, bytes);
        self.host().read_register(region, at, bytes);
        self.touched_registers = true;
    }
}
