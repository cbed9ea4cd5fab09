use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::fs::MetadataExt;

use lab::{CardId, Interrupt, Lab, LabOptions};
use qemu_glue::vhost::Stepped;
use tempfile::TempDir;

use crate::client::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract with us.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had the pointer from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn connected() -> (Lab, Stepped, Client, TempDir) {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("card.sock");
    let stepped = Stepped::listen(&socket, CardId(0)).unwrap();
    let lab = Lab::new(&LabOptions::star(1).unwrap()).unwrap();
    (lab, stepped, Client::connect(&socket), directory)
}

#[test]
fn accesses_wait_for_the_caller_and_need_no_kick_and_no_allocation() {
    let (mut lab, mut stepped, mut client, _directory) = connected();
    client.post_query_firmware();
    assert_eq!(client.used_count(0), 0);
    assert_eq!(stepped.serve(&mut lab).unwrap(), 8);
    client.assert_firmware_version();
    assert_eq!(client.peek(used(0), 2), [1, 0], "VRING_USED_F_NO_NOTIFY");

    // Far enough for the indexes to wrap.
    for _ in 0..70_000 {
        let answer = client.post(&message(CONFIG_READ, 0, 0, 4, &[]), 8);
        let before = ALLOCATIONS.get();
        assert_eq!(stepped.serve(&mut lab).unwrap(), 1);
        assert_eq!(ALLOCATIONS.get(), before);
        assert_eq!(client.peek(answer, 4), CONNECTX3_ID);
    }
    assert_eq!(stepped.serve(&mut lab).unwrap(), 0);
    assert!(client.calls[0].read().is_err(), "queue 0 was signalled");
}

#[test]
fn an_interrupt_carries_its_table_entry_and_waits_once_for_a_buffer() {
    let (mut lab, mut stepped, mut client, _directory) = connected();
    client.post_enable();
    let entry = [0xa_0000_u32, 1, 77].map(u32::to_le_bytes).concat();
    client.post(&message(BAR_WRITE, 0, MSIX_TABLE + 3 * 16, 12, &entry), 0);
    stepped.serve(&mut lab).unwrap();

    let first = client.offer_interrupt_buffer();
    stepped.interrupt(&mut lab, Interrupt::Msix(3)).unwrap();
    let expected = message(MSI, 0, 0x1_000a_0000, 4, &[77, 0, 0, 0]);
    assert_eq!((client.peek(first, 20), client.calls[1].read().unwrap()), (expected.clone(), 1));

    let (nowhere, absent) = (Interrupt::Msix(4), Interrupt::Msix(u16::MAX));
    for interrupt in
        [Interrupt::Msix(3), Interrupt::Msix(3), nowhere, absent, Interrupt::Intx(true)]
    {
        stepped.interrupt(&mut lab, interrupt).unwrap();
    }
    let [second, third, _] = [(); 3].map(|()| client.offer_interrupt_buffer());
    stepped.serve(&mut lab).unwrap();
    stepped.interrupt(&mut lab, Interrupt::Intx(false)).unwrap();
    assert_eq!((client.used_count(1), client.calls[1].read().unwrap()), (3, 1));
    assert_eq!(client.peek(second, 20), expected);
    assert_eq!(client.peek(third, 16), message(INTX, 0, 1, 0, &[]));
}

#[test]
fn dropping_it_leaves_nothing_behind() {
    let (mut lab, mut stepped, client, directory) = connected();
    stepped.serve(&mut lab).unwrap();
    drop((stepped, lab));
    assert!(vhost::VhostBackend::get_features(&client.front_end).is_err());
    let inode = client.file.metadata().unwrap().ino();
    drop(client);
    let is_ram = |entry: &std::fs::DirEntry| {
        let name = std::fs::read_link(entry.path()).unwrap_or_default();
        name.to_string_lossy().contains("memfd:ram")
            && std::fs::metadata(entry.path()).is_ok_and(|file| file.ino() == inode)
    };
    assert_eq!(std::fs::read_dir("/proc/self/fd").unwrap().flatten().filter(is_ram).count(), 0);

    let socket = directory.path().join("card.sock");
    drop(Stepped::listen(&socket, CardId(0)).unwrap());
    assert!(!socket.exists());
}

#[test]
fn a_client_that_leaves_is_no_error() {
    let (mut lab, mut stepped, client, _directory) = connected();
    drop(client);
    eventually("the end", || {
        (stepped.serve(&mut lab).unwrap() == 0 && stepped.is_over()).then_some(())
    });
}
