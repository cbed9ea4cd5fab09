//! What a page calls nodes and programs: what their user would type.

use std::collections::HashMap;
use std::sync::LazyLock;

use fabric_sim::NodeId;
use fabric_sim::topology::Node;
use ib_protocol::text::printable;
use lab::{Event, EventKind};
use regex_lite::{Captures, Regex};

use crate::LabRecord;

/// Programs that only start the one named after them.
const WRAPPERS: [&str; 8] =
    ["env", "exec", "nice", "nohup", "stdbuf", "taskset", "time", "timeout"];

/// How diagnoses name a node or a port.
static NUMBERED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(node|LID) 0x([0-9a-f]+)\b").expect("the expression is valid"));

pub struct Names<'a> {
    lab: &'a LabRecord,
    short: Vec<String>,
    by_label: HashMap<&'a str, NodeId>,
    by_guid: HashMap<u64, NodeId>,
}

impl<'a> Names<'a> {
    pub fn new(lab: &'a LabRecord) -> Self {
        let labelled = || lab.topology.iter().zip(&lab.labels);
        let by_label = labelled().map(|((id, _), label)| (label.as_str(), id));
        let by_label: HashMap<_, _> = by_label.collect();
        let mut short = Vec::from_iter(labelled().map(|((_, node), label)| shortened(node, label)));
        lab.cards.iter().for_each(|card| short[card.node.index()] = None);
        let mut uses = HashMap::<_, usize>::new();
        short.iter().flatten().for_each(|name| *uses.entry(name.as_str()).or_default() += 1);
        let choose = |(short, label): (&Option<String>, &String)| {
            let is_free =
                |name: &&String| uses[name.as_str()] == 1 && !by_label.contains_key(name.as_str());
            short.as_ref().filter(is_free).unwrap_or(label).clone()
        };
        let short = short.iter().zip(&lab.labels).map(choose).collect();
        let by_guid = lab.topology.iter().map(|(id, node)| (node.guid.0, id)).collect();
        Self { lab, short, by_label, by_guid }
    }

    pub fn of(&self, node: NodeId) -> &str {
        &self.short[node.index()]
    }

    /// The node that events call so.
    pub fn find(&self, label: &str) -> Option<NodeId> {
        self.by_label.get(label).copied()
    }

    pub fn of_label(&self, label: &str) -> String {
        self.find(label).map_or(label, |node| self.of(node)).to_owned()
    }

    /// The event with these names. A diagnosis of the fabric's moves to the node that it is about.
    pub fn rename(&self, event: &Event) -> Event {
        let mut event = event.clone();
        let rename = |label: &mut String| *label = self.of_label(label);
        rename(&mut event.node);
        match &mut event.kind {
            EventKind::Packet(packet) => {
                rename(&mut packet.source);
                rename(&mut packet.destination);
            }
            EventKind::Trap { source: label, .. } | EventKind::Link { peer: label, .. } => {
                rename(label);
            }
            EventKind::Diagnosis { message, .. } => {
                let subject = message.strip_prefix("node 0x").and_then(|it| it.split_once(": "));
                let owner = |guid| self.by_guid.get(&u64::from_str_radix(guid, 16).ok()?);
                let mut text = message.as_str();
                if let Some((&node, rest)) = subject.and_then(|(it, rest)| Some((owner(it)?, rest)))
                {
                    (event.node, text) = (self.of(node).to_owned(), rest);
                }
                *message = self.with_owners(text, event.sequence);
            }
            _ => {}
        }
        event
    }

    /// Adds the node's name to each GUID, and to each LID that was a card's at that event.
    fn with_owners(&self, text: &str, sequence: u64) -> String {
        let lids = self.lab.lids.iter().rfind(|(since, _)| *since <= sequence);
        let owner = |found: &Captures<'_>| {
            let number = u64::from_str_radix(&found[2], 16).ok()?;
            if &found[1] == "node" {
                return self.by_guid.get(&number).copied();
            }
            lids?.1.iter().find(|(lid, _)| u64::from(lid.0) == number).map(|&(_, node)| node)
        };
        let named = NUMBERED.replace_all(text, |found: &Captures<'_>| match owner(found) {
            Some(node) => format!("{} ({})", &found[0], self.of(node)),
            None => found[0].to_owned(),
        });
        named.into_owned()
    }
}

/// A shorter name than a label that comes from the node's description.
fn shortened(node: &Node, label: &str) -> Option<String> {
    let description = node.description.trim();
    let is_factorys = description.is_empty() || description.contains("Mellanox Technologies");
    let is_managed = description.starts_with("MF0;");
    let is_host_and_card = !node.is_switch() && description.split_whitespace().count() == 2;
    if label == node.name {
        None
    } else if let Some(alias) = &node.alias {
        Some(printable(alias.trim()))
    } else if is_factorys {
        Some(format!("{} {}", if node.is_switch() { "switch" } else { "CA" }, node.guid))
    } else {
        node.host_name().filter(|_| is_managed || is_host_and_card).map(printable)
    }
}

/// The program that a command is there to run: the one that its last line starts with.
pub fn program_in(command: &str) -> String {
    let joined = command.replace("\\\n", " ");
    let line = joined.lines().last().unwrap_or_default();
    let last = line.rsplit_once("&&").or(line.rsplit_once("; exec ")).map_or(line, |it| it.1);
    let is_program = |word: &&str| {
        word.starts_with(|c: char| c.is_alphabetic() || "./".contains(c))
            && word.chars().all(|c| c.is_alphanumeric() || "_./+-".contains(c))
            && !WRAPPERS.contains(word)
            && !["for", "while", "until", "if", "done", "fi"].contains(word)
    };
    let is_lead = |word: &&str| {
        WRAPPERS.contains(word)
            || word.contains('=')
            || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
    };
    let word = last.split_whitespace().find(|word| !is_lead(word)).filter(is_program);
    word.and_then(|word| word.rsplit('/').next()).unwrap_or("bash").to_owned()
}

#[test]
fn a_command_is_named_after_its_program() {
    for (command, name) in [
        ("ibstat", "ibstat"),
        ("printf 'a\nb' >options\n  exec stdbuf -oL opensm -F options", "opensm"),
        ("cd /tmp && A=1 timeout 5 ./bin/my-test | tail", "my-test"),
        ("ib_write_bw \\\n  node2", "ib_write_bw"),
        ("while true; do ibstat; done", "bash"),
        ("", "bash"),
    ] {
        assert_eq!(program_in(command), name);
    }
}
