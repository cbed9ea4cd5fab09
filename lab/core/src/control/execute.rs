//! Carrying commands out.

use ib_protocol::Guid;
use serde_json::{Value, json};

use super::error::refuse;
use super::events::topics;
use super::{Answer, Command, ControlError, Entry};
use crate::fault::{FaultId, FaultState, FaultStatus, Injection};
use crate::{Lab, Topic};

/// How many WQEs, CQEs or events a command lists unless told.
pub(super) const USUAL_COUNT: u16 = 64;

pub(super) type Outcome = Result<Value, ControlError>;

impl Lab {
    /// Carries out a command. No time passes.
    pub fn execute(&mut self, command: Command) -> Result<Answer, ControlError> {
        let most = |count: Option<u16>| count.unwrap_or(USUAL_COUNT);
        match command {
            Command::Inject(injection) => self.inject(injection).map(|id| json!({"id": id})),
            Command::Clear { id, node, port } => self.clear_some(id, node.as_deref(), port),
            Command::Faults {} => Ok(self.faults().map(fault_row).collect()),
            Command::Status {} => Ok(self.show_status()),
            Command::Nodes { node } => self.show_nodes(node.as_deref()),
            Command::Ports { node, port } => self.show_ports(node.as_deref(), port),
            Command::Counters { node, port, counter } => {
                self.show_counters(node.as_deref(), port, counter.as_deref())
            }
            Command::Qps { node, qp } => self.show_qps(node.as_deref(), qp),
            Command::Wqes { node, qp, count } => self.show_wqes(&node, qp, most(count)),
            Command::Cqs { node } => self.show_cqs(node.as_deref()),
            Command::Cqes { node, cq, count } => self.show_cqes(&node, cq, most(count)),
            Command::Regions { node } => self.show_regions(node.as_deref()),
            Command::Routes { node, lid } => self.show_routes(&node, lid),
            Command::Trace { from, to } => self.show_trace(&from, &to),
            Command::Groups {} => Ok(self.show_groups()),
            Command::Diagnoses { node, code } => self.show_diagnoses(node.as_deref(), code),
            Command::Events { node, kinds, since, count } => {
                let mut cursor =
                    self.choose_events(node.as_deref(), kinds.as_deref(), since, count)?;
                Ok(json!(cursor.read(self, usize::MAX)))
            }
            Command::Record { kinds } => self.choose_topics(kinds.as_deref()),
            Command::Sweep {} if self.fabric.sweep() => Ok(json!({})),
            Command::Sweep {} => refuse!("the built-in SM is not running"),
            Command::SetGuid { node, guid, port } => self.set_guid(&node, Guid(guid), port),
            Command::Help { topic } => return help(topic.as_deref()),
        }
        .map(Answer)
    }

    fn clear_some(&mut self, id: Option<u64>, node: Option<&str>, port: Option<u8>) -> Outcome {
        let nodes = node.map(|name| self.find_nodes(name)).transpose()?;
        let is_at = |id, nodes: &Vec<_>| nodes.iter().any(|&node| self.is_aimed_at(id, node, port));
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
        ids.iter().rev().try_for_each(|&id| self.clear(id))?;
        Ok(json!({"cleared": ids}))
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
        self.fabric.power_cycle(node, &model, self.now)?;
        if self.fabric.sm_port().is_some_and(|port| port.node == node) {
            self.fabric.start_sm(node, self.now)?;
        }
        Ok(json!({}))
    }

    fn show_diagnoses(&self, node: Option<&str>, code: Option<String>) -> Outcome {
        let cards = node.map(|name| self.find_cards(name)).transpose()?;
        let known = device_model::codes::all().chain(fabric_sim::codes::ALL.iter().copied());
        let known = known.chain(self.diagnoses().iter().map(|logged| logged.diagnosis.code));
        let known = known.map(|code| (code.name, code.name));
        let code = code.map(|word| super::setting::choose("code", &word, known)).transpose()?;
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
            self.record(&topics(kinds)?);
        }
        let recorded = Topic::ALL.iter().filter(|&&topic| self.events.wants(topic));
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

/// What the command `help` answers, which needs no lab.
pub fn help(topic: Option<&str>) -> Result<Answer, ControlError> {
    let (commands, faults) = (Command::catalogue(), Injection::catalogue());
    let list = |kind: &'static str, entries: Vec<Entry>| {
        let row = move |it: Entry| json!({"kind": kind, "name": it.name, "summary": it.summary});
        entries.into_iter().map(row)
    };
    let Some(topic) = topic else {
        return Ok(Answer(list("command", commands).chain(list("fault", faults)).collect()));
    };
    match Entry::find("command or fault", topic, &[commands, faults.clone()].concat())? {
        entry if entry.name == "inject" => Ok(Answer(list("fault", faults).collect())),
        entry => Ok(Answer(json!(entry))),
    }
}
