//! Cables from a file that may list each of them once, or from both ends.

use rustc_hash::FxHashMap;

use super::draft::{CableEnd, Draft, FarEnd};
use super::rate::Rate;
use super::report::{Fault, Place, Report, Topic};
use crate::topology::builder::check_size;
use crate::topology::{PortId, Topology};

struct Listed {
    ends: [PortId; 2],
    first: (Place, Rate),
    /// From the other end.
    second: Option<(Place, Rate)>,
}

#[derive(Default)]
pub struct CableList {
    cables: Vec<Listed>,
    by_ends: FxHashMap<[PortId; 2], usize>,
}

impl CableList {
    /// Takes what the first of `ends` says of its cable.
    pub fn add(&mut self, place: Place, ends: [PortId; 2], rate: Rate) -> Result<(), Fault> {
        if let Some(&index) = self.by_ends.get(&[ends[1], ends[0]]) {
            self.cables[index].second = Some((place, rate));
        } else if !self.by_ends.contains_key(&ends) {
            self.by_ends.insert(ends, self.cables.len());
            self.cables.push(Listed { ends, first: (place, rate), second: None });
        }
        check_size("ports", 2 * self.cables.len(), Topology::MAX_TOTAL_PORTS)
            .map_err(|error| place.fault(error))
    }

    pub fn add_to(self, draft: &mut Draft, report: &mut Report) -> Result<(), Fault> {
        let lists_both_ends = self.cables.iter().any(|cable| cable.second.is_some());
        for Listed { ends: [a, b], first, second } in self.cables {
            if lists_both_ends && second.is_none() {
                report.note(Topic::ListedOnce, first.0, || {
                    "this cable is listed from one end, and others from both: is the file cut off?"
                        .to_owned()
                });
            }
            for (port, far, (place, rate)) in [(a, b, first), (b, a, second.unwrap_or(first))] {
                let far = FarEnd::Port(draft.node(far.node).name.clone(), far.port);
                draft.add_end(CableEnd { place, port, far, rate, may_be_cut: false })?;
            }
        }
        Ok(())
    }
}
