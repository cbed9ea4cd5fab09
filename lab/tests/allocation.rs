//! Steady traffic allocates nothing. This is a binary of its own, because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ib_protocol::Mtu;
use lab::driver::{DEFAULT_QKEY, Path, QpAttributes, QpSettings, Service, Status, Testbed, Work};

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

#[test]
fn no_packet_and_no_request_allocates() {
    const BYTES: u32 = 16_384;
    let mut bed = Testbed::new(2).unwrap();
    let path = Path::to(bed.host(1).unwrap().port_info(1).unwrap().lid());
    for service in [Service::Rc, Service::Uc, Service::Ud] {
        let settings = QpSettings::default().service(service);
        let [a, b] =
            [0, 1].map(|n| bed.host(n).unwrap().create_endpoint(settings, BYTES.into()).unwrap());
        bed.connect(a.qp, b.qp, QpAttributes::default().mtu(Mtu::B1024)).unwrap();
        let (here, there) = ([a.region.slice(0, BYTES)], b.region.slice(0, BYTES));
        let mut list = match service {
            Service::Ud => vec![Work::send(&[]).inline(b"x").to(path, b.qp.number, DEFAULT_QKEY)],
            _ => vec![Work::write(&here, there), Work::send(&here)],
        };
        if service == Service::Rc {
            list.extend([
                Work::read(&here, there),
                Work::fetch_add(a.region.slice(0, 8), there, 1),
            ]);
        }
        let mut allocations_in = |rounds| {
            let before = ALLOCATIONS.get();
            for _ in 0..rounds {
                bed.host(1).unwrap().post_receive(b.qp, 0, &[there]).unwrap();
                bed.host(0).unwrap().post_sends(a.qp, &list).unwrap();
                for cq in list.iter().map(|_| a.cq).chain([b.cq]) {
                    assert_eq!(bed.wait(cq).unwrap().status, Status::Success);
                }
            }
            ALLOCATIONS.get() - before
        };
        // The first laps touch the pages of sparse RAM, and grow the card's queues.
        assert!(allocations_in(300) > 0);
        assert_eq!(allocations_in(300), 0, "{service:?}");
    }
}
