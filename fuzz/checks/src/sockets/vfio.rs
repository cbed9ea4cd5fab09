//! A vfio-user client.

use std::os::fd::AsFd;

use device_model::mlx4::abi::command::Opcode;
use lab::{CardId, Region};
use qemu_glue::vfio::VfioServer;

use super::guest::{Access, Guest, RAM_AT, RAM_BYTES};
use super::host::{Connection, Host, departures, dwords, length_of, qwords, send};
use crate::choices::Choices;

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const SET_IRQS: u16 = 8;
const READ: u16 = 9;
const WRITE: u16 = 10;
const WRITE_MANY: u16 = 15;
const NO_REPLY: u32 = 1 << 4;
const READ_WRITE: u32 = 3;
/// SET_IRQS's flags: eventfds to trigger, a trigger, a mask, an unmask, an eventfd that unmasks.
const IRQ_REQUESTS: [u32; 5] = [0x24, 0x21, 0x09, 0x11, 0x14];

pub(super) fn run<'a>(host: &mut Host, steps: impl Iterator<Item = Choices<'a>>) -> &'static str {
    let socket = host.card_socket();
    let cards = [(CardId(0), socket.as_path())];
    host.runtime.add(|watcher, _| VfioServer::bind(watcher, cards)).expect("a free path");
    let mut client = Client::connect(host);
    for mut choose in steps {
        client.step(host, &mut choose);
        host.settle();
        // One that does not read must stall only itself.
        if !choose.one_in(4) {
            client.connection.receive();
            client.connection.input.clear();
        }
        if client.connection.is_closed || choose.one_in(64) {
            client = client.replace(host);
        }
    }
    let mut client = client.replace(host);
    client.write_all(&Access::command(Opcode::QUERY_FW, true));
    host.wait_for("a new client's command", |_| client.guest.has_firmware_answer().then_some(()));
    "vfio-user"
}

fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    [&[7, 0], &command.to_ne_bytes()[..], &dwords(&[16 + length_of(body), flags, 0]), body].concat()
}

fn place(access: &Access) -> Vec<u8> {
    let region = match access.region {
        Region::Bar0 => 0,
        Region::Bar2 => 2,
        _ => 7,
    };
    [qwords(&[access.offset]), dwords(&[region, length_of(&access.data)])].concat()
}

struct Client {
    connection: Connection,
    guest: Guest,
    /// How many clients had left when it came.
    earlier: u64,
}

impl Client {
    fn connect(host: &mut Host) -> Self {
        let earlier = departures(host.lab());
        let (connection, guest) = (Connection::open(&host.card_socket()), Guest::new());
        send(&connection.stream, &message(VERSION, 0, &[0; 4]), &[]);
        let map = [dwords(&[32, READ_WRITE]), qwords(&[0, RAM_AT, RAM_BYTES])].concat();
        send(&connection.stream, &message(DMA_MAP, 0, &map), &[guest.ram.as_fd()]);
        host.settle();
        Self { connection, guest, earlier }
    }

    fn replace(self, host: &mut Host) -> Self {
        drop(self.connection);
        host.wait_for_departure(self.earlier);
        Self::connect(host)
    }

    fn write_all(&mut self, accesses: &[Access]) {
        for access in accesses {
            let body = [place(access), access.data.clone()].concat();
            send(&self.connection.stream, &message(WRITE, NO_REPLY, &body), &[]);
        }
    }

    fn step(&mut self, host: &mut Host, choose: &mut Choices) {
        let (access, guest) = (Access::choose(choose), &self.guest);
        let address = choose.pick(&[RAM_AT + RAM_BYTES, RAM_AT, 0, u64::MAX - 0xfff]);
        let size = choose.pick(&[RAM_BYTES, 0x1000, 0]);
        let [offset, address, size] =
            [0, address, size].map(|right| choose.mostly(right, Choices::wide));
        let (command, body, descriptors) = match choose.below(16) {
            0 | 1 => (READ, place(&access), vec![]),
            2 | 3 => (WRITE, [place(&access), access.data].concat(), vec![]),
            4 => {
                let count = choose.pick(&[1, 0, 3, 300]);
                let entries = [place(&access), vec![1; 8]].concat().repeat(count);
                (WRITE_MANY, [qwords(&[count as u64]), entries].concat(), vec![])
            }
            5 | 6 => {
                let head = dwords(&[32, choose.pick(&[READ_WRITE, 1])]);
                let body = [head, qwords(&[offset, address, size])].concat();
                (DMA_MAP, body, guest.descriptors(choose, guest.ram.as_fd(), 1))
            }
            7 => {
                let body = [dwords(&[24, choose.below(8).into()]), qwords(&[address, size])];
                (DMA_UNMAP, body.concat(), vec![])
            }
            8..=10 => {
                let (flags, index) = (choose.pick(&IRQ_REQUESTS), choose.pick(&[0, 0, 2, 2, 3, 5]));
                let (start, count) =
                    (choose.mostly(0, Choices::number), choose.pick(&[1_u8, 1, 0, 4]));
                let descriptors = guest.descriptors(choose, guest.eventfd(0), count.into());
                (SET_IRQS, dwords(&[20, flags, index, start, count.into()]), descriptors)
            }
            11 | 12 => return self.write_all(&Access::any_command(choose)),
            13 if choose.one_in(3) => return guest.resize(choose),
            13 => return drop(Connection::open(&host.card_socket())),
            _ => (choose.below(20).into(), dwords(&[32, 0, choose.number(), 0]), vec![]),
        };
        let mut bytes = message(command, choose.pick(&[0, 0, NO_REPLY]), &body);
        if choose.one_in(6) {
            choose.spoil(&mut bytes);
        }
        let bytes = bytes.repeat(choose.mostly(1, |_| 40));
        let (first, rest) = bytes.split_at(choose.mostly(0, |choose| choose.index(bytes.len())));
        if !first.is_empty() {
            send(&self.connection.stream, first, &descriptors);
            host.settle();
        }
        send(&self.connection.stream, rest, &descriptors);
    }
}
