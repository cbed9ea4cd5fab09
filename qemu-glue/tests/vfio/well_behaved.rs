use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, PermissionsExt};

use lab::{BusAddr, CardId, DmaError};
use vm_memory::{FileOffset, MmapRegion};

use crate::bench::*;
use crate::raw::{self, POSTED, Raw};

fn card_reads(bench: &Bench, address: u64) -> Result<u8, DmaError> {
    let read = move |lab: &mut lab::Lab| {
        let mut byte = [0];
        lab.memory(CardId(0)).read(BusAddr(address), &mut byte).map(|()| byte[0])
    };
    bench.lab.call(read).unwrap()
}

fn is_bus_master(client: &mut vfio_user::Client) -> bool {
    let mut command = [0; 2];
    client.region_read(CONFIG, PCI_COMMAND, &mut command).unwrap();
    command[0] & 4 != 0
}

#[test]
fn a_client_finds_a_connectx3() {
    let bench = Bench::new();
    let mut client = bench.client(0);
    let sizes: Vec<_> = (0..9).map(|index| client.region(index).unwrap().size).collect();
    assert_eq!(sizes, [1 << 20, 0, 8 << 20, 0, 0, 0, 0, 4096, 0]);
    let vectors: Vec<_> = (0..5).map(|index| client.get_irq_info(index).unwrap().count).collect();
    assert_eq!(vectors, [1, 0, 128, 1, 1]);
    let mut config = [0; 4096];
    client.region_read(CONFIG, 0, &mut config).unwrap();
    assert_eq!(config[..4], CONNECTX3_ID);
}

#[test]
fn only_the_check_of_send_buffers_makes_qemu_wait_at_each_write() {
    const MAPPABLE: u32 = 0b100;
    for (checks, expected) in [(false, &[][..]), (true, &[1, 3, 4, 5, 6, 8])] {
        let mut lab = lab::LabOptions::star(1).unwrap();
        lab.check_send_buffers = checks;
        let bench = Bench::with(&lab, &[qemu_glue::Transport::VfioUser]);
        let client = bench.client(0);
        let is_mappable = |index: &u32| client.region(*index).unwrap().flags & MAPPABLE != 0;
        assert_eq!(Vec::from_iter((0..9).filter(is_mappable)), expected);
    }
}

#[test]
fn sockets_are_private_and_go_with_the_lab() {
    let bench = Bench::new();
    let socket = bench.socket(1).to_owned();
    assert!(socket.ends_with("node2.sock"));
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    bench.lab.finish().unwrap();
    assert!(!socket.exists());
}

#[test]
fn a_reset_keeps_memory_and_an_unmap_ends_it() {
    let (bench, ram) = (Bench::new(), ram());
    let mut client = bench.client(0);
    client.dma_map(0, RAM_AT, RAM_LEN, ram.as_raw_fd()).unwrap();
    for _boot in 0..2 {
        assert_eq!(query_firmware(&mut client), 0);
        assert!(is_bus_master(&mut client));
        client.reset().unwrap();
        assert!(!is_bus_master(&mut client));
    }
    assert_eq!(card_reads(&bench, RAM_AT + 7), Ok(42));
    client.dma_unmap(RAM_AT, RAM_LEN).unwrap();
    assert_eq!(card_reads(&bench, RAM_AT + 7), Err(DmaError::Unmapped));
}

#[test]
fn a_client_that_dies_leaves_a_reset_card_and_can_come_straight_back() {
    let (bench, ram) = (Bench::new(), ram());
    for _life in 0..50 {
        let mut client = bench.client(0);
        assert!(!is_bus_master(&mut client));
        assert_eq!(card_reads(&bench, RAM_AT), Err(DmaError::Unmapped));
        client.dma_map(0, RAM_AT, RAM_LEN, ram.as_raw_fd()).unwrap();
        assert_eq!(query_firmware(&mut client), 0);
    }
    bench.diagnosis("client-left");
    assert_eq!(card_reads(&bench, RAM_AT), Err(DmaError::Unmapped));
}

#[test]
fn a_second_client_is_turned_away() {
    let bench = Bench::new();
    let mut first = Raw::greet(bench.socket(0));
    Raw::connect(bench.socket(0)).assert_dropped();
    assert!(bench.diagnosis("client-turned-away").contains("in use"));
    assert_eq!(first.read(CONFIG, 0, 4).unwrap(), CONNECTX3_ID);
}

/// Else QEMU would wait for days.
#[test]
fn a_client_that_is_turned_away_gets_an_answer() {
    let bench = Bench::new();
    let _first = Raw::greet(bench.socket(0));
    let socket = bench.socket(0).to_owned();
    // On the lab's thread, so that the request is there before the client is taken.
    let greet = move |_: &mut lab::Lab| {
        let mut second = Raw::connect(&socket);
        second.send(&raw::message(raw::VERSION, 0, &[0; 4]));
        second
    };
    assert_eq!(bench.lab.call(greet).unwrap().reply(), Err(libc::ENODEV));
}

#[test]
fn a_lab_that_ends_leaves_no_request_unanswered() {
    let bench = Bench::new();
    let mut client = Raw::greet(bench.socket(0));
    // The lab waits for the rest of this, so it is sure to be unanswered at the end.
    client.send(&raw::message(raw::READ, 0, &raw::access(CONFIG, 0, 4))[..20]);
    drop(bench);
    assert_eq!(client.reply(), Err(libc::ENODEV));
    client.assert_dropped();
}

#[test]
fn posted_writes_get_no_reply_and_no_read_passes_them() {
    let bench = Bench::new();
    let mut client = Raw::greet(bench.socket(0));
    let mut burst = raw::write(POSTED, 5, 0, &[0; 4]);
    for value in (0..=254).cycle().take(20 * 255) {
        burst.extend(raw::write(POSTED, CONFIG, 0x3c, &[value]));
    }
    client.send(&burst);
    assert_eq!(client.read(CONFIG, 0x3c, 1).unwrap(), [254]);

    let entry = |value| [raw::access(CONFIG, 0x3c, 1), vec![value; 8]].concat();
    let merged = [2_u64.to_ne_bytes().to_vec(), entry(8), entry(9)].concat();
    client.send(&raw::message(raw::WRITE_MULTI, POSTED, &merged));
    assert_eq!(client.read(CONFIG, 0x3c, 1).unwrap(), [9]);
}

#[test]
fn descriptors_stay_with_their_messages_in_a_burst() {
    let (bench, files) = (Bench::new(), [ram(), ram()]);
    let mut client = Raw::greet(bench.socket(0));
    files[0].write_all_at(&[11], 0).unwrap();
    files[1].write_all_at(&[22], 3).unwrap();
    // Sent from the lab's own thread, so that the whole burst is queued before it reads.
    let send = move |_: &mut lab::Lab| {
        client.send(&raw::map(0, 0x1000, 0x1000));
        client.send_with(&raw::map(0, 0x2000, 0x1000), &[files[0].as_fd()]);
        client.send(&raw::map(0, 0x3000, 0x1000));
        let odd = raw::map(3, 0x4001, 0x777);
        client.send_with(&odd[..5], &[files[1].as_fd()]);
        client.send(&odd[5..]);
        client
    };
    let mut client = bench.lab.call(send).unwrap();
    (0..4).for_each(|_| assert_eq!(client.reply(), Ok(vec![])));
    let seen = [0x1000, 0x2000, 0x3000, 0x4001].map(|address| card_reads(&bench, address));
    assert_eq!(seen, [Err(DmaError::NotShared), Ok(11), Err(DmaError::NotShared), Ok(22)]);
}

#[test]
fn ram_with_no_descriptor_is_explained() {
    let bench = Bench::new();
    let mut client = Raw::greet(bench.socket(0));
    client.ask(&raw::map(0, 0, 1 << 30)).unwrap();
    client.ask(&raw::write(0, BAR0, HCR, &[0; 4])).unwrap();
    assert!(bench.diagnosis("ram-not-shared").contains("memory-backend-memfd"));
}

#[test]
fn ram_that_the_client_maps_privately_is_explained() {
    let (bench, ram) = (Bench::new(), ram());
    let mut client = bench.client(0);
    client.dma_map(0, RAM_AT, RAM_LEN, ram.as_raw_fd()).unwrap();
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let _guest_view: MmapRegion =
        MmapRegion::build(Some(FileOffset::new(ram, 0)), 4096, protection, libc::MAP_PRIVATE)
            .unwrap();
    client.region_write(BAR0, HCR, &[0; 4]).unwrap();
    assert!(bench.diagnosis("ram-not-shared").contains("share=on"));
}
