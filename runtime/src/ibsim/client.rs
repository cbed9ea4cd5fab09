//! One attached program: its MAD socket, and what a kernel would keep for it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use ib_protocol::layout::Layout;
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method};
use ib_protocol::{Diagnosis, Lid, Qpn, Time};
use lab::{Lab, PortId};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::codes;
use super::rmpp::Segment;
use super::wire::{Envelope, Native, TIMED_OUT};
use crate::{Interest, Watched};

/// The library passes on no time-out. This is what OpenSM's four tries take, and less than the
/// second for which the diagnostics wait.
const ANSWER_LIMIT: Duration = Duration::from_millis(800);
const MADS_A_BITE: usize = 16;
/// Past this many open requests, the oldest comes back as unanswered. OpenSM tracks 1,000.
const MOST_OPEN: usize = 4096;
/// A program with this many MADs unread is cut off.
const MOST_UNREAD: usize = 8192;

/// A transaction ID holds the client's number, the library's agent, and the program's 32 bits.
const CLIENT_SHIFT: u32 = 48;

/// The number of the client whose request this answers.
pub fn requester(answer: &Mad) -> u16 {
    (answer.tid() >> CLIENT_SHIFT) as u16
}

struct OpenRequest {
    class: Class,
    tid: u64,
    deadline: Time,
    envelope: Envelope,
}

pub struct Client {
    number: u16,
    pub port: PortId,
    pub is_sm: bool,
    /// With `SIM_SET_ISSM` it is an SM before it has registered any class. That ends once it sends.
    pub is_unready: bool,
    /// What the program's user should be told.
    pub complaints: Vec<Diagnosis>,
    /// Its socket is of no more use.
    pub is_lost: bool,
    socket: Watched<OwnedFd>,
    unread: VecDeque<Envelope>,
    /// Oldest first. Answers come nearly in order, so a search ends at once.
    open: VecDeque<OpenRequest>,
    has_subscribed: bool,
}

impl Client {
    pub fn new(number: u16, port: PortId, socket: Watched<OwnedFd>) -> Self {
        Self {
            number,
            port,
            is_sm: false,
            complaints: Vec::new(),
            is_lost: false,
            socket,
            unread: VecDeque::new(),
            open: VecDeque::new(),
            is_unready: false,
            has_subscribed: false,
        }
    }

    /// Serves its socket. It is read even while it is full: the library stops reading for as long
    /// as a write blocks.
    pub fn ready(&mut self, lab: &mut Lab) {
        self.flush();
        for _ in 0..MADS_A_BITE {
            let mut envelope = Envelope::default();
            match rustix::net::recv(&*self.socket, &mut envelope.0, RecvFlags::TRUNC) {
                Ok((_, Envelope::SIZE)) => self.send(envelope, lab),
                Ok((_, len)) => {
                    let size = Envelope::SIZE;
                    return self.cut_off(format!("it sent {len} bytes where a MAD takes {size}"));
                }
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => return self.is_lost = true,
            }
        }
    }

    fn send(&mut self, envelope: Envelope, lab: &mut Lab) {
        self.is_unready = false;
        let len = usize::try_from(envelope.length()).map_or(Mad::LEN, |len| len.min(Mad::LEN));
        let mut mad = envelope.mad();
        mad.0[len..].fill(0);
        if !mad.method().is_response() {
            let own_bits = mad.tid() & ((1 << CLIENT_SHIFT) - 1);
            mad.set_tid(u64::from(self.number) << CLIENT_SHIFT | own_bits);
            self.note_request(&mad, envelope, lab.now());
        }
        if let Some(segment) = Segment::of(&mad) {
            let segment = segment.framed(len);
            if len == Mad::LEN && mad.method().is_response() {
                let kept = segment.records().0;
                self.complain_of_cut(&mad, format!("any record after the first {kept} is lost"));
            }
            mad = segment.mad();
        }
        self.transmit(&mad, envelope.dlid().lid(), Qpn(envelope.dest_qp() & Qpn::MULTICAST.0), lab);
    }

    /// The library passes on no SL, GRH or P_Key index.
    fn transmit(&self, mad: &Mad, dlid: Lid, dest_qp: Qpn, lab: &mut Lab) {
        let Some(agent) = lab.fabric().agent(self.port.node) else { return };
        let port = agent.port(self.port.port);
        let mut to = match mad.class() {
            Class::SUBNET_DIRECTED if !dlid.is_unicast() => Address::DIRECTED,
            class if class.is_subnet() => Address::smp(port.lid(), dlid),
            _ => Address::gmp(port.lid(), dlid),
        };
        if !mad.class().is_subnet() {
            (to.dest_qp, to.pkey) = (dest_qp, port.pkey(0));
        }
        // What cannot be sent comes back as unanswered.
        let _ = lab.send_mad(self.port, mad, to);
    }

    fn note_request(&mut self, mad: &Mad, envelope: Envelope, now: Time) {
        let class = mad.class();
        self.has_subscribed |=
            class == Class::ADMINISTRATION && mad.attribute() == Attribute::INFORM_INFO;
        if mad.method() == Method::SEND {
            return;
        }
        if self.open.len() == MOST_OPEN {
            self.give_up_oldest();
        }
        let deadline = now + ANSWER_LIMIT;
        self.open.push_back(OpenRequest { class, tid: mad.tid(), deadline, envelope });
    }

    /// Whether the program has asked for this MAD. One of a class that it has not registered
    /// would crash the library, which does not say what is registered.
    pub fn expects(&self, mad: &Mad) -> bool {
        let is_administration = mad.class() == Class::ADMINISTRATION;
        match mad.method() {
            method if method.is_response() => self.find_request(mad).is_some(),
            Method::REPORT => is_administration && self.has_subscribed,
            _ => self.is_sm && !self.is_unready && (is_administration || mad.class().is_subnet()),
        }
    }

    fn find_request(&self, answer: &Mad) -> Option<usize> {
        self.open.iter().position(|open| open.tid == answer.tid() && open.class == answer.class())
    }

    /// Hands over a MAD that the program [expects](Self::expects).
    pub fn receive(&mut self, mad: &Mad, from: Address, lab: &mut Lab) {
        let mut len = Mad::LEN;
        if let Some(segment) = Segment::of(mad) {
            if !segment.is_first() {
                return;
            }
            if !segment.is_last() {
                let (kept, all) = segment.records();
                self.complain_of_cut(mad, format!("only {kept} of {all} records arrive"));
            }
            len = segment.len();
            self.transmit(&segment.closing_reply(), from.slid, from.source_qp, lab);
        }
        if mad.method().is_response() {
            self.find_request(mad).and_then(|index| self.open.remove(index));
        }
        let envelope = Envelope::default()
            .with_dlid(Native::from_lid(from.dlid))
            .with_slid(Native::from_lid(from.slid))
            .with_dest_qp(from.dest_qp.0)
            .with_source_qp(from.source_qp.0);
        self.write(envelope.with_length(len as u64).with_mad(*mad));
    }

    fn complain_of_cut(&mut self, table: &Mad, loss: String) {
        let message = format!(
            "libumad2sim carries only the first MAD of an SA table (attribute {:#06x}), so {loss}; \
             ask for fewer records, or run the program in a guest",
            table.attribute().0
        );
        self.complaints.push(Diagnosis::new(codes::SA_TABLE_CUT, message));
    }

    /// When its oldest request counts as unanswered.
    pub fn next_deadline(&self) -> Option<Time> {
        self.open.front().map(|open| open.deadline)
    }

    /// Hands back the requests whose deadline is `time` or earlier.
    pub fn expire(&mut self, time: Time) {
        while self.next_deadline().is_some_and(|deadline| deadline <= time) {
            self.give_up_oldest();
        }
    }

    fn give_up_oldest(&mut self) {
        if let Some(OpenRequest { envelope, .. }) = self.open.pop_front() {
            // The library shows the program the source fields, where a kernel has the destination.
            let back = envelope.with_slid(envelope.dlid()).with_source_qp(envelope.dest_qp());
            let len = envelope.length().min(Mad::LEN as u64);
            self.write(back.with_length(len).with_status(TIMED_OUT));
        }
    }

    fn write(&mut self, envelope: Envelope) {
        if self.unread.len() == MOST_UNREAD {
            return self.cut_off(format!("it has left {MOST_UNREAD} MADs unread"));
        }
        self.unread.push_back(envelope);
        if self.unread.len() == 1 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.is_lost |= self.try_flush().is_err();
    }

    fn try_flush(&mut self) -> io::Result<()> {
        while let Some(envelope) = self.unread.front() {
            match rustix::net::send(&*self.socket, &envelope.0, SendFlags::NOSIGNAL) {
                Ok(_) => drop(self.unread.pop_front()),
                Err(Errno::AGAIN | Errno::INTR) => return self.socket.wait_for(Interest::Both),
                Err(errno) => return Err(errno.into()),
            }
        }
        self.socket.wait_for(Interest::Read)
    }

    fn cut_off(&mut self, reason: String) {
        if !std::mem::replace(&mut self.is_lost, true) {
            let message = format!("{reason}, and is cut off");
            self.complaints.push(Diagnosis::new(codes::TOOL_PROTOCOL, message));
        }
    }
}
