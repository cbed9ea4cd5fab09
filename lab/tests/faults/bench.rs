//! Two connected hosts, driven by control commands as users write them.

pub use std::time::Duration;

pub use device_model::mlx4::abi::command::Opcode;
use lab::args::Word;
pub use lab::driver::*;
pub use lab::{LabOptions, Topic, Topology};
pub use serde_json::{Value, json};

pub const BYTES: u32 = 16_384;
/// `node1` is on `leaf1` and `node2` on `leaf2`, with two spines between. The SM is on `spine1`.
pub const TREE: &str = "fat-tree:4,levels=2,hosts=1";
/// Four switches in a ring, with a host on each.
pub const RING: &str = "torus:4";

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn lab_of(topology: &str) -> LabOptions {
    LabOptions::new(Topology::generate(topology).unwrap(), 2)
}

pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

pub struct Bench {
    pub bed: Testbed,
    pub a: Endpoint,
    pub b: Endpoint,
}

impl Bench {
    /// `node1` and `node2` on `switch1`, with `node3` as a CA that has no card.
    pub fn new() -> Self {
        Self::on("star:3")
    }

    pub fn on(topology: &str) -> Self {
        Self::with(&lab_of(topology), Options::default())
    }

    pub fn with(lab: &LabOptions, options: Options) -> Self {
        Self::around(Testbed::with(lab, options).unwrap())
    }

    pub fn around(mut bed: Testbed) -> Self {
        let [a, b] = pair(&mut bed, Service::Rc);
        bed.settle().unwrap();
        bed.lab().record(Topic::ALL);
        Self { bed, a, b }
    }

    /// Replaces the endpoints with new ones.
    pub fn reconnect(&mut self, service: Service) {
        [self.a, self.b] = pair(&mut self.bed, service);
    }

    pub fn host(&mut self, index: usize) -> Host<'_> {
        self.bed.host(index).unwrap()
    }

    #[track_caller]
    pub fn ctl(&mut self, line: &str) -> Value {
        self.bed.lab().execute(line.parse().unwrap()).unwrap().into()
    }

    #[track_caller]
    pub fn refusal(&mut self, line: &str) -> String {
        line.parse().and_then(|command| self.bed.lab().execute(command)).unwrap_err().to_string()
    }

    #[track_caller]
    pub fn inject(&mut self, fault: &str) {
        self.ctl(&format!("inject {fault}"));
    }

    /// How often the latest fault has fired.
    pub fn fired(&mut self) -> u64 {
        self.bed.lab().faults().last().unwrap().fired
    }

    pub fn pass(&mut self, duration: Duration) {
        self.bed.run_for(duration).unwrap();
    }

    /// How long `work` takes on the lab's clock.
    pub fn time(&mut self, work: impl FnOnce(&mut Self)) -> Duration {
        let start = self.bed.lab().now();
        work(self);
        self.bed.lab().now() - start
    }

    pub fn port(&mut self, place: &str, key: &str) -> Value {
        self.ctl(&format!("ports {place}"))[0][key].clone()
    }

    pub fn counter(&mut self, place: &str, counter: &str) -> u64 {
        self.ctl(&format!("counters {place} {counter}"))[0]["value"].as_u64().unwrap()
    }

    pub fn nop(&mut self) -> Result<u64> {
        self.host(0).command(Command::new(Opcode::NOP, 0))
    }

    /// Posts a receive at `node2`, and a one-packet send for it at `node1`.
    pub fn send(&mut self, id: u32) {
        let (a, b) = (self.a, self.b);
        self.host(1).post_receive(b.qp, id.into(), &[b.region.slice(0, 64)]).unwrap();
        let work = Work::send(&[a.region.slice(0, 8)]).immediate(id).id(id.into());
        self.host(0).post_send(a.qp, &work).unwrap();
    }

    /// Writes eight packets from `node1` to `node2`. On success, their bytes have been checked.
    #[track_caller]
    pub fn write(&mut self) -> Status {
        let (a, b, salt) = (self.a, self.b, self.bed.lab().now().as_nanos());
        let bytes: Vec<u8> = (0..BYTES.into()).map(|at: u64| ((at + salt) % 251) as u8).collect();
        self.host(0).write(a.region, 0, &bytes).unwrap();
        let work = Work::write(&[a.region.slice(0, BYTES)], b.region.slice(0, BYTES));
        self.host(0).post_send(a.qp, &work).unwrap();
        let status = self.bed.wait(a.cq).unwrap().status;
        let arrived = self.host(1).read(b.region, 0, bytes.len()).unwrap();
        assert!(status != Status::Success || arrived == bytes);
        status
    }

    /// The completions that are there once the traffic ends.
    pub fn drain(&mut self, end: Endpoint) -> Vec<(u64, Status)> {
        self.bed.settle().unwrap();
        let mut host = self.bed.host_of(end.qp.card).unwrap();
        std::iter::from_fn(|| host.poll(end.cq).unwrap()).map(|it| (it.id, it.status)).collect()
    }

    /// The events of one kind since the last call, as lines with no time.
    pub fn log(&mut self, topic: Topic) -> Vec<String> {
        let events = std::iter::from_fn(|| self.bed.lab().poll_event());
        let events = events.filter(|event| event.kind.topic() == topic);
        events.map(|event| format!("{} {}", event.node, event.kind)).collect()
    }
}

fn pair(bed: &mut Testbed, service: Service) -> [Endpoint; 2] {
    let settings = QpSettings::default().service(service);
    let [a, b] =
        [0, 1].map(|n| bed.host(n).unwrap().create_endpoint(settings, BYTES.into()).unwrap());
    bed.connect(a.qp, b.qp, QpAttributes::default().ack_timeout(14)).unwrap();
    [a, b]
}
