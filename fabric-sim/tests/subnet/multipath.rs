//! MultiPathRecord, and the RMPP that carries its request.

use ib_protocol::mad::sa::{
    MultiPathRecord as Multi, PathRecord, Record, RmppType, SaMad, Selector,
};
use ib_protocol::mad::{Method, Status};
use ib_protocol::{Gid, PKey};

use crate::bench::{Bench, ack, generate};
use crate::multicast::gid;

const COUNTS: u64 = Multi::SGID_COUNT | Multi::DGID_COUNT;

fn segments(asked: Multi, components: u64, from: &[Gid], to: &[Gid]) -> Vec<SaMad> {
    let count = |gids: &[Gid]| gids.len().try_into().unwrap();
    let asked = asked.with_sgid_count(count(from)).with_dgid_count(count(to));
    let gids = from.iter().chain(to).flat_map(|gid| gid.0);
    let data: Vec<_> = asked.0.into_iter().chain(gids).collect();
    let header = SaMad::request(Method::GET_MULTI, &asked, components).with_rmpp_version(1);
    let header = header.with_rmpp_active(true).with_rmpp_type(RmppType::DATA);
    let segment = |(number, part): (u32, &[u8])| {
        let is_last = number as usize * SaMad::DATA_LEN >= data.len();
        let header = header.with_segment(number).with_rmpp_first(number == 1);
        header.with_rmpp_last(is_last).with_records(part)
    };
    (1..).zip(data.chunks(SaMad::DATA_LEN)).map(segment).collect()
}

fn send(bench: &mut Bench, mad: SaMad) -> Vec<SaMad> {
    let host = bench.hosts[0];
    bench.send(host, mad.mad(), bench.to_sa(host)).iter().map(|mad| SaMad(mad.0)).collect()
}

fn ask(bench: &mut Bench, request: &[SaMad]) -> Result<Vec<PathRecord>, Status> {
    let mut answers = Vec::new();
    for &segment in request {
        answers = send(bench, segment);
        let ack = answers.remove(0);
        assert_eq!((ack.rmpp_type(), ack.segment()), (RmppType::ACK, segment.segment()));
        assert_eq!(answers.len(), usize::from(segment.rmpp_last()));
    }
    let first = answers[0];
    let header = (first.mad().method(), first.mad().attribute());
    assert_eq!(header, (Method::GET_MULTI_RESPONSE, PathRecord::ATTRIBUTE));
    if first.mad().status() != Status::OK {
        return Err(first.mad().status());
    }
    // Linux acknowledges segment 0 first, to turn the transaction round.
    for (segment, window) in [(0, 1), (1, 99)] {
        answers.extend(send(
            bench,
            SaMad(ack(first, segment, window).with_method(Method::GET_MULTI).0),
        ));
    }
    let mut bytes: Vec<_> = answers.iter().flat_map(SaMad::data).collect();
    bytes.truncate(first.payload_len() as usize - SaMad::HEADER_LEN * answers.len());
    Ok(bytes.as_chunks().0.iter().copied().map(PathRecord).collect())
}

fn gids(bench: &Bench) -> Vec<Gid> {
    bench.hosts.iter().map(|&host| bench.gid(host)).collect()
}

fn ends(paths: &[PathRecord]) -> Vec<(Gid, Gid)> {
    paths.iter().map(|path| (path.sgid(), path.dgid())).collect()
}

#[test]
fn each_pair_gets_the_path_that_a_path_record_gives() {
    let mut bench = Bench::new("star:40");
    let (all, asked) =
        (gids(&bench), Multi::default().with_mtu_selector(Selector::LESS).with_mtu(4));
    let request = segments(asked, COUNTS | Multi::MTU_SELECTOR | Multi::MTU, &all[..2], &all[2..]);
    assert_eq!(request.len(), 4);
    let paths = ask(&mut bench, &request).unwrap();
    let pairs = all[..2].iter().flat_map(|&from| all[2..].iter().map(move |&to| (from, to)));
    assert_eq!(ends(&paths), pairs.collect::<Vec<_>>());
    for path in paths {
        let single =
            bench.ask(bench.hosts[0], Method::GET, path, PathRecord::SGID | PathRecord::DGID);
        assert_eq!(path, single.unwrap().with_mtu(3));
    }
    for (components, count) in [(COUNTS, 127), (COUNTS | Multi::PATHS, 5)] {
        let request = segments(Multi::default().with_paths(5), components, &all, &all);
        assert_eq!(ask(&mut bench, &request).unwrap().len(), count);
    }
}

#[test]
fn two_paths_between_two_pairs_of_ports_share_no_port() {
    let two = |bench: &mut Bench| {
        let all = gids(bench);
        let asked = Multi::default().with_paths(2).with_pkey(PKey::DEFAULT);
        (ask(bench, &segments(asked, COUNTS | Multi::PATHS, &all[..2], &all[2..])).unwrap(), all)
    };
    let mut bench = Bench::with(generate("star:4"), |options| options.lmc = Some(1));
    let (paths, all) = two(&mut bench);
    assert_eq!(ends(&paths), [(all[0], all[2]), (all[1], all[3])]);
    assert_eq!([paths[0].dlid().0 % 2, paths[1].dlid().0 % 2], [0, 1]);

    let (paths, all) = two(&mut Bench::partitioned(4, "Default=0x7fff: @0=full, @2=full;", |_| {}));
    assert_eq!(ends(&paths), [(all[0], all[3]), (all[1], all[2])]);
}

#[test]
fn each_refusal_has_opensms_status() {
    let mut bench = Bench::new("star:2");
    let (own, group) = (&gids(&bench)[..1], &[gid("ff12:401b:ffff::ffff:ffff")][..]);
    for (components, from, to, status) in [
        (0, own, own, Status::SA_INSUFFICIENT_COMPONENTS),
        (Multi::SGID_COUNT, own, own, Status::SA_INSUFFICIENT_COMPONENTS),
        (COUNTS | Multi::SERVICE_ID_LOW, own, own, Status::SA_INSUFFICIENT_COMPONENTS),
        (COUNTS | Multi::MTU_SELECTOR | Multi::MTU, own, own, Status::SA_REQUEST_INVALID),
        (COUNTS, own, &[], Status::SA_REQUEST_INVALID),
        (COUNTS, own, group, Status::SA_INVALID_GID),
        (COUNTS, group, own, Status::SA_INVALID_GID),
    ] {
        assert_eq!(ask(&mut bench, &segments(Multi::default(), components, from, to)), Err(status));
    }
    let whole = segments(Multi::default(), COUNTS, own, own)[0];
    let short = whole.with_record(&Multi::default().with_sgid_count(9).with_dgid_count(9));
    assert_eq!(ask(&mut bench, &[short]), Err(Status::SA_REQUEST_INVALID));
    assert_eq!(
        send(&mut bench, whole.without_rmpp())[0].mad().status(),
        Status::SA_REQUEST_INVALID
    );
}

#[test]
fn a_request_survives_lost_and_repeated_segments_but_has_an_end() {
    let mut bench = Bench::new("star:30");
    let all = gids(&bench);
    let parts = segments(Multi::default(), COUNTS, &all[..1], &all);
    let (ack, answer) = (|segment| (RmppType::ACK, segment), (RmppType::DATA, 1));
    for (segment, expected) in [
        (parts[1], vec![]),
        (parts[0], vec![ack(1)]),
        (parts[2], vec![ack(1)]),
        (parts[1], vec![ack(2)]),
        (parts[1], vec![ack(2)]),
        (parts[2], vec![ack(3), answer]),
        (parts[2], vec![ack(3), answer]),
        (parts[1].with_segment(41), vec![(RmppType::STOP, 0)]),
        (parts[0].with_segment(2), vec![(RmppType::ABORT, 0)]),
    ] {
        let got = send(&mut bench, segment);
        assert_eq!(
            got.iter().map(|it| (it.rmpp_type(), it.segment())).collect::<Vec<_>>(),
            expected
        );
    }
}
