//! Which SL each path takes, and which VL that is on each link.

use super::{CheckError, Snapshot};
use crate::PortId;

/// The lane on which a port drops what the tables put there.
pub(crate) const DROP: u8 = 15;
/// The most hosts times LIDs whose SLs are kept: 23,170 hosts with one LID each.
const MAX_PATHS: usize = 1 << 29;
/// In place of a set of SLs: the SA gives no path, so nothing is sent.
pub(super) const NO_PATH: u16 = u16::MAX;

/// The VL of each SL.
pub(crate) type SlToVl = [u8; 16];

/// The SL-to-VL tables. Where none is known, SL *n* takes VL *n*.
#[derive(Default)]
pub(crate) struct Lanes {
    /// By the slot of the output port: one table, or one for each input port.
    tables: Vec<Vec<SlToVl>>,
    inputs: usize,
    pub are_known: bool,
    pub vary_by_input: bool,
    /// A bit for each SL that some port drops.
    pub dropped: u16,
}

impl Lanes {
    pub fn new(slots: usize, inputs: usize) -> Self {
        Self { tables: vec![Vec::new(); slots], inputs, ..Self::default() }
    }

    pub fn set(&mut self, slot: usize, input: u8, table: SlToVl) {
        match &mut self.tables[slot] {
            tables if tables[..] == [table] => return,
            tables if tables.is_empty() => tables.push(table),
            tables => {
                tables.resize(self.inputs, tables[0]);
                tables[usize::from(input)] = table;
                self.vary_by_input = true;
            }
        }
        self.are_known = true;
        (0..16).filter(|&sl| table[sl] == DROP).for_each(|sl| self.dropped |= 1 << sl);
    }

    pub fn has_table(&self, slot: usize) -> bool {
        !self.tables[slot].is_empty()
    }

    #[inline]
    pub fn vl(&self, slot: usize, input: u8, sl: u8) -> u8 {
        let tables = self.tables.get(slot).map_or(&[][..], Vec::as_slice);
        let table = tables.get(usize::from(input)).or(tables.first());
        table.map_or(sl.min(DROP - 1), |table| table[usize::from(sl)])
    }
}

/// For each column and sending host, a bit for each SL that it may take. None is set where that is
/// not known, and there are no entries if none is.
#[derive(Default)]
pub(super) struct PathSls {
    sls: Vec<u16>,
    hosts: usize,
}

impl PathSls {
    pub fn are_known(&self) -> bool {
        !self.sls.is_empty()
    }

    #[inline]
    pub fn of(&self, host: usize, column: usize) -> u16 {
        self.sls.get(column * self.hosts + host).copied().unwrap_or(0)
    }
}

/// The set bits of a mask of SLs or VLs.
#[inline]
pub(super) fn bits(mut mask: u16) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let bit = u8::try_from(mask.trailing_zeros()).ok().filter(|_| mask != 0)?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// The paths from one port: each a DLID, and its SL or `None` if the SA gives no path.
#[derive(Debug)]
pub struct PortPaths {
    pub(crate) port: PortId,
    pub(crate) paths: Vec<(u16, Option<u8>)>,
    /// Whether the SA has no path to any other LID.
    pub(crate) is_whole: bool,
}

impl Snapshot {
    /// Takes the SLs of the paths from some ports. The paths from others count as on SL 0.
    pub fn set_path_sls(&mut self, sources: Vec<PortPaths>) -> Result<(), CheckError> {
        let (hosts, lids) = (self.hosts.len(), self.lids.len());
        if sources.is_empty() {
            return Ok(());
        } else if hosts * lids > MAX_PATHS {
            return Err(CheckError::Refused(format!(
                "{hosts} hosts and {lids} LIDs make more than the {MAX_PATHS} paths whose SLs a check takes"
            )));
        }
        let mut sls = vec![0; hosts * lids];
        let mut by_lid = vec![0u16; 1 << u16::BITS];
        for PortPaths { port, paths, is_whole } in sources {
            let Some(host) = self.host_at(port) else { continue };
            for &(lid, sl) in &paths {
                let known = &mut by_lid[usize::from(lid)];
                *known = match (*known, sl) {
                    (0, None) => NO_PATH,
                    (known, None) => known,
                    (NO_PATH, Some(sl)) => 1 << sl,
                    (known, Some(sl)) => known | 1 << sl,
                };
            }
            for (column, &lid) in self.lids.iter().enumerate() {
                let known = by_lid[usize::from(lid)];
                sls[column * hosts + host] = if known == 0 && is_whole { NO_PATH } else { known };
            }
            paths.iter().for_each(|&(lid, _)| by_lid[usize::from(lid)] = 0);
        }
        self.path_sls = PathSls { sls, hosts };
        Ok(())
    }
}
