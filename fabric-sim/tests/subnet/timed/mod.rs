//! Links that take time.

mod cards;
mod congestion;
mod flows;
mod shares;
mod standing;

use std::time::Duration;

use fabric_sim::{FabricOptions, Flow, FlowId, Links, PortId, Topology};
use ib_protocol::Lid;
use ib_protocol::mad::{Address, Class, Counter, CounterSelect, Mad, Method};

use crate::bench::{Bench, generate};

const ENDLESS: u64 = u64::MAX;
/// The payload of a full 4x FDR link, in Gb/s.
const FDR: f64 = 54.545 * 4096.0 / 4122.0;

fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

fn timed(topology: Topology, set: impl FnOnce(&mut FabricOptions)) -> Bench {
    let mut bench = Bench::with(topology, |options| {
        options.links = Links::Timed;
        set(options);
    });
    bench.settle();
    bench.assert_up();
    bench
}

fn plain(generator: &str) -> Bench {
    timed(generate(generator), |_| {})
}

#[track_caller]
fn assert_near(found: f64, expected: f64, percent: f64) {
    let is_near = (found - expected).abs() <= expected * percent / 100.0;
    assert!(is_near, "{found} is not within {percent}% of {expected}");
}

impl Bench {
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run();
        while self.now < end {
            self.now = self.fabric.run_ahead(end);
            self.fabric.handle_timeout(self.now);
            self.run();
        }
    }

    /// Runs until the fabric has nothing left to do.
    fn settle(&mut self) {
        self.run();
        while let Some(deadline) = self.fabric.next_deadline() {
            self.now = self.now.max(deadline);
            self.fabric.handle_timeout(self.now);
            self.run();
        }
    }

    fn flow(&mut self, from: usize, to: usize, bytes: u64, set: impl FnOnce(&mut Flow)) -> FlowId {
        let mut flow = Flow::new(self.hosts[from], self.hosts[to], bytes);
        set(&mut flow);
        self.fabric.start_flow(&flow, self.now).unwrap()
    }

    fn stream(&mut self, from: usize, to: usize, sl: u8) -> FlowId {
        self.flow(from, to, ENDLESS, |flow| flow.sl = sl)
    }

    /// Each flow's payload in Gb/s over `time`, after as long again.
    fn rates(&mut self, time: Duration) -> Vec<f64> {
        let ids = (0..).map(FlowId).take(self.fabric.flow_count());
        let delivered = |bench: &Self, id| bench.fabric.flow(id).unwrap().delivered;
        self.pass(time);
        let before: Vec<_> = ids.map(|id| (id, delivered(self, id))).collect();
        self.pass(time);
        let rate =
            |(id, bytes)| (delivered(self, id) - bytes) as f64 * 8.0 / time.as_nanos() as f64;
        before.into_iter().map(rate).collect()
    }

    fn duration(&self, id: FlowId) -> Duration {
        let status = self.fabric.flow(id).unwrap();
        status.ended.unwrap() - status.started.unwrap()
    }

    fn counter(&mut self, port: PortId, counter: Counter) -> u64 {
        self.fabric.update_counters(self.now);
        self.port(port).counter(counter)
    }

    /// The switch port that a host is cabled to.
    fn facing(&self, host: usize) -> PortId {
        self.fabric.cabled_to(self.hosts[host]).unwrap()
    }

    /// Sends a GMP from the last host, and returns its answer if there is one.
    fn gmp(&mut self, to: PortId, mad: Mad) -> Option<Mad> {
        let (from, agent) = (*self.hosts.last().unwrap(), self.fabric.agent(to.node).unwrap());
        let lid = agent.port(agent.end_port(to.port)).lid();
        self.fabric.send_mad(from, &mad, Address::gmp(Lid(0), lid), self.now).unwrap();
        self.pass(micros(50));
        self.take(from).pop()
    }

    fn query(&mut self, port: PortId, counter: Counter) -> u64 {
        let request = Mad::request(Class::PERFORMANCE, Method::GET, counter.attribute(), 0);
        let request = request.with_data(&CounterSelect::default().with_port(port.port));
        counter.read(&self.gmp(port, request).unwrap())
    }
}
