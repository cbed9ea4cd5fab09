//! Faults of the packets on a cable.

use device_model::intercept::Edit;
use fabric_sim::PortId;
use fabric_sim::intercept::Crossing;
use ib_protocol::layout::Span;
use rand::RngExt;
use rustc_hash::FxHashMap;

use super::ledger::Task;
use super::plan::{Effect, Fate, Plan};
use super::triggers::Occasion;
use super::{Context, Direction, FaultId, Ruling};
use crate::agenda::Ticket;
use crate::event::record::describe_crossing;
use crate::hold::{Release, Verdict};

/// Copies are copied again on the next cable, so a long route or a loop would multiply them for ever.
const MAX_BACKLOG_WITH_DUPLICATES: usize = 1024;

#[derive(Default)]
pub(super) struct Cables {
    /// At each cable's end, the packet that waits for the next to overtake it, and its time limit.
    overtaken: FxHashMap<PortId, (Ticket, Ticket)>,
}

impl Plan {
    fn is_aimed_at(&mut self, crossing: &Crossing) -> bool {
        let has = |end, other_way| self.packets.direction != other_way && self.ports.contains(end);
        let is_on_cable = self.nodes.is_empty()
            || has(&crossing.to, Some(Direction::Out))
            || has(&crossing.from, Some(Direction::In));
        is_on_cable && self.packets.matches(&crossing.packet)
    }
}

impl Cables {
    pub fn judge(&self, cx: &mut Context, crossing: &mut Crossing) -> Ruling {
        let ends = [crossing.from, crossing.to].map(|end| Some(end.node));
        let is_crowded = cx.cluster.fabric.backlog() >= MAX_BACKLOG_WITH_DUPLICATES;
        let matched = cx.ledger.first_match(Occasion::Packet, ends, |plan| match plan.effect {
            Effect::Packet(Fate::Reorder(_)) if self.overtaken.contains_key(&crossing.to) => false,
            Effect::Packet(Fate::Duplicate) if is_crowded => false,
            _ => plan.is_aimed_at(crossing),
        });
        let (id, Effect::Packet(fate)) = matched? else { return None };
        let is_at_sender = cx.ledger.entries[&id].plan.nodes.contains(&crossing.from.node);
        let at = if is_at_sender { crossing.from } else { crossing.to };
        cx.fired(id, Some(at.node), |cluster| describe_crossing(cluster, crossing));
        let verdict = match fate {
            Fate::Drop => Verdict::times(0),
            Fate::Delay(delay) => Verdict::late(Release::After(delay)),
            Fate::Duplicate => Verdict::times(2),
            Fate::Reorder(_) => Verdict::late(Release::AtEnd),
            Fate::Corrupt => {
                let bytes = crossing.packet.seal();
                let bit = cx.ledger.entries.get_mut(&id)?.rng.random_range(0..bytes.len() * 8);
                // A span counts from a byte's top bit.
                let span = Span { start: bit ^ 7, width: 1 };
                Verdict::edit(Edit::Set(span, span.get(bytes) ^ 1))
            }
        };
        Some((id, verdict))
    }

    /// Follows the verdict on a packet at `port`, which now waits if it has a ticket.
    pub fn follow(&mut self, cx: &mut Context, port: PortId, waits: Option<(FaultId, Ticket)>) {
        self.let_go(cx, port);
        if let Some((id, ticket)) = waits
            && let Effect::Packet(Fate::Reorder(wait)) = cx.ledger.entries[&id].plan.effect
        {
            let limit =
                cx.ledger.tasks.add(Some(cx.cluster.now + wait), id, Task::GiveUpReorder(port));
            self.overtaken.insert(port, (ticket, limit));
            cx.cluster.fabric.watch_cable(port, true);
        }
    }

    pub fn let_go(&mut self, cx: &mut Context, port: PortId) {
        if let Some((ticket, limit)) = self.overtaken.remove(&port) {
            cx.ledger.tasks.take(limit);
            cx.cluster.fabric.watch_cable(port, false);
            cx.holds.release(&mut cx.cluster, ticket);
        }
    }
}
