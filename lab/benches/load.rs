//! Processor time and memory of all-to-all traffic, at one and ten times the work.
//!
//! `cargo bench -p lab --bench load [-- HOSTS]`; docs/performance.md has the method.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it measures processes")]

#[path = "../tests/card/all_to_all.rs"]
mod all_to_all;

use std::error::Error;
use std::process::{Command, ExitCode, Stdio};

use lab::driver::Service;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SERVICES: [(&str, Service); 2] = [("UD", Service::Ud), ("RC", Service::Rc)];
/// Ten times the work may cost this many times as much. Caches alone account for some of the excess.
const MAX_GROWTH: f64 = 20.0;

struct Cost {
    messages: f64,
    seconds: f64,
    megabytes: f64,
}

/// Runs in a process of its own, so that its peak memory is its own.
fn measure(service: &str, hosts: u32) -> Result<Cost> {
    let mut run = Command::new(std::env::current_exe()?);
    let output = run.args([service, &hosts.to_string()]).stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let (nanoseconds, kibibytes) = printed.trim().split_once(' ').ok_or("the run failed")?;
    let cost = Cost {
        messages: f64::from(hosts) * f64::from(hosts - 1),
        seconds: nanoseconds.parse::<f64>()? / 1e9,
        megabytes: kibibytes.parse::<f64>()? * 1024.0 / 1e6,
    };
    let Cost { messages, seconds, megabytes } = cost;
    println!(
        "{service} {hosts:>5} hosts {messages:>8} messages {seconds:>7.2} s {megabytes:>6.0} MB"
    );
    Ok(cost)
}

fn print_own_cost() -> Result<()> {
    let schedule = std::fs::read_to_string("/proc/self/schedstat")?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let nanoseconds = schedule.split(' ').next();
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    let (nanoseconds, peak) = nanoseconds.zip(peak).ok_or("/proc lacks a figure")?;
    println!("{nanoseconds} {peak}");
    Ok(())
}

fn compare(hosts: u32) -> Result<ExitCode> {
    if hosts < 20 {
        return Err("give 20 hosts or more".into());
    }
    let mut status = ExitCode::SUCCESS;
    for (name, _) in SERVICES {
        measure(name, hosts / 10)?;
        let (small, large) = (measure(name, (hosts * hosts / 10).isqrt())?, measure(name, hosts)?);
        let work = large.messages / small.messages;
        let (time, memory) = (large.seconds / small.seconds, large.megabytes / small.megabytes);
        let is_met = time.max(memory) <= MAX_GROWTH;
        println!(
            "{}: {work:.1} times the messages take {time:.1} times the time and {memory:.1} times \
             the memory (at most {MAX_GROWTH})",
            if is_met { "met" } else { "MISSED" }
        );
        if !is_met {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match arguments.as_slice() {
        [] => compare(1000),
        [hosts] => compare(hosts.parse::<u16>()?.into()),
        [service, hosts, ..] => {
            let known = SERVICES.into_iter().find(|(name, _)| name == service);
            all_to_all::run(hosts.parse()?, known.ok_or("the services are UD and RC")?.1)?;
            print_own_cost().map(|()| ExitCode::SUCCESS)
        }
    }
}
