//! A program that speaks as the client library does.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Attribute, Class, Mad, Method};
use ib_protocol::{Gid, Lid};
use runtime::umad::ToolServer;
use runtime::umad::protocol::{ATTACHED, IOCTL, ISSM, SOCKET, SYSFS, UMAD};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};

use super::host::{Host, dwords, send};
use crate::choices::Choices;
use crate::fabric::queries;
use crate::packets::{agent_change, agent_get, directed};

/// The header of a `read` or a `write`, with no P_Key index.
const HEADER_BYTES: usize = 56;
const REGISTER: u8 = 1;
/// Each new device gets these agents: one for any class's answers, and one that does RMPP for the SA's.
const ANY_AGENT: u32 = 0;
const SA_AGENT: u32 = 1;
/// The check's own transaction ID. The lab takes the upper half for itself.
const TID: u64 = 0xffff_ffff;

pub(super) fn run<'a>(host: &mut Host, steps: impl Iterator<Item = Choices<'a>>) -> &'static str {
    let directory = host.directory();
    host.runtime.add(|watcher, _| ToolServer::bind(watcher, &directory)).expect("a free name");
    host.lab().run_for(Duration::from_millis(1));
    let (mut device, mut _other) = (Device::ready(host, "node3"), None);
    for mut choose in steps {
        match choose.below(8) {
            0 => {
                let class = choose.pick(&[Class::ADMINISTRATION, Class::PING, Class::SUBNET]);
                let mut argument = registration(class, choose.number());
                choose.spoil(&mut argument);
                argument.resize(choose.mostly(40, |choose| choose.index(60)), 0);
                device.ioctl(host, choose.below(6), &argument);
            }
            1 => {
                let node = choose.pick(&["node3", "switch1", "", "node1", "\u{1b}"]);
                match choose.pick(&[UMAD, ISSM, SYSFS, 0]) {
                    UMAD => device = Device::ready(host, node),
                    kind => _other = Some(Device::open(host, kind, choose.below(2), node)),
                }
            }
            _ => device.send_mad(host, &mut choose),
        }
        let later = host.lab().now() + Duration::from_millis(choose.pick(&[0, 0, 0, 300, 6000]));
        host.lab().set_time(later);
        host.settle();
    }
    drop((device, _other));
    let device = Device::ready(host, "node3");
    let get = Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &[]).with_tid(TID);
    send(&device.0, &written([ANY_AGENT, 60_000, 0], Lid::PERMISSIVE, &get), &[]);
    host.wait_for("a node's answer", |_| {
        device.receive().filter(|mad| mad.method().is_response() && mad.tid() & TID == TID)
    });
    "umad"
}

/// The argument that registers an agent for the requests of `methods`.
fn registration(class: Class, methods: u32) -> Vec<u8> {
    let (qp, is_sa) = (u8::from(!class.is_subnet()), u8::from(class == Class::ADMINISTRATION));
    [&dwords(&[0, methods, 0, 0, 0])[..], &[qp, class.0, 1 + is_sa, 0, 0x14, 5, is_sa, 0]].concat()
}

fn written([agent, timeout_ms, retries]: [u32; 3], to: Lid, mad: &Mad) -> Vec<u8> {
    let qp = u32::from(!mad.class().is_subnet()).to_be();
    let mut bytes = dwords(&[agent, 0, timeout_ms, retries, 0, qp, 0]);
    bytes.extend(to.0.to_be_bytes());
    bytes.resize(HEADER_BYTES, 0);
    [&bytes[..], &mad.0].concat()
}

struct Device(OwnedFd);

impl Device {
    fn open(host: &mut Host, kind: u8, number: u8, node: &str) -> Self {
        let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let socket = rustix::net::socket_with(family, SocketType::SEQPACKET, flags, None);
        let address = SocketAddrUnix::new(host.directory().join(SOCKET)).expect("a short path");
        let device = Self(socket.expect("a socket"));
        rustix::net::connect(&device.0, &address).expect("the lab does not listen");
        send(&device.0, &[&[kind, number], node.as_bytes()].concat(), &[]);
        host.settle();
        device.receive();
        device
    }

    fn ready(host: &mut Host, node: &str) -> Self {
        let device = Self::open(host, UMAD, 0, node);
        device.ioctl(host, REGISTER, &registration(Class(0), 0));
        device.ioctl(host, REGISTER, &registration(Class::ADMINISTRATION, u32::MAX));
        device
    }

    fn ioctl(&self, host: &mut Host, number: u8, argument: &[u8]) {
        let (_ours, theirs) = UnixStream::pair().expect("two sockets");
        send(&self.0, &[&[IOCTL, number], argument].concat(), &[theirs.as_fd()]);
        host.settle();
    }

    fn receive(&self) -> Option<Mad> {
        let mut bytes = [0; HEADER_BYTES + Mad::LEN];
        rustix::net::recv(&self.0, &mut bytes, RecvFlags::empty()).ok()?;
        Mad::from_payload(&bytes[HEADER_BYTES..])
    }

    fn send_mad(&self, host: &mut Host, choose: &mut Choices) {
        let (lid, get) = (Lid(choose.below(6).into()), agent_get(choose));
        let last = (0..choose.pick(&[16, 16, 0])).map_while(|_| self.receive()).last();
        let query = queries::request(choose, (lid, Gid::default()), (lid, Gid::default()));
        let (to, mad) = match (choose.below(7), last) {
            (0, _) => (Lid::PERMISSIVE, directed(get, &[1, choose.below(5)][..choose.index(3)])),
            (1, _) => (lid, query),
            (2, Some(last)) => (lid, Mad(choose.spoiled(last.0))),
            (3, _) => (lid, get.with_class(choose.pick(&[Class::PING, Class::CONNECTION]))),
            (4 | 5, _) => (lid, segment(choose, &query)),
            _ if get.class() == Class::PERFORMANCE => (lid, agent_change(choose, get, None)),
            _ => (lid, get),
        };
        let (agent, timeout_ms) = (choose.pick(&[ANY_AGENT, SA_AGENT]), choose.pick(&[0, 1, 200]));
        let how = [agent, timeout_ms, choose.below(3).into()];
        let mut bytes = written(how, to, &mad.with_tid(choose.below(4).into()));
        if choose.one_in(4) {
            choose.spoil(&mut bytes[..HEADER_BYTES + 8]);
        }
        let wrong_length = |choose: &mut Choices| choose.index(200) * choose.pick(&[2, 100]);
        bytes.resize(choose.mostly(bytes.len(), wrong_length), 0);
        let file = choose.one_in(8).then(|| {
            let file = memfd_create("message", MemfdFlags::CLOEXEC).expect("a file in memory");
            rustix::io::write(&file, &std::mem::replace(&mut bytes, vec![ATTACHED])).expect("room");
            file
        });
        for _ in 0..choose.mostly(1, |_| 30) {
            send(&self.0, &bytes, file.as_ref().map(AsFd::as_fd).as_slice());
            host.settle();
        }
    }
}

/// An agent with no RMPP sends this as it is, and one with it takes it for the start of a transfer.
fn segment(choose: &mut Choices, query: &Mad) -> Mad {
    let number = choose.below(4);
    SaMad(query.0)
        .with_rmpp_active(true)
        .with_rmpp_version(1)
        .with_rmpp_type(RmppType(choose.mostly(1, |choose| choose.below(6))))
        .with_rmpp_first(number == 1)
        .with_rmpp_last(choose.one_in(3))
        .with_segment(number.into())
        .with_payload_len(choose.number())
        .mad()
}
