//! The commands about timed links and their flows.

use fabric_sim::FlowId;
use serde_json::json;

use super::Lab;
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::control::Outcome;
use crate::timed::{Request, Started, TrafficId, TrafficReport};

impl Lab {
    fn all_traffic(&self) -> impl Iterator<Item = (TrafficId, &Started)> {
        (1..).map(TrafficId).zip(self.timed.iter().flat_map(|timed| &timed.traffic))
    }

    fn find_traffic(&self, id: TrafficId) -> Result<&Started, ControlError> {
        let index = id.0.checked_sub(1).map(|index| index as usize);
        let found = self.timed.as_ref().zip(index).and_then(|(it, index)| it.traffic.get(index));
        found.ok_or_else(|| ControlError::new(format!("there is no traffic {}", id.0)))
    }

    /// The flows of some traffic, or with `None` of all, for [`Fabric::flow`](crate::Fabric::flow).
    pub fn flows_of(
        &self,
        traffic: Option<TrafficId>,
    ) -> Result<impl Iterator<Item = FlowId> + use<>, ControlError> {
        let all = 0..self.fabric.flow_count().try_into().unwrap_or(u32::MAX);
        let chosen = traffic.map(|id| self.find_traffic(id)).transpose()?;
        Ok(chosen.map_or(all, |started| started.flows.clone()).map(FlowId))
    }

    /// What has become of some traffic.
    pub fn traffic(&self, id: TrafficId) -> Result<TrafficReport, ControlError> {
        Ok(self.traffic_report(id, self.find_traffic(id)?))
    }

    /// The same for all that has been started, oldest first.
    pub fn traffic_reports(&self) -> impl Iterator<Item = TrafficReport> {
        self.all_traffic().map(|(id, started)| self.traffic_report(id, started))
    }

    fn require_timed(&self, what: &str) -> Result<(), ControlError> {
        if !self.is_timed() {
            refuse!("{what} needs timed links: `--links timed`, or `links: \"timed\"` in lab()");
        }
        Ok(())
    }

    pub(super) fn start_flows(&mut self, request: &Request) -> Outcome {
        self.require_timed("traffic")?;
        // A refusal must leave the lab's random numbers as they are.
        let mut rng = self.rng.clone();
        let started = self.cx.cluster.start_traffic(request, &mut rng)?;
        self.rng = rng;
        let flows = started.flows.len();
        let id = self.timed.as_mut().map(|timed| {
            timed.traffic.push(started);
            timed.traffic.len()
        });
        Ok(json!({"id": id, "flows": flows}))
    }

    pub(super) fn stop_flows(&mut self, traffic: Option<u32>) -> Outcome {
        // From the last, so that the end of one starts no other.
        let flows = Vec::from_iter(self.flows_of(traffic.map(TrafficId))?);
        let cluster = &mut self.cx.cluster;
        flows.into_iter().rev().for_each(|flow| cluster.fabric.stop_flow(flow, cluster.now));
        Ok(json!({}))
    }

    pub(super) fn show_flows(&self, traffic: Option<u32>, count: u16) -> Outcome {
        let flows = self.flows_of(traffic.map(TrafficId))?.filter_map(|id| self.fabric.flow(id));
        Ok(flows.take(count.into()).map(|flow| json!(self.flow_report(&flow))).collect())
    }

    pub(super) fn set_cable(&mut self, name: &str, port: u8, metres: u32) -> Outcome {
        self.require_timed("a cable's length")?;
        let port = self.find_port(self.find_node(name)?, port)?;
        self.cx.cluster.fabric.set_cable_length(port, metres, self.cx.cluster.now)?;
        self.cx.lasting_changes += 1;
        Ok(json!({}))
    }
}
