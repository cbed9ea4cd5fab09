//! Faults of the requests to an SA, and of the SMPs to any node.

use fabric_sim::NodeId;
use fabric_sim::intercept::Arrival;
use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Address, Class, Mad, Method, Status};
use ib_protocol::{Lid, Packet};

use super::agenda::Task;
use super::matching::mad_in;
use super::plan::{Effect, SaFate};
use super::triggers::Occasion;
use super::{FaultId, vocabulary};
use crate::{CardId, Lab};

impl Lab {
    /// What becomes of a MAD on its way to an SA. A request by RMPP counts by its first segment.
    fn judge_sa_request(&mut self, at: NodeId, mad: &Mad, from: Lid) -> Option<(FaultId, SaFate)> {
        let is_request = !mad.method().is_response() && mad.method() != Method::REPORT;
        let rmpp = SaMad(mad.0);
        let is_first =
            !rmpp.rmpp_active() || rmpp.rmpp_type() == RmppType::DATA && rmpp.rmpp_first();
        if mad.class() != Class::ADMINISTRATION || !is_request || !is_first {
            return None;
        }
        let asker = self.owner_of(from).map(|port| port.node);
        let (id, Effect::Sa(fate)) =
            self.faults.first_match(Occasion::SaRequest, [asker, None], |plan| {
                plan.packets.has_attribute(mad)
            })?
        else {
            return None;
        };
        let name = vocabulary::attribute_name(mad.class(), mad.attribute()).unwrap_or("a record");
        self.fired(id, Some(at), |lab| {
            let asker = asker.map_or_else(|| format!("LID {from}"), |node| lab.node_name(node));
            format!("{} of {name} from {asker}", mad.method())
        });
        Some((id, fate))
    }

    /// For an SA that is built in, or a program on the host.
    pub(crate) fn judge_arrival(&mut self, mut arrival: Box<Arrival>) {
        match self.judge_sa_request(arrival.at.node, &arrival.mad, arrival.from.slid) {
            None => self.fabric.resume_mad(*arrival, self.now),
            Some((_, SaFate::Silent)) => {}
            Some((id, SaFate::Slow(delay))) => self.later(id, delay, Task::ToSa(arrival)),
            Some((_, SaFate::Busy)) => {
                arrival.mad = busy(&arrival.mad);
                self.fabric.reply(*arrival, self.now);
            }
        }
    }

    /// The error that a node is to answer an SMP with.
    fn smp_refusal(&mut self, at: NodeId, smp: &Mad) -> Option<Status> {
        let matched = self.faults.first_match(Occasion::Smp, [Some(at), None], |plan| {
            matches!(plan.effect, Effect::FailSmp(_, method, modifier)
                if method.is_none_or(|it| it == smp.method()) && modifier.is_none_or(|it| it == smp.modifier()))
                && plan.packets.has_attribute(smp)
        });
        let (id, Effect::FailSmp(status, ..)) = matched? else { return None };
        self.fired(id, Some(at), |_| {
            format!("{} of {} gets {status}", smp.method(), smp.attribute())
        });
        Some(status)
    }

    /// For a node with no card.
    pub(crate) fn judge_smp(&mut self, arrival: Arrival) {
        match self.smp_refusal(arrival.at.node, &arrival.mad) {
            Some(status) => self.fabric.refuse_smp(arrival, status, self.now),
            None => self.fabric.resume_smp(arrival, self.now),
        }
    }

    /// For a card, or an SA in its guest. It gives back a packet that the card is to have now.
    #[cold]
    pub(crate) fn judge_delivery(
        &mut self,
        card: CardId,
        port: u8,
        packet: Packet,
    ) -> Option<Packet> {
        let found = packet.parse().ok().and_then(|view| Some((mad_in(&view)?, Address::of(&view))));
        let Some((mad, from)) = found else { return Some(packet) };
        let node = self.node(card);
        if mad.class().is_subnet() && matches!(mad.method(), Method::GET | Method::SET) {
            let Some(status) = self.smp_refusal(node, &mad) else { return Some(packet) };
            let answer = turned_back(mad.answer(status), port);
            self.fabric.send(node, port, answer.to_packet(&from.reversed()), self.now);
            return None;
        }
        match self.judge_sa_request(node, &mad, from.slid) {
            None => return Some(packet),
            Some((_, SaFate::Silent)) => {}
            Some((id, SaFate::Slow(delay))) => {
                self.later(id, delay, Task::ToCard(card, port, packet))
            }
            Some((_, SaFate::Busy)) => {
                self.fabric.send(node, port, busy(&mad).to_packet(&from.reversed()), self.now);
            }
        }
        None
    }
}

/// An SMP's answer as it leaves the CA's port that the request came in through (IBA 14.2.2.3).
fn turned_back(mut answer: Mad, port: u8) -> Mad {
    if answer.class() == Class::SUBNET_DIRECTED {
        let hop = answer.hop_pointer();
        if hop == answer.hop_count() && hop <= Mad::MAX_HOPS {
            answer.return_path_mut()[usize::from(hop)] = port;
        }
        answer.set_returning(true);
    }
    answer
}

fn busy(request: &Mad) -> Mad {
    SaMad(request.answer(Status::BUSY).0).without_rmpp().mad()
}
