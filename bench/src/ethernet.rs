//! The rows of Ethernet: RoCE beside InfiniBand, and TCP beside virtio-net.

use qemu_glue::guest::{Command, Guest, GuestError};

use crate::guests::{LARGE_BYTES, LARGE_COUNT};
use crate::perftest::{Perftest, await_server, failure, shell};
use crate::report::Series;
use crate::{Effort, Measurement, Row};

/// Given a number of bytes instead, iperf3 rounds its time up to whole seconds.
const TCP_SECONDS: u32 = 10;
const START_VIRTIO: &str =
    "modprobe virtio_net; ip address add 10.11.0.$HCASIM_NODE/24 dev eth0; ip link set eth0 up";

fn compare(
    (row, baseline): (Row, &str),
    effort: Effort,
    sample: impl Fn(usize) -> Result<f64, GuestError>,
) -> Result<Measurement, GuestError> {
    let [mut figure, mut baseline] = ["hcasim", baseline].map(Series::new);
    for _ in 0..effort.samples() {
        figure.samples.push(sample(0)?);
        baseline.samples.push(sample(1)?);
    }
    Ok(Measurement::new(row, figure, Some(baseline)))
}

/// Measures [`Row::Roce`] between two guests on Ethernet, and two on InfiniBand.
pub fn measure_roce(
    pairs: [[&Guest; 2]; 2],
    card: &str,
    effort: Effort,
) -> Result<Measurement, GuestError> {
    for guest in pairs[0] {
        // This has room for InfiniBand's path MTU.
        shell(guest, "ip link set eth0 mtu 4200; wait-for-ports")?;
    }
    shell(pairs[0][0], "ping -c 1 -w 60 node2")?;
    compare((Row::Roce, "InfiniBand"), effort, |pair| {
        let ([client, server], count) = (pairs[pair], effort.scale(LARGE_COUNT));
        Perftest { client, server, device: card, bytes: LARGE_BYTES, count }
            .bandwidth("ib_write_bw -m 4096")
    })
}

/// Measures [`Row::Tcp`] between two guests on Ethernet, and two whose virtio cards share a cable.
pub fn measure_tcp(pairs: [[&Guest; 2]; 2], effort: Effort) -> Result<Measurement, GuestError> {
    pairs[1].iter().try_for_each(|guest| shell(guest, START_VIRTIO).map(drop))?;
    compare((Row::Tcp, "virtio-net"), effort, |pair| tcp(pairs[pair], effort.scale(TCP_SECONDS)))
}

/// What the receiver saw, in MB/s.
fn tcp([client, server]: [&Guest; 2], seconds: u32) -> Result<f64, GuestError> {
    let serving = server.spawn(Command::new(["iperf3", "--server", "--one-off"]))?;
    await_server(server, 5201)?;
    let output = shell(client, &format!("iperf3 --json --client node2 --time {seconds}"))?;
    serving.wait()?;
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let bits = report["end"]["sum_received"]["bits_per_second"].as_f64();
    bits.map(|bits| bits / 8e6)
        .ok_or_else(|| failure(client, format!("iperf3 gave no result: {output}")))
}
