//! `hcasim serve`: cards on sockets, for the user's own virtual machines.

use std::borrow::Cow;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, value_parser};
use qemu_glue::ServedLab;
use qemu_glue::vfio::{device_arguments, memory_arguments};
use signal_hook::iterator::Signals;

use crate::guest_args::mebibytes;
use crate::lab_args::LabArgs;
use crate::status::Status;

#[derive(Args)]
pub struct ServeArgs {
    /// How many hosts get cards
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=4096))]
    hosts: u16,

    /// Where to put node1.sock and the rest [default: a new private directory]
    #[arg(long, value_name = "DIR")]
    socket_dir: Option<PathBuf>,

    /// The size of guest RAM in the printed arguments
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    #[arg(value_parser = |text: &str| mebibytes(text).map(|_| text.to_owned()))]
    memory: String,

    #[command(flatten)]
    lab: LabArgs,
}

pub fn run(args: &ServeArgs) -> anyhow::Result<Status> {
    let mut signals = Signals::new(crate::signals::stopping())?;
    let temporary;
    let directory = match &args.socket_dir {
        Some(directory) => directory,
        None => {
            temporary = tempfile::Builder::new()
                .prefix("hcasim-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()
                .context("cannot make a directory for the sockets")?;
            temporary.path()
        }
    };
    let mut lab_args = args.lab.clone();
    lab_args.control.get_or_insert_with(|| directory.to_owned());
    let lab = lab_args.start_with_tools(args.hosts.into(), directory)?;
    print_arguments(&lab, args).context("cannot print the QEMU arguments")?;
    eprintln!(
        "hcasim: serving in {}; give each guest's QEMU its line of arguments. Ctrl-C stops.",
        directory.display()
    );
    signals.forever().next();
    Ok(args.lab.conclude(lab.finish()))
}

/// One line a host, printed once every socket is listening.
fn print_arguments(lab: &ServedLab, args: &ServeArgs) -> std::io::Result<()> {
    let mut output = std::io::stdout().lock();
    for host in 0..args.hosts.into() {
        let machine = ["-machine", "q35"].map(String::from).into();
        let words = [machine, memory_arguments(&args.memory), device_arguments(lab.sockets(host))];
        let quoted: Vec<_> = words.iter().flatten().map(|word| shell_quoted(word)).collect();
        writeln!(output, "{}", quoted.join(" "))?;
    }
    output.flush()
}

fn shell_quoted(word: &str) -> Cow<'_, str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_=,./:".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}
