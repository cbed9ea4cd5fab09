//! What switches need to know of a packet on its way.

use ib_protocol::packet::{Bth, Lrh, Operation, Transport};
use ib_protocol::{Lid, PKey, Packet};

use super::{BLOCK, Event, Exit, FlowId, Timed};
use crate::PortId;
use crate::network::discard::Discard;
use crate::network::forward::Headers;
use crate::timing::{NONE, Picos};

/// The LRH, the BTH and both CRCs.
pub(super) const OVERHEAD: u16 = 26;
/// The preamble, and the gap to the next frame.
pub(super) const FRAME_GAP: u16 = 20;
/// That, the headers of RoCE v2 over IPv4, the ICRC and the FCS.
pub(super) const ROCE_OVERHEAD: u16 = FRAME_GAP + 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A card's packet or a MAD, whose bytes are in [`Timed::packets`].
    Whole,
    /// A flow's, which has no bytes.
    Data,
    /// A CNP for a flow.
    Notice,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    /// When its last byte is ready to leave the node that it is in, or is going to.
    pub tail: Picos,
    /// The port that sent it last, whose credits it holds; `NONE` until one has.
    pub from: u32,
    /// Its flow, or what tells a multicast packet's copies from others.
    pub owner: u32,
    pub slid: Lid,
    pub dlid: Lid,
    pub pkey: PKey,
    pub len: u16,
    pub payload: u16,
    pub kind: Kind,
    pub opcode: u8,
    pub sl: u8,
    pub vl: u8,
    pub held_vl: u8,
    pub held: u8,
    /// The port of this node that it came in through.
    pub input: u8,
    /// The [`Port::session`](super::Port::session) in which it was sent.
    pub session: u8,
    pub hops: u8,
    pub has_fecn: bool,
    /// A frame's lane is its priority, and what it holds is room in its receiver's buffer.
    pub is_frame: bool,
    pub is_flooded: bool,
}

impl Flight {
    /// One that starts now, and has yet to be given its addresses and length.
    pub fn new(kind: Kind, owner: u32, now: Picos) -> Self {
        Self {
            tail: now,
            from: NONE,
            owner,
            slid: Lid(0),
            dlid: Lid(0),
            pkey: PKey(0),
            len: 0,
            payload: 0,
            kind,
            opcode: 0,
            sl: 0,
            vl: 0,
            held_vl: 0,
            held: 0,
            input: 0,
            session: 0,
            hops: 0,
            has_fecn: false,
            is_frame: false,
            is_flooded: false,
        }
    }

    pub fn of_frame(packet: &Packet, now: Picos) -> Self {
        let len = u16::try_from(packet.wire_len()).unwrap_or(0) + FRAME_GAP;
        Self {
            len,
            payload: len.saturating_sub(ROCE_OVERHEAD),
            opcode: if packet.is_cnp() { Packet::CNP_OPCODE } else { packet.opcode() },
            vl: packet.lane(),
            is_frame: true,
            ..Self::new(Kind::Whole, 0, now)
        }
    }

    pub fn of(packet: &Packet, flood: u32, now: Picos) -> Self {
        let (lrh, len) = (packet.lrh(), u16::try_from(packet.wire_len()).unwrap_or(u16::MAX));
        Self {
            slid: lrh.slid(),
            dlid: lrh.dlid(),
            pkey: packet.pkey(),
            len,
            payload: len.saturating_sub(OVERHEAD),
            opcode: packet.opcode(),
            sl: lrh.sl(),
            vl: lrh.vl(),
            ..Self::new(Kind::Whole, flood, now)
        }
    }

    /// The credits that it takes: 66 at most, and 157 for a frame.
    #[inline(always)]
    pub fn blocks(&self) -> u8 {
        (self.len.div_ceil(BLOCK) & 0xff) as u8
    }

    #[inline(always)]
    pub fn operation(&self) -> Operation {
        Operation(self.opcode & 0x1f)
    }

    /// Whether it counts towards what a node may queue of its own. A flow has one packet at most.
    #[inline(always)]
    pub fn is_own(&self) -> bool {
        self.from == NONE && self.kind != Kind::Data
    }

    pub fn lrh(&self) -> Lrh {
        Lrh::default().with_vl(self.vl).with_sl(self.sl).with_slid(self.slid).with_dlid(self.dlid)
    }

    /// Its headers, for a diagnosis or a trap.
    fn stand_in(&self) -> Packet {
        let bth = Bth::default().with_transport(Transport::RC).with_pkey(self.pkey);
        Packet::begin(self.lrh(), None, bth.with_operation(Operation::WRITE_MIDDLE)).finish()
    }
}

impl Headers for Flight {
    #[inline(always)]
    fn vl(&self) -> u8 {
        self.vl
    }

    #[inline(always)]
    fn sl(&self) -> u8 {
        self.sl
    }

    #[inline(always)]
    fn dlid(&self) -> Lid {
        self.dlid
    }

    #[inline(always)]
    fn pkey(&self) -> PKey {
        self.pkey
    }

    #[inline(always)]
    fn opcode(&self) -> u8 {
        self.opcode
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        self.len.into()
    }
}

impl Timed {
    pub(super) fn insert_whole(&mut self, flight: Flight, packet: Packet) -> u32 {
        let id = self.flights.insert(flight);
        if self.packets.len() <= id as usize {
            self.packets.resize_with(id as usize + 1, || None);
        }
        self.packets[id as usize] = Some(packet);
        self.packet_count += 1;
        id
    }

    /// Frees the buffer that a flight is in, as of `at`.
    #[inline(always)]
    pub(super) fn return_credit(&mut self, id: u32, at: Picos) {
        let flight = &mut self.flights[id];
        let blocks = std::mem::take(&mut flight.held);
        if blocks != 0 {
            let (port, vl) = (flight.from, flight.held_vl);
            let at = at + if flight.is_frame { 0 } else { self.ports[port as usize].line.delay };
            self.calendar.push(at, Event::Credit { port, vl, blocks });
        }
    }

    /// Takes a flight out of the network before its end.
    pub(super) fn withdraw(&mut self, id: u32) -> Packet {
        self.return_credit(id, self.flights[id].tail.max(self.now));
        let flight = self.flights.remove(id);
        if flight.kind == Kind::Data {
            self.count_lost(FlowId(flight.owner), flight.payload);
        }
        let bytes = self.packets.get_mut(id as usize).and_then(Option::take);
        self.packet_count -= usize::from(bytes.is_some());
        bytes.unwrap_or_else(|| flight.stand_in())
    }

    #[cold]
    pub(super) fn discard(&mut self, id: u32, at: PortId, why: Discard) {
        let packet = self.withdraw(id);
        self.exits.push_back(Exit::Discarded(at, why, packet));
    }
}
