//! DUMP_ETH_STATS: an Ethernet port's counters, mostly in 8 bytes each.

use ib_protocol::ethernet::{Cast, Counters, PRIORITIES, PortEvent, Tally, Traffic};

use super::Executor;
use crate::mlx4::abi::register::Hcr;
use crate::mlx4::memory::BusAddr;
use crate::refusal::Refusal;

/// Bits of the modifier.
const CLEAR: u32 = 1 << 8;
const PAUSES: u32 = 1 << 12;

/// One direction's. Each counter has a column for each priority of tagged frames, one for untagged
/// frames, and for sending one for loopback. What the port does not count by priority is in the ninth.
fn table(traffic: &Traffic, columns: usize) -> Vec<u64> {
    let [untagged, tagged] = traffic.by_priority;
    let mut tallies = Vec::from(tagged);
    tallies.push(untagged.into_iter().fold(Tally::default(), |all, more| all + more));
    tallies.resize(columns, Tally::default());
    let row = |total| (0..columns).map(move |column| if column == PRIORITIES { total } else { 0 });
    let [small @ .., a, b, c, d] = traffic.by_size;
    let casts = [Cast::Broadcast, Cast::Multicast].map(|cast| traffic.of_cast(cast).frames);
    let totals = [&small[..], &[0, 0, a + b + c + d, 0], &casts].concat();
    let mut numbers = Vec::from_iter(totals.into_iter().flat_map(row));
    numbers.extend(tallies.iter().map(|tally| tally.frames));
    numbers.extend(tallies.iter().flat_map(|tally| [tally.bytes; 3]));
    numbers.extend(tallies.iter().flat_map(|tally| [tally.frames, 0, 0]));
    numbers
}

fn report(counters: &Counters) -> Vec<u8> {
    let of = |event| counters.of(event);
    let errors = [0, 0, 0, 0, 0, 0, of(PortEvent::TooLong), 0];
    let wide = [&table(&counters.received, 9)[..], &errors, &table(&counters.sent, 10)].concat();
    let (dropped, overflown) = (of(PortEvent::ReceiveDiscard), of(PortEvent::OutOfBuffer));
    let all = counters.received.total().frames;
    let narrow = [
        0,
        of(PortEvent::BadFcs),
        0,
        0,
        dropped,
        overflown,
        of(PortEvent::TooLong),
        all,
        of(PortEvent::SendDiscard),
    ];
    let narrow =
        narrow.into_iter().flat_map(|number| ((number & 0xffff_ffff) as u32).to_be_bytes());
    wide.into_iter().flat_map(u64::to_be_bytes).chain(narrow).collect()
}

fn report_pauses(counters: &Counters) -> Vec<u8> {
    let rows = counters.pauses.map(|it| {
        [it.received, it.received_nanos / 1000, 0, it.sent, it.sent_nanos / 1000, 0, 0, 0]
    });
    rows.as_flattened().iter().copied().flat_map(u64::to_be_bytes).collect()
}

impl Executor<'_> {
    pub(super) fn dump_statistics(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let (modifier, port) = (command.modifier(), self.ethernet_port(command.modifier())?);
        let counters = &mut self.hca.ethernet(port)?.counters;
        let bytes = if modifier & PAUSES == 0 { report(counters) } else { report_pauses(counters) };
        if modifier & CLEAR != 0 {
            *counters = Counters::default();
        }
        Ok(self.hca.memory.bus.write(BusAddr(command.output()), &bytes)?)
    }
}
