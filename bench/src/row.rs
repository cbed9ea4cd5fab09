//! What is measured, and the target of each row.

macro_rules! rows {
    ($($row:ident = $name:literal, $work:literal, $place:ident, $unit:literal, $target:expr;)*) => {
        /// One row of the report.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Row { $(#[doc = $work] $row),* }

        impl Row {
            /// Every row, in the report's order.
            pub const ALL: &[Self] = &[$(Self::$row),*];

            /// Its name on the command line and in JSON.
            pub fn name(self) -> &'static str {
                match self { $(Self::$row => $name),* }
            }

            /// What it measures, in words.
            pub fn work(self) -> &'static str {
                match self { $(Self::$row => $work),* }
            }

            /// Where its work runs.
            pub fn place(self) -> Place {
                match self { $(Self::$row => Place::$place),* }
            }

            pub(crate) fn unit(self) -> &'static str {
                match self { $(Self::$row => $unit),* }
            }

            pub(crate) fn target(self) -> Target {
                use Target::{AtLeast, AtMost, Under};
                match self { $(Self::$row => $target),* }
            }
        }
    };
}

rows! {
    Write = "write", "ib_write_bw, 1 MiB, guest to guest", TwoGuests, "MB/s", AtLeast(0.45);
    FourQps = "four-qps", "That with four QPs, by hcasim's time", TwoGuests, "MB/s", AtLeast(0.8);
    BothWays = "both-ways", "That both ways, by hcasim's time", TwoGuests, "MB/s", AtLeast(0.8);
    Read = "read", "ib_read_bw, by hcasim's time", TwoGuests, "MB/s", AtLeast(0.8);
    Send = "send", "ib_send_bw, by hcasim's time", TwoGuests, "MB/s", AtLeast(0.8);
    SmallWrite = "small-write", "ib_write_bw, 4 KiB, in one guest", OneGuest, "MB/s", AtLeast(5.0);
    Latency = "latency", "ib_send_lat, 64 B, in one guest", OneGuest, "µs", AtMost(0.5);
    Recorded = "recorded", "ib_write_bw, 1 MiB, with --record", RecordedGuests, "MB/s", AtLeast(0.5);
    Roce = "roce", "ib_write_bw, 1 MiB, on RoCE", EthernetGuests, "MB/s", AtLeast(0.7);
    Tcp = "tcp", "iperf3 on Ethernet, guest to guest", EthernetGuests, "MB/s", AtLeast(1.0);
    Instructions = "instructions", "A 64-byte RC send, no guest", NoGuest, "instructions", AtMost(4000.0);
    ManyQps = "many-qps", "That send, beside idle QPs", NoGuest, "instructions", AtMost(1.5);
    AllToAll = "all-to-all", "All-to-all over RC, no guest", ManyHosts, "s", AtMost(12.0);
    QpMemory = "qp-memory", "Its memory for each QP", ManyHosts, "KB", AtMost(3.0);
    Permutation = "permutation", "A permutation of 648 hosts, timed", TimedLinks, "M packets/s", AtLeast(1.0);
    PermutationTime = "permutation-time", "Its processor time", TimedLinks, "s", AtMost(11.0);
    PermutationMemory = "permutation-memory", "Its memory", TimedLinks, "MB", AtMost(10.0);
    Idle = "idle", "An idle lab with two guests", TwoGuests, "% of a core", Under(1.0);
}

/// Where a row's work runs. The rows of one place share its guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The built-in driver, under callgrind.
    NoGuest,
    /// A built-in driver on each of many hosts.
    ManyHosts,
    /// Flows between CAs with no card.
    TimedLinks,
    /// One guest with two CPUs.
    OneGuest,
    /// Two default guests on a switch.
    TwoGuests,
    /// Two such labs, of which one is recorded.
    RecordedGuests,
    /// Two default guests on Ethernet, beside two others.
    EthernetGuests,
}

/// A bound on a row's ratio, or on its median if it has no baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Under(bound) => value < bound,
        }
    }

    pub fn parts(self) -> (&'static str, f64) {
        match self {
            Self::AtLeast(bound) => ("at least", bound),
            Self::AtMost(bound) => ("at most", bound),
            Self::Under(bound) => ("under", bound),
        }
    }
}
