//! The multicast table: a hash table in ICM whose chains the driver keeps.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{Gid, diagnosis};
use rustc_hash::FxHashSet;

use super::{Memory, Table};
use crate::mlx4::abi::mailbox::{GroupEntry, GroupMember};

/// Far longer than a fair hash makes a chain; only a loop gets here.
const MAX_CHAIN: usize = 256;

#[derive(Default)]
pub(crate) struct Groups {
    pub table: Table,
    pub buckets: u32,
    /// The entries that WRITE_MCG has written. The rest read as zero, whatever ICM holds.
    pub written: FxHashSet<u32>,
}

impl Groups {
    /// Any hash would do. FNV-1a, folded, spreads MGIDs that differ in one byte.
    pub fn bucket(&self, mgid: Gid) -> u32 {
        let hash = mgid.0.iter().fold(0x811c_9dc5_u32, |hash, &byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        (hash ^ hash >> 16) & self.buckets.saturating_sub(1)
    }

    /// The index of a group's entry, and how many members it has.
    fn find(&self, memory: &Memory, (mgid, protocol): (Gid, u8)) -> Result<Option<(u32, u32)>> {
        let mut index = self.bucket(mgid);
        for _ in 0..MAX_CHAIN {
            if !self.written.contains(&index) {
                return Ok(None);
            }
            let entry: GroupEntry = memory.read_icm(self.table.address(index))?;
            if entry.mgid() == mgid && entry.protocol() == protocol {
                return Ok(Some((index, entry.members().min(self.max_members()))));
            }
            index = entry.next();
            if index == 0 {
                return Ok(None);
            }
        }
        Err(diagnosis!(BAD_PARAMETER, "the multicast table's chain for {mgid} does not end"))
    }

    /// Appends the members of a group of a protocol, which is 0 for MGIDs.
    pub fn members(
        &self,
        memory: &Memory,
        group: (Gid, u8),
        out: &mut Vec<transport::GroupMember>,
    ) -> Result<()> {
        let Some((index, count)) = self.find(memory, group)? else { return Ok(()) };
        let first = self.table.address(index).plus(GroupEntry::SIZE as u64);
        for place in 0..u64::from(count) {
            let member: GroupMember =
                memory.read_icm(first.plus(place * GroupMember::SIZE as u64))?;
            out.push(transport::GroupMember {
                qpn: member.qpn(),
                blocks_loopback: member.block_loopback(),
            });
        }
        Ok(())
    }

    pub fn max_members(&self) -> u32 {
        let room = usize::from(self.table.entry_bytes).saturating_sub(GroupEntry::SIZE);
        u32::try_from(room / GroupMember::SIZE).unwrap_or(0)
    }
}
