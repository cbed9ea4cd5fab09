//! Traces show every segment of a send WQE. This is a binary of its own, because it sets the
//! process's subscriber.

use std::io::Write;
use std::sync::Mutex;

use device_model::mlx4::abi::wqe::{ReliableDatagram, SendOpcode};
use ib_protocol::Qpn;
use lab::driver::*;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Posts a request, and checks that its trace has these parts in this order.
#[track_caller]
fn assert_traced(bed: &mut Testbed, qp: Qp, work: Work, parts: &[&str]) {
    LOG.lock().unwrap().clear();
    bed.host_of(qp.card).unwrap().post_send(qp, &work).unwrap();
    bed.settle().unwrap();
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let line = log.lines().find(|line| line.contains("Control {")).expect("a WQE is traced");
    parts.iter().fold(line, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing from {line}")).1
    });
}

#[test]
fn every_segment_is_traced() {
    let bed = &mut Testbed::new(2).unwrap();
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(|| Log).init();
    let mut pair = |service| {
        let settings = QpSettings::default().service(service);
        let [a, b] = [0, 1].map(|n| bed.host(n).unwrap().create_endpoint(settings, 4096).unwrap());
        let connected = bed.connect(a.qp, b.qp, QpAttributes::default());
        assert_eq!(connected.is_ok(), service != Service::Rd);
        (a, b)
    };
    let [(a, b), (ud, _), (rd, _)] = [Service::Rc, Service::Ud, Service::Rd].map(&mut pair);

    let segment = ReliableDatagram::default().with_dest_qp(Qpn(0x1234)).with_qkey(0x77);
    let parts = ["SEND Control {", "ReliableDatagram { dest_qp=0x1234 qkey=0x77 }"];
    assert_traced(bed, rd.qp, Work::raw(SendOpcode::SEND, &segment.0), &parts);

    let large = Work::large_send(&[0; 44], 0x500, &[ud.region.slice(0, 0x900)]);
    let parts = ["Datagram {", "qkey=0x42", "LargeSend { segment_bytes=0x500", "length=0x900"];
    assert_traced(bed, ud.qp, large.to(Path::default(), Qpn(9), 0x42), &parts);

    let (here, there) = (a.region.slice(0, 8), b.region.slice(0, 8));
    let remote = format!("RemoteAddress {{ address={:#x} rkey={:#x} }}", there.address, there.key);
    let data =
        format!("DataPointer {{ length=0x8 lkey={:#x} address={:#x} }}", here.key, here.address);
    let mut host = bed.host(0).unwrap();
    let mut window = host.create_window(a.pd, true).unwrap();
    let fast_key = host.create_fast_key(a.pd, 1).unwrap();
    let (register, _) = host.fast_registration(fast_key, a.region.buffer, Access::ALL).unwrap();
    let cases: [(Work, &[&str]); 6] = [
        (Work::write(&[here], there).inline(b"abc"), &[&remote, "Inline { length=0x3 }", &data]),
        (Work::fetch_add(here, there, 5), &[&remote, "Atomic { swap_or_add=0x5 }", &data]),
        (
            Work::masked_compare_swap(here, there, (1, 2), (3, 4)),
            &["swap_or_add=0x3 compare=0x1", "swap_or_add=0x4 compare=0x2", &data],
        ),
        (Work::bind(&mut window, here, Access::REMOTE_READ), &["Bind {", "type_2", "length=0x8"]),
        (
            Work::local_invalidate(window.key),
            &[&format!("LocalInvalidate {{ key={:#x}", window.key)],
        ),
        (register, &["FastRegistration {", "length=0x1000"]),
    ];
    cases.into_iter().for_each(|(work, parts)| assert_traced(bed, a.qp, work, parts));
}
