//! A vhost-user client, with virtio-pcidev on its queues.

use std::os::fd::{AsFd, BorrowedFd};

use device_model::mlx4::abi::command::Opcode;
use lab::{CardId, Region};
use qemu_glue::vhost::VhostServer;

use super::guest::{Access, Guest, RAM_AT, RAM_BYTES};
use super::host::{Connection, Host, departures, dword_at, dwords, length_of, qwords, send};
use crate::choices::Choices;

const GET_FEATURES: u32 = 1;
const SET_FEATURES: u32 = 2;
const SET_OWNER: u32 = 3;
const SET_MEMORY: u32 = 5;
const SET_QUEUE_SIZE: u32 = 8;
const SET_QUEUE_ADDRESSES: u32 = 9;
const SET_QUEUE_BASE: u32 = 10;
const GET_QUEUE_BASE: u32 = 11;
const SET_KICK: u32 = 12;
const SET_CALL: u32 = 13;
const SET_PROTOCOL_FEATURES: u32 = 16;
const ENABLE_QUEUE: u32 = 18;
const VERSION: u32 = 1;
const NEEDS_REPLY: u32 = 1 << 3;
const HEADER_BYTES: usize = 12;
/// Virtio 1.0, and protocol features.
const FEATURES: u64 = 1 << 32 | 1 << 30;
/// Acknowledgements, and a socket for the back end's requests.
const PROTOCOL_FEATURES: u64 = 1 << 3 | 1 << 5;
/// Where the client claims to have mapped the RAM.
const CLIENT_AT: u64 = 0x7000_0000;

const QUEUE_SIZE: u16 = 16;
/// Each queue has a page of RAM: descriptors, and then these two rings.
const QUEUE_BYTES: u64 = 0x1000;
const AVAILABLE: u64 = 0x400;
const USED: u64 = 0x800;
const REQUEST: u64 = 0x4000;
const ANSWER: u64 = 0x8000;
const HAS_NEXT: u16 = 1;
const WRITABLE: u16 = 2;
const CONFIG_READ: u8 = 1;
const BAR_READ: u8 = 3;

pub(super) fn run<'a>(host: &mut Host, steps: impl Iterator<Item = Choices<'a>>) -> &'static str {
    let socket = host.card_socket();
    let cards = [(CardId(0), socket.as_path())];
    host.runtime.add(|watcher, _| VhostServer::bind(watcher, cards)).expect("a free path");
    let mut client = Client::connect(host, usize::MAX);
    for mut choose in steps.take(48) {
        if client.step(host, &mut choose) {
            client.catch_up(host);
        }
        if client.connection.is_closed {
            client = client.replace(host, choose.mostly(usize::MAX, |choose| choose.index(16)));
        }
    }
    let mut client = client.replace(host, usize::MAX);
    for access in Access::command(Opcode::QUERY_FW, true) {
        client.access(host, &access, true, &mut Choices::new(&[]));
    }
    host.wait_for("a new client's command", |_| client.guest.has_firmware_answer().then_some(()));
    "vhost-user"
}

fn message(request: u32, flags: u32, body: &[u8]) -> Vec<u8> {
    [&dwords(&[request, flags, length_of(body)]), body].concat()
}

/// A message's request, its body, and the descriptor that goes with it.
type Request<'a> = (u32, Vec<u8>, Option<BorrowedFd<'a>>);

/// A correct handshake.
fn handshake(guest: &Guest) -> Vec<Request<'_>> {
    let memory = [dwords(&[1, 0]), qwords(&[RAM_AT, RAM_BYTES, CLIENT_AT, 0])].concat();
    let mut requests = vec![
        (SET_OWNER, vec![], None),
        (SET_PROTOCOL_FEATURES, qwords(&[PROTOCOL_FEATURES]), None),
        (SET_FEATURES, qwords(&[FEATURES]), None),
        (SET_MEMORY, memory, Some(guest.ram.as_fd())),
    ];
    for queue in [0, 1] {
        let at = CLIENT_AT + u64::from(queue) * QUEUE_BYTES;
        let addresses = [dwords(&[queue, 0]), qwords(&[at, at + USED, at + AVAILABLE, 0])];
        requests.extend([
            (SET_QUEUE_SIZE, dwords(&[queue, QUEUE_SIZE.into()]), None),
            (SET_QUEUE_BASE, dwords(&[queue, 0]), None),
            (SET_QUEUE_ADDRESSES, addresses.concat(), None),
            (SET_CALL, qwords(&[queue.into()]), Some(guest.eventfd(2))),
            (SET_KICK, qwords(&[queue.into()]), Some(guest.eventfd(queue as usize))),
            (ENABLE_QUEUE, dwords(&[queue, 1]), None),
        ]);
    }
    requests
}

struct Client {
    connection: Connection,
    guest: Guest,
    /// How many clients had left when it came.
    earlier: u64,
    /// How many chains it has put on each queue.
    posted: [u16; 2],
}

impl Client {
    /// Goes through so many messages of the handshake.
    fn connect(host: &mut Host, messages: usize) -> Self {
        let earlier = departures(host.lab());
        let (connection, guest) = (Connection::open(&host.card_socket()), Guest::new());
        let mut client = Self { connection, guest, earlier, posted: [0; 2] };
        client.catch_up(host);
        for (request, body, descriptor) in handshake(&client.guest).into_iter().take(messages) {
            send(
                &client.connection.stream,
                &message(request, VERSION, &body),
                descriptor.as_slice(),
            );
        }
        client.catch_up(host);
        assert!(!client.connection.is_closed, "a correct client is dropped");
        client
    }

    fn replace(self, host: &mut Host, messages: usize) -> Self {
        drop(self.connection);
        host.wait_for_departure(self.earlier);
        Self::connect(host, messages)
    }

    /// Waits until the socket's thread has read all that was sent, or has hung up.
    fn catch_up(&mut self, host: &mut Host) {
        let connection = &mut self.connection;
        send(&connection.stream, &message(GET_FEATURES, VERSION, &[]), &[]);
        host.wait_for("an answer or a hang-up", |_| {
            connection.receive();
            while let Some(length) = dword_at(&connection.input, 8)
                && connection.input.len() >= HEADER_BYTES + length as usize
            {
                let is_it = dword_at(&connection.input, 0) == Some(GET_FEATURES);
                connection.input.drain(..HEADER_BYTES + length as usize);
                if is_it {
                    return Some(());
                }
            }
            connection.is_closed.then_some(())
        });
        host.settle();
    }

    /// Returns whether the server can be expected to answer.
    fn step(&mut self, host: &mut Host, choose: &mut Choices) -> bool {
        match choose.below(16) {
            0..=3 => return self.send_request(choose),
            4..=9 => self.access(host, &Access::choose(choose), choose.any(), choose),
            10 | 11 => {
                for access in Access::any_command(choose) {
                    self.access(host, &access, true, &mut Choices::new(&[]));
                }
            }
            12 | 13 => {
                self.post(1, &[(ANSWER, choose.mostly(20, Choices::number), WRITABLE)], choose);
                let kind = choose.pick(&["intx", "msix"]);
                let fault = format!("inject spurious-interrupt node1 kind={kind}");
                host.lab().execute(fault.parse().expect("a command")).expect("a known fault");
            }
            14 => {
                let ring = choose.pick(&[AVAILABLE, USED, 0, QUEUE_BYTES + AVAILABLE]);
                self.guest
                    .store(ring + 2 * u64::from(choose.below(8)), &choose.short().to_ne_bytes());
                self.kick(0);
            }
            _ => {
                self.guest.resize(choose);
                self.kick(0);
            }
        }
        true
    }

    fn send_request(&mut self, choose: &mut Choices) -> bool {
        let mut requests = handshake(&self.guest);
        let (size, second) = (choose.wide(), RAM_AT + choose.pick(&[RAM_BYTES, 0x1000]));
        let regions = [RAM_AT, RAM_BYTES, CLIENT_AT, 0, second, size, choose.wide(), 0];
        let (any, ram) = (u32::from(choose.below(44)) + SET_FEATURES, Some(self.guest.ram.as_fd()));
        requests.extend([
            (SET_MEMORY, [dwords(&[2, 0]), qwords(&regions)].concat(), ram),
            (GET_QUEUE_BASE, dwords(&[choose.below(3).into(), 0]), None),
            (ENABLE_QUEUE, dwords(&[choose.below(3).into(), 0]), None),
            (any, vec![], None),
            (any, qwords(&[size]), None),
            (any, qwords(&[size]), ram),
            (any, qwords(&regions[..5]), ram),
        ]);
        let (request, mut body, right) = requests.swap_remove(choose.index(requests.len()));
        let count = if request == SET_MEMORY { body.len() / 32 } else { right.iter().len() };
        let descriptors =
            self.guest.descriptors(choose, right.unwrap_or(self.guest.eventfd(2)), count);
        choose.spoil(&mut body);
        let mut bytes = message(request, choose.pick(&[VERSION, VERSION | NEEDS_REPLY]), &body);
        // After a wrong header the server may rightly wait for more, so the client leaves.
        let leaves = choose.one_in(12);
        if leaves {
            choose.spoil(&mut bytes[..HEADER_BYTES]);
            bytes.truncate(bytes.len() - usize::from(choose.below(4)));
        }
        send(&self.connection.stream, &bytes, &descriptors);
        self.connection.is_closed = leaves;
        !leaves
    }

    fn access(&mut self, host: &mut Host, access: &Access, writes: bool, choose: &mut Choices) {
        let read = if access.region == Region::Config { CONFIG_READ } else { BAR_READ };
        let operation = choose.mostly(read + u8::from(writes), |choose| choose.below(9));
        let bar = choose.mostly(if access.region == Region::Bar2 { 2 } else { 0 }, Choices::any);
        let size = choose.mostly(length_of(&access.data), Choices::number);
        let header =
            [vec![operation, bar, 0, 0], dwords(&[size]), qwords(&[access.offset])].concat();
        self.guest.store(REQUEST, &[&header[..], &access.data].concat());
        let data = if writes { (REQUEST + 16, size, 0) } else { (ANSWER, size, WRITABLE) };
        let mut buffers = vec![(REQUEST, 16, 0)];
        buffers.extend(vec![data; choose.mostly(1, |choose| choose.index(12))]);
        self.post(0, &buffers, choose);
        host.settle();
    }

    /// Makes a chain of buffers available: each an offset in RAM, a length and flags.
    fn post(&mut self, queue: usize, buffers: &[(u64, u32, u16)], choose: &mut Choices) {
        let mut table = Vec::new();
        for (next, &(at, length, flags)) in (1_u16..).zip(buffers) {
            let flags = flags | if usize::from(next) < buffers.len() { HAS_NEXT } else { 0 };
            table.extend([qwords(&[RAM_AT + at]), dwords(&[length])].concat());
            table.extend([flags, next].into_iter().flat_map(u16::to_ne_bytes));
        }
        if choose.one_in(8) {
            choose.spoil(&mut table);
        }
        // Each chain starts at descriptor 0, which is what a ring of zeros names.
        let (page, posted) = (queue as u64 * QUEUE_BYTES, &mut self.posted[queue]);
        *posted = posted.wrapping_add(choose.mostly(1, Choices::short));
        self.guest.store(page, &table);
        self.guest.store(page + AVAILABLE + 2, &posted.to_ne_bytes());
        self.kick(queue);
    }

    fn kick(&self, queue: usize) {
        rustix::io::write(self.guest.eventfd(queue), &1_u64.to_ne_bytes()).expect("room to count");
    }
}
