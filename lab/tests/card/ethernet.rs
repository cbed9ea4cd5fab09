//! Ethernet ports: RoCE's formats, raw frames, the switches, and the way out of the lab.

use ib_protocol::ethernet::{Frame, Mac, RoceFormat, Tag, ones_complement_sum};
use lab::{Input, LinkLayer, LinkLayers, TimingSettings};
use serde_json::{Value, json};

use super::rig::*;

const MODELS: [&str; 3] = ["connectx3", "connectx3-pro", "connectx5"];
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 9]);

fn options(model: &str, topology: &str, hosts: usize) -> LabOptions {
    let mut lab = LabOptions::new(Topology::generate(topology).unwrap(), hosts);
    lab.profile = Profile::named(model).unwrap();
    lab.set_link_layers(LinkLayers([LinkLayer::Ethernet; 2]));
    lab
}

fn rig(lab: &LabOptions) -> Rig {
    Rig::with(lab, Options::default())
}

/// Runs `check` with each kind of link.
fn on_both_links(mut lab: LabOptions, check: impl Fn(Rig)) {
    check(rig(&lab));
    lab.time_links(1, &TimingSettings::default());
    check(rig(&lab));
}

fn ask(rig: &mut Rig, line: &str) -> Value {
    rig.bed.lab().execute(line.parse().unwrap()).unwrap().into()
}

fn count(rig: &mut Rig, port: &str, counter: &str) -> u64 {
    ask(rig, &format!("counters {port} {counter}"))[0]["value"].as_u64().unwrap()
}

fn mac(rig: &mut Rig, host: u32) -> Mac {
    rig.bed.lab().card(CardId(host)).port(1).unwrap().ethernet().unwrap().mac
}

fn frame(to: Mac, from: Mac, tag: Option<Tag>, length: usize) -> Vec<u8> {
    [&to.0[..], &from.0, tag.as_ref().map_or(&[], |tag| &tag.0), b"\x88\xb5", &vec![7; length]]
        .concat()
}

/// A host's raw packet QPs.
#[derive(Clone, Copy)]
struct Interface(Endpoint, Endpoint);

impl Interface {
    fn of(rig: &mut Rig, host: usize) -> Self {
        let ends = [Service::FrameSender, Service::FrameReceiver]
            .map(|it| rig.endpoint(host, rc().service(it)));
        ends.iter().for_each(|&end| rig.on(end).start_frames(end.qp, 1).unwrap());
        (0..6).for_each(|slot| {
            rig.receive(ends[1], slot, &[ends[1].region.slice(slot * 10_000, 10_000)])
        });
        Self(ends[0], ends[1])
    }

    fn send(self, rig: &mut Rig, frame: &[u8]) {
        rig.store(self.0, 0, frame);
        rig.run(self.0, Work::send(&first(self.0, frame.len().try_into().unwrap())));
    }

    fn take(self, rig: &mut Rig) -> Vec<Vec<u8>> {
        rig.settle();
        let arrived = rig.drain(self.1);
        let take = |done: Completion| {
            rig.receive(self.1, done.id, &[self.1.region.slice(done.id * 10_000, 10_000)]);
            rig.bytes(self.1, u32::try_from(done.id).unwrap() * 10_000, done.length)
        };
        arrived.into_iter().map(take).collect()
    }
}

#[test]
fn rc_and_ud_run_with_each_entry_of_the_gid_table() {
    for (model, index) in
        MODELS.into_iter().flat_map(|model| [0, 1, 2, 3].map(|index| (model, index)))
    {
        let (mut rig, path) =
            (rig(&options(model, "star:2", 2)), Path::default().gid_index(index).sl(3));
        let (a, b) = rig.pair(rc(), usual().path(path.traffic_class(0x60)));
        rig.watch();
        rig.exchange(a, b, 5000);
        let wanted = match index {
            0 | 1 if model != "connectx3" => {
                [RoceFormat::Ipv4, RoceFormat::Ipv6][usize::from(index)]
            }
            _ => RoceFormat::Grh,
        };
        let wire = rig.wire();
        assert!(
            wire.len() >= 4
                && wire.iter().all(|it| it.view().roce.unwrap().headers.format == wanted),
            "{model} {index}"
        );

        let [from, to] = [0, 1].map(|host| rig.endpoint(host, ud()));
        [from, to]
            .into_iter()
            .for_each(|end| rig.on(end).bring_up(end.qp, QpState::ReadyToSend, usual()).unwrap());
        let (sent, path) = (rig.fill(from, 100), rig.bed.path_to(CardId(1), path).unwrap());
        rig.listen(to, 1);
        rig.run(from, Work::send(&first(from, 100)).to(path, to.qp.number, DEFAULT_QKEY));
        assert_eq!((rig.next_ok(to).length, rig.bytes(to, GRH, 100)), (GRH + 100, sent));
        let address = path.dgid.unwrap().0;
        assert_eq!(rig.bytes(to, 36, 4), address[12..], "{model} {index}");
    }
}

#[test]
fn a_long_message_goes_in_bursts_and_every_port_counts_each_frame() {
    for model in MODELS {
        let mut rig = rig(&options(model, "star:2", 2));
        let (a, b) = rig.pair(rc(), usual().mtu(Mtu::B1024));
        rig.exchange(a, b, 8);
        let counters =
            [("node1 1", "tx"), ("switch1 1", "rx"), ("switch1 2", "tx"), ("node2 1", "rx")];
        let counts = |rig: &mut Rig| {
            counters.map(|(port, way)| count(rig, port, &format!("{way}_packets_phy")))
        };
        let (before, sent) = (counts(&mut rig), rig.fill(a, BYTES));
        rig.post(a, Work::write(&first(a, BYTES), b.region.slice(0, 0)));
        rig.bed.lab().step(1000);
        rig.next_ok(a);
        assert_eq!((counts(&mut rig), rig.bytes(b, 0, BYTES)), (before.map(|it| it + 64), sent));
        assert!(rig.bed.lab().burst_packets() >= 50);
    }
}

#[test]
fn a_switch_floods_until_it_has_learnt_and_again_after_five_minutes() {
    for model in MODELS {
        on_both_links(options(model, "fat-tree:4,levels=2", 5), |mut rig| {
            let [a, b, c] = [0, 4, 2].map(|host| Interface::of(&mut rig, host));
            let (near, far) = (mac(&mut rig, 0), mac(&mut rig, 4));
            let (there, back) = (frame(far, near, None, 1500), frame(near, far, None, 46));
            let arrivals = |rig: &mut Rig, from: Interface, frame: &[u8]| {
                from.send(rig, frame);
                [a, b, c].map(|it| {
                    it.take(rig).into_iter().inspect(|got| assert_eq!(got, frame)).count()
                })
            };
            assert_eq!(arrivals(&mut rig, a, &there), [0, 1, 1]);
            assert_eq!(arrivals(&mut rig, b, &back), [1, 0, 0]);
            assert_eq!(arrivals(&mut rig, a, &there), [0, 1, 0]);
            assert_eq!(arrivals(&mut rig, b, &frame(Mac::BROADCAST, far, None, 46)), [1, 0, 1]);
            assert_eq!(
                arrivals(&mut rig, b, &frame(Mac([1, 0x80, 0xc2, 0, 0, 2]), far, None, 46)),
                [0; 3]
            );
            rig.pass(Duration::from_secs(311));
            assert_eq!(arrivals(&mut rig, a, &there), [0, 1, 1]);
        });
    }
}

#[test]
fn ports_keep_to_their_vlans_and_their_mtus() {
    on_both_links(options("connectx5", "star:3", 3), |mut rig| {
        let [access, trunk, other] = [0, 1, 2].map(|host| Interface::of(&mut rig, host));
        ask(&mut rig, "set-port node1 native_vlan=7 vlans=0");
        ask(&mut rig, "set-port switch1 3 vlans=8 mtu=1500");
        let broadcast = |vlan: Option<u16>, length| {
            frame(Mac::BROADCAST, STRANGER, vlan.map(|it| Tag::new(it, 0)), length)
        };
        let arrivals = |rig: &mut Rig, from: Interface, frame: &[u8]| {
            from.send(rig, frame);
            [access, trunk, other].map(|it| it.take(rig).concat())
        };
        let [plain, seven, eight] = [None, Some(7), Some(8)].map(|vlan| broadcast(vlan, 100));
        assert_eq!(arrivals(&mut rig, access, &plain), [vec![], seven.clone(), vec![]]);
        assert_eq!(arrivals(&mut rig, trunk, &seven), [plain.clone(), vec![], vec![]]);
        assert_eq!(arrivals(&mut rig, trunk, &eight), [vec![], vec![], eight.clone()]);
        assert_eq!(arrivals(&mut rig, trunk, &plain), [vec![], vec![], plain]);
        assert_eq!(arrivals(&mut rig, access, &eight), [[0; 0]; 3]);
        assert!(rig.diagnosed(fabric_sim::codes::WRONG_VLAN).contains("VLAN 8"));
        assert_eq!(arrivals(&mut rig, trunk, &broadcast(Some(8), 1501)), [[0; 0]; 3]);
        assert_eq!(arrivals(&mut rig, other, &broadcast(Some(8), 1501)), [[0; 0]; 3]);
        assert_eq!(
            ["tx_discards_phy", "rx_oversize_pkts_phy"].map(|it| count(&mut rig, "switch1 3", it)),
            [1, 1]
        );
        let shown = &ask(&mut rig, "ports switch1 1")[0];
        assert_eq!(
            [&shown["native_vlan"], &shown["vlans"], &shown["rate"]],
            [&json!(7), &json!([]), &json!("100GbE")]
        );
        let refusal = rig.bed.lab().execute("trace node1 node3".parse().unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("no VLAN in common"), "{refusal}");
    });
}

#[test]
fn the_sl_of_a_qp_is_its_priority() {
    for model in ["connectx3-pro", "connectx5"] {
        let mut rig = rig(&options(model, "star:2", 2));
        let (a, b) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
        rig.connect(a, b, usual().path(Path::default().sl(3)));
        rig.exchange(a, b, 8);
        let [low, high] =
            [0, 3].map(|it| count(&mut rig, "switch1 1", &format!("rx_prio{it}_packets")));
        assert!(low == 0 && high > 0, "{low} {high}");
    }
}

#[test]
fn flows_spread_over_equal_paths_and_leave_one_that_fails() {
    on_both_links(options("connectx5", "fat-tree:4,levels=2", 3), |mut rig| {
        let pairs = Vec::from_iter((0..16).map(|_| (rig.endpoint(0, rc()), rig.endpoint(2, rc()))));
        pairs.iter().for_each(|&(a, b)| rig.connect(a, b, usual()));
        rig.exchange(pairs[0].0, pairs[0].1, 8);
        let hop = ask(&mut rig, "trace node1 node3")[1].clone();
        let uplinks = [0, 1].map(|place| format!("{} {}", hop["node"], hop["equal_ports"][place]));
        let loads = |rig: &mut Rig| {
            let before = [0, 1].map(|place| count(rig, &uplinks[place], "tx_bytes_phy"));
            pairs.iter().for_each(|&(a, b)| {
                _ = rig.run(a, Work::write(&first(a, 10_000), b.region.slice(0, 0)))
            });
            [0, 1]
                .map(|place| (count(rig, &uplinks[place], "tx_bytes_phy") - before[place]) / 10_000)
        };
        let [one, other] = loads(&mut rig);
        assert!(one >= 3 && other >= 3 && one + other == 16, "{one} and {other}");
        rig.control(&format!("inject link-down {}", uplinks[0]));
        assert_eq!(loads(&mut rig), [0, 16]);
        assert_eq!(rig.bed.lab().fabric().unreachable_pairs(), 0);
        rig.control(&format!("inject link-down {}", uplinks[1]));
        assert!(rig.bed.lab().fabric().unreachable_pairs() > 0);
    });
}

#[test]
fn a_large_send_becomes_segments_with_their_own_numbers_and_checksums() {
    for model in MODELS {
        let mut rig = rig(&options(model, "star:2", 2));
        let [a, b] = [0, 1].map(|host| Interface::of(&mut rig, host));
        let ip = b"\x08\x00\x45\0\0\0\0\x05\x40\0\x40\x06\0\0\x0a\0\0\x01\x0a\0\0\x02";
        let tcp = b"\x30\x39\0\x50\0\0\x01\0\0\0\0\0\x50\x19\0\0\0\0\0\0";
        let (headers, data) =
            ([&mac(&mut rig, 1).0[..], &STRANGER.0, ip, tcp].concat(), rig.fill(a.0, 3000));
        rig.run(a.0, Work::large_send(&headers, 1400, &first(a.0, 3000)).with_checksums());
        let segments = b.take(&mut rig);
        assert_eq!(Vec::from_iter(segments.iter().flat_map(|it| it[54..].to_vec())), data);
        for (place, bytes) in (0..).zip(&segments) {
            let ip = Frame::new(bytes).ip().unwrap();
            let pseudo =
                [0, 6].into_iter().chain(u16::try_from(bytes.len() - 34).unwrap().to_be_bytes());
            let sum = ones_complement_sum(&[&bytes[26..34], &Vec::from_iter(pseudo), &bytes[34..]]);
            assert!(ip.is_header_intact(bytes) && sum == 0xffff, "{model} {place}");
            assert_eq!(bytes[38..42], (256_u32 + 1400 * place).to_be_bytes());
            // Only the last has FIN and PSH.
            assert_eq!(bytes[47], if place == 2 { 0x19 } else { 0x10 });
        }
    }
}

#[test]
fn frames_enter_and_leave_the_lab_whole_or_not_at_all() {
    let mut lab = options("connectx5", "star:2", 1);
    lab.outside = 1;
    on_both_links(lab, |mut rig| {
        let (a, own, outside) =
            (Interface::of(&mut rig, 0), mac(&mut rig, 0), rig.bed.lab().outside()[0]);
        let (inward, outward) = (frame(own, STRANGER, None, 9000), frame(STRANGER, own, None, 46));
        for bytes in [&inward[..], &inward[..13], &[0; 10_000]] {
            rig.bed.lab().give(Input::Frame(outside, bytes));
        }
        assert_eq!(a.take(&mut rig), [inward]);
        assert_eq!(rig.texts(fabric_sim::codes::PACKET_DISCARDED).len(), 2);
        rig.control("inject packet-corrupt outside1 nth=1");
        for _ in 0..2 {
            a.send(&mut rig, &outward);
        }
        rig.settle();
        let left = Vec::from_iter(std::iter::from_fn(|| rig.bed.lab().poll_frame(outside)));
        assert_eq!(Vec::from_iter(left.iter().map(|it| it.frame().unwrap().bytes)), [outward]);
        assert_eq!(count(&mut rig, "outside1 1", "rx_crc_errors_phy"), 1);
    });
}

#[test]
fn a_fault_can_aim_at_a_protocol_or_a_priority() {
    let mut rig = rig(&options("connectx5", "star:2", 2));
    let [a, b] = [0, 1].map(|host| Interface::of(&mut rig, host));
    let mut arp = frame(Mac::BROADCAST, STRANGER, None, 46);
    arp[12..14].copy_from_slice(b"\x08\x06");
    let [low, high] =
        [0, 5].map(|priority| frame(Mac::BROADCAST, STRANGER, Some(Tag::new(3, priority)), 46));
    for aim in ["packet=neighbor", "sl=5", "packet=tcp", "packet=roce"] {
        rig.control(&format!("inject packet-drop node2 {aim}"));
    }
    [&arp, &low, &high].into_iter().for_each(|frame| a.send(&mut rig, frame));
    assert_eq!(b.take(&mut rig), [low]);
}

#[test]
fn a_dual_port_card_runs_both_layers_and_hosts_that_cannot_meet_are_refused() {
    let mut lab = two_port_lab(2);
    lab.set_link_layers("infiniband,ethernet".parse().unwrap());
    let mut rig = rig(&lab);
    for port in [1, 2] {
        let (a, b) = rig.pair(rc(), usual().path(Path::default().port(port)));
        rig.exchange(a, b, 5000);
    }
    assert_eq!(ask(&mut rig, "gids node1")[0]["gid"], "::ffff:10.11.1.1");
    assert_eq!(ask(&mut rig, "check")["unreachable_pairs"], 0);

    let mut lab = options("connectx3", "fat-tree:4,levels=2", 3);
    lab.fabric.link_layer = LinkLayer::InfiniBand;
    [0, 2].into_iter().for_each(|card| lab.cards[card].link_layers = "ethernet".parse().ok());
    let refusal = lab::Lab::new(&lab).err().unwrap().to_string();
    assert!(refusal.contains("have Ethernet hosts"), "{refusal}");
}

#[test]
fn cards_that_get_cnps_slow_down_and_are_seldom_paused() {
    let paused = |marks| {
        let mut lab = options("connectx5", "star:4", 4);
        lab.fabric.congestion_control = marks;
        lab.time_links(1, &TimingSettings::default());
        let mut rig = rig(&lab);
        let pairs = [0, 1, 2].map(|host| (rig.endpoint(host, rc()), rig.endpoint(3, rc())));
        for (a, b) in pairs {
            rig.connect(a, b, usual().mtu(Mtu::B4096));
            (0..60).for_each(|_| rig.post(a, Work::write(&first(a, BYTES), b.region.slice(0, 0))));
        }
        pairs.iter().for_each(|&(a, _)| (0..60).for_each(|_| _ = rig.next_ok(a)));
        assert_eq!(count(&mut rig, "node1 1", "rp_cnp_handled") > 0, marks);
        count(&mut rig, "node1 1", "rx_prio0_pause_duration")
    };
    let (without, with) = (paused(false), paused(true));
    assert!(with * 3 < without, "{with} and {without}");
}
