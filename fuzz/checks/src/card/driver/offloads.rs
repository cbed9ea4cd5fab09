//! What the faulty driver does with mlx5's offloads: paging, DEVX, device memory, tags and signatures.

use device_model::Region::Bar0;
use device_model::connectx::CqContext;
use device_model::mlx5::abi::command::{CONTEXT, HEAD, Opcode, PAGES};
use device_model::mlx5::abi::devx::{CQ_MEMORY, CQ_RECORD, RecordMemory, RingMemory};
use device_model::mlx5::abi::register::bar;
use device_model::mlx5::abi::signature::{ByteStreamFormat, DifFormat};
use device_model::mlx5::abi::tags::{Change, ListChange, MessageKind, RendezvousHeader, TagHeader};
use lab::driver::{
    Access, Command, Endpoint, Event, Host, Path, Qp, QpAttributes, QpSettings, QpState, Result,
    Slice, SrqSettings, Work,
};

use super::{Faulty, work};
use crate::card::hosts::CLIENT;
use crate::choices::Choices;

/// Makes two QPs that are connected to each other.
fn pair(
    host: &mut Host<'_>,
    end: Endpoint,
    path: Path,
    settings: [QpSettings; 2],
) -> Result<[Qp; 2]> {
    let [a, b] =
        settings.map(|it| host.create_qp(end.pd, end.cq, it.send_depth(4).inline_bytes(64)));
    let (a, b) = (a?, b?);
    for (own, peer) in [(a, b), (b, a)] {
        let given =
            QpAttributes::default().path(path).remote_qp(peer.number).ack_timeout(1).rnr_retries(1);
        host.bring_up(own, QpState::ReadyToSend, given)?;
    }
    Ok([a, b])
}

/// Any operation between two places.
fn moving(choose: &mut Choices, here: Slice, there: Slice) -> Work {
    let [local, remote] = choose.pick(&[[here, there], [there, here]]);
    choose.pick(&[Work::write, Work::read, |from: &[Slice], _| Work::send(from)])(&[local], remote)
}

fn page(host: &mut Host<'_>, choose: &mut Choices, end: Endpoint, path: Path) -> Result<Slice> {
    let region = host.register_on_demand(end.pd, end.region.buffer, Access::ALL)?;
    let paged = region.slice(choose.short().into(), work::length(choose));
    let [a, b] = pair(host, end, path, [QpSettings::default(); 2])?;
    host.post_receive(b, 0, &[paged])?;
    host.post_send(a, &moving(choose, paged, end.region.slice(0, paged.length)))?;
    for _ in 0..choose.below(4) {
        host.post_send(
            end.qp,
            &Work::map_pages(region, 0..choose.below(20).into(), 0..choose.below(20).into()),
        )?;
        // The card runs while the driver waits for a command.
        host.command(Command::new(Opcode::NOP, 0))?;
        for event in host.take_events() {
            if let Event::PageFault(fault) = event {
                host.end_page_fault(fault, choose.mostly(false, Choices::any))?;
            }
        }
    }
    Ok(paged)
}

fn use_devx(host: &mut Host<'_>, choose: &mut Choices, end: Endpoint) -> Result<()> {
    let uid = host.create_user()?;
    let umem =
        host.create_user_memory(uid, end.region.buffer, choose.mostly(true, Choices::any))?;
    let uar = (host.command(Command::new(Opcode::ALLOC_UAR, 0).user(uid))? >> 32) as u32;
    let context =
        CqContext::default().with_uar(uar).with_eq(host.completion_eq()?).with_log_size(4);
    let ring = RingMemory::default()
        .with_is_used(true)
        .with_umem(umem)
        .with_offset(choose.mostly(0, Choices::wide));
    let (record, mut input) = (RecordMemory::default().with_umem(umem), vec![0; PAGES]);
    for (at, part) in
        [(CONTEXT, &context.0[..]), (CONTEXT + CQ_RECORD, &record.0), (CQ_MEMORY, &ring.0)]
    {
        input[at..][..part.len()].copy_from_slice(part);
    }
    choose.spoil(&mut input);
    host.command(Command::new(Opcode::CREATE_CQ, 0).user(uid).mailbox(&input[HEAD..]))?;
    host.command(Command::new(Opcode::DESTROY_UMEM, umem).user(choose.pick(&[uid, 0]))).map(drop)
}

fn match_tags(
    host: &mut Host<'_>,
    choose: &mut Choices,
    end: Endpoint,
    path: Path,
    there: Slice,
) -> Result<()> {
    let srq = host.create_srq(end.pd, SrqSettings::default().depth(3).tags(end.cq))?;
    let shared = QpSettings::default().srq(srq);
    let [a, _] = pair(host, end, path, [shared, shared.fetches_rendezvous(choose.any())])?;
    for index in 1..=choose.below(4) {
        let length = work::length(choose);
        let here = work::local(choose, end, length);
        let mut change = ListChange::default()
            .with_change(Change(choose.pick(&[1, 1, 0, 2])))
            .with_index(index.into());
        choose.spoil(&mut change.0);
        host.post_send(a, &Work::change_tags(change, Some(here)))?;
        host.post_shared_receive(srq, 0, &[here])?;
        let source = RendezvousHeader::default()
            .with_address(there.address)
            .with_rkey(there.key)
            .with_length(there.length);
        let mut headers =
            [TagHeader::default().with_kind(MessageKind(choose.below(4))).0, source.0].concat();
        choose.spoil(&mut headers);
        host.post_send(a, &Work::send(&[here][..choose.index(2)]).inline(&headers))?;
    }
    Ok(())
}

fn protect(
    host: &mut Host<'_>,
    choose: &mut Choices,
    end: Endpoint,
    path: Path,
    memory: Slice,
) -> Result<Slice> {
    let dif = DifFormat::default().with_guard(1 + choose.below(2)).with_counts_blocks(true);
    let mut format = ByteStreamFormat::default()
        .with_size(2)
        .with_is_alike(choose.mostly(false, Choices::any))
        .with_check_mask(choose.any())
        .with_wire_block(choose.pick(&[1, 1, 2, 3]))
        .with_memory_block(choose.pick(&[1, 1, 2, 3]))
        .with_wire_dif(dif.with_is_used(choose.any()))
        .with_memory_dif(dif.with_is_used(choose.any()));
    choose.spoil(&mut format.0);
    let signed = Slice::new(
        choose.mostly(0, Choices::wide),
        memory.length,
        host.create_signature_key(end.pd)?,
    );
    let [a, b] = pair(host, end, path, [QpSettings::default(); 2])?;
    host.post_receive(b, 0, &[signed])?;
    let traffic = moving(choose, signed, end.region.slice(0, memory.length));
    host.post_sends(a, &[Work::protect(signed.key, memory, &format), traffic]).and(Ok(signed))
}

impl Faulty {
    /// A key that it makes becomes the offered one, so that other requests and other offloads meet it.
    pub(super) fn use_offload(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, path) = (self.objects.ends[index], Path::to(self.hosts.lid(CLIENT, 1)));
        let window =
            self.hosts.bed.lab().card(end.qp.card).region_size(Bar0) - bar::DEVICE_MEMORY_SPAN;
        let (host, length) = (&mut self.hosts.on(CLIENT), work::length(choose));
        let memory = choose.pick(&[end.region.slice(0, length), self.offered]);
        self.offered = match choose.below(5) {
            0 => page(host, choose, end, path)?,
            1 => protect(host, choose, end, path, memory)?,
            2 => return match_tags(host, choose, end, path, memory),
            3 => return use_devx(host, choose, end),
            _ => {
                let at = window
                    .wrapping_add(choose.mostly(4096 * u64::from(length % 16), Choices::wide));
                let key = host.create_device_memory(
                    end.pd,
                    at,
                    choose.mostly(4096, Choices::number),
                    Access::ALL,
                )?;
                host.write_register(
                    Bar0,
                    at.wrapping_add(choose.mostly(0, Choices::wide)),
                    &[1; 8],
                );
                Slice::new(0, length, key)
            }
        };
        Ok(())
    }
}
