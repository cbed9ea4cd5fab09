//! Faults of the packets on a cable.

use fabric_sim::PortId;
use fabric_sim::intercept::Crossing;
use rand::RngExt;
use rustc_hash::FxHashMap;

use super::agenda::{Task, Ticket};
use super::plan::{Effect, Fate, Plan};
use super::triggers::Occasion;
use super::{Direction, FaultId};
use crate::Lab;

#[derive(Default)]
pub(super) struct Cables {
    /// At each cable's end, the packet that waits for the next to overtake it.
    overtaken: FxHashMap<PortId, Ticket>,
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

impl Lab {
    pub(crate) fn judge_packet(&mut self, crossing: Crossing) {
        let overtaken = self.faults.cables.overtaken.get(&crossing.to).copied();
        let ends = [crossing.from, crossing.to].map(|end| Some(end.node));
        let matched = self.faults.first_match(Occasion::Packet, ends, |plan| match plan.effect {
            Effect::Packet(Fate::Reorder(_)) if overtaken.is_some() => false,
            Effect::Packet(_) => plan.is_aimed_at(&crossing),
            _ => false,
        });
        match matched {
            Some((id, Effect::Packet(fate))) => self.seal_fate(id, fate, crossing),
            _ => self.fabric.resume(crossing, self.now),
        }
        if let Some((_, Task::Cross(crossing))) =
            overtaken.and_then(|it| self.faults.agenda.take(it))
        {
            self.release_packet(crossing);
        }
    }

    fn seal_fate(&mut self, id: FaultId, fate: Fate, mut crossing: Crossing) {
        let (now, aimed) = (self.now, &self.faults.entries[&id].plan.nodes);
        let at = if aimed.contains(&crossing.from.node) { crossing.from } else { crossing.to };
        self.fired(id, Some(at.node), |lab| lab.describe_crossing(&crossing));
        match fate {
            Fate::Drop => {}
            Fate::Delay(delay) => self.later(id, delay, Task::Cross(crossing)),
            Fate::Duplicate => {
                self.fabric.resume(crossing.clone(), now);
                self.fabric.resume(crossing.detached(), now);
            }
            Fate::Reorder(wait) => {
                let to = crossing.to;
                let ticket = self.faults.agenda.add(Some(now + wait), id, Task::Cross(crossing));
                // A full agenda has lost the packet.
                if self.faults.agenda.holds(ticket)
                    && self.faults.cables.overtaken.insert(to, ticket).is_none()
                {
                    self.fabric.watch_cable(to, true);
                }
            }
            Fate::Corrupt => {
                let bytes = crossing.packet.seal();
                if let Some(entry) = self.faults.entries.get_mut(&id) {
                    let bit = entry.rng.random_range(0..bytes.len() * 8);
                    bytes[bit / 8] ^= 1 << (bit % 8);
                }
                self.fabric.resume(crossing, now);
            }
        }
    }

    pub(super) fn release_packet(&mut self, crossing: Crossing) {
        let (overtaken, to) = (&mut self.faults.cables.overtaken, crossing.to);
        if overtaken.get(&to).is_some_and(|&ticket| !self.faults.agenda.holds(ticket)) {
            overtaken.remove(&to);
            self.fabric.watch_cable(to, false);
        }
        self.fabric.resume(crossing, self.now);
    }
}
