//! The QP state machine.

use device_model::mlx4::abi::wqe::{ReliableDatagram, SendOpcode};

use super::rig::*;

#[test]
fn a_query_gives_back_what_the_transitions_set() {
    let mut rig = Rig::new();
    let a = rig.endpoint(0, rc());
    let given = usual()
        .path(Path::to(Lid(0x33)).port(2).sl(6).dgid(Gid([7; 16])).hop_limit(3))
        .alternate_path(Path::to(Lid(0x44)).sl(1))
        .migration(Migration::Rearm)
        .pkey_index(5)
        .qkey(0x77)
        .access(Access::REMOTE_READ | Access::ATOMIC)
        .mtu(Mtu::B1024)
        .remote_qp(Qpn(0xab_cdef))
        .send_psn(Psn(0x12_3456))
        .receive_psn(Psn(0x65_4321))
        .ack_timeout(19)
        .retries(5)
        .rnr_retries(2)
        .rnr_timer(17)
        .requester_reads(8)
        .responder_reads(16);
    rig.on(a).bring_up(a.qp, QpState::ReadyToSend, given).unwrap();
    assert_eq!(rig.on(a).query_qp(a.qp), Ok((QpState::ReadyToSend, given)));

    rig.modify(a, QpState::ReadyToSend, usual().rnr_timer(1));
    assert_eq!(rig.attributes(a), given.rnr_timer(1));
}

#[test]
fn each_transition_starts_only_from_its_own_state() {
    use QpState::{Drained, Error, Init, ReadyToReceive, ReadyToSend, Reset};
    let transitions = [
        (Opcode::RST2INIT_QP, Some(Reset), Init),
        (Opcode::INIT2INIT_QP, Some(Init), Init),
        (Opcode::INIT2RTR_QP, Some(Init), ReadyToReceive),
        (Opcode::RTR2RTS_QP, Some(ReadyToReceive), ReadyToSend),
        (Opcode::RTS2RTS_QP, Some(ReadyToSend), ReadyToSend),
        (Opcode::RTS2SQD_QP, Some(ReadyToSend), Drained),
        (Opcode::SQD2SQD_QP, Some(Drained), Drained),
        (Opcode::SQD2RTS_QP, Some(Drained), ReadyToSend),
        (Opcode::SQERR2RTS_QP, None, ReadyToSend),
    ];
    let mut rig = Rig::new();
    for from in [Reset, Init, ReadyToReceive, ReadyToSend, Drained, Error] {
        for (opcode, start, to) in transitions {
            let a = rig.endpoint(0, rc());
            let mut host = rig.on(a);
            match from {
                Reset => {}
                Init | ReadyToReceive | ReadyToSend => host.bring_up(a.qp, from, usual()).unwrap(),
                _ => {
                    host.bring_up(a.qp, ReadyToSend, usual()).unwrap();
                    host.modify_qp(a.qp, from, usual()).unwrap();
                }
            }
            rig.settle();
            let mailbox = rig.on(a).qp_mailbox(a.qp, to, usual().mtu(Mtu::B256)).unwrap();
            let result = rig.on(a).command(Command::new(opcode, a.qp.number.0).mailbox(&mailbox.0));
            if start == Some(from) {
                assert!(result.is_ok(), "{opcode} from {from:?}: {result:?}");
            } else {
                assert_eq!(refusal(result), Refusal::BAD_QP_STATE, "{opcode} from {from:?}");
                // A QP can fail at any moment, so a driver that has not noticed is not to blame.
                let overtaken = from == Error && opcode != Opcode::RST2INIT_QP;
                let code = if overtaken { codes::BAD_OPERATION } else { codes::ILLEGAL_TRANSITION };
                assert!(rig.diagnosed(code).contains("the transition starts from"));
                assert_eq!(rig.state(a), from);
            }
        }
    }
}

#[test]
fn a_qp_takes_packets_from_rtr_on_and_announces_the_first() {
    let mut rig = Rig::new();
    let (a, b) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
    let [to_a, to_b] = [(0, a), (1, b)]
        .map(|(host, end)| usual().path(Path::to(rig.lid(host, 1))).remote_qp(end.qp.number));
    rig.on(a).bring_up(a.qp, QpState::ReadyToSend, to_b).unwrap();
    rig.on(b).bring_up(b.qp, QpState::Init, usual()).unwrap();
    (0..2).for_each(|id| rig.listen(b, id));
    (0..2).for_each(|_| rig.post(a, Work::send(&[])));
    assert_eq!(rig.drain(b), []);

    rig.modify(b, QpState::ReadyToReceive, to_a.mtu(Mtu::B2048));
    assert_eq!([rig.next_ok(b).id, rig.next_ok(b).id], [0, 1]);
    assert_eq!(rig.events(b), [Event::CommunicationEstablished(b.qp.number)]);
}

#[test]
fn sqd_finishes_what_has_begun_and_holds_the_rest() {
    let (mut rig, a, b) = Rig::connected(rc(), usual().mtu(Mtu::B256));
    let write = |id| Work::write(&first(a, BYTES), b.region.slice(0, 0)).id(id);
    rig.post(a, write(1));
    rig.pass(Duration::from_micros(1));
    rig.modify(a, QpState::Drained, usual());
    rig.post(a, write(2));
    assert_eq!(rig.state(a), QpState::Draining);
    assert_eq!(rig.events(a), [Event::SqDrained(a.qp.number)]);
    assert_eq!(
        (rig.state(a), outcomes(&rig.drain(a))),
        (QpState::Drained, vec![(1, Status::Success)])
    );

    rig.listen(a, 7);
    rig.run(b, Work::send(&[]));
    assert_eq!(outcomes(&rig.drain(a)), [(7, Status::Success)]);
    rig.modify(a, QpState::Drained, usual().retries(2));
    assert_eq!(rig.attributes(a).retries, Some(2));
    rig.modify(a, QpState::ReadyToSend, usual());
    assert_eq!(outcomes(&rig.drain(a)), [(2, Status::Success)]);
}

#[test]
fn a_draining_qp_still_retries() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    rig.impair_once(a, Fate::Drop, |_| true);
    rig.post(a, Work::write(&first(a, 8), b.region.slice(0, 0)));
    rig.settle();
    rig.modify(a, QpState::Drained, usual());
    assert_eq!(rig.events(a), []);
    rig.next_ok(a);
    assert_eq!(rig.events(a), [Event::SqDrained(a.qp.number)]);
}

#[test]
fn an_rd_qp_is_refused() {
    let mut rig = Rig::new();
    let a = rig.endpoint(0, rc().service(Service::Rd));
    assert_eq!(refusal(rig.on(a).bring_up(a.qp, QpState::Init, usual())), Refusal::BAD_PARAMETER);
    assert!(rig.diagnosed(codes::UNSUPPORTED).contains("no RD"));

    let segment = ReliableDatagram::default().with_dest_qp(Qpn(0x1234)).with_qkey(0x77);
    rig.post(a, Work::raw(SendOpcode::SEND, &segment.0));
    assert_eq!(rig.drain(a), []);
    assert!(
        rig.diagnosed(codes::UNSUPPORTED).contains("a SEND to QP 0x1234 (4660) with Q_Key 0x77")
    );
}

#[test]
fn a_send_posted_in_reset_is_diagnosed() {
    let mut rig = Rig::new();
    let a = rig.endpoint(0, rc());
    rig.post(a, Work::nop());
    assert_eq!(rig.drain(a), []);
    rig.diagnosed(codes::POST_TO_RESET_QP);
}
