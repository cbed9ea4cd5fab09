//! Shared memory for LibAFL's messages that does not outlive a campaign, even one that is killed.

use libafl::Error;
use libafl_bolts::shmem::{ShMem, ShMemId, ShMemProvider, StdShMemProvider};

#[derive(Clone, Debug, Default)]
pub(super) struct Unlinked(StdShMemProvider);

impl ShMemProvider for Unlinked {
    type ShMem = <StdShMemProvider as ShMemProvider>::ShMem;

    fn new() -> Result<Self, Error> {
        StdShMemProvider::new().map(Self)
    }

    /// Linux keeps a removed segment, and lets others attach it, for as long as one process has it.
    #[allow(unsafe_code, reason = "neither std nor rustix has System V's shared memory")]
    fn new_shmem(&mut self, size: usize) -> Result<Self::ShMem, Error> {
        let segment = self.0.new_shmem(size)?;
        // SAFETY: IPC_RMID does not use the pointer, and the segment stays mapped.
        unsafe { libc::shmctl(segment.id().into(), libc::IPC_RMID, std::ptr::null_mut()) };
        Ok(segment)
    }

    fn shmem_from_id_and_size(&mut self, id: ShMemId, size: usize) -> Result<Self::ShMem, Error> {
        self.0.shmem_from_id_and_size(id, size)
    }
}
