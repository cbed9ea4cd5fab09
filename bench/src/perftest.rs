//! Runs one of perftest's tools between a client and a server, and reads its result.

use std::time::Duration;

use qemu_glue::guest::{Command, Guest, GuestError, Output};

use crate::host;

const LIMIT: Duration = Duration::from_secs(120);
/// The tools meet on this TCP port.
const PORT: u16 = 18515;
const MEGABYTES_A_MEBIBYTE: f64 = 1.048_576;
/// After its work, a tool times the processor's clock. If the host stalls the guest just then, the
/// tool prints this, and its figures are void.
const CLOCK_NOT_TIMED: &str = "Correlation coefficient";
const RUNS_FOR_A_SAMPLE: usize = 3;

/// The columns of a result, after the size and the count.
const AVERAGE_BANDWIDTH: usize = 1;
const TYPICAL_LATENCY: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Perftest<'a> {
    pub client: &'a Guest,
    pub server: &'a Guest,
    pub device: &'a str,
    pub bytes: u32,
    pub count: u32,
}

impl Perftest<'_> {
    /// The average, in MB/s.
    pub fn bandwidth(self, tool: &str) -> Result<f64, GuestError> {
        Ok(self.bandwidth_and_cost(tool)?.0)
    }

    /// The average in MB/s, and the processor time that this process used meanwhile.
    pub fn bandwidth_and_cost(self, tool: &str) -> Result<(f64, Duration), GuestError> {
        // Finding the peak takes the tool a time that grows with the square of the count.
        let (mebibytes, cost) = self.sample(&format!("{tool} --noPeak"), AVERAGE_BANDWIDTH)?;
        Ok((mebibytes * MEGABYTES_A_MEBIBYTE, cost))
    }

    /// The median of half a round trip, in µs.
    pub fn latency(self) -> Result<f64, GuestError> {
        Ok(self.sample("ib_send_lat", TYPICAL_LATENCY)?.0)
    }

    fn sample(self, tool: &str, column: usize) -> Result<(f64, Duration), GuestError> {
        let Self { client, device, bytes, count, .. } = self;
        let line = format!("{tool} -F -d {device} -s {bytes} -n {count}");
        let mut cost = Duration::ZERO;
        let output = with_timed_clock(|| {
            let before = host::processor_time();
            let output = self.run(&line);
            cost = host::processor_time() - before;
            output
        })?;
        result_in(&output, bytes, count, column)
            .map(|value| (value, cost))
            .ok_or_else(|| failure(client, format!("`{line}` gave no result: {output}")))
    }

    /// Returns the status of the client, and all that it printed.
    fn run(self, line: &str) -> Result<String, GuestError> {
        let Self { client, server, .. } = self;
        let command = |line: &str| Command::new(line.split_whitespace()).timeout(LIMIT);
        let serving = server.spawn(command(line))?;
        await_server(server, PORT)?;
        let peer = match server.node() {
            node if node == client.node() => "127.0.0.1".to_owned(),
            node => format!("node{node}"),
        };
        let output = succeeded(client, line, client.run(command(&format!("{line} {peer}")))?)?;
        succeeded(server, line, serving.wait()?)?;
        Ok(output.to_string())
    }
}

/// The output of the first run whose figures are not void, or else of the last.
fn with_timed_clock<E>(mut run: impl FnMut() -> Result<String, E>) -> Result<String, E> {
    for _ in 1..RUNS_FOR_A_SAMPLE {
        let output = run()?;
        if !output.contains(CLOCK_NOT_TIMED) {
            return Ok(output);
        }
    }
    run()
}

/// Runs a script that must succeed.
pub(crate) fn shell(guest: &Guest, script: &str) -> Result<Output, GuestError> {
    succeeded(guest, script, guest.run(Command::shell(script).timeout(LIMIT))?)
}

pub(crate) fn await_server(guest: &Guest, port: u16) -> Result<(), GuestError> {
    shell(guest, &format!("until [ -n \"$(ss -Hltn sport = :{port})\" ]; do sleep 0.05; done"))
        .map(drop)
}

fn succeeded(guest: &Guest, line: &str, output: Output) -> Result<Output, GuestError> {
    if output.status.success() {
        Ok(output)
    } else {
        Err(failure(guest, format!("`{line}` failed: {output}")))
    }
}

pub(crate) fn failure(guest: &Guest, reason: String) -> GuestError {
    GuestError::Failed { node: guest.node(), reason, console: Vec::new() }
}

fn result_in(output: &str, bytes: u32, count: u32, column: usize) -> Option<f64> {
    output.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let start: (u32, u32) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let value: f64 = words.nth(column)?.parse().ok()?;
        (start.0 == bytes && start.1.is_multiple_of(count) && value.is_finite() && value > 0.0)
            .then_some(value)
    })
}

#[test]
fn a_result_is_read_only_from_the_row_that_was_asked_for() {
    let bandwidth = " #bytes  #iterations  BW peak[MiB/sec]  BW average[MiB/sec]  MsgRate[Mpps]
         4096    500          0.00              312.50 \t 0.080000\n";
    assert_eq!(result_in(bandwidth, 4096, 500, AVERAGE_BANDWIDTH), Some(312.5));
    assert_eq!(result_in(bandwidth, 4096, 5000, AVERAGE_BANDWIDTH), None);
    let latency = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec]
         64     100         11.00       900.00      23.50           31.00\n";
    assert_eq!(result_in(latency, 64, 100, TYPICAL_LATENCY), Some(23.5));
    for useless in ["0.00", "inf", "-nan"] {
        assert_eq!(result_in(&format!("64 100 1 2 {useless}"), 64, 100, TYPICAL_LATENCY), None);
    }
}

#[test]
fn only_a_run_that_could_not_time_its_clock_is_repeated() {
    const VOID: &str = "64 100 0.00 0.00 0.0\nCorrelation coefficient r^2: 0.490905 < 0.9\n";
    let taken = |runs: &[Result<&'static str, ()>]| {
        let mut left = runs.iter();
        let output = with_timed_clock(|| left.next().unwrap().map(String::from));
        (output, runs.len() - left.len())
    };
    assert_eq!(taken(&[Ok(VOID), Ok("figures"), Ok("more")]), (Ok("figures".into()), 2));
    assert_eq!(taken(&[Ok("no figures"), Ok("figures")]), (Ok("no figures".into()), 1));
    assert_eq!(taken(&[Err(()), Ok("figures")]), (Err(()), 1));
    assert_eq!(taken(&[Ok(VOID); 9]), (Ok(VOID.into()), 3));
}
