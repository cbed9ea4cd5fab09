//! Receive-side scaling: the hash that spreads frames over receive queues.

use ib_protocol::ethernet::{Ip, Udp};

/// The key of the Toeplitz hash.
pub type Key = [u8; 40];

/// What a hash is taken over: the source and destination addresses, and then those ports.
pub struct Input {
    bytes: [u8; 36],
    len: usize,
}

impl Input {
    /// `wanted` has a flag for each of the four. A symmetric input is the same in both directions.
    pub fn of(ip: &Ip, ports: Option<Udp>, wanted: [bool; 4], is_symmetric: bool) -> Self {
        let ([source, destination], mut input) = (ip.addresses(), Self { bytes: [0; 36], len: 0 });
        let ports = ports.as_ref().map_or([&[][..]; 2], |udp| [&udp.0[..2], &udp.0[2..4]]);
        let fields = [
            (source, destination),
            (destination, source),
            (ports[0], ports[1]),
            (ports[1], ports[0]),
        ];
        for ((field, other), _) in fields.into_iter().zip(wanted).filter(|it| it.1) {
            for (own, other) in field.iter().zip(other) {
                input.bytes[input.len] = if is_symmetric { own ^ other } else { *own };
                input.len += 1;
            }
        }
        input
    }

    pub fn toeplitz(&self, key: &Key) -> u32 {
        let mut hash = 0;
        for (byte, window) in self.bytes[..self.len].iter().zip(key.windows(5)) {
            let window = window.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
            let bits = (0..8).filter(|bit| byte << bit & 0x80 != 0);
            hash = bits.fold(hash, |hash, bit| hash ^ window >> (8 - bit));
        }
        (hash & 0xffff_ffff) as u32
    }

    pub fn xor(&self) -> u32 {
        self.bytes.iter().fold(0, |all, byte| all ^ byte).into()
    }
}

/// The first example in Microsoft's "Verifying the RSS Hash Calculation".
#[test]
fn toeplitz_gives_the_published_hashes() {
    use ib_protocol::ethernet::{Ipv4, ether_type};
    let words: [u64; 5] = [
        0x6d5a_56da_255b_0ec2,
        0x4167_253d_43a3_8fb0,
        0xd0ca_2bcb_ae7b_30b4,
        0x77cb_2da3_8030_f20c,
        0x6a42_b73b_beac_01fa,
    ];
    let key = words.map(u64::to_be_bytes).as_flattened().try_into().unwrap();
    let header = Ipv4::default().with_version(4).with_dwords(5).with_length(20);
    let header = header.with_source(0x4209_95bb).with_destination(0xa18e_6450);
    let ip = Ip::parse(&header.0, ether_type::IPV4, 0).unwrap();
    let ports = Udp::default().with_source(2794).with_destination(1766);
    let hashes =
        [None, Some(ports)].map(|ports| Input::of(&ip, ports, [true; 4], false).toeplitz(&key));
    assert_eq!(hashes, [0x323e_8fc2, 0x51cc_c178]);
}
