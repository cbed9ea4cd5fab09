//! What the engine needs of a card.

use std::ops::Range;

use ib_protocol::agent::Agent;
use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::Frame;
use ib_protocol::packet::View;
use ib_protocol::{Diagnosis, Gid, Packet, Qpn, Time};
use rand::Rng;

use crate::{Extent, Pacing, RecvRequest, SendRequest, Sge, Status, WorkCompletion, WorkError};

/// A card, apart from its QPs' protocol state.
///
/// The guest controls all that these methods read. Each copies once, checks, and only then answers.
pub trait Adapter: Sized {
    /// The card's own part of a QP, such as its rings.
    type Queues;
    /// Memory that has passed every check.
    type Place: Copy;

    fn now(&self) -> Time;
    fn features(&self) -> Features;
    /// The ports' addresses, tables and counters.
    fn agent(&self) -> &Agent;
    fn agent_mut(&mut self) -> &mut Agent;
    fn rng(&mut self) -> &mut impl Rng;

    /// The slot, below 2^24, that a QP has in the engine's table. With DC, it is below
    /// [`FIRST_CONNECTION_SLOT`](crate::FIRST_CONNECTION_SLOT).
    fn slot(&self, qpn: Qpn) -> u32;
    /// The card's own number for QP0 or QP1 of a port.
    fn special_qp(&self, wire_number: Qpn, port: u8) -> Option<Qpn>;
    /// Appends the QPs that are attached to a multicast group.
    fn group_members(&self, mgid: Gid, members: &mut Vec<GroupMember>) -> Result<()>;

    /// Appends the raw packet QPs that get a frame. `sender` is set if it is one of the card's.
    fn steer(
        &self,
        _port: u8,
        _frame: &Frame<'_>,
        _sender: Option<Qpn>,
        _out: &mut Vec<Recipient>,
    ) -> Result<()> {
        Ok(())
    }

    /// Takes a MAD that the card's own agents answer, so that it never reaches QP0 or QP1.
    fn takes_mad(&mut self, _port: u8, _packet: &View<'_>) -> bool {
        false
    }

    /// Shows a packet that leaves for a QP1, or that has come for this card's.
    fn watch_mad(&mut self, _traffic: Traffic, _packet: &Packet) {}

    /// Whether to report a send buffer that changes before its completion. That slows sends down.
    fn checks_send_buffers(&self) -> bool {
        false
    }

    /// `None` unless the card is on timed links.
    fn pacing(&mut self) -> Option<&mut Pacing> {
        None
    }

    /// How many receives wait in the QP's own queue, if it has one.
    fn receives_posted(&self, _queues: &Self::Queues) -> Option<u16> {
        None
    }

    /// The card's own part of one connection to a DC target. A card with no DC has none.
    fn connection_queues(_target: &Self::Queues) -> Option<Self::Queues> {
        None
    }

    /// Has the driver map the pages that an access has [missed](crate::codes::PAGE_NOT_PRESENT),
    /// unless that is under way. An error means that they will not come. Once the pages of a send
    /// WQE have, the card calls [`Qp::resume`](crate::Qp::resume).
    fn page_in(&mut self, _queues: &Self::Queues, _fault: PageFault) -> Result<()> {
        ib_protocol::bail!(UNSUPPORTED, "this card has no on-demand paging")
    }

    /// As [`take_recv`](Self::take_recv), for a QP that matches tags. `first` is the message's
    /// first packet.
    fn take_tagged(
        &mut self,
        _queues: &mut Self::Queues,
        _first: &View<'_>,
        _out: &mut RecvRequest,
    ) -> Result<bool> {
        Ok(false)
    }

    /// False only if the driver has surely not handed over the WQE at `index`.
    fn has_send(&self, queues: &Self::Queues, index: u32) -> bool;
    /// Copies the WQE at `index` if the driver has handed it over, and sets the request's `places`
    /// and `silent_when_flushed`. An error means that the queue itself is broken.
    fn fetch_send(&self, queues: &Self::Queues, index: u32, out: &mut SendRequest) -> Result<bool>;
    /// Checks the WQE that has just been fetched, and fills in the rest of the request.
    fn decode_send(&self, queues: &Self::Queues, out: &mut SendRequest) -> Result<(), WorkError>;
    /// Carries out an [`Opcode::Local`](crate::Opcode::Local), such as a bind.
    fn run_local(&mut self, queues: &Self::Queues, request: &SendRequest) -> Result<()>;
    /// Takes the next receive, if one is posted, from an SRQ or else from the QP's own queue.
    fn take_recv(
        &mut self,
        queues: &mut Self::Queues,
        srq: Option<u32>,
        out: &mut RecvRequest,
    ) -> Result<bool>;
    /// Takes all receives from the QP's own queue unread, and gives their indexes.
    fn drain_recv(&mut self, queues: &mut Self::Queues) -> Result<Range<u32>>;
    /// The PD of an SRQ, if it is in the QP's XRC domain.
    fn xrc_pd(&self, queues: &Self::Queues, srq: u32) -> Result<u32>;

    /// Checks that the key grants this access to all of `sge`, and finds its first byte.
    fn translate(
        &mut self,
        queues: &Self::Queues,
        pd: u32,
        sge: Sge,
        access: Access,
    ) -> Result<Self::Place>;
    fn read(&self, place: Self::Place, into: &mut [u8]) -> Result<()>;
    /// Reads a packet's payload. The card may check it on the way, and report what it finds.
    #[inline(always)]
    fn read_payload(&mut self, place: Self::Place, into: &mut [u8]) -> Result<()> {
        self.read(place, into)
    }
    fn write(&mut self, place: Self::Place, from: &[u8]) -> Result<()>;
    /// Appends where `length` bytes lie on the bus, up to the first that cannot be reached.
    fn extents(&self, place: Self::Place, length: usize, out: &mut Vec<Extent>) -> Result<()>;
    /// Invalidates a key at the peer's request.
    fn invalidate(&mut self, queues: &Self::Queues, pd: u32, rkey: u32) -> Result<()>;

    /// Returns false if the CQ cannot take the completion, which fails the QP.
    fn complete(&mut self, queues: &Self::Queues, done: &WorkCompletion<'_>) -> bool;
    fn raise(&mut self, queues: &mut Self::Queues, event: Event);
    fn report(&mut self, diagnosis: Box<Diagnosis>);
    fn count(&mut self, queues: &Self::Queues, port: u8, counter: Counter);
    /// Counts packets of one size.
    fn count_traffic(&mut self, queues: &Self::Queues, traffic: Traffic, packets: u32, each: usize);
}

/// What a card's model and its driver have chosen for all QPs.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// A function that is disabled takes no packet.
    pub is_enabled: bool,
    pub max_message: u32,
    /// Whether a connection can have both ends on the card.
    pub loopback: bool,
    /// Whether a packet's bytes land in ascending order.
    pub in_order_dma: bool,
    pub big_endian_atomics: bool,
    /// Whether datagrams' IP checksums are checked.
    pub verifies_checksums: bool,
}

/// What a key is presented for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    #[strum(to_string = "local read")]
    Gather,
    #[strum(to_string = "local write")]
    Scatter,
    /// The buffer of a read or an atomic is filled.
    #[strum(to_string = "local write")]
    Fetch,
    #[strum(to_string = "remote read")]
    RemoteRead,
    #[strum(to_string = "remote write")]
    RemoteWrite,
    Atomic,
}

/// What has missed a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageFault {
    Send {
        index: u32,
        fetches: bool,
    },
    Receive {
        srq: Option<u32>,
        index: u32,
    },
    /// The rest of a peer's request.
    Remote {
        target: Sge,
        writes: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct GroupMember {
    pub qpn: Qpn,
    /// Whether it is spared its own packets.
    pub blocks_loopback: bool,
}

/// A queue that steering has chosen for a frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recipient {
    pub qpn: Qpn,
    /// What receive-side scaling chose it by, and whether that covers the frame's ports.
    pub hash: Option<(u32, bool)>,
    /// What the rule that matched has the completion say.
    pub flow_tag: u32,
}

/// An asynchronous event about a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    PathMigrated,
    PathMigrationFailed,
    CommunicationEstablished,
    SqDrained,
    LastWqe,
    Catastrophic,
    InvalidRequest,
    AccessError,
}

/// Something that a port's transport counters count. `Sq` is the requester, and `Rq` the responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    SqTimeout,
    SqOutOfSequence,
    SqRnrNak,
    SqError(Status),
    RqDuplicate,
    RqOutOfSequence,
    RqRnrNak,
    RqDatagramDropped,
    RqError(Status),
    RqWrite,
    RqRead,
    RqAtomic,
    RqDcConnection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Sent,
    Received,
}
