//! Learns how likely a deviation is to make its trial costly.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

use crate::trial::{Change, Deviation, Site, Workload};

/// About this share of new deviations is costly.
const PRIOR: f64 = 0.2;

/// Deviations that are likely to do the same, in workloads that are alike.
pub(super) type Sort = (Workload, Deviation);
/// Far wider than a sort, so that it also tells of those that have not been tried.
type Kind = (Workload, Site, Discriminant<Change>);

#[derive(Default)]
pub(super) struct Risks {
    /// Those that made a trial costly when they were last tried.
    costly: HashSet<Sort>,
    /// How often each was costly, and how often it was tried.
    kinds: HashMap<Kind, (u32, u32)>,
}

impl Risks {
    /// From 0 to 1.
    pub fn of(&self, sort: &Sort) -> f64 {
        let (costly, tried) = self.kinds.get(&kind_of(sort)).copied().unwrap_or_default();
        match self.costly.contains(sort) {
            true => 1.0,
            false => (f64::from(costly) + PRIOR) / (f64::from(tried) + 1.0),
        }
    }

    /// A cheap trial speaks for all that it added. A costly one is blamed on the riskiest.
    pub fn learn(&mut self, added: &[Sort], was_costly: bool) {
        let most = added.iter().map(|it| self.of(it)).fold(0.0, f64::max);
        let judged: Vec<_> = added.iter().filter(|it| !was_costly || self.of(it) >= most).collect();
        for sort in judged {
            let (costly, tried) = self.kinds.entry(kind_of(sort)).or_default();
            (*costly, *tried) = (costly.saturating_add(was_costly.into()), tried.saturating_add(1));
            match was_costly {
                true => self.costly.insert(*sort),
                false => self.costly.remove(sort),
            };
        }
    }
}

fn kind_of(&(workload, Deviation { at, change, .. }): &Sort) -> Kind {
    (workload, if change.is_incident() { Site::Step } else { at }, discriminant(&change))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(bit: u16) -> Sort {
        let change = Change::Set { bit, width: 8, value: 0 };
        (Workload::Ports, Deviation { at: Site::Completion { is_send: true }, nth: 0, change })
    }

    fn unbind(at: Site) -> Sort {
        (Workload::Ports, Deviation { at, nth: 0, change: Change::Unbind })
    }

    #[test]
    fn what_has_not_been_tried_is_judged_by_its_kind_and_a_bystander_is_not_blamed() {
        let mut risks = Risks::default();
        (0..20).for_each(|bit| risks.learn(&[field(bit)], false));
        risks.learn(&[field(100), unbind(Site::Interrupt)], true);
        assert!(risks.of(&field(100)) < 0.01 && risks.of(&field(200)) < 0.01);
        assert!(risks.of(&unbind(Site::Reset)) > 0.5);

        risks.learn(&[field(200)], true);
        assert!(risks.of(&field(200)) > 0.99 && risks.of(&field(100)) < 0.1);
    }
}
