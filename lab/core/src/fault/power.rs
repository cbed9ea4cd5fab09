//! Faults of a guest's power. The lab only keeps account: its owner stops and starts the machine.

use std::collections::{BTreeMap, BTreeSet};

use super::FaultId;
use crate::GuestId;

/// What a lab wants of a guest's machine. The counts tell an owner that looks late what it missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Power {
    /// Whether it has no power.
    pub is_off: bool,
    /// Whether its processors stand still.
    pub is_frozen: bool,
    /// How often its power has been cut.
    pub cuts: u64,
    /// How often `power-on` has been given, which also starts a machine that has stopped by itself.
    pub starts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outage {
    Off,
    Frozen,
}

#[derive(Default)]
pub(crate) struct PowerFaults {
    outages: BTreeMap<FaultId, (GuestId, Outage)>,
    wanted: BTreeMap<GuestId, Power>,
    changed: BTreeSet<GuestId>,
}

impl PowerFaults {
    pub fn begin(&mut self, id: FaultId, guest: GuestId, outage: Outage) {
        self.outages.insert(id, (guest, outage));
        self.update(guest).cuts += u64::from(outage == Outage::Off);
    }

    pub fn end(&mut self, id: FaultId) {
        if let Some((guest, _)) = self.outages.remove(&id) {
            self.update(guest);
        }
    }

    pub fn ask_for_start(&mut self, guest: GuestId) {
        self.update(guest).starts += 1;
    }

    /// The faults that keep a guest so.
    pub fn causes(&self, guest: GuestId, outage: Outage) -> Vec<FaultId> {
        self.outages.iter().filter(|(_, it)| **it == (guest, outage)).map(|(&id, _)| id).collect()
    }

    pub fn poll(&mut self) -> Option<(GuestId, Power)> {
        self.changed.pop_first().map(|guest| (guest, self.wanted[&guest]))
    }

    fn update(&mut self, guest: GuestId) -> &mut Power {
        let has = |outage| self.outages.values().any(|it| *it == (guest, outage));
        let power = self.wanted.entry(guest).or_default();
        (power.is_off, power.is_frozen) = (has(Outage::Off), has(Outage::Frozen));
        self.changed.insert(guest);
        power
    }
}
