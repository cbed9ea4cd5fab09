//! An interactive shell in a guest, on the user's terminal.

use std::io;
use std::time::Duration;

use qemu_glue::guest::{Command, Guest, GuestError, GuestState};

use super::terminal::Terminal;
use crate::output::Stdout;
use crate::status::Status;

/// The shell's command line.
pub fn words() -> [String; 3] {
    let kind = std::env::var("TERM").unwrap_or_else(|_| "vt100".to_owned());
    ["env".to_owned(), format!("TERM={kind}"), "bash".to_owned()]
}

/// Runs a shell until the user leaves it, opening a new one after each boot.
pub fn run(guest: &Guest, timeout: Option<Duration>) -> Result<Status, GuestError> {
    let node = guest.node();
    eprintln!("hcasim: a root shell on node{node}; exit, or Ctrl-], ends the lab");
    let terminal = Terminal::take();
    loop {
        match run_once(guest, &terminal, timeout) {
            Err(GuestError::Rebooted { .. }) => eprintln!("\nhcasim: node{node} has rebooted"),
            Err(error @ GuestError::PoweredOff { .. }) => {
                eprintln!("\nhcasim: {error}; the shell comes back with the power");
                let is_over =
                    || !matches!(guest.state(), GuestState::Off) || guest.check_alive().is_err();
                if !terminal.lend().0.wait(is_over, drop) {
                    return Ok(Status::Success);
                }
            }
            outcome => return outcome,
        }
    }
}

fn run_once(
    guest: &Guest,
    terminal: &Terminal,
    timeout: Option<Duration>,
) -> Result<Status, GuestError> {
    guest.wait_until_ready()?;
    let (turn, keyboard) = terminal.lend();
    let shell = Command::new(words())
        .terminal(turn.size)
        .stdin(keyboard)
        .output_to(Stdout, io::stderr())
        .timeout(timeout.unwrap_or(Duration::MAX));
    let shell = guest.spawn(shell)?;
    let has_left = !turn.wait(|| shell.is_finished(), |size| shell.resize(size));
    Ok(if has_left || shell.wait()?.status.success() { Status::Success } else { Status::Failed })
}
