use std::fmt;

use crate::link::Link;

/// A data rate as the SA codes it. The codes are in no order: compare [`Rate::mbps`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rate(pub u8);

crate::newtype_field!(Rate(u8));

const FIRST_CODE: u8 = 2;
const MBPS: [u32; 23] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000, 112_000,
    168_000, 25_000, 100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000, 800_000,
    1_200_000,
];

impl Rate {
    /// The rate in Mb/s, unless the code is unknown.
    pub fn mbps(self) -> Option<u32> {
        MBPS.get(usize::from(self.0.checked_sub(FIRST_CODE)?)).copied()
    }

    /// The fastest rate that is no more than `mbps`.
    pub fn at_most(mbps: u32) -> Option<Self> {
        let fitting = (FIRST_CODE..).zip(MBPS).filter(|&(_, rate)| rate <= mbps);
        fitting.max_by_key(|&(_, rate)| rate).map(|(code, _)| Self(code))
    }

    /// The fastest rate that is slower than this.
    pub fn previous(self) -> Option<Self> {
        Self::at_most(self.mbps()? - 1)
    }
}

impl Link {
    /// What is left of [`Self::data_mbps`] under a static rate, unless that is no limit.
    pub fn static_mbps(self, rate: Rate) -> Option<u32> {
        let nominal = self.speed.lane_mbps() * u32::from(self.width.lanes());
        let limit = rate.mbps().filter(|&limit| limit < nominal)?;
        u32::try_from(u64::from(self.data_mbps()) * u64::from(limit) / u64::from(nominal)).ok()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mbps() {
            Some(mbps) => write!(f, "{} Gb/s", f64::from(mbps) / 1000.0),
            None => write!(f, "code {}", self.0),
        }
    }
}
