//! A guest's register accesses are served in the middle of the longest message.

use std::io::{PipeReader, Write};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use ib_protocol::Mtu;
use ib_protocol::mad::Counter;
use lab::driver::{QpAttributes, QpSettings, Testbed, Work};
use lab::{CardId, Lab, LabOptions, Region};
use runtime::{FrontEnd, Runtime, RuntimeOptions, Watched};

const GIB: u32 = 1 << 30;

/// Always has a register read waiting, and tells how many packets had gone when it was served.
struct Reader {
    served: Sender<([u8; 2], u64)>,
    _never_empty: Watched<PipeReader>,
}

impl FrontEnd for Reader {
    fn ready(&mut self, _: u32, lab: &mut Lab) {
        let mut vendor = [0; 2];
        lab.read(CardId(0), Region::Config, 0, &mut vendor);
        let sent = lab.card(CardId(0)).port(1).unwrap().counter(Counter::PortXmitPkts);
        let _ = self.served.send((vendor, sent));
    }
}

#[test]
fn a_gibibyte_keeps_no_register_read_waiting() {
    let mut bed = Testbed::new(2).unwrap();
    let [a, b] = [0, 1].map(|host| {
        bed.host(host).unwrap().create_endpoint(QpSettings::default(), GIB.into()).unwrap()
    });
    bed.connect(a.qp, b.qp, QpAttributes::default().mtu(Mtu::B4096)).unwrap();
    let write = Work::write(&[a.region.slice(0, GIB)], b.region.slice(0, GIB));
    bed.host(0).unwrap().post_send(a.qp, &write).unwrap();

    let lab = std::mem::replace(bed.lab(), Lab::new(&LabOptions::star(1).unwrap()).unwrap());
    let mut runtime = Runtime::new(lab, RuntimeOptions::default()).unwrap();
    let ((served, reads), (pipe, mut filler)) = (mpsc::channel(), std::io::pipe().unwrap());
    filler.write_all(b"x").unwrap();
    let reader = |pipe| Reader { served, _never_empty: pipe };
    runtime.add(|watcher, _| Ok(reader(watcher.watch(pipe, 0).unwrap()))).unwrap();
    let _running = runtime.spawn().unwrap();

    // The message has 262,144 packets.
    let (mut before, mut reads_left) = (0, 20_000);
    while before < 20_000 {
        let (vendor, sent) = reads.recv_timeout(Duration::from_secs(30)).unwrap();
        assert_eq!(u16::from_le_bytes(vendor), 0x15b3);
        assert!(sent - before <= 1024, "a read waited for {} packets", sent - before);
        assert!(reads_left > 0, "the reads starve the message");
        (before, reads_left) = (sent, reads_left - 1);
    }
}
