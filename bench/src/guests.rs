//! The rows that need guests. A figure and its baseline take turns, so that both meet the same noise.

use std::time::{Duration, Instant};

use qemu_glue::guest::{Guest, GuestError};

use crate::perftest::{Perftest, shell};
use crate::report::Series;
use crate::{Effort, Measurement, Row, host};

const SOFT_ROCE: &str = "rxe0";
/// On an interface that leads nowhere, with room for the card's path MTU of 4096.
const START_SOFT_ROCE: &str = "modprobe --all dummy rdma_rxe
ip link add roce0 mtu 4200 type dummy
ip address add 192.0.2.1/32 dev roce0
ip link set roce0 up
rdma link add rxe0 type rxe netdev roce0";

pub(crate) const LARGE_BYTES: u32 = 1 << 20;
pub(crate) const LARGE_COUNT: u32 = 4000;
const SMALL_BYTES: u32 = 4096;
const SMALL_COUNT: u32 = 50_000;
const LATENCY_BYTES: u32 = 64;
const LATENCY_COUNT: u32 = 1000;
const IDLE_MILLIS: u32 = 1000;

/// Measures those of `rows` that run in [`Place::TwoGuests`](crate::Place::TwoGuests). The lab must
/// run in this process, and the ports must be active.
pub fn measure_in_two_guests(
    [client, server]: [&Guest; 2],
    card: &str,
    rows: &[Row],
    effort: Effort,
) -> Result<Vec<Measurement>, GuestError> {
    let (bytes, count) = (LARGE_BYTES, effort.scale(LARGE_COUNT));
    let mut found =
        stream_rows(Perftest { client, server, device: card, bytes, count }, rows, effort)?;
    if rows.contains(&Row::Idle) {
        found.push(idle_row(effort));
    }
    Ok(found)
}

fn stream_rows(
    test: Perftest<'_>,
    rows: &[Row],
    effort: Effort,
) -> Result<Vec<Measurement>, GuestError> {
    // Each has its tool, and how many streams of `count` messages that makes.
    let tools = [
        (Row::Write, "ib_write_bw", 1),
        (Row::FourQps, "ib_write_bw -q 4", 4),
        (Row::BothWays, "ib_write_bw -b", 2),
        (Row::Read, "ib_read_bw", 1),
        (Row::Send, "ib_send_bw", 1),
    ];
    if !tools.iter().any(|(row, ..)| rows.contains(row)) {
        return Ok(Vec::new());
    }
    // Writes are the baseline of the others.
    let wanted = tools.into_iter().filter(|(row, ..)| *row == Row::Write || rows.contains(row));
    let series = || ["by perftest's clock", "by hcasim's processor time"].map(Series::new);
    let mut streams: Vec<_> = wanted.map(|tool| (tool, series())).collect();
    let mut memcpy = Series::new("memcpy");
    for _ in 0..effort.samples() {
        memcpy.samples.push(host::memcpy(test.bytes, test.count));
        for ((_, tool, parts), [by_clock, by_own_time]) in &mut streams {
            let (rate, used) =
                Perftest { count: test.count / *parts, ..test }.bandwidth_and_cost(tool)?;
            by_clock.samples.push(rate);
            by_own_time.samples.push(host::megabytes_a_second(test.bytes, test.count, used));
        }
    }
    let writes = streams[0].1[1].named("ib_write_bw");
    let chosen = streams.into_iter().filter(|((row, ..), _)| rows.contains(row));
    let measurements = chosen.map(|((row, ..), [by_clock, by_own_time])| {
        let (figure, baseline, detail) = match row {
            Row::Write => (by_clock, &memcpy, by_own_time),
            _ => (by_own_time, &writes, by_clock),
        };
        Measurement { row, figure, baseline: Some(baseline.clone()), details: vec![detail] }
    });
    Ok(measurements.collect())
}

/// Measures the row that runs in [`Place::RecordedGuests`](crate::Place::RecordedGuests).
pub fn measure_recorded(
    recorded: [&Guest; 2],
    plain: [&Guest; 2],
    card: &str,
    effort: Effort,
) -> Result<Measurement, GuestError> {
    let bandwidth = |[client, server]: [&Guest; 2]| {
        let (bytes, count) = (LARGE_BYTES, effort.scale(LARGE_COUNT));
        Perftest { client, server, device: card, bytes, count }.bandwidth("ib_write_bw")
    };
    let [mut figure, mut baseline] = ["recorded", "not recorded"].map(Series::new);
    for _ in 0..effort.samples() {
        figure.samples.push(bandwidth(recorded)?);
        baseline.samples.push(bandwidth(plain)?);
    }
    Ok(Measurement::new(Row::Recorded, figure, Some(baseline)))
}

fn idle_row(effort: Effort) -> Measurement {
    let mut figure = Series::new("hcasim");
    for _ in 0..effort.samples() {
        let (start, before) = (Instant::now(), host::processor_time());
        std::thread::sleep(Duration::from_millis(effort.scale(IDLE_MILLIS).into()));
        let used = host::processor_time() - before;
        figure.samples.push(100.0 * used.div_duration_f64(start.elapsed()));
    }
    Measurement::new(Row::Idle, figure, None)
}

/// Measures those of `rows` that run in [`Place::OneGuest`](crate::Place::OneGuest). The port must
/// be active.
pub fn measure_in_one_guest(
    guest: &Guest,
    card: &str,
    rows: &[Row],
    effort: Effort,
) -> Result<Vec<Measurement>, GuestError> {
    shell(guest, START_SOFT_ROCE)?;
    let test = |bytes, count| Perftest {
        client: guest,
        server: guest,
        device: card,
        bytes,
        count: effort.scale(count),
    };
    let mut found = Vec::new();
    if rows.contains(&Row::SmallWrite) {
        found.push(small_write_row(test(SMALL_BYTES, SMALL_COUNT), effort)?);
    }
    if rows.contains(&Row::Latency) {
        found.push(latency_row(test(LATENCY_BYTES, LATENCY_COUNT), effort)?);
    }
    Ok(found)
}

fn small_write_row(test: Perftest<'_>, effort: Effort) -> Result<Measurement, GuestError> {
    // The peer gets fewer messages, so that it takes about as long.
    let peer = Perftest { device: SOFT_ROCE, count: test.count / 5, ..test };
    let [mut figure, mut baseline] = ["hcasim", "Soft-RoCE"].map(Series::new);
    for _ in 0..effort.samples() {
        figure.samples.push(test.bandwidth("ib_write_bw")?);
        baseline.samples.push(peer.bandwidth("ib_write_bw")?);
    }
    Ok(Measurement::new(Row::SmallWrite, figure, Some(baseline)))
}

fn latency_row(test: Perftest<'_>, effort: Effort) -> Result<Measurement, GuestError> {
    let [mut figure, mut baseline] = ["hcasim", "Soft-RoCE"].map(Series::new);
    for _ in 0..effort.samples() {
        figure.samples.push(test.latency()?);
        baseline.samples.push(Perftest { device: SOFT_ROCE, ..test }.latency()?);
    }
    Ok(Measurement::new(Row::Latency, figure, Some(baseline)))
}
