//! What a fabric can do only when its links take time.

use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::agent::Agent;

use super::{Fabric, FabricError, check_least, check_range};
use crate::network::Timed;
use crate::{Flow, FlowId, FlowStatus, HostTiming, NodeId, PortId, Sample, Timing};

pub(super) fn check_timing(timing: &Timing) -> Result<(), FabricError> {
    let buffer = "buffer's size in bytes";
    for (what, value, least, limit) in [
        ("slowdown", timing.slowdown, 1, Timing::MAX_SLOWDOWN),
        ("cable's length in metres", timing.cable_metres, 0, Timing::MAX_CABLE_METRES),
        ("switch's delay in nanoseconds", timing.switch_nanos, 0, Timing::MAX_SWITCH_NANOS),
        ("chance of a mark in percent", timing.ecn.percent, 0, 100),
        ("queue at which marks begin, in bytes", timing.ecn.min_bytes, 0, timing.ecn.max_bytes),
        (buffer, timing.buffer_bytes, Timing::MIN_BUFFER_BYTES, Timing::MAX_BUFFER_BYTES),
    ] {
        check_least(what, value as usize, least as usize)?;
        check_range(what, value as usize, limit as usize)?;
    }
    Ok(())
}

impl Fabric {
    fn timed(&self) -> Result<&Timed, FabricError> {
        self.network.timed.as_deref().ok_or(FabricError::NotTimed)
    }

    /// The settings of its links, if they are timed.
    #[inline]
    pub fn timing(&self) -> Option<&Timing> {
        self.network.timed.as_ref().map(|timed| &timed.settings)
    }

    /// Whether a card's packet or a MAD is on its way. Flows do not count.
    pub fn carries_packets(&self) -> bool {
        self.timed().is_ok_and(|timed| timed.packet_count != 0)
    }

    /// Runs what is due on the links. Each call that takes the time does so too.
    #[inline]
    pub fn catch_up(&mut self, now: Time) {
        self.network.catch_up(now);
    }

    /// Runs the links towards `limit`, and returns the time that they have reached, which the owner
    /// makes its own. It stops early at an output, a flow's end or another deadline of the fabric's,
    /// and after a bounded amount of work. The fabric is then as [`Self::catch_up`] would leave it.
    ///
    /// Call it only while the fabric is not [busy](Self::is_busy).
    pub fn run_ahead(&mut self, limit: Time) -> Time {
        let sm = self.sm.as_ref().and_then(|(_, sm)| sm.next_deadline());
        let own = Time::earliest(self.network.next_timer(), sm);
        self.network.run_ahead(own.map_or(limit, |own| own.min(limit)))
    }

    /// The lanes of a card's port that want another packet, as a bit for each. Those that do not
    /// still queue one. [`Output::Ready`](crate::Output::Ready) tells when one opens again.
    #[inline]
    pub fn open_lanes(&self, port: PortId) -> u16 {
        let has_port =
            || self.network.get(port.node).is_some_and(|node| node.has_socket(port.port));
        match &self.network.timed {
            Some(timed) if has_port() => timed.open_lanes(port),
            _ => u16::MAX,
        }
    }

    /// Takes a card's addresses, arbitration and congestion settings in, and adds to its counters
    /// what the fabric has counted at its ports. Call it when either may matter.
    pub fn sync_card(&mut self, node: NodeId, agent: &mut Agent, now: Time) {
        if self.timing().is_some() && self.network.get(node).is_some_and(|node| node.is_card) {
            self.network.sync_card(node, agent, now);
        }
    }

    /// Brings the wait counters of each [agent](Self::agent) up to date. A MAD that reads them
    /// does so by itself.
    pub fn update_counters(&mut self, now: Time) {
        if self.timing().is_some() {
            self.network.ids().for_each(|node| self.network.update_counters(node, now));
        }
    }

    /// Gives an end node a latency and limits of its own.
    pub fn set_host_timing(&mut self, node: NodeId, host: HostTiming) -> Result<(), FabricError> {
        self.network.get(node).ok_or(FabricError::NoSuchNode(node))?;
        self.network.timed.as_mut().ok_or(FabricError::NotTimed)?.set_host(node, host);
        Ok(())
    }

    /// Gives a port's cable another length.
    pub fn set_cable_length(
        &mut self,
        port: PortId,
        metres: u32,
        now: Time,
    ) -> Result<(), FabricError> {
        check_range(
            "cable's length in metres",
            metres as usize,
            Timing::MAX_CABLE_METRES as usize,
        )?;
        let ends = [port, self.peer(port)?.ok_or_else(|| self.no_cable(port))?];
        let set = |timed: &mut Timed| ends.map(|end| timed.set_cable_length(end, metres));
        self.network.with_timed(now, |timed, _| _ = set(timed)).ok_or(FabricError::NotTimed)
    }

    /// Has a port return no credits for the lanes in a mask. It returns those of other lanes that
    /// it has kept. An Ethernet port pauses those priorities without end.
    pub fn withhold_credits(
        &mut self,
        port: PortId,
        lanes: u16,
        now: Time,
    ) -> Result<(), FabricError> {
        let peer = self.peer(port)?;
        let withhold = |timed: &mut Timed, nodes: &mut _| timed.withhold(nodes, port, lanes);
        self.network.with_timed(now, withhold).ok_or(FabricError::NotTimed)?;
        peer.into_iter().for_each(|peer| self.network.follow_settings(peer.node, now));
        Ok(())
    }

    /// Limits the rate at which an end node's port empties its buffers, in Mb/s.
    pub fn slow_receiver(
        &mut self,
        port: PortId,
        mbps: Option<u32>,
        now: Time,
    ) -> Result<(), FabricError> {
        self.check_ca_port(port)?;
        check_least("rate in Mb/s", mbps.unwrap_or(1) as usize, 1)?;
        let slow = |timed: &mut Timed, _: &mut _| timed.set_drain(port, mbps.unwrap_or(0));
        self.network.with_timed(now, slow).ok_or(FabricError::NotTimed)
    }

    fn check_ca_port(&self, port: PortId) -> Result<(), FabricError> {
        self.peer(port)?;
        if self.network.node(port.node).is_ca { Ok(()) } else { Err(self.no_such_port(port)) }
    }

    /// Starts a flow between two Active ports, now or when those that it follows have ended.
    pub fn start_flow(&mut self, flow: &Flow, now: Time) -> Result<FlowId, FabricError> {
        let flows = &self.timed()?.flows;
        check_range("number of flows", flows.count() + 1, Flow::MAX_COUNT)?;
        let dependencies = flows.dependencies() + flow.after.len();
        check_range("number of flows that others follow", dependencies, Flow::MAX_DEPENDENCIES)?;
        check_range("service level", flow.sl.into(), 15)?;
        check_least("size of a message", flow.message_bytes as usize, 1)?;
        check_least("rate in Mb/s", flow.mbps.unwrap_or(1) as usize, 1)?;
        if let Some(&unknown) = flow.after.iter().find(|&&id| flows.status(id).is_none()) {
            return Err(FabricError::NoSuchFlow(unknown));
        }
        for end in [flow.from, flow.to] {
            self.check_ca_port(end)?;
            let node = self.network.node(end.node);
            if node.socket(end.port).neighbor.is_none() || !node.agent.port(end.port).is_up() {
                return Err(FabricError::NotActive { name: node.name(), port: end.port });
            }
            if self.is_ethernet(flow.from) || self.is_ethernet(flow.to) {
                self.check_ethernet(end)?;
                check_range("priority", flow.sl.into(), 7)?;
            } else {
                let (asked, most) = (flow.mtu, node.agent.port(end.port).active_mtu().bytes());
                check_range("MTU", asked.map_or(0, |mtu| mtu.bytes()) as usize, most as usize)?;
            }
        }
        if flow.from == flow.to {
            return Err(FabricError::FlowToItself { name: self.network.node(flow.to.node).name() });
        }
        self.network.start_flow(flow, now).ok_or(FabricError::NotTimed)
    }

    /// Has a flow send no more. It ends when what it has sent has arrived.
    pub fn stop_flow(&mut self, id: FlowId, now: Time) {
        self.network.stop_flow(id, now);
    }

    /// How far a flow has come.
    pub fn flow(&self, id: FlowId) -> Option<FlowStatus> {
        self.timed().ok()?.flows.status(id)
    }

    /// How many flows there have been.
    pub fn flow_count(&self) -> usize {
        self.timed().map_or(0, |timed| timed.flows.count())
    }

    /// How many of them have not ended.
    pub fn unfinished_flows(&self) -> usize {
        self.timed().map_or(0, |timed| timed.flows.unfinished)
    }

    /// Frees all flows, so that their numbers start again, if all have ended and no packet is on
    /// its way. Returns whether it has.
    pub fn forget_flows(&mut self) -> bool {
        self.network.timed.as_mut().is_some_and(|timed| timed.forget_flows())
    }

    /// Starts a new series of [samples](Self::samples), or ends it. They are taken only while
    /// there is traffic.
    pub fn sample_every(&mut self, interval: Option<Duration>, now: Time) {
        self.network.sample_every(interval, now);
    }

    /// Seeds the choice of the packets that congested switches mark.
    pub fn seed_marks(&mut self, seed: u64, now: Time) {
        self.network.with_timed(now, |timed, _| timed.seed_marks(seed));
    }

    /// The samples, oldest first. Past 1,024, every other one goes and the interval doubles.
    pub fn samples(&self) -> &[Sample] {
        self.timed().map_or(&[], |timed| &timed.sampler.samples)
    }
}
