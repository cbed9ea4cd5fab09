use crate::mad::Counter;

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
    offsets: Option<Box<[i128; Counter::ALL.len()]>>,
}

impl Counters {
    fn total(&self, counter: Counter) -> i128 {
        use Counter::*;
        i128::from(match counter {
            PortXmitData | ExtendedPortXmitData => self.sent.dwords,
            PortRcvData | ExtendedPortRcvData => self.received.dwords,
            PortXmitPkts | ExtendedPortXmitPkts => self.sent.packets.iter().sum(),
            PortRcvPkts | ExtendedPortRcvPkts => self.received.packets.iter().sum(),
            PortUnicastXmitPkts => self.sent.packets[0],
            PortUnicastRcvPkts => self.received.packets[0],
            PortMulticastXmitPkts => self.sent.packets[1],
            PortMulticastRcvPkts => self.received.packets[1],
            _ => 0,
        })
    }

    pub fn get(&self, counter: Counter) -> u64 {
        let offset = self.offsets.as_ref().map_or(0, |offsets| offsets[counter as usize]);
        u64::try_from(self.total(counter) + offset).unwrap_or(u64::MAX).min(counter.limit())
    }

    pub fn set(&mut self, counter: Counter, value: u64) {
        let offset = i128::from(value) - self.total(counter);
        if offset != 0 || self.offsets.is_some() {
            self.offsets.get_or_insert_with(|| Box::new([0; _]))[counter as usize] = offset;
        }
    }
}
