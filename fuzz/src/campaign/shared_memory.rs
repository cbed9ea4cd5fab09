//! Shared memory for LibAFL's messages that does not outlive a campaign, even one that is killed.
//! Only the user can attach it.

use std::sync::{Arc, OnceLock};

use libafl::Error;
use libafl_bolts::llmp::{LlmpBrokerInner, LlmpClient, LlmpSharedMap};
use libafl_bolts::shmem::{ShMem, ShMemDescription, ShMemId, ShMemProvider, StdShMemProvider};
use serde::{Deserialize, Serialize};

type Segment = <StdShMemProvider as ShMemProvider>::ShMem;

#[derive(Clone, Debug, Default)]
pub(super) struct Unlinked {
    system: StdShMemProvider,
    /// A broker's first segment is the one that its clients read, and it does not say which it is.
    first: Arc<OnceLock<ShMemDescription>>,
}

/// A worker's way to the broker. LibAFL's own is a TCP port, which any user could reach.
#[derive(Serialize, Deserialize)]
pub(super) struct Pages {
    to_broker: ShMemDescription,
    from_broker: ShMemDescription,
}

impl Pages {
    /// Gives the broker a new client. `memory` is what the broker was made with.
    pub fn register(
        broker: &mut LlmpBrokerInner<Segment, Unlinked>,
        memory: &mut Unlinked,
    ) -> Result<Self, Error> {
        let from_broker = *memory.first.get().ok_or_else(|| Error::empty("the broker's page"))?;
        let segment = memory.new_shmem(from_broker.size)?;
        let to_broker = segment.description();
        broker.register_client(LlmpSharedMap::new(broker.peek_next_client_id(), segment));
        Ok(Self { to_broker, from_broker })
    }

    pub fn attach(&self) -> Result<LlmpClient<Segment, Unlinked>, Error> {
        let mut memory = Unlinked::default();
        let to_broker = memory.shmem_from_description(self.to_broker)?;
        let from_broker = memory.shmem_from_description(self.from_broker)?;
        LlmpClient::on_existing_shmem(memory, to_broker, None, from_broker, None)
    }
}

impl ShMemProvider for Unlinked {
    type ShMem = Segment;

    fn new() -> Result<Self, Error> {
        Ok(Self::default())
    }

    /// Linux keeps a removed segment, and lets others attach it, for as long as one process has it.
    #[allow(unsafe_code, reason = "neither std nor rustix has System V's shared memory")]
    fn new_shmem(&mut self, size: usize) -> Result<Self::ShMem, Error> {
        let segment = self.system.new_shmem(size)?;
        self.first.get_or_init(|| segment.description());
        // SAFETY: IPC_RMID does not use the pointer, and the segment stays mapped.
        unsafe { libc::shmctl(segment.id().into(), libc::IPC_RMID, std::ptr::null_mut()) };
        Ok(segment)
    }

    fn shmem_from_id_and_size(&mut self, id: ShMemId, size: usize) -> Result<Self::ShMem, Error> {
        self.system.shmem_from_id_and_size(id, size)
    }
}
