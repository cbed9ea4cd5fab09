//! A fabric on virtual time, driven by MADs from its light nodes.

use std::time::Duration;

use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{Fabric, FabricOptions, NodeId, Output, Partitions, PortId, Topology};
use ib_protocol::diagnosis::Code;
use ib_protocol::mad::sa::{Record, RmppType, SaMad};
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method, Status};
use ib_protocol::{Diagnosis, Gid, Guid, Lid, Time};

use crate::card::Card;

pub struct Bench {
    pub fabric: Fabric,
    pub topology: Topology,
    pub now: Time,
    /// Each CA's first port.
    pub hosts: Vec<PortId>,
    pub switches: Vec<NodeId>,
    pub diagnoses: Vec<Diagnosis>,
    pub mads: Vec<(PortId, Mad, Address)>,
    pub tid: u64,
    pub card: Option<Card>,
}

pub fn generate(text: &str) -> Topology {
    Topology::generate(text).unwrap()
}

/// Switches in a row, each with `hosts` and joined to the next by `links` cables from port 31 on.
pub fn row(switches: u64, hosts: u8, links: u8) -> Topology {
    let (mut builder, mut before) = (Builder::default(), None::<NodeId>);
    for guid in (1..=switches).map(|index| index << 16) {
        let switch = builder
            .add_node(Node::new(NodeKind::Switch, Guid(guid), format!("s{guid}"), 36))
            .unwrap();
        for port in 1..=hosts {
            let guid = guid + 4 * u64::from(port);
            let host = builder
                .add_node(Node::new(NodeKind::Ca, Guid(guid), format!("h{guid}"), 1))
                .unwrap();
            builder.add_cable(Cable::new(switch.port(port), host.port(1))).unwrap();
        }
        if let Some(before) = before.replace(switch) {
            (0..links).for_each(|link| {
                builder
                    .add_cable(Cable::new(before.port(31 + link), switch.port(21 + link)))
                    .unwrap()
            });
        }
    }
    builder.finish().unwrap()
}

/// Acknowledges a table's segments up to `segment`.
pub fn ack(data: SaMad, segment: u32, window_last: u32) -> Mad {
    let ack = data.with_rmpp_type(RmppType::ACK).with_rmpp_first(false).with_rmpp_last(false);
    ack.with_segment(segment).with_window_last(window_last).mad().with_method(Method::GET_TABLE)
}

impl Bench {
    /// A star, in whose partition file `@0`, `@1`… stand for the hosts' port GUIDs.
    pub fn partitioned(hosts: usize, file: &str, set: impl FnOnce(&mut FabricOptions)) -> Self {
        let topology = generate(&format!("star:{hosts}"));
        let mut file = file.to_owned();
        for (index, host) in topology.nodes_of(NodeKind::Ca).enumerate() {
            file =
                file.replace(&format!("@{index}"), &topology.node(host).port_guid(1).to_string());
        }
        Self::with(topology, |options| {
            options.partitions = Some(Partitions::parse(file.as_bytes()).unwrap());
            set(options);
        })
    }

    pub fn new(generator: &str) -> Self {
        Self::with(generate(generator), |_| {})
    }

    pub fn with(topology: Topology, set: impl FnOnce(&mut FabricOptions)) -> Self {
        let mut options = FabricOptions::default();
        set(&mut options);
        let mut bench = Self {
            fabric: Fabric::new(&topology, options).unwrap(),
            now: Time::ZERO,
            hosts: topology.nodes_of(NodeKind::Ca).map(|node| node.port(1)).collect(),
            switches: topology.nodes_of(NodeKind::Switch).collect(),
            topology,
            diagnoses: Vec::new(),
            mads: Vec::new(),
            tid: 0,
            card: None,
        };
        bench.hosts.iter().for_each(|&host| bench.fabric.listen(host, true).unwrap());
        bench.run();
        bench
    }

    /// Does all that needs no time to pass.
    pub fn run(&mut self) {
        while self.fabric.is_busy() {
            self.step();
        }
    }

    pub fn step(&mut self) {
        assert!(self.fabric.is_busy());
        match self.fabric.poll(self.now) {
            Some(Output::Mad { port, mad, from }) => self.mads.push((port, *mad, *from)),
            Some(Output::Diagnosis(diagnosis)) => self.diagnoses.push(diagnosis),
            Some(output) => self.card.as_mut().unwrap().take(output, &mut self.fabric, self.now),
            None => {}
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.run();
        while let Some(deadline) = self.fabric.next_deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.fabric.handle_timeout(self.now);
            self.run();
        }
        self.now = end;
    }

    pub fn port(&self, port: PortId) -> &ib_protocol::agent::Port {
        self.fabric.agent(port.node).unwrap().port(port.port)
    }

    pub fn lid(&self, port: PortId) -> Lid {
        self.port(port).lid()
    }

    pub fn gid(&self, port: PortId) -> Gid {
        self.port(port).gid(0).unwrap()
    }

    /// Sends a MAD as it is, and returns the MADs that then reach the same port.
    pub fn send(&mut self, from: PortId, mad: Mad, to: Address) -> Vec<Mad> {
        self.fabric.send_mad(from, &mad, to, self.now).unwrap();
        self.run();
        self.take(from)
    }

    pub fn take(&mut self, port: PortId) -> Vec<Mad> {
        self.mads.extract_if(.., |(at, ..)| *at == port).map(|(_, mad, _)| mad).collect()
    }

    pub fn to_sa(&self, from: PortId) -> Address {
        let mut to = Address::gmp(Lid(0), self.port(from).sm_lid());
        to.pkey = *self.port(from).pkeys().iter().find(|key| key.partition() == 0x7fff).unwrap();
        to
    }

    /// Sends the SA a request with a new transaction ID, and returns its one answer.
    pub fn request(&mut self, from: PortId, request: SaMad) -> SaMad {
        self.tid += 1;
        let tid = self.tid;
        self.fabric
            .send_mad(from, &request.mad().with_tid(tid), self.to_sa(from), self.now)
            .unwrap();
        self.run();
        let answers: Vec<_> =
            self.mads.extract_if(.., |(at, mad, _)| *at == from && mad.tid() == tid).collect();
        assert_eq!(answers.len(), 1, "{:#?}", self.diagnoses);
        SaMad(answers[0].1.0)
    }

    pub fn ask<R: Record>(
        &mut self,
        from: PortId,
        method: Method,
        record: R,
        components: u64,
    ) -> Result<R, Status> {
        let answer = self.request(from, SaMad::request(method, &record, components));
        match answer.mad().status() {
            Status::OK => Ok(answer.record()),
            status => Err(status),
        }
    }

    /// Fetches a table through a window of 7 segments.
    pub fn fetch<R: Record>(&mut self, from: PortId, request: SaMad) -> Result<Vec<R>, Status> {
        let mut segments = vec![self.request(from, request)];
        let first = segments[0];
        if first.mad().status() != Status::OK {
            return Err(first.mad().status());
        }
        loop {
            let last = *segments.last().unwrap();
            assert_eq!(last.segment() as usize, segments.len());
            let more =
                self.send(from, ack(last, last.segment(), last.segment() + 7), self.to_sa(from));
            assert!(more.len() <= 7 && more.is_empty() == last.rmpp_last());
            segments.extend(more.iter().map(|mad| SaMad(mad.0)));
            if last.rmpp_last() {
                break;
            }
        }
        let mut bytes: Vec<_> = segments.iter().flat_map(SaMad::data).collect();
        bytes.truncate(bytes.len() + segments.last().unwrap().payload_len() as usize - 220);
        assert_eq!(first.payload_len() as usize, bytes.len() + 20 * segments.len());
        let stride = usize::from(first.attribute_offset()) * 8;
        Ok(bytes.chunks(stride.max(1)).map(|bytes| R::read(bytes).unwrap()).collect())
    }

    pub fn table<R: Record>(&mut self, from: PortId, record: R, components: u64) -> Vec<R> {
        self.fetch(from, SaMad::request(Method::GET_TABLE, &record, components)).unwrap()
    }

    pub fn trusted_table<R: Record>(&mut self, from: PortId, record: R, components: u64) -> Vec<R> {
        let request = SaMad::request(Method::GET_TABLE, &record, components);
        self.fetch(from, request.with_sm_key(1)).unwrap()
    }

    /// Sends an SMP by LID from the first host: a Set if there is data, or else a Get.
    pub fn smp(
        &mut self,
        to: Lid,
        attribute: Attribute,
        modifier: u32,
        data: Option<[u8; 64]>,
    ) -> Mad {
        let method = if data.is_some() { Method::SET } else { Method::GET };
        let smp = Mad::request(Class::SUBNET, method, attribute, modifier);
        let smp = smp.with_smp_data(data.unwrap_or([0; 64]));
        self.send(self.hosts[0], smp, Address::smp(Lid(0), to))[0]
    }

    /// Removes the diagnoses that have this code, and returns their messages.
    pub fn said(&mut self, code: Code) -> Vec<String> {
        let said = self.diagnoses.extract_if(.., |diagnosis| diagnosis.code == code);
        said.map(|diagnosis| diagnosis.message).collect()
    }

    #[track_caller]
    pub fn assert_said(&mut self, code: Code, words: &str) {
        let said = self.said(code);
        assert!(said.len() == 1 && said[0].contains(words), "no {words:?} in {said:#?}");
    }

    #[track_caller]
    pub fn assert_up(&self) {
        let found = (self.fabric.active_ports(), self.fabric.unreachable_pairs());
        assert_eq!(found, (2 * self.topology.cables().len(), 0), "{:#?}", self.diagnoses);
    }
}
