//! `hcasim exec --ipxe`: the last guest boots iPXE, and the others serve it.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use qemu_glue::guest::{GuestError, Ipxe, IpxeEnding, IpxeImage, IpxeScript};

use super::prefix::Prefixed;
use super::{ExecArgs, run_command};
use crate::files::claims;
use crate::output::Stdout;
use crate::session::Session;
use crate::status::Status;

/// A command that takes longer may be a server that was left in the foreground.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(next_help_heading = "Network boot")]
pub struct IpxeArgs {
    /// Boot the last guest from this .lkrn, option ROM or .efi; stock and stock-efi are Debian's.
    /// The command first sets up the other guests [default command: serve-boot, on node1]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "stock")]
    ipxe: Option<PathBuf>,
    /// The script for iPXE to run [default: it boots by DHCP]
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Succeed when iPXE's machine prints this, and in no other way
    #[arg(long, value_name = "TEXT", value_parser = part_of_a_line)]
    until: Option<String>,
}

impl IpxeArgs {
    /// The run that is asked for, if any, with its files checked.
    pub fn read(&self) -> anyhow::Result<Option<Ipxe>> {
        if self.ipxe.is_none() && self.script.is_none() {
            ensure!(self.until.is_none(), "--until needs --ipxe");
            return Ok(None);
        }
        self.ipxe.iter().chain(&self.script).try_for_each(|path| claims::input(path))?;
        let script = self.script.as_deref().map(IpxeScript::open).transpose()?;
        let image = self.ipxe.as_deref().unwrap_or(Path::new("stock"));
        let mut ipxe = Ipxe::new(match image.to_str() {
            Some("stock") => IpxeImage::stock(&crate::kit::open()?)?,
            Some("stock-efi") => IpxeImage::stock_efi(&crate::kit::open()?)?,
            _ => IpxeImage::open(image)?,
        });
        if let Some(script) = script {
            ipxe = ipxe.script(script);
        }
        if let Some(text) = &self.until {
            ipxe = ipxe.until(text);
        }
        Ok(Some(ipxe))
    }
}

pub fn run(args: &ExecArgs, ipxe: Ipxe) -> anyhow::Result<Status> {
    let hosts = args.hosts.count();
    let servers = hosts - 1;
    ensure!(
        servers > 0 || args.command.is_empty(),
        "the command needs a Linux guest beside iPXE: add --hosts 2"
    );
    ensure!(!args.on.contains(&hosts), "--on node{hosts}: the last guest runs iPXE, not commands");
    let mut guest = args.guest.clone();
    // Alone, iPXE has no Linux to boot.
    guest.no_fetch |= servers == 0;
    Session::run_leaving(1, &args.lab, &guest, &args.hosts.uml, hosts, |session| {
        session.boot(servers)?;
        session.open(!args.hosts.no_wait)?;
        if servers > 0 && set_up_servers(args, session, hosts)? != Status::Success {
            return Ok(Status::Failed);
        }

        let prefixed = (servers > 0).then(|| Prefixed::new(hosts, Stdout));
        let ipxe = match prefixed.clone() {
            Some(display) => ipxe.console_to(display),
            None => ipxe.console_to(Stdout),
        };
        let machine =
            session.launchers.of(hosts).start_ipxe(hosts, session.sockets(hosts), ipxe)?;
        session.offer_gdb(machine.guest());
        let ending = machine.wait_beside(&session.guests, args.timeout);
        session.netbooted = Some(machine.into_guest());
        prefixed.iter().for_each(Prefixed::finish);

        let ending = ending.map_err(|error| without_console_of(hosts, error))?;
        session.open(ending == IpxeEnding::LinuxBooted && !args.hosts.no_wait)?;
        Ok(Status::Success)
    })
}

fn set_up_servers(args: &ExecArgs, session: &Session, hosts: usize) -> Result<Status, GuestError> {
    let guests = &session.guests;
    for server in guests.iter().filter(|guest| args.chooses(guest.node())) {
        session.launchers.of(hosts).put_boot_files(server, hosts, hosts)?;
    }
    let (_running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            eprintln!(
                "hcasim: iPXE starts when the command ends, so put servers in the background"
            );
        }
    });
    run_command(args, guests, "serve-boot")
}

/// The user has just seen that console.
fn without_console_of(shown: usize, mut error: GuestError) -> GuestError {
    if let GuestError::Failed { node, console, .. }
    | GuestError::TimedOut { node, console, .. }
    | GuestError::NeverBooted { node, console, .. } = &mut error
        && *node == shown
    {
        console.clear();
    }
    error
}

fn part_of_a_line(text: &str) -> Result<String, &'static str> {
    match text.trim().is_empty() || text.contains(char::is_control) {
        true => Err("expected some text, within one line"),
        false => Ok(text.to_owned()),
    }
}
