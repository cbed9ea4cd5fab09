//! Every command.

use std::time::Duration;

use serde_json::Value;

use crate::Pattern;
use crate::args::catalogue::{Fields, catalogue, json_and_text_forms, object};
use crate::args::error::refuse;
use crate::args::{ControlError, Entry};
use crate::fault::Injection;

catalogue! {
    /// Something to ask of a lab. Make one with [`Command::from_json`] or by parsing a line.
    ///
    /// A `node` is a card's name, or a node's name, GUID or description in the topology.
    pub enum Command {
        /// Removes faults, undoing what lasts of them. With no field, it removes all.
        Clear = "clear" {
            /// Only the fault with this id.
            id: Option<u64>,
            /// Only those aimed at this node.
            node: Option<String>,
            /// Only those aimed at this port.
            port: Option<u8>,
        }
        /// Lists the faults that have been injected, and how often each has fired.
        Faults = "faults" {}
        /// Shows the clock, the subnet managers and how much of the fabric is up.
        Status = "status" {}
        /// Lists the cards, switches and other nodes.
        Nodes = "nodes" {
            /// Only this node.
            node: Option<String>,
        }
        /// Lists ports with their state, LID, link and the other end of their cable.
        Ports = "ports" {
            /// Only this node's, with those that have no cable.
            node: Option<String>,
            /// Only this port.
            port: Option<u8>,
        }
        /// Lists the counters of ports: those that are not zero, or the one named.
        Counters = "counters" {
            /// Only this node's.
            node: Option<String>,
            /// Only this port's.
            port: Option<u8>,
            /// Only this counter, by the name that perfquery prints, or ethtool on mlx5.
            counter: Option<String>,
        }
        /// Lists QPs with their state, peer, PSNs and queue positions.
        Qps = "qps" {
            /// Only this card's.
            node: Option<String>,
            /// Only this QP.
            qp: Option<u32>,
        }
        /// Decodes the WQEs that are posted to a QP and not yet complete.
        Wqes = "wqes" {
            /// The card.
            node: String,
            /// The QP's number.
            qp: u32,
            /// At most this many of each queue; 64 by default.
            count: Option<u16>,
        }
        /// Lists CQs with their size, positions and arming.
        Cqs = "cqs" {
            /// Only this card's.
            node: Option<String>,
        }
        /// Decodes the latest CQEs in a CQ's ring, oldest first.
        Cqes = "cqes" {
            /// The card.
            node: String,
            /// The CQ's number.
            cq: u32,
            /// At most this many; 64 by default.
            count: Option<u16>,
        }
        /// Lists memory regions and windows.
        Regions = "regions" {
            /// Only this card's.
            node: Option<String>,
        }
        /// Lists the GID tables of the cards' Ethernet ports.
        Gids = "gids" {
            /// Only this card's.
            node: Option<String>,
        }
        /// Lists a switch's forwarding tables, unicast and multicast, and the MACs that it knows.
        Routes = "routes" {
            /// The switch.
            node: String,
            /// Only this LID.
            lid: Option<u16>,
        }
        /// Follows the forwarding tables from one port to another, hop by hop.
        Trace = "trace" {
            /// A node or a LID.
            from: String,
            /// A node or a LID.
            to: String,
        }
        /// Lists multicast groups: their members at the SA, and the QPs attached.
        Groups = "groups" {}
        /// Judges the forwarding tables: reachability, loops, load, and what a failure would do.
        Check = "check" {
            /// Only these hosts, in Slurm's host-list syntax.
            hosts: Option<String>,
            /// As if these were gone: each a NODE, or the cable at NODE:PORT.
            without: Option<Vec<String>>,
            /// Also tries the failure of each switch and each cable.
            each_failure: Option<bool>,
            /// At most this many entries in each list; 64 by default.
            count: Option<u32>,
            /// Adds a picture of the load, in SVG.
            draw: Option<bool>,
            /// Goes on with the check that has answered with this number.
            job: Option<u64>,
        }
        /// Lists the diagnoses so far, with repeats counted.
        Diagnoses = "diagnoses" {
            /// Only this card's.
            node: Option<String>,
            /// Only those with this code.
            code: Option<String>,
        }
        /// Lists the latest recorded events, oldest first.
        Events = "events" {
            /// Only those at this node.
            node: Option<String>,
            /// Only these kinds.
            kinds: Option<Vec<String>>,
            /// The first ones after this sequence number, in place of the latest.
            since: Option<u64>,
            /// At most this many; 64 by default.
            count: Option<u16>,
        }
        /// Chooses which kinds of event are recorded, and shows the choice.
        Record = "record" {
            /// The kinds, or `all` or `none`.
            kinds: Option<Vec<String>>,
        }
        /// Starts a pattern of flows on timed links, and answers with its id.
        StartTraffic = "start-traffic" {
            /// flow, incast, permutation, pairs, bisection, shift, all-to-all or all-reduce.
            pattern: Pattern,
            /// The senders of `flow` or `incast`, in Slurm's host-list syntax.
            from: Option<Vec<String>>,
            /// Their receivers.
            to: Option<Vec<String>>,
            /// The hosts of any other pattern; by default all that have an active port.
            hosts: Option<Vec<String>>,
            /// What each flow carries, or what an all-reduce sums. By default flows do not end, but
            /// all-to-all and all-reduce take 1 MiB.
            bytes: Option<u64>,
            /// How far ahead each host of `shift` writes; 1 by default.
            distance: Option<u32>,
            /// The service level; 0 by default.
            sl: Option<u8>,
            /// The partition; by default the sender's first in which it reaches the receiver.
            pkey: Option<u16>,
            /// The payload of a packet; by default the most that both ports take.
            mtu: Option<u32>,
            /// The bytes of a message; 1 MiB by default.
            message: Option<u32>,
            /// A limit on each flow's rate on the wire.
            mbps: Option<u32>,
            /// The wait before it starts.
            after: Option<Duration>,
        }
        /// Has flows send no more. Each ends when its packets have arrived.
        StopTraffic = "stop-traffic" {
            /// Only those of the traffic with this id.
            id: Option<u32>,
        }
        /// Lists the traffic that has been started, with its time and rate so far.
        Traffic = "traffic" {}
        /// Lists flows, each with its time and rate so far.
        Flows = "flows" {
            /// Only those of the traffic with this id.
            id: Option<u32>,
            /// At most this many; 64 by default.
            count: Option<u16>,
        }
        /// Gives one cable of timed links another length.
        SetCable = "set-cable" {
            /// The node at either end.
            node: String,
            /// Its port.
            port: u8,
            /// The length.
            metres: u32,
        }
        /// Sets the MTU of a switch's Ethernet port, or the VLANs of one that has a host.
        SetPort = "set-port" {
            /// The switch, or the host at the other end of the port's cable.
            node: String,
            /// Its port; for a host, by default the first that has a cable.
            port: Option<u8>,
            /// The longest payload of a frame.
            mtu: Option<u16>,
            /// The VLAN that the host's untagged frames are in; 0 for none.
            native_vlan: Option<u16>,
            /// The only VLANs that pass with their tag; 0 for none, and 4095 for all.
            vlans: Option<Vec<u16>>,
        }
        /// Has the built-in SM sweep the subnet now.
        Sweep = "sweep" {}
        /// Gives the built-in SM other partitions, in the syntax of OpenSM's partitions.conf.
        LoadPartitions = "load-partitions" {
            /// The file, which `hcasim ctl` and scripts read and send as `text`.
            file: Option<String>,
            /// What the file holds.
            text: Option<String>,
        }
        /// Restarts a node that has no card under another GUID, as if it had been replaced.
        SetGuid = "set-guid" {
            /// The node.
            node: String,
            /// The new GUID.
            guid: u64,
            /// Changes this port's GUID in place of the node's.
            port: Option<u8>,
        }
        /// Lists the guests that hcasim has booted, and the state of each.
        Guests = "guests" {}
        /// Lists the latest lines of a guest's console, oldest first.
        Console = "console" {
            /// The guest.
            node: String,
            /// The first ones after the line with this number, in place of the latest.
            since: Option<u64>,
            /// At most this many; 64 by default.
            count: Option<u16>,
        }
        /// Lists what would fail the run if it ended now, such as the guests' kernel reports.
        Problems = "problems" {}
        /// Cuts a guest's power, as the fault `guest-off` does.
        PowerOff = "power-off" {
            /// The guest.
            node: String,
        }
        /// Boots a guest that has no power, or whose kernel has stopped.
        PowerOn = "power-on" {
            /// The guest.
            node: String,
        }
        /// Stops a guest's processors, as the fault `guest-frozen` does.
        Freeze = "freeze" {
            /// The guest.
            node: String,
        }
        /// Lets a frozen guest run on.
        Thaw = "thaw" {
            /// The guest.
            node: String,
        }
        /// Lists the commands and faults, or the fields of one.
        Help = "help" {
            /// A command or a fault.
            topic: Option<String>,
        }
    } else {
        /// Injects a fault, and answers with its id.
        Inject(Injection) = "inject"
    }
}

impl Command {
    /// The longest text that a command carries, in bytes.
    pub const MAX_TEXT: usize = 4 << 20;

    /// Puts what a command's `file` holds in place of its name, as a lab reads no files.
    pub fn read_file<E>(&mut self, read: impl FnOnce(&str) -> Result<Vec<u8>, E>) -> Result<(), E> {
        if let Self::LoadPartitions { file, text: text @ None } = self
            && let Some(name) = file.take()
        {
            *text = Some(ib_protocol::text::decode(&read(&name)?));
        }
        Ok(())
    }

    /// Every command, with its fields. Those of `inject` are in [`Injection::catalogue`].
    pub fn catalogue() -> Vec<Entry> {
        Self::entries()
    }

    /// Reads `{"command": "qps", "node": "node1"}`. A misspelt name gets a suggestion.
    pub fn from_json(value: Value) -> Result<Self, ControlError> {
        let mut fields = object(value)?;
        let entry = Entry::named_by("command", &mut fields, &Self::entries())?;
        match entry.name {
            "inject" => Injection::from_json(fields.into()).map(Self::Inject),
            _ => Self::of(&entry, fields),
        }
    }

    /// Reads `["qps", "node=node1"]`. A word with no `=` fills the first field not yet given.
    pub fn from_words<S: AsRef<str>>(words: &[S]) -> Result<Self, ControlError> {
        let [name, words @ ..] = words else { refuse!("the command is missing") };
        let entry = Entry::find("command", name.as_ref(), &Self::entries())?;
        match entry.name {
            "inject" => Injection::from_words(words).map(Self::Inject),
            _ => Self::of(&entry, entry.read_words(words)?),
        }
    }

    /// Whether a replay that has stopped can answer it.
    pub(crate) fn only_looks(&self) -> bool {
        use Command::*;
        match self {
            Faults {} | Status {} | Groups {} | Help { .. } | Diagnoses { .. } => true,
            Nodes { .. } | Ports { .. } | Counters { .. } | Routes { .. } | Trace { .. } => true,
            Qps { .. } | Wqes { .. } | Cqs { .. } | Cqes { .. } | Regions { .. } => true,
            Events { .. } | Check { .. } | Guests {} | Console { .. } | Problems {} => true,
            Traffic {} | Flows { .. } | Gids { .. } => true,
            Record { kinds } => kinds.is_none(),
            Inject(_) | Clear { .. } | Sweep {} | SetGuid { .. } | LoadPartitions { .. } => false,
            StartTraffic { .. } | StopTraffic { .. } | SetCable { .. } | SetPort { .. } => false,
            PowerOff { .. } | PowerOn { .. } | Freeze { .. } | Thaw { .. } => false,
        }
    }

    fn of(entry: &Entry, fields: Fields) -> Result<Self, ControlError> {
        let command = Self::from_fields(entry.name, &entry.check(fields)?);
        command.map_err(|error| error.within(entry.name))
    }

    fn to_fields(&self) -> Fields {
        let mut fields = Fields::from_iter([("command".to_owned(), self.name().into())]);
        self.put_fields(&mut fields);
        fields
    }
}

json_and_text_forms!(Command);
