//! Asks the SA, whoever runs it, for the SL of each path from some ports.
//!
//! Each port asks in turn for all its PathRecords, which come as one RMPP table. A card's switch
//! asks for it, as the card's own QP1 belongs to its driver.

use std::time::Duration;

use ib_protocol::layout::Layout;
use ib_protocol::mad::sa::{PathRecord, RmppType, SaMad};
use ib_protocol::mad::{Address, Mad, Method, Status};
use ib_protocol::{Lid, PKey, Time};

use super::Fabric;
use crate::PortId;
use crate::check::PortPaths;
use crate::intercept::Arrival;

/// The upper half of the transaction IDs.
const TID_HIGH: u64 = 0x6863_6b73 << 32;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_TRIES: u8 = 3;
/// How many segments the SA may send before the next acknowledgement.
const WINDOW: u32 = 256;
/// Twice a record for each unicast LID.
const MAX_TABLE_BYTES: usize = 6 << 20;

#[derive(Default)]
pub(super) struct Inquiries {
    running: Vec<Inquiry>,
    last_tid: u32,
}

impl Inquiries {
    pub fn answered_by(&self, mad: &Mad) -> Option<usize> {
        self.running.iter().position(|it| it.tid == mad.tid() && mad.method().is_response())
    }
}

struct Inquiry {
    id: u64,
    /// The ports that are left, each with its LID. The last is being asked about.
    ports: Vec<(PortId, Lid)>,
    total: usize,
    found: Vec<PortPaths>,
    tid: u64,
    tries: u8,
    heard: Time,
    /// The table so far.
    segments: u32,
    table: Vec<u8>,
}

/// How far an inquiry has come.
#[allow(missing_docs)]
pub enum InquiryStep {
    Waiting {
        done: usize,
        total: usize,
    },
    /// With the ports that the SA has answered for.
    Done(Vec<PortPaths>),
}

impl Fabric {
    /// Starts asking about `ports`, each with its LID. `id` is the caller's name for the inquiry.
    pub fn ask_for_path_sls(&mut self, id: u64, ports: Vec<(PortId, Lid)>, now: Time) {
        let (total, found, table) = (ports.len(), Vec::new(), Vec::new());
        let inquiry =
            Inquiry { id, ports, total, found, tid: 0, tries: 0, heard: now, segments: 0, table };
        self.inquiries.running.push(inquiry);
        self.ask(self.inquiries.running.len() - 1, now);
    }

    /// Says how far an inquiry is, and asks again if the SA has been silent. One that is done ends.
    pub fn poll_path_sls(&mut self, id: u64, now: Time) -> InquiryStep {
        let Some(index) = self.inquiries.running.iter().position(|it| it.id == id) else {
            return InquiryStep::Done(Vec::new());
        };
        if now >= self.inquiries.running[index].heard + PATIENCE {
            self.ask(index, now);
        }
        match &self.inquiries.running[index] {
            Inquiry { ports, .. } if ports.is_empty() => {
                InquiryStep::Done(self.inquiries.running.remove(index).found)
            }
            Inquiry { ports, total, .. } => {
                InquiryStep::Waiting { done: total - ports.len(), total: *total }
            }
        }
    }

    /// Gives an inquiry up.
    pub fn forget_path_sls(&mut self, id: u64) {
        self.inquiries.running.retain(|inquiry| inquiry.id != id);
    }

    /// The port that asks about `port`, and the way from there to its SA.
    fn way_to_sa(&self, port: PortId) -> Option<(PortId, Address)> {
        let at = if self.agent(port.node).is_some() { port } else { self.cabled_to(port)? };
        let agent = self.agent(at.node)?;
        let at = at.node.port(agent.end_port(at.port));
        let state = agent.port(at.port);
        let mut to = Address::gmp(state.lid(), state.sm_lid());
        (to.sl, to.pkey) = (state.sm_sl(), state.pkey(state.find_pkey(PKey::DEFAULT)?.into()));
        to.dlid.is_unicast().then_some((at, to))
    }

    /// Sends the request for the last port that is left.
    fn ask(&mut self, index: usize, now: Time) {
        let mut ports = std::mem::take(&mut self.inquiries.running[index].ports);
        let sa_of = |port: PortId| self.way_to_sa(port).map(|(_, to)| to.dlid);
        let mut tries = self.inquiries.running[index].tries;
        if tries == MAX_TRIES {
            // The same SA would keep every other port waiting as long.
            let silent = ports.last().and_then(|&(port, _)| sa_of(port));
            ports.retain(|&(port, _)| sa_of(port) != silent);
            tries = 0;
        }
        while ports.pop_if(|(port, _)| sa_of(*port).is_none()).is_some() {}
        let next = ports.last().and_then(|&(port, lid)| Some((self.way_to_sa(port)?, lid)));
        self.inquiries.last_tid = self.inquiries.last_tid.wrapping_add(1);
        let tid = TID_HIGH | u64::from(self.inquiries.last_tid);
        let inquiry = &mut self.inquiries.running[index];
        (inquiry.ports, inquiry.tid, inquiry.tries) = (ports, tid, tries + 1);
        (inquiry.heard, inquiry.segments, inquiry.table) = (now, 0, Vec::new());
        if let Some(((at, to), lid)) = next {
            let record = PathRecord::default().with_slid(lid);
            let request = SaMad::request(Method::GET_TABLE, &record, PathRecord::SLID);
            self.network.send_mad(at, &mut request.mad().with_tid(tid), &to, now);
        }
    }

    pub(super) fn take_segment(
        &mut self,
        index: usize,
        Arrival { at, mad, from }: &Arrival,
        now: Time,
    ) {
        let (inquiry, segment) = (&mut self.inquiries.running[index], SaMad(mad.0));
        let is_data = segment.rmpp_active() && segment.rmpp_type() == RmppType::DATA;
        // An SA that is busy, or has given the table up, is asked again after a while.
        if !is_data
            || mad.status() != Status::OK
            || segment.segment() != inquiry.segments + 1
            || inquiry.table.len() > MAX_TABLE_BYTES
        {
            return;
        }
        let own_len = (segment.payload_len() as usize).saturating_sub(SaMad::HEADER_LEN);
        let len = if segment.rmpp_last() { own_len } else { SaMad::DATA_LEN };
        inquiry.table.extend(segment.data().into_iter().take(len));
        (inquiry.segments, inquiry.heard) = (segment.segment(), now);
        if segment.rmpp_last() || inquiry.segments % WINDOW == 1 {
            let ack = segment.with_rmpp_type(RmppType::ACK).with_rmpp_first(false);
            let ack = ack.with_rmpp_last(false).with_window_last(inquiry.segments + WINDOW);
            self.network.reply(*at, &mut ack.mad().with_method(Method::GET_TABLE), from, now);
        }
        if segment.rmpp_last()
            && let Some((port, _)) = inquiry.ports.pop()
        {
            let records =
                inquiry.table.chunks((8 * usize::from(segment.attribute_offset())).max(1));
            let records = records.filter_map(PathRecord::read);
            let paths = records.map(|record| (record.dlid().0, Some(record.sl()))).collect();
            // A switch that asks for a card may be in fewer partitions, and so be told less.
            inquiry.found.push(PortPaths { port, paths, is_whole: port == *at });
            inquiry.tries = 0;
            self.ask(index, now);
        }
    }
}
