//! An open umad device: its agents, and the way between its headers and the wire.

use std::collections::BTreeMap;

use ib_protocol::agent::Port;
use ib_protocol::layout::Layout;
use ib_protocol::mad::{Address, Class, Mad};
use ib_protocol::packet::Grh;
use ib_protocol::{Lid, Time};
use lab::PortId;
use rustix::io::Errno;

use super::abi::{Header, Native, OLD_HEADER_LEN, Registration, ioctl};
use super::agent::{Agent, Context, Refusal, is_answer};

/// As in Linux.
const MAX_AGENTS: u32 = 32;
/// A transaction ID holds the connection's number, then 8 bits for the agent, then the program's 32.
const CONNECTION_SHIFT: u32 = 40;

/// The number of the connection whose request this answers.
pub fn requester(answer: &Mad) -> Option<u16> {
    (answer.tid() >> CONNECTION_SHIFT).try_into().ok()
}

pub struct Device {
    pub port: PortId,
    number: u16,
    agents: BTreeMap<u32, Agent>,
    /// It goes round, so that a late answer does not find a new agent.
    last_serial: u8,
    header_len: usize,
    /// From the first agent on, the header cannot change.
    was_used: bool,
}

impl Device {
    pub fn new(number: u16, port: PortId) -> Self {
        let (agents, header_len) = (BTreeMap::new(), OLD_HEADER_LEN);
        Self { port, number, agents, last_serial: 0, header_len, was_used: false }
    }

    pub fn registrations(&self) -> impl Iterator<Item = &Registration> {
        self.agents.values().map(|agent| &agent.registration)
    }

    /// Returns the new agent's ID. `request` is the ioctl's number.
    pub fn register(&mut self, request: u8, registration: Registration) -> Result<u32, Errno> {
        let id = (0..MAX_AGENTS).find(|id| !self.agents.contains_key(id)).ok_or(Errno::NOMEM)?;
        let tid_half = loop {
            self.last_serial = self.last_serial.wrapping_add(1);
            let half = u32::from(self.number) << 8 | u32::from(self.last_serial);
            if self.agents.values().all(|agent| agent.tid_half != half) {
                break half;
            }
        };
        if request == ioctl::REGISTER_2 {
            let _ = self.enable_pkey();
        }
        self.was_used = true;
        self.agents.insert(id, Agent::new(registration, tid_half));
        Ok(id)
    }

    pub fn unregister(&mut self, argument: &[u8]) -> Result<(), Errno> {
        let id = u32::from_ne_bytes(*argument.first_chunk().ok_or(Errno::FAULT)?);
        self.agents.remove(&id).map(drop).ok_or(Errno::INVAL)
    }

    pub fn enable_pkey(&mut self) -> Result<(), Errno> {
        if self.was_used {
            return Err(Errno::INVAL);
        }
        self.header_len = Header::SIZE;
        Ok(())
    }

    /// Takes a `write`. One that a kernel would fail is handed back, and this says why.
    pub fn write(&mut self, written: &[u8], port: &Port, cx: &mut Context) -> Result<(), String> {
        let (head, bytes) = written.split_at(self.header_len.min(written.len()));
        let (header, mad) = (Header(padded(head)), Mad(padded(bytes)));
        let Native(id) = header.agent();
        let invalid = |cause| Err(Refusal(Errno::INVAL, cause));
        let outcome = match (self.agents.get_mut(&id), address(&header, &mad, port)) {
            (Some(agent), Some(to)) => agent.send(header, (mad, bytes), to, cx),
            (None, _) => invalid(format!("agent {} is not registered", id.cast_signed())),
            (_, None) => invalid(format!("the port has no GID at index {}", header.gid_index())),
        };
        outcome.map_err(|Refusal(errno, cause)| {
            cx.hand_back(header, &mad, errno);
            format!("a MAD of class {:#04x} was not sent: {cause}", mad.class().0)
        })
    }

    /// The ID of the agent that a MAD is for, if it is one of these.
    pub fn agent_for(&self, mad: &Mad) -> Option<u32> {
        let is_its = |agent: &Agent| match is_answer(mad) {
            true => u64::from(agent.tid_half) == mad.tid() >> 32,
            false => agent.registration.takes(mad),
        };
        self.agents.iter().find(|(_, agent)| is_its(agent)).map(|(&id, _)| id)
    }

    pub fn receive(&mut self, mad: &Mad, mut from: Address, port: &Port, cx: &mut Context) {
        let Some(id) = self.agent_for(mad) else { return };
        let index = port.find_pkey(from.pkey).filter(|_| !mad.class().is_subnet()).unwrap_or(0);
        // Acknowledgements go out under the port's own membership.
        from.pkey = port.pkey(index.into());
        let header = header_of(&from, port).with_pkey_index(index.to_ne_bytes());
        if let Some(agent) = self.agents.get_mut(&id) {
            agent.receive(mad, header.with_agent(Native(id)), from, cx);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.agents.values().filter_map(Agent::next_deadline).min()
    }

    pub fn handle_timeout(&mut self, due: Time, cx: &mut Context) {
        self.agents.values_mut().for_each(|agent| agent.handle_timeout(due, cx));
    }

    /// The bytes of one `read`.
    pub fn readable(&self, header: Header, mad: &[u8]) -> Vec<u8> {
        let length = Native((self.header_len + mad.len()).try_into().unwrap_or(u32::MAX));
        [&header.with_length(length).0[..self.header_len], mad].concat()
    }
}

fn padded<const LEN: usize>(bytes: &[u8]) -> [u8; LEN] {
    let (mut whole, len) = ([0; LEN], bytes.len().min(LEN));
    whole[..len].copy_from_slice(&bytes[..len]);
    whole
}

fn path_mask(port: &Port) -> u16 {
    (1 << port.lmc()) - 1
}

/// Where a MAD goes. As in Linux, the header's Q_Key is not used.
fn address(header: &Header, mad: &Mad, port: &Port) -> Option<Address> {
    let slid = Lid(port.lid().0 | u16::from(header.path_bits()) & path_mask(port));
    let mut to = match mad.class() {
        Class::SUBNET_DIRECTED if !header.lid().is_unicast() => Address::DIRECTED,
        class if class.is_subnet() => Address::smp(slid, header.lid()),
        _ => Address::gmp(slid, header.lid()),
    };
    to.sl = header.sl();
    if !mad.class().is_subnet() {
        to.dest_qp = header.qp();
        to.pkey = port.pkey(u16::from_ne_bytes(header.pkey_index()).into());
        if header.grh_present() != 0 {
            let grh = Grh::default().with_sgid(port.gid(header.gid_index().into())?);
            let grh = grh.with_dgid(header.gid()).with_hop_limit(header.hop_limit());
            let grh = grh.with_traffic_class(header.traffic_class());
            to.grh = Some(grh.with_flow_label(header.flow_label()));
        }
    }
    Some(to)
}

fn header_of(from: &Address, port: &Port) -> Header {
    let path = if from.dlid.is_unicast() { from.dlid.0 & path_mask(port) } else { 0 };
    let header = Header::default().with_qp(from.source_qp).with_lid(from.slid).with_sl(from.sl);
    let header = header.with_path_bits(path.try_into().unwrap_or(0));
    let Some(grh) = from.grh else { return header };
    let is_its = |&index: &u8| port.gid(index.into()).is_some_and(|gid| gid == grh.dgid());
    header
        .with_grh_present(1)
        .with_gid_index((0..port.info().guid_cap()).find(is_its).unwrap_or(0))
        .with_gid(grh.sgid())
        .with_hop_limit(grh.hop_limit())
        .with_traffic_class(grh.traffic_class())
        .with_flow_label(grh.flow_label())
}
