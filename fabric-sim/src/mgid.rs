//! What a multicast GID says (IBA 4.1.1, RFC 4391).

use ib_protocol::{Gid, PKey};

pub(crate) const LINK_LOCAL: u8 = 2;
const IPV4: u16 = 0x401b;
const IPV6: u16 = 0x601b;
const ASSIGNED_BY_SA: u16 = 0xa01b;
const TRANSIENT: u8 = 1;

ib_protocol::layout! {
    struct Mgid[16] {
        marker: u8 = bytes(0, 1),
        flags: u8 = byte(1, 7, 4),
        scope: u8 = byte(1, 3, 0),
        signature: u16 = bytes(2, 2),
        /// In IPoIB's groups.
        pkey: PKey = bytes(4, 2),
        /// In those that the SA names: the top of the subnet prefix.
        prefix: u16 = bytes(4, 2),
        number: u32 = bytes(12, 4),
    }
}

fn transient(scope: u8, signature: u16) -> Mgid {
    Mgid::default()
        .with_marker(0xff)
        .with_flags(TRANSIENT)
        .with_scope(scope)
        .with_signature(signature)
}

/// A partition's IPoIB broadcast group.
pub(crate) fn broadcast(pkey: PKey, scope: u8) -> Gid {
    Gid(transient(scope, IPV4).with_pkey(pkey).with_number(u32::MAX).0)
}

/// The name that the SA gives a group whose creator gave none.
pub(super) fn assigned(scope: u8, number: u32) -> Gid {
    let prefix = (Gid::DEFAULT_PREFIX >> 48) as u16;
    Gid(transient(scope, ASSIGNED_BY_SA).with_prefix(prefix).with_number(number).0)
}

pub(super) fn scope(gid: Gid) -> u8 {
    Mgid(gid.0).scope()
}

pub(crate) fn with_scope(gid: Gid, scope: u8) -> Gid {
    Gid(Mgid(gid.0).with_scope(scope).0)
}

/// The P_Key in an IPoIB group's GID.
pub(crate) fn ipoib_pkey(gid: Gid) -> Option<PKey> {
    let mgid = Mgid(gid.0);
    [IPV4, IPV6].contains(&mgid.signature()).then(|| mgid.pkey())
}

pub(crate) fn with_ipoib_pkey(gid: Gid, pkey: PKey) -> Gid {
    Gid(Mgid(gid.0).with_pkey(pkey).0)
}

/// The broadcast group that another IPoIB group must agree with.
pub(crate) fn broadcast_of(gid: Gid) -> Option<Gid> {
    Some(broadcast(ipoib_pkey(gid)?, scope(gid))).filter(|&broadcast| broadcast != gid)
}

/// Whether a group may be created under this name.
pub(crate) fn check(gid: Gid) -> Result<(), &'static str> {
    let mgid = Mgid(gid.0);
    if !gid.is_multicast() {
        Err("an MGID starts with ff")
    } else if ipoib_pkey(gid).is_none() && mgid.flags() > TRANSIENT {
        Err("an MGID's flags are 0 or 1")
    } else if mgid.signature() == ASSIGNED_BY_SA && mgid.scope() == LINK_LOCAL {
        Err("a link-local MGID with the signature a01b is the SA's to give")
    } else {
        Ok(())
    }
}
