//! DEVX: the card alone keeps each process to its own objects.

use device_model::connectx::{CqContext, Migration};
use device_model::mlx5::abi::command::{
    CONTEXT, HEAD, NewKey, Opcode, PAGES, QP_CONTEXT, RMP_CONTEXT, Status as Answer,
};
use device_model::mlx5::abi::context::{ANY_QP, KeyContext, KeyMode, QpContext, Receives, Service};
use device_model::mlx5::abi::devx::{
    CQ_MEMORY, CQ_RECORD, QP_MEMORY, QP_RECORD, RecordMemory, RingMemory,
};
use device_model::mlx5::abi::ethernet::Tir;
use device_model::mlx5::abi::wqe::Piece;

use super::rig::*;

/// Parts of a command, each at its offset in the whole input.
type Parts<'a> = &'a [(usize, &'a [u8])];

/// Returns the number of the object that the command has made.
fn give(rig: &mut Rig, uid: u16, (opcode, number): (Opcode, u32), parts: Parts) -> Result<u32> {
    let mut input = vec![0; PAGES + 16];
    parts.iter().for_each(|&(at, part)| input[at..][..part.len()].copy_from_slice(part));
    let argument = u32::from_be_bytes(input[12..HEAD].try_into().unwrap());
    let command = Command::new(opcode, number).user(uid).input(argument.into());
    let output = rig.host(0).exchange(command.mailbox(&input[HEAD..]), &mut [0; 512])?;
    Ok((output >> 32) as u32 & 0xff_ffff)
}

#[derive(Clone, Copy)]
struct Process {
    uid: u16,
    /// Whether the kernel makes its queues, from lists of pages.
    uses_verbs: bool,
    buffer: Buffer,
    umem: u32,
    uar: u32,
    pd: u32,
    eq: u32,
    cq: u32,
}

impl Process {
    fn new(rig: &mut Rig) -> Self {
        let mut host = rig.host(0);
        let (uid, buffer) =
            (host.create_user().unwrap(), host.allocate(16_384, Paging::default()).unwrap());
        let umem = host.create_user_memory(uid, buffer, true).unwrap();
        let [uar, pd] =
            [Opcode::ALLOC_UAR, Opcode::ALLOC_PD].map(|it| give(rig, uid, (it, 0), &[]).unwrap());
        let process = Self {
            uid,
            uses_verbs: false,
            buffer,
            umem,
            uar,
            pd,
            eq: rig.host(0).completion_eq().unwrap(),
            cq: 0,
        };
        Self { cq: process.create_cq(rig, 0).unwrap(), ..process }
    }

    fn memory(self, offset: u64) -> (RingMemory, RecordMemory) {
        (
            RingMemory::default()
                .with_is_used(!self.uses_verbs)
                .with_umem(self.umem)
                .with_offset(offset),
            RecordMemory::default().with_umem(self.umem),
        )
    }

    fn create_cq(self, rig: &mut Rig, offset: u64) -> Result<u32> {
        let context = CqContext::default().with_uar(self.uar).with_eq(self.eq).with_log_size(6);
        let (ring, record) = self.memory(offset);
        let parts: Parts =
            &[(CONTEXT, &context.0), (CONTEXT + CQ_RECORD, &record.0), (CQ_MEMORY, &ring.0)];
        give(rig, self.uid, (Opcode::CREATE_CQ, 0), parts)
    }

    fn create_qp(self, rig: &mut Rig, edit: impl Fn(QpContext) -> QpContext) -> Result<u32> {
        let context =
            QpContext::default().with_pd(self.pd).with_uar(self.uar).with_receives(Receives::NONE);
        let context = edit(context.with_send_cq(self.cq).with_receive_cq(self.cq));
        let (ring, record) = self.memory(8192);
        let parts: Parts =
            &[(QP_CONTEXT, &context.0), (QP_CONTEXT + QP_RECORD, &record.0), (QP_MEMORY, &ring.0)];
        give(rig, self.uid, (Opcode::CREATE_QP, 0), parts)
    }

    fn create_key(self, rig: &mut Rig, command: NewKey, context: KeyContext) -> Result<u32> {
        let context = context.with_pd(self.pd).with_qpn(ANY_QP);
        give(rig, self.uid, (Opcode::CREATE_MKEY, 0), &[(0, &command.0), (CONTEXT, &context.0)])
    }

    fn register(self, rig: &mut Rig, length: u64) -> Result<u32> {
        let context =
            KeyContext::default().with_mode(KeyMode::PAGED).with_start(self.buffer.address());
        let context =
            context.with_length(length).with_rights(device_model::connectx::Rights::all());
        self.create_key(rig, NewKey::default().with_is_in_umem(true).with_umem(self.umem), context)
    }
}

#[track_caller]
fn assert_foreign(rig: &mut Rig, result: Result<u32>) {
    assert_eq!(refusal(result).0, Answer::BAD_RESOURCE.0);
    rig.diagnosed(codes::FOREIGN_OBJECT);
}

#[test]
fn no_process_reads_changes_or_ends_anothers_objects_or_the_kernels() {
    use Opcode as Op;
    let (mut rig, kernel, _) = Rig::connected(rc(), usual());
    let (owner, other) = (Process::new(&mut rig), Process::new(&mut rig));
    let (qp, key) =
        (owner.create_qp(&mut rig, |it| it).unwrap(), owner.register(&mut rig, 4096).unwrap());
    let on_objects = |qp, key, cq| {
        [
            (Op::QUERY_QP, qp),
            (Op::TO_ERR_QP, qp),
            (Op::TO_RST_QP, qp),
            (Op::DESTROY_QP, qp),
            (Op::QUERY_MKEY, key),
            (Op::DESTROY_MKEY, key),
            (Op::QUERY_CQ, cq),
            (Op::MODIFY_CQ, cq),
            (Op::DESTROY_CQ, cq),
        ]
    };
    let mut commands = on_objects(qp, key, owner.cq).to_vec();
    commands.extend([
        (Op::DESTROY_UMEM, owner.umem),
        (Op::DEALLOC_PD, owner.pd),
        (Op::DEALLOC_UAR, owner.uar),
    ]);
    for &command in commands.iter().chain(&on_objects(
        kernel.qp.number.0,
        kernel.region.key >> 8,
        kernel.cq.number,
    )) {
        let result = give(&mut rig, other.uid, command, &[]);
        assert_foreign(&mut rig, result);
    }
    assert_eq!(rig.state(kernel), QpState::ReadyToSend);
    for command in commands {
        give(&mut rig, owner.uid, command, &[]).unwrap();
    }
    give(&mut rig, 0, (Op::DESTROY_UCTX, owner.uid.into()), &[]).unwrap();
}

#[test]
fn no_new_object_names_anothers() {
    let mut rig = Rig::new();
    let (own, other) = (Process::new(&mut rig), Process::new(&mut rig));
    for thief in [
        Process { umem: other.umem, ..own },
        Process { uar: other.uar, ..own },
        Process { pd: other.pd, ..own },
        Process { cq: other.cq, ..own },
    ] {
        let result = thief.create_qp(&mut rig, |it| it);
        assert_foreign(&mut rig, result);
    }
    // Linux makes every XRC domain as its own, and its first EQ takes the events of commands.
    let domain = give(&mut rig, 0, (Opcode::ALLOC_XRCD, 0), &[]).unwrap();
    let result = own.create_qp(&mut rig, |it| it.with_service(Service::XRC).with_xrcd(domain));
    assert_foreign(&mut rig, result);
    let result = Process { eq: own.eq - 1, ..own }.create_cq(&mut rig, 0);
    assert_foreign(&mut rig, result);
    for thief in [Process { umem: other.umem, ..own }, Process { pd: other.pd, ..own }] {
        let result = thief.register(&mut rig, 4096);
        assert_foreign(&mut rig, result);
    }
}

#[test]
fn a_process_gets_no_bus_address_and_no_command_of_the_kernels() {
    let mut rig = Rig::new();
    let process = Process::new(&mut rig);
    let edits: [fn(QpContext) -> QpContext; 3] = [
        |it| it.with_reserved_lkey(true),
        |it| it.with_fast_registration(true),
        |it| it.with_service(Service::UMR),
    ];
    for edit in edits {
        refusal(process.create_qp(&mut rig, edit));
        rig.diagnosed(codes::DEVX_REFUSED);
    }
    for mode in [KeyMode::PHYSICAL, KeyMode::PAGED] {
        refusal(process.create_key(
            &mut rig,
            NewKey::default(),
            KeyContext::default().with_mode(mode),
        ));
        rig.diagnosed(codes::DEVX_REFUSED);
    }
    for opcode in [
        Opcode::TEARDOWN_HCA,
        Opcode::MANAGE_PAGES,
        Opcode::CREATE_UCTX,
        Opcode::MAD_IFC,
        Opcode::CREATE_EQ,
    ] {
        assert_eq!(refusal(give(&mut rig, process.uid, (opcode, 0), &[])).0, Answer::BAD_OPCODE.0);
        rig.diagnosed(codes::DEVX_REFUSED);
    }
}

#[test]
fn a_list_of_a_process_does_not_open_anothers_key() {
    let (mut rig, victim, peer) = Rig::connected(rc(), usual());
    let process = Process::new(&mut rig);
    let piece = Piece::default()
        .with_key(victim.region.key)
        .with_address(victim.region.buffer.address())
        .with_length(64);
    let context =
        KeyContext::default().with_mode(KeyMode::INDIRECT).with_pd(process.pd).with_qpn(ANY_QP);
    let context = context
        .with_list_units(1)
        .with_length(64)
        .with_rights(device_model::connectx::Rights::all());
    let parts: Parts =
        &[(0, &NewKey::default().with_list_units(1).0), (CONTEXT, &context.0), (PAGES, &piece.0)];
    let key = give(&mut rig, process.uid, (Opcode::CREATE_MKEY, 0), parts).unwrap() << 8;
    assert_eq!(
        rig.attempt(peer, Work::read(&first(peer, 64), Slice::new(0, 64, key))),
        Status::RemoteAccess
    );
    rig.diagnosed(codes::WRONG_DOMAIN);
}

#[test]
fn queues_and_keys_stay_inside_their_memory_which_outlives_them() {
    let mut rig = Rig::new();
    let process = Process::new(&mut rig);
    let umem = rig.host(0).create_user_memory(process.uid, process.buffer, false).unwrap();
    let read_only = Process { umem, ..process };
    let refused = [
        process.create_cq(&mut rig, 16_384 - 2048),
        process.create_cq(&mut rig, u64::MAX - 127),
        process.register(&mut rig, 16_385),
        read_only.create_cq(&mut rig, 0),
        read_only.register(&mut rig, 4096),
    ];
    assert!(rig.host(0).command(Command::new(Opcode::CREATE_CQ, 0).user(process.uid)).is_err());
    assert!(refused.iter().all(Result::is_err), "{refused:?}");
    for command in
        [(Opcode::DESTROY_UMEM, process.umem), (Opcode::DESTROY_UCTX, process.uid.into())]
    {
        let uid = if command.0 == Opcode::DESTROY_UCTX { 0 } else { process.uid };
        assert_eq!(refusal(give(&mut rig, uid, command, &[])).0, Answer::BAD_RESOURCE_STATE.0);
    }
    // Only the kernel's own command is the driver's mistake.
    assert_eq!(rig.texts(codes::STILL_IN_USE).len(), 1);
}

#[test]
fn a_queue_in_user_memory_is_the_processs_mistake_whichever_check_it_fails() {
    let mut rig = Rig::new();
    let process = Process::new(&mut rig);
    for wrong in [Process { uar: 0xffff, ..process }, Process { eq: 0xff, ..process }] {
        refusal(wrong.create_cq(&mut rig, 0));
        rig.diagnosed(codes::DEVX_REFUSED);
    }
}

#[test]
fn a_qp_of_the_verbs_ends_though_an_object_names_it_and_a_direct_one_does_not() {
    let mut lab = two_port_lab(2);
    lab.set_link_layers("ethernet".parse().unwrap());
    let mut rig = Rig::with(&lab, Options::default());
    let direct = Process::new(&mut rig);
    let mut verbs = Process { uses_verbs: true, ..direct };
    verbs.cq = verbs.create_cq(&mut rig, 0).unwrap();
    let [ended, refused] = [verbs, direct].map(|process| {
        let qp = process.create_qp(&mut rig, |it| it.with_migration(Migration::MIGRATED)).unwrap();
        let parts: Parts = &[(RMP_CONTEXT, &Tir::default().with_rq(qp).0)];
        give(&mut rig, process.uid, (Opcode::CREATE_TIR, 0), parts).unwrap();
        give(&mut rig, process.uid, (Opcode::DESTROY_QP, qp), &[])
    });
    ended.unwrap();
    assert_eq!(refusal(refused).0, Answer::BAD_RESOURCE_STATE.0);
}
