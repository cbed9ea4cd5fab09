//! The faults of a lab that stand for a trial's deviations.

use device_model::Family;
use device_model::connectx::{Event, Status, Syndrome, subtype};
use ib_protocol::mad::Class;
use serde_json::{Value, json};

use crate::machine::{Landmark, Made};
use crate::trial::{Change, Opcode, Site, Workload, script_value, span};

/// A call of `fault`, aimed at the guest.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    name: &'static str,
    fields: Value,
}

/// A fault that waits for the `nth` occasion of its sort.
#[derive(Clone, Debug)]
pub(super) struct Trigger {
    pub fault: Fault,
    /// The same for triggers that count the same occasions.
    pub counts: String,
    pub nth: u32,
}

/// A script's integers are signed, so a greater one goes as text.
fn unsigned(value: u64) -> Value {
    i64::try_from(value).map_or_else(|_| format!("{value:#x}").into(), Value::from)
}

impl Fault {
    pub fn call(&self) -> String {
        let fields = self.fields.as_object().into_iter().flatten();
        let fields = fields.map(|(name, value)| format!(", {name}: {}", script_value(value)));
        format!("fault(\"{}\", #{{ node: a{} }})", self.name, fields.collect::<String>())
    }

    /// For a change that happens beside its site.
    pub fn incident(change: Change) -> Option<Self> {
        let (name, fields) = match change {
            Change::Catastrophe => ("catastrophic-error", json!({})),
            Change::AllOnesMs(ms) => {
                ("all-ones", json!({ "duration": format!("{ms}ms"), "optional": true }))
            }
            Change::LinkDown { port, ms } => {
                ("link-down", json!({ "port": port, "duration": format!("{ms}ms") }))
            }
            Change::Interrupt(vector) => ("spurious-interrupt", json!({ "vector": vector })),
            Change::Raise { event, subtype } if Event(event) == Event::PORT_CHANGE => {
                let event = match subtype {
                    subtype::PORT_DOWN => "PORT_DOWN",
                    subtype::PORT_ACTIVE => "PORT_ACTIVE",
                    _ => return None,
                };
                ("async-event", json!({ "event": event, "port": 1 }))
            }
            _ => return None,
        };
        Some(Self { name, fields })
    }
}

impl Trigger {
    /// Stops the firmware at a command, until it is cleared.
    pub fn hold(opcode: Opcode, nth: u32) -> Self {
        Self::new("command-hangs", json!({ "opcode": opcode.to_string() }), json!({}), nth)
    }

    /// For a change to the thing at its site.
    pub fn of(made: &Made, workload: Workload, family: Family) -> Option<Self> {
        let (at, change, nth) = (made.deviation.at, made.deviation.change, made.deviation.nth);
        let delay = |micros| json!({ "delay": format!("{micros}us") });
        if let (true, Landmark::Command(opcode, nth)) = (at.is_command(), made.after) {
            let (name, settings) = match change {
                Change::Fail(code) => {
                    ("command-fails", json!({ "status": Status(code).to_string() }))
                }
                Change::Lose => ("command-hangs", json!({})),
                Change::DelayUs(micros) => ("command-late", delay(micros)),
                Change::Output(value) => (
                    "command-altered",
                    json!({ "field": "immediate", "value": unsigned(value.cast_unsigned()) }),
                ),
                Change::Set { bit, width, value } => {
                    let field = output_field(family, opcode, bit, width)?;
                    let value = value.cast_unsigned() & (u64::MAX >> (64 - width));
                    ("command-altered", json!({ "field": field, "value": unsigned(value) }))
                }
                _ => return None,
            };
            return Some(Self::new(name, json!({ "opcode": opcode.to_string() }), settings, nth));
        }
        let (name, aim, settings) = match (at, change) {
            (Site::Mad(class, attribute), _) => {
                let packet = match class {
                    Class::ADMINISTRATION => "sa",
                    _ if class.is_subnet() => "smp",
                    _ => "mad",
                };
                let attribute = format!("{:#x}", attribute.0);
                let aim = json!({ "direction": "in", "packet": packet, "attribute": attribute });
                match change {
                    Change::Lose => ("packet-drop", aim, json!({})),
                    Change::Repeat => ("packet-duplicate", aim, json!({})),
                    Change::DelayUs(micros) => ("packet-delay", aim, delay(micros)),
                    _ => return None,
                }
            }
            (Site::Interrupt, Change::Lose) => {
                ("interrupts-lost", json!({ "kind": "msix" }), json!({}))
            }
            (Site::Event(Event::COMMAND | Event::COMPLETION), _) => return None,
            (Site::Event(event), Change::Lose) => {
                ("async-event-lost", json!({ "event": event.0.to_string() }), json!({}))
            }
            // A guest's verbs run in user space, where the kernel sees no CQE. And the fault does
            // not count the CQEs of MADs, which other workloads have.
            (Site::Completion { is_send }, Change::Fail(code)) if workload == Workload::Ipoib => {
                let aim = json!({ "queue": if is_send { "send" } else { "receive" } });
                ("completion-error", aim, json!({ "status": Syndrome(code).to_string() }))
            }
            _ => return None,
        };
        Some(Self::new(name, aim, settings, nth))
    }

    fn new(name: &'static str, aim: Value, settings: Value, nth: u32) -> Self {
        let counts = aim.to_string();
        let parts = [aim, json!({ "nth": nth }), settings];
        let fields = parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect();
        Self { fault: Fault { name, fields: Value::Object(fields) }, counts, nth }
    }
}

/// As `command-altered` takes it: by name, or as whole bytes.
fn output_field(family: Family, opcode: Opcode, bit: u16, width: u8) -> Option<String> {
    let fields = family.output_fields(opcode.number(family)?);
    match fields.iter().find(|(_, it)| *it == span(bit, width)) {
        Some((name, _)) => Some((*name).to_owned()),
        None if bit.is_multiple_of(8) && width.is_multiple_of(8) => {
            Some(format!("{:#x}:{}", bit / 8, width / 8))
        }
        None => None,
    }
}
