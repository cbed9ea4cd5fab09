//! Processor time and memory of all-to-all traffic over RC, each size in a process of its own.

use std::io;
use std::process::{Command, Stdio};

use lab::Profile;
use lab::driver::Service;

use crate::report::Series;
use crate::{Effort, Measurement, Row, all_to_all, host};

/// Does the work in this process, and gives the line that [`measure_load`] reads.
pub fn run_load(profile: Profile, hosts: u32) -> io::Result<String> {
    all_to_all::run(profile, hosts, Service::Rc).map_err(io::Error::other)?;
    Ok(format!("{} {}", host::processor_time().as_secs_f64(), host::peak_kibibytes()?))
}

/// Runs a program, and reads the numbers that it prints.
pub(crate) fn numbers_of<const N: usize>(mut program: Command) -> io::Result<[f64; N]> {
    let output = program.stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let numbers: Vec<f64> = printed.split_whitespace().flat_map(str::parse).collect();
    numbers.try_into().map_err(|_| io::Error::other(format!("the load failed: {}", output.status)))
}

/// Measures those of `rows` that run in [`Place::ManyHosts`](crate::Place::ManyHosts). `load` gives
/// a program that prints what [`run_load`] gives for that many hosts.
pub fn measure_load(
    load: impl Fn(u32) -> Command,
    rows: &[Row],
    effort: Effort,
) -> io::Result<Vec<Measurement>> {
    let cost = |messages: u32| numbers_of::<2>(load(messages.isqrt()));
    let qps = effort.scale(1_000_000);
    let [mut time, mut tenth, mut memory] =
        ["hcasim", "a tenth of the messages", "hcasim"].map(Series::new);
    for _ in 0..effort.samples() {
        tenth.samples.push(cost(qps / 10)?[0]);
        let [seconds, kibibytes] = cost(qps)?;
        time.samples.push(seconds);
        memory.samples.push(kibibytes * 1.024 / f64::from(qps.isqrt().pow(2)));
    }
    let both = [
        Measurement::new(Row::AllToAll, time, Some(tenth)),
        Measurement::new(Row::QpMemory, memory, None),
    ];
    Ok(both.into_iter().filter(|one| rows.contains(&one.row)).collect())
}
