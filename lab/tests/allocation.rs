//! Steady traffic allocates nothing. This is a binary of its own, because it replaces the allocator.

#[path = "soak/heap.rs"]
mod heap;

use heap::ALLOCATIONS;
use ib_protocol::Mtu;
use lab::driver::{DEFAULT_QKEY, Path, QpAttributes, QpSettings, Service, Status, Testbed, Work};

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
