//! `hcasim serve`: cards on sockets, for the user's own virtual machines.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum, value_parser};
use ib_protocol::text::shell_quoted;
use qemu_glue::vfio::{device_arguments, memory_arguments};
use qemu_glue::{ServedLab, Transport, vhost};
use runtime::files::{Place, Sink, private_folder};
use signal_hook::iterator::Signals;

use crate::guest_args::mebibytes;
use crate::lab_args::LabArgs;
use crate::status::Status;

#[derive(Args)]
pub struct ServeArgs {
    /// How many hosts get cards. With 0, every CA is left for `hcasim tool --join`
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(0..=4096))]
    hosts: u16,

    /// Where to put node1.sock and the rest [default: a new private directory]
    #[arg(long, value_name = "DIR")]
    socket_dir: Option<PathBuf>,

    /// The protocol on the sockets: one for every host, or one for each, as in vfio-user,vhost-user
    #[arg(long, value_enum, value_delimiter = ',', default_value = "vfio-user")]
    transport: Vec<TransportName>,

    /// The size of guest RAM in the printed arguments
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    #[arg(value_parser = |text: &str| mebibytes(text).map(|_| text.to_owned()))]
    memory: String,

    #[command(flatten)]
    lab: LabArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum TransportName {
    /// For QEMU
    VfioUser,
    /// For User-Mode Linux
    VhostUser,
}

impl ServeArgs {
    fn transport_of(&self, host: usize) -> Transport {
        match self.transport.get(host).or(self.transport.first()) {
            Some(TransportName::VhostUser) => Transport::VhostUser,
            _ => Transport::VfioUser,
        }
    }
}

pub fn run(args: &ServeArgs) -> anyhow::Result<Status> {
    let (hosts, named) = (usize::from(args.hosts), args.transport.len());
    ensure!(
        named == 1 || named == hosts,
        "--transport names {named} transports, but --hosts is {hosts}"
    );
    let mut signals = Signals::new(crate::signals::stopping())?;
    crate::signals::catch_signals(&Default::default())?;
    let temporary;
    let directory = match &args.socket_dir {
        Some(directory) => directory,
        None => {
            temporary = private_folder()?;
            temporary.path()
        }
    };
    let mut lab_args = args.lab.clone();
    lab_args.control.get_or_insert_with(|| directory.to_owned());
    if (0..hosts).any(|host| args.transport_of(host) == Transport::VhostUser) {
        let path = std::path::absolute(directory)?.display().to_string();
        ensure!(
            !path.contains(|letter: char| letter.is_whitespace() || ":\"".contains(letter)),
            "User-Mode Linux cannot name a socket in {path}: choose a --socket-dir with no space, colon or quote"
        );
    }
    let lab = lab_args.start(hosts, directory, None, |host| args.transport_of(host))?;
    print_arguments(&lab, args).context("cannot print the guests' arguments")?;
    let advice = match hosts {
        0 => "run programs with `hcasim tool --join` and that directory",
        _ => "give each guest its line of arguments",
    };
    eprintln!("hcasim: serving in {}; {advice}. Ctrl-C stops.", directory.display());
    signals.forever().next();
    Ok(args.lab.conclude(lab.finish()))
}

/// One line a host, printed once every socket is listening.
fn print_arguments(lab: &ServedLab, args: &ServeArgs) -> std::io::Result<()> {
    let mut output = &Sink::open(Place::Stdout)?;
    for host in 0..args.hosts.into() {
        let sockets = lab.sockets(host);
        let words = if args.transport_of(host) == Transport::VhostUser {
            let memory = mebibytes(&args.memory).map_err(std::io::Error::other)?;
            std::iter::once(format!("mem={memory}M"))
                .chain(vhost::PATIENCE_ARGUMENTS.iter().map(ToString::to_string))
                .chain(sockets.iter().map(|path| vhost::device_argument(path)))
                .collect()
        } else {
            let machine = ["-machine", "q35"].map(String::from).into();
            [machine, memory_arguments(&args.memory), device_arguments(sockets)].concat()
        };
        let quoted: Vec<_> = words.iter().map(|word| shell_quoted(word)).collect();
        writeln!(output, "{}", quoted.join(" "))?;
    }
    output.flush()
}
