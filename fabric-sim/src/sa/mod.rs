//! The subnet administrator. Where the IBA leaves a choice, it answers as OpenSM does.

mod assembly;
mod groups;
mod inventory;
mod join;
mod limits;
mod multipath;
mod paths;
mod query;
mod reports;
mod rmpp;
mod services;

use std::collections::VecDeque;

use ib_protocol::mad::sa::{
    InformInfo, InformInfoRecord, McMemberRecord, MultiPathRecord, PathRecord, Record, SaMad,
    ServiceRecord,
};
use ib_protocol::mad::{
    Address, Attribute, ClassPortInfo, GSI_QKEY, Mad, Method, Notice, SmInfo, Status,
};
use ib_protocol::{Diagnosis, Gid, Qpn, Time};
use query::{Query, Refusal, Table, refuse};

use crate::subnet::{Outgoing, SM_KEY, Station, Subnet};
use crate::{Partitions, codes};

/// Requests past this many are dropped, as a busy SA would; their senders try again.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub(crate) struct Administrator {
    pub groups: groups::Groups,
    services: services::Services,
    pub reports: reports::Reports,
    transfers: rmpp::Transfers,
    assemblies: assembly::Assemblies,
    waiting: VecDeque<(SaMad, Vec<u8>, Address)>,
    /// The answer to a join or leave, which waits until the switches have the new tree.
    held: Option<Outgoing>,
    outgoing: VecDeque<Outgoing>,
}

impl Administrator {
    pub fn new(partitions: &Partitions) -> Self {
        Self { groups: groups::Groups::new(&partitions.groups), ..Self::default() }
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || self.held.is_some() || self.transfers.can_send()
    }

    pub fn has_held_answers(&self) -> bool {
        self.held.is_some()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest(self.transfers.next_deadline(), self.reports.next_deadline())
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.transfers.handle_timeout(now, &mut self.outgoing);
        self.reports.handle_timeout(now);
    }

    pub fn poll(&mut self) -> Option<Outgoing> {
        self.outgoing.pop_front().or_else(|| self.reports.outgoing.pop_front())
    }

    /// Offers it a MAD of its class, and says whether it took it. Answers and reports are for
    /// programs that share its port.
    pub fn receive(&mut self, mad: &Mad, from: &Address, now: Time) -> bool {
        let request = SaMad(mad.0);
        let segments = match mad.method() {
            Method::REPORT_RESPONSE => return self.reports.acknowledge(mad.tid()),
            method if method.is_response() || method == Method::REPORT => return false,
            _ if !request.rmpp_active() => Some(Vec::new()),
            _ if rmpp::is_segment(&request) => {
                self.assemblies.receive(&request, from, &mut self.outgoing)
            }
            _ => {
                self.transfers.receive(&request, from, now, &mut self.outgoing);
                None
            }
        };
        if let Some(segments) = segments.filter(|_| self.waiting.len() < MAX_WAITING) {
            self.waiting.push_back((request, segments, *from));
        }
        true
    }

    /// Answers one request, and goes on with the tables that are being sent.
    pub fn serve(&mut self, subnet: &Subnet, own: SmInfo, now: Time) {
        self.outgoing.extend(self.held.take());
        if let Some((request, segments, from)) = self.waiting.pop_front()
            && let Some(requester) = subnet.station_with_lid(from.slid)
        {
            let query = Query { mad: &request, segments: &segments, from, subnet, requester, now };
            self.answer(&query, own);
            self.report_groups(subnet, now);
        }
        self.transfers.send(now, &mut self.outgoing);
    }

    fn answer(&mut self, query: &Query<'_>, own: SmInfo) {
        let request = query.mad.mad();
        if ![0, SM_KEY].contains(&query.mad.sm_key()) {
            return self.diagnose(query, "is dropped", "its SM_Key is wrong");
        }
        let answer = |status| {
            let attribute = match request.attribute() {
                MultiPathRecord::ATTRIBUTE => PathRecord::ATTRIBUTE,
                asked => asked,
            };
            let blank = SaMad(request.answer(status).with_attribute(attribute).0).without_rmpp();
            blank.with_sm_key(0).with_attribute_offset(0)
        };
        let outcome = self.find(query, own);
        let outcome = outcome.and_then(|table| self.send(query, answer(Status::OK), table));
        if let Err(Refusal { status, why }) = outcome {
            self.diagnose(query, &format!("gets {status}"), &why);
            self.outgoing.push_back(Outgoing::Answer(answer(status).mad(), query.from));
        }
    }

    /// Sends a whole table by RMPP if one was asked for, and otherwise its only record.
    fn send(&mut self, query: &Query<'_>, header: SaMad, table: Table) -> Result<(), Refusal> {
        let header = header.with_attribute_offset(table.attribute_offset());
        let (count, why_empty) = (table.len(), table.why_empty.as_deref());
        if matches!(query.mad.mad().method(), Method::GET_TABLE | Method::GET_MULTI) {
            if let (0, Some(why)) = (count, why_empty) {
                self.diagnose(query, "gets an empty table", why);
            }
            return self.transfers.start(header, table.bytes, query.from);
        }
        let answer = Outgoing::Answer(header.with_records(&table.bytes).mad(), query.from);
        match count {
            0 => return refuse!(SA_NO_RECORDS, "{}", why_empty.unwrap_or("no record matches")),
            1 if self.groups.have_changed() => self.held = Some(answer),
            1 => self.outgoing.push_back(answer),
            _ => {
                return refuse!(
                    SA_TOO_MANY_RECORDS,
                    "{count} records match, and a Get returns one"
                );
            }
        }
        Ok(())
    }

    fn find(&mut self, query: &Query<'_>, own: SmInfo) -> Result<Table, Refusal> {
        let request = query.mad.mad();
        let (method, attribute) = (request.method(), request.attribute());
        if (request.base_version(), request.class_version()) != (1, 2) {
            return refuse!(BAD_VERSION, "the SA's base version is 1, and its class version 2");
        }
        let is_query = matches!(method, Method::GET | Method::GET_TABLE);
        match (attribute, method) {
            (Attribute::CLASS_PORT_INFO, Method::GET) => Ok(Table::of(&class_port_info())),
            (Attribute::CLASS_PORT_INFO, _) => {
                refuse!("it can only be read, with Get")
            }
            (McMemberRecord::ATTRIBUTE, Method::SET) => self.groups.join(query),
            (McMemberRecord::ATTRIBUTE, Method::DELETE) => self.groups.leave(query),
            (ServiceRecord::ATTRIBUTE, Method::SET) => self.services.register(query),
            (ServiceRecord::ATTRIBUTE, Method::DELETE) => self.services.delete(query),
            (InformInfo::ATTRIBUTE, Method::SET) => self.reports.subscribe(query),
            (MultiPathRecord::ATTRIBUTE, Method::GET_MULTI) => multipath::find(query),
            (MultiPathRecord::ATTRIBUTE, _) => {
                refuse!(UNSUPPORTED_ATTRIBUTE, "it can only be asked for with GetMulti")
            }
            _ if !is_query => {
                refuse!(UNSUPPORTED_ATTRIBUTE, "the SA does not take that method for it")
            }
            (McMemberRecord::ATTRIBUTE, _) => self.groups.find(query),
            (PathRecord::ATTRIBUTE, _) => paths::find(query, &self.groups),
            (ServiceRecord::ATTRIBUTE, _) => self.services.find(query),
            (InformInfoRecord::ATTRIBUTE, _) => self.reports.find(query),
            _ => inventory::find(query, own),
        }
    }

    fn diagnose(&mut self, query: &Query<'_>, outcome: &str, why: &str) {
        let (request, requester) = (query.mad.mad(), query.requester);
        let (method, what) = (request.method(), query::name(request.attribute()));
        let message = format!("a {method} of {what} from {} {outcome}: {why}", requester.name());
        // Asking after a group or a path that is not there is routine.
        let is_join = (request.attribute(), method) == (McMemberRecord::ATTRIBUTE, Method::SET);
        let mgid = query.mad.record::<McMemberRecord>().mgid();
        let is_kept_out = is_join && self.groups.by_mgid.contains_key(&mgid);
        let code = if is_kept_out { codes::JOIN_REFUSED } else { codes::SA_REFUSED };
        let (node, port) = (requester.node.node_guid(), requester.end_number());
        let diagnosis = Diagnosis::new(code, message).about_port(node, port);
        self.outgoing.push_back(Outgoing::Diagnosis(diagnosis));
    }

    /// Forgets what belongs to ports that have gone, or whose links have been down.
    pub fn follow(&mut self, old: &Subnet, new: &Subnet, now: Time) {
        let is_up = |guid| new.station_with_guid(guid).is_some_and(Station::is_up);
        self.groups.retain_members(|port, _| is_up(port));
        self.reports.retain_ports(is_up, old, now);
        self.report_groups(new, now);
    }

    /// Passes a trap on to those who have subscribed to it.
    pub fn report(&mut self, subnet: &Subnet, notice: Notice, issuer: Gid, now: Time) {
        let station = subnet.station_with_guid(issuer.guid());
        let may_know =
            |subscriber: &Station| station.is_some_and(|station| subscriber.sees(station));
        self.reports.send(subnet, notice, issuer, may_know, now);
    }

    fn report_groups(&mut self, subnet: &Subnet, now: Time) {
        for (trap, group) in std::mem::take(&mut self.groups.news) {
            let may_know = |subscriber: &Station| subscriber.is_in_partition(group.pkey());
            self.reports.send_own(subnet, trap, group.mgid(), may_know, now);
        }
    }
}

fn class_port_info() -> ClassPortInfo {
    let (optional_records, multicast, capability_mask_match) = (1 << 8, 1 << 9, 1 << 13);
    let (multipath, multicast_services) = (1 << 10, 1 << 8);
    let (multicast_top, full_port_info, extended_speeds) = (1 << 3, 1 << 6, 1 << 7);
    let (send_only_full_member, width_2x, hdr, ndr) = (1 << 12, 1 << 13, 1 << 15, 1 << 17);
    let for_ports = full_port_info | extended_speeds | width_2x | hdr | ndr;
    ClassPortInfo::default()
        .with_base_version(1)
        .with_class_version(2)
        .with_capabilities(optional_records | multicast | multipath | capability_mask_match)
        .with_capabilities2(for_ports | multicast_top | multicast_services | send_only_full_member)
        .with_response_time(16)
        .with_redirect_qp(Qpn::GSI)
        .with_redirect_qkey(GSI_QKEY)
        .with_trap_qkey(GSI_QKEY)
}
