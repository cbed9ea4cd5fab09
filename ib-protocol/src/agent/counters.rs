use std::collections::BTreeMap;

use crate::mad::{Attribute, Counter, CounterSelect};
use crate::packet::{Lrh, Operation, Transport};

/// What the optional counters tell packets apart by: the lane, and the BTH's opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacketClass(u16);

impl PacketClass {
    /// That of every SMP.
    pub const SMP: Self =
        Self::new(Lrh::MANAGEMENT_VL, Transport::UD.0 << 5 | Operation::SEND_ONLY.0);

    /// The class of a packet on this lane with this opcode.
    #[inline(always)]
    pub const fn new(vl: u8, opcode: u8) -> Self {
        Self(u16::from_be_bytes([vl, opcode]))
    }
}

impl Default for PacketClass {
    fn default() -> Self {
        Self::SMP
    }
}

/// Packets of one class, and their dwords.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    class: PacketClass,
    packets: u64,
    dwords: u64,
}

/// What has crossed a port in one direction since power-on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    dwords: u64,
    /// Unicast, then multicast.
    packets: [u64; 2],
}

impl Traffic {
    /// Data counts from the LRH to the ICRC, which the division leaves.
    #[inline]
    pub fn count(&mut self, wire_len: usize, multicast: bool) {
        self.dwords = self.dwords.wrapping_add(wire_len as u64 / 4);
        let packets = &mut self.packets[usize::from(multicast)];
        *packets = packets.wrapping_add(1);
    }

    #[inline(always)]
    fn all(&self) -> u64 {
        self.packets[0].wrapping_add(self.packets[1])
    }

    pub fn add(&mut self, more: &Self) {
        self.dwords = self.dwords.wrapping_add(more.dwords);
        self.packets = [0, 1].map(|kind| self.packets[kind].wrapping_add(more.packets[kind]));
    }

    pub fn count_many(&mut self, unicast: u32, wire_len: usize) {
        self.dwords = self.dwords.wrapping_add(wire_len as u64 / 4 * u64::from(unicast));
        self.packets[0] = self.packets[0].wrapping_add(unicast.into());
    }
}

/// A packet touches only `sent` or `received`. Errors and resets are offsets from those totals,
/// which most ports never need.
#[derive(Clone, Debug, Default)]
pub(super) struct Counters {
    pub sent: Traffic,
    pub received: Traffic,
    /// The class of the packets that have been received since the totals were as this has them.
    run: Tally,
    /// What was received before that.
    by_class: Vec<Tally>,
    /// By counter and opcode.
    offsets: BTreeMap<(Counter, u8), i128>,
}

impl Counters {
    /// Says what is received from now on. A run of one class costs only this comparison.
    #[inline(always)]
    pub fn expect(&mut self, class: PacketClass) {
        if class != self.run.class {
            self.begin_run(class);
        }
    }

    #[inline(never)]
    fn begin_run(&mut self, class: PacketClass) {
        let ended = self.current_run();
        match self.by_class.iter_mut().find(|tally| tally.class == ended.class) {
            Some(tally) => {
                tally.packets = tally.packets.wrapping_add(ended.packets);
                tally.dwords = tally.dwords.wrapping_add(ended.dwords);
            }
            None => self.by_class.push(ended),
        }
        self.run = Tally { class, packets: self.received.all(), dwords: self.received.dwords };
    }

    #[inline(always)]
    fn current_run(&self) -> Tally {
        let packets = self.received.all().wrapping_sub(self.run.packets);
        Tally { packets, dwords: self.received.dwords.wrapping_sub(self.run.dwords), ..self.run }
    }

    /// What has been received with an opcode, on one lane or on all.
    fn received_with(&self, opcode: u8, lane: Option<u32>, part: fn(Tally) -> u64) -> u64 {
        let fits = |tally: &Tally| {
            let [vl, own] = tally.class.0.to_be_bytes();
            [own, CounterSelect::ALL_OPCODES].contains(&opcode)
                && lane.is_none_or(|it| it == u32::from(vl))
        };
        let tallies = self.by_class.iter().copied().chain([self.current_run()]);
        tallies.filter(fits).map(part).fold(0, u64::wrapping_add)
    }

    fn total(&self, counter: Counter, opcode: u8) -> i128 {
        use Counter::*;
        let lane = Some(counter.select_bit().ilog2());
        i128::from(match counter {
            PortXmitData | ExtendedPortXmitData => self.sent.dwords,
            PortRcvData | ExtendedPortRcvData => self.received.dwords,
            PortXmitPkts | ExtendedPortXmitPkts => self.sent.all(),
            PortRcvPkts | ExtendedPortRcvPkts => self.received.all(),
            PortUnicastXmitPkts => self.sent.packets[0],
            PortUnicastRcvPkts => self.received.packets[0],
            PortMulticastXmitPkts => self.sent.packets[1],
            PortMulticastRcvPkts => self.received.packets[1],
            PortOpRcvPkts => self.received_with(opcode, None, |it| it.packets),
            PortOpRcvData => self.received_with(opcode, None, |it| it.dwords),
            _ => match counter.attribute() {
                Attribute::PORT_VL_OP_PACKETS => self.received_with(opcode, lane, |it| it.packets),
                Attribute::PORT_VL_OP_DATA => self.received_with(opcode, lane, |it| it.dwords),
                _ => 0,
            },
        })
    }

    /// `opcode` is 0 for a counter that does not go by one.
    pub fn get(&self, counter: Counter, opcode: u8) -> u64 {
        let offset = self.offsets.get(&(counter, opcode)).copied().unwrap_or(0);
        u64::try_from(self.total(counter, opcode) + offset).unwrap_or(u64::MAX).min(counter.limit())
    }

    pub fn set(&mut self, counter: Counter, opcode: u8, value: u64) {
        match i128::from(value) - self.total(counter, opcode) {
            0 => self.offsets.remove(&(counter, opcode)),
            offset => self.offsets.insert((counter, opcode), offset),
        };
    }
}
