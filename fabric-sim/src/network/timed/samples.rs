//! What flows have delivered, and how deep queues are, over time.

use std::cmp::Reverse;
use std::time::Duration;

use ib_protocol::Time;

use super::port::lanes_in;
use super::{BLOCK, Event, FlowId, Timed};
use crate::PortId;
use crate::timing::{NANO, Picos};

const MAX_SAMPLES: usize = 1024;
const MAX_FLOWS: usize = 256;
const MAX_QUEUES: usize = 16;

/// The fabric at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// When it was taken.
    pub at: Time,
    /// The payload that all flows have delivered so far.
    pub delivered: u64,
    /// The same for each [sampled](super::Flow::sampled) flow that has run since the sample
    /// before, up to 256.
    pub flows: Vec<(FlowId, u64)>,
    /// The 16 deepest queues at switches, the deepest first.
    pub queues: Vec<QueueDepth>,
}

/// What waits to leave through one lane of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct QueueDepth {
    pub port: PortId,
    /// On Ethernet, the priority.
    pub vl: u8,
    pub is_ethernet: bool,
    pub bytes: u32,
}

#[derive(Default)]
pub(crate) struct Sampler {
    pub samples: Vec<Sample>,
    interval: Option<Picos>,
    /// The time of the one [event](Event::Sample) that counts.
    due: Option<Picos>,
    pub(super) flows: Vec<FlowId>,
}

impl Sampler {
    pub(super) fn follow(&mut self, flow: FlowId) {
        if self.flows.len() < MAX_FLOWS {
            self.flows.push(flow);
        }
    }
}

impl Timed {
    pub(super) fn sample_every(&mut self, interval: Option<Duration>) {
        let sampler = &mut self.sampler;
        sampler.interval = interval.map(|interval| self.clock.picos(interval).max(NANO));
        sampler.due = None;
        if interval.is_some() {
            sampler.samples.clear();
        }
        if !self.is_quiet() {
            self.start_sampling();
        }
    }

    pub(super) fn start_sampling(&mut self) {
        if self.sampler.due.is_none() {
            self.sample();
            self.plan_sample();
        }
    }

    fn plan_sample(&mut self) {
        self.sampler.due = self.sampler.interval.map(|interval| self.now.saturating_add(interval));
        self.sampler.due.into_iter().for_each(|due| self.calendar.push(due, Event::Sample));
    }

    #[inline(never)]
    pub(super) fn sample_again(&mut self) {
        if self.sampler.due.take_if(|due| *due == self.now).is_some() {
            self.sample();
            if !self.is_quiet() {
                self.plan_sample();
            }
        }
    }

    /// When there are too many, every other one goes and the interval doubles.
    pub(super) fn sample(&mut self) {
        let at = self.clock.time(self.now);
        let Sampler { samples, interval: Some(interval), flows, .. } = &mut self.sampler else {
            self.sampler
                .flows
                .retain(|&id| self.flows.status(id).is_some_and(|it| it.ended.is_none()));
            return;
        };
        samples.pop_if(|last| last.at == at);
        if samples.len() == MAX_SAMPLES {
            let mut keeps = false;
            samples.retain(|_| {
                keeps = !keeps;
                keeps
            });
            *interval = interval.saturating_mul(2);
        }
        let mut queues = Vec::new();
        for port in self.ports.iter().filter(|port| !port.is_end) {
            queues.extend(lanes_in(port.backlog).map(|vl| {
                let bytes = port.lanes[usize::from(vl)].queued * u32::from(BLOCK);
                QueueDepth { port: port.id, vl, is_ethernet: port.is_ethernet, bytes }
            }));
        }
        queues.sort_by_key(|queue| Reverse(queue.bytes));
        let queues = queues[..queues.len().min(MAX_QUEUES)].to_vec();
        let statuses = flows.iter().filter_map(|&id| Some((id, self.flows.status(id)?.delivered)));
        samples.push(Sample {
            at,
            delivered: self.flows.delivered,
            flows: statuses.collect(),
            queues,
        });
        flows.retain(|&id| self.flows.status(id).is_some_and(|status| status.ended.is_none()));
    }
}
