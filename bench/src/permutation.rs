//! A permutation on timed links, each size in a process of its own.

use std::io;
use std::process::Command;
use std::time::Duration;

use lab::{Lab, LabOptions, TimingSettings, Topology, TrafficId};

use crate::report::Series;
use crate::{Effort, Measurement, Row, host, load};

/// 648 hosts on 36 leaves and 18 spines.
const TOPOLOGY: &str = "fat-tree:36,levels=2,speed=EDR";
const PACKET: u64 = 4096;

/// Has each host write so many packets to another, in this process. Gives the line that
/// [`measure_permutation`] reads: the packets delivered, the processor time that they took, and the
/// peak memory.
pub fn run_permutation(packets: u32) -> io::Result<String> {
    let mut options = LabOptions::new(Topology::generate(TOPOLOGY).map_err(io::Error::other)?, 0);
    options.fabric.routing = fabric_sim::Routing::FatTree;
    options.time_links(1, &TimingSettings::default());
    let mut lab = Lab::new(&options).map_err(io::Error::other)?;
    lab.run_until_idle();

    let started = host::processor_time();
    let command =
        format!("start-traffic permutation mtu={PACKET} bytes={}", PACKET * u64::from(packets));
    command.parse().and_then(|command| lab.execute(command)).map_err(io::Error::other)?;
    let deadline = lab.now() + Duration::from_secs(60);
    let has_ended = lab.run_until(|lab| lab.fabric().unfinished_flows() == 0, deadline);
    let seconds = (host::processor_time() - started).as_secs_f64();

    let report = lab.traffic(TrafficId(1)).map_err(io::Error::other)?;
    if !has_ended || report.packets != report.flows as u64 * u64::from(packets) {
        return Err(io::Error::other(format!("not every packet has arrived: {report:?}")));
    }
    Ok(format!("{} {seconds} {}", report.packets, host::peak_kibibytes()?))
}

/// Measures those of `rows` that run in [`Place::TimedLinks`](crate::Place::TimedLinks). `program`
/// gives one that prints what [`run_permutation`] gives for that many packets.
pub fn measure_permutation(
    program: impl Fn(u32) -> Command,
    rows: &[Row],
    effort: Effort,
) -> io::Result<Vec<Measurement>> {
    let each = effort.scale(5120);
    let [mut rate, mut time, mut memory] = ["hcasim"; 3].map(Series::new);
    let [mut tenth_time, mut tenth_memory] = ["a tenth of the traffic"; 2].map(Series::new);
    for _ in 0..effort.samples() {
        let [_, seconds, kibibytes] = load::numbers_of(program(each / 10))?;
        tenth_time.samples.push(seconds);
        tenth_memory.samples.push(kibibytes * 1.024e-3);
        let [packets, seconds, kibibytes] = load::numbers_of(program(each))?;
        rate.samples.push(packets / seconds / 1e6);
        time.samples.push(seconds);
        memory.samples.push(kibibytes * 1.024e-3);
    }
    let all = [
        Measurement::new(Row::Permutation, rate, None),
        Measurement::new(Row::PermutationTime, time, Some(tenth_time)),
        Measurement::new(Row::PermutationMemory, memory, Some(tenth_memory)),
    ];
    Ok(all.into_iter().filter(|one| rows.contains(&one.row)).collect())
}
