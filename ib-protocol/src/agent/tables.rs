//! A port's P_Key, GUID, SL-to-VL and arbitration tables. Each takes memory only once it is used.

use super::{Agent, AgentEvent};
use crate::mad::{Status, table_block};
use crate::{Guid, PKey};

type Block = [u8; 64];
type SlToVl = [u8; 8];

const PKEYS_PER_BLOCK: usize = 32;
const GUIDS_PER_BLOCK: usize = 8;
/// The bytes of the eight entries that each arbitration table has.
const ARBITRATION_LEN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tables {
    pub pkeys: Box<[PKey]>,
    pkey_cap: u16,
    sl_to_vl: SlToVl,
    /// A bit for each lane that neither arbitration table gives a weight.
    pub starved: u16,
    rare: Option<Box<RareTables>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct RareTables {
    /// By index; entry 0 is unused, as the port GUID cannot change.
    aliases: Vec<Guid>,
    /// By input port, once a switch's inputs differ.
    sl_to_vl: Vec<SlToVl>,
    /// Low priority, then high.
    arbitration: [Option<[u8; ARBITRATION_LEN]>; 2],
}

impl Tables {
    pub fn new(pkey_cap: u16) -> Self {
        Self { pkeys: Box::new([PKey::DEFAULT]), pkey_cap, ..Self::default() }
    }

    fn aliases(&self) -> &[Guid] {
        self.rare.as_ref().map_or(&[], |rare| &rare.aliases)
    }

    pub fn alias(&self, index: usize) -> Guid {
        self.aliases().get(index).copied().unwrap_or_default()
    }

    pub fn has_alias(&self, guid: Guid) -> bool {
        guid.0 != 0 && self.aliases().contains(&guid)
    }

    /// Low priority, then high, once an SM has written both.
    pub fn arbitration(&self) -> Option<[[[u8; 2]; ARBITRATION_LEN / 2]; 2]> {
        let [low, high] = self.rare.as_ref()?.arbitration;
        Some([low?, high?].map(|table| std::array::from_fn(|entry| table.as_chunks().0[entry])))
    }

    #[inline]
    pub fn sl_to_vl(&self, input: u8) -> &SlToVl {
        let own = self.rare.as_ref().and_then(|rare| rare.sl_to_vl.get(usize::from(input)));
        own.unwrap_or(&self.sl_to_vl)
    }
}

/// Stores `values` from `table[start]` on, and returns a bit for each that differed.
fn overwrite<T: Copy + Default + PartialEq>(
    table: &mut Vec<T>,
    start: usize,
    values: impl Iterator<Item = T>,
) -> u32 {
    let mut changed = 0;
    for (offset, value) in values.enumerate() {
        if table.get(start + offset).copied().unwrap_or_default() != value {
            table.resize(table.len().max(start + offset + 1), T::default());
            table[start + offset] = value;
            changed |= 1 << offset;
        }
    }
    while table.pop_if(|last| *last == T::default()).is_some() {}
    changed
}

impl Agent {
    pub(super) fn pkey_block(
        &mut self,
        port: u8,
        block: u16,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        let tables = &mut self.port_mut(port).tables;
        let start = usize::from(block) * PKEYS_PER_BLOCK;
        let room = usize::from(tables.pkey_cap).saturating_sub(start);
        if room == 0 {
            return Err(Status::INVALID_VALUE);
        }
        if let Some(new) = new {
            let keys = new.as_chunks().0.iter().map(|&key| PKey(u16::from_be_bytes(key)));
            let mut pkeys = std::mem::take(&mut tables.pkeys).into_vec();
            let entries = overwrite(&mut pkeys, start, keys.take(room));
            tables.pkeys = pkeys.into();
            if entries != 0 {
                self.emit(AgentEvent::PKeysChanged { port, block, entries });
            }
        }
        Ok(table_block((start..).map(|index| self.port(port).pkey(index).0.to_be_bytes())))
    }

    pub(super) fn guid_block(
        &mut self,
        number: u8,
        block: u32,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        let port = self.port_mut(number);
        let block = u8::try_from(block).map_err(|_| Status::INVALID_VALUE)?;
        let start = usize::from(block) * GUIDS_PER_BLOCK;
        let room = usize::from(port.info.guid_cap()).saturating_sub(start);
        if room == 0 {
            return Err(Status::INVALID_VALUE);
        }
        if let Some(mut new) = new {
            if block == 0 {
                new[..size_of::<Guid>()].fill(0);
            }
            let guids = new.as_chunks().0.iter().map(|&guid| Guid(u64::from_be_bytes(guid)));
            let aliases = &mut port.tables.rare.get_or_insert_default().aliases;
            let [entries, ..] = overwrite(aliases, start, guids.take(room)).to_le_bytes();
            if entries != 0 {
                self.emit(AgentEvent::GuidsChanged { port: number, block, entries });
            }
        }
        let gids = (start..).map(|index| self.port(number).gid(index).unwrap_or_default());
        Ok(table_block(gids.map(|gid| gid.guid().0.to_be_bytes())))
    }

    /// Sets the table for packets from `input`, or from every port.
    pub(super) fn set_sl_to_vl(&mut self, port: u8, input: Option<u8>, table: SlToVl) {
        let inputs = usize::from(self.port_count()) + 1;
        let tables = &mut self.port_mut(port).tables;
        match input {
            Some(input) if *tables.sl_to_vl(input) != table => {
                let by_input = &mut tables.rare.get_or_insert_default().sl_to_vl;
                by_input.resize(inputs, tables.sl_to_vl);
                by_input[usize::from(input)] = table;
            }
            Some(_) => {}
            None => {
                tables.sl_to_vl = table;
                tables.rare.iter_mut().for_each(|rare| rare.sl_to_vl = Vec::new());
            }
        }
    }

    pub(super) fn arbitration_block(
        &mut self,
        port: u8,
        block: u16,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        // Blocks 2 and 4 hold entries 32 and up, and a switch's port 0 has none.
        let priority = match block {
            1 if port != 0 => 0,
            3 if port != 0 => 1,
            _ => return Err(Status::INVALID_VALUE),
        };
        let Tables { rare, starved, .. } = &mut self.port_mut(port).tables;
        if let Some(new) = new {
            let tables = &mut rare.get_or_insert_default().arbitration;
            tables[priority] = new.first_chunk().copied();
            // Until an SM has written both, the firmware's own weights serve every lane.
            if let [Some(low), Some(high)] = tables {
                let entries = low.chunks(2).chain(high.chunks(2)).filter(|entry| entry[1] != 0);
                *starved = !entries.fold(0, |lanes, entry| lanes | 1 << (entry[0] & 0xf));
            }
        }
        Ok(table_block(rare.as_ref().and_then(|rare| rare.arbitration[priority])))
    }
}
