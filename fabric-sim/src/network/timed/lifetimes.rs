//! Queues that stand: the lifetimes of their packets, and stalls (IBA 18.2.5.4).

use super::diagnose::WATCH;
use super::flight::Flight;
use super::{Event, Timed};
use crate::network::discard::Discard;
use crate::network::node::Node;
use crate::timing::{NANO, NEVER, Picos};

/// A stalled lane drops everything for so many lifetimes.
const STALL_LIFETIMES: Picos = 8;
/// A lane that has stood for so long is looked at again only when a lifetime ends.
const WATCH_UNTIL: Picos = 1_000_000_000 * NANO;

impl Timed {
    /// When the packet at a lane's head has been there too long.
    fn head_expiry(&self, number: u32, vl: u8) -> Picos {
        let port = &self.ports[number as usize];
        let lane = &port.lanes[usize::from(vl)];
        lane.sent_at.max(lane.expired_at).saturating_add(port.rare.head_life)
    }

    /// Sees to it that a lane with packets is reviewed in time.
    #[inline(never)]
    pub(super) fn plan_review(&mut self, number: u32, vl: u8) {
        let port = &self.ports[number as usize];
        let lane = &port.lanes[usize::from(vl)];
        let stood = self.now.saturating_sub(lane.sent_at);
        let watch = if stood < WATCH_UNTIL { self.now + stood.max(WATCH) } else { NEVER };
        let mut at = watch.min(self.head_expiry(number, vl));
        if port.rare.switch_life != NEVER {
            let oldest = lane.queues.heads().map(|id| self.flights[id].tail).min();
            at = at.min(oldest.unwrap_or(self.now) + port.rare.switch_life);
        }
        if at < lane.review_at && port.is_open {
            let at = at.max(self.now);
            self.ports[number as usize].lanes[usize::from(vl)].review_at = at;
            self.calendar.push(at, Event::Review { port: number, vl });
        }
    }

    #[inline(never)]
    pub(super) fn review(&mut self, nodes: &mut [Node], number: u32, vl: u8) {
        let port = &mut self.ports[number as usize];
        let lane = &mut port.lanes[usize::from(vl)];
        if lane.review_at != self.now {
            return;
        }
        lane.review_at = NEVER;
        if lane.queues.is_empty() || !port.is_open {
            return;
        }
        self.diagnose_lane(nodes, (number, vl));
        self.expire(nodes, number, vl);
        if self.ports[number as usize].backlog >> vl & 1 != 0 {
            self.plan_review(number, vl);
        }
        self.serve(nodes, number);
    }

    fn expire(&mut self, nodes: &mut [Node], number: u32, vl: u8) {
        let (now, is_head_due) = (self.now, self.head_expiry(number, vl) <= self.now);
        let port = &mut self.ports[number as usize];
        if port.is_ethernet && is_head_due {
            return self.give_up_lane(nodes, number, vl);
        }
        let (lane, rare) = (&mut port.lanes[usize::from(vl)], &port.rare);
        let (head, switch_life) = (lane.queues.head(), rare.switch_life);
        let mut stalls = false;
        if is_head_due {
            (lane.expired_at, lane.expired) = (now, lane.expired.saturating_add(1));
            stalls = lane.expired == rare.stall_count;
            if stalls {
                (lane.stalled_until, lane.expired) = (now + STALL_LIFETIMES * rare.head_life, 0);
            }
            self.purge(nodes, (number, vl), Some(Discard::HeadExpired), |id, _| Some(id) == head);
        }
        if stalls {
            self.purge(nodes, (number, vl), Some(Discard::Stalled), |_, _| true);
        } else if switch_life != NEVER {
            let is_old = |_, flight: &Flight| flight.tail + switch_life <= now;
            self.purge(nodes, (number, vl), Some(Discard::Expired), is_old);
        }
    }

    /// Takes packets off the front of a lane's queues, and drops them if there is a reason.
    /// Serve the port afterwards.
    pub(super) fn purge(
        &mut self,
        nodes: &[Node],
        (number, vl): (u32, u8),
        why: Option<Discard>,
        unwanted: impl Fn(u32, &Flight) -> bool,
    ) {
        let (port, flights) = (&mut self.ports[number as usize], &self.flights);
        port.end_wait(self.now);
        let (at, queues) = (port.id, &mut port.lanes[usize::from(vl)].queues);
        for id in queues.remove(flights, |id| unwanted(id, &flights[id])) {
            self.leave_queue(nodes, &{ self.flights[id] }, number);
            match why {
                Some(why) => self.discard(id, at, why),
                None => _ = self.flights.remove(id),
            }
        }
    }
}
