//! An SA client at the subnet's light nodes.

use std::time::{Duration, Instant};

use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Address, Mad, Method, Status};
use lab::{Lab, PortId};
use qemu_glue::ServedLab;

use super::requests::Request;

/// It only turns a hang into a failure.
const LIMIT: Duration = Duration::from_secs(30);

pub struct Answer {
    pub method: Method,
    pub status: Status,
    /// A table's records, or the start of the data in any other answer.
    pub records: Vec<[u8; 64]>,
}

pub struct Client<'a> {
    lab: &'a ServedLab,
    last_tid: u64,
}

impl<'a> Client<'a> {
    pub fn new(lab: &'a ServedLab) -> Self {
        Self { lab, last_tid: 0 }
    }

    pub fn ask(&mut self, request: &Request) -> Answer {
        self.last_tid += 1;
        self.send(request, request.mad.mad().with_tid(self.last_tid));
        let first = self.receive(request, 1);
        let (mut segment, mut data) = (first, Vec::new());
        while segment.rmpp_active() {
            let len = match segment.rmpp_last() {
                true => segment.payload_len() as usize - SaMad::HEADER_LEN,
                false => SaMad::DATA_LEN,
            };
            data.extend(&segment.data()[..len]);
            let number = segment.segment();
            let ack = segment.with_rmpp_type(RmppType::ACK).with_window_last(number + 1);
            let ack = ack.with_rmpp_first(false).with_rmpp_last(false).mad();
            self.send(request, ack.with_method(request.mad.mad().method()));
            if segment.rmpp_last() {
                break;
            }
            segment = self.receive(request, number + 1);
        }
        let (method, status) = (first.mad().method(), first.mad().status());
        let padded = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        let records = match usize::from(first.attribute_offset()) * 8 {
            _ if status != Status::OK => Vec::new(),
            _ if !first.rmpp_active() => vec![padded(&first.data())],
            record_len => data.chunks(record_len.max(1)).map(padded).collect(),
        };
        Answer { method, status, records }
    }

    fn send(&self, request: &Request, mad: Mad) {
        let from = request.from;
        let send = move |lab: &mut Lab| {
            let at: PortId = lab.topology().find(&format!("{:x}", from.0)).unwrap().port(1);
            let port = lab.fabric().agent(at.node).unwrap().port(1);
            let mut to = Address::gmp(port.lid(), port.sm_lid());
            to.pkey = *port.pkeys().iter().find(|key| key.partition() == 0x7fff).unwrap();
            lab.apply(lab::Input::Listen(at, true)).unwrap();
            lab.apply(lab::Input::Mad(at, &mad, to)).unwrap();
        };
        self.lab.call(send).unwrap();
    }

    /// Waits for an answer, or for that segment of one. A sender may repeat earlier ones.
    fn receive(&self, request: &Request, segment: u32) -> SaMad {
        let start = Instant::now();
        while start.elapsed() < LIMIT {
            match self.lab.call(Lab::poll_mad).unwrap().map(|(_, mad, _)| SaMad(mad.0)) {
                Some(answer) if answer.mad().tid() != self.last_tid => {}
                Some(answer) if answer.rmpp_active() && answer.segment() != segment => {}
                Some(answer) => return answer,
                None => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        panic!("no answer to {}", super::describe(request));
    }
}
