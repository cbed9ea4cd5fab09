//! Tag matching.

use device_model::mlx5::abi::tags::{
    Change, ListChange, MessageKind, RendezvousHeader, TagCompletion, TagHeader, TagOutcome,
};

use super::rig::*;

struct Matching {
    rig: Rig,
    sender: Endpoint,
    receiver: Endpoint,
    /// The QP that changes the list.
    keeper: Endpoint,
    srq: Srq,
    appended: u16,
}

impl Matching {
    fn new(fetches_rendezvous: bool) -> Self {
        let mut rig = Rig::new();
        let (sender, end) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
        let srq = rig.on(end).create_srq(end.pd, SrqSettings::default().tags(end.cq)).unwrap();
        let receiver = rig.sibling(end, rc().srq(srq).fetches_rendezvous(fetches_rendezvous));
        let keeper = rig.helper(end, rc().srq(srq));
        rig.connect(sender, receiver, usual());
        Self { rig, sender, receiver, keeper, srq, appended: 0 }
    }

    fn change(&mut self, change: ListChange, buffer: Option<Slice>) {
        self.rig.run(self.keeper, Work::change_tags(change, buffer));
    }

    /// Each tag has a buffer of its own, at 16 KiB times its index.
    fn expect(&mut self, tag: u64, mask: u64, room: u32) {
        let buffer = self.receiver.region.slice(u64::from(self.appended) << 14, room);
        self.appended += 1;
        let change = ListChange::default().with_change(Change::APPEND).with_index(self.appended);
        self.change(change.with_tag(tag).with_mask(mask), Some(buffer));
    }

    fn send(&mut self, kind: MessageKind, tag: u64, rest: &[u8]) {
        let message = [&TagHeader::default().with_kind(kind).with_tag(tag).0[..], rest].concat();
        self.rig.store(self.sender, 32_768, &message);
        self.rig.run(
            self.sender,
            Work::send(&[self.sender.region.slice(32_768, message.len().try_into().unwrap())]),
        );
    }

    fn offer(&mut self, tag: u64, length: u32) -> Vec<u8> {
        let (data, from) =
            (self.rig.fill(self.sender, length), self.sender.region.slice(0, length));
        let header = RendezvousHeader::default().with_address(from.address).with_rkey(from.key);
        self.send(MessageKind::RENDEZVOUS, tag, &header.with_length(length).0);
        data
    }

    fn post_unexpected(&mut self, id: u64) {
        let into = [self.receiver.region.slice(60_000, 4096)];
        self.rig.on(self.receiver).post_shared_receive(self.srq, id, &into).unwrap();
    }

    /// Each completion's outcome, identifier and length.
    fn news(&mut self) -> Vec<(TagOutcome, u64, u32)> {
        let all = self.rig.drain(self.receiver);
        all.iter().map(|it| (TagCompletion(it.raw).outcome(), it.id, it.length)).collect()
    }
}

#[test]
fn a_message_takes_the_oldest_tag_that_matches_under_its_mask() {
    let mut it = Matching::new(false);
    it.expect(0x11, u64::MAX, 100);
    it.expect(0x20, 0xf0, 100);
    it.expect(0x22, u64::MAX, 16_000);
    it.send(MessageKind::EAGER, 0x22, b"first");
    assert_eq!(it.news(), [(TagOutcome::MATCHED_AND_ARRIVED, 1, 5)]);
    assert_eq!(it.rig.bytes(it.receiver, 1 << 14, 5), b"first");
    let long = random_bytes(1, 10_000);
    it.send(MessageKind::EAGER, 0x22, &long);
    assert_eq!(it.news(), [(TagOutcome::MATCHED, 2, 0), (TagOutcome::ARRIVED, 2, 10_000)]);
    assert!(it.rig.bytes(it.receiver, 2 << 14, 10_000) == long);
}

#[test]
fn a_tag_matches_only_once_its_program_has_seen_every_unexpected_message() {
    let mut it = Matching::new(false);
    (7..10).for_each(|id| it.post_unexpected(id));
    it.send(MessageKind::EAGER, 5, b"early");
    it.expect(5, u64::MAX, 100);
    it.send(MessageKind::EAGER, 5, b"later");
    it.send(MessageKind::NO_TAG, 5, b"");
    assert_eq!(
        it.news(),
        [
            (TagOutcome::UNEXPECTED, 7, 21),
            (TagOutcome::UNEXPECTED, 8, 21),
            (TagOutcome::NO_TAG, 9, 16)
        ]
    );
    it.change(
        ListChange::default().with_change(Change::SYNC).with_has_count(true).with_seen(2),
        None,
    );
    it.send(MessageKind::EAGER, 5, b"third");
    assert_eq!(it.news(), [(TagOutcome::MATCHED_AND_ARRIVED, 0, 5)]);
}

#[test]
fn only_the_completion_of_a_match_has_the_tag() {
    let mut it = Matching::new(false);
    it.post_unexpected(7);
    it.expect(5, u64::MAX, 100);
    for (sent, reported) in [(5, 5), (6, 0)] {
        it.send(MessageKind::EAGER, sent, b"data");
        assert_eq!(TagCompletion(it.rig.next_ok(it.receiver).raw).header().tag(), reported);
    }
}

#[test]
fn a_tag_can_be_removed_until_it_has_matched() {
    let mut it = Matching::new(false);
    it.expect(1, u64::MAX, 100);
    it.expect(2, u64::MAX, 100);
    it.send(MessageKind::EAGER, 1, b"");
    it.news();
    for index in [0, 1] {
        it.change(
            ListChange::default().with_change(Change::REMOVE).with_index(index).with_signaled(true),
            None,
        );
        assert_eq!(TagCompletion(it.rig.next_ok(it.receiver).raw).has_succeeded(), index == 1);
    }
    let beyond = ListChange::default().with_change(Change::APPEND).with_index(128);
    assert_ne!(it.rig.attempt(it.keeper, Work::change_tags(beyond, None)), Status::Success);
    assert!(it.rig.diagnosed(codes::BAD_TAG_OPERATION).contains("128 entries"));
}

#[test]
fn the_card_fetches_a_rendezvous_and_tells_the_sender() {
    let mut it = Matching::new(true);
    it.expect(9, u64::MAX, 16_000);
    it.rig.receive(it.sender, 3, &[it.sender.region.slice(40_000, 64)]);
    let data = it.offer(9, 15_000);
    assert_eq!(it.news(), [(TagOutcome::MATCHED, 0, 0), (TagOutcome::ARRIVED, 0, 15_000)]);
    assert!(it.rig.bytes(it.receiver, 0, 15_000) == data);
    assert_eq!(it.rig.next_ok(it.sender).id, 3);
    let finished = TagHeader::default().with_kind(MessageKind::FINISHED).with_tag(9);
    assert_eq!(it.rig.bytes(it.sender, 40_000, 16), finished.0);
}

#[test]
fn a_rendezvous_that_does_not_fit_is_left_to_the_program() {
    let mut it = Matching::new(true);
    it.expect(9, u64::MAX, 1000);
    it.offer(9, 15_000);
    assert_eq!(it.news(), [(TagOutcome::LEFT_TO_PROGRAM, 0, 32)]);
    assert_eq!(it.rig.bytes(it.receiver, 28, 4), 15_000_u32.to_be_bytes());
    assert!(it.rig.diagnosed(codes::RENDEZVOUS_INCOMPLETE).contains("the buffer holds 1000"));
}

#[test]
fn its_srq_has_a_limit_like_any_other() {
    let Matching { mut rig, receiver, keeper, srq, .. } = Matching::new(false);
    let mut host = rig.on(receiver);
    host.arm_srq(srq, 5).unwrap();
    assert_eq!(host.srq_limit(srq), Ok(5));
    [receiver, keeper].iter().for_each(|end| host.destroy_qp(end.qp).unwrap());
    host.destroy_srq(srq).unwrap();
}

#[test]
fn an_unexpected_message_that_fails_holds_no_tag_back() {
    let mut it = Matching::new(false);
    it.post_unexpected(7);
    it.rig.store(it.sender, 0, &TagHeader::default().with_kind(MessageKind::EAGER).0);
    assert_ne!(it.rig.attempt(it.sender, Work::send(&first(it.sender, 9000))), Status::Success);
    it.rig.reconnect(it.sender, it.receiver, usual());
    it.expect(5, u64::MAX, 100);
    it.send(MessageKind::EAGER, 5, b"sound");
    assert_eq!(it.news(), [(TagOutcome::MATCHED_AND_ARRIVED, 0, 5)]);
}

#[test]
fn a_tag_that_is_appended_during_an_unexpected_message_is_not_taken_by_the_next() {
    let mut it = Matching::new(false);
    it.rig.reconnect(it.sender, it.receiver, usual().mtu(Mtu::B1024));
    (7..9).for_each(|id| it.post_unexpected(id));
    it.rig.store(it.sender, 0, &TagHeader::default().with_kind(MessageKind::EAGER).with_tag(5).0);
    it.rig.control("inject packet-delay node1 opcode=SEND_LAST delay=100us");
    it.rig.post(it.sender, Work::send(&first(it.sender, 2000)));
    it.rig.pass(Duration::from_micros(50));
    it.expect(5, u64::MAX, 100);
    it.rig.next_ok(it.sender);
    it.send(MessageKind::EAGER, 5, b"later");
    assert_eq!(it.news(), [(TagOutcome::UNEXPECTED, 7, 2000), (TagOutcome::UNEXPECTED, 8, 21)]);
}
