//! What the devices do, with the lab's clock in hand. `tests/cli/tool/` has the library and stock tools.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ib_protocol::layout::Layout;
use ib_protocol::mad::sa::SaMad;
use ib_protocol::mad::{Attribute, Class, Mad, Method, NodeInfo};
use ib_protocol::{Gid, Lid, Qpn};
use lab::{Lab, LabOptions, Topology};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tempfile::TempDir;

use super::abi::{Header, Native, Register2, ioctl};
use super::protocol::{IOCTL, ISSM, MAX_INLINE, SOCKET, UMAD};
use super::{ToolServer, channel};
use crate::{Printer, Runtime, RuntimeOptions};

const VENDOR: Class = Class(0x40);
const OUI: u32 = 0x00_1405;
/// Where a vendor's MAD has its data.
const DATA: usize = 40;
const TIMED_OUT: Native = Native(110);
/// So long that the wall clock, which moves the lab's too, does not matter.
const HOUR_MS: u32 = 3_600_000;
const HOUR: Duration = Duration::from_secs(3600);

struct Bench {
    runtime: Runtime,
    directory: TempDir,
}

impl Bench {
    fn start() -> Self {
        let mut options = LabOptions::new(Topology::star(3, 1).unwrap(), 0);
        options.fabric.lmc = Some(2);
        let (lab, directory) = (Lab::new(&options).unwrap(), TempDir::new().unwrap());
        let printer = Printer::new(std::io::sink(), false);
        let mut runtime =
            Runtime::new(lab, RuntimeOptions { printer, ..Default::default() }).unwrap();
        runtime.add(|watcher, _| ToolServer::bind(watcher, directory.path())).unwrap();
        runtime.lab().run_for(Duration::from_secs(1));
        Self { runtime, directory }
    }

    fn settle(&mut self) {
        while self.runtime.step().unwrap() || self.runtime.lab().is_busy() {}
    }

    fn pass(&mut self, time: Duration) {
        self.settle();
        let later = self.runtime.lab().now() + time;
        self.runtime.lab().set_time(later);
        self.settle();
    }

    fn address(&mut self, node: &str) -> (Lid, Gid) {
        let lab = self.runtime.lab();
        let port = lab.port(lab.find_node(node).unwrap().port(1)).unwrap();
        (port.lid(), port.gid(0).unwrap())
    }

    fn fault(&mut self, text: &str) {
        self.runtime.lab().inject(text.parse().unwrap()).unwrap();
        self.settle();
    }

    fn connect(&self) -> OwnedFd {
        let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let socket = rustix::net::socket_with(family, SocketType::SEQPACKET, flags, None).unwrap();
        let address = SocketAddrUnix::new(self.directory.path().join(SOCKET)).unwrap();
        rustix::net::connect(&socket, &address).unwrap();
        socket
    }

    fn open(&mut self, kind: u8, node: &str) -> Result<OwnedFd, Errno> {
        let socket = self.connect();
        channel::pass(socket.as_fd(), &[&[kind, 0], node.as_bytes()].concat()).unwrap();
        outcome(&self.take(&socket).unwrap()).map(|()| socket)
    }

    fn register(&mut self, device: &OwnedFd, wish: Register2) -> Result<(), Errno> {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let (descriptors, mut answer) = ([theirs.as_fd()], [0; 4]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        extras.push(SendAncillaryMessage::ScmRights(&descriptors));
        let parts = [IoSlice::new(&[IOCTL, ioctl::REGISTER_2]), IoSlice::new(&wish.0)];
        rustix::net::sendmsg(device, &parts, &mut extras, SendFlags::empty()).unwrap();
        self.settle();
        ours.read_exact(&mut answer).unwrap();
        outcome(&answer)
    }

    /// A device at `node` with one agent.
    fn agent(&mut self, node: &str, wish: Register2) -> OwnedFd {
        let device = self.open(UMAD, node).unwrap();
        self.register(&device, wish).unwrap();
        device
    }

    fn write(&mut self, device: &OwnedFd, header: Header, mad: &[u8]) {
        channel::pass(device.as_fd(), &[&header.0[..], mad].concat()).unwrap();
        self.settle();
    }

    fn take(&mut self, socket: &OwnedFd) -> Option<Vec<u8>> {
        self.settle();
        let mut bytes = vec![0; MAX_INLINE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut bytes)];
        let len =
            rustix::net::recvmsg(socket, into, &mut extras, RecvFlags::CMSG_CLOEXEC).ok()?.bytes;
        bytes.truncate(len);
        if let Some(RecvAncillaryMessage::ScmRights(mut files)) = extras.drain().next() {
            let file = File::from(files.next().unwrap());
            bytes.resize(file.metadata().unwrap().len().try_into().unwrap(), 0);
            file.read_exact_at(&mut bytes, 0).unwrap();
        }
        Some(bytes)
    }

    fn read(&mut self, device: &OwnedFd) -> Option<(Header, Vec<u8>)> {
        let bytes = self.take(device)?;
        let header = Header::read(&bytes).unwrap();
        assert_eq!(header.length().0 as usize, bytes.len());
        Some((header, bytes[Header::SIZE..].to_vec()))
    }

    #[track_caller]
    fn assert_diagnosed(&mut self, part: &str) {
        self.settle();
        let all = format!("{:?}", self.runtime.lab().diagnoses());
        assert!(all.contains(part), "{all}");
    }
}

fn outcome(answer: &[u8]) -> Result<(), Errno> {
    match i32::from_ne_bytes(*answer.first_chunk().unwrap()) {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}

fn client() -> Register2 {
    let wish = Register2::default().with_qp(Native(1)).with_class(VENDOR).with_class_version(1);
    wish.with_oui(Native(OUI)).with_rmpp_version(1)
}

fn server() -> Register2 {
    client().with_methods([0xff; 16])
}

fn to(lid: Lid, timeout_ms: u32, retries: u32) -> Header {
    let header = Header::default().with_lid(lid).with_qp(Qpn::GSI);
    header.with_timeout_ms(Native(timeout_ms)).with_retries(Native(retries))
}

fn get(tid: u64) -> Mad {
    let mut mad = Mad::request(VENDOR, Method::GET, Attribute(0x10), 0).with_tid(tid);
    mad.0[DATA - 4..DATA].copy_from_slice(&OUI.to_be_bytes());
    mad
}

/// The headers of `mad` with RMPP active, and `len` bytes of data.
fn long(mad: &Mad, len: usize) -> Vec<u8> {
    let head = SaMad(mad.0).with_rmpp_active(true);
    head.0[..DATA].iter().copied().chain((0..=250).cycle().take(len)).collect()
}

fn head_of(bytes: &[u8]) -> Mad {
    Mad(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

#[test]
fn only_the_user_can_connect() {
    let bench = Bench::start();
    for name in [SOCKET, super::launcher::SOCKET] {
        let mode = bench.directory.path().join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn a_request_is_tried_as_often_and_for_as_long_as_it_asks() {
    let mut bench = Bench::start();
    let (client, server) = (bench.agent("node1", client()), bench.agent("node2", server()));
    let header = to(bench.address("node2").0, HOUR_MS, 2);
    bench.write(&client, header, &get(7).0);
    let mut last = None;
    for _ in 0..3 {
        assert!(bench.read(&client).is_none());
        last = bench.read(&server);
        assert!(last.is_some());
        bench.pass(HOUR * 9 / 10);
        assert!(bench.read(&server).is_none() && bench.read(&client).is_none());
        bench.pass(HOUR / 10);
    }
    let ((back, start), (from, request)) = (bench.read(&client).unwrap(), last.unwrap());
    assert_eq!((back.status(), back.lid(), &start[..]), (TIMED_OUT, header.lid(), &request[..24]));
    assert!(bench.read(&server).is_none());

    bench.write(&server, from, &head_of(&request).with_method(Method::GET_RESPONSE).0);
    assert!(bench.read(&client).is_none(), "an answer came after its time");
}

#[test]
fn a_mad_keeps_its_sl_p_key_path_and_grh() {
    let mut bench = Bench::start();
    let (client, server) = (bench.agent("node1", client()), bench.agent("node2", server()));
    let ((own_lid, own_gid), (lid, gid)) = (bench.address("node1"), bench.address("node2"));
    let mut keys = [0; 64];
    keys[..4].copy_from_slice(&[0xff, 0xff, 0x80, 0x12]);
    for (node, path, switch_port) in [(1, &[][..], 0), (2, &[], 0), (1, &[1], 1), (1, &[1], 2)] {
        let set = Mad::directed(Method::SET, Attribute::PKEY_TABLE, switch_port << 16, path);
        let device = bench.agent(&format!("node{node}"), Register2::default());
        bench.write(&device, to(Lid::PERMISSIVE, 0, 0), &set.with_smp_data(keys).0);
    }
    let route = |header: Header| {
        let header = header.with_sl(3).with_pkey_index(1_u16.to_ne_bytes()).with_grh_present(1);
        header.with_hop_limit(9).with_traffic_class(5).with_flow_label(0xabcde)
    };
    let arrival = |lid| route(to(lid, 0, 0)).with_length(Native(64 + 256));
    let header = route(to(Lid(lid.0 + 2), HOUR_MS, 0)).with_path_bits(1).with_gid(gid);
    bench.write(&client, header, &get(7).0);
    let (from, request) = bench.read(&server).unwrap();
    assert_eq!(from, arrival(Lid(own_lid.0 + 1)).with_path_bits(2).with_gid(own_gid));
    bench.write(&server, from, &head_of(&request).with_method(Method::GET_RESPONSE).0);
    let (from, _) = bench.read(&client).unwrap();
    assert_eq!(from, arrival(Lid(lid.0 + 2)).with_path_bits(1).with_gid(gid));

    bench.write(&client, header.with_pkey_index(5_u16.to_ne_bytes()), &get(8).0);
    assert!(bench.read(&server).is_none(), "an unset P_Key got through");
}

#[test]
fn rmpp_carries_any_length_both_ways() {
    let mut bench = Bench::start();
    let (client, server) = (bench.agent("node1", client()), bench.agent("node2", server()));
    let header = to(bench.address("node2").0, HOUR_MS, 3);
    for len in [0, 1, 215, 216, 217, 432, 65 * 216, 65 * 216 + 1, 300_000] {
        let sent = long(&get(len as u64), len);
        bench.write(&client, header, &sent);
        let (from, request) = bench.read(&server).unwrap();
        assert!(request[DATA..] == sent[DATA..], "{len}");
        let sent = long(&head_of(&request).with_method(Method::GET_RESPONSE), len + 216);
        bench.write(&server, from.with_retries(Native(3)), &sent);
        assert!(bench.read(&client).unwrap().1[DATA..] == sent[DATA..], "{len}");
    }
    bench.pass(HOUR);
    assert!(bench.read(&client).is_none() && bench.read(&server).is_none());
}

#[test]
fn rmpp_outlasts_loss_and_gives_up_on_a_dead_link() {
    let mut bench = Bench::start();
    let (client, server) = (bench.agent("node1", client()), bench.agent("node2", server()));
    let (header, sent) = (to(bench.address("node2").0, 0, 8), long(&get(1), 100_000));
    bench.fault("packet-drop node2 rate=10%");
    bench.write(&client, header, &sent);
    assert!(bench.read(&server).is_none(), "nothing was lost");
    (0..100).for_each(|_| bench.pass(Duration::from_secs(2)));
    assert!(bench.read(&server).unwrap().1[DATA..] == sent[DATA..]);
    assert!(bench.read(&server).is_none() && bench.read(&client).is_none());

    bench.fault("link-down node2");
    bench.write(&client, header, &long(&get(2), 1000));
    (0..9).for_each(|_| bench.pass(Duration::from_secs(2)));
    assert_eq!(bench.read(&client).unwrap().0.status(), TIMED_OUT);
}

#[test]
fn a_method_and_is_sm_have_one_holder_at_a_port_until_it_closes() {
    let mut bench = Bench::start();
    let first = (bench.agent("node1", server()), bench.open(ISSM, "node1").unwrap());
    let second = bench.open(UMAD, "node1").unwrap();
    assert_eq!(bench.register(&second, server()), Err(Errno::INVAL));
    bench.assert_diagnosed("serves class 0x40 at its port");
    assert_eq!(bench.open(ISSM, "node1").unwrap_err(), Errno::AGAIN);
    assert_eq!(bench.open(ISSM, "switch1").unwrap_err(), Errno::AGAIN);
    bench.register(&second, server().with_oui(Native(1))).unwrap();
    bench.agent("node2", server());
    drop(first);
    bench.settle();
    bench.register(&second, server()).unwrap();
    bench.open(ISSM, "node1").unwrap();
    for wrong in
        [client().with_qp(Native(0)), client().with_oui(Native(0)), client().with_class(Class(4))]
    {
        assert_eq!(bench.register(&second, wrong), Err(Errno::INVAL));
    }
}

#[test]
fn a_write_that_a_kernel_refuses_comes_back_with_its_cause() {
    let mut bench = Bench::start();
    let (client, header) = (bench.agent("node1", client()), to(Lid(999), HOUR_MS, 0));
    bench.write(&client, header, &get(1).0);
    for (header, mad) in [
        (header.with_agent(Native(5)), get(2).0.to_vec()),
        (header.with_grh_present(1).with_gid_index(9), get(2).0.to_vec()),
        (header, [get(2).0; 2].concat()),
        (header, get(1).0.to_vec()),
    ] {
        bench.write(&client, header, &mad);
        assert_eq!(bench.read(&client).unwrap().0.status(), Native(22));
    }
    bench.assert_diagnosed("agent 5 is not registered");
}

#[test]
fn a_program_that_reads_late_loses_nothing() {
    let mut bench = Bench::start();
    let device = bench.agent("node1", Register2::default());
    let probe = Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &[1]);
    for tid in 0..3000 {
        bench.write(&device, to(Lid::PERMISSIVE, HOUR_MS, 0), &probe.with_tid(tid).0);
    }
    for tid in 0..3000 {
        let answer = head_of(&bench.read(&device).unwrap().1);
        assert_eq!((answer.tid() & 0xffff_ffff, answer.data::<NodeInfo>().local_port()), (tid, 1));
    }
}

#[test]
fn what_the_library_never_sends_is_diagnosed_and_harms_no_other_program() {
    let mut bench = Bench::start();
    assert_eq!(bench.open(b'?', "node1").unwrap_err(), Errno::INVAL);
    assert_eq!(bench.open(UMAD, "\u{1b}").unwrap_err(), Errno::NODEV);
    let (oversized, piped) = (bench.agent("node1", client()), bench.agent("node1", client()));
    rustix::net::send(&oversized, &[0; 5000], SendFlags::empty()).unwrap();
    channel::attach(piped.as_fd(), std::io::pipe().unwrap().0.as_fd()).unwrap();
    assert_eq!((bench.take(&oversized), bench.take(&piped)), (Some(vec![]), Some(vec![])));
    bench.assert_diagnosed("ask for no device");
    bench.agent("node1", server());
}

#[test]
fn a_launcher_that_babbles_is_hung_up_on() {
    let mut bench = Bench::start();
    let path = bench.directory.path().join(super::launcher::SOCKET);
    let mut stream = UnixStream::connect(path).unwrap();
    stream.write_all(&[b'w'; 8192]).unwrap();
    bench.settle();
    stream.set_nonblocking(true).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
