//! The commands on keys, and on what only keys use: device memory and signature vectors.

use ib_protocol::{bail, ensure};

use super::objects::Kind;
use super::{Executor, Outcome, created, done, found, reply};
use crate::connectx::UNIT;
use crate::hca::Ending;
use crate::mlx5::abi::command::{CONTEXT, DeviceRange, HEAD, NewKey, PAGES, SpecialKeys};
use crate::mlx5::abi::context::{KeyContext, KeyMode};
use crate::mlx5::abi::paging::NULL_KEY;
use crate::mlx5::abi::signature::NewVectors;
use crate::refusal::require;

/// In one command.
const MAX_VECTORS: u8 = 4;

impl Executor<'_> {
    pub(super) fn create_key(&mut self) -> Outcome {
        let (command, mut context): (NewKey, KeyContext) = (self.read(0)?, self.read(CONTEXT)?);
        let has_rights = command.has_page_rights();
        ensure!(
            command.others() == 0 && self.header().number() == 0,
            UNSUPPORTED,
            "the card makes keys for this function alone, and chooses their numbers"
        );
        require(!has_rights || self.hca.profile.features.on_demand_paging, "on-demand paging")?;
        self.check(Kind::Pd, context.pd())?;
        // A driver may count a page more than it lists, for a region that starts inside a page.
        let listed = self.input.get(PAGES..).unwrap_or_default();
        let mut list = &listed[..(command.list_units() as usize).min(listed.len() / UNIT) * UNIT];
        let pinned;
        match context.full_mode() {
            KeyMode::INDIRECT | KeyMode::FIXED => {}
            KeyMode::PAGED if command.is_in_umem() => {
                (context, pinned) =
                    self.umem(command.umem())?.key(context, command.umem_offset())?;
                list = &pinned;
            }
            _ if command.is_in_umem() || self.user().is_some() => {
                bail!(DEVX_REFUSED, "a process's key lists other keys, or lies in its user memory");
            }
            _ => {}
        }
        let index = self.free_number(Kind::Key)?;
        self.hca.memory.create_key((index, context), (list, has_rights), &self.hca.profile)?;
        created(index)
    }

    /// Linux reads an indirect key's pieces, to find the regions behind a page fault.
    pub(super) fn query_key(&self, index: u32) -> Outcome {
        let key = found(self.hca.memory.keys.by_index.get(index))?;
        let mut output = reply(HEAD, &key.context().0)?;
        output.resize(PAGES, 0);
        output.extend(key.listed_pieces().take(self.room.saturating_sub(PAGES)));
        Ok(output)
    }

    pub(super) fn destroy_key(&mut self, index: u32) -> Outcome {
        let key = found(self.hca.memory.keys.by_index.remove(index))?;
        self.hca.freed_keys.remember(key.freed(index, Ending::Deregistered), self.hca.now);
        done()
    }

    pub(super) fn query_special_keys(&self) -> Outcome {
        let keys = SpecialKeys::default().with_reserved_lkey(self.hca.profile.limits.reserved_lkey);
        Ok(keys.with_null_key(NULL_KEY).0.into())
    }

    pub(super) fn allocate_device_memory(&mut self) -> Outcome {
        require(self.hca.profile.features.device_memory, "device memory")?;
        let range: DeviceRange = self.read(HEAD)?;
        self.hca.memory.device.allocate(range, &self.hca.profile)?;
        reply(8, &range.start().to_be_bytes())
    }

    pub(super) fn free_device_memory(&mut self) -> Outcome {
        let start = self.read::<DeviceRange>(HEAD)?.start();
        found(self.hca.memory.device.free(start)).and(done())
    }

    pub(super) fn create_signature_vectors(&mut self) -> Outcome {
        require(self.hca.profile.features.signature, "signatures")?;
        let new: NewVectors = self.read(0)?;
        let most = self.user().map_or(MAX_VECTORS, |_| 1);
        ensure!(
            (1..=most).contains(&new.count()),
            BAD_PARAMETER,
            "the command makes from 1 to {most} PSVs"
        );
        self.check(Kind::Pd, new.pd())?;
        // Each search goes on behind the last, so only a lack of numbers can give one twice.
        let numbers: Vec<_> =
            (0..new.count()).map(|_| self.free_number(Kind::Psv)).collect::<Result<_, _>>()?;
        ensure!(!numbers[1..].contains(&numbers[0]), LIMIT_EXCEEDED, "too many PSVs are alive");
        let mut output = created(numbers[0])?;
        for number in numbers {
            self.hca.setup.signature_vectors.insert(number, new.pd());
            output.extend(number.to_be_bytes());
        }
        Ok(output)
    }
}
