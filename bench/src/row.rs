//! What is measured, and the target of each row.

/// One row of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`work` describes each")]
pub enum Row {
    Write,
    Read,
    Send,
    SmallWrite,
    Latency,
    Instructions,
    ManyQps,
    Idle,
}

/// Where a row's work runs. The rows of one place share its guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The built-in driver, under callgrind.
    NoGuest,
    /// One guest with two CPUs.
    OneGuest,
    /// Two default guests on a switch.
    TwoGuests,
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

impl Row {
    /// Every row, in the report's order.
    pub const ALL: [Self; 8] = [
        Self::Write,
        Self::Read,
        Self::Send,
        Self::SmallWrite,
        Self::Latency,
        Self::Instructions,
        Self::ManyQps,
        Self::Idle,
    ];

    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Send => "send",
            Self::SmallWrite => "small-write",
            Self::Latency => "latency",
            Self::Instructions => "instructions",
            Self::ManyQps => "many-qps",
            Self::Idle => "idle",
        }
    }

    /// What it measures, in words.
    pub fn work(self) -> &'static str {
        match self {
            Self::Write => "ib_write_bw, 1 MiB, guest to guest",
            Self::Read => "ib_read_bw, 1 MiB, guest to guest",
            Self::Send => "ib_send_bw, 1 MiB, guest to guest",
            Self::SmallWrite => "ib_write_bw, 4 KiB, in one guest",
            Self::Latency => "ib_send_lat, 64 B, in one guest",
            Self::Instructions => "A 64-byte RC send, no guest",
            Self::ManyQps => "That send, beside idle QPs",
            Self::Idle => "An idle lab with two guests",
        }
    }

    /// Where its work runs.
    pub fn place(self) -> Place {
        match self {
            Self::Write | Self::Read | Self::Send | Self::Idle => Place::TwoGuests,
            Self::SmallWrite | Self::Latency => Place::OneGuest,
            Self::Instructions | Self::ManyQps => Place::NoGuest,
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Write | Self::Read | Self::Send | Self::SmallWrite => "MB/s",
            Self::Latency => "µs",
            Self::Instructions | Self::ManyQps => "instructions",
            Self::Idle => "% of a core",
        }
    }

    pub(crate) fn target(self) -> Target {
        match self {
            Self::Write => Target::AtLeast(0.2),
            Self::Read | Self::Send => Target::AtLeast(0.8),
            Self::SmallWrite => Target::AtLeast(5.0),
            Self::Latency => Target::AtMost(1.0),
            Self::Instructions => Target::AtMost(4000.0),
            Self::ManyQps => Target::AtMost(1.5),
            Self::Idle => Target::Under(1.0),
        }
    }
}
