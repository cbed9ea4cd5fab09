//! Forwarding, and the counters that it moves.

use fabric_sim::{PortId, codes};
use ib_protocol::Lid;
use ib_protocol::mad::{Address, Attribute, Class, Counter, CounterSelect, Mad, Method};

use crate::bench::Bench;

fn ping() -> Mad {
    Mad::request(Class::PING, Method::SEND, Attribute(0), 0)
}

/// Reads a switch port's counters through the PMA, after clearing those in `clear`.
fn counters(bench: &mut Bench, port: PortId, attribute: Attribute, clear: u16) -> Mad {
    let method = if clear == 0 { Method::GET } else { Method::SET };
    let select = CounterSelect::default().with_port(port.port).with_select(clear);
    let request = Mad::request(Class::PERFORMANCE, method, attribute, 0).with_data(&select);
    bench.send(bench.hosts[0], request, Address::gmp(Lid(0), bench.lid(port.node.port(0))))[0]
}

#[test]
fn counters_count_traffic_and_stop_at_their_limits_until_cleared() {
    use Counter::*;
    let mut bench = Bench::new("star:2");
    let (port, to) = (bench.switches[0].port(2), Address::gmp(Lid(0), bench.lid(bench.hosts[1])));
    counters(&mut bench, port, Attribute::PORT_COUNTERS_EXTENDED, 0xff);
    counters(&mut bench, port, Attribute::PORT_COUNTERS, 0xffff);
    let nearly_full = u64::from(u32::MAX) - 100;
    bench.fabric.change_agent(
        port.node,
        |it| it.port_mut(port.port).set_counter(PortXmitData, nearly_full),
        bench.now,
    );
    (0..3).for_each(|_| drop(bench.send(bench.hosts[0], ping(), to)));

    let wide = counters(&mut bench, port, Attribute::PORT_COUNTERS_EXTENDED, 0);
    let read =
        [ExtendedPortXmitData, PortUnicastXmitPkts, PortMulticastXmitPkts, ExtendedPortRcvPkts];
    assert_eq!(read.map(|counter| counter.read(&wide)), [3 * 72, 3, 0, 0]);
    let narrow = counters(&mut bench, port, Attribute::PORT_COUNTERS, 0);
    assert_eq!([PortXmitData.read(&narrow), PortXmitPkts.read(&narrow)], [u32::MAX.into(), 3]);
    let cleared = counters(&mut bench, port, Attribute::PORT_COUNTERS, 1 << 12);
    assert_eq!([PortXmitData.read(&cleared), PortXmitPkts.read(&cleared)], [0, 3]);
}

#[test]
fn a_routing_loop_ends_and_is_counted() {
    let mut bench = Bench::new("torus:3");
    let ring = bench.switches.clone();
    let lid = bench.lid(bench.hosts[2]);
    for (index, &switch) in ring.iter().enumerate() {
        let (own, next) = (bench.lid(switch.port(0)), bench.lid(ring[(index + 1) % 3].port(0)));
        let mut block = bench.smp(own, Attribute::LINEAR_FORWARDING_TABLE, 0, None).smp_data();
        block[usize::from(lid.0)] = block[usize::from(next.0)];
        bench.smp(own, Attribute::LINEAR_FORWARDING_TABLE, 0, Some(block));
    }
    bench.send(bench.hosts[0], ping(), Address::gmp(Lid(0), lid));
    assert_eq!((bench.mads.len(), bench.fabric.unreachable_pairs()), (0, 2));
    bench.assert_said(codes::ROUTING_LOOP, "round a loop");
    let ports = bench.topology.cables().iter().flat_map(|cable| cable.ends);
    assert_eq!(
        ports.map(|port| bench.port(port).counter(Counter::PortXmitDiscards)).sum::<u64>(),
        1
    );
}

#[test]
fn a_multicast_loop_ends_too() {
    let mut bench = Bench::new("torus:3");
    for switch in bench.switches.clone() {
        let mut block = [0; 64];
        block[1] = 0b1110;
        bench.smp(bench.lid(switch.port(0)), Attribute::MULTICAST_FORWARDING_TABLE, 0, Some(block));
    }
    bench.send(bench.hosts[0], ping(), Address::gmp(Lid(0), Lid::FIRST_MULTICAST));
    assert!(!bench.said(codes::ROUTING_LOOP).is_empty());
    let received =
        bench.hosts.iter().map(|&host| bench.port(host).counter(Counter::PortMulticastRcvPkts));
    assert_eq!(received.collect::<Vec<_>>(), [0, 1, 1]);
}

#[test]
fn a_lid_with_no_route_is_diagnosed_once() {
    let mut bench = Bench::new("star:2");
    (0..5).for_each(|_| drop(bench.send(bench.hosts[0], ping(), Address::gmp(Lid(0), Lid(77)))));
    bench.assert_said(codes::NO_ROUTE, "to LID 0x4d");
    assert_eq!(bench.port(bench.switches[0].port(1)).counter(Counter::PortRcvSwitchRelayErrors), 5);
}

#[test]
fn service_levels_take_the_lanes_in_turn() {
    let bench = Bench::new("star:2");
    for port in [bench.hosts[0], bench.switches[0].port(2)] {
        assert_eq!([0, 7, 8, 13].map(|sl| bench.port(port).vl_from(1, sl)), [0, 7, 0, 5]);
    }
}

#[test]
fn a_switch_counts_what_it_receives_by_opcode_and_lane() {
    use Counter::{PortOpRcvData, PortOpRcvPkts, PortRcvPkts, PortVLOpPackets0, PortVLOpPackets15};
    const UD_SEND: u8 = 0x64;
    let mut bench = Bench::new("star:2");
    let (host, switch) = (bench.hosts[0], bench.lid(bench.switches[0].port(0)));
    let ask = |bench: &mut Bench, method, counter: Counter, opcode| {
        let select = CounterSelect::default().with_port(1).with_opcode(opcode);
        let request = Mad::request(Class::PERFORMANCE, method, counter.attribute(), 0);
        let request = request.with_data(&select.with_select(0xffff));
        counter.read(&bench.send(host, request, Address::gmp(Lid(0), switch))[0])
    };
    // Each request is itself a UD send on lane 0. The rest are the answers to the SM's SMPs.
    let smps = ask(&mut bench, Method::GET, PortRcvPkts, 0) - 1;
    assert!(smps > 0);
    bench.smp(switch, Attribute::NODE_INFO, 0, None);
    assert_eq!(ask(&mut bench, Method::GET, PortVLOpPackets15, UD_SEND), smps + 1);
    assert_eq!(ask(&mut bench, Method::GET, PortVLOpPackets0, UD_SEND), 3);
    assert_eq!(ask(&mut bench, Method::GET, PortOpRcvPkts, 0), 0);
    assert_eq!(ask(&mut bench, Method::SET, PortOpRcvPkts, UD_SEND), 0);
    assert_eq!(ask(&mut bench, Method::GET, PortOpRcvData, UD_SEND), 72);
    assert_eq!(ask(&mut bench, Method::GET, PortOpRcvPkts, 0xff), smps + 1 + 7);
}

#[test]
fn xdr_has_fields_of_its_own_and_can_be_turned_off() {
    use ib_protocol::link::Speed;
    let mut bench = Bench::new("star:2,speed=XDR");
    let (switch, host) = (bench.lid(bench.switches[0].port(0)), bench.hosts[1]);
    let info: ib_protocol::mad::PortInfo = bench.smp(switch, Attribute::PORT_INFO, 2, None).data();
    assert_eq!((info.0[56], info.extended_speed_active()), (0b0010_1001, 8));
    let retrain = info.unchanged().with_state(ib_protocol::mad::PortState::DOWN);
    for (enabled, speed) in [(0, Speed::Xdr), (6, Speed::Ndr), (1, Speed::Xdr)] {
        bench.smp(
            switch,
            Attribute::PORT_INFO,
            2,
            Some(retrain.with_second_speed_enabled(enabled).0),
        );
        assert_eq!(bench.port(host).info().active_speed(), Some(speed));
    }
}
