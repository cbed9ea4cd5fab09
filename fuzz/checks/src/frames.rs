//! Frames from outside the lab, and frames and commands from a faulty driver, on Ethernet.

use std::time::Duration;

use device_model::{mlx4, mlx5};
use ib_protocol::ethernet::{Frame, Mac, RoceFormat, RoceHeaders, Tag};
use ib_protocol::packet::{Bth, Deth, Grh, Operation, Reth, Transport};
use ib_protocol::{Gid, PKey, Packet, Psn};
use lab::driver::{
    Command, DEFAULT_QKEY, Endpoint, Error, Options, QpAttributes, QpSettings, QpState, Result,
    Service, Testbed, Work,
};
use lab::{
    CardId, Family, Input, LabOptions, LinkLayer, LinkLayers, Profile, TimingSettings, Topology,
};

use crate::card::check_traffic;
use crate::choices::{Choices, steps};
use crate::{Reached, diagnosed};

const CARDS: [CardId; 2] = [CardId(0), CardId(1)];
const BYTES: u32 = 16_384;
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 9]);
/// What follows the MACs: TCP over IPv4, UDP over IPv6 behind an extension header, an ARP request,
/// and a neighbour solicitation. Zeros make up the rest of each.
const STARTS: [&[u8]; 4] = [
    b"\x08\x00\x45\0\0\x64\0\0\x40\0\x40\x06\0\0\x0a\x0b\0\x09\x0a\x0b\0\x01\x30\x39\0\x50\0\0\0\0\0\0\0\0\x50\x18",
    b"\x86\xdd\x60\0\0\0\0\x3c\x3c\x40\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x11\0\0\0\0\0\0\0\x30\x39\0\x35\0\x34",
    b"\x08\x06\0\x01\x08\0\x06\x04\0\x01\x02\0\0\0\0\x09\x0a\x0b\0\x09\0\0\0\0\0\0\x0a\x0b\0\x01",
    b"\x86\xdd\x60\0\0\0\0\x18\x3a\xff\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09\xff\x02\0\0\0\0\0\0\0\0\0\x01\xff\0\0\x01\x87",
];

/// What each card has.
struct Ends {
    rc: Endpoint,
    ud: Endpoint,
    sender: Endpoint,
    receiver: Endpoint,
}

pub(crate) fn run(input: &[u8]) -> Reached {
    let (mut scene, steps) = steps(input);
    let mut bed = testbed(&mut scene);
    let ends = CARDS.map(|card| ends(&mut bed, card).expect("the QPs are made"));
    bed.connect(ends[0].rc.qp, ends[1].rc.qp, QpAttributes::default()).expect("the QPs connect");
    let mut reached = Reached::new();
    for mut choose in steps {
        let own = &ends[choose.index(2)];
        // A spoiled command may take a QP away.
        let _ = step(&mut bed, own, &mut choose);
        let _ = bed.run_for(Duration::from_micros(20));
        for (end, name) in [
            (own.receiver, "frame received"),
            (own.ud, "datagram received"),
            (own.sender, "frame sent"),
        ] {
            while let Ok(Some(_)) = bed.host_of(end.qp.card).and_then(|mut host| host.poll(end.cq))
            {
                reached.insert(name);
            }
        }
        let outside = bed.lab().outside()[0];
        while let Some(packet) = bed.lab().poll_frame(outside) {
            assert!(packet.check_crcs().is_ok(), "a damaged frame leaves the lab");
            reached.insert("frame left");
        }
    }
    reached.extend(diagnosed(bed.lab()));
    for card in CARDS {
        bed.host_of(card)
            .and_then(|mut host| host.probe())
            .expect("a card does not probe after a reset");
    }
    bed.wait_for_ports().expect("the ports do not come up after a reset");
    check_traffic(&mut bed, CARDS[0]).expect("the cards do not work after a reset");
    reached
}

fn testbed(choose: &mut Choices) -> Testbed {
    let mut lab = LabOptions::new(Topology::star(3, 1).expect("a small star"), 2);
    for (card, name) in lab.cards.iter_mut().zip(["connectx5", "connectx3-pro"]) {
        let text = format!("extends = '{name}'\nlimits.link_training_ms = 0");
        card.profile = Some(Profile::from_toml(text.as_bytes()).expect("a valid profile"));
    }
    lab.set_link_layers(LinkLayers([LinkLayer::Ethernet; 2]));
    (lab.outside, lab.fabric.congestion_control) = (1, true);
    if choose.one_in(3) {
        lab.time_links(1, &TimingSettings::default());
    }
    let mut bed =
        Testbed::with(&lab, Options::default().command_events(false)).expect("two hosts come up");
    if choose.one_in(4) {
        bed.lab()
            .execute("set-port outside1 native_vlan=7 vlans=8".parse().expect("a command"))
            .expect("a port");
    }
    bed
}

fn ends(bed: &mut Testbed, card: CardId) -> Result<Ends> {
    let mut host = bed.host_of(card)?;
    let mut end =
        |service| host.create_endpoint(QpSettings::default().service(service), BYTES.into());
    let ends = Ends {
        rc: end(Service::Rc)?,
        ud: end(Service::Ud)?,
        sender: end(Service::FrameSender)?,
        receiver: end(Service::FrameReceiver)?,
    };
    host.bring_up(ends.ud.qp, QpState::ReadyToSend, QpAttributes::default())?;
    host.start_frames(ends.sender.qp, 1).and(host.start_frames(ends.receiver.qp, 1)).map(|()| ends)
}

fn step(bed: &mut Testbed, own: &Ends, choose: &mut Choices) -> Result<()> {
    let (card, outside) = (own.rc.qp.card, bed.lab().outside()[0]);
    let kind = choose.below(16);
    if kind == 15 {
        return command(bed, card, choose);
    }
    let mut frame = if kind < 6 { roce(bed, own, choose)? } else { plain(choose) };
    let mut host = bed.host_of(card)?;
    for end in [own.receiver, own.ud, own.rc] {
        let _ = host.post_receive(end.qp, 0, &[end.region.slice(0, choose.mostly(BYTES, |_| 100))]);
    }
    if kind < 11 {
        bed.lab().give(Input::Frame(outside, &frame));
        return Ok(());
    }
    let headers = if kind < 13 { 0 } else { frame.len().min(choose.pick(&[54, 70, 58, 14, 96])) };
    let data = frame.split_off(headers);
    host.write(own.sender.region, 0, &data)?;
    let from = [own.sender.region.slice(0, data.len().try_into().unwrap_or(0))];
    let work = if headers == 0 {
        Work::send(&from)
    } else {
        Work::large_send(&frame, choose.mostly(1400, Choices::short), &from)
    };
    host.post_send(own.sender.qp, &work.with_checksums())
}

fn plain(choose: &mut Choices) -> Vec<u8> {
    let to = choose.pick(&[Mac::BROADCAST, STRANGER, Mac([1, 0x80, 0xc2, 0, 0, 1]), Mac([2; 6])]);
    let tags = Tag::new(choose.pick(&[7, 8, 0, 4095]), choose.below(8))
        .0
        .repeat(choose.pick(&[0, 0, 1, 2, 3]));
    let mut frame =
        [&to.0[..], &choose.mostly(STRANGER, |_| Mac::BROADCAST).0, &tags, choose.pick(&STARTS)]
            .concat();
    frame.resize(choose.pick(&[200, 1514, 9000, 60, 14, 3, Frame::MAX_LEN, Frame::MAX_LEN + 1]), 0);
    choose.spoil(&mut frame);
    frame
}

fn roce(bed: &mut Testbed, own: &Ends, choose: &mut Choices) -> Result<Vec<u8>> {
    let (card, index) = (own.rc.qp.card, choose.pick(&[0, 0, 1, 2]));
    let mut address = |card| {
        let port = bed
            .lab()
            .card(card)
            .port(1)
            .and_then(|port| port.ethernet())
            .ok_or(Error::NoSuch("port"))?;
        Ok::<_, Error>((port.mac, port.gid(index).map_or(Gid::default(), |entry| entry.gid)))
    };
    let ((destination, dgid), (_, sgid)) = (address(card)?, address(CardId(card.0 ^ 1))?);
    let format = [RoceFormat::Ipv4, RoceFormat::Ipv6, RoceFormat::Grh][usize::from(index)];
    let grh = Grh::default().with_sgid(sgid).with_dgid(dgid).with_traffic_class(choose.below(4));
    let headers =
        RoceHeaders { destination, source: STRANGER, tag: None, format, grh, udp_source: 0xc000 };
    let bth = Bth::default()
        .with_pkey(PKey::DEFAULT)
        .with_psn(Psn(choose.below(3).into()))
        .with_ack_request(true);
    let target = own.rc.region.slice(0, 64);
    let mut packet = match choose.below(5) {
        0 => Packet::roce_cnp(headers.reversed(), own.rc.qp.number),
        1 | 2 => {
            let bth = bth.with_transport(Transport::UD).with_operation(Operation::SEND_ONLY);
            let mut writer = Packet::begin_roce(&headers, bth.with_dest_qp(own.ud.qp.number));
            writer.put(&Deth::default().with_qkey(DEFAULT_QKEY).0);
            writer.finish()
        }
        _ => {
            let operation =
                choose.mostly(Operation::READ_REQUEST, |choose| Operation(choose.below(32)));
            let mut writer = Packet::begin_roce(
                &headers,
                bth.with_operation(operation).with_dest_qp(own.rc.qp.number),
            );
            writer.put(
                &Reth::default()
                    .with_address(target.address)
                    .with_rkey(target.key)
                    .with_length(64)
                    .0,
            );
            writer.finish()
        }
    };
    packet.seal();
    let mut frame = packet.frame().map_or(Vec::new(), |frame| frame.bytes.to_vec());
    choose.spoil(&mut frame);
    // Most of what is spoiled would end at its ICRC.
    if let Ok(mut mended) = Packet::from_roce(&frame)
        && !choose.one_in(6)
    {
        frame = mended
            .seal()
            .split_last_chunk::<{ Frame::FCS_LEN }>()
            .map_or(frame, |(bytes, _)| bytes.to_vec());
    }
    Ok(frame)
}

/// Any of the commands that only Ethernet has, on small numbers, as those of its objects are.
fn command(bed: &mut Testbed, card: CardId, choose: &mut Choices) -> Result<()> {
    let mut host = bed.host_of(card)?;
    let mut mailbox = vec![0; 0x340];
    for _ in 0..choose.below(6) {
        let end = choose.pick(&[0x20, 0x80, 0x340]);
        mailbox[choose.index(end)] =
            choose.mostly(1, Choices::any) << choose.pick(&[0, 0, 1, 4, 7]);
    }
    let command = if host.family() == Family::Mlx4 {
        use mlx4::abi::command::Opcode as Op;
        let opcode = choose.pick(&[
            Op::SET_PORT,
            Op::SET_PORT,
            Op::WRITE_MCG,
            Op::SET_VLAN_FLTR,
            Op::CONFIG_DEV,
        ]);
        Command::new(opcode, choose.pick(&[1, 0x101, 0x201, 0x301, 0x501, 0xd01, 0x1_0002]))
            .opmod(1)
    } else {
        let opcodes = (0x750..=0x761)
            .chain(0x900..=0x93c)
            .filter(|&it| mlx5::abi::command::Opcode(it).name().is_some());
        Command::new(
            choose.pick(&Vec::from_iter(opcodes)),
            choose.pick(&[0, 1, 2, 0x42, 0x43, 0x1000_0043]),
        )
    };
    host.command(command.mailbox(&mailbox)).map(drop)
}
