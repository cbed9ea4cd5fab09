use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use qemu_glue::Transport::{VfioUser, VhostUser};
use vhost::VhostBackend;
use vhost::vhost_user::{Frontend, VhostUserFrontend};

use crate::client::*;

impl Bench {
    pub fn new() -> Self {
        Self::on(&[VhostUser, VhostUser, VfioUser])
    }

    /// Checks that a new client can have the card, and that its DMA works.
    pub fn assert_usable(&self, host: usize) {
        let mut client = Client::connect(self.socket(host));
        client.post_query_firmware();
        client.flush();
        client.assert_firmware_version();
    }
}

#[test]
fn one_lab_serves_both_transports() {
    let bench = Bench::new();
    bench.assert_usable(0);
    let mut id = [0; 4];
    vfio_user::Client::new(bench.socket(2)).unwrap().region_read(7, 0, &mut id).unwrap();
    assert_eq!(id, CONNECTX3_ID);
}

#[test]
fn each_kind_of_access_reaches_the_card() {
    let bench = Bench::new();
    let mut client = Client::connect(bench.socket(0));
    assert_eq!(client.read(CONFIG_READ, 0, 0), CONNECTX3_ID);
    client.post_enable();
    client.post(&message(BAR_FILL, 0, MSIX_TABLE, 12, &[0x5c]), 0);
    assert_eq!(client.read(BAR_READ, 0, MSIX_TABLE + 8), [0x5c; 4]);
    client.post(&message(BAR_WRITE, 1, MSIX_TABLE + 8, 4, &[1; 4]), 0);
    assert_eq!(client.read(BAR_READ, 0, MSIX_TABLE + 8), [0x5c; 4]);
    for (bar, address) in [(1, MSIX_TABLE), (0, 1 << 20), (0, u64::MAX)] {
        assert_eq!(client.read(BAR_READ, bar, address), [0xff; 4]);
    }
}

#[test]
fn a_full_queue_of_writes_needs_one_kick_and_is_handed_back() {
    let bench = Bench::new();
    let mut client = Client::connect(bench.socket(0));
    (0..QUEUE_LEN).for_each(|_| client.post_enable());
    client.flush();
    eventually("a signal", || client.calls[0].read().ok());
}

#[test]
fn a_new_memory_table_takes_the_place_of_the_old() {
    let bench = Bench::new();
    let mut client = Client::connect(bench.socket(0));
    client.front_end.set_mem_table(&[client.region()]).unwrap();
    client.post_query_firmware();
    client.flush();
    client.assert_firmware_version();
}

#[test]
fn a_disabled_queue_waits() {
    let bench = Bench::new();
    let mut client = Client::connect(bench.socket(0));
    client.front_end.set_vring_enable(0, false).unwrap();
    client.post_enable();
    client.kick(0);
    bench.assert_usable(1);
    assert_eq!(client.used_count(0), 0);
    client.front_end.set_vring_enable(0, true).unwrap();
    eventually("the access", || (client.used_count(0) == 1).then_some(()));
}

#[test]
fn a_card_has_one_client_and_is_reset_for_the_next() {
    let bench = Bench::new();
    let mut first = Client::connect(bench.socket(0));
    first.post_query_firmware();
    first.flush();
    assert!(Frontend::connect(bench.socket(0), 2).unwrap().get_features().is_err());
    assert!(bench.diagnosis("client-turned-away").contains("in use"));
    assert_eq!(first.read(CONFIG_READ, 0, 4)[0], 6);
    drop(first);
    assert_eq!(Client::connect(bench.socket(0)).read(CONFIG_READ, 0, 4)[0], 0);
    bench.diagnosis("client-left");
}

#[test]
fn a_child_process_inherits_none_of_a_clients_descriptors() {
    let bench = Bench::new();
    let mut client = Client::connect(bench.socket(0));
    let (requests, _far_end) = UnixStream::pair().unwrap();
    client.front_end.set_backend_request_fd(&requests).unwrap();
    client.post_enable();
    client.flush();

    let listing = Command::new("ls").args(["-lLi", "/proc/self/fd"]).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert!(listing.lines().count() > 3, "{listing}");
    for descriptor in [requests.as_raw_fd(), client.file.as_raw_fd()] {
        let file = fs::metadata(format!("/proc/self/fd/{descriptor}")).unwrap();
        let inode = std::os::unix::fs::MetadataExt::ino(&file).to_string();
        let is_it = |line: &str| line.split_whitespace().next() == Some(&inode);
        assert!(!listing.lines().any(is_it), "{inode} is in\n{listing}");
    }
}
