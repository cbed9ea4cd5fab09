//! The socket's side of a connection, which `vhost-user-backend` runs on a thread of its own.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use runtime::PrivateListener;
use vhost::vhost_user::Error::{Disconnected, PartialMessage};
use vhost::vhost_user::message::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost::vhost_user::{Backend, Listener};
use vhost_user_backend::{Error, ShutdownHandle, VhostUserBackend, VhostUserDaemon};
use vm_memory::GuestAddressSpace;
use vmm_sys_util::epoll::EventSet;

use super::descriptors::Inheritable;
use super::error::Violation;
use super::memory::Memory;
use super::ring::Ring;
use super::setup::{AddressSpace, Ending, MAX_QUEUE, QUEUES, Setup};

const VIRTIO_F_VERSION_1: u64 = 1 << 32;

/// Dropping this closes the connection and ends its threads.
pub struct Handshake {
    connection: Option<ShutdownHandle>,
    waiter: Option<JoinHandle<()>>,
}

impl Handshake {
    /// Takes the client that waits at `listener`. There must be one, or this spins until there is.
    pub fn accept(listener: &PrivateListener, setup: &Arc<Setup>) -> io::Result<Self> {
        let failed = |error: Error| io::Error::other(error.to_string());
        let listener = UnixListener::from(listener.as_fd().try_clone_to_owned()?);
        let (requests, inheritable) = (Mutex::default(), Inheritable::now());
        let offer = Arc::new(Offer { setup: Arc::clone(setup), requests, inheritable });
        let make = || VhostUserDaemon::new("vhost-user".into(), offer, setup.address_space.clone());
        let mut daemon = Ring::lend(setup, make).map_err(failed)?;
        daemon.start(&mut Listener::from(listener)).map_err(failed)?;
        let (connection, setup) = (daemon.shutdown_handle(), Arc::clone(setup));
        let wait = move || setup.end(ending(daemon.wait()));
        let waiter = thread::Builder::new().name("vhost-user-end".into()).spawn(wait)?;
        Ok(Self { connection, waiter: Some(waiter) })
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        self.connection.iter().for_each(ShutdownHandle::shutdown);
        let _ = self.waiter.take().map(JoinHandle::join);
    }
}

fn ending(outcome: Result<(), Error>) -> Ending {
    match outcome {
        Ok(()) | Err(Error::HandleRequest(Disconnected | PartialMessage)) => Ending::ByClient,
        Err(Error::HandleRequest(error)) => Ending::For(Violation::Protocol(error.to_string())),
        Err(error) => Ending::For(Violation::Protocol(error.to_string())),
    }
}

/// What the back end offers.
struct Offer {
    setup: Arc<Setup>,
    /// Nothing is sent here. Linux takes its interrupt line from it, and unplugs when it closes.
    requests: Mutex<Option<Backend>>,
    inheritable: Inheritable,
}

impl VhostUserBackend for Offer {
    type Bitmap = ();
    type Vring = Ring;

    fn num_queues(&self) -> usize {
        QUEUES
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE.into()
    }

    fn features(&self) -> u64 {
        VIRTIO_F_VERSION_1 | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::REPLY_ACK | VhostUserProtocolFeatures::BACKEND_REQ
    }

    fn set_event_idx(&self, _: bool) {}

    fn update_memory(&self, space: AddressSpace) -> io::Result<()> {
        let setup = Arc::downgrade(&self.setup);
        let on_loss = move || {
            setup.upgrade().inspect(|setup| setup.end(Ending::For(Violation::MemoryLost)));
        };
        let earlier = self.setup.resources().memory.clone();
        match Memory::new(space.memory().into_inner(), earlier.as_deref(), on_loss) {
            Ok(memory) => {
                self.setup.resources().memory = Some(Arc::new(memory));
                self.setup.announce();
                Ok(())
            }
            Err(violation) => {
                self.setup.end(Ending::For(violation));
                Err(io::ErrorKind::InvalidInput.into())
            }
        }
    }

    fn set_backend_req_fd(&self, requests: Backend) {
        self.inheritable.close_newer_on_exec();
        *self.requests.lock().unwrap_or_else(PoisonError::into_inner) = Some(requests);
    }

    /// No worker threads: the lab's thread works the queues.
    fn queues_per_thread(&self) -> Vec<u64> {
        Vec::new()
    }

    fn handle_event(&self, _: u16, _: EventSet, _: &[Ring], _: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
