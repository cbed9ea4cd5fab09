//! Turning what cards and the fabric do into events.

use device_model::intercept::Activity;
use fabric_sim::intercept::Crossing;
use fabric_sim::{NodeId, PortId};
use ib_protocol::link::Link;
use ib_protocol::mad::{Class, Mad, Method, Notice, Status};
use ib_protocol::packet::{AckKind, Malformed, NakCode, View};
use ib_protocol::text::printable;
use ib_protocol::{Diagnosis, Lid, Packet};

use super::{EventKind, EventLog, PacketSummary, Topic};
use crate::cluster::{CardId, Cluster, FABRIC};
use crate::hold::mad_of;
use crate::vocabulary::{attribute_name, describe_event, mad_in};

/// The end port at which a packet is seen.
#[derive(Clone, Copy)]
pub(crate) enum Seen {
    Leaving(PortId),
    Entering(PortId),
}

fn summarize(view: &View<'_>) -> PacketSummary {
    let (bth, aeth) = (view.bth, view.aeth);
    let mut summary = PacketSummary {
        transport: bth.transport().to_string(),
        opcode: bth.operation().to_string(),
        qp: bth.dest_qp().0,
        psn: bth.psn().0,
        length: view.payload.len(),
        ..PacketSummary::default()
    };
    if let Some(mad) = mad_in(view) {
        let name = attribute_name(mad.class(), mad.attribute());
        summary.transport = mad.class().to_string();
        summary.opcode = mad.method().to_string();
        summary.attribute = Some(name.map_or(format!("{:#x}", mad.attribute().0), str::to_owned));
        summary.status = (mad.status() != Status::OK).then(|| mad.status().to_string());
    } else if aeth.kind() != AckKind::ACK {
        summary.opcode = aeth.kind().to_string();
        summary.status = (aeth.kind() == AckKind::NAK).then(|| NakCode(aeth.value()).to_string());
    }
    summary
}

/// `None` for a damaged one.
fn summarize_packet(packet: &Packet) -> Option<PacketSummary> {
    match (packet.parse(), packet.frame()) {
        (Ok(view), _) => Some(summarize(&view)),
        (Err(Malformed::NotRoce), Some(frame)) => Some(PacketSummary {
            transport: PacketSummary::ETHERNET.to_owned(),
            opcode: frame.protocol(),
            length: frame.bytes.len(),
            ..PacketSummary::default()
        }),
        _ => None,
    }
}

impl EventLog {
    pub(crate) fn log_event(&mut self, cluster: &Cluster, node: Option<NodeId>, kind: EventKind) {
        if self.wants(kind.topic()) {
            let name = node.map_or_else(|| FABRIC.to_owned(), |node| cluster.node_name(node));
            self.push(cluster.now, name, kind);
        }
    }

    pub(crate) fn log_card_activity(
        &mut self,
        cluster: &Cluster,
        card: CardId,
        activity: &Activity,
    ) {
        let kind = match *activity {
            Activity::CommandDone(command, status) => EventKind::Command {
                opcode: command.opcode.to_string(),
                modifier: command.modifier,
                status: status.to_string(),
            },
            Activity::CompletionWritten(done) if self.wants(Topic::Completion) => {
                EventKind::Completion {
                    cq: done.cqn,
                    qp: done.qpn.0,
                    queue: if done.is_send { "send" } else { "receive" },
                    wqe: done.wqe,
                    status: done.syndrome.map_or("OK".to_owned(), |syndrome| syndrome.to_string()),
                    length: done.length,
                }
            }
            Activity::AsyncEvent(about) => {
                EventKind::AsyncEvent { event: describe_event(&about), object: about.object }
            }
            Activity::Reset => EventKind::Reset {},
            _ => return,
        };
        self.log_event(cluster, Some(cluster.node(card)), kind);
    }

    pub(crate) fn log_diagnosis(
        &mut self,
        cluster: &Cluster,
        card: Option<CardId>,
        diagnosis: &Diagnosis,
    ) {
        if self.wants(Topic::Diagnosis) {
            let objects: Vec<_> = diagnosis.objects.iter().map(|it| format!("{it}: ")).collect();
            let kind = EventKind::Diagnosis {
                code: diagnosis.code.name,
                severity: diagnosis.code.severity.to_string(),
                message: printable(&(objects.concat() + &diagnosis.message)),
            };
            self.log_event(cluster, card.map(|card| cluster.node(card)), kind);
        }
    }

    pub(crate) fn log_link(
        &mut self,
        cluster: &Cluster,
        mut ends: [PortId; 2],
        link: Option<Link>,
    ) {
        ends.sort_by_key(|end| {
            (
                cluster.card_at(end.node).is_none(),
                cluster.topology().node(end.node).is_switch(),
                *end,
            )
        });
        let [near, far] = ends;
        let kind = EventKind::Link {
            port: near.port,
            peer: cluster.node_name(far.node),
            peer_port: far.port,
            up: link.is_some(),
            rate: link.map(|link| link.to_string()),
        };
        self.log_event(cluster, Some(near.node), kind);
    }

    pub(crate) fn log_trap(&mut self, cluster: &Cluster, at: NodeId, mad: &Mad) {
        if mad.method() == Method::TRAP && mad.class().is_subnet() {
            let notice: Notice = mad.data();
            let source = self.name_of_lid(cluster, notice.issuer_lid());
            self.log_event(cluster, Some(at), EventKind::Trap { number: notice.trap().0, source });
        }
    }

    #[cold]
    pub(crate) fn log_packet(&mut self, cluster: &Cluster, seen: Seen, packet: &Packet) {
        let Some(summary) = summarize_packet(packet) else { return };
        let smp =
            mad_of(packet).map(|(mad, _)| mad).filter(|mad| mad.class() == Class::SUBNET_DIRECTED);
        let (Seen::Leaving(here) | Seen::Entering(here)) = seen;
        let is_leaving = matches!(seen, Seen::Leaving(_));
        let other = if let Some(frame) = packet.frame() {
            let mac = if is_leaving { frame.destination } else { frame.source };
            cluster
                .owner_of_mac(mac)
                .map_or_else(|| mac.to_string(), |port| cluster.node_name(port.node))
        } else if let Some(node) = smp.and_then(|smp| far_end(cluster, here, &smp, is_leaving)) {
            cluster.node_name(node)
        } else {
            self.name_of_lid(
                cluster,
                if is_leaving { packet.lrh().dlid() } else { packet.lrh().slid() },
            )
        };
        let own = cluster.node_name(here.node);
        let (source, destination) = if is_leaving { (own, other) } else { (other, own) };
        let summary = PacketSummary { source: source.clone(), destination, ..summary };
        self.push(cluster.now, source, EventKind::Packet(summary));
    }

    fn name_of_lid(&mut self, cluster: &Cluster, lid: Lid) -> String {
        let known = self.lid_owners.get(&lid).copied();
        let known = known.filter(|&port| cluster.port(port).is_some_and(|port| port.owns(lid)));
        let Some(owner) = known.or_else(|| cluster.owner_of(lid)) else {
            return if lid == Lid::PERMISSIVE { FABRIC.to_owned() } else { format!("LID {lid}") };
        };
        self.lid_owners.insert(lid, owner);
        cluster.node_name(owner.node)
    }
}

/// The node at the other end of a directed route.
fn far_end(cluster: &Cluster, here: PortId, smp: &Mad, is_leaving: bool) -> Option<NodeId> {
    let hops = 1..=usize::from(smp.hop_count());
    let exits: Vec<u8> = if smp.returning() != is_leaving {
        smp.initial_path().get(hops)?.to_vec()
    } else {
        // The last hop's entry is not filled in until the SMP has arrived.
        let earlier = smp.return_path().get(hops)?.iter().rev().skip(1).copied();
        let last = smp.return_path().get(usize::from(smp.hop_count())).copied();
        let last = if here.port == 0 { last } else { Some(here.port) };
        last.filter(|_| smp.hop_count() != 0).into_iter().chain(earlier).collect()
    };
    let cross = |node: NodeId, exit| Some(cluster.fabric.cabled_to(node.port(exit))?.node);
    exits.into_iter().try_fold(here.node, cross)
}

pub(crate) fn describe_crossing(cluster: &Cluster, crossing: &Crossing) -> String {
    let packet = summarize_packet(&crossing.packet).map(|summary| summary.to_string());
    let (from, to) = (cluster.port_name(crossing.from), cluster.port_name(crossing.to));
    format!("{}, from {from} to {to}", packet.unwrap_or_else(|| "a damaged packet".to_owned()))
}
