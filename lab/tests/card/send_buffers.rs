//! Send buffers that change before their completion.

use super::rig::*;

fn checking(settings: QpSettings) -> (Rig, Endpoint, Endpoint) {
    let mut lab = two_port_lab(2);
    lab.check_send_buffers = true;
    let mut rig = Rig::with(&lab, Options::default());
    let (a, b) = rig.pair(settings, usual().rnr_retries(7));
    (rig, a, b)
}

fn changes(rig: &mut Rig) -> Vec<String> {
    rig.texts(codes::SEND_BUFFER_CHANGED)
}

#[test]
fn a_buffer_that_is_overwritten_before_the_poll_is_found_on_each_service() {
    for settings in [rc(), uc(), ud()] {
        let (mut rig, a, b) = checking(settings);
        let parts = [a.region.slice(0, 100), a.region.slice(200, 300)];
        let work = match settings == ud() {
            true => rig.datagram(Work::send(&parts), b),
            false => Work::send(&parts),
        };
        rig.listen(b, 0);
        rig.post(a, work);
        // Time enough for a card that did not wait.
        rig.pass(Duration::from_millis(10));
        rig.store(a, 499, b"x");
        rig.next_ok(a);
        let [text] = changes(&mut rig).try_into().unwrap();
        let (address, key) = (parts[1].address, a.region.key);
        let words = format!(
            "key {key:#x}: the 300 bytes at {address:#x} changed between the post of send WQE 0, a SEND,"
        );
        assert!(text.contains(&words), "{text}");
    }
}

#[test]
fn writes_unsignalled_requests_and_retries_are_checked() {
    let (mut rig, a, b) = checking(rc());
    let write = Work::write(&first(a, 9000), b.region.slice(0, 9000));
    rig.post(a, write.unsignaled());
    rig.post(a, Work::send(&[a.region.slice(10_000, 8)]));
    rig.store(a, 8999, b"x");
    rig.pass(Duration::from_secs(1));
    assert!(changes(&mut rig).concat().contains("the 9000 bytes"));

    rig.store(a, 10_000, b"x");
    rig.listen(b, 0);
    rig.next_ok(a);
    assert!(changes(&mut rig).concat().contains("the 8 bytes"));
}

#[test]
fn both_ends_of_a_long_buffer_are_checked() {
    let (mut rig, mut a, mut b) = checking(rc());
    let length = 3 << 20;
    [a.region, b.region] = [a, b].map(|end| rig.region(end, length, Access::ALL));
    for offset in [0, length - 1] {
        rig.post(a, Work::write(&first(a, length), b.region.slice(0, length)));
        rig.store(a, offset, b"x");
        rig.next_ok(a);
        assert_eq!(changes(&mut rig).len(), 1);
    }
}

#[test]
fn what_the_verbs_allow_is_not_reported() {
    let (mut rig, a, b) = checking(rc());
    // Past the long waits, and round the ring.
    (0..150).for_each(|round| rig.exchange(a, b, 1 + round * 50));
    let there = b.region.slice(0, 64);

    rig.post(a, Work::write(&[], there).inline(b"inline"));
    rig.post(a, Work::write(&first(a, 64), there));
    rig.store(a, 64, b"beside it");
    assert_eq!([(); 2].map(|()| rig.next(a).status), [Status::Success; 2]);

    rig.fill(a, 64);
    let relay = [Work::read(&first(a, 64), there), Work::write(&first(a, 64), there).fenced()];
    rig.on(a).post_sends(a.qp, &relay).unwrap();
    assert_eq!([(); 2].map(|()| rig.next(a).status), [Status::Success; 2]);

    rig.post(a, Work::write(&first(a, 64), there));
    rig.modify(a, QpState::Error, usual());
    assert_eq!(rig.next(a).status, Status::Flushed);
    rig.fill(a, 64);
    rig.reconnect(a, b, usual());
    rig.exchange(a, b, 64);
    assert_eq!(changes(&mut rig), [""; 0]);
}

#[test]
fn nothing_waits_or_is_checked_unasked() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let start = rig.now();
    rig.post(a, Work::write(&first(a, 64), b.region.slice(0, 64)));
    rig.fill(a, 64);
    rig.next_ok(a);
    assert!(rig.now() - start < Duration::from_micros(100));
    assert_eq!(changes(&mut rig), [""; 0]);
}
