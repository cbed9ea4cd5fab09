//! Turning what cards and the fabric do into events.

use device_model::abi::entry::{Cqe, cqe_opcode};
use device_model::intercept::{Activity, Completion};
use fabric_sim::intercept::Crossing;
use fabric_sim::{NodeId, PortId};
use ib_protocol::link::Link;
use ib_protocol::mad::{Class, Mad, Method, Notice, Status};
use ib_protocol::packet::{AckKind, NakCode, View};
use ib_protocol::text::printable;
use ib_protocol::{Diagnosis, Lid, Packet};

use super::{EventKind, PacketSummary, Topic};
use crate::fault::matching::mad_in;
use crate::fault::vocabulary::{attribute_name, describe_event};
use crate::names::FABRIC;
use crate::{CardId, Lab};

/// The end port at which a packet is seen.
#[derive(Clone, Copy)]
pub(crate) enum Seen {
    Leaving(PortId),
    Entering(PortId),
}

/// `OK`, or the syndrome.
pub(crate) fn status_of(cqe: &Cqe) -> String {
    if cqe.opcode() == cqe_opcode::ERROR { cqe.syndrome().to_string() } else { "OK".to_owned() }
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

impl Lab {
    pub(crate) fn log_event(&mut self, node: Option<NodeId>, kind: EventKind) {
        if self.events.wants(kind.topic()) {
            let name = node.map_or_else(|| FABRIC.to_owned(), |node| self.node_name(node));
            self.events.push(self.now, name, kind);
        }
    }

    pub(crate) fn log_card_activity(&mut self, card: CardId, activity: &Activity) {
        let kind = match *activity {
            Activity::CommandDone(command) => EventKind::Command {
                opcode: command.opcode().to_string(),
                modifier: command.modifier(),
                status: command.status().to_string(),
            },
            Activity::CompletionWritten(Completion { cqn, cqe, .. }) => EventKind::Completion {
                cq: cqn,
                qp: cqe.qpn().0,
                queue: if cqe.is_send() { "send" } else { "receive" },
                wqe: cqe.wqe_counter(),
                status: status_of(&cqe),
                length: cqe.length(),
            },
            Activity::AsyncEvent(eqe) => {
                let (event, object) = describe_event(&eqe);
                EventKind::AsyncEvent { event, object }
            }
            Activity::Reset => EventKind::Reset {},
            Activity::CommandWaits(_) | Activity::CompletionWaits(_) | Activity::EventWaits(..) => {
                return;
            }
        };
        self.log_event(Some(self.node(card)), kind);
    }

    pub(crate) fn log_diagnosis(&mut self, card: Option<CardId>, diagnosis: &Diagnosis) {
        if self.events.wants(Topic::Diagnosis) {
            let objects: Vec<_> = diagnosis.objects.iter().map(|it| format!("{it}: ")).collect();
            let kind = EventKind::Diagnosis {
                code: diagnosis.code.name,
                severity: diagnosis.code.severity.to_string(),
                message: printable(&(objects.concat() + &diagnosis.message)),
            };
            self.log_event(card.map(|card| self.node(card)), kind);
        }
    }

    pub(crate) fn log_link(&mut self, mut ends: [PortId; 2], link: Option<Link>) {
        ends.sort_by_key(|end| {
            (self.card_at(end.node).is_none(), self.topology().node(end.node).is_switch(), *end)
        });
        let [near, far] = ends;
        let kind = EventKind::Link {
            port: near.port,
            peer: self.node_name(far.node),
            peer_port: far.port,
            up: link.is_some(),
            rate: link.map(|link| link.to_string()),
        };
        self.log_event(Some(near.node), kind);
    }

    pub(crate) fn log_trap(&mut self, at: NodeId, mad: &Mad) {
        if mad.method() == Method::TRAP && mad.class().is_subnet() {
            let notice: Notice = mad.data();
            let source = self.name_of_lid(notice.issuer_lid());
            self.log_event(Some(at), EventKind::Trap { number: notice.trap().0, source });
        }
    }

    #[cold]
    pub(crate) fn log_packet(&mut self, seen: Seen, packet: &Packet) {
        let Ok(view) = packet.parse() else { return };
        let smp = mad_in(&view).filter(|mad| mad.class() == Class::SUBNET_DIRECTED);
        let (Seen::Leaving(here) | Seen::Entering(here)) = seen;
        let is_leaving = matches!(seen, Seen::Leaving(_));
        let other = match smp.and_then(|smp| self.far_end(here, &smp, is_leaving)) {
            Some(node) => self.node_name(node),
            None => self.name_of_lid(if is_leaving { view.lrh.dlid() } else { view.lrh.slid() }),
        };
        let own = self.node_name(here.node);
        let (source, destination) = if is_leaving { (own, other) } else { (other, own) };
        let summary = PacketSummary { source: source.clone(), destination, ..summarize(&view) };
        self.events.push(self.now, source, EventKind::Packet(summary));
    }

    /// The node at the other end of a directed route.
    fn far_end(&self, here: PortId, smp: &Mad, is_leaving: bool) -> Option<NodeId> {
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
        let cross = |node: NodeId, exit| Some(self.fabric.cabled_to(node.port(exit))?.node);
        exits.into_iter().try_fold(here.node, cross)
    }

    fn name_of_lid(&mut self, lid: Lid) -> String {
        let known = self.events.lid_owners.get(&lid).copied();
        let known = known.filter(|&port| self.port(port).is_some_and(|port| port.owns(lid)));
        let Some(owner) = known.or_else(|| self.owner_of(lid)) else {
            return if lid == Lid::PERMISSIVE { FABRIC.to_owned() } else { format!("LID {lid}") };
        };
        self.events.lid_owners.insert(lid, owner);
        self.node_name(owner.node)
    }

    pub(crate) fn describe_crossing(&self, crossing: &Crossing) -> String {
        let packet = crossing.packet.parse().map(|view| summarize(&view).to_string());
        let (from, to) = (self.port_name(crossing.from), self.port_name(crossing.to));
        format!("{}, from {from} to {to}", packet.unwrap_or_else(|_| "a damaged packet".to_owned()))
    }
}
