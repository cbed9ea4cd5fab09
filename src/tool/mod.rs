//! `hcasim tool`: OpenSM or a diagnostic tool, on the host.

mod program;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use runtime::files::private_folder;
use runtime::umad::ToolSeat;
use signal_hook::low_level;

use crate::lab_args::LabArgs;
use crate::status::Status;

#[derive(Args)]
pub struct ToolArgs {
    /// Use the lab that `hcasim serve` or `hcasim up` runs in this directory, and start none
    #[arg(long, value_name = "DIR", conflicts_with_all = LabArgs::ids())]
    join: Option<PathBuf>,

    /// The switch, or CA with no card, that the program runs on [default: SIM_HOST, or else the
    /// first such CA]
    #[arg(long, value_name = "NAME|GUID")]
    at: Option<String>,

    /// The program and its arguments. What it starts is attached too
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    #[command(flatten)]
    lab: LabArgs,
}

pub fn run(args: &ToolArgs) -> anyhow::Result<Status> {
    let mut scratch = private_folder()?;
    let start = || args.lab.start(0, scratch.path(), None, |_| qemu_glue::Transport::default());
    let own_lab = args.join.is_none().then(start).transpose()?;

    let from_environment = env::var_os("SIM_HOST").map(|name| name.to_string_lossy().into_owned());
    let node = args.at.clone().or(from_environment);
    let seat = ToolSeat::take(args.join.as_deref().unwrap_or(scratch.path()), node.as_deref())?;
    let ending = program::run(&args.command, &seat, &mut scratch, own_lab.is_none())?;

    let lab_status = own_lab.map_or(Status::Success, |lab| args.lab.conclude(lab.finish()));
    drop(scratch);
    // Dying of the signal tells a shell's loop to stop too.
    if let Some(signal) = ending.shared_signal {
        low_level::emulate_default_handler(signal)?;
    }
    Ok(if ending.succeeded { lab_status } else { Status::Failed })
}
