use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use lab::Interrupt;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use vhost::vhost_user::VhostUserFrontend;
use vhost::vhost_user::message::VhostUserProtocolFeatures;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo};
use vmm_sys_util::eventfd::EventFd;

use crate::client::*;
use crate::stepped::connected;

type Mischief = fn(&mut Client);

#[allow(unsafe_code, reason = "the front end takes only an EventFd")]
fn as_eventfd(other: impl IntoRawFd) -> EventFd {
    // SAFETY: the descriptor is open, and nothing else owns it.
    unsafe { EventFd::from_raw_fd(other.into_raw_fd()) }
}

/// Its end overflows.
fn add_a_region(client: &mut Client) {
    let unoffered = VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS;
    client
        .front_end
        .set_protocol_features(unoffered | VhostUserProtocolFeatures::REPLY_ACK)
        .unwrap();
    let region = VhostUserMemoryRegionInfo {
        guest_phys_addr: 1 << 30,
        userspace_addr: u64::MAX,
        ..client.region()
    };
    let _ = client.front_end.add_mem_region(&region);
}

/// Each of these costs the connection, for a reason that holds this text.
const MISCHIEF: &[(&str, Mischief)] = &[
    ("has 3 bytes where it needs 16", |client| _ = client.post(&[1, 2, 3], 0)),
    ("needs 20", |client| _ = client.post(&message(BAR_WRITE, 0, 0, 4, &[1]), 0)),
    ("has 2 bytes where it needs 4", |client| _ = client.post(&message(BAR_READ, 0, 0, 4, &[]), 2)),
    ("limit is 4096", |client| _ = client.post(&message(BAR_FILL, 0, 0, u32::MAX, &[1]), 0)),
    ("operation 99", |client| _ = client.post(&message(99, 0, 0, 0, &[]), 0)),
    ("outside the guest's memory", |client| {
        client.describe(0, 0, u64::MAX - 4, 16, 0, 0);
        client.offer(0, 0);
    }),
    ("more than 8 buffers", |client| {
        client.describe(0, 0, buffer(0, 0), 16, NEXT, 0);
        client.offer(0, 0);
    }),
    ("has 0 bytes", |client| client.offer(0, QUEUE_LEN)),
    ("queue is broken", |client| client.poke(available(0) + 3, &[0x40])),
    ("queue is broken", |client| _ = client.front_end.set_vring_num(0, 3)),
    ("outside the guest's memory", |client| {
        let mut at_the_edge = addresses(0);
        at_the_edge.avail_ring_addr = RAM_AT + RAM_LEN - 4;
        let _ = client.front_end.set_vring_addr(0, &at_the_edge);
    }),
    ("cut short", |client| client.file.set_len(0).unwrap()),
    // The queues remain, so this strikes in the card's DMA.
    ("cut short", |client| {
        client.file.set_len(MAILBOX).unwrap();
        client.post_query_firmware();
    }),
    // And this on the socket's thread.
    ("cut short", |client| {
        client.file.set_len(0).unwrap();
        let _ = client.front_end.set_vring_addr(1, &addresses(1));
    }),
    ("past the end of its file", |client| {
        let region = VhostUserMemoryRegionInfo { memory_size: 1 << 30, ..client.region() };
        let _ = client.front_end.set_mem_table(&[region]);
    }),
    ("more than 8 regions", |client| {
        let at = |index: u64| VhostUserMemoryRegionInfo {
            guest_phys_addr: index << 30,
            ..client.region()
        };
        let _ = client.front_end.set_mem_table(&Vec::from_iter((0..9).map(at)));
    }),
    ("single region", add_a_region),
    ("no eventfd, pipe or socket", |client| {
        let _ = client.front_end.set_vring_call(1, &as_eventfd(client.file.try_clone().unwrap()));
    }),
    ("broke the vhost-user protocol", |client| _ = client.front_end.set_owner()),
];

#[test]
fn mischief_costs_the_connection_and_nothing_else() {
    for (reason, mischief) in MISCHIEF {
        let bench = Bench::new();
        let [mut client, mut neighbour] = [0, 1].map(|host| Client::connect(bench.socket(host)));
        mischief(&mut client);
        client.kick(0);
        let said = bench.diagnosis("client-dropped");
        assert!(said.contains(reason), "expected {reason:?} in {said:?}");
        client.assert_dropped();
        assert_eq!(neighbour.read(CONFIG_READ, 0, 0), CONNECTX3_ID);
        bench.assert_usable(0);
    }
}

#[test]
fn in_lock_step_mischief_fails_one_call() {
    for (reason, mischief) in MISCHIEF {
        let (mut lab, mut stepped, mut client, _directory) = connected();
        mischief(&mut client);
        let said = eventually(reason, || stepped.serve(&mut lab).err()).to_string();
        assert!(said.contains(reason), "expected {reason:?} in {said:?}");
        client.assert_dropped();
        assert_eq!(stepped.serve(&mut lab).unwrap(), 0);
    }
}

#[test]
fn a_single_region_is_refused_before_any_table_too() {
    let bench = Bench::new();
    add_a_region(&mut Client::greet(bench.socket(0)));
    assert!(bench.diagnosis("client-dropped").contains("single region"));
}

#[test]
fn garbage_and_half_a_message_hold_nobody_up() {
    let bench = Bench::new();
    let mut silent = UnixStream::connect(bench.socket(1)).unwrap();
    silent.write_all(&[1, 0, 0]).unwrap();
    UnixStream::connect(bench.socket(0)).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert!(bench.diagnosis("client-dropped").contains("vhost-user protocol"));
    bench.assert_usable(0);
    // The lab must stop while that client still holds its socket.
    drop(bench);
}

#[test]
fn a_kick_that_is_ready_for_ever_is_dropped() {
    let bench = Bench::new();
    let client = Client::connect(bench.socket(0));
    let (closed, _) = UnixStream::pair().unwrap();
    let _ = client.front_end.set_vring_kick(0, &as_eventfd(closed));
    assert!(bench.diagnosis("client-dropped").contains("descriptor"));
}

#[test]
fn a_call_descriptor_that_is_full_and_blocking_stalls_nothing() {
    let (mut lab, mut stepped, mut client, _directory) = connected();
    client.calls[1].write(u64::MAX - 1).unwrap();
    let (socket, _unread) = UnixStream::pair().unwrap();
    make_blocking(&client.calls[1]);
    for count in 1..=2000 {
        if count == 1000 {
            client.front_end.set_vring_call(1, &as_eventfd(socket.try_clone().unwrap())).unwrap();
            socket.set_nonblocking(false).unwrap();
        }
        client.offer_interrupt_buffer();
        stepped.interrupt(&mut lab, Interrupt::Intx(true)).unwrap();
        assert_eq!(client.used_count(1), count);
    }
}

#[allow(unsafe_code, reason = "an EventFd offers only its raw descriptor")]
fn make_blocking(eventfd: &EventFd) {
    // SAFETY: `eventfd` keeps the descriptor open.
    let fd = unsafe { BorrowedFd::borrow_raw(eventfd.as_raw_fd()) };
    rustix::io::ioctl_fionbio(fd, false).unwrap();
}

#[test]
fn a_flood_starves_no_neighbour() {
    let bench = Bench::new();
    let [mut flooder, mut neighbour] = [0, 1].map(|host| Client::connect(bench.socket(host)));
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut posted = 0_u16;
            while !done.load(Ordering::Relaxed) {
                if posted.wrapping_sub(flooder.used_count(0)) < QUEUE_LEN {
                    flooder.post(&message(BAR_FILL, 0, 0, 4096, &[0]), 0);
                    posted = posted.wrapping_add(1);
                }
                flooder.kick(0);
            }
        });
        let answers =
            scope.spawn(|| Vec::from_iter((0..50).map(|_| neighbour.read(CONFIG_READ, 0, 0))));
        let answers = answers.join();
        done.store(true, Ordering::Relaxed);
        assert_eq!(answers.unwrap(), [CONNECTX3_ID; 50]);
    });
}

#[test]
fn scribbling_over_the_queues_gives_answers_or_a_reason() {
    let config = ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let places = [descriptors(0), available(0), buffer(0, 0), descriptors(1), available(1)];
    let scribble = (prop::sample::select(places.to_vec()), 0..64_u64, any::<u8>());
    let outcome =
        TestRunner::new(config).run(&prop::collection::vec(scribble, 1..6), |scribbles| {
            let (mut lab, mut stepped, mut client, _directory) = connected();
            client.post_query_firmware();
            client.offer_interrupt_buffer();
            scribbles
                .iter()
                .for_each(|&(place, offset, byte)| client.poke(place + offset, &[byte]));
            let served = stepped.serve(&mut lab);
            let sent = stepped.interrupt(&mut lab, Interrupt::Intx(true));
            prop_assert_eq!(stepped.is_over(), served.is_err() || sent.is_err());
            if let Ok(count) = served {
                prop_assert!(count <= QUEUE_LEN.into());
            }
            Ok(())
        });
    outcome.unwrap();
}
