//! Carrying commands out.

use fabric_sim::{Partitions, Vlans};
use ib_protocol::Guid;
use serde_json::{Value, json};

use super::Lab;
use crate::Topic;
use crate::args::error::refuse;
use crate::args::{ControlError, Word, choose};
use crate::control::{Answer, Command, EventCursor, Outcome, USUAL_COUNT, Viewer, help};
use crate::fault::{Aim, Fault, FaultId, FaultState, FaultStatus, Injection, Outage, Timing};
use crate::timed::Request;

/// No frame is in this one, and virtual switches commonly take it to mean every VLAN.
const ALL_VLANS: u16 = 4095;

impl Lab {
    /// The events that an `events` command with these fields lists, to be read a few at a time.
    pub fn choose_events(
        &self,
        node: Option<&str>,
        kinds: Option<&[String]>,
        since: Option<u64>,
        count: Option<u16>,
    ) -> Result<EventCursor, ControlError> {
        let nodes = node.map(|name| self.find_nodes(name)).transpose()?;
        let names = nodes.map(|nodes| nodes.into_iter().map(|it| self.node_name(it)).collect());
        let topics = kinds.map_or(Ok(Topic::ALL.to_vec()), topics)?;
        Ok(EventCursor::new(
            self.event_log(),
            names,
            topics,
            since,
            count.unwrap_or(USUAL_COUNT).into(),
        ))
    }

    pub(super) fn carry_out(&mut self, command: Command) -> Result<Answer, ControlError> {
        self.update_counters();
        let viewer = Viewer(&self.cx.cluster);
        let most = |count: Option<u16>| count.unwrap_or(USUAL_COUNT);
        match command {
            Command::Inject(injection) => self.start_fault(&injection),
            Command::Clear { id, node, port } => self.clear_some(id, node.as_deref(), port),
            Command::Faults {} => Ok(self.faults().map(fault_row).collect()),
            Command::Status {} => {
                let active = self.faults().filter(|it| it.state == FaultState::Active);
                Ok(viewer.show_status(active.count(), self.cx.lasting_changes))
            }
            Command::Nodes { node } => viewer.show_nodes(node.as_deref()),
            Command::Ports { node, port } => viewer.show_ports(node.as_deref(), port),
            Command::Counters { node, port, counter } => {
                viewer.show_counters(node.as_deref(), port, counter.as_deref())
            }
            Command::Qps { node, qp } => viewer.show_qps(node.as_deref(), qp),
            Command::Wqes { node, qp, count } => viewer.show_wqes(&node, qp, most(count)),
            Command::Cqs { node } => viewer.show_cqs(node.as_deref()),
            Command::Cqes { node, cq, count } => viewer.show_cqes(&node, cq, most(count)),
            Command::Regions { node } => viewer.show_regions(node.as_deref()),
            Command::Gids { node } => viewer.show_gids(node.as_deref()),
            Command::SetPort { node, port, mtu, native_vlan, vlans } => {
                self.set_port((&node, port), mtu, native_vlan, vlans)
            }
            Command::Routes { node, lid } => viewer.show_routes(&node, lid),
            Command::Trace { from, to } => viewer.show_trace(&from, &to),
            Command::Groups {} => Ok(viewer.show_groups()),
            Command::Check { .. } => self.checks.carry_out(&mut self.cx.cluster, command),
            Command::Diagnoses { node, code } => self.show_diagnoses(node.as_deref(), code),
            Command::Events { node, kinds, since, count } => {
                let mut cursor =
                    self.choose_events(node.as_deref(), kinds.as_deref(), since, count)?;
                Ok(json!(cursor.read(self.event_log(), usize::MAX)))
            }
            Command::Record { kinds } => self.choose_topics(kinds.as_deref()),
            Command::StartTraffic {
                pattern,
                from,
                to,
                hosts,
                bytes,
                distance,
                sl,
                pkey,
                mtu,
                message,
                mbps,
                after,
            } => self.start_flows(&Request {
                pattern,
                from,
                to,
                hosts,
                bytes,
                distance,
                sl,
                pkey,
                mtu,
                message,
                mbps,
                after,
            }),
            Command::StopTraffic { id } => self.stop_flows(id),
            Command::Traffic {} => Ok(self.traffic_reports().map(|it| json!(it)).collect()),
            Command::Flows { id, count } => self.show_flows(id, most(count)),
            Command::SetCable { node, port, metres } => self.set_cable(&node, port, metres),
            Command::Sweep {} if self.cx.cluster.fabric.sweep() => Ok(json!({})),
            Command::Sweep {} => refuse!("the built-in SM is not running"),
            Command::LoadPartitions { file: None, text: Some(text) } => self.load_partitions(&text),
            Command::LoadPartitions { .. } => {
                refuse!("load-partitions takes `text`; `hcasim ctl` and scripts also take a `file`")
            }
            Command::SetGuid { node, guid, port } => self.set_guid(&node, Guid(guid), port),
            // The owner of the guests answers these, before they get here.
            Command::Guests {} | Command::Console { .. } | Command::Problems {} => {
                refuse!("`{}` is for the labs of `hcasim up` and `hcasim exec`", command.name())
            }
            Command::PowerOff { node } => self.start_outage(Fault::GuestOff {}, node),
            Command::PowerOn { node } => self.end_outage(Outage::Off, &node),
            Command::Freeze { node } => self.start_outage(Fault::GuestFrozen {}, node),
            Command::Thaw { node } => self.end_outage(Outage::Frozen, &node),
            Command::Help { topic } => return help(topic.as_deref()),
        }
        .map(Answer)
    }

    fn start_fault(&mut self, injection: &Injection) -> Outcome {
        let id = self.faults.inject(&mut self.cx, (injection, None), &mut self.rng)?;
        Ok(json!({"id": id}))
    }

    fn start_outage(&mut self, fault: Fault, node: String) -> Outcome {
        let aim = Aim { node: Some(node), ..Aim::default() };
        self.start_fault(&Injection { fault, aim, timing: Timing::default() })
    }

    fn end_outage(&mut self, outage: Outage, node: &str) -> Outcome {
        let guest = self.find_guest(node)?;
        if outage == Outage::Off {
            self.faults.power.ask_for_start(guest);
        }
        Ok(self.end_faults(&self.faults.power.causes(guest, outage)))
    }

    fn clear_some(&mut self, id: Option<u64>, node: Option<&str>, port: Option<u8>) -> Outcome {
        let nodes = node.map(|name| self.find_nodes(name)).transpose()?;
        let is_at =
            |id, nodes: &Vec<_>| nodes.iter().any(|&node| self.cx.is_aimed_at(id, node, port));
        if let Some(id) = id.filter(|&id| self.fault(FaultId(id)).is_none()) {
            refuse!("there is no fault {id}");
        } else if node.is_none() && port.is_some() {
            refuse!("`port` needs `node`");
        }
        let is_meant = |fault: &&FaultStatus| {
            fault.state != FaultState::Ended
                && nodes.as_ref().is_none_or(|nodes| is_at(fault.id, nodes))
        };
        let named = id.and_then(|id| self.fault(FaultId(id)));
        let faults = named.map_or_else(|| self.faults().collect(), |fault| vec![fault]);
        let ids: Vec<_> = faults.into_iter().filter(is_meant).map(|fault| fault.id).collect();
        Ok(self.end_faults(&ids))
    }

    fn end_faults(&mut self, ids: &[FaultId]) -> Value {
        for &id in ids.iter().rev() {
            self.faults.end(&mut self.cx, id);
            self.collect_changed();
        }
        json!({"cleared": ids})
    }

    fn load_partitions(&mut self, text: &str) -> Outcome {
        if !self.fabric().has_own_sm() {
            refuse!("the built-in SM does not run in this lab");
        } else if text.len() > Command::MAX_TEXT {
            refuse!("the partitions have more than {} MiB of text", Command::MAX_TEXT >> 20);
        }
        let partitions = match Partitions::parse(text.as_bytes()) {
            Ok(partitions) => partitions,
            Err(error) => refuse!("the partitions stay as they were: {error}"),
        };
        let warnings = Vec::from_iter(partitions.warnings().iter().map(ToString::to_string));
        self.cx.cluster.set_partitions(partitions);
        self.cx.lasting_changes += 1;
        Ok(json!({"warnings": warnings}))
    }

    fn set_port(
        &mut self,
        (name, port): (&str, Option<u8>),
        mtu: Option<u16>,
        native: Option<u16>,
        tagged: Option<Vec<u16>>,
    ) -> Outcome {
        let node = self.find_node(name)?;
        let given = port.map_or(Ok(self.main_port(node)), |port| self.find_port(node, port))?;
        let port = match self.fabric.cabled_to(given) {
            _ if given.port == 0 => refuse!("`port` must name one of the switch's ports, from 1"),
            _ if self.topology().node(node).is_switch() => given,
            Some(far) if self.topology().node(far.node).is_switch() => far,
            _ => refuse!("{} has no cable to a switch", self.port_name(given)),
        };
        let old = self.fabric.vlans(port);
        let vlans = (native.is_some() || tagged.is_some()).then(|| Vlans {
            native: native.or(old.native).filter(|&vlan| vlan != 0),
            tagged: tagged.map_or(old.tagged, |list| {
                (list != [ALL_VLANS]).then(|| list.into_iter().filter(|&it| it != 0).collect())
            }),
        });
        self.cx.cluster.fabric.set_switch_port(port, mtu, vlans)?;
        self.cx.lasting_changes += 1;
        Ok(json!({}))
    }

    fn set_guid(&mut self, name: &str, guid: Guid, port: Option<u8>) -> Outcome {
        let node = self.without_card(self.find_node(name)?)?;
        let port = port.map(|port| self.find_port(node, port)).transpose()?;
        if guid == Guid(0) {
            refuse!("a GUID cannot be zero");
        }
        let mut model = self.model_of(node);
        match port.filter(|_| !model.is_switch()) {
            Some(port) => model.addresses.entry(port.port).or_default().guid = Some(guid),
            None => {
                model.guid = guid;
                model.addresses.values_mut().for_each(|address| address.guid = None);
            }
        }
        self.cx.cluster.fabric.power_cycle(node, &model, self.cx.cluster.now)?;
        self.cx.lasting_changes += 1;
        if self.cx.cluster.fabric.sm_port().is_some_and(|port| port.node == node) {
            self.cx.cluster.fabric.start_sm(node, self.cx.cluster.now)?;
        }
        Ok(json!({}))
    }

    fn show_diagnoses(&self, node: Option<&str>, code: Option<String>) -> Outcome {
        let cards = node.map(|name| self.find_cards(name)).transpose()?;
        let known = device_model::codes::all().chain(fabric_sim::codes::ALL.iter().copied());
        let known = known.chain(self.diagnoses().iter().map(|logged| logged.diagnosis.code));
        let known = known.map(|code| (code.name, code.name));
        let code = code.map(|word| choose("code", &word, known)).transpose()?;
        let rows = self.diagnoses().iter().filter(|logged| {
            cards.as_ref().is_none_or(|cards| logged.card.is_some_and(|it| cards.contains(&it)))
                && code.is_none_or(|code| code == logged.diagnosis.code.name)
        });
        let rows = rows.map(|logged| {
            let objects = logged.diagnosis.objects.iter().map(ToString::to_string);
            json!({
                "nanos": logged.at.as_nanos(),
                "node": logged.origin,
                "code": logged.diagnosis.code.name,
                "severity": logged.diagnosis.code.severity.to_string(),
                "count": logged.count,
                "objects": objects.collect::<Vec<_>>(),
                "message": logged.diagnosis.message,
            })
        });
        Ok(rows.collect())
    }

    fn choose_topics(&mut self, kinds: Option<&[String]>) -> Outcome {
        if let Some(kinds) = kinds {
            self.cx.events.choose(&topics(kinds)?);
            self.faults.set_hooks(&mut self.cx);
        }
        let recorded = Topic::ALL.iter().filter(|&&topic| self.cx.events.wants(topic));
        Ok(json!({"kinds": recorded.map(|topic| topic.name()).collect::<Vec<_>>()}))
    }
}

fn fault_row(fault: &FaultStatus) -> Value {
    json!({
        "id": fault.id,
        "fault": fault.injection.fault.name(),
        "state": fault.state,
        "fired": fault.fired,
        "text": fault.injection.to_string(),
    })
}

fn topics(words: &[String]) -> Result<Vec<Topic>, ControlError> {
    match words {
        [word] if word == "all" => Ok(Topic::ALL.to_vec()),
        [word] if word == "none" => Ok(Vec::new()),
        _ => words.iter().map(|word| Topic::named(word)).collect(),
    }
}
