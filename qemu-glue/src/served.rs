//! A running lab whose cards wait on sockets.

use std::io;
use std::path::{Path, PathBuf};

use lab::{CardId, Lab};
use runtime::{Error, LabHandle, RunningLab, Runtime, Summary};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::guest::{OwnerRelay, link_gate};
use crate::vfio::VfioServer;
use crate::vhost::VhostServer;

/// The protocol on a card's socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// For QEMU.
    #[default]
    VfioUser,
    /// For User-Mode Linux.
    VhostUser,
}

/// A lab on its own thread, with a socket for each card. Dropping it stops the lab and
/// removes the sockets.
#[derive(Debug)]
pub struct ServedLab {
    running: RunningLab,
    sockets: Vec<PathBuf>,
    managed_ports: Vec<usize>,
    cards_a_host: usize,
}

impl ServedLab {
    /// Starts `runtime`, with each card at `directory/NAME.sock`. Every `cards_a_host` cards in a
    /// row belong to one host, and `transport_of` gives the transport of each host, from 0.
    pub fn start_with(
        mut runtime: Runtime,
        directory: &Path,
        cards_a_host: usize,
        transport_of: impl Fn(usize) -> Transport,
    ) -> Result<Self, Error> {
        let refuse = |cause| Error::Listen { path: directory.to_owned(), cause };
        let absolute = std::path::absolute(directory).map_err(refuse)?;
        if absolute.to_str().is_none() {
            return Err(refuse(io::Error::other("guests take only paths that are UTF-8")));
        }
        allow_many_descriptors();
        let lab = runtime.lab();
        let sockets: Vec<_> =
            lab.cards().map(|card| absolute.join(format!("{}.sock", lab.name(card)))).collect();
        let managed_ports = lab.cards().map(|card| lab.managed_ports(card)).collect();
        let transport = |card: CardId| transport_of(card.index() / cards_a_host.max(1));
        let cards =
            lab.cards().zip(&sockets).map(|(card, path)| (card, transport(card), path.clone()));
        serve_cards(&mut runtime, &Vec::from_iter(cards))?;
        Ok(Self { running: runtime.spawn()?, sockets, managed_ports, cards_a_host })
    }

    /// The sockets of a host's cards. Hosts count from 0; one that the lab lacks has none.
    pub fn sockets(&self, host: usize) -> &[PathBuf] {
        self.sockets.chunks(self.cards_a_host.max(1)).nth(host).unwrap_or_default()
    }

    /// How many of a host's ports become active with no SM of the user's.
    pub fn managed_ports(&self, host: usize) -> usize {
        self.managed_ports.iter().skip(host * self.cards_a_host).take(self.cards_a_host).sum()
    }

    /// Runs `work` on the lab's thread and returns its result.
    pub fn call<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Lab) -> R + Send + 'static,
    ) -> Result<R, Error> {
        self.handle().call(work)
    }

    /// What other threads need for [`Self::call`].
    pub fn handle(&self) -> &LabHandle {
        self.running.handle()
    }

    /// Stops the lab and returns its diagnoses. It fails if the lab or its capture did.
    pub fn finish(self) -> Result<Summary, Error> {
        self.running.finish()
    }
}

/// Offers each card on its socket. The links of a guest that hcasim boots wait for its probes.
pub fn serve_cards(
    runtime: &mut Runtime,
    cards: &[(CardId, Transport, PathBuf)],
) -> Result<(), Error> {
    let on = |wanted| {
        cards.iter().filter(move |card| card.1 == wanted).map(|(card, _, path)| (*card, &**path))
    };
    // QEMU forwards each 8 bytes of a BlueFlame copy as a message of its own.
    for (card, _) in on(Transport::VfioUser) {
        runtime.lab().give(lab::Input::PreferDoorbells(card));
    }
    for (card, _, path) in cards {
        runtime.lab().give(lab::Input::GateLinks(*card, Box::new(link_gate(path.clone()))));
    }
    let sockets = cards.iter().map(|(card, _, path)| (path.clone(), *card)).collect();
    let relay = OwnerRelay::new(runtime.handle(), sockets);
    runtime.add(|_, _| Ok(relay))?;
    runtime.add(|watcher, _| VfioServer::bind(watcher, on(Transport::VfioUser)))?;
    runtime.add(|watcher, _| VhostServer::bind(watcher, on(Transport::VhostUser)))
}

/// A card takes a descriptor for each interrupt vector, and the usual soft limit is 1,024.
fn allow_many_descriptors() {
    const WANTED: u64 = 65_536;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
