//! The built-in SA against stock OpenSM: the same requests, on the same subnet, get the same answers.
//!
//! The built-in SM runs first. Then OpenSM takes over in a guest, and keeps the LIDs.

mod client;
mod requests;

use std::collections::BTreeMap;

use fabric_sim::{Partitions, Topology};
use ib_protocol::layout::Layout;
use ib_protocol::mad::sa::{JoinState, McMemberRecord, PathRecord, Record, SaMad};
use ib_protocol::mad::{Method, Status};
use ib_protocol::{Gid, Guid, Lid};
use lab::LabOptions;
use qemu_glue::guest::Command;

use self::client::{Answer, Client};
use self::requests::{Generator, JOIN, Request};
use crate::harness::{self, Rig, Setup};

const TOPOLOGY: &str = include_str!("subnet.topo");
const PARTITIONS: &str = include_str!("partitions.conf");
const SEED: u64 = 1;
const EPISODES: usize = 150;
const EPISODE_LEN: usize = 20;
const DIFFERENCES_SHOWN: usize = 12;

#[test]
#[ignore = "slow; make test-full runs it"]
fn answers_agree_with_opensms() {
    let mut generator = Generator::new(SEED);
    let episodes: Vec<_> = (0..EPISODES).map(|_| generator.episode(EPISODE_LEN)).collect();
    harness::with_own(setup(), |rig| {
        let mut client = Client::new(&rig.lab);
        let ours: Vec<_> = episodes.iter().map(|episode| play(&mut client, episode)).collect();
        let _opensm = hand_over_to_opensm(rig);
        let mut theirs: Vec<_> =
            episodes.iter().map(|episode| play(&mut client, episode)).collect();
        let exchanges = episodes.iter().flatten().zip(theirs.iter_mut().flatten());
        exchanges.for_each(|(request, answer)| mend_byte_order(request, answer));

        let differences: Vec<_> = (0..episodes.len())
            .filter_map(|at| first_difference(&episodes[at], &ours[at], &theirs[at]))
            .collect();
        let shown = differences[..differences.len().min(DIFFERENCES_SHOWN)].join("\n\n");
        assert!(differences.is_empty(), "{} episodes differ:\n{shown}", differences.len());
        assert_variety(episodes.iter().flatten().zip(theirs.iter().flatten()));
    });
}

fn setup() -> Setup {
    let topology = Topology::parse("subnet.topo", TOPOLOGY.as_bytes()).unwrap().topology;
    let mut setup = Setup { lab: LabOptions::new(topology, 1), ..Setup::default() };
    setup.lab.fabric.partitions = Some(Partitions::parse(PARTITIONS.as_bytes()).unwrap());
    // It would join groups of its own.
    setup.guest.append = "modprobe.blacklist=ib_ipoib".into();
    setup
}

fn hand_over_to_opensm(rig: &Rig) -> qemu_glue::guest::Process {
    rig.lab.call(|lab| lab.inject("sm-down".parse()?)).unwrap().unwrap();
    let node = &rig.nodes[0];
    node.put("/tmp/partitions.conf", PARTITIONS);
    let run = "exec opensm -P /tmp/partitions.conf --lmc 1 --sweep 0 -f /tmp/opensm.log -d2";
    let opensm = node.spawn(Command::shell(run));
    node.sh("until grep -qs 'SUBNET UP' /tmp/opensm.log; do sleep 0.1; done");
    opensm
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn status_and_groups_show_opensm_in_a_guest_and_its_own_guests_joins() {
    let setup = Setup { lab: LabOptions::star(1).unwrap(), ..Setup::default() };
    harness::with_own(setup, |rig| {
        let ask = |line: &'static str| rig.lab.call(move |lab| lab.execute(line.parse()?)).unwrap();
        ask("inject sm-down").unwrap();
        let _opensm = rig.nodes[0].spawn(Command::shell("exec opensm -f /tmp/opensm.log -d2"));
        rig.nodes[0].sh("until grep -qs 'SUBNET UP' /tmp/opensm.log; do sleep 0.1; done");
        assert_eq!(ask("status").unwrap()["master"], "node1");
        rig.nodes[0].sh(
            "until saquery -m --smkey 1 | grep -q ff12:401b:ffff::ffff:ffff; do sleep 0.1; done",
        );
        let groups = ask("groups").unwrap();
        let mut groups = groups.as_array().unwrap().iter();
        let broadcast = groups.find(|it| it["mgid"] == "ff12:401b:ffff::ffff:ffff").unwrap();
        assert_eq!(broadcast["members"], serde_json::json!(["node1"]));
    });
}

/// Sends an episode, and then leaves whatever it joined.
fn play(client: &mut Client<'_>, episode: &[Request]) -> Vec<Answer> {
    let answers: Vec<_> = episode.iter().map(|request| client.ask(request)).collect();
    for (request, answer) in episode.iter().zip(&answers) {
        let (Method::SET, [joined]) = (request.mad.mad().method(), &answer.records[..]) else {
            continue;
        };
        let joined = McMemberRecord::read(joined).unwrap();
        let states = [
            JoinState::NON_MEMBER,
            JoinState::SEND_ONLY,
            JoinState::SEND_ONLY_FULL,
            JoinState::FULL,
        ];
        for state in states.into_iter().filter(|state| joined.join_state() & state != 0) {
            let mad = SaMad::request(Method::DELETE, &joined.with_join_state(state), JOIN);
            client.ask(&Request { mad, from: joined.port_gid().guid() });
        }
    }
    answers
}

/// On a little-endian host, OpenSM's answers to queries have ProxyJoin at the wrong end of its byte,
/// and a group's flow label, which is small here, in the wrong byte of a PathRecord.
fn mend_byte_order(request: &Request, answer: &mut Answer) {
    const PROXY_BYTE: usize = 49;
    let is_query = matches!(request.mad.mad().method(), Method::GET | Method::GET_TABLE);
    for record in answer.records.iter_mut().filter(|_| is_query) {
        let path = PathRecord(*record);
        if !is_path(request) {
            record[PROXY_BYTE] <<= 7;
        } else if path.dgid().is_multicast() {
            *record = path.with_flow_label(path.flow_label() >> 8).0;
        }
    }
}

/// Agreement means little unless many requests of each kind succeed, and many fail in each way.
fn assert_variety<'a>(exchanges: impl Iterator<Item = (&'a Request, &'a Answer)>) {
    let mut counts = BTreeMap::new();
    for (request, answer) in exchanges {
        if answer.status != Status::OK || !answer.records.is_empty() {
            let key = (is_path(request), request.mad.mad().method().0, answer.status.0);
            *counts.entry(key).or_insert(0) += 1;
        }
    }
    for (is_path, method, statuses) in [
        (true, Method::GET, &[Status::OK, Status::SA_NO_RECORDS, Status::SA_REQUEST_INVALID][..]),
        (true, Method::GET_TABLE, &[Status::OK, Status::SA_INSUFFICIENT_COMPONENTS]),
        (false, Method::SET, &[Status::OK, Status::SA_REQUEST_INVALID, Status::SA_INVALID_GID]),
        (false, Method::SET, &[Status::SA_INSUFFICIENT_COMPONENTS]),
        (false, Method::DELETE, &[Status::OK, Status::SA_REQUEST_INVALID]),
        (false, Method::GET, &[Status::OK, Status::SA_NO_RECORDS, Status::SA_TOO_MANY_RECORDS]),
        (false, Method::GET_TABLE, &[Status::OK]),
    ] {
        for status in statuses {
            let count = counts.get(&(is_path, method.0, status.0)).unwrap_or(&0);
            assert!(*count >= 10, "only {count} of {method:?} with {status:?}: {counts:x?}");
        }
    }
}

/// Later differences may only follow from the first.
fn first_difference(episode: &[Request], ours: &[Answer], theirs: &[Answer]) -> Option<String> {
    let gists = |at: usize| [&ours[at], &theirs[at]].map(|answer| gist(&episode[at], answer));
    let at = (0..episode.len()).find(|&at| gists(at)[0] != gists(at)[1])?;
    let changed_state = |at: &usize| {
        ours[*at].status == Status::OK
            && matches!(episode[*at].mad.mad().method(), Method::SET | Method::DELETE)
    };
    let history = (0..at).filter(changed_state).filter(|_| !is_unicast_path(&episode[at]));
    let history: String = history.map(|at| format!("after {}\n", describe(&episode[at]))).collect();
    let [ours, theirs] = gists(at);
    let only = |these: &[String], those: &[String]| {
        let lines = these.iter().filter(|line| !those.contains(line));
        lines.take(3).cloned().collect::<Vec<_>>().join("\n    ")
    };
    let (request, ours, theirs) =
        (describe(&episode[at]), only(&ours, &theirs), only(&theirs, &ours));
    Some(format!("{history}{request}\n  built-in: {ours}\n  OpenSM: {theirs}"))
}

fn is_path(request: &Request) -> bool {
    request.mad.mad().attribute() == PathRecord::ATTRIBUTE
}

fn is_unicast_path(request: &Request) -> bool {
    is_path(request) && !request.mad.record::<PathRecord>().dgid().is_multicast()
}

fn describe(request: &Request) -> String {
    fn fields<R: Record>(mad: &SaMad) -> String {
        let record = mad.record::<R>();
        let given = (0..).zip(R::FIELDS).filter(|(bit, _)| mad.components() >> bit & 1 != 0);
        let text = |(_, (name, span)): (u32, &(&str, ib_protocol::layout::Span))| match span.width {
            128 => format!(" {name}={}", Gid(record.as_bytes()[span.range()].try_into().unwrap())),
            _ => format!(" {name}={:#x}", span.get(record.as_bytes())),
        };
        given.map(text).collect()
    }
    let mad = &request.mad;
    let (name, fields) = match is_path(request) {
        true => ("PathRecord", fields::<PathRecord>(mad)),
        false => ("MCMemberRecord", fields::<McMemberRecord>(mad)),
    };
    format!("{:#x}: {:?} {name}, key {}:{fields}", request.from.0, mad.mad().method(), mad.sm_key())
}

/// An answer as lines, without what an SA is free to choose: the order of records, MLIDs, the end
/// of an MGID that it assigns, and which path a Get with an open end returns.
fn gist(request: &Request, answer: &Answer) -> Vec<String> {
    let given = |components: u64| request.mad.components() & components != 0;
    let has_both_ends =
        given(PathRecord::SGID | PathRecord::SLID) && given(PathRecord::DGID | PathRecord::DLID);
    let any_mlid = |lid: Lid| if lid.is_multicast() { Lid::FIRST_MULTICAST } else { lid };
    let line = |bytes: &[u8; 64]| {
        if !is_path(request) {
            let member = McMemberRecord::read(bytes).unwrap();
            let is_assigned = member.mgid().prefix() >> 32 & 0xffff == 0xa01b;
            let stem = Gid::new(member.mgid().prefix() >> 32 << 32, Guid(0));
            let mgid = if is_assigned { stem } else { member.mgid() };
            return format!("{:?}", member.with_mgid(mgid).with_mlid(any_mlid(member.mlid())));
        }
        let path = PathRecord::read(bytes).unwrap();
        match request.mad.mad().method() {
            Method::GET if !has_both_ends && !path.dgid().is_multicast() => "a path".to_owned(),
            _ => format!("{:?}", path.with_dlid(any_mlid(path.dlid()))),
        }
    };
    let mut lines: Vec<_> = answer.records.iter().map(line).collect();
    lines.sort();
    lines.insert(0, format!("{:?}, {:?}, {} records", answer.method, answer.status, lines.len()));
    lines
}
