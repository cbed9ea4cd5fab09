//! The way of a received frame: through flow tables to TIRs, and from each to an RQ.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ib_protocol::ethernet::{Frame, Ip, TCP, ether_type};
use ib_protocol::{Gid, Qpn};
use transport::{Numbered, Recipient};

use super::abi::ethernet::{Hash, Tir};
use super::abi::flow::{Action, Destination, DestinationKind, Headers};
use crate::hca::rss::Input;

/// Rules can fork, so a frame could otherwise visit a table many times. Drivers' take ten at most.
const MAX_VISITS: u32 = 64;

pub(super) struct Group {
    pub indexes: RangeInclusive<u32>,
    pub mask: Headers,
}

pub(super) struct Rule {
    pub mask: Headers,
    pub value: Headers,
    pub action: Action,
    pub flow_tag: u32,
    pub destinations: Vec<Destination>,
}

#[derive(Default)]
pub(super) struct Table {
    pub log_entries: u8,
    /// Where a frame goes that matches nothing. With none, it is dropped.
    pub next: Option<u32>,
    pub groups: BTreeMap<u32, Group>,
    /// By index. The first that matches wins.
    pub rules: BTreeMap<u32, Rule>,
}

#[derive(Default)]
pub(super) struct Steering {
    pub root: Option<u32>,
    pub tables: Numbered<Table>,
    /// How many groups and rules those have.
    pub entries: usize,
    pub groups_made: u32,
    pub tirs: Numbered<Tir>,
    /// Each with the most RQs that it may have.
    pub rqts: Numbered<(u16, Vec<Qpn>)>,
    /// The transport domain of each TIS.
    pub tises: Numbered<u32>,
}

fn headers_of(frame: &Frame<'_>, ip: Option<&Ip>) -> Headers {
    let kind = frame.tag.map(|tag| tag.ether_type());
    let headers = Headers::default()
        .with_source(frame.source)
        .with_destination(frame.destination)
        .with_ether_type(frame.ether_type)
        .with_tag(frame.tag.map_or(0, |tag| tag.control()))
        .with_has_tag(kind == Some(ether_type::VLAN))
        .with_has_service_tag(kind == Some(ether_type::SERVICE_VLAN));
    let Some(ip) = ip else { return headers };
    let bare = |gid: Gid| {
        gid.ipv4().filter(|_| ip.is_ipv4).map_or(gid, |it| Gid(it.to_ipv6_compatible().octets()))
    };
    let headers = headers
        .with_ip_version(if ip.is_ipv4 { 4 } else { 6 })
        .with_protocol(ip.protocol)
        .with_traffic_class(ip.traffic_class)
        .with_hop_limit(ip.hop_limit)
        .with_is_fragment(ip.is_fragment)
        .with_source_ip(bare(ip.source))
        .with_destination_ip(bare(ip.destination));
    match (ip.ports(frame.bytes).map(|udp| udp.0), &frame.bytes[ip.payload.start..]) {
        (Some([a, b, c, d, ..]), tcp) if ip.protocol == TCP => headers
            .with_tcp_ports([a, b, c, d])
            .with_tcp_flags(u16::from_be_bytes([tcp[12] & 1, tcp[13]])),
        (Some([a, b, c, d, ..]), _) => headers.with_udp_ports([a, b, c, d]),
        (None, _) => headers,
    }
}

impl Rule {
    fn matches(&self, headers: &Headers) -> bool {
        let bytes = headers.0.iter().zip(self.value.0).zip(self.mask.0);
        bytes.fold(0, |all, ((own, value), mask)| all | (own ^ value) & mask) == 0
    }
}

/// One frame on its way.
struct Walk<'a> {
    frame: &'a Frame<'a>,
    ip: Option<Ip>,
    headers: Headers,
    /// The transport domain that has sent it, if the card has.
    sender: Option<u32>,
    visits: u32,
    recipients: &'a mut Vec<Recipient>,
}

impl Steering {
    pub fn steer(&self, frame: &Frame<'_>, sender: Option<u32>, recipients: &mut Vec<Recipient>) {
        let ip = frame.ip_headers();
        let mut walk = Walk {
            frame,
            headers: headers_of(frame, ip.as_ref()),
            ip,
            sender,
            visits: 0,
            recipients,
        };
        self.visit(self.root, 0, &mut walk);
    }

    fn visit(&self, table: Option<u32>, flow_tag: u32, walk: &mut Walk<'_>) {
        walk.visits += 1;
        let Some(table) =
            table.and_then(|number| self.tables.get(number)).filter(|_| walk.visits <= MAX_VISITS)
        else {
            return;
        };
        let rule = table.rules.values().find(|rule| rule.matches(&walk.headers));
        let Some(rule) = rule.filter(|rule| rule.action != Action::ALLOW) else {
            return self.visit(table.next, flow_tag, walk);
        };
        let flow_tag = if rule.flow_tag == 0 { flow_tag } else { rule.flow_tag };
        for to in &rule.destinations {
            if to.kind() == DestinationKind::TABLE {
                self.visit(Some(to.number()), flow_tag, walk);
            } else if let Some(recipient) = self.dispatch(to.number(), walk) {
                walk.recipients.push(Recipient { flow_tag, ..recipient });
            }
        }
    }

    fn dispatch(&self, tir: u32, walk: &Walk<'_>) -> Option<Recipient> {
        let tir = self.tirs.get(tir)?;
        let takes_own = tir.loopback() >> u8::from(walk.frame.destination.is_group()) & 1 != 0;
        if walk.sender == Some(tir.domain()) && !takes_own {
            return None;
        } else if !tir.spreads() {
            return Some(Recipient { qpn: Qpn(tir.rq()), ..Recipient::default() });
        }
        let hash =
            walk.ip.as_ref().filter(|_| tir.hash() != Hash::NONE && tir.hashed() != 0).map(|ip| {
                let (wanted, ports) = (
                    [0, 1, 2, 3].map(|bit| tir.hashed() >> bit & 1 != 0),
                    ip.ports(walk.frame.bytes),
                );
                let input = Input::of(ip, ports, wanted, tir.is_symmetric());
                let hash =
                    if tir.hash() == Hash::XOR { input.xor() } else { input.toeplitz(&tir.key()) };
                (hash, ports.is_some() && (wanted[2] || wanted[3]))
            });
        let (_, queues) = self.rqts.get(tir.rqt())?;
        let place = (hash.map_or(0, |hash| hash.0) as usize).checked_rem(queues.len())?;
        Some(Recipient { qpn: queues[place], hash, flow_tag: 0 })
    }
}
