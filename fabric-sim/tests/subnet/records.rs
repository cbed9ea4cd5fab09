//! The SA's other records, and the RMPP that carries tables.

use fabric_sim::codes;
use ib_protocol::mad::sa::*;
use ib_protocol::mad::{
    Attribute, Capabilities, Mad, Method, NodeInfo, NodeType, PortInfo, SmState, Status,
};
use ib_protocol::{Lid, PKey};

use crate::bench::{Bench, ack};

#[test]
fn nodes_ports_and_links_are_those_of_the_topology() {
    let mut bench = Bench::new("fat-tree:4");
    let host = bench.hosts[0];
    let mut nodes: Vec<_> = bench
        .table(host, NodeRecord::default(), 0)
        .iter()
        .map(|node| node.text().text().into_owned())
        .collect();
    let mut expected: Vec<_> =
        bench.topology.nodes().iter().map(|node| node.description.clone()).collect();
    nodes.sort();
    expected.sort();
    assert_eq!(nodes, expected);
    let switches =
        NodeRecord::default().with_info(NodeInfo::default().with_node_type(NodeType::SWITCH));
    assert_eq!(bench.table(host, switches, 1 << 4).len(), 20);
    assert_eq!(bench.ask(host, Method::GET, switches, 1 << 4), Err(Status::SA_TOO_MANY_RECORDS));
    assert_eq!(bench.table(host, switches.with_lid(Lid(999)), NodeRecord::LID), []);
    assert_eq!(bench.table(host, SwitchInfoRecord::default(), 0).len(), 20);
    assert_eq!(bench.table(host, PortInfoRecord::default(), 0).len(), 20 * 5 + 16);

    let links = bench.table(host, LinkRecord::default(), 0);
    assert_eq!(links.len(), 2 * 48);
    for cable in bench.topology.cables() {
        let [a, b] = cable.ends.map(|end| {
            bench.lid(end.node.port(bench.fabric.agent(end.node).unwrap().end_port(end.port)))
        });
        let link = LinkRecord::default().with_from_lid(a).with_from_port(cable.ends[0].port);
        assert!(links.contains(&link.with_to_lid(b).with_to_port(cable.ends[1].port)));
    }
    let to_host = LinkRecord::default().with_to_lid(bench.lid(host));
    assert_eq!(bench.table(host, to_host, LinkRecord::TO_LID).len(), 1);
}

#[test]
fn the_sm_is_found_by_its_capability_and_by_its_record() {
    let mut bench = Bench::new("star:2");
    let (host, sm) = (bench.hosts[0], bench.port(bench.hosts[0]).sm_lid());
    let asked = PortInfoRecord::default()
        .with_info(PortInfo::default().with_capabilities(Capabilities::IS_SM));
    assert_eq!(bench.table(host, asked, 1 << 7), []);
    let request = SaMad::request(Method::GET_TABLE, &asked, 1 << 7).mad().with_modifier(1 << 31);
    let ports: Vec<PortInfoRecord> = bench.fetch(host, SaMad(request.0)).unwrap();
    assert_eq!(ports.iter().map(|port| (port.lid(), port.port())).collect::<Vec<_>>(), [(sm, 0)]);
    let record = bench.ask(host, Method::GET, SmInfoRecord::default(), 0).unwrap();
    assert_eq!(
        (record.lid(), record.info().state(), record.info().sm_key()),
        (sm, SmState::MASTER, 0)
    );
}

#[test]
fn table_records_hold_what_the_nodes_hold() {
    let mut bench = Bench::new("star:2");
    let (host, lid) = (bench.hosts[0], bench.lid(bench.switches[0].port(0)));
    let broadcast = crate::multicast::member(&bench, host, "ff12:401b:ffff::ffff:ffff");
    bench.ask(host, Method::SET, broadcast, crate::multicast::JOIN).unwrap();
    let lanes = bench.table(
        host,
        SlToVlRecord::default().with_lid(lid).with_input_port(1).with_output_port(2),
        7,
    )[0];
    let mut sl_to_vl = [0; 64];
    sl_to_vl[..8].copy_from_slice(&lanes.table().to_be_bytes());
    let pkeys = PKeyTableRecord::default().with_lid(lid).with_port(2);
    let arbitration = VlArbitrationRecord::default().with_lid(lid).with_port(2).with_block(1);
    let guids = bench.table(host, GuidInfoRecord::default().with_lid(lid), 1)[0];
    for (attribute, modifier, table) in [
        (
            Attribute::LINEAR_FORWARDING_TABLE,
            0,
            bench.table(host, LinearTableRecord::default(), 0)[0].table(),
        ),
        (
            Attribute::MULTICAST_FORWARDING_TABLE,
            0,
            bench.table(host, MulticastTableRecord::default(), 0)[0].table(),
        ),
        (Attribute::SL_TO_VL_TABLE, 0x102, sl_to_vl),
        (Attribute::VL_ARBITRATION_TABLE, 0x1_0002, bench.table(host, arbitration, 7)[0].table()),
        (Attribute::PKEY_TABLE, 0x2_0000, bench.trusted_table(host, pkeys, 7)[0].table()),
        (Attribute::GUID_INFO, 0, guids.0[8..].try_into().unwrap()),
    ] {
        assert_ne!(table, [0; 64]);
        assert_eq!(bench.smp(lid, attribute, modifier, None).smp_data(), table, "{attribute}");
    }
    assert_eq!(bench.ask(host, Method::GET, pkeys, 7), Err(Status::SA_REQUEST_INVALID));
}

#[test]
fn a_port_learns_only_of_those_in_its_partitions() {
    let mut bench = Bench::partitioned(3, "a=1: @0=full, @1;", |_| {});
    let seen =
        [0, 1, 2].map(|index| bench.table(bench.hosts[index], NodeRecord::default(), 0).len());
    assert_eq!(seen, [3, 3, 2]);
}

#[test]
fn a_service_lasts_for_its_lease_or_until_it_is_deleted() {
    type Service = ServiceRecord;
    let mut bench = Bench::new("star:2");
    let [a, b] = [bench.hosts[0], bench.hosts[1]];
    let service =
        Service::default().with_gid(bench.gid(a)).with_pkey(PKey::DEFAULT).with_key([7; 16]);
    let (brief, lasting) =
        (service.with_id(1).with_lease(10), service.with_id(2).with_name([b'x'; 64]));
    let identity = Service::ID | Service::GID | Service::PKEY;
    bench.ask(a, Method::SET, brief, identity | Service::LEASE).unwrap();
    bench.ask(a, Method::SET, lasting, identity).unwrap();
    assert_eq!(bench.ask(a, Method::SET, brief, Service::ID), Err(Status::SA_REQUEST_INVALID));
    assert_eq!(
        bench.ask(a, Method::SET, brief.with_pkey(PKey(5)), identity),
        Err(Status::SA_REQUEST_INVALID)
    );
    bench.wait(4);
    assert_eq!(
        bench.trusted_table(b, service, 0),
        [brief.with_lease(6), lasting.with_lease(u32::MAX)]
    );
    assert_eq!(
        bench.table(b, lasting, Service::NAME),
        [lasting.with_lease(u32::MAX).with_key([0; 16])]
    );
    bench.wait(6);
    assert_eq!(bench.ask(a, Method::DELETE, brief, identity), Err(Status::SA_NO_RECORDS));
    bench.ask(a, Method::DELETE, lasting, identity).unwrap();
    assert_eq!(bench.table(b, service, 0), []);
}

#[test]
fn a_service_with_p_key_0_is_open_to_all_and_one_outside_the_mask_is_kept_as_it_came() {
    type Service = ServiceRecord;
    let mut bench = Bench::partitioned(2, "a=5: @0=full;", |_| {});
    let [a, b] = [bench.hosts[0], bench.hosts[1]];
    let (service, named) = (Service::default().with_gid(bench.gid(a)), Service::ID | Service::GID);
    for (id, pkey, mask, answered, seen) in [
        (1, 0, Service::PKEY, 0, [true, true]),
        (2, 0x8000, Service::PKEY, 0x8000, [true, true]),
        (3, 0, 0, 0xffff, [true, true]),
        (4, 0x8005, 0, 0xffff, [true, false]),
        (5, 0x8009, 0, 0xffff, [false, false]),
    ] {
        let service = service.with_id(id).with_pkey(PKey(pkey));
        assert_eq!(bench.ask(a, Method::SET, service, named | mask).unwrap().pkey().0, answered);
        let found = [a, b].map(|host| bench.ask(host, Method::GET, service, Service::ID).ok());
        assert_eq!(found.map(|it| it.map(|it| it.pkey().0)), seen.map(|it| it.then_some(pkey)));
        let default = service.with_pkey(PKey::DEFAULT);
        assert_eq!(bench.ask(a, Method::DELETE, default, named), Err(Status::SA_NO_RECORDS));
        assert_eq!(bench.ask(a, Method::DELETE, service, named | mask).unwrap().pkey().0, pkey);
    }
}

#[test]
fn a_renewed_lease_replaces_the_old_one() {
    type Service = ServiceRecord;
    let mut bench = Bench::new("star:2");
    let (host, mask) = (bench.hosts[0], Service::ID | Service::GID | Service::LEASE);
    let service = Service::default().with_gid(bench.gid(host)).with_lease(10);
    for _ in 0..3 {
        bench.ask(host, Method::SET, service, mask).unwrap();
        bench.wait(6);
        assert_eq!(bench.table(host, service, mask), [service.with_lease(4)]);
    }
}

fn all_nodes() -> SaMad {
    SaMad::request(Method::GET_TABLE, &NodeRecord::default(), 0)
}

fn outline(mads: &[Mad]) -> Vec<(RmppType, u32, u8)> {
    mads.iter()
        .map(|mad| SaMad(mad.0))
        .map(|mad| (mad.rmpp_type(), mad.segment(), mad.rmpp_status()))
        .collect()
}

#[test]
fn unacknowledged_segments_are_sent_again_and_then_given_up() {
    let mut bench = Bench::new("star:20");
    let host = bench.hosts[0];
    let first = bench.request(host, all_nodes());
    let data = |segment| (RmppType::DATA, segment, 0);
    assert_eq!(
        outline(&bench.send(host, ack(first, 1, 4), bench.to_sa(host))),
        [2, 3, 4].map(data)
    );
    assert_eq!(bench.send(host, ack(first, 2, 4), bench.to_sa(host)), []);
    bench.wait(1);
    assert_eq!(outline(&bench.take(host)), [3, 4].map(data));
    bench.wait(60);
    let rest = outline(&bench.take(host));
    assert_eq!(
        (rest.len(), rest[6], bench.fabric.next_deadline()),
        (7, (RmppType::ABORT, 0, 126), None)
    );
}

#[test]
fn a_bad_acknowledgement_or_a_stop_ends_a_transfer() {
    let mut bench = Bench::new("star:20");
    let host = bench.hosts[0];
    for (kind, segment, window, status) in [
        (RmppType::ACK, 5, 9, Some(123)),
        (RmppType::ACK, 1, 0, Some(122)),
        (RmppType(9), 1, 9, Some(121)),
        (RmppType::STOP, 0, 0, None),
    ] {
        let first = bench.request(host, all_nodes());
        let mad = SaMad(ack(first, segment, window).0).with_rmpp_type(kind).mad();
        let expected = Vec::from_iter(status.map(|status| (RmppType::ABORT, 0, status)));
        assert_eq!(outline(&bench.send(host, mad, bench.to_sa(host))), expected);
        assert_eq!(bench.fabric.next_deadline(), None);
    }
}

#[test]
fn odd_requests_are_refused_or_dropped() {
    let mut bench = Bench::new("star:2");
    let (host, request) = (bench.hosts[0], all_nodes().mad());
    for (request, status) in [
        (request.with_class_version(1), Some(Status::BAD_VERSION)),
        (request.with_attribute(Attribute(0x77)), Some(Status::UNSUPPORTED_ATTRIBUTE)),
        (request.with_method(Method::SET), Some(Status::UNSUPPORTED_ATTRIBUTE)),
        (all_nodes().with_sm_key(2).mad(), None),
    ] {
        assert_eq!(bench.send(host, request, bench.to_sa(host)).first().map(Mad::status), status);
        assert_eq!(bench.said(codes::SA_REFUSED).len(), 1);
    }
}
