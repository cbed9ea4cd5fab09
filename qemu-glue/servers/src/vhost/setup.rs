//! What the socket's thread tells the lab's thread.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vhost_user_backend::{VringMutex, VringT};
use vm_memory::{GuestAddress, GuestMemoryAtomic, GuestMemoryMmap};

use super::error::Violation;
use super::memory::Memory;

pub const ACCESSES: usize = 0;
pub const INTERRUPTS: usize = 1;
pub const QUEUES: usize = 2;
/// What User-Mode Linux asks for.
pub const MAX_QUEUE: u16 = 256;

pub type AddressSpace = GuestMemoryAtomic<GuestMemoryMmap>;

pub type Ending = crate::sockets::Ending<Violation>;

/// What a client has handed over.
#[derive(Clone, Default)]
pub struct Resources {
    pub memory: Option<Arc<Memory>>,
    pub kicks: [Option<Arc<File>>; QUEUES],
    pub calls: [Option<Arc<File>>; QUEUES],
}

/// One connection's state. Its locks are never held across a call that can block.
pub struct Setup {
    pub address_space: AddressSpace,
    pub queues: [VringMutex; QUEUES],
    resources: Mutex<Resources>,
    ending: Mutex<Option<Ending>>,
    changed: AtomicBool,
    /// An eventfd that announces each change.
    wake: Option<Arc<OwnedFd>>,
}

impl Setup {
    pub fn new(wake: Option<Arc<OwnedFd>>) -> io::Result<Arc<Self>> {
        // Only a whole new table gets rid of this region, which shows up one that was added to.
        let placeholder = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 1)]);
        let address_space = AddressSpace::new(placeholder.map_err(io::Error::other)?);
        let queue = || VringMutex::new(address_space.clone(), MAX_QUEUE).map_err(io::Error::other);
        Ok(Arc::new(Self {
            queues: [queue()?, queue()?],
            address_space,
            resources: Mutex::default(),
            ending: Mutex::default(),
            changed: AtomicBool::new(false),
            wake,
        }))
    }

    pub fn resources(&self) -> MutexGuard<'_, Resources> {
        self.resources.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first reason stands.
    pub fn end(&self, ending: Ending) {
        self.ending.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(ending);
        self.announce();
    }

    pub fn take_ending(&self) -> Option<Ending> {
        self.ending.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn announce(&self) {
        self.changed.store(true, Ordering::Release);
        self.wake();
    }

    pub fn wake(&self) {
        if let Some(wake) = &self.wake {
            // It fails only when the count is full, and then the lab is awake anyway.
            let _ = rustix::io::write(wake, &1_u64.to_ne_bytes());
        }
    }

    pub fn has_change(&self) -> bool {
        self.changed.load(Ordering::Relaxed)
    }

    /// Whether anything was announced since the last call.
    pub fn take_change(&self) -> bool {
        self.has_change() && self.changed.swap(false, Ordering::Acquire)
    }
}
