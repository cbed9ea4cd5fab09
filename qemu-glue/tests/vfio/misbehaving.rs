use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::bench::*;
use crate::raw::{self, POSTED, Raw, dwords, message};

#[test]
fn garbage_costs_its_sender_the_connection_and_nothing_else() {
    let bench = Bench::new();
    let mut neighbour = Raw::greet(bench.socket(1));
    let before_greeting = [
        b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".to_vec(),
        vec![0; 16],
        vec![0xff; 16],
        message(raw::VERSION, 0, &[]),
        message(raw::VERSION, 0, &[9, 0, 0, 0]),
        message(raw::READ, 0, &raw::access(CONFIG, 0, 4)),
    ];
    for garbage in before_greeting {
        let mut client = Raw::connect(bench.socket(0));
        client.send(&garbage);
        client.assert_dropped();
    }
    let after_greeting = [
        message(raw::VERSION, 0, &[0; 4]),
        message(raw::READ, 1, &raw::access(CONFIG, 0, 4)),
        message(raw::DMA_MAP, 0, &[0; 31]),
        message(raw::WRITE, 0, &raw::access(CONFIG, 0, u32::MAX)),
        message(raw::WRITE_MULTI, 0, &[0xff; 32]),
        message(raw::WRITE, 0, &[0; 9000]),
    ];
    for garbage in after_greeting {
        let mut client = Raw::greet(bench.socket(0));
        client.send(&garbage);
        client.assert_dropped();
    }
    assert!(bench.diagnosis("client-dropped").contains("announced a message of"));
    assert_eq!(neighbour.read(CONFIG, 0, 4).unwrap(), CONNECTX3_ID);
    bench.assert_usable(0);
}

#[test]
fn an_impossible_request_gets_an_errno() {
    let (bench, ram) = (Bench::new(), ram());
    let mut client = Raw::greet(bench.socket(0));
    for (region, offset, count) in
        [(1, 0, 4), (99, 0, 4), (CONFIG, 4093, 4), (BAR0, u64::MAX, 4), (BAR0, 0, 1 << 20)]
    {
        assert_eq!(client.read(region, offset, count), Err(libc::EINVAL));
    }
    assert_eq!(client.ask(&message(99, 0, &[])), Err(libc::ENOTSUP));
    let vectors_past_the_last = dwords(&[20, 0x24, 2, u32::MAX, 2]);
    assert_eq!(client.ask(&message(raw::SET_IRQS, 0, &vectors_past_the_last)), Err(libc::EINVAL));

    let mut map = |offset, address, size| {
        client.send_with(&raw::map(offset, address, size), &[ram.as_fd()]);
        client.reply().map(drop)
    };
    assert_eq!(map(1, 0, RAM_LEN), Err(libc::EINVAL));
    assert_eq!(map(0, u64::MAX - 1, 16), Err(libc::EINVAL));
    assert_eq!(map(0, 0, RAM_LEN), Ok(()));
    assert_eq!(map(0, RAM_LEN - 1, 16), Err(libc::EEXIST));
    assert!(bench.diagnosis("mapping-refused").contains("past the end of its file"));
}

#[test]
fn half_a_message_holds_nobody_up() {
    let bench = Bench::new();
    let mut slow = Raw::greet(bench.socket(0));
    let request = message(raw::READ, 0, &raw::access(CONFIG, 0, 4));
    slow.send(&request[..20]);
    bench.assert_usable(1);
    assert_eq!(slow.ask(&request[20..]).unwrap()[16..], CONNECTX3_ID);
    slow.send(&request[..3]);
    drop(slow);
    bench.assert_usable(0);
}

#[test]
fn a_client_that_never_reads_stalls_only_itself() {
    let bench = Bench::new();
    let mut deaf = Raw::greet(bench.socket(0));
    let mut neighbour = Raw::greet(bench.socket(1));
    let request = message(raw::READ, 0, &raw::access(CONFIG, 0, 4096));
    deaf.0.set_nonblocking(true).unwrap();
    let mut sent = 0;
    // Each of the neighbour's reads gives the server a turn in which to take more.
    while neighbour.read(CONFIG, 0, 4).is_ok() {
        match deaf.0.write(&request) {
            Ok(_) => sent += 1,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("{error}"),
        }
        assert!(sent < 50_000, "the server buffers replies without bound");
    }
    deaf.0.set_nonblocking(false).unwrap();
    (0..sent).for_each(|_| assert_eq!(deaf.reply().unwrap()[16..20], CONNECTX3_ID));
}

#[test]
fn a_flood_starves_nobody() {
    let (bench, over) = (Bench::new(), AtomicBool::new(false));
    let mut flooder = Raw::greet(bench.socket(0));
    let burst = raw::write(POSTED, CONFIG, 0x3c, &[1]).repeat(10_000);
    flooder.send(&burst);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Ordering::Relaxed) {
                flooder.send(&burst);
            }
        });
        let neighbour = scope.spawn(|| bench.assert_usable(1)).join();
        over.store(true, Ordering::Relaxed);
        neighbour.unwrap();
    });
}

#[test]
fn too_many_descriptors_cost_the_connection() {
    let (bench, ram) = (Bench::new(), ram());
    let request = raw::map(0, 0, RAM_LEN);
    for pieces in [&[40][..], &[17], &[10, 10]] {
        let mut client = Raw::greet(bench.socket(0));
        for (&count, piece) in pieces.iter().zip(request.chunks(request.len() / pieces.len())) {
            client.send_with(piece, &vec![ram.as_fd(); count]);
        }
        client.assert_dropped();
    }
    assert!(bench.diagnosis("client-dropped").contains("descriptors"));
    bench.assert_usable(0);
}

#[test]
fn truncating_mapped_memory_costs_the_connection() {
    let (bench, ram) = (Bench::new(), ram());
    let mut client = Raw::greet(bench.socket(0));
    client.send_with(&raw::map(0, RAM_AT, RAM_LEN), &[ram.as_fd()]);
    client.reply().unwrap();
    client.ask(&raw::write(0, CONFIG, PCI_COMMAND, &MEMORY_AND_MASTER)).unwrap();
    ram.set_len(0).unwrap();
    for (offset, dword) in query_firmware_writes(RAM_AT) {
        client.send(&raw::write(POSTED, BAR0, offset, &dword));
    }
    client.assert_dropped();
    assert!(bench.diagnosis("client-dropped").contains("shrank"));
    bench.assert_usable(0);
}

#[test]
fn random_requests_harm_nothing() {
    let bench = Bench::new();
    let dword = prop_oneof![0..9_u32, Just(0x24), Just(0x80680), Just(u32::MAX), any::<u32>()];
    let request = (2..17_u16, prop::bool::ANY, prop::collection::vec(dword, 0..10));
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
    let session = |requests: Vec<(u16, bool, Vec<u32>)>| {
        let mut client = Raw::greet(bench.socket(0));
        let encode = |(command, posted, body): (_, _, Vec<u32>)| {
            message(command, if posted { POSTED } else { 0 }, &dwords(&body))
        };
        client.send(&requests.into_iter().flat_map(encode).collect::<Vec<_>>());
        let _ = client.0.shutdown(Shutdown::Write);
        client.assert_dropped();
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(request, 1..12), session).unwrap();
    bench.assert_usable(0);
}
