//! The packet codec and its CRCs.

mod known;

use ib_protocol::layout::bits;
use ib_protocol::packet::{Bth, Deth, Grh, Lrh, Malformed, Operation, Reth, Transport};
use ib_protocol::{Lid, Packet, Psn, Qpn};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn known_crcs_are_reproduced() {
    for (name, hex) in known::PACKETS {
        let mut packet = Packet::from_wire(&unhex(hex)).unwrap();
        assert_eq!(packet.check_crcs(), Ok(()), "{name}");
        packet.seal()[17] ^= 1;
        assert_eq!(packet.check_crcs(), Err(Malformed::BadVcrc), "{name}");
    }
}

/// The global sample is left out: its GRH names no BTH, so no card would build it.
#[test]
fn known_packets_are_rebuilt_byte_for_byte() {
    for (name, hex) in known::PACKETS.iter().filter(|(name, _)| !name.contains("global")) {
        let wire = unhex(hex);
        let packet = Packet::from_wire(&wire).unwrap();
        let view = packet.parse().unwrap();
        let mut writer = Packet::begin(view.lrh, None, view.bth);
        writer.put(&wire[20..wire.len() - 6 - usize::from(view.bth.pad())]);
        assert_eq!(writer.finish().seal(), wire, "{name}");
    }
}

#[test]
fn the_specification_sample_decodes() {
    let packet = Packet::from_wire(&unhex(known::PACKETS[0].1)).unwrap();
    let view = packet.parse().unwrap();
    assert_eq!((view.lrh.dlid(), view.lrh.slid()), (Lid(0x375c), Lid(0x17d2)));
    assert_eq!((view.bth.operation(), view.bth.dest_qp()), (Operation::WRITE_ONLY, Qpn(0x87b1b3)));
    assert_eq!((view.reth.rkey(), view.reth.length(), view.payload.len()), (0x38f27a05, 14, 14));
}

#[test]
fn a_new_lane_changes_only_the_variant_crc() {
    let wire = unhex(known::PACKETS[0].1);
    let mut packet = Packet::from_wire(&wire).unwrap();
    packet.set_vl(2);
    assert_eq!(packet.check_crcs(), Ok(()));
    assert_eq!(packet.seal()[1..wire.len() - 2], wire[1..wire.len() - 2]);
}

#[test]
fn sizes_past_the_limits_are_refused() {
    assert_eq!(Packet::from_wire(&[0; 25]).unwrap_err(), Malformed::Truncated);
    assert_eq!(Packet::from_wire(&[0; Packet::MAX_LEN + 1]).unwrap_err(), Malformed::TooLong);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn packets_round_trip_and_damage_is_caught(
        payload in prop::collection::vec(any::<u8>(), 0..=4096),
        (global, datagram, key) in any::<(bool, bool, u32)>(),
        flip in any::<prop::sample::Index>(),
    ) {
        let (transport, operation) =
            if datagram { (Transport::UD, Operation::SEND_ONLY) } else { (Transport::RC, Operation::WRITE_ONLY) };
        let bth = Bth::default().with_transport(transport).with_operation(operation);
        let mut writer = Packet::begin(Lrh::default(), global.then(Grh::default), bth);
        if datagram {
            writer.put(&Deth::default().with_qkey(key).0);
        } else {
            writer.put(&Reth::default().with_rkey(key).0);
        }
        writer.put(&payload);
        let mut packet = Packet::from_wire(writer.finish().seal()).unwrap();
        let view = packet.parse().unwrap();
        prop_assert_eq!(view.payload, &payload[..]);
        prop_assert_eq!(view.grh.is_some(), global);
        prop_assert_eq!(if datagram { view.deth.qkey() } else { view.reth.rkey() }, key);

        let bit = flip.index(packet.wire_len() * 8);
        packet.seal()[bit / 8] ^= 1 << (bit % 8);
        packet.set_vl(5);
        prop_assert!(packet.parse().is_err());
    }

    #[test]
    fn any_opcode_and_body_parse_within_the_packet(
        bth in any::<[u8; 12]>(),
        body in prop::collection::vec(any::<u8>(), 0..64),
    ) {
        let mut writer = Packet::begin(Lrh::default(), None, Bth(bth).with_version(0));
        writer.put(&body);
        match writer.finish().parse() {
            Ok(view) => prop_assert!(body.ends_with(view.payload)),
            Err(why) => prop_assert_eq!(why, Malformed::Truncated),
        }
    }

    #[test]
    fn a_field_changes_its_own_bits_only(
        before in any::<[u8; 16]>(), start in 0..64usize, width in 1..=57usize, value in any::<u64>(),
    ) {
        let (mut after, span) = (before, bits(start, width));
        span.set(&mut after, value);
        let (shift, mask) = (128 - start - width, (1u128 << width) - 1);
        let expected = u128::from_be_bytes(before) & !(mask << shift) | (u128::from(value) & mask) << shift;
        prop_assert_eq!(u128::from_be_bytes(after), expected);
        prop_assert_eq!(u128::from(span.get(&after)), u128::from(value) & mask);
    }

    #[test]
    fn psn_order_survives_the_wrap(start in 0..1u32 << 24, step in 1..Psn::WINDOW) {
        let (early, late) = (Psn(start), Psn(start).plus(step));
        prop_assert_eq!(late.since(early), step);
        prop_assert!(early.is_before(late) && !late.is_before(early) && !early.is_before(early));
    }
}
