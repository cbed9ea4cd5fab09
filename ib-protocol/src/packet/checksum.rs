//! The invariant and variant CRCs (IBA 7.8), and the FCS. Every function takes a whole packet.

use crc::{Algorithm, Crc, Table};

use super::{Bth, CRC_LEN, Grh, ICRC_LEN, Lrh, Malformed, VCRC_LEN};
use crate::layout::Layout;

static VCRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0,
});

/// Covers the packet with ones in place of whatever a switch or router may change.
fn icrc(packet: &[u8]) -> [u8; ICRC_LEN] {
    let mut rest = &packet[..packet.len() - CRC_LEN];
    let mut hasher = crc32fast::Hasher::new();
    let lrh = Lrh::take(&mut rest).unwrap_or_default();
    if lrh.next_header() == Lrh::NEXT_IS_GRH
        && let Some(grh) = Grh::take(&mut rest)
    {
        hasher.update(&[0xff; Lrh::SIZE]);
        hasher.update(&grh.with_traffic_class(!0).with_flow_label(!0).with_hop_limit(!0).0);
    } else {
        hasher.update(&lrh.with_vl(!0).0);
    }
    if let Some(bth) = Bth::take(&mut rest) {
        hasher.update(&bth.with_variant(!0).0);
    }
    hasher.update(rest);
    hasher.finalize().to_le_bytes()
}

fn vcrc(packet: &[u8]) -> [u8; VCRC_LEN] {
    VCRC.checksum(&packet[..packet.len() - VCRC_LEN]).to_le_bytes()
}

pub(super) fn write_icrc(packet: &mut [u8]) {
    let (crc, at) = (icrc(packet), packet.len() - CRC_LEN);
    packet[at..at + ICRC_LEN].copy_from_slice(&crc);
}

pub(super) fn write_vcrc(packet: &mut [u8]) {
    let (crc, at) = (vcrc(packet), packet.len() - VCRC_LEN);
    packet[at..].copy_from_slice(&crc);
}

pub(super) fn vcrc_holds(packet: &[u8]) -> bool {
    packet.ends_with(&vcrc(packet))
}

pub(super) fn write_fcs(packet: &mut [u8]) {
    if let Some((frame, fcs)) = packet.split_last_chunk_mut() {
        *fcs = crc32fast::hash(frame).to_le_bytes();
    }
}

pub(super) fn check(packet: &[u8], is_frame: bool) -> Result<(), Malformed> {
    if is_frame {
        let holds = |(frame, fcs): (_, &_)| crc32fast::hash(frame).to_le_bytes() == *fcs;
        packet.split_last_chunk().is_some_and(holds).then_some(()).ok_or(Malformed::BadFcs)
    } else if !vcrc_holds(packet) {
        Err(Malformed::BadVcrc)
    } else if !packet[..packet.len() - VCRC_LEN].ends_with(&icrc(packet)) {
        Err(Malformed::BadIcrc)
    } else {
        Ok(())
    }
}
