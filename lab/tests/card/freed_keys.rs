//! A key that is used too late is told apart from one that never was.

use super::rig::*;

fn covered(at: Slice) -> String {
    let Slice { address, length, .. } = at;
    format!("and covered the {length} bytes at {address:#x}..{:#x}", address + u64::from(length))
}

/// The diagnosis of a write from `a` to `b` that is refused for its key.
#[track_caller]
fn refusal_of(rig: &mut Rig, (a, b): (Endpoint, Endpoint), at: Slice) -> String {
    assert_eq!(rig.attempt(a, Work::write(&first(a, 4), at)), Status::RemoteAccess);
    rig.reconnect(a, b, usual());
    rig.diagnosed(codes::BAD_KEY)
}

#[test]
fn a_deregistered_key_says_when_and_what_it_covered() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let [local, remote] = [a, b].map(|end| rig.region(end, 5000, Access::ALL).slice(0, 5000));
    rig.on(a).revoke(local.key).unwrap();
    rig.on(b).revoke(remote.key).unwrap();
    rig.pass(Duration::from_millis(1500));

    let text = refusal_of(&mut rig, (a, b), remote);
    assert!(text.contains("or window; this key was deregistered 1.50"), "{text}");
    assert!(text.contains("rkey") && text.contains(&covered(remote)), "{text}");
    assert!(!refusal_of(&mut rig, (a, b), remote.with_key(0xbad00)).contains("this key"));

    assert_eq!(rig.attempt(a, Work::send(&[local])), Status::LocalProtection);
    let text = rig.diagnosed(codes::BAD_KEY);
    assert!(text.contains("lkey") && text.contains("was deregistered 1.5"), "{text}");
    assert!(text.ends_with(&covered(local)), "{text}");
}

#[test]
fn an_invalidated_or_replaced_key_says_who_did_it() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let (qp, part) = (b.qp.number.in_full(), b.region.slice(64, 128));
    let check = |rig: &mut Rig, key, how: &str| {
        let text = refusal_of(rig, (a, b), part.with_key(key));
        assert!(text.contains(&format!("this key was {how} QP {qp} 0.0")), "{text}");
        assert!(text.contains(&covered(part)), "{text}");
    };
    let mut window = rig.on(b).create_window(b.pd, true).unwrap();
    rig.run(b, Work::bind(&mut window, part, Access::REMOTE_WRITE));
    rig.run(b, Work::local_invalidate(window.key));
    check(&mut rig, window.key, "invalidated by");

    rig.run(b, Work::bind(&mut window, part, Access::REMOTE_WRITE));
    rig.listen(b, 0);
    rig.run(a, Work::send(&[]).invalidating(window.key));
    rig.next_ok(b);
    check(&mut rig, window.key, "invalidated by the peer of");

    let mut window = rig.on(b).create_window(b.pd, false).unwrap();
    rig.run(b, Work::bind(&mut window, part, Access::REMOTE_WRITE));
    let old = window.key;
    rig.run(b, Work::bind(&mut window, b.region.slice(0, 8), Access::REMOTE_WRITE));
    check(&mut rig, old, "replaced by");
}

#[test]
fn only_the_latest_keys_are_remembered_and_invalidations_push_out_no_region() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let (region, part) = (rig.region(b, 64, Access::ALL).slice(0, 64), b.region.slice(0, 8));
    let [mut early, mut busy] = [0; 2].map(|_| rig.on(b).create_window(b.pd, true).unwrap());
    rig.on(b).revoke(region.key).unwrap();
    for round in 0..=4096 {
        let window = if round == 0 { &mut early } else { &mut busy };
        rig.run(b, Work::bind(window, part, Access::REMOTE_WRITE));
        rig.run(b, Work::local_invalidate(window.key));
    }
    assert!(refusal_of(&mut rig, (a, b), region).contains("this key was deregistered"));
    assert!(refusal_of(&mut rig, (a, b), part.with_key(busy.key)).contains("this key"));
    assert!(!refusal_of(&mut rig, (a, b), part.with_key(early.key)).contains("this key"));
}

mlx4_only! {
    #[test]
    fn a_key_that_is_in_use_again_tells_of_its_earlier_region() {
        let (mut rig, a, b) = Rig::connected(rc(), usual());
        let (old, other) = (rig.region(a, 64, Access::ALL), a.region.buffer);
        rig.on(a).reregister(old, a.pd, other, Access::ALL).unwrap();
        for (length, is_told) in [(64, true), (65, false)] {
            assert_eq!(rig.attempt(a, Work::send(&[old.slice(0, length)])), Status::LocalProtection);
            let text = rig.diagnosed(codes::OUT_OF_BOUNDS);
            assert_eq!(text.contains("an earlier key with this number was dereg"), is_told, "{text}");
            rig.reconnect(a, b, usual());
        }
    }
}
