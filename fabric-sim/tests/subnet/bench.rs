//! A fabric on virtual time, driven by MADs from its light nodes.

use std::time::Duration;

use fabric_sim::topology::NodeKind;
use fabric_sim::{Fabric, FabricOptions, NodeId, Output, PortId, Topology};
use ib_protocol::mad::sa::{Record, SaMad};
use ib_protocol::mad::{Address, Mad, Method, Status};
use ib_protocol::{Diagnosis, Gid, Lid, Time};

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
}

pub fn generate(text: &str) -> Topology {
    Topology::generate(text).unwrap()
}

impl Bench {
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
        };
        bench.hosts.iter().for_each(|&host| bench.fabric.listen(host, true).unwrap());
        bench.run();
        bench
    }

    /// Does all that needs no time to pass.
    pub fn run(&mut self) {
        while self.fabric.is_busy() {
            match self.fabric.poll(self.now) {
                Some(Output::Mad { port, mad, from }) => self.mads.push((port, *mad, *from)),
                Some(Output::Diagnosis(diagnosis)) => self.diagnoses.push(diagnosis),
                _ => {}
            }
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.run();
        while let Some(deadline) = self.fabric.next_deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.fabric.fire_timers(self.now);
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

    #[track_caller]
    pub fn assert_up(&self) {
        let found = (self.fabric.active_ports(), self.fabric.unreachable_pairs());
        assert_eq!(found, (2 * self.topology.cables().len(), 0), "{:#?}", self.diagnoses);
    }
}
