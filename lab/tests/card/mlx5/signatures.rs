//! Keys that protect their data.

use device_model::mlx5::abi::signature::{
    ByteStreamFormat, CrcFormat, CrcKind, DifFormat, SignatureError,
};

use super::rig::*;

const BLOCKS: u32 = 9;
const DATA: u32 = BLOCKS * 512;
const PROTECTED: u32 = BLOCKS * 520;

fn bare() -> ByteStreamFormat {
    ByteStreamFormat::default()
        .with_size(2)
        .with_check_mask(0xff)
        .with_wire_block(1)
        .with_memory_block(1)
}

fn dif() -> DifFormat {
    let dif = DifFormat::default().with_is_used(true).with_guard(1).with_counts_blocks(true);
    dif.with_application(0xabcd).with_application_mask(0xffff).with_reference(100)
}

/// A bit at a time, as the standards define it.
fn t10_crc(data: &[u8]) -> u16 {
    let bits = data.iter().flat_map(|byte| (0..8).rev().map(move |bit| u16::from(byte >> bit & 1)));
    bits.fold(0, |crc, bit| crc << 1 ^ if crc >> 15 == bit { 0 } else { 0x8bb7 })
}

fn reflected_crc(polynomial: u32, data: &[u8]) -> u32 {
    let bits = data.iter().flat_map(|byte| (0..8).map(move |bit| u32::from(byte >> bit & 1)));
    !bits.fold(!0, |crc, bit| crc >> 1 ^ if crc & 1 == bit { 0 } else { polynomial })
}

fn with_fields(data: &[u8]) -> Vec<u8> {
    let block = |(block, number): (&[u8], u32)| {
        [block, &t10_crc(block).to_be_bytes(), &[0xab, 0xcd], &number.to_be_bytes()].concat()
    };
    data.chunks(512).zip(100..).flat_map(block).collect()
}

fn protect(rig: &mut Rig, end: Endpoint, in_memory: u32, format: ByteStreamFormat) -> u32 {
    let key = rig.on(end).create_signature_key(end.pd).unwrap();
    rig.run(end, Work::protect(key, end.region.slice(0, in_memory), &format));
    key
}

fn errors(rig: &mut Rig, end: Endpoint) -> Vec<SignatureError> {
    let all =
        rig.drain(end).into_iter().filter(|it| it.operation == Some(Operation::SignatureError));
    all.map(|it| SignatureError(it.raw)).collect()
}

#[test]
fn t10_fields_are_added_and_dropped_wherever_packets_end() {
    assert_eq!(t10_crc(b"123456789"), 0xd0db);
    for mtu in MTUS {
        let (mut rig, a, b) = Rig::connected(rc(), usual().mtu(mtu));
        let signed =
            Slice::new(0, PROTECTED, protect(&mut rig, a, DATA, bare().with_wire_dif(dif())));
        let data = rig.fill(a, DATA);
        rig.run(a, Work::write(&[signed], b.region.slice(0, 0)));
        assert!(rig.bytes(b, 0, PROTECTED) == with_fields(&data), "{mtu:?}");
        rig.fill(a, DATA);
        rig.run(b, Work::write(&first(b, PROTECTED), signed));
        assert!(rig.bytes(a, 0, DATA) == data && errors(&mut rig, a).is_empty(), "{mtu:?}");
    }
}

#[test]
fn fields_in_memory_are_made_and_checked() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let signed =
        Slice::new(0, DATA, protect(&mut rig, a, PROTECTED, bare().with_memory_dif(dif())));
    let data = rig.fill(b, DATA);
    rig.run(a, Work::read(&[signed], b.region.slice(0, 0)));
    assert!(rig.bytes(a, 0, PROTECTED) == with_fields(&data));
    rig.store(a, 2 * 520 + 7, &[!data[2 * 512 + 7]]);
    rig.run(b, Work::read(&first(b, DATA), signed));
    let [error] = errors(&mut rig, a)[..] else { panic!("there is not one error") };
    assert!(error.bad_guard() && error.in_memory());
    assert_eq!((error.offset(), error.key()), (2 * 520, signed.key));
    assert!(rig.diagnosed(codes::SIGNATURE_ERROR).contains("block 2 of 512 bytes has the guard"));
}

#[test]
fn each_part_of_a_field_is_checked_unless_it_is_masked_and_only_the_first_error_is_told() {
    for (byte, mask, expected) in
        [(0, 0xff, Some(0)), (3, 0xff, Some(1)), (7, 0xff, Some(2)), (7, 0xf0, None)]
    {
        let (mut rig, a, b) = Rig::connected(rc(), usual());
        let key = protect(&mut rig, b, DATA, bare().with_wire_dif(dif()).with_check_mask(mask));
        let mut wire = with_fields(&random_bytes(1, DATA));
        [3, 5].iter().for_each(|block| wire[block * 520 + 512 + byte] ^= 1);
        rig.store(a, 0, &wire);
        rig.run(a, Work::write(&first(a, PROTECTED), Slice::new(0, 0, key)));
        let found = errors(&mut rig, b).into_iter().map(|it| {
            (
                [it.bad_guard(), it.bad_application(), it.bad_reference()]
                    .iter()
                    .position(|&is| is)
                    .unwrap(),
                it.offset(),
            )
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.map(|part| (part, 3 * 520))));
    }
}

#[test]
fn crcs_follow_their_blocks() {
    for (kind, polynomial) in [(CrcKind::CRC32, 0xedb8_8320), (CrcKind::CRC32C, 0x82f6_3b78)] {
        let (mut rig, a, b) = Rig::connected(rc(), usual());
        let key =
            protect(&mut rig, a, 1024, bare().with_wire_crc(CrcFormat::default().with_kind(kind)));
        let data = rig.fill(a, 1024);
        rig.run(a, Work::write(&[Slice::new(0, 1032, key)], b.region.slice(0, 0)));
        let expected = data
            .chunks(512)
            .flat_map(|block| [block, &reflected_crc(polynomial, block).to_be_bytes()].concat());
        assert!(rig.bytes(b, 0, 1032) == Vec::from_iter(expected), "{kind}");
    }
}

#[test]
fn a_fault_corrupts_a_block_that_the_far_end_finds() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let [from, to] = [a, b].map(|end| {
        Slice::new(0, PROTECTED, protect(&mut rig, end, DATA, bare().with_wire_dif(dif())))
    });
    let data = rig.fill(a, DATA);
    rig.control("inject protected-data-corrupt node1 block=4");
    rig.run(a, Work::write(&[from], to));
    assert_eq!(
        errors(&mut rig, b).iter().map(|it| (it.bad_guard(), it.offset())).collect::<Vec<_>>(),
        [(true, 4 * 520)]
    );
    let spoiled = Vec::from_iter(
        rig.bytes(b, 0, DATA)
            .iter()
            .zip(&data)
            .enumerate()
            .filter(|(_, (a, b))| a != b)
            .map(|it| it.0),
    );
    assert_eq!(spoiled, [4 * 512]);
    rig.control("clear node=node1");
    rig.run(a, Work::write(&[from], to));
    assert!(rig.bytes(b, 0, DATA) == data);
}
