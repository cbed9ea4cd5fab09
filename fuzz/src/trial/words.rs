//! Trials in words, for a reader who does not know hcasim.

use device_model::Family;
use device_model::connectx::{Event, Status, Syndrome};
use ib_protocol::mad::{Attribute, Class, Method};

use super::{Change, Deviation, Site, Workload, named_fields, span};

impl Workload {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Probe => "The driver is bound to the card, and then unbound",
            Self::Ports => {
                "Port 1 loses its link for 100 ms. The ports are queried, and IPoIB goes down and up"
            }
            Self::VerbsRc => "Kernel verbs run sends, RDMA and atomics between two RC QPs",
            Self::VerbsSrq => "Kernel verbs run sends between two RC QPs that have an SRQ",
            Self::VerbsUc => "Kernel verbs run sends between two UC QPs, and resize their CQ",
            Self::VerbsUd => "Kernel verbs run sends between two UD QPs, and attach a group",
            Self::Ipoib => "IPoIB sends unicast and broadcast datagrams",
            Self::Recovery => {
                "The firmware reports a fatal error, and the driver starts to recover"
            }
        }
    }
}

impl Deviation {
    pub fn in_words(&self, family: Family) -> String {
        let change = match self.change {
            Change::Fail(code) if self.at.is_command() => {
                format!("it fails with the status {}", Status(code))
            }
            Change::Fail(code) => format!("it has the error {}", Syndrome(code)),
            Change::Set { bit, width, value } => {
                format!("{} is {value:#x}", self.field_name(family, bit, width))
            }
            Change::Output(value) => format!("its immediate output is {value:#x}"),
            Change::Lose if self.at.is_command() => "it never completes".into(),
            Change::Lose => "it is lost".into(),
            Change::Repeat => "it comes twice".into(),
            Change::DelayUs(micros) => format!("it is {micros} us late"),
            Change::Reset => "the card gets a PCI reset that the driver did not ask for".into(),
            Change::Catastrophe => "the firmware reports a fatal error".into(),
            Change::AllOnesMs(ms) => format!("registers read as all ones for {ms} ms"),
            Change::LinkDown { port, ms } => format!("port {port} loses its link for {ms} ms"),
            Change::Interrupt(vector) => format!("MSI-X vector {vector} fires for nothing"),
            Change::Unbind => "another task unbinds the driver".into(),
            Change::Raise { event, subtype } => {
                format!("the card reports the event {} with subtype {subtype}", Event(event))
            }
            Change::Receive { class, method, attribute } => {
                format!("port 1 receives {}", mad(class, method, attribute))
            }
        };
        match self.at {
            Site::Step => format!("Before step {} of that, {change}", self.nth),
            Site::Reset => {
                format!("At the driver's reset number {} of the card, {change}", self.nth)
            }
            at => format!("At {at} number {}, {change}", self.nth),
        }
    }

    /// What the driver mishandles, if this is narrow enough to say. A reset, for one, is not.
    pub fn cause(&self, family: Family) -> Option<String> {
        let at = self.at;
        Some(match self.change {
            Change::Set { bit, width, .. } => {
                format!("a bad value of {} in {at}", self.field_name(family, bit, width))
            }
            Change::Output(_) => format!("a bad immediate output of {at}"),
            Change::Fail(_) if at.is_command() => format!("a failure of {at} number {}", self.nth),
            Change::Fail(_) => format!("an error in {at}"),
            Change::Lose if !at.is_command() => format!("a lost {at}"),
            Change::Repeat => format!("a repeated {at}"),
            Change::Raise { event, .. } => format!("an unexpected event {}", Event(event)),
            Change::Receive { class, method, attribute } => mad(class, method, attribute),
            _ => return None,
        })
    }

    pub(super) fn field_name(&self, family: Family, bit: u16, width: u8) -> String {
        let fields = named_fields(family, self.at).into_iter();
        let names: Vec<_> = fields.filter(|it| it.1 == span(bit, width)).map(|it| it.0).collect();
        if names.is_empty() { format!("byte {:#x}", bit / 8) } else { names.join(" or ") }
    }
}

fn mad(class: u8, method: u8, attribute: u16) -> String {
    let site = Site::Mad(Class(class), Attribute(attribute));
    format!("a {site} with the method {}", Method(method))
}
