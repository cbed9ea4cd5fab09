//! One entry of a journal: an input, and then its notes, each in postcard's encoding.
//!
//! This is a stored format. A variant's place is its number, so new ones go at the end.

use std::fmt;

use device_model::{DmaError, Region};
use fabric_sim::{NodeId, PortId};
use ib_protocol::diagnosis::Object;
use ib_protocol::mad::Address;
use ib_protocol::packet::Grh;
use ib_protocol::{Guid, Lid, PKey, Qpn};
use serde::{Deserialize, Serialize, Serializer};

/// The most steps in one entry. It bounds the work that an entry can ask for.
pub(super) const MAX_STEPS: u16 = 1024;
/// The longest command or fault, as on the control socket. Parsed, it can be fifty times that.
pub(super) const MAX_JSON: usize = 8 << 20;

/// An [`Input`](crate::Input). A card is its index.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::EnumCount))]
pub(super) enum Stored<'a> {
    /// By so many nanoseconds.
    Advance(u64),
    Step {
        budget: u16,
        allows_bursts: bool,
    },
    Timeout,
    Read(u32, #[serde(with = "StoredRegion")] Region, u64, u16),
    Write(u32, #[serde(with = "StoredRegion")] Region, u64, #[serde(borrow)] Bytes<'a>),
    Reset(u32),
    Memory(u32),
    Mapped(u32),
    DelegateMsixMasking(u32),
    PreferDoorbells(u32),
    GateLinks(u32),
    Packet(u32, u8, #[serde(borrow)] Bytes<'a>),
    Mad(Port, #[serde(borrow)] Bytes<'a>, StoredAddress),
    Listen(Port, bool),
    Decline(Port, #[serde(borrow)] Bytes<'a>, StoredAddress),
    IsSm(Port, bool),
    /// As on the control socket.
    Control(&'a str),
    Inject {
        json: &'a str,
        has_filter: bool,
    },
    Clear(u64),
    /// Which events are kept is the replay's own choice.
    Record,
    Diagnose {
        card: Option<u32>,
        code: &'a str,
        objects: Objects,
        message: &'a str,
    },
    InGuest(u32, u32),
    TellsOwners(u32, bool),
    Owner(u32, u32, &'a str),
    Frame(u32, #[serde(borrow)] Bytes<'a>),
}

/// What follows an input. A question's number counts from 0 in each entry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::EnumCount))]
pub(super) enum Note<'a> {
    /// This question found other bytes in a host's memory than the shadow had.
    Changed(u64, #[serde(borrow)] Bytes<'a>),
    /// This one's DMA failed.
    Failed(u64, Failure),
    /// This one's gate or filter said yes.
    Yes(u64),
    /// The digest of one [aspect](super::Aspect) has become this.
    Digest(u8, [u8; 4]),
    /// The lab panicked before it was done with the input.
    Unfinished,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Region")]
enum StoredRegion {
    Config,
    Bar0,
    Bar2,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Failure {
    Unmapped,
    ReadOnly,
    NotShared,
}

impl From<DmaError> for Failure {
    fn from(error: DmaError) -> Self {
        match error {
            DmaError::ReadOnly => Self::ReadOnly,
            DmaError::NotShared => Self::NotShared,
            _ => Self::Unmapped,
        }
    }
}

impl From<Failure> for DmaError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unmapped => Self::Unmapped,
            Failure::ReadOnly => Self::ReadOnly,
            Failure::NotShared => Self::NotShared,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Port(u32, u8);

impl From<PortId> for Port {
    fn from(port: PortId) -> Self {
        Self(port.node.0, port.port)
    }
}

impl From<Port> for PortId {
    fn from(Port(node, port): Port) -> Self {
        NodeId(node).port(port)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct StoredAddress {
    lids: [u16; 2],
    sl: u8,
    qps: [u32; 2],
    pkey: u16,
    qkey: u32,
    grh: Option<[[u8; 20]; 2]>,
}

impl From<Address> for StoredAddress {
    fn from(Address { slid, dlid, sl, source_qp, dest_qp, pkey, qkey, grh }: Address) -> Self {
        let grh = grh.map(|grh| std::array::from_fn(|half| grh.0.as_chunks().0[half]));
        Self { lids: [slid.0, dlid.0], sl, qps: [source_qp.0, dest_qp.0], pkey: pkey.0, qkey, grh }
    }
}

impl From<StoredAddress> for Address {
    fn from(StoredAddress { lids, sl, qps, pkey, qkey, grh }: StoredAddress) -> Self {
        let ([slid, dlid], [source_qp, dest_qp]) = (lids.map(Lid), qps.map(Qpn));
        let grh = grh.map(|halves| Grh(std::array::from_fn(|at| halves.as_flattened()[at])));
        Self { slid, dlid, sl, source_qp, dest_qp, pkey: PKey(pkey), qkey, grh }
    }
}

/// What a front end's diagnosis is about.
pub(super) type Objects = [Option<StoredObject>; 4];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum StoredObject {
    Node(u64),
    Port(u8),
    Qp(u32),
    Cq(u32),
    Key(u32),
}

impl StoredObject {
    /// `None` for what only a card or the fabric knows of.
    pub fn all(objects: &[Object]) -> Option<Objects> {
        let mut stored = Objects::default();
        for (place, object) in objects.iter().enumerate() {
            *stored.get_mut(place)? = Some(match *object {
                Object::Node(guid) => Self::Node(guid.0),
                Object::Port(port) => Self::Port(port),
                Object::Qp(qp) => Self::Qp(qp.0),
                Object::Cq(cq) => Self::Cq(cq),
                Object::Key(key) => Self::Key(key),
                _ => return None,
            });
        }
        Some(stored)
    }
}

impl From<StoredObject> for Object {
    fn from(object: StoredObject) -> Self {
        match object {
            StoredObject::Node(guid) => Self::Node(Guid(guid)),
            StoredObject::Port(port) => Self::Port(port),
            StoredObject::Qp(qp) => Self::Qp(Qpn(qp)),
            StoredObject::Cq(cq) => Self::Cq(cq),
            StoredObject::Key(key) => Self::Key(key),
        }
    }
}

pub(super) fn append(entry: &mut Vec<u8>, item: &impl Serialize) {
    *entry = postcard::to_extend(item, std::mem::take(entry)).unwrap_or_default();
}

/// The input of an entry, and the bytes of its notes.
pub(super) fn split(entry: &[u8]) -> Option<(Stored<'_>, &[u8])> {
    postcard::take_from_bytes(entry).ok()
}

/// The first of these notes, and the others.
pub(super) fn next_note(notes: &[u8]) -> Option<(Note<'_>, &[u8])> {
    postcard::take_from_bytes(notes).ok()
}

impl fmt::Display for Stored<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |region: &Region| <&str>::from(*region);
        match self {
            Self::Step { .. } => f.write_str("a turn of packets"),
            Self::Timeout => f.write_str("the firing of timers"),
            Self::Read(_, region, offset, _) => {
                write!(f, "a read of {} at {offset:#x}", name(region))
            }
            Self::Write(_, region, offset, _) => {
                write!(f, "a write to {} at {offset:#x}", name(region))
            }
            Self::Frame(..) => f.write_str("a frame from outside"),
            Self::Reset(_) => f.write_str("a reset"),
            Self::Mad(..) | Self::Decline(..) => f.write_str("a MAD of a program on the host"),
            Self::Control(json) | Self::Inject { json, .. } => f.write_str(json),
            Self::Clear(id) => write!(f, "the end of fault {id}"),
            _ => f.write_str("a change around the lab"),
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::EnumCount;

    use super::*;

    /// Add a row for each new kind. To change a row is to break the recordings that users have.
    #[track_caller]
    fn check<T: Serialize + fmt::Debug + EnumCount>(rows: &[(T, &[u8])]) {
        for (kind, (item, fields)) in (0..).zip(rows) {
            let mut bytes = Vec::new();
            append(&mut bytes, item);
            assert_eq!(bytes, [&[kind][..], *fields].concat(), "{item:?}");
        }
        assert_eq!(rows.len(), T::COUNT, "a kind has no row");
    }

    #[test]
    fn inputs_are_stored_as_format_1_has_them() {
        use Stored::*;
        use StoredObject::{Cq, Key, Node, Qp};
        let (port, bytes) = (Port(1, 2), Bytes(&[9]));
        let to = StoredAddress { lids: [3, 4], sl: 5, qps: [6, 7], pkey: 8, qkey: 9, grh: None };
        let mad = &[1, 2, 1, 9, 3, 4, 5, 6, 7, 8, 9, 0];
        let objects = [Node(1), Qp(2), Cq(3), Key(4)].map(Some);
        check(&[
            (Advance(300), &[0xac, 2]),
            (Step { budget: 2, allows_bursts: true }, &[2, 1]),
            (Timeout, &[]),
            (Read(1, Region::Bar0, 3, 4), &[1, 1, 3, 4]),
            (Write(1, Region::Bar2, 3, bytes), &[1, 2, 3, 1, 9]),
            (Reset(1), &[1]),
            (Memory(1), &[1]),
            (Mapped(1), &[1]),
            (DelegateMsixMasking(1), &[1]),
            (PreferDoorbells(1), &[1]),
            (GateLinks(1), &[1]),
            (Packet(1, 2, bytes), &[1, 2, 1, 9]),
            (Mad(port, bytes, to), mad),
            (Listen(port, true), &[1, 2, 1]),
            (Decline(port, bytes, to), mad),
            (IsSm(port, false), &[1, 2, 0]),
            (Control("{}"), b"\x02{}"),
            (Inject { json: "{}", has_filter: true }, b"\x02{}\x01"),
            (Clear(1), &[1]),
            (Record, &[]),
            (
                Diagnose { card: Some(7), code: "a", objects, message: "b" },
                &[1, 7, 1, b'a', 1, 0, 1, 1, 2, 2, 1, 3, 3, 1, 4, 4, 1, b'b'],
            ),
            (InGuest(1, 2), &[1, 2]),
            (TellsOwners(2, true), &[2, 1]),
            (Owner(1, 2, "a"), &[1, 2, 1, b'a']),
            (Frame(1, bytes), &[1, 1, 9]),
        ]);
    }

    #[test]
    fn notes_are_stored_as_format_1_has_them() {
        check(&[
            (Note::Changed(2, Bytes(&[9])), &[2, 1, 9]),
            (Note::Failed(1, Failure::NotShared), &[1, 2]),
            (Note::Yes(1), &[1]),
            (Note::Digest(1, [2, 3, 4, 5]), &[1, 2, 3, 4, 5]),
            (Note::Unfinished, &[]),
        ]);
    }
}
