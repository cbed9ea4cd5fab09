//! Adds deviations where an input is known to go, and prefers those that have had least time.
//!
//! So each sort is tried early, and those that break the card or the kernel keep to their share of
//! the time.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::discriminant;
use std::rc::Rc;
use std::time::{Duration, Instant};

use device_model::Family;
use device_model::connectx::{Event, Status, Syndrome, subtype};
use ib_protocol::mad::{Attribute, Class, Method};
use libafl::Error;
use libafl::corpus::CorpusId;
use libafl::mutators::{MutationResult, Mutator};
use libafl::state::HasRand;
use libafl_bolts::Named;
use libafl_bolts::rands::Rand;

use super::risk::{Risks, Sort};
use super::scheduler::{Candidate, Notes};
use crate::trial::{Change, Deviation, Mode, Site, Sites, Trial, Workload, named_fields};

const MAX_LIST: usize = 8;
/// Of this many random deviations, the one whose sort has had least time is taken.
const RIVALS: usize = 24;
/// A costly trial takes as long as fifty cheap ones, so a smaller risk than this hardly matters.
const SMALL_RISK: f64 = 0.005;
/// From a slow answer to one that comes after the driver's time-out.
const DELAYS_US: [u32; 6] = [50, 2000, 100_000, 3_000_000, 11_000_000, 61_000_000];
const OUTAGES_MS: [u32; 4] = [1, 50, 1500, 7000];
const SUBTYPES: [u8; 6] = [
    0,
    subtype::PORT_DOWN,
    subtype::PORT_ACTIVE,
    subtype::GUID_TABLE,
    subtype::PORT_INFO,
    subtype::PKEY_TABLE,
];

pub(super) struct DeviationMutator {
    mode: Mode,
    notes: Rc<RefCell<Notes>>,
    spent: HashMap<Sort, Duration>,
    risks: Risks,
    /// What the trial in hand adds, and when it began.
    added: Vec<(Workload, Deviation)>,
    began: Instant,
}

impl DeviationMutator {
    pub fn new(mode: Mode, notes: Rc<RefCell<Notes>>) -> Self {
        let (spent, risks, added) = Default::default();
        Self { mode, notes, spent, risks, added, began: Instant::now() }
    }

    fn add(&mut self, rand: &mut impl Rand, trial: &mut Trial, sites: &Sites) {
        let (family, workload) = (trial.family(), trial.workload);
        let can_afford_costly = self.notes.borrow().can_afford_costly(workload);
        let offers =
            std::iter::repeat_with(|| random_deviation(rand, family, sites)).take(64 * RIVALS);
        let is_allowed = |it: &Deviation| {
            (self.mode == Mode::AnyValue || it.is_plausible()) && it.check(family).is_ok()
        };
        let risk = |it: &Deviation| match can_afford_costly {
            true => 0.0,
            false => self.risks.of(&sort_by_cost(workload, it)).max(SMALL_RISK),
        };
        let rank = |it: &Deviation| {
            // The bits of numbers that are not negative sort as the numbers do.
            (risk(it).to_bits(), self.spent.get(&sort_by_time(workload, it)).copied())
        };
        if let Some(deviation) = offers.flatten().filter(is_allowed).take(RIVALS).min_by_key(rank) {
            self.added.push((workload, deviation));
            trial.deviations.push(deviation);
        }
    }

    /// Counts the trial that has just run against the deviations that it added.
    fn charge(&mut self) {
        let notes = self.notes.borrow();
        // One that another deviation cut off has not been tried.
        self.added.retain(|(_, added)| notes.fired.contains(added));
        if !(notes.was_costly && notes.is_chosen_costly()) {
            let sorts: Vec<_> =
                self.added.iter().map(|(workload, it)| sort_by_cost(*workload, it)).collect();
            self.risks.learn(&sorts, notes.was_costly);
        }
        for (workload, added) in self.added.drain(..) {
            *self.spent.entry(sort_by_time(workload, &added)).or_default() += self.began.elapsed();
        }
    }
}

impl Named for DeviationMutator {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("deviations")
    }
}

impl<S: HasRand> Mutator<Candidate, S> for DeviationMutator {
    fn mutate(&mut self, state: &mut S, input: &mut Candidate) -> Result<MutationResult, Error> {
        let (rand, trial, notes) = (state.rand_mut(), &mut input.0, Rc::clone(&self.notes));
        self.began = Instant::now();
        let notes = notes.borrow();
        let Some(sites) = notes.chosen_sites().filter(|_| self.mode != Mode::Clean) else {
            return Ok(MutationResult::Mutated);
        };
        let count = trial.deviations.len();
        if count > 0 && rand.coinflip(0.2) {
            vary(rand, &mut trial.deviations, self.mode);
        } else {
            if count >= MAX_LIST || (count > 1 && rand.coinflip(0.3)) {
                trial.deviations.remove(rand.below_or_zero(count));
            }
            for _ in 0..rand.between(1, 3).min(MAX_LIST.saturating_sub(count)).max(1) {
                self.add(rand, trial, sites);
            }
        }
        Ok(MutationResult::Mutated)
    }

    fn post_exec(&mut self, _: &mut S, _: Option<CorpusId>) -> Result<(), Error> {
        self.charge();
        Ok(())
    }
}

/// Moves one deviation to a near occasion, or gives it another value.
fn vary(rand: &mut impl Rand, deviations: &mut [Deviation], mode: Mode) {
    let deviation = &mut deviations[rand.below_or_zero(deviations.len())];
    match &mut deviation.change {
        Change::Set { width, value, .. } if mode == Mode::AnyValue && rand.coinflip(0.8) => {
            *value = random_value(rand, *width);
        }
        _ => {
            deviation.nth = (deviation.nth.saturating_add(below(rand, 5))).saturating_sub(2).max(1)
        }
    }
}

fn sort_by_time(workload: Workload, deviation: &Deviation) -> Sort {
    // A driver reads the same fields as it recovers, and a probe is the quicker way to try them.
    let is_as_probe =
        workload.restarts_the_card() && matches!(deviation.change, Change::Set { .. });
    (if is_as_probe { Workload::Probe } else { workload }, sort_of(deviation))
}

/// What breaks a running card in one workload does so in the others.
fn sort_by_cost(workload: Workload, deviation: &Deviation) -> Sort {
    (if workload.restarts_the_card() { workload } else { Workload::Ports }, sort_of(deviation))
}

/// The same for deviations that are likely to do the same.
fn sort_of(deviation: &Deviation) -> Deviation {
    let Deviation { at, nth, change } = *deviation;
    let roughly = nth.checked_ilog2().unwrap_or(0);
    let (at, nth, change) = match change {
        // Each call has an error path of its own.
        Change::Fail(_) if at.is_command() => (at, nth.min(24 + roughly), Change::Fail(0)),
        Change::Fail(_) => (at, roughly, change),
        Change::Set { bit, width, value } => {
            let size = if value == all_ones(width) { 2 } else { i64::from(value != 0) };
            (at, 0, Change::Set { bit, width, value: size })
        }
        Change::Output(value) => (Site::Step, 0, Change::Output(value.signum())),
        Change::Raise { .. } | Change::Receive { .. } => (Site::Step, 0, change),
        Change::Lose | Change::Repeat | Change::DelayUs(_) if !at.is_command() => (at, 0, change),
        Change::Lose | Change::Repeat | Change::DelayUs(_) => (Site::Interrupt, 1, change),
        // A race is about its moment.
        _ if at.is_moment() => (at, roughly, change),
        Change::Unbind => (at, 0, change),
        _ => (Site::Interrupt, 0, change),
    };
    Deviation { at, nth, change }
}

fn random_deviation(rand: &mut impl Rand, family: Family, sites: &Sites) -> Option<Deviation> {
    let (mut at, mut count) = rand.choose(sites)?;
    let change = match rand.below_or_zero(104) {
        0..50 => random_field(rand, family, *at)?,
        50..70 if at.is_command() => Change::Fail(named(rand, |it| Status(it).name())),
        50..70 => Change::Fail(named(rand, |it| Syndrome(it).name())),
        70 => Change::Fail(below(rand, 256)),
        71..73 => Change::Output(random_value(rand, 64)),
        73..78 => Change::Lose,
        78..82 => Change::Repeat,
        82..88 => Change::DelayUs(rand.choose(DELAYS_US)?),
        88..92 => {
            let event = named(rand, |it| Event(it).name());
            let has_subtype = matches!(Event(event), Event::PORT_CHANGE | Event::PORT_MANAGEMENT);
            Change::Raise {
                event,
                subtype: rand.choose(SUBTYPES).filter(|_| has_subtype).unwrap_or(0),
            }
        }
        92 => Change::Receive {
            class: named(rand, |it| Class(it).name()),
            method: named(rand, |it| Method(it).name()),
            attribute: named(rand, |it| Attribute(it.into()).name()).into(),
        },
        93 | 94 => Change::Interrupt(below(rand, 4)),
        95 => Change::Reset,
        96 => Change::Catastrophe,
        97 => Change::AllOnesMs(rand.choose(OUTAGES_MS)?),
        98 | 99 => {
            Change::LinkDown { port: 1 + below::<u8>(rand, 2), ms: rand.choose(OUTAGES_MS)? }
        }
        _ => Change::Unbind,
    };
    // Most sites are commands, and to an incident one is much like the next. So each kind of site
    // gets an equal chance.
    if change.is_incident() {
        let mut kinds: Vec<_> = sites.keys().map(discriminant).collect();
        kinds.dedup();
        let kind = rand.choose(kinds)?;
        let alike: Vec<_> = sites.iter().filter(|(site, _)| discriminant(*site) == kind).collect();
        (at, count) = rand.choose(alike)?;
    }
    Some(Deviation { at: *at, nth: 1 + below::<u32>(rand, *count), change })
}

fn random_field(rand: &mut impl Rand, family: Family, at: Site) -> Option<Change> {
    let fields = named_fields(family, at);
    // A command with no named field has no output mailbox.
    let (_, named) = rand.choose(&fields)?;
    // The driver also reads fields that this card leaves zero.
    let (bit, width) = match rand.coinflip(0.15) {
        true => (8 * rand.below_or_zero(at.bytes(family)), 8),
        false => (named.start, named.width),
    };
    let (bit, width) = (bit.try_into().ok()?, width.try_into().ok()?);
    Some(Change::Set { bit, width, value: random_value(rand, width) })
}

fn random_value(rand: &mut impl Rand, width: u8) -> i64 {
    let power = 1_i64 << rand.below_or_zero(width.into());
    all_ones(width)
        & match rand.below_or_zero(10) {
            0..4 => -1,
            4 | 5 => 0,
            6 => below(rand, 17),
            7 => power,
            8 => power.wrapping_sub(1),
            _ => rand.next().cast_signed(),
        }
}

fn all_ones(width: u8) -> i64 {
    u64::MAX.checked_shr(64 - u32::from(width)).unwrap_or(0).cast_signed()
}

fn below<T: TryFrom<u64> + Default>(rand: &mut impl Rand, bound: u32) -> T {
    T::try_from(rand.next() % u64::from(bound.max(1))).unwrap_or_default()
}

/// One of the byte values that have a name.
fn named(rand: &mut impl Rand, name: impl Fn(u8) -> Option<&'static str>) -> u8 {
    let known: Vec<u8> = (0..=u8::MAX).filter(|&value| name(value).is_some()).collect();
    rand.choose(known).unwrap_or_default()
}

#[cfg(test)]
mod tests {

    use libafl_bolts::rands::StdRand;

    use super::*;
    use crate::trial::Opcode;

    fn mutated(mode: Mode) -> Vec<Trial> {
        let sites = Sites::from([
            (Site::Command(Opcode::Named("QUERY_DEV_CAP")), 1),
            (Site::Command(Opcode::Named("MAP_ICM")), 40),
            (Site::Query(Class::SUBNET, Attribute::PORT_INFO), 4),
            (Site::Event(Event::COMMAND), 90),
            (Site::Completion { is_send: false }, 3),
            (Site::Mad(Class::ADMINISTRATION, Attribute(0x38)), 2),
            (Site::Interrupt, 90),
            (Site::Step, 2),
            (Site::Reset, 1),
        ]);
        let (mut rand, mut mutator) =
            (StdRand::with_seed(1), DeviationMutator::new(mode, Rc::default()));
        let trials = (0..1500).map(|_| {
            let mut trial = Trial::clean("connectx3", Workload::Probe);
            mutator.add(&mut rand, &mut trial, &sites);
            mutator.notes.borrow_mut().fired.clone_from(&trial.deviations);
            mutator.charge();
            vary(&mut rand, &mut trial.deviations, mode);
            trial
        });
        trials.collect()
    }

    #[test]
    fn plausible_mode_never_makes_a_value_up() {
        for trial in mutated(Mode::Plausible) {
            assert_eq!(trial.mode(), Mode::Plausible, "{trial:?}");
            assert!(!matches!(trial.deviations[0].change, Change::Set { .. } | Change::Output(_)));
        }
    }

    #[test]
    fn every_trial_survives_being_stored() {
        for trial in mutated(Mode::AnyValue) {
            assert_eq!(Trial::from_json(&trial.to_json()), Ok(trial));
        }
    }

    #[test]
    fn nearly_every_field_is_tried_early() {
        let at = Site::Command(Opcode::Named("QUERY_DEV_CAP"));
        let trials = mutated(Mode::AnyValue);
        let is_tried = |start: usize| {
            trials.iter().map(|trial| trial.deviations[0]).any(|it| {
                it.at == at
                    && matches!(it.change, Change::Set { bit, .. } if usize::from(bit) == start)
            })
        };
        let fields = named_fields(Family::Mlx4, at);
        let tried = fields.iter().filter(|(_, span)| is_tried(span.start)).count();
        assert!(tried * 10 >= fields.len() * 9, "{tried} of {}", fields.len());
    }
}
