//! What faults have put off until later.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::intercept::{Arrival, Crossing};
use ib_protocol::{Packet, Time};

use super::FaultId;
use crate::{CardId, Lab};

const NEVER: Time = Time::from_nanos(u64::MAX);
/// About 35 MB of packets. Past it, packets that should wait are lost, as in a full buffer.
const MAX_TASKS: usize = 8192;
/// Bounds one call's work when faults repeat faster than the lab is given time.
const TASKS_AT_ONCE: usize = 1024;

pub(super) enum Task {
    Start,
    Repeat,
    End,
    /// The outage of a flap or a reboot is over.
    Recover,
    RunCommand(CardId),
    Reset(CardId),
    FinishReset(CardId),
    /// The end of a spurious pulse.
    SettleIntx(CardId),
    Cross(Crossing),
    ToSa(Box<Arrival>),
    ToCard(CardId, u8, Packet),
}

/// When a task is due, and a number that keeps tasks of one moment in order.
pub(super) type Ticket = (Time, u64);

#[derive(Default)]
pub(super) struct Agenda {
    tasks: BTreeMap<Ticket, (FaultId, Task)>,
    by_fault: BTreeSet<(FaultId, Ticket)>,
    /// The last command that was put off at each card, which takes no other while one waits.
    commands: BTreeMap<CardId, Ticket>,
    added: u64,
}

impl Agenda {
    /// With no time, the task waits for its fault's end.
    pub fn add(&mut self, at: Option<Time>, id: FaultId, task: Task) -> Ticket {
        self.added += 1;
        let ticket = (at.unwrap_or(NEVER), self.added);
        let is_packet = matches!(task, Task::Cross(_) | Task::ToSa(_) | Task::ToCard(..));
        if let Task::RunCommand(card) = task {
            self.commands.insert(card, ticket);
        }
        if !is_packet || self.tasks.len() < MAX_TASKS {
            self.by_fault.insert((id, ticket));
            self.tasks.insert(ticket, (id, task));
        }
        ticket
    }

    #[inline]
    pub fn next(&self) -> Option<Time> {
        self.tasks.first_key_value().map(|(&(at, _), _)| at).filter(|&at| at != NEVER)
    }

    fn tickets(&self, id: FaultId) -> impl Iterator<Item = Ticket> {
        self.by_fault.range((id, (Time::ZERO, 0))..=(id, (NEVER, u64::MAX))).map(|it| it.1)
    }

    pub fn has(&self, id: FaultId) -> bool {
        self.tickets(id).next().is_some()
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.tasks.contains_key(&ticket)
    }

    pub fn take(&mut self, ticket: Ticket) -> Option<(FaultId, Task)> {
        let (id, task) = self.tasks.remove(&ticket)?;
        self.by_fault.remove(&(id, ticket));
        Some((id, task))
    }

    fn take_due(&mut self, now: Time) -> Option<(FaultId, Task)> {
        self.next().filter(|&at| at <= now)?;
        self.take(*self.tasks.first_key_value()?.0)
    }

    pub fn take_all(&mut self, id: FaultId) -> Vec<Task> {
        let tickets: Vec<_> = self.tickets(id).collect();
        tickets.into_iter().filter_map(|ticket| Some(self.take(ticket)?.1)).collect()
    }

    pub fn forget_command(&mut self, card: CardId) {
        if let Some(ticket) = self.commands.remove(&card) {
            self.take(ticket);
        }
    }
}

impl Lab {
    pub(crate) fn handle_fault_timeout(&mut self) {
        for _ in 0..TASKS_AT_ONCE {
            let Some((id, task)) = self.faults.agenda.take_due(self.now) else { break };
            self.perform(id, task);
        }
    }

    pub(super) fn perform(&mut self, id: FaultId, task: Task) {
        let now = self.now();
        match task {
            Task::Start => self.start_fault(id),
            Task::Repeat => self.repeat_incident(id),
            Task::End => self.end_fault(id),
            Task::Recover => self.mend_subnet(id),
            Task::RunCommand(card) => self.run_held_command(card),
            Task::Reset(card) => self.begin_reset(card),
            Task::FinishReset(card) => self.finish_reset(card),
            Task::SettleIntx(card) => self.settle_intx(card),
            Task::Cross(crossing) => self.release_packet(crossing),
            Task::ToSa(arrival) => self.fabric.resume_mad(*arrival, now),
            Task::ToCard(card, port, packet) => {
                self.with_card(card, |card, now| card.handle_packet(port, &packet, now));
            }
        }
    }
}
