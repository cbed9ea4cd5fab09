//! Seeded requests: mostly sensible, each with a chance of a field or a component out of place.
//!
//! They stay clear of the differences that docs/fabric.md lists.

use ib_protocol::mad::Method;
use ib_protocol::mad::sa::{McMemberRecord as Member, PathRecord as Path, Rate, SaMad, Selector};
use ib_protocol::{Gid, Guid, Lid, PKey};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The GUID and LID of each end port of `subnet.topo`. Those from the fourth on can ask.
const PORTS: [(u64, u16); 9] = [
    (0x1000, 2),
    (0x2000, 3),
    (0x101, 4),
    (0x201, 6),
    (0x301, 8),
    (0x401, 10),
    (0x501, 12),
    (0x601, 14),
    (0x701, 16),
];
const PKEYS: [u16; 10] = [0xffff, 0xffff, 0xffff, 0x7fff, 0x8010, 0x8010, 0x10, 0x8020, 0x8030, 0];
/// Each is one that every OpenSM since 3.3.21 knows, or that none does.
const RATES: [u8; 14] = [2, 3, 3, 3, 4, 5, 6, 7, 7, 11, 12, 16, 1, 40];
const MTUS: [u8; 9] = [1, 2, 3, 4, 4, 5, 5, 0, 6];
const LIFETIMES: [u8; 6] = [0, 1, 17, 18, 18, 19];
/// No member comes to hold two states of which OpenSM cannot take back just one.
const JOIN_STATES: [&[u8]; 4] = [
    &[1, 1, 1, 1, 1, 2, 2, 3, 0],
    &[1, 1, 1, 1, 1, 4, 4, 5, 0],
    &[1, 1, 1, 1, 1, 1, 1, 1, 0],
    &[8, 8, 8, 8, 8, 8, 8, 8, 0],
];
const IPOIB_QKEY: u32 = 0xb1b;
/// OpenSM's default.
const SA_KEY: u64 = 1;
pub const JOIN: u64 = Member::MGID | Member::PORT_GID | Member::JOIN_STATE;
const CREATE: u64 =
    JOIN | Member::QKEY | Member::TRAFFIC_CLASS | Member::PKEY | Member::SL | Member::FLOW_LABEL;

#[derive(Clone, Copy)]
pub struct Request {
    /// The port that asks.
    pub from: Guid,
    pub mad: SaMad,
}

pub struct Generator {
    rng: ChaCha8Rng,
    /// Those of this episode.
    join_states: &'static [u8],
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(seed), join_states: &[] }
    }

    /// Requests about a few groups and the paths among a few ports, so that they meet.
    pub fn episode(&mut self, len: usize) -> Vec<Request> {
        self.join_states = self.pick(&JOIN_STATES);
        let groups = [self.mgid(), self.mgid()];
        let askers = [(); 2].map(|()| Guid(self.pick(&PORTS[3..]).0));
        let request = |_| {
            let (from, group) = (self.pick(&askers), self.pick(&groups));
            let member = if self.chance(75) { from } else { self.pick(&askers) };
            let mad = match self.rng.random_range(0..100) {
                0..35 => self.unicast_path(),
                35..42 => self.multicast_path(group, member),
                42..70 => self.membership(Method::SET, group, member),
                70..82 => self.membership(Method::DELETE, group, member),
                _ => self.group_query(group, member),
            };
            Request { from, mad }
        };
        (0..len).map(request).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    /// Each of the lowest `count` components, with a chance of `percent`.
    fn some(&mut self, count: u32, percent: u32) -> u64 {
        (0..count).filter(|_| self.chance(percent)).map(|bit| 1 << bit).sum()
    }

    fn sometimes(&mut self, components: u64, percent: u32) -> u64 {
        if self.chance(percent) { components } else { 0 }
    }

    fn selector(&mut self) -> Selector {
        Selector(self.pick(&[0, 1, 2, 2, 3]))
    }

    /// Above 20 Gb/s, the two SAs choose different rates below a limit.
    fn rate_limit(&mut self) -> (Selector, Rate) {
        let (selector, rate) = (self.selector(), Rate(self.pick(&RATES)));
        let leaves_a_choice = selector == Selector::LESS && rate.mbps() > Some(20_000);
        (selector, if leaves_a_choice { Rate(6) } else { rate })
    }

    fn mgid(&mut self) -> Gid {
        let (prefix, rest) = self.pick(&[
            (0xff12_401b_ffff_0000, 0xffff_ffff), // The two broadcast groups.
            (0xff12_401b_8010_0000, 0xffff_ffff),
            (0xff12_401b_8020_0000, 0xffff_ffff), // One that the file does not make.
            (0xff12_401b_ffff_0000, 1),
            (0xff12_601b_8010_0000, 2),
            (0xff15_401b_ffff_0000, 3), // IPoIB with no broadcast group in its scope.
            (0xff12_0000_0000_0000, 4),
            (0xff12_0000_0000_0000, 5),
            (0xff05_1234_0000_0000, 6),
            (0xff1e_1234_0000_0000, 7),
            (0xff32_0000_0000_0000, 8), // A reserved flag.
            (0xff12_a01b_0000_0000, 9), // The SA's own signature.
            (Gid::DEFAULT_PREFIX, 10),
            (0, 0),
        ]);
        Gid::new(prefix, Guid(rest))
    }

    fn gid(&mut self, port: Guid) -> Gid {
        let prefix = if self.chance(97) { Gid::DEFAULT_PREFIX } else { 0xfec0 << 48 };
        Gid::new(prefix, if self.chance(97) { port } else { Guid(0xbad) })
    }

    fn end(&mut self) -> (Gid, Lid) {
        let (guid, lid) = self.pick(&PORTS);
        let lid = match self.rng.random_range(0..100) {
            0..65 => lid,
            65..94 => lid | 1,
            _ => self.pick(&[0, 6, 99, 0xffff]),
        };
        (self.gid(Guid(guid)), Lid(lid))
    }

    fn path(&mut self) -> (Path, u64) {
        let (rate_selector, rate) = self.rate_limit();
        let path = Path::default()
            .with_service_id_low(self.pick(&[0, 0x1234]))
            .with_raw(self.chance(20))
            .with_flow_label(self.pick(&[0, 0, 5]))
            .with_hop_limit(self.pick(&[0, 0, 9]))
            .with_traffic_class(self.pick(&[0, 0, 8]))
            .with_reversible(self.chance(70))
            .with_paths(self.pick(&[0, 1, 1, 1, 2, 3, 127]))
            .with_pkey(PKey(self.pick(&PKEYS)))
            .with_qos_class(self.pick(&[0, 7]))
            .with_sl(self.pick(&[0, 0, 3, 15]))
            .with_mtu_selector(self.selector())
            .with_mtu(self.pick(&MTUS))
            .with_rate_selector(rate_selector)
            .with_rate(rate)
            .with_lifetime_selector(self.selector())
            .with_lifetime(self.pick(&LIFETIMES))
            .with_preference(self.pick(&[0, 1]));
        let components = self.some(23, 3)
            | self.sometimes(Path::SERVICE_ID_HIGH | Path::SERVICE_ID_LOW, 20)
            | self.sometimes(Path::PKEY, 30)
            | self.sometimes(Path::SL, 10)
            | self.sometimes(Path::REVERSIBLE, 30)
            | self.sometimes(Path::PATHS, 50)
            | self.sometimes(Path::MTU_SELECTOR | Path::MTU, 20)
            | self.sometimes(Path::RATE_SELECTOR | Path::RATE, 20)
            | self.sometimes(Path::LIFETIME_SELECTOR | Path::LIFETIME, 15);
        (path, components)
    }

    fn query_method(&mut self) -> Method {
        self.pick(&[Method::GET, Method::GET_TABLE])
    }

    fn unicast_path(&mut self) -> SaMad {
        let ((path, mut components), (sgid, slid), (dgid, dlid)) =
            (self.path(), self.end(), self.end());
        for (gid, lid) in [(Path::SGID, Path::SLID), (Path::DGID, Path::DLID)] {
            components |= self.pick(&[gid, gid, gid, gid, lid, lid, lid, gid | lid, 0]);
        }
        let path = path.with_sgid(sgid).with_slid(slid).with_dgid(dgid).with_dlid(dlid);
        SaMad::request(self.query_method(), &path, components)
    }

    fn multicast_path(&mut self, group: Gid, member: Guid) -> SaMad {
        let (path, components) = self.path();
        let components = components | Path::DGID | self.sometimes(Path::SGID, 40);
        let path = path.with_dgid(group).with_sgid(self.gid(member)).with_slid(self.end().1);
        SaMad::request(self.query_method(), &path, components)
    }

    fn member(&mut self, group: Gid, port: Guid) -> (Member, u64) {
        let is_red = group.prefix() >> 16 & 0xffff == 0x8010;
        let pkey = if is_red { 0x8010 } else { 0xffff };
        let (rate_selector, rate) = self.rate_limit();
        let member = Member::default()
            .with_mgid(group)
            .with_port_gid(self.gid(port))
            .with_qkey(if self.chance(93) { IPOIB_QKEY } else { 0x8001_0001 })
            .with_mtu_selector(self.selector())
            .with_mtu(self.pick(&MTUS))
            .with_traffic_class(if self.chance(95) { 0 } else { 8 })
            .with_pkey(PKey(if self.chance(75) { pkey } else { self.pick(&PKEYS) }))
            .with_rate_selector(rate_selector)
            .with_rate(rate)
            .with_lifetime_selector(self.selector())
            .with_lifetime(self.pick(&LIFETIMES))
            .with_sl(if self.chance(95) { 0 } else { 3 })
            .with_flow_label(if self.chance(95) { 0 } else { 5 })
            .with_hop_limit(if self.chance(90) { 0 } else { 9 })
            .with_scope(self.pick(&[2, 2, 2, 0, 5]))
            .with_join_state(self.pick(self.join_states))
            .with_proxy_join(self.chance(10));
        let components = self.some(18, 3)
            | self.sometimes(Member::SCOPE, 15)
            | self.sometimes(Member::MTU_SELECTOR | Member::MTU, 25)
            | self.sometimes(Member::RATE_SELECTOR | Member::RATE, 25)
            | self.sometimes(Member::LIFETIME_SELECTOR | Member::LIFETIME, 15);
        (member, components)
    }

    fn membership(&mut self, method: Method, group: Gid, port: Guid) -> SaMad {
        let (member, extra) = self.member(group, port);
        let needed = if method == Method::SET && self.chance(75) { CREATE } else { JOIN };
        SaMad::request(method, &member, (needed | extra) & !self.some(18, 1))
    }

    fn group_query(&mut self, group: Gid, port: Guid) -> SaMad {
        let (member, extra) = self.member(group, port);
        let components = self.sometimes(extra & !Member::PROXY_JOIN, 50)
            | self.sometimes(Member::MGID, 60)
            | self.sometimes(Member::PORT_GID, 25)
            | self.sometimes(Member::PKEY, 15)
            | self.sometimes(Member::JOIN_STATE, 15);
        SaMad::request(self.query_method(), &member, components)
            .with_sm_key(self.pick(&[0, SA_KEY]))
    }
}
