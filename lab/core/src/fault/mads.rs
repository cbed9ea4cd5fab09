//! Faults of the requests to an SA, and of the SMPs to any node.

use device_model::intercept::Edit;
use fabric_sim::NodeId;
use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Class, Mad, Method, Status};
use ib_protocol::{Lid, Packet};

use super::plan::{Effect, SaFate};
use super::triggers::Occasion;
use super::{Context, Ruling};
use crate::hold::{Release, Verdict, mad_of};
use crate::{CardId, vocabulary};

/// A request by RMPP counts by its first segment.
pub(super) fn judge_sa_mad(cx: &mut Context, at: NodeId, mad: &Mad, from: Lid) -> Ruling {
    let is_request = !mad.method().is_response() && mad.method() != Method::REPORT;
    let rmpp = SaMad(mad.0);
    let is_first = !rmpp.rmpp_active() || rmpp.rmpp_type() == RmppType::DATA && rmpp.rmpp_first();
    if mad.class() != Class::ADMINISTRATION || !is_request || !is_first {
        return None;
    }
    let asker = cx.cluster.owner_of(from).map(|port| port.node);
    let matched = cx
        .ledger
        .first_match(Occasion::SaRequest, [asker, None], |plan| plan.packets.has_attribute(mad));
    let (id, Effect::Sa(fate)) = matched? else { return None };
    let name = vocabulary::attribute_name(mad.class(), mad.attribute()).unwrap_or("a record");
    cx.fired(id, Some(at), |cluster| {
        let asker = asker.map_or_else(|| format!("LID {from}"), |node| cluster.node_name(node));
        format!("{} of {name} from {asker}", mad.method())
    });
    let verdict = match fate {
        SaFate::Silent => Verdict::times(0),
        SaFate::Slow(delay) => Verdict::late(Release::After(delay)),
        SaFate::Busy => Verdict::edit(Edit::Refuse(Status::BUSY)),
    };
    Some((id, verdict))
}

pub(super) fn judge_smp(cx: &mut Context, at: NodeId, smp: &Mad) -> Ruling {
    let matched = cx.ledger.first_match(Occasion::Smp, [Some(at), None], |plan| {
        matches!(plan.effect, Effect::FailSmp(_, method, modifier)
            if method.is_none_or(|it| it == smp.method()) && modifier.is_none_or(|it| it == smp.modifier()))
            && plan.packets.has_attribute(smp)
    });
    let (id, Effect::FailSmp(status, ..)) = matched? else { return None };
    cx.fired(id, Some(at), |_| format!("{} of {} gets {status}", smp.method(), smp.attribute()));
    Some((id, Verdict::edit(Edit::Refuse(status))))
}

/// For a card, or an SA in its guest.
pub(super) fn judge_delivery(cx: &mut Context, card: CardId, packet: &Packet) -> Ruling {
    let ((mad, from), node) = (mad_of(packet)?, cx.cluster.node(card));
    match mad.class().is_subnet() && matches!(mad.method(), Method::GET | Method::SET) {
        true => judge_smp(cx, node, &mad),
        false => judge_sa_mad(cx, node, &mad, from.slid),
    }
}
