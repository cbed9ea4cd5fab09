//! Ethernet's flow control (IEEE 802.1Qbb). A lane is a priority, and its credits are all or none.

use ib_protocol::ethernet::{PRIORITIES, Pause, PortEvent};

use super::port::lanes_in;
use super::{Event, Timed};
use crate::network::discard::Discard;
use crate::network::node::Node;
use crate::timing::{NANO, NEVER, NONE, Picos};

/// The credits of a lane that is not paused: enough for any frame.
const UNPAUSED: i32 = 256;

/// One direction of a link. It is kept with the port that sends.
#[derive(Default)]
pub(super) struct Pauses {
    /// The blocks of each priority in the receiver's buffer.
    pub occupied: [i32; PRIORITIES],
    /// What the port itself sends and obeys.
    pub sends: Pause,
    obeys: Pause,
    /// The priorities that the receiver has asked to stop, and those of which the sender has heard.
    asked: u8,
    heard: u8,
    /// Those that it last counted as asked for, and those that it has stopped.
    counted: u8,
    stopped: u8,
    /// Up to when the time of pauses is in `durations`, and what of that has yet to be counted.
    timed_until: Picos,
    durations: [Picos; PRIORITIES],
}

impl Pauses {
    pub fn forget_times(&mut self) {
        self.timed_until = 0;
    }

    fn add_durations(&mut self, now: Picos) {
        let time = now.saturating_sub(self.timed_until);
        lanes_in(self.counted.into()).for_each(|vl| self.durations[usize::from(vl)] += time);
        self.timed_until += time;
    }
}

impl Timed {
    fn pauses(&mut self, number: u32) -> &mut Pauses {
        self.ports[number as usize].rare.pauses.get_or_insert_default()
    }

    /// Call when a port's settings or its link have changed.
    pub(super) fn read_pause_settings(&mut self, nodes: &mut [Node], number: u32) {
        let id = self.ports[number as usize].id;
        let Some(own) = nodes[id.node.index()].agent.port(id.port).ethernet() else { return };
        let pauses = self.pauses(number);
        (pauses.sends, pauses.obeys) = (own.sends_pause, own.obeys_pause);
        self.ports[number as usize].lane(7, UNPAUSED);
        self.follow_pauses(nodes, number);
    }

    /// Puts a frame that has arrived in its port's buffer, or else drops it. The headroom above the
    /// buffer is as large as the link needs.
    pub(super) fn buffer_frame(&mut self, id: u32, input: u32) -> bool {
        let (flight, capacity) = (self.flights[id], self.capacity);
        let asks = self.pauses(input).sends.covered() >> flight.vl & 1 != 0;
        let pauses = self.pauses(flight.from);
        let is_lossless = asks && pauses.obeys.covered() >> flight.vl & 1 != 0;
        let occupied = &mut pauses.occupied[usize::from(flight.vl)];
        let is_full = *occupied > capacity;
        if is_lossless || !is_full {
            *occupied += i32::from(flight.blocks());
            (self.flights[id].held_vl, self.flights[id].held) = (flight.vl, flight.blocks());
        } else {
            self.discard(id, self.ports[input as usize].id, Discard::BufferFull);
        }
        if is_full && asks {
            self.ask(flight.from, |asked| asked | 1 << flight.vl);
        }
        is_lossless || !is_full
    }

    /// Frames of a sender have left the receiver's buffer.
    #[inline(never)]
    pub(super) fn free_buffer(&mut self, number: u32, vl: u8, blocks: u8) {
        let (low, occupied) =
            (self.capacity / 2, &mut self.pauses(number).occupied[usize::from(vl)]);
        *occupied -= i32::from(blocks);
        if *occupied <= low {
            self.ask(number, |asked| asked & !(1 << vl));
        }
    }

    fn ask(&mut self, number: u32, change: impl FnOnce(u8) -> u8) {
        let pauses = self.pauses(number);
        let priorities = change(pauses.asked);
        if std::mem::replace(&mut pauses.asked, priorities) != priorities {
            let at = self.now + self.ports[number as usize].line.delay;
            self.calendar.push(at, Event::Pause { port: number, priorities });
        }
    }

    #[inline(never)]
    pub(super) fn hear_pause(&mut self, nodes: &mut [Node], number: u32, priorities: u8) {
        self.pauses(number).heard = priorities;
        self.follow_pauses(nodes, number);
        self.serve(nodes, number);
    }

    /// Stops and starts a port's lanes. Global pause at either end stops them all.
    fn follow_pauses(&mut self, nodes: &mut [Node], number: u32) {
        let (port, now) = (&self.ports[number as usize], self.now);
        let (peer, storm) = (port.peer, (port.withheld & 0xff) as u8);
        let is_global = peer != NONE && self.pauses(peer).sends.global;
        let pauses = self.pauses(number);
        let asked = if peer == NONE { 0 } else { pauses.heard | storm };
        let stopped = match asked & pauses.obeys.covered() {
            1.. if is_global || pauses.obeys.global => pauses.obeys.covered(),
            obeyed => obeyed,
        };
        pauses.add_durations(now);
        let news = std::mem::replace(&mut pauses.counted, asked) ^ asked;
        let changed = std::mem::replace(&mut pauses.stopped, stopped) ^ stopped;
        for vl in lanes_in(news.into()) {
            self.count_pauses(nodes, number, vl, (1, 0));
        }
        let port = &mut self.ports[number as usize];
        for vl in lanes_in(changed.into()) {
            let lane = &mut port.lanes[usize::from(vl)];
            lane.credits = if stopped >> vl & 1 == 0 { UNPAUSED } else { 0 };
            if lane.stalled_until == NEVER {
                lane.stalled_until = now.saturating_add(port.rare.head_life);
            }
        }
    }

    fn count_pauses(&self, nodes: &mut [Node], number: u32, vl: u8, (frames, nanos): (u64, u64)) {
        let Some(peer) = self.ports.get(self.ports[number as usize].peer as usize) else { return };
        for (end, is_paused) in [(self.ports[number as usize].id, true), (peer.id, false)] {
            let Some(port) = nodes[end.node.index()].agent.port_mut(end.port).ethernet_mut() else {
                continue;
            };
            let it = &mut port.counters.pauses[usize::from(vl)];
            let (count, time) = if is_paused {
                (&mut it.received, &mut it.received_nanos)
            } else {
                (&mut it.sent, &mut it.sent_nanos)
            };
            (*count, *time) = (*count + frames, time.saturating_add(nanos));
        }
    }

    /// Moves the time of pauses into the counters, for both directions of a port's link.
    pub(super) fn update_pause_counters(&mut self, nodes: &mut [Node], number: u32) {
        for sender in
            [number, self.ports[number as usize].peer].into_iter().filter(|&it| it != NONE)
        {
            let (now, pauses) = (self.now, self.pauses(sender));
            pauses.add_durations(now);
            let whole = pauses.durations.map(|time| time / NANO);
            pauses.durations = pauses.durations.map(|time| time % NANO);
            (0..)
                .zip(whole)
                .for_each(|(vl, nanos)| self.count_pauses(nodes, sender, vl, (0, nanos)));
        }
    }

    /// The watchdog has found a lane paused for too long. It drops all until the pause has ended,
    /// and for as long again as it has waited.
    pub(super) fn give_up_lane(&mut self, nodes: &mut [Node], number: u32, vl: u8) {
        let port = &mut self.ports[number as usize];
        let lane = &mut port.lanes[usize::from(vl)];
        lane.expired_at = self.now;
        if lane.credits == 0 {
            lane.stalled_until = NEVER;
            nodes[port.id.node.index()]
                .agent
                .port_mut(port.id.port)
                .count_event(PortEvent::PauseStorm);
            self.purge(nodes, (number, vl), Some(Discard::Watchdog), |_, _| true);
        }
    }
}
