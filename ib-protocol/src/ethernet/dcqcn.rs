//! DCQCN, the congestion control of RoCE v2 (Zhu et al., SIGCOMM 2015), with the settings that
//! ConnectX cards are sold with. Nothing here has a timer: what is due is made up for at each use.

use crate::Time;

/// α counts in these.
const ONE: u64 = 1 << 30;
/// What is left of α after each microsecond.
const DECAY: u64 = ONE / 1024 * 1019;
const FIRST_ALPHA: u64 = ONE / 1024 * 1023;
const ALPHA_NANOS: u64 = 1000;
/// The least time between two cuts, and between two CNPs for one sender.
const CUT_NANOS: u64 = 4000;
/// The rate rises whenever so much time has passed, and whenever so many bytes have been sent.
const RISE_NANOS: u64 = 300_000;
const RISE_BYTES: u64 = 32_767 * 64;
/// After so many rises of one kind the target grows too, and after so many of both it grows faster.
const FAST_RECOVERY: u64 = 1;
const ADDITIVE_KBPS: u64 = 5000;
const HYPER_KBPS: u64 = 50_000;
const MIN_KBPS: u64 = 1000;

/// The state of a sender that has been slowed down.
#[derive(Clone, Copy, Debug)]
struct Limit {
    kbps: u64,
    target: u64,
    alpha: u64,
    cut_at: u64,
    /// Since the last cut.
    bytes: u64,
    /// By time, and by bytes.
    rises: [u64; 2],
}

/// One QP's part in it, as a sender and as a receiver.
#[derive(Clone, Copy, Debug)]
pub struct Dcqcn {
    slowdown: u64,
    limit: Option<Limit>,
    notified_at: Option<u64>,
}

fn decayed(mut alpha: u64, mut periods: u64) -> u64 {
    let mut factor = DECAY;
    while periods != 0 {
        alpha = if periods & 1 == 1 { alpha * factor / ONE } else { alpha };
        (factor, periods) = (factor * factor / ONE, periods >> 1);
    }
    alpha
}

impl Dcqcn {
    /// One that sends at its link's rate. Its times pass `slowdown` times as slowly.
    pub fn new(slowdown: u32) -> Self {
        Self { slowdown: slowdown.max(1).into(), limit: None, notified_at: None }
    }

    /// Whether a marked packet that arrives now is answered with a CNP.
    pub fn notifies(&mut self, now: Time) -> bool {
        let now = now.as_nanos() / self.slowdown;
        let is_due = self.notified_at.is_none_or(|at| now >= at + CUT_NANOS);
        self.notified_at = if is_due { Some(now) } else { self.notified_at };
        is_due
    }

    /// Takes a CNP, as a sender on a link of this rate.
    pub fn slow_down(&mut self, link_mbps: u32, now: Time) {
        let (line, now) = (u64::from(link_mbps) * 1000, now.as_nanos() / self.slowdown);
        self.recover(line, now);
        let (kbps, target, alpha) = match self.limit {
            Some(limit) if now < limit.cut_at + CUT_NANOS => return,
            Some(Limit { kbps, target, alpha, cut_at, rises, .. }) => {
                let alpha = decayed(alpha, (now - cut_at) / ALPHA_NANOS) + ONE - DECAY;
                // Cuts in a row keep the target, so that the rate can return to where they began.
                (kbps, if rises == [0; 2] { target } else { kbps }, alpha)
            }
            None => (line, line, FIRST_ALPHA),
        };
        let kbps = (kbps - kbps * (alpha >> 10) / ((2 * ONE) >> 10)).max(MIN_KBPS);
        self.limit = Some(Limit { kbps, target, alpha, cut_at: now, bytes: 0, rises: [0; 2] });
    }

    /// Counts a packet as sent, and returns the picoseconds that it takes at the sender's rate: zero
    /// if that is the link's.
    pub fn pace(&mut self, link_mbps: u32, bytes: usize, now: Time) -> u64 {
        self.recover(u64::from(link_mbps) * 1000, now.as_nanos() / self.slowdown);
        self.limit.as_mut().map_or(0, |limit| {
            limit.bytes += bytes as u64;
            bytes as u64 * 8_000_000_000 / limit.kbps
        })
    }

    fn recover(&mut self, line: u64, now: u64) {
        while let Some(limit) = &mut self.limit {
            let due = [now.saturating_sub(limit.cut_at) / RISE_NANOS, limit.bytes / RISE_BYTES];
            let Some(kind) = (0..2).find(|&kind| limit.rises[kind] < due[kind]) else { break };
            limit.rises[kind] += 1;
            let past = limit.rises.iter().filter(|&&rises| rises > FAST_RECOVERY).count();
            limit.target = line.min(limit.target + [0, ADDITIVE_KBPS, HYPER_KBPS][past]);
            limit.kbps = (limit.kbps + limit.target).div_ceil(2);
            if limit.kbps >= line {
                self.limit = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mbps(sender: &mut Dcqcn, micros: u64) -> Option<u64> {
        8_000_000_000u64.checked_div(sender.pace(100_000, 1000, Time::from_nanos(micros * 1000)))
    }

    #[test]
    fn a_cnp_halves_the_rate_and_each_rise_halves_what_is_missing() {
        let mut sender = Dcqcn::new(1);
        assert_eq!(mbps(&mut sender, 0), None);
        [0, 3999].map(Time::from_nanos).into_iter().for_each(|now| sender.slow_down(100_000, now));
        let rates = [299, 300, 600].map(|micros| mbps(&mut sender, micros).unwrap() / 100);
        assert_eq!(rates, [500, 750, 875]);
        assert_eq!(mbps(&mut sender, 1_000_000), None);
    }

    #[test]
    fn cnps_are_spaced_in_the_models_time() {
        let mut receiver = Dcqcn::new(10);
        let sent = [0, 39_999, 40_000].map(|nanos| receiver.notifies(Time::from_nanos(nanos)));
        assert_eq!(sent, [true, false, true]);
    }
}
