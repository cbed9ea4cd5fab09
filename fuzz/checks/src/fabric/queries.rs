//! Requests to the SA, about ports and groups that exist.

use ib_protocol::mad::sa::{
    InformInfo, McMemberRecord, NodeRecord, PathRecord, SaMad, ServiceRecord,
};
use ib_protocol::mad::{Attribute, Mad, Method, TrapNumber};
use ib_protocol::{Gid, Lid, PKey, Qpn};

use crate::choices::Choices;

/// The attributes that the SA serves, and a few that it does not.
const ATTRIBUTES: [u16; 21] = [
    0x11, 0x01, 0x02, 0x03, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35,
    0x36, 0x38, 0x39, 0x3a, 0xf3,
];
/// All that comes before the record.
const HEADER_BYTES: usize = 56;
const MEMBER: u64 = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
const NEW_GROUP: u64 = McMemberRecord::QKEY
    | McMemberRecord::PKEY
    | McMemberRecord::SL
    | McMemberRecord::FLOW_LABEL
    | McMemberRecord::TRAFFIC_CLASS;

/// A request from the port at `own`, perhaps about the port at `other`.
pub(crate) fn request(choose: &mut Choices, own: (Lid, Gid), other: (Lid, Gid)) -> Mad {
    let reads = choose.pick(&[Method::GET_TABLE, Method::GET]);
    let changes = choose.pick(&[Method::SET, Method::SET, Method::SET, Method::DELETE, reads]);
    let pkey = PKey(choose.pick(&[0xffff, 0xffff, 0x8010, 0x7fff]));
    let request = match choose.below(8) {
        0..=2 => {
            let member = McMemberRecord::default().with_mgid(group(choose)).with_port_gid(own.1);
            let member = member.with_join_state(choose.pick(&[1, 1, 2, 4, 8, 15])).with_pkey(pkey);
            SaMad::request(changes, &member, choose.pick(&[MEMBER | NEW_GROUP, MEMBER]))
        }
        3 => {
            let path = PathRecord::default().with_slid(own.0).with_sgid(own.1).with_pkey(pkey);
            let path = path.with_dlid(other.0).with_dgid(choose.mostly(other.1, group));
            let ends = [
                PathRecord::SGID | PathRecord::DGID,
                PathRecord::SLID | PathRecord::DLID | PathRecord::PKEY,
                PathRecord::SGID | PathRecord::PATHS,
            ];
            SaMad::request(reads, &path.with_paths(choose.below(4)), choose.pick(&ends))
        }
        4 => {
            let service = ServiceRecord::default().with_id(choose.below(3).into()).with_gid(own.1);
            let service = service.with_pkey(pkey).with_lease(choose.number());
            let key = ServiceRecord::ID | ServiceRecord::GID | ServiceRecord::PKEY;
            SaMad::request(changes, &service, choose.pick(&[key, key | ServiceRecord::LEASE, 0]))
        }
        5 => {
            let wish = InformInfo::default().with_first_lid(Lid::PERMISSIVE).with_is_generic(1);
            let wish = wish.with_kind(0xffff).with_producer(0xff_ffff).with_qp(Qpn::GSI);
            let trap = TrapNumber(choose.pick(&[0xffff, 64, 65, 66, 67, 128, 144]));
            let subscribe = u8::from(!choose.one_in(4));
            SaMad::request(Method::SET, &wish.with_trap(trap).with_subscribe(subscribe), 0)
        }
        // Most records start with a LID.
        _ => {
            let node = NodeRecord::default().with_lid(other.0);
            let any = SaMad::request(reads, &node, choose.below(8).into()).mad();
            SaMad(any.with_attribute(Attribute(choose.pick(&ATTRIBUTES))).0)
        }
    };
    let mut request = request.with_sm_key(choose.pick(&[0, 1, 1]));
    if choose.one_in(3) {
        let more = choose.wide() | u64::from(choose.any::<u16>()) << choose.below(24);
        request.set_components(request.components() ^ more);
    }
    if choose.one_in(3) {
        request.set_data(choose.spoiled(request.data()));
    }
    if choose.one_in(8) {
        choose.spoil(&mut request.0[..HEADER_BYTES]);
    }
    request.mad().with_tid(choose.below(4).into())
}

/// The broadcast group, a group of the requester's own, or none, for the SA to choose.
fn group(choose: &mut Choices) -> Gid {
    let broadcast = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128;
    let own = 0xff12 << 112 | u128::from(choose.below(4));
    Gid(choose.pick(&[own, own, broadcast, broadcast - 1, 0]).to_be_bytes())
}
