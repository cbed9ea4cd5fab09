//! A lab whose event loop runs on the caller's thread, and a client's connection to it.

use std::io::{ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lab::{Lab, LabOptions, Topology};
use qemu_glue::codes::{CLIENT_DROPPED, CLIENT_LEFT};
use runtime::{Printer, Runtime, RuntimeOptions};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tempfile::TempDir;

/// A full queue of accesses, or a full socket, takes a few hundred.
const MAX_TURNS: u32 = 5000;
/// Only a fault makes anything wait this long for another thread.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Host {
    pub runtime: Runtime,
    directory: TempDir,
    patience: Duration,
}

impl Host {
    /// Two cards, and a CA with none. No socket is served yet.
    pub fn new() -> Self {
        let topology = Topology::star(3, 1).expect("a small star");
        let lab = Lab::new(&LabOptions::new(topology, 2)).expect("a valid lab");
        let options =
            RuntimeOptions { printer: Printer::new(std::io::sink(), false), ..Default::default() };
        let runtime = Runtime::new(lab, options).expect("an event loop");
        Self { runtime, directory: TempDir::new().expect("a folder"), patience: PATIENCE }
    }

    pub fn lab(&mut self) -> &mut Lab {
        self.runtime.lab()
    }

    pub fn directory(&self) -> PathBuf {
        self.directory.path().to_owned()
    }

    pub fn card_socket(&self) -> PathBuf {
        self.directory.path().join("card.sock")
    }

    /// Takes turns until no descriptor is ready. One that stays ready would burn a core.
    pub fn settle(&mut self) {
        let rests = (0..MAX_TURNS).any(|_| !self.runtime.step().expect("the lab's loop fails"));
        assert!(rests, "the event loop does not come to rest");
    }

    /// Takes turns until `look` finds something.
    pub fn wait_for<T>(&mut self, what: &str, mut look: impl FnMut(&mut Lab) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            self.settle();
            if let Some(found) = look(self.lab()) {
                return found;
            }
            assert!(start.elapsed() < self.patience, "waited in vain for {what}");
            // On a busy machine, to yield instead would give away a whole time slice.
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// Waits until the lab has let go of a client, since it had let go of `earlier` ones.
    pub fn wait_for_departure(&mut self, earlier: u64) {
        self.wait_for("the card to be free", |lab| (departures(lab) > earlier).then_some(()));
    }
}

pub(super) fn departures(lab: &Lab) -> u64 {
    let all = lab.diagnoses().iter();
    let ends = all.filter(|end| [CLIENT_LEFT, CLIENT_DROPPED].contains(&end.diagnosis.code));
    ends.map(|end| end.count).sum()
}

/// A client's end of a stream socket. It never blocks.
pub(super) struct Connection {
    pub stream: UnixStream,
    /// What has come, and has not been taken.
    pub input: Vec<u8>,
    pub is_closed: bool,
}

impl Connection {
    pub fn open(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).expect("the lab does not listen");
        stream.set_nonblocking(true).expect("a socket has this mode");
        Self { stream, input: Vec::new(), is_closed: false }
    }

    pub fn receive(&mut self) {
        let outcome = self.stream.read_to_end(&mut self.input);
        self.is_closed = !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    }
}

/// Sends as much as the socket takes.
pub(super) fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    }
    let _ = sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
}

pub(super) fn dwords(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub(super) fn qwords(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub(super) fn dword_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn length_of<T>(items: &[T]) -> u32 {
    items.len().try_into().expect("a short list")
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use runtime::{FrontEnd, Watched};
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    struct NeverReads(
        #[expect(dead_code, reason = "it is watched while it lives")] Watched<OwnedFd>,
    );

    impl FrontEnd for NeverReads {
        fn ready(&mut self, _: u32, _: &mut Lab) {}
    }

    #[test]
    #[should_panic(expected = "does not come to rest")]
    fn a_descriptor_that_stays_ready_is_noticed() {
        let (mut host, ready) = (Host::new(), eventfd(1, EventfdFlags::CLOEXEC).unwrap());
        host.runtime.add(|watcher, _| Ok(NeverReads(watcher.watch(ready, 0).unwrap()))).unwrap();
        host.settle();
    }

    #[test]
    #[should_panic(expected = "waited in vain for the card to be free")]
    fn a_card_that_is_not_given_back_is_noticed() {
        Host { patience: Duration::ZERO, ..Host::new() }.wait_for_departure(0);
    }
}
