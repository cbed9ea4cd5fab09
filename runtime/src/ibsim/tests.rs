//! Clients that the stock library would never be. `tests/tool/` has the stock tools.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use ib_protocol::layout::Layout;
use ib_protocol::mad::{Attribute, Mad, Method, NodeInfo};
use ib_protocol::{Guid, Lid};
use lab::{Lab, LabOptions, Topology};
use rustix::process::{Uid, getuid};
use tempfile::TempDir;

use super::wire::{self, Control, Envelope, MAGIC, Native, kind};
use super::{ToolSeat, ToolServer};
use crate::{Printer, RunningLab, Runtime, RuntimeOptions};

/// It only turns a hang into a failure.
const LIMIT: Duration = Duration::from_secs(30);

struct Bench {
    lab: RunningLab,
    name: String,
    switch: Guid,
    directory: TempDir,
}

impl Bench {
    fn start(owner: Uid) -> Self {
        let (topology, directory) = (Topology::star(2, 1).unwrap(), TempDir::new().unwrap());
        let switch = topology.node(topology.find("switch1").unwrap()).guid;
        let lab = Lab::new(&LabOptions::new(topology, 0)).unwrap();
        let printer = Printer::new(std::io::sink(), false);
        let mut runtime =
            Runtime::new(lab, RuntimeOptions { printer, ..Default::default() }).unwrap();
        let mut name = String::new();
        let build = |watcher, _: &mut Lab| {
            let mut server = ToolServer::bind(watcher, directory.path())?;
            (server.owner, name) = (owner, server.name.clone());
            Ok(server)
        };
        runtime.add(build).unwrap();
        Self { lab: runtime.spawn().unwrap(), name, switch, directory }
    }

    fn socket(&self, role: &str) -> UnixDatagram {
        let socket: OwnedFd = wire::datagram_socket().unwrap();
        rustix::net::bind(&socket, &wire::address(&self.name, role).unwrap()).unwrap();
        let socket = UnixDatagram::from(socket);
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(LIMIT)).unwrap();
        socket
    }

    fn connect(&self, socket: &UnixDatagram, role: &str) {
        rustix::net::connect(socket, &wire::address(&self.name, role).unwrap()).unwrap();
    }

    fn control(&self, number: u32) -> UnixDatagram {
        let control = self.socket(&format!("ctl{number}"));
        self.connect(&control, "ctl");
        control
    }

    /// Returns the socket for MADs.
    fn attach(&self, number: u32) -> UnixDatagram {
        let (control, mads) = (self.control(number), self.socket(&format!("in{number}")));
        let answer = ask(&control, request(kind::CONNECT).with_socket_number(Native(number)));
        assert_eq!(answer.kind(), kind::CONNECT);
        self.connect(&mads, &format!("out{}", answer.socket_number().0));
        mads
    }

    fn assert_serves(&self, number: u32) {
        let mads = self.attach(number);
        mads.send(&probe(&[1], 7).0).unwrap();
        let answer = receive(&mads);
        assert_eq!(
            (answer.status(), answer.mad().data::<NodeInfo>().node_guid()),
            (0, self.switch)
        );
    }

    fn wait_for_diagnosis(&self, part: &'static str) {
        let found = move |lab: &mut Lab| {
            lab.diagnoses().iter().any(|logged| logged.diagnosis.to_string().contains(part))
        };
        let start = Instant::now();
        while !self.lab.handle().call(found).unwrap() {
            assert!(start.elapsed() < LIMIT, "no diagnosis says {part:?}");
        }
    }
}

fn request(kind: Native) -> Control {
    Control::default().with_magic(MAGIC).with_kind(kind)
}

fn ask(control: &UnixDatagram, mut request: Control) -> Control {
    control.send(&request.0).unwrap();
    assert_eq!(control.recv(&mut request.0).unwrap(), Control::SIZE);
    request
}

fn probe(path: &[u8], tid: u64) -> Envelope {
    let mad = Mad::directed(Method::GET, Attribute::NODE_INFO, 0, path).with_tid(tid);
    Envelope::default().with_dlid(Native::from_lid(Lid::PERMISSIVE)).with_length(256).with_mad(mad)
}

fn receive(mads: &UnixDatagram) -> Envelope {
    let mut envelope = Envelope::default();
    assert_eq!(mads.recv(&mut envelope.0).unwrap(), Envelope::SIZE);
    envelope
}

#[test]
fn another_users_request_gets_no_answer() {
    let bench = Bench::start(Uid::from_raw(getuid().as_raw() + 1));
    let control = bench.control(1);
    control.send(&request(kind::CONNECT).0).unwrap();
    bench.wait_for_diagnosis("the lab is not user");
    control.set_nonblocking(true).unwrap();
    assert!(control.recv(&mut [0; 80]).is_err());
}

#[test]
fn each_lab_has_its_own_name() {
    assert_ne!(Bench::start(getuid()).name, Bench::start(getuid()).name);
}

#[test]
fn an_unanswered_request_comes_back_with_status_110() {
    let bench = Bench::start(getuid());
    let (mads, lost) = (bench.attach(1), probe(&[1, 30], 1));
    mads.send(&lost.0).unwrap();
    mads.send(&probe(&[1], 2).0).unwrap();
    let mut back = [receive(&mads), receive(&mads)];
    back.sort_by_key(Envelope::status);
    assert_eq!((back[0].status(), back[0].mad().tid() & 0xffff_ffff), (0, 2));
    assert_eq!((back[1].status(), back[1].mad()), (110, lost.mad()));
}

#[test]
fn garbage_on_the_control_socket_is_diagnosed() {
    let bench = Bench::start(getuid());
    let control = bench.control(1);
    for garbage in [&[][..], b"hello", &[0xff; 80], &[0; 5000]] {
        control.send(garbage).unwrap();
    }
    bench.wait_for_diagnosis("bytes are no request");
    let nowhere = request(kind::CONNECT).with_node([0xfe; 32]);
    let no_socket = request(kind::CONNECT).with_socket_number(Native(u32::MAX));
    for refused in [request(Native(99)), request(kind::GET_PKEYS), nowhere, no_socket] {
        assert_eq!(ask(&control, refused).kind(), kind::ERROR);
    }
    bench.assert_serves(2);
}

#[test]
fn a_datagram_that_is_no_mad_cuts_its_sender_off() {
    let bench = Bench::start(getuid());
    let mads = bench.attach(1);
    mads.send(&[0; 300]).unwrap();
    bench.wait_for_diagnosis("it sent 300 bytes");
    assert!(mads.send(&probe(&[], 1).0).is_err());
    bench.assert_serves(2);
}

#[test]
fn a_client_that_never_reads_is_cut_off_and_one_that_reads_late_loses_nothing() {
    let bench = Bench::start(getuid());
    let mads = bench.attach(1);
    for tid in 0..3000 {
        mads.send(&probe(&[1], tid).0).unwrap();
    }
    let mut tids: Vec<_> = (0..3000).map(|_| receive(&mads).mad().tid() & 0xffff_ffff).collect();
    tids.sort_unstable();
    assert!(tids.into_iter().eq(0..3000));

    assert!((0..100_000).any(|tid| mads.send(&probe(&[1], tid).0).is_err()));
    bench.wait_for_diagnosis("MADs unread");
    bench.assert_serves(2);
}

#[test]
fn unread_control_answers_do_not_use_up_the_shared_socket() {
    let bench = Bench::start(getuid());
    let control = bench.control(1);
    for _ in 0..1000 {
        control.send(&request(kind::DISCONNECT).0).unwrap();
    }
    bench.wait_for_diagnosis("no more answers");
    control.set_nonblocking(true).unwrap();
    assert_eq!(std::iter::from_fn(|| control.recv(&mut [0; 80]).ok()).count(), 65);
}

#[test]
fn damaged_mads_do_not_stop_the_lab() {
    let bench = Bench::start(getuid());
    let mads = bench.attach(1);
    for (class, method) in [(0x81, 1), (0x01, 2), (0x03, 0x12), (0x03, 0x92), (0x04, 1)] {
        for (index, value) in (0..96).flat_map(|index| [(index, 1), (index, 0xff)]) {
            let mut envelope = probe(&[1], 1).with_dlid(Native::from_lid(Lid(1))).with_dest_qp(1);
            (envelope.0[33], envelope.0[35]) = (class, method);
            envelope.0[index] = value;
            mads.send(&envelope.0).unwrap();
        }
    }
    mads.send(&probe(&[], 0x1234_5678).0).unwrap();
    while receive(&mads).mad().tid() & 0xffff_ffff != 0x1234_5678 {}
    bench.lab.finish().unwrap();
}

#[test]
fn a_launcher_that_babbles_is_hung_up_on() {
    use std::io::{Read, Write};
    let bench = Bench::start(getuid());
    let path = bench.directory.path().join(super::launcher::SOCKET);
    let mut stream = std::os::unix::net::UnixStream::connect(path).unwrap();
    stream.write_all(&[b'w'; 8192]).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    ToolSeat::take(bench.directory.path(), None).unwrap();
}
