use fabric_sim::codes;
use ib_protocol::mad::sa::{PathRecord as Record, Rate, Selector};
use ib_protocol::mad::{Attribute, Method, PortInfo, Status};
use ib_protocol::{Lid, Mtu, PKey};

use crate::bench::{Bench, generate};
use crate::multicast::gid;

const ENDS: u64 = Record::SGID | Record::DGID;
const MTU: u64 = Record::MTU_SELECTOR | Record::MTU;
const RATE: u64 = Record::RATE_SELECTOR | Record::RATE;
const LIFETIME: u64 = Record::LIFETIME_SELECTOR | Record::LIFETIME;

fn between(bench: &Bench, from: usize, to: usize) -> Record {
    Record::default().with_sgid(bench.gid(bench.hosts[from])).with_dgid(bench.gid(bench.hosts[to]))
}

#[test]
fn a_path_has_the_least_mtu_and_rate_on_its_way() {
    let mut bench = Bench::new("torus:3");
    let (host, to_card) = (bench.hosts[0], between(&bench, 0, 2));
    bench.attach(bench.hosts[2], true);
    bench.card().agent.set_mtu_cap(1, Mtu::B1024);
    bench.wait(2);
    let switch = bench.switches[0];
    let (own, trunk) =
        (bench.lid(switch.port(0)), bench.fabric.routes(switch, bench.lid(bench.hosts[1]))[0]);
    let narrow: PortInfo = bench.port(switch.port(trunk)).info().unchanged().with_width_enabled(1);
    bench.smp(
        own,
        Attribute::PORT_INFO,
        trunk.into(),
        Some(narrow.with_state(ib_protocol::mad::PortState::DOWN).0),
    );
    bench.wait(2);
    let found = [between(&bench, 0, 1), to_card, between(&bench, 0, 0)].map(|asked| {
        let path = bench.ask(host, Method::GET, asked, ENDS).unwrap();
        (path.mtu(), path.rate().mbps().unwrap(), path.lifetime(), path.reversible())
    });
    assert_eq!(found, [(5, 14_000, 18, true), (3, 56_000, 18, true), (5, 56_000, 0, true)]);
}

#[test]
fn selectors_lower_a_path_or_rule_it_out() {
    let mut bench = Bench::new("star:2");
    let (host, asked) = (bench.hosts[0], between(&bench, 0, 1));
    let (none, invalid) = (Err(Status::SA_NO_RECORDS), Err(Status::SA_REQUEST_INVALID));
    for (selector, components, code, expected) in [
        (Selector::EXACTLY, MTU, 3, Ok((3, 12, 18))),
        (Selector::LESS, MTU, 5, Ok((4, 12, 18))),
        (Selector::LESS, MTU, 1, none),
        (Selector::GREATER, MTU, 5, none),
        (Selector::GREATER, Record::MTU, 5, Ok((5, 12, 18))),
        (Selector::BEST, MTU, 0, invalid),
        (Selector::LESS, RATE, 7, Ok((5, 4, 18))),
        (Selector::LESS, RATE, 4, Ok((5, 15, 18))),
        (Selector::LESS, RATE, 12, Ok((5, 7, 18))),
        (Selector::GREATER, RATE, 7, Ok((5, 12, 18))),
        (Selector::EXACTLY, RATE, 7, none),
        (Selector::BEST, RATE, 63, invalid),
        (Selector::LESS, LIFETIME, 10, Ok((5, 12, 9))),
        (Selector::EXACTLY, LIFETIME, 19, none),
    ] {
        let asked = asked
            .with_mtu_selector(selector)
            .with_rate_selector(selector)
            .with_lifetime_selector(selector);
        let path = bench.ask(
            host,
            Method::GET,
            asked.with_mtu(code).with_rate(Rate(code)).with_lifetime(code),
            ENDS | components,
        );
        assert_eq!(
            path.map(|path| (path.mtu(), path.rate().0, path.lifetime())),
            expected,
            "{selector} {code}"
        );
    }
}

#[test]
fn a_path_needs_a_shared_key_and_says_why_there_is_none() {
    let mut bench = Bench::partitioned(3, "a=1: @0=full, @1;", |_| {});
    let (host, asked) = (bench.hosts[0], between(&bench, 0, 1));
    assert_eq!(bench.ask(host, Method::GET, asked, ENDS).unwrap().pkey(), PKey(0x8001));
    for (asked, components, status, words) in [
        (
            asked.with_pkey(PKey::DEFAULT),
            Record::PKEY,
            Status::SA_NO_RECORDS,
            "do not share the P_Key 0xffff",
        ),
        (between(&bench, 0, 2), 0, Status::SA_NO_RECORDS, "shares no P_Key"),
        (asked.with_dgid(gid("fe80::9")), 0, Status::SA_NO_RECORDS, "DGID fe80::9"),
        (asked.with_slid(Lid(99)), Record::SLID, Status::SA_NO_RECORDS, "SLID 0x63"),
        (asked.with_dlid(Lid(1)), Record::DLID, Status::SA_REQUEST_INVALID, "DGID and DLID"),
        (asked, Record::SERVICE_ID_LOW, Status::SA_INSUFFICIENT_COMPONENTS, "ServiceID"),
    ] {
        assert_eq!(bench.ask(host, Method::GET, asked, ENDS | components), Err(status));
        bench.assert_said(codes::SA_REFUSED, words);
    }
}

#[test]
fn a_table_has_a_path_for_each_pair_of_lids() {
    let mut bench = Bench::with(generate("star:2"), |options| options.lmc = Some(1));
    let (host, asked) = (bench.hosts[0], between(&bench, 0, 1).with_paths(3));
    let paths = bench.table(host, asked, ENDS | Record::PATHS);
    let found: Vec<_> =
        paths.iter().map(|path| (path.slid().0, path.dlid().0, path.preference())).collect();
    assert_eq!(found, [(2, 4, 0), (3, 5, 0), (2, 5, 2)]);
    assert_eq!(
        [Record::SGID, 0].map(|components| bench.table(host, asked, components).len()),
        [2 * 5, 5 * 5]
    );
}

#[test]
fn every_path_of_a_large_subnet_is_too_much_to_ask() {
    let mut bench = Bench::with(generate("star:5"), |options| options.lmc = Some(7));
    let found = bench.ask(bench.hosts[0], Method::GET_TABLE, Record::default(), 0);
    assert_eq!(found, Err(Status::SA_NO_RESOURCES));
}
