//! Diagnoses name the owners of QPs, whenever the hosts tell them.

use lab::Input;

use super::rig::*;

fn told_of_owners() -> (Rig, Endpoint, Endpoint) {
    let (mut rig, a, b) = Rig::connected(rc(), usual().rnr_retries(0));
    for end in [a, b] {
        rig.bed.lab().give(Input::TellsOwners(end.qp.card, true));
    }
    (rig, a, b)
}

fn name(rig: &mut Rig, end: Endpoint, owner: &str) {
    rig.bed.lab().give(Input::Owner(end.qp.card, end.qp.number, owner));
}

/// Fails a send, and returns what is news at once.
fn fail(rig: &mut Rig, a: Endpoint) -> String {
    assert_eq!(rig.attempt(a, Work::send(&[])), Status::RnrRetriesExceeded);
    news(rig)
}

fn news(rig: &mut Rig) -> String {
    rig.texts(codes::RNR_EXHAUSTED).concat()
}

fn logged(rig: &mut Rig) -> String {
    let mut all = rig.bed.lab().diagnoses().iter().map(|logged| &logged.diagnosis);
    all.find(|it| it.code == codes::RNR_EXHAUSTED).unwrap().to_string()
}

#[test]
fn the_text_is_the_same_whether_the_names_come_before_or_after() {
    let texts = [true, false].map(|is_early| {
        let (mut rig, a, b) = told_of_owners();
        let name_both = |rig: &mut Rig| {
            name(rig, a, "client (pid 7)");
            name(rig, b, "\x1b[2Jserver (pid 8)");
        };
        if is_early {
            name_both(&mut rig);
        }
        let mut text = fail(&mut rig, a);
        if !is_early {
            assert_eq!(text, "");
            assert!(logged(&mut rig).ends_with("retries; the peer is on node2"));
            name_both(&mut rig);
            text = news(&mut rig);
        }
        assert_eq!(logged(&mut rig), text);
        text
    });
    let names = r"; the QP belongs to client (pid 7); the peer is \u{1b}[2Jserver (pid 8) on node2";
    assert!(texts[0].ends_with(names) && texts[0] == texts[1], "{texts:?}");
}

#[test]
fn a_name_that_never_comes_is_waited_for_once() {
    let (mut rig, a, b) = told_of_owners();
    name(&mut rig, a, "client");
    assert_eq!(fail(&mut rig, a), "");
    rig.pass(Duration::from_millis(2001));
    assert!(news(&mut rig).ends_with("belongs to client; the peer is on node2"));
    rig.reconnect(a, b, usual().rnr_retries(0));
    assert!(fail(&mut rig, a).ends_with("belongs to client; the peer is on node2"));
}

#[test]
fn a_reset_forgets_names_and_a_host_that_stops_telling_holds_nothing_up() {
    let (mut rig, a, b) = told_of_owners();
    name(&mut rig, b, "server");
    assert_eq!(fail(&mut rig, a), "");
    rig.bed.lab().reset(b.qp.card);
    for end in [a, b] {
        rig.bed.lab().give(Input::TellsOwners(end.qp.card, false));
    }
    assert!(news(&mut rig).ends_with("retries; the peer is on node2"));
}
