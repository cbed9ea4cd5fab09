//! `hcasim down`: ends a lab whose guests are up.

use std::path::PathBuf;

use clap::Args;
use runtime::control::Client;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::lab_directory;
use crate::signals::wait_for_exit;
use crate::status::Status;

#[derive(Args)]
pub struct DownArgs {
    /// The lab: the directory of `up --control` or `exec --control` [default: HCASIM_LAB]
    #[arg(long, value_name = "DIR")]
    join: Option<PathBuf>,
}

pub fn run(args: &DownArgs) -> anyhow::Result<Status> {
    let client = Client::connect(&lab_directory::find("--join", args.join.as_deref())?)?;
    let process = client.process().and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let conclusion = client.down().map(|conclusion| {
        // Only then is its directory free for the next lab.
        process.iter().for_each(wait_for_exit);
        eprint!("{}", conclusion.report);
        Status::of(conclusion.status.into())
    });
    lab_directory::conclude(conclusion.map_err(Into::into))
}
