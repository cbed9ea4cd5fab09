//! `hcasim demo`: two guests, a switch, and stock tools that talk across it.

use std::io;
use std::time::Duration;

use clap::Args;
use qemu_glue::guest::{Command, Guest, GuestError};

use crate::guest_args::GuestArgs;
use crate::lab_args::LabArgs;
use crate::output::Stdout;
use crate::session::Session;
use crate::status::Status;

const DEFAULT_CAPTURE: &str = "hcasim-demo.pcap";
const STEP_LIMIT: Duration = Duration::from_secs(120);
/// Both benchmarks meet their clients on this TCP port.
const AWAIT_SERVER: &str = "until [ -n \"$(ss -Hltn sport = :18515)\" ]; do sleep 0.1; done";

struct Step {
    title: &'static str,
    /// Runs on node1, and is shown.
    command: &'static str,
    /// Runs on node2 meanwhile.
    server: Option<&'static str>,
}

const STEPS: &[Step] = &[
    Step { title: "The subnet manager has brought the port up", command: "ibstat", server: None },
    Step { title: "IP over InfiniBand", command: "ping -c 3 -A -w 60 node2", server: None },
    Step {
        title: "Sends on a reliable connection",
        command: "ibv_rc_pingpong -c -n 100 node2",
        server: Some("ibv_rc_pingpong -c -n 100"),
    },
    Step {
        title: "RDMA writes",
        command: "ib_write_bw -F -n 100 node2",
        server: Some("ib_write_bw -F -n 100"),
    },
];

#[derive(Args)]
pub struct DemoArgs {
    #[command(flatten)]
    lab: LabArgs,
    #[command(flatten)]
    guest: GuestArgs,
}

pub fn run(mut args: DemoArgs) -> anyhow::Result<Status> {
    let capture = std::path::absolute(args.lab.pcap.get_or_insert(DEFAULT_CAPTURE.into()))?;
    let status = Session::run(&args.lab, &args.guest, &[], 2, |session| {
        session.boot(2)?;
        session.open(true)?;
        for step in STEPS {
            if !show(step, &session.guests[0], &session.guests[1])? {
                eprintln!("hcasim: `{}` failed", step.command);
                return Ok(Status::Failed);
            }
        }
        Ok(Status::Success)
    })?;
    if status == Status::Success {
        println!("Every packet is in {}, for Wireshark or tshark.", capture.display());
        println!("For a shell in such a lab, run: hcasim exec --hosts 2");
    }
    Ok(status)
}

/// Whether the step succeeded on both sides.
fn show(step: &Step, one: &Guest, two: &Guest) -> Result<bool, GuestError> {
    let command = |line: &str| Command::new(line.split(' ')).timeout(STEP_LIMIT);
    println!("# {}", step.title);
    let server = step.server.map(|line| two.spawn(command(line))).transpose()?;
    if let Some(line) = step.server {
        println!("node2$ {line} &");
        two.run(Command::shell(AWAIT_SERVER).timeout(STEP_LIMIT))?;
    }
    println!("node1$ {}", step.command);
    let client = one.run(command(step.command).output_to(Stdout, io::stderr()))?;
    println!();
    match server {
        Some(server) if client.status.success() => {
            let served = server.wait()?;
            if !served.status.success() {
                eprintln!("hcasim: node2: {served}");
            }
            Ok(served.status.success())
        }
        _ => Ok(client.status.success()),
    }
}
