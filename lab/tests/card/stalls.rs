//! What hangs or is refused with no error completion: a missing receive, and a rejected connection.

use ib_protocol::mad::cm::{IpHeader, Lookup, LookupReply, Reject, Reply, Request};
use ib_protocol::mad::{Attribute, Class, Mad, Method};

use super::rig::*;

fn patient() -> (Rig, Endpoint, Endpoint) {
    Rig::connected(rc(), usual().rnr_retries(7).rnr_timer(26))
}

#[test]
fn a_missing_receive_is_reported_ever_more_rarely_and_may_still_come() {
    let (mut rig, a, b) = patient();
    rig.post(a, Work::send(&first(a, 8)));
    rig.pass(Duration::from_secs(30));
    let (own, peer, lid) = (a.qp.number.0, b.qp.number.0, rig.lid(1, 1));
    let text = |seconds| {
        format!(
            "application error [receive-missing] QP {own:#x} ({own}): send WQE 0, a SEND of 8 bytes, \
            has waited {seconds} s for QP {peer:#x} ({peer}) at LID {lid} to post a receive, and \
            with rnr_retry 7 it never gives up; the peer is on node2"
        )
    };
    assert_eq!(rig.texts(codes::RECEIVE_MISSING), [text(5), text(20)]);
    rig.listen(b, 0);
    rig.next_ok(a);
}

#[test]
fn a_receiver_that_is_late_each_time_is_not_reported() {
    let (mut rig, a, b) = patient();
    (0..4).for_each(|_| rig.post(a, Work::send(&first(a, 8))));
    for _ in 0..4 {
        rig.pass(Duration::from_secs(4));
        rig.listen(b, 0);
        rig.next_ok(a);
    }
    assert_eq!(rig.texts(codes::RECEIVE_MISSING), [""; 0]);
}

fn blank(attribute: Attribute) -> [u8; 256] {
    Mad::request(Class::CONNECTION, Method::SEND, attribute, 0).0
}

fn send(rig: &mut Rig, from: usize, mad: [u8; 256]) {
    let path = Path::to(rig.lid(1 - from, 1));
    rig.host(from).send_mad(path, &Mad(mad)).unwrap();
    rig.settle();
}

/// What node1 is told of node2's answer to its question.
fn told(rig: &mut Rig, question: [u8; 256], answer: [u8; 256]) -> String {
    send(rig, 0, question);
    send(rig, 1, answer);
    rig.texts(codes::CONNECTION_REJECTED).concat()
}

fn reject(id: u32, reason: u16) -> Reject {
    Reject(blank(Attribute::CM_REJ)).with_remote_id(id).with_reason(reason)
}

#[test]
fn a_rejection_has_its_reason_and_what_was_asked_for() {
    let mut rig = Rig::new();
    let ip = IpHeader::default().with_ip_version(4).with_destination_v4(0x0a0b_0002);
    let request = Request(blank(Attribute::CM_REQ)).with_local_qpn(Qpn(72)).with_ip_header(ip);
    let to_port = request.with_local_id(1).with_service_id(0x0106_0000 + 7174);
    let expected = format!(
        "note [connection-rejected] QP 0x48 (72): LID {} rejects the connection request (REQ) for \
        port 7174 (RDMA_PS_TCP) of 10.11.0.2 with reason 8: no listener has that service ID or \
        port; the peer is on node2",
        rig.lid(1, 1)
    );
    assert_eq!(told(&mut rig, to_port.0, reject(1, 8).0), expected);

    let to_service = request.with_local_id(2).with_service_id(0x1000_0000_0000_0048);
    let text = told(&mut rig, to_service.0, reject(2, 10).0);
    assert!(text.contains("service ID 0x1000000000000048 with reason 10: a stale"), "{text}");

    let reply = Reply(blank(Attribute::CM_REP)).with_local_id(3).with_local_qpn(Qpn(80));
    let data = std::array::from_fn(|at| if at == 2 { 0x1f } else { 0 });
    let text = told(&mut rig, reply.0, reject(3, 28).with_rejected(1).with_private_data(data).0);
    assert!(text.contains("(80)") && text.contains("the reply (REP) to its"), "{text}");
    assert!(text.contains("its private data starts with [00, 00, 1f]"), "{text}");

    // An older request is still known, and one that never was has no port.
    assert_eq!(told(&mut rig, reply.0, reject(1, 8).0), expected);
    assert!(told(&mut rig, reply.0, reject(9, 999).0).contains("(REQ) with reason 999"));
}

#[test]
fn each_reason_has_words_of_its_own() {
    let causes = (1..=35).filter(|&reason| reason != 34).chain([0]);
    let causes = std::collections::BTreeSet::from_iter(causes.map(|it| reject(0, it).cause()));
    assert_eq!(causes.len(), 35);
}

#[test]
fn a_lookup_is_reported_only_if_it_fails() {
    let mut rig = Rig::new();
    let address = "fd00:11::2".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let ip = IpHeader::default().with_ip_version(6).with_destination(address);
    let lookup = Lookup(blank(Attribute::CM_SIDR_REQ)).with_id(5).with_ip_header(ip);
    let lookup = lookup.with_service_id(0x0111_0000 + 53);
    let reply = LookupReply(blank(Attribute::CM_SIDR_REP)).with_id(5);
    assert_eq!(told(&mut rig, lookup.0, reply.0), "");
    let text = told(&mut rig, lookup.0, reply.with_status(1).0);
    let words = "(SIDR) for port 53 (RDMA_PS_UDP) of fd00:11::2 with status 1: no listener";
    assert!(text.contains(words), "{text}");
}
