//! The commands on flow tables, their groups, their rules and their counters.

use std::cell::Cell;

use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure, fail};

use super::caps::{LOG_DESTINATIONS, LOG_FLOW_INDEXES, LOG_FLOWS};
use super::objects::Kind;
use super::{Executor, Outcome, created, done, found, reply};
use crate::mlx5::abi::command::{HEAD, Status};
use crate::mlx5::abi::flow::{
    Action, DESTINATIONS, Destination, DestinationKind, FlowCommand, FlowContext, FlowCounterQuery,
    Headers, MASK, MATCH_BYTES, VALUE,
};
use crate::mlx5::steering::{Group, Rule, Table};
use crate::refusal::Refusal;

/// The opcode modifier with which a rule is changed, or the root taken away.
const REPLACE: u16 = 1;

impl Executor<'_> {
    fn flow_command(&self) -> Result<FlowCommand, Refusal> {
        let command: FlowCommand = self.read(0)?;
        ensure!(
            command.table_kind() == 0,
            UNSUPPORTED,
            "the card has flow tables only for the frames that it receives"
        );
        Ok(command)
    }

    fn table(&mut self) -> Result<&mut Table, Refusal> {
        let number = self.flow_command()?.table();
        found(self.hca.setup.steering.tables.get_mut(number))
    }

    fn next_table(&self) -> Result<Option<u32>, Refusal> {
        let command = self.flow_command()?;
        let next = (command.on_miss() == 1).then(|| command.next_table());
        next.map(|next| self.check(Kind::FlowTable, next).map(|()| next)).transpose()
    }

    fn admit_entry(&self) -> Result<(), Refusal> {
        let most = 1 << LOG_FLOWS;
        ensure!(
            self.hca.setup.steering.entries < most,
            LIMIT_EXCEEDED,
            "the flow tables already have {most} groups and rules"
        );
        Ok(())
    }

    pub(super) fn create_flow_table(&mut self) -> Outcome {
        let (log_entries, next) = (self.flow_command()?.log_entries(), self.next_table()?);
        ensure!(
            log_entries <= LOG_FLOW_INDEXES,
            LIMIT_EXCEEDED,
            "a flow table may have 2^{LOG_FLOW_INDEXES} entries"
        );
        let number = self.free_number(Kind::FlowTable)?;
        self.hca
            .setup
            .steering
            .tables
            .insert(number, Table { log_entries, next, ..Table::default() });
        created(number)
    }

    pub(super) fn modify_flow_table(&mut self) -> Outcome {
        self.table()?.next = self.next_table()?;
        done()
    }

    pub(super) fn destroy_flow_table(&mut self) -> Outcome {
        let (number, groups) = (self.flow_command()?.table(), self.table()?.groups.len());
        if groups != 0 {
            fail!(Status::BAD_RESOURCE_STATE, STILL_IN_USE, "the table still has {groups} groups");
        }
        let steering = &mut self.hca.setup.steering;
        steering.tables.remove(number);
        steering.root.take_if(|root| *root == number);
        done()
    }

    pub(super) fn set_root(&mut self) -> Outcome {
        let root = Some(self.flow_command()?.table()).filter(|_| self.header().opmod() != REPLACE);
        root.map(|root| self.check(Kind::FlowTable, root)).transpose()?;
        self.hca.setup.steering.root = root;
        done()
    }

    pub(super) fn create_flow_group(&mut self) -> Outcome {
        let (command, mask): (_, Headers) = (self.flow_command()?, self.read(MASK)?);
        let is_outer =
            self.bytes(MASK, MATCH_BYTES)?[Headers::SIZE..].iter().all(|&byte| byte == 0);
        ensure!(is_outer, UNSUPPORTED, "the card matches only the outer headers of a frame");
        self.admit_entry()?;
        let steering = &mut self.hca.setup.steering;
        steering.groups_made = steering.groups_made % 0xff_ffff + 1;
        let (number, indexes) =
            (steering.groups_made, command.first_index()..=command.last_index());
        let table = self.table()?;
        let overlaps = |other: &Group| {
            other.indexes.start() <= indexes.end() && indexes.start() <= other.indexes.end()
        };
        if indexes.is_empty()
            || indexes.end() >> table.log_entries != 0
            || table.groups.iter().any(|(&other, group)| other == number || overlaps(group))
        {
            bail!(
                BAD_PARAMETER,
                "the indexes {indexes:?} are not free in a table of 2^{}",
                table.log_entries
            );
        }
        table.groups.insert(number, Group { indexes, mask });
        self.hca.setup.steering.entries += 1;
        created(number)
    }

    pub(super) fn destroy_flow_group(&mut self) -> Outcome {
        let (number, table) = (self.flow_command()?.group(), self.table()?);
        let rules = table.rules.range(found(table.groups.get(&number))?.indexes.clone()).count();
        if rules != 0 {
            fail!(Status::BAD_RESOURCE_STATE, STILL_IN_USE, "the group still has {rules} rules");
        }
        table.groups.remove(&number);
        self.hca.setup.steering.entries -= 1;
        done()
    }

    fn destinations(&self, context: &FlowContext) -> Result<Vec<Destination>, Refusal> {
        let (count, most) = (context.destinations() as usize, 1 << LOG_DESTINATIONS);
        ensure!(count <= most, LIMIT_EXCEEDED, "a rule may have {most} destinations");
        let count = if context.action() == Action::FORWARD { count } else { 0 };
        let listed = self.bytes(DESTINATIONS, count * Destination::SIZE)?.as_chunks().0.iter();
        let checked = listed.map(|&bytes| Destination(bytes)).map(|to| match to.kind() {
            DestinationKind::TABLE => self.check(Kind::FlowTable, to.number()).map(|()| to),
            DestinationKind::TIR => self.check(Kind::Tir, to.number()).map(|()| to),
            other => bail!(UNSUPPORTED, "a rule leads to tables and TIRs, and not to {other}"),
        });
        checked.collect()
    }

    fn counter_of(&self, context: &FlowContext) -> Result<u32, Refusal> {
        ensure!(context.counters() == 1, UNSUPPORTED, "a rule that counts has one counter");
        let at = DESTINATIONS + context.destinations() as usize * Destination::SIZE;
        let number = self.read::<Destination>(at)?.number();
        self.check(Kind::FlowCounter, number).map(|()| number)
    }

    pub(super) fn allocate_flow_counter(&mut self) -> Outcome {
        ensure!(self.header().argument() == 0, UNSUPPORTED, "flow counters are made one at a time");
        let number = self.free_number(Kind::FlowCounter)?;
        self.hca.setup.steering.counters.insert(number, Cell::default());
        created(number)
    }

    pub(super) fn query_flow_counter(&self) -> Outcome {
        let query: FlowCounterQuery = self.read(0)?;
        ensure!(query.bulk() <= 1, UNSUPPORTED, "flow counters are read one at a time");
        let counter = found(self.hca.setup.steering.counters.get(query.counter()))?;
        reply(HEAD, &if query.clear() { counter.take() } else { counter.get() }.0)
    }

    pub(super) fn set_rule(&mut self) -> Outcome {
        let (index, context, value): (_, FlowContext, Headers) =
            (self.flow_command()?.index(), self.read(MASK)?, self.read(VALUE)?);
        let (counts, context) = (context.counts(), context.with_counts(false));
        let (action, flow_tag, replaces) =
            (context.action(), context.flow_tag(), self.header().opmod() == REPLACE);
        ensure!(
            action.name().is_some(),
            UNSUPPORTED,
            "a rule can forward, allow or drop, and not {action}"
        );
        let destinations = self.destinations(&context)?;
        let counter = counts.then(|| self.counter_of(&context)).transpose()?;
        if !replaces {
            self.admit_entry()?;
        }
        let table = self.table()?;
        let &Group { ref indexes, mask } = found(table.groups.get(&context.group()))?;
        ensure!(
            indexes.contains(&index),
            BAD_PARAMETER,
            "the group has the indexes {indexes:?}, and not {index}"
        );
        if table.rules.contains_key(&index) != replaces {
            bail!(BAD_OBJECT, "index {index} has {} rule", if replaces { "no" } else { "another" });
        }
        table.rules.insert(index, Rule { mask, value, action, flow_tag, destinations, counter });
        self.hca.setup.steering.entries += usize::from(!replaces);
        done()
    }

    pub(super) fn delete_rule(&mut self) -> Outcome {
        let index = self.flow_command()?.index();
        found(self.table()?.rules.remove(&index))?;
        self.hca.setup.steering.entries -= 1;
        done()
    }
}
