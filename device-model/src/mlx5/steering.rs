//! The way of a received frame: through flow tables to TIRs, and from each to an RQ.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{Frame, Ip, TCP, ether_type};
use ib_protocol::{Gid, Qpn, ensure};
use transport::{Numbered, Recipient};

use super::abi::ethernet::{Hash, Tir};
use super::abi::flow::{Action, Destination, DestinationKind, FlowCount, Headers};
use crate::hca::rss::Input;

/// Rules can fork and loop. Drivers' lead a frame through ten tables at most.
const MAX_VISITS: usize = 64;
const MAX_RECIPIENTS: usize = 512;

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
    pub counter: Option<u32>,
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
    pub counters: Numbered<Cell<FlowCount>>,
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
    /// The first `visits` are the tables that it has passed.
    visited: [u32; MAX_VISITS],
    visits: usize,
    recipients: &'a mut Vec<Recipient>,
}

impl Steering {
    pub fn steer(
        &self,
        frame: &Frame<'_>,
        sender: Option<u32>,
        recipients: &mut Vec<Recipient>,
    ) -> Result<()> {
        let ip = frame.ip_headers();
        let mut walk = Walk {
            frame,
            headers: headers_of(frame, ip.as_ref()),
            ip,
            sender,
            visited: [0; MAX_VISITS],
            visits: 0,
            recipients,
        };
        self.visit(self.root, 0, &mut walk)
    }

    fn visit(&self, number: Option<u32>, flow_tag: u32, walk: &mut Walk<'_>) -> Result<()> {
        let Some((number, table)) = number.and_then(|it| Some((it, self.tables.get(it)?))) else {
            return Ok(());
        };
        ensure!(
            !walk.visited[..walk.visits].contains(&number),
            PACKET_DROPPED,
            "a frame's way ends at flow table {number:#x}, which it has already passed"
        );
        ensure!(
            walk.visits < MAX_VISITS,
            PACKET_DROPPED,
            "a frame's way ends after {MAX_VISITS} flow tables"
        );
        walk.visited[walk.visits] = number;
        walk.visits += 1;
        let rule = table.rules.values().find(|rule| rule.matches(&walk.headers));
        if let Some(counter) = rule.and_then(|rule| self.counters.get(rule.counter?)) {
            let bytes = walk.frame.bytes.len() as u64;
            counter.update(|it| it.with_frames(it.frames() + 1).with_bytes(it.bytes() + bytes));
        }
        let Some(rule) = rule.filter(|rule| rule.action != Action::ALLOW) else {
            return self.visit(table.next, flow_tag, walk);
        };
        let flow_tag = if rule.flow_tag == 0 { flow_tag } else { rule.flow_tag };
        for to in &rule.destinations {
            if to.kind() == DestinationKind::TABLE {
                self.visit(Some(to.number()), flow_tag, walk)?;
            } else if let Some(recipient) = self.dispatch(to.number(), walk) {
                ensure!(
                    walk.recipients.len() < MAX_RECIPIENTS,
                    PACKET_DROPPED,
                    "a frame's way ends after {MAX_RECIPIENTS} receive queues"
                );
                walk.recipients.push(Recipient { flow_tag, ..recipient });
            }
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use ib_protocol::Packet;

    use super::*;

    /// Each table has one rule, for all frames. TIR 0 exists.
    fn steer(tables: &[Vec<(DestinationKind, u32)>]) -> (usize, String) {
        let mut steering = Steering { root: Some(0), ..Steering::default() };
        steering.tirs.insert(0, Tir::default());
        for (number, places) in (0..).zip(tables) {
            let to = |&(kind, number)| Destination::default().with_kind(kind).with_number(number);
            let (mask, destinations) = (Headers::default(), places.iter().map(to).collect());
            let rule = Rule {
                mask,
                value: mask,
                action: Action::FORWARD,
                flow_tag: 0,
                destinations,
                counter: None,
            };
            steering.tables.insert(number, Table { rules: [(0, rule)].into(), ..Table::default() });
        }
        let (packet, mut recipients) = (Packet::from_frame(&[2; 60]).unwrap(), Vec::new());
        let outcome = steering.steer(&packet.frame().unwrap(), None, &mut recipients);
        (recipients.len(), outcome.err().map_or(String::new(), |it| it.to_string()))
    }

    #[test]
    fn a_frame_passes_a_table_once_and_its_copies_are_bounded() {
        let chain = |length, copies| {
            Vec::from_iter((1..=length).map(|next| {
                [vec![(DestinationKind::TIR, 0); copies], vec![(DestinationKind::TABLE, next)]]
                    .concat()
            }))
        };
        assert_eq!(steer(&chain(64, 8)), (512, String::new()));
        let looped = [vec![(DestinationKind::TIR, 0), (DestinationKind::TABLE, 0)]];
        for ((copies, why), wanted, words) in [
            (steer(&looped), 1, "already passed"),
            (steer(&chain(65, 1)), 64, "64 flow tables"),
            (steer(&chain(3, 255)), 512, "512 receive queues"),
        ] {
            assert!(copies == wanted && why.contains(words), "{copies} {why}");
        }
    }
}
