//! One node's management agents, for the subnet, performance and congestion control, with the
//! port state that they guard.

mod congestion;
mod counters;
mod event;
mod link_state;
mod m_key;
mod memberships;
mod mirror;
mod pma;
mod port;
mod port_info;
mod sma;
mod spec;
mod tables;
mod throttle;
mod traps;

use std::collections::{BTreeMap, VecDeque};

pub use congestion::Marking;
pub use counters::PacketClass;
pub use event::{AgentEvent, PortChanges};
pub use port::Port;
pub use spec::NodeSpec;
pub use throttle::{Becn, Throttle};

use crate::mad::{Class, Mad, Method, NodeDescription, NodeInfo, NodeType, PortInfo, Status};
use crate::{Guid, Lid, Mtu, Time};

/// How a MAD reached the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The port that it came in through.
    pub port: u8,
    /// Its sender, for a Bad M_Key trap.
    pub slid: Lid,
    /// False for a request from the node's own driver, which needs no M_Key.
    pub check_m_key: bool,
}

impl Arrival {
    /// An arrival through `port`.
    pub const fn new(port: u8, slid: Lid, check_m_key: bool) -> Self {
        Self { port, slid, check_m_key }
    }
}

/// A node as management sees it.
///
/// Ports count from 1; a switch also has port 0. Methods that take a port number panic if the node
/// has no such port, except [`handle`](Self::handle), which refuses the MAD.
#[derive(Clone, Debug)]
pub struct Agent {
    info: NodeInfo,
    description: NodeDescription,
    /// The number of `ports[0]`.
    first_port: u8,
    ports: Box<[Port]>,
    led_on: bool,
    has_optional_counters: bool,
    unset_lid: Lid,
    events: VecDeque<AgentEvent>,
    traps: traps::Traps,
    /// When each port's M_Key lease ends, after which anyone may read the key. A wrong M_Key
    /// starts a lease, and the right one stops it.
    leases: BTreeMap<u8, Time>,
}

impl Agent {
    /// A node just powered on: no LIDs, no links, and every port [closed](Self::set_enabled).
    pub fn new(spec: NodeSpec) -> Self {
        let first_port = u8::from(spec.node_type != NodeType::SWITCH);
        let info = NodeInfo::default()
            .with_base_version(1)
            .with_class_version(1)
            .with_node_type(spec.node_type)
            .with_ports(spec.ports)
            .with_system_guid(spec.system_guid)
            .with_node_guid(spec.node_guid)
            .with_partition_cap(spec.pkeys)
            .with_device_id(spec.device_id)
            .with_revision(spec.revision)
            .with_vendor_id(spec.vendor_id);
        let ports = (first_port..=spec.ports).map(|number| Port::new(&spec, number)).collect();
        Self {
            info,
            description: spec.description,
            first_port,
            ports,
            led_on: false,
            has_optional_counters: spec.has_optional_counters,
            unset_lid: spec.unset_lid,
            events: VecDeque::new(),
            traps: traps::Traps::default(),
            leases: BTreeMap::new(),
        }
    }

    /// Answers a MAD, keeping its route fields and leaving the direction bit clear.
    ///
    /// There is no answer to a wrong key, a trap, a TrapRepress or a response.
    pub fn handle(&mut self, request: &Mad, arrival: Arrival, now: Time) -> Option<Mad> {
        let mut answer = *request;
        let mut other = |_: &Mad, _: &mut Mad| Err(Status::UNSUPPORTED_ATTRIBUTE);
        self.handle_with(request, &mut answer, arrival, now, &mut other).then_some(answer)
    }

    /// Like [`handle`](Self::handle), but gives `other` each Get or Set of an SMP attribute that
    /// the agent does not know, once it has passed the M_Key check, with the answer to fill in.
    ///
    /// `answer` starts as a copy of the request. Returns whether it has become an answer.
    pub fn handle_with(
        &mut self,
        request: &Mad,
        answer: &mut Mad,
        arrival: Arrival,
        now: Time,
        other: &mut dyn FnMut(&Mad, &mut Mad) -> Result<(), Status>,
    ) -> bool {
        let (class, method) = (request.class(), request.method());
        let is_repress = class.is_subnet() && method == Method::TRAP_REPRESS;
        if !is_repress && (method.is_response() || matches!(method, Method::TRAP | Method::SEND)) {
            return false;
        }
        if !self.has_port(arrival.port) {
            answer.make_answer(Status::INVALID_VALUE);
            return !is_repress;
        }
        if class.is_subnet() && !self.admits_m_key(request, arrival, now) {
            return false;
        }
        if class == Class::CONGESTION && !self.admits_cc_key(request, arrival, now) {
            return false;
        }
        if is_repress {
            self.repress(request.tid(), now);
            return false;
        }
        answer.make_answer(Status::OK);
        let outcome = if !class.is_subnet() && !class.is_for_agent() {
            Err(Status::UNSUPPORTED_ATTRIBUTE)
        } else if request.base_version() != 1 || request.class_version() != class.version() {
            Err(Status::BAD_VERSION)
        } else if !matches!(method, Method::GET | Method::SET) {
            Err(Status::UNSUPPORTED_METHOD)
        } else if class == Class::PERFORMANCE {
            self.serve_performance(request, arrival, answer)
        } else if class == Class::CONGESTION {
            self.serve_congestion(request, arrival, answer, now)
        } else {
            answer.set_smp_data([0; 64]);
            self.serve_subnet(request, arrival, answer, other)
        };
        answer.set_status(outcome.err().unwrap_or(Status::OK));
        true
    }

    /// Whether [`Self::poll_event`] has an event.
    #[inline]
    pub fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    /// The next thing that the node's owner must act on.
    #[inline]
    pub fn poll_event(&mut self) -> Option<AgentEvent> {
        let event = self.events.pop_front();
        if event.is_some() && self.events.is_empty() {
            // Most of a large subnet's nodes never have another.
            self.events = VecDeque::new();
        }
        event
    }

    /// The node GUID.
    pub fn node_guid(&self) -> Guid {
        self.info.node_guid()
    }

    /// Gives the node another GUID, and each port that has a LID the one that stands for it.
    pub fn replace_guids(&mut self, node: Guid, ports: &[Guid]) {
        self.info.set_node_guid(node);
        self.ports.iter_mut().zip(ports).for_each(|(port, &guid)| port.guid = guid);
    }

    #[inline]
    fn is_switch(&self) -> bool {
        self.first_port == 0
    }

    /// How many ports take a cable.
    #[inline]
    pub fn port_count(&self) -> u8 {
        self.info.ports()
    }

    /// Whether the node has a port of this number.
    #[inline]
    pub fn has_port(&self, number: u8) -> bool {
        (self.first_port..=self.port_count()).contains(&number)
    }

    /// A port.
    #[inline]
    pub fn port(&self, number: u8) -> &Port {
        &self.ports[usize::from(number.wrapping_sub(self.first_port))]
    }

    /// A port, to count on.
    #[inline]
    pub fn port_mut(&mut self, number: u8) -> &mut Port {
        &mut self.ports[usize::from(number.wrapping_sub(self.first_port))]
    }

    /// The port that holds the addresses and keys for `number`: itself, or a switch's port 0.
    #[inline]
    pub fn end_port(&self, number: u8) -> u8 {
        if self.is_switch() { 0 } else { number }
    }

    /// A port's LID, as PortInfo gives it.
    pub fn shown_lid(&self, number: u8) -> Lid {
        Some(self.port(number).lid()).filter(|lid| lid.0 != 0).unwrap_or(self.unset_lid)
    }

    /// The node's name.
    pub fn description(&self) -> &NodeDescription {
        &self.description
    }

    /// Renames the node, and tells the SM with trap 144.
    pub fn set_description(&mut self, description: NodeDescription, now: Time) {
        if std::mem::replace(&mut self.description, description) != description {
            for port in self.first_port..=self.end_port(self.port_count()) {
                self.report_local_change(port, true, now);
            }
        }
    }

    /// Replaces a port's capability mask, and tells the SM with trap 144. The bits that announce
    /// its speeds and widths stay.
    pub fn set_capabilities(&mut self, port: u8, capabilities: u32, now: Time) {
        let info = &mut self.port_mut(port).info;
        let before = info.capabilities();
        info.set_capabilities(capabilities | before & port::LINK_CAPABILITIES);
        if info.capabilities() != before {
            self.report_local_change(port, false, now);
        }
    }

    /// Sets the largest MTU that a port offers.
    pub fn set_mtu_cap(&mut self, port: u8, mtu: Mtu) {
        let info = &mut self.port_mut(port).info;
        info.set_mtu_cap(mtu.code());
        info.set_neighbor_mtu(info.neighbor_mtu().min(mtu.code()));
        self.emit(AgentEvent::OfferChanged { port });
    }

    /// Sets how many data lanes a port offers: 1, 2, 4, 8 or 15.
    pub fn set_vl_cap(&mut self, port: u8, vls: u8) {
        let info = &mut self.port_mut(port).info;
        info.set_vl_cap(PortInfo::vl_code(vls));
        info.set_operational_vls(info.operational_vls().min(info.vl_cap()));
        self.emit(AgentEvent::OfferChanged { port });
    }

    /// Clears a port's count of Q_Key violations.
    pub fn reset_qkey_violations(&mut self, port: u8) {
        self.port_mut(port).info.set_q_key_violations(0);
    }

    /// Gives a port the LID that it kept from before, as if an earlier SM had set it.
    pub fn restore_lid(&mut self, port: u8, lid: Lid, lmc: u8) {
        let info = &mut self.port_mut(port).info;
        info.set_lid(lid);
        info.set_lmc(lmc);
    }

    fn emit(&mut self, event: AgentEvent) {
        self.events.push_back(event);
    }
}
