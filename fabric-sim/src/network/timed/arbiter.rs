//! Which lane of a port sends next (IBA 7.6.9).

const ENTRIES: usize = 8;
/// The VLHighLimit that never lets the low-priority table have a turn.
const NO_LIMIT: u8 = 255;
/// The credits in a unit of VLHighLimit.
const LIMIT_UNIT: u32 = 64;

/// Each entry is a lane and its weight.
type Entries = [[u8; 2]; ENTRIES];

#[derive(Default)]
struct Table {
    entries: Entries,
    /// Those that have a weight.
    lanes: u16,
    /// The entry whose turn it is, and the credits that it may still send.
    at: usize,
    left: u8,
}

impl Table {
    fn new(entries: Entries) -> Self {
        let entries = entries.map(|[vl, weight]| [vl & 0xf, weight]);
        let weighted = entries.iter().filter(|[_, weight]| *weight != 0);
        let lanes = weighted.fold(0, |lanes, [vl, _]| lanes | 1 << vl);
        Self { entries, lanes, at: 0, left: entries[0][1] }
    }

    /// One of `ready` must have a weight. A packet starts while any of it is left.
    fn choose(&mut self, ready: u16, blocks: impl Fn(u8) -> u8) -> u8 {
        while self.left == 0 || ready >> self.entries[self.at][0] & 1 == 0 {
            self.at = (self.at + 1) % ENTRIES;
            self.left = self.entries[self.at][1];
        }
        let [vl, _] = self.entries[self.at];
        self.left = self.left.saturating_sub(blocks(vl));
        vl
    }
}

#[derive(Default)]
pub(super) struct Arbiter {
    /// As the SM wrote them: low priority, then high.
    written: Option<[Entries; 2]>,
    low: Table,
    high: Table,
    high_limit: u8,
    /// The credits that the high-priority table has sent since the other's last turn.
    high_sent: u32,
    /// With no tables, the lane that sent last.
    last: u8,
}

impl Arbiter {
    pub fn set(&mut self, tables: Option<[Entries; 2]>, high_limit: u8) {
        self.high_limit = high_limit;
        if std::mem::replace(&mut self.written, tables) != tables {
            [self.low, self.high] = tables.unwrap_or_default().map(Table::new);
        }
    }

    /// Chooses among the lanes that have a packet and its credits. `blocks` gives that packet's.
    pub fn choose(&mut self, ready: u16, blocks: impl Fn(u8) -> u8) -> u8 {
        let (has_low, has_high) = (self.low.lanes & ready != 0, self.high.lanes & ready != 0);
        let is_within_limit = self.high_limit == NO_LIMIT
            || self.high_sent < (u32::from(self.high_limit) * LIMIT_UNIT).max(1);
        if has_high && (is_within_limit || !has_low) {
            let vl = self.high.choose(ready, &blocks);
            self.high_sent = self.high_sent.saturating_add(blocks(vl).into());
            vl
        } else if has_low {
            self.high_sent = 0;
            self.low.choose(ready, blocks)
        } else {
            let after = u32::from(self.last) + 1;
            self.last = ((after + ready.rotate_right(after).trailing_zeros()) & 0xf) as u8;
            self.last
        }
    }

    /// Whether a lane gets no turn for as long as a high-priority one has packets.
    pub fn shuts_out(&self, vl: u8) -> bool {
        self.high_limit == NO_LIMIT && self.high.lanes != 0 && self.high.lanes >> vl & 1 == 0
    }
}
