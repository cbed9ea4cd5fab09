//! Starting a pattern of flows, and what has become of them.

use std::ops::Range;
use std::time::Duration;

use fabric_sim::{Flow, FlowId, FlowStatus, PortId, hostlist};
use ib_protocol::{Mtu, PKey, Time};
use rand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Pattern;
use crate::Cluster;
use crate::args::error::refuse;
use crate::args::{ControlError, Word};

/// In a lab's whole life.
const MAX_FLOWS: usize = 1 << 21;
/// What a pattern whose flows follow each other sends, unless told.
const USUAL_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 1 << 50;
const MAX_MESSAGE: u32 = 1 << 31;
/// So many flows of each pattern have their rates sampled.
const SAMPLED: usize = 32;

type Result<T> = std::result::Result<T, ControlError>;

/// Names the flows of one pattern. Ids count from 1 in each lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct TrafficId(pub u32);

/// The fields of the command `start-traffic`.
pub(crate) struct Request {
    pub pattern: Pattern,
    pub from: Option<Vec<String>>,
    pub to: Option<Vec<String>>,
    pub hosts: Option<Vec<String>>,
    pub bytes: Option<u64>,
    pub distance: Option<u32>,
    pub sl: Option<u8>,
    pub pkey: Option<u16>,
    pub mtu: Option<u32>,
    pub message: Option<u32>,
    pub mbps: Option<u32>,
    pub after: Option<Duration>,
}

pub(crate) struct Started {
    pub pattern: Pattern,
    pub flows: Range<u32>,
}

/// One flow so far. Its times and its rate are those of real links, whatever the slowdown.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FlowReport {
    /// The sender.
    pub from: String,
    /// The receiver.
    pub to: String,
    /// Its service level.
    pub sl: u8,
    /// `waiting`, `running` or `ended`.
    pub state: &'static str,
    /// The bytes of payload that have arrived.
    pub delivered: u64,
    /// Those that the fabric has dropped.
    pub lost: u64,
    /// How often congestion control has told it to slow down.
    pub becns: u64,
    /// From its start to its end, or until now.
    pub seconds: f64,
    /// Its mean rate of payload over that time.
    pub gbps: f64,
}

/// The flows of one pattern together, as [`FlowReport`] has each.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TrafficReport {
    /// Its id.
    pub id: TrafficId,
    /// Its pattern's name.
    pub pattern: &'static str,
    /// How many flows it has.
    pub flows: usize,
    /// How many of them have ended.
    pub ended: usize,
    /// The packets that have arrived.
    pub packets: u64,
    /// The bytes of their payload.
    pub delivered: u64,
    /// The bytes that the fabric has dropped.
    pub lost: u64,
    /// From the first start to the last end, or until now.
    pub seconds: f64,
    /// The mean rate of all flows together over that time.
    pub gbps: f64,
}

fn gbps(bytes: u64, seconds: f64) -> f64 {
    if seconds > 0.0 { bytes as f64 * 8e-9 / seconds } else { 0.0 }
}

impl Request {
    /// What all its flows have in common.
    fn model(&self, ends: [PortId; 2], hosts: usize) -> Result<Flow> {
        let bytes = match (self.pattern, self.bytes) {
            (_, Some(bytes)) if !(1..=MAX_BYTES).contains(&bytes) => {
                refuse!("`bytes` must be from 1 to {MAX_BYTES}")
            }
            (Pattern::AllReduce, bytes) => bytes.unwrap_or(USUAL_BYTES).div_ceil(hosts as u64),
            (Pattern::AllToAll, bytes) => bytes.unwrap_or(USUAL_BYTES),
            (_, bytes) => bytes.unwrap_or(u64::MAX),
        };
        let mut flow = Flow::new(ends[0], ends[1], bytes);
        flow.mtu = (1..=5).filter_map(Mtu::from_code).find(|it| Some(it.bytes()) == self.mtu);
        (flow.sl, flow.mbps) = (self.sl.unwrap_or(0), self.mbps);
        flow.pkey = self.pkey.map(PKey);
        flow.message_bytes = self.message.unwrap_or(flow.message_bytes);
        if flow.mtu.is_none() && self.mtu.is_some() {
            refuse!("`mtu` must be 256, 512, 1024, 2048 or 4096");
        } else if flow.sl > 15 {
            refuse!("`sl` must be from 0 to 15");
        } else if !(1..=MAX_MESSAGE).contains(&flow.message_bytes) {
            refuse!("`message` must be from 1 to {MAX_MESSAGE}");
        } else if flow.pkey.is_some_and(|key| key.partition() == 0) {
            refuse!("`pkey` must name a partition");
        } else if flow.mbps == Some(0) {
            refuse!("`mbps` must be at least 1");
        }
        Ok(flow)
    }
}

impl Cluster {
    fn active_port(&self, node: fabric_sim::NodeId) -> Option<PortId> {
        self.ports_of(node).find(|&port| self.port(port).is_some_and(|it| it.is_up()))
    }

    /// The first active port of each CA in a host list, or with none, of each host that has one.
    fn ports_named(&self, list: Option<&[String]>) -> Result<Vec<PortId>> {
        let Some(list) = list else {
            return Ok(self.topology().host_cas().filter_map(|ca| self.active_port(ca)).collect());
        };
        let nodes = self.topology().iter().map(|(node, _)| (&*self.labels[node.index()], node));
        let nodes = FxHashMap::from_iter(nodes);
        // A description may hold a space, at which a host list is split.
        let names = match list.iter().all(|name| nodes.contains_key(&**name)) {
            true => list.to_vec(),
            false => hostlist::expand(&list.join(",")).map_err(ControlError::new)?,
        };
        let port = |name: &String| {
            let node = nodes.get(&**name).map_or_else(|| self.find_node(name), |&it| Ok(it))?;
            match self.active_port(node) {
                _ if self.topology().node(node).is_switch() => {
                    refuse!("{} is a switch, and flows run between CAs", self.node_name(node))
                }
                Some(port) => Ok(port),
                None => refuse!(state: "{} has no active port", self.node_name(node)),
            }
        };
        names.iter().map(port).collect()
    }

    /// The hosts as [`Pattern::count`] takes them.
    fn hosts_of(&self, request: &Request) -> Result<Vec<PortId>> {
        let Request { pattern, from, to, hosts, .. } = request;
        let name = pattern.name();
        if !matches!(pattern, Pattern::Flow | Pattern::Incast) {
            if from.is_some() || to.is_some() {
                refuse!("the pattern `{name}` takes `hosts`, not `from` or `to`");
            }
            let (hosts, mut seen) = (self.ports_named(hosts.as_deref())?, FxHashSet::default());
            if let Some(port) = hosts.iter().find(|&&port| !seen.insert(port)) {
                refuse!("{} is in `hosts` twice", self.node_name(port.node));
            }
            return Ok(hosts);
        } else if hosts.is_some() || to.is_none() || (*pattern == Pattern::Flow && from.is_none()) {
            refuse!("the pattern `{name}` takes `from` and `to`");
        }
        let (mut senders, receivers) =
            (self.ports_named(from.as_deref())?, self.ports_named(to.as_deref())?);
        senders.retain(|port| from.is_some() || !receivers.contains(port));
        match pattern {
            Pattern::Incast if receivers.len() != 1 => refuse!("an incast goes `to` one host"),
            Pattern::Flow if receivers.len() != senders.len() => {
                refuse!("`from` has {} hosts, and `to` has {}", senders.len(), receivers.len())
            }
            _ => {}
        }
        if let Some((port, _)) =
            senders.iter().zip(receivers.iter().cycle()).find(|it| it.0 == it.1)
        {
            refuse!("{} would write to itself", self.node_name(port.node));
        }
        Ok([senders, receivers].concat())
    }

    pub(crate) fn start_traffic(
        &mut self,
        request: &Request,
        rng: &mut impl Rng,
    ) -> Result<Started> {
        let (pattern, hosts) = (request.pattern, self.hosts_of(request)?);
        let [one, other, ..] = hosts[..] else {
            refuse!(state: "traffic needs two hosts with active ports, and has {}", hosts.len());
        };
        let (first, count) = (self.fabric.flow_count(), pattern.count(hosts.len()));
        let distance = request.distance.unwrap_or(1) as usize;
        if pattern != Pattern::Shift && request.distance.is_some() {
            refuse!("`distance` is for the pattern `shift`");
        } else if !(1..hosts.len()).contains(&distance) {
            refuse!("`distance` must be from 1 to {}", hosts.len() - 1);
        } else if first + count > MAX_FLOWS {
            refuse!(
                "this makes {count} flows, and the lab has room for {} more",
                MAX_FLOWS - first
            );
        }
        let mut flow = request.model([one, other], hosts.len())?;
        let id = |index: usize| FlowId((first + index).try_into().unwrap_or(u32::MAX));
        for (index, transfer) in pattern.transfers(hosts.len(), distance, rng).enumerate() {
            [flow.from, flow.to] = transfer.ends.map(|end| hosts[end]);
            flow.after.clear();
            flow.after.extend(transfer.after.into_iter().flatten().map(id));
            flow.delay = request.after.filter(|_| flow.after.is_empty()).unwrap_or_default();
            flow.sampled = index < SAMPLED;
            self.fabric.start_flow(&flow, self.now)?;
        }
        Ok(Started { pattern, flows: id(0).0..id(count).0 })
    }

    /// How long real links would take for what takes the lab `time`, in seconds.
    pub fn modelled_seconds(&self, time: Duration) -> f64 {
        time.as_secs_f64() / f64::from(self.fabric.timing().map_or(1, |it| it.slowdown))
    }

    fn seconds_of(&self, started: Option<Time>, ended: Option<Time>) -> f64 {
        started.map_or(0.0, |at| self.modelled_seconds(ended.unwrap_or(self.now) - at))
    }

    /// What has become of a flow.
    pub fn flow_report(&self, flow: &FlowStatus) -> FlowReport {
        let seconds = self.seconds_of(flow.started, flow.ended);
        FlowReport {
            from: self.node_name(flow.from.node),
            to: self.node_name(flow.to.node),
            sl: flow.sl,
            state: match (flow.started, flow.ended) {
                (_, Some(_)) => "ended",
                (Some(_), None) => "running",
                (None, None) => "waiting",
            },
            delivered: flow.delivered,
            lost: flow.lost,
            becns: flow.becns,
            seconds,
            gbps: gbps(flow.delivered, seconds),
        }
    }

    pub(crate) fn traffic_report(&self, id: TrafficId, started: &Started) -> TrafficReport {
        let flows = || started.flows.clone().filter_map(|id| self.fabric.flow(FlowId(id)));
        let (count, ended) = (started.flows.len(), flows().filter_map(|it| it.ended).count());
        let end = flows().filter_map(|it| it.ended).max().filter(|_| ended == count);
        let seconds = self.seconds_of(flows().filter_map(|it| it.started).min(), end);
        let delivered = flows().map(|it| it.delivered).sum();
        TrafficReport {
            id,
            pattern: started.pattern.name(),
            flows: count,
            ended,
            packets: flows().map(|it| it.packets).sum(),
            delivered,
            lost: flows().map(|it| it.lost).sum(),
            seconds,
            gbps: gbps(delivered, seconds),
        }
    }
}
