//! Congestion control, and its management class.

use ib_protocol::layout::Layout;
use ib_protocol::mad::Counter::*;
use ib_protocol::mad::congestion::*;
use ib_protocol::mad::{Attribute, Status};

use super::shares::parking_lot;
use super::*;
use crate::bench::row;

fn request(method: Method, attribute: Attribute, modifier: u32) -> Mad {
    Mad::request(Class::CONGESTION, method, attribute, modifier)
}

#[test]
fn senders_get_equal_shares_and_the_victim_recovers() {
    let mut bench = parking_lot(|options| options.congestion_control = true);
    bench.rates(micros(20_000)).into_iter().for_each(|rate| assert_near(rate, FDR / 4.0, 15.0));
    let victim = bench.stream(2, 7, 0);
    // It fills the link between the switches, so the far senders are now marked at two ports.
    for (rate, share) in bench.rates(micros(20_000)).into_iter().zip([0.2, 0.2, 0.3, 0.3, 0.6]) {
        assert_near(rate, FDR * share, 15.0);
    }

    let (root, hosts) = (bench.facing(6), bench.hosts.clone());
    (0..=victim.0).for_each(|id| bench.fabric.stop_flow(FlowId(id), bench.now));
    bench.settle();
    let becns = [0, 1, 2, 3].map(|id| bench.fabric.flow(FlowId(id)).unwrap().becns);
    assert_eq!(bench.query(hosts[6], PortPktRcvFECN), becns.iter().sum::<u64>());
    assert_eq!(bench.query(hosts[4], PortSLRcvBECN0), becns[2]);
    assert_ne!(bench.query(root, PortXmitTimeCong), 0);

    let mut log =
        |port| bench.gmp(port, request(Method::GET, Attribute::CONGESTION_LOG, 0)).unwrap();
    let [first, second, sender] = [root, root, hosts[4]].map(&mut log);
    let [head, again] = [first, second].map(|log| SwitchLog::read(&log.0[32..]).unwrap());
    assert!(head.events() != 0 && head.ports().contains(root.port) && again.events() == 0);
    assert_eq!(SwitchLogEntry::read(&first.0[72..]).unwrap().dlid(), bench.lid(hosts[6]));
    assert_eq!(CaLogEntry::read(&sender.0[44..]).unwrap().remote_lid(), bench.lid(hosts[6]));
}

#[test]
fn a_slow_receivers_senders_are_slowed_in_its_stead() {
    let [without, with] = [false, true].map(|is_on| {
        let mut bench = timed(row(2, 2, 1), |options| options.congestion_control = is_on);
        bench.fabric.slow_receiver(bench.hosts[2], Some(10_000), bench.now).unwrap();
        bench.stream(0, 2, 0);
        bench.stream(1, 3, 0);
        let rates = bench.rates(micros(10_000));
        assert_near(rates[0], 9.94, 15.0);
        rates[1]
    });
    assert_near(without, 9.94, 3.0);
    // The victim's rate swings as its index rises and falls, so it does not get all that is left.
    assert!(with > 3.0 * without, "{with}");
}

#[test]
fn the_least_index_sets_a_rate_by_itself() {
    let mut bench = plain("star:3");
    let (mut table, mut setting) =
        (CongestionControlTable::default(), CaCongestionSetting::default());
    table.set_entry(70, TableEntry::default().with_multiplier(12).with_shift(2));
    setting.set_entry(1, CaCongestionEntry::default().with_min(70));
    let set = |attribute, modifier| request(Method::SET, attribute, modifier);
    for (mad, status) in [
        (set(Attribute::CONGESTION_CONTROL_TABLE, 1).with_data(&table.with_limit(127)), Status::OK),
        (
            set(Attribute::CONGESTION_CONTROL_TABLE, 1).with_data(&table.with_limit(128)),
            Status::INVALID_VALUE,
        ),
        (set(Attribute::CONGESTION_CONTROL_TABLE, 2), Status::INVALID_VALUE),
        (
            set(Attribute::CA_CONGESTION_SETTING, 0).with_data(&setting.with_control_map(2)),
            Status::OK,
        ),
        (set(Attribute::CA_CONGESTION_SETTING, 0), Status::OK),
        (set(Attribute::SWITCH_CONGESTION_SETTING, 0), Status::UNSUPPORTED_ATTRIBUTE),
        (set(Attribute::CONGESTION_LOG, 0), Status::UNSUPPORTED_ATTRIBUTE),
    ] {
        assert_eq!(bench.gmp(bench.hosts[0], mad).unwrap().status(), status);
    }
    bench.stream(0, 1, 1);
    bench.stream(1, 0, 1);
    let rates = bench.rates(micros(1000));
    assert_near(rates[0], FDR / 4.0, 0.5);
    assert_near(rates[1], FDR, 0.5);
}

#[test]
fn one_port_can_be_set_not_to_mark() {
    let mut bench = parking_lot(|options| options.congestion_control = true);
    let root = bench.facing(6);
    let mut set = request(Method::SET, Attribute::SWITCH_PORT_CONGESTION_SETTING, 0);
    set.data_bytes_mut()[usize::from(root.port) * 4] = 0x80;
    let answer = bench.gmp(root, set).unwrap();
    let thresholds =
        [2, 3].map(|port| PortCongestionSetting::read(&answer.data_bytes()[port * 4..]));
    assert_eq!(thresholds.map(|it| it.unwrap().threshold()), [15, 0]);
    assert_near(bench.rates(micros(2000))[3], FDR / 3.0, 1.0);
}

#[test]
fn a_key_guards_the_class_until_its_lease_ends() {
    let mut bench = plain("star:2");
    let (switch, attribute) = (bench.switches[0].port(0), Attribute::CONGESTION_KEY_INFO);
    let info = CongestionKeyInfo::default().with_key(7).with_protect(true).with_lease(1);
    let [get, set] =
        [Method::GET, Method::SET].map(|it| request(it, attribute, 0).with_data(&info));
    assert!(bench.gmp(switch, set).is_some());
    assert!(bench.gmp(switch, get.with_m_key(7)).is_some());
    assert!(bench.gmp(switch, get).is_none());
    bench.pass(Duration::from_secs(1));
    assert!(bench.gmp(switch, set).is_none());
    let read: CongestionKeyInfo = bench.gmp(switch, get).unwrap().data();
    assert_eq!(read, info.with_protect(false).with_violations(2));
}
