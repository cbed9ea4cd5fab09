//! A program that speaks as ibsim's client library does.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use ib_protocol::mad::{Attribute, Class, Mad, Method};
use ib_protocol::{Gid, Lid};
use runtime::ibsim::ToolServer;

use super::host::{Host, dword_at, dwords};
use crate::choices::Choices;
use crate::fabric::queries;
use crate::packets::{agent_change, agent_get, directed};

const MAGIC: u32 = 0xdead_beef;
const CONNECT: u32 = 1;
const CONTROL_BYTES: usize = 80;
/// Where a request to connect has its node's name, and its answer the number of the lab's socket.
const NODE: usize = 28;
const SOCKET_NUMBER: usize = 16;
const ENVELOPE_BYTES: usize = 32;
/// A program gets 64 answers on the control socket, and the last is kept for the check.
const MOST_REQUESTS: u32 = 60;
/// The check's own transaction ID. The lab takes the upper half for itself.
const TID: u64 = 0xffff_ffff;

pub(super) fn run<'a>(host: &mut Host, steps: impl Iterator<Item = Choices<'a>>) -> &'static str {
    let (directory, mut name) = (host.directory(), String::new());
    let bind = |watcher, _: &mut _| {
        ToolServer::bind(watcher, &directory).inspect(|server| name = server.name().to_owned())
    };
    host.runtime.add(bind).expect("a free name");
    host.lab().run_for(Duration::from_millis(1));
    let mut program = Program::new(name);
    program.connect(host, "node3");
    for mut choose in steps {
        match choose.below(8) {
            0 if program.requests < MOST_REQUESTS => {
                let mut request = dwords(&[MAGIC, 0, choose.below(12).into(), 0, choose.number()]);
                request.resize(choose.mostly(CONTROL_BYTES, |choose| choose.index(200)), 0);
                if choose.one_in(4) {
                    choose.spoil(&mut request);
                }
                program.ask(host, &request);
            }
            1 if program.requests < MOST_REQUESTS => {
                program.connect(host, choose.pick(&["node3", "switch1", "", "node1", "\u{1b}"]));
            }
            _ => program.send_mad(host, &mut choose),
        }
        let later = host.lab().now() + Duration::from_millis(choose.pick(&[0, 0, 0, 300, 6000]));
        host.lab().set_time(later);
        host.settle();
    }
    program.connect(host, "node3");
    let get = Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &[]).with_tid(TID);
    let _ = program.mads.send(&envelope(Lid::PERMISSIVE, &get));
    host.wait_for("a node's answer", |_| {
        program.receive().filter(|mad| mad.method().is_response() && mad.tid() & TID == TID)
    });
    "ibsim"
}

fn envelope(to: Lid, mad: &Mad) -> Vec<u8> {
    let qp = u32::from(!mad.class().is_subnet()).to_be();
    let length = (Mad::LEN as u64).to_be_bytes();
    [&dwords(&[to.0.to_be().into(), 0, qp, qp, 0, 0])[..], &length, &mad.0].concat()
}

struct Program {
    lab: String,
    control: UnixDatagram,
    mads: UnixDatagram,
    requests: u32,
}

fn address(lab: &str, role: &str) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("{lab}:{role}\0")).expect("a short name")
}

impl Program {
    fn new(lab: String) -> Self {
        let [control, mads] = ["ctl0", "in0"].map(|role| {
            let socket = UnixDatagram::bind_addr(&address(&lab, role)).expect("a free name");
            socket.set_nonblocking(true).expect("a socket has this mode");
            socket
        });
        Self { lab, control, mads, requests: 0 }
    }

    fn ask(&mut self, host: &mut Host, request: &[u8]) -> [u8; CONTROL_BYTES] {
        self.requests += 1;
        let _ = self.control.send_to_addr(request, &address(&self.lab, "ctl"));
        host.settle();
        let mut answer = [0; CONTROL_BYTES];
        let _ = self.control.recv(&mut answer);
        answer
    }

    fn connect(&mut self, host: &mut Host, node: &str) {
        // A socket that is connected to the lab's last one would refuse its next.
        let _ = rustix::net::connect_unspec(&self.mads);
        let mut request = dwords(&[MAGIC, 0, CONNECT]);
        request.resize(CONTROL_BYTES, 0);
        request[NODE..][..node.len()].copy_from_slice(node.as_bytes());
        let number = dword_at(&self.ask(host, &request), SOCKET_NUMBER).unwrap_or(0);
        let _ = self.mads.connect_addr(&address(&self.lab, &format!("out{number}")));
    }

    fn receive(&self) -> Option<Mad> {
        let mut bytes = [0; ENVELOPE_BYTES + Mad::LEN];
        self.mads.recv(&mut bytes).ok().and_then(|_| Mad::from_payload(&bytes[ENVELOPE_BYTES..]))
    }

    fn send_mad(&mut self, host: &mut Host, choose: &mut Choices) {
        let (lid, get) = (Lid(choose.below(6).into()), agent_get(choose));
        let last = (0..choose.pick(&[16, 16, 0])).map_while(|_| self.receive()).last();
        let (to, mad) = match (choose.below(5), last) {
            (0, _) => (Lid::PERMISSIVE, directed(get, &[1, choose.below(5)][..choose.index(3)])),
            (1, _) => (lid, queries::request(choose, (lid, Gid::default()), (lid, Gid::default()))),
            (2, Some(last)) => (lid, Mad(choose.spoiled(last.0))),
            (3, _) => (lid, get.with_class(choose.pick(&[Class::PING, Class::CONNECTION]))),
            _ if get.class() == Class::PERFORMANCE => (lid, agent_change(choose, get, None)),
            _ => (lid, get),
        };
        let mut bytes = envelope(to, &mad.with_tid(choose.below(4).into()));
        if choose.one_in(4) {
            choose.spoil(&mut bytes[..ENVELOPE_BYTES + 8]);
        }
        bytes.resize(choose.mostly(bytes.len(), |choose| choose.index(400)), 0);
        for _ in 0..choose.mostly(1, |_| 30) {
            let _ = self.mads.send(&bytes);
            host.settle();
        }
    }
}
