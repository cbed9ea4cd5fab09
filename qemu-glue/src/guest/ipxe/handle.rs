//! A running iPXE machine, and how its run ends.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use runtime::clock::Instant;

use super::dialogue::Progress;
use super::image::Kind;
use crate::guest::link::CONSOLE_TAIL;
use crate::guest::machine::POWERED_OFF;
use crate::guest::{Guest, GuestError, Result};

/// From iPXE's banner to the script's start there is nothing to wait for but a busy host.
const SCRIPT_START_LIMIT: Duration = Duration::from_secs(15);
/// How long iPXE is given, after its script, to shut the card down.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(15);
/// How long the console's last lines are given to reach a slow reader.
const LAST_LINES_LIMIT: Duration = Duration::from_secs(2);

/// The ways in which a run of iPXE succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IpxeEnding {
    /// The script came to its end, or to `exit 0`.
    ScriptSucceeded,
    /// The console showed the text given to [`Ipxe::until`](super::Ipxe::until).
    TextSeen,
    /// iPXE, or what it booted, turned the machine off.
    PoweredOff,
    /// iPXE booted the files of [`Launcher::put_boot_files`](crate::guest::Launcher::put_boot_files),
    /// and Linux has loaded its drivers.
    LinuxBooted,
}

/// A machine that was started on iPXE. Dropping it ends its QEMU.
pub struct IpxeGuest {
    pub(super) guest: Guest,
    pub(super) kind: Kind,
    pub(super) has_script: bool,
    pub(super) awaited: Option<String>,
    pub(super) started: Instant,
    pub(super) progress: Arc<Mutex<Progress>>,
    pub(super) serving: Option<JoinHandle<()>>,
}

impl IpxeGuest {
    /// The machine. Its log has iPXE's console too. It takes commands once Linux has booted.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// As [`IpxeGuest::guest`], to keep.
    pub fn into_guest(self) -> Guest {
        self.guest
    }

    /// Waits for the run's end, for at most `limit`. Any other end than these is an error.
    pub fn wait(&self, limit: Option<Duration>) -> Result<IpxeEnding> {
        self.wait_beside(&[], limit)
    }

    /// As [`IpxeGuest::wait`], but also fails if one of `servers` dies.
    pub fn wait_beside(&self, servers: &[Guest], limit: Option<Duration>) -> Result<IpxeEnding> {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let (mut probed_at, mut ended_at) = (None, None);
        let since = |at: &mut Option<Instant>| at.get_or_insert_with(Instant::now).elapsed();
        loop {
            let alive = self.guest.check_alive();
            let stopped = self.guest.link.lock().stopped.clone();
            if stopped.is_some() {
                self.wait_for_last_lines();
            }
            let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let powered_off = stopped.is_some_and(|reason| reason.starts_with(POWERED_OFF));
            if progress.text_seen {
                return Ok(IpxeEnding::TextSeen);
            }
            match alive {
                _ if powered_off && progress.drivers_probed => {
                    return self.succeed(IpxeEnding::PoweredOff, "the machine powered off");
                }
                Err(GuestError::Failed { node, reason, console }) if !progress.ipxe_started => {
                    return Err(GuestError::NeverBooted { node, reason, console });
                }
                other => other?,
            }
            if let Some(success) = progress.script_succeeded {
                if progress.in_firmware || since(&mut ended_at) > SHUTDOWN_LIMIT {
                    return match success {
                        true => self.succeed(IpxeEnding::ScriptSucceeded, "the script ended"),
                        false => Err(self.failure("the iPXE script failed")),
                    };
                }
            } else if self.awaited.is_none() && self.guest.link.lock().drivers_loaded {
                return Ok(IpxeEnding::LinuxBooted);
            } else {
                let since_probed = progress.drivers_probed.then(|| since(&mut probed_at));
                self.check_going(&progress, since_probed)?;
            }
            servers.iter().try_for_each(Guest::check_alive)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                let awaited = self.awaited.as_ref().map(|text| format!("{text:?}"));
                let awaited = awaited.unwrap_or_else(|| "iPXE to finish".to_owned());
                return Err(self.guest.link.timeout(&self.guest.link.current(), awaited));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Fails if a run that has not ended never will.
    fn check_going(&self, progress: &Progress, since_probed: Option<Duration>) -> Result<()> {
        let overdue = self.guest.boot_timeout.filter(|&limit| self.started.elapsed() > limit);
        let overdue = overdue.filter(|_| !progress.drivers_probed).map(|limit| limit.as_secs_f64());
        if !progress.ipxe_started {
            let reason = match (overdue, self.kind) {
                (Some(seconds), _) => format!("iPXE had not started after {seconds} s"),
                _ if !progress.in_firmware => return Ok(()),
                (_, Kind::CardRom { device }) => format!(
                    "the BIOS did not start iPXE; the ROM is only for cards with the PCI ID 15b3:{device:04x}"
                ),
                (_, Kind::EfiRom) => {
                    "UEFI did not start iPXE; has the ROM a driver for the card?".to_owned()
                }
                _ => "the firmware did not start iPXE".to_owned(),
            };
            let console = self.guest.link.current().console.tail(CONSOLE_TAIL);
            return Err(GuestError::NeverBooted { node: self.guest.node(), reason, console });
        }
        let is_over = progress.in_firmware || progress.stuck.is_some();
        let is_late = since_probed.is_some_and(|time| is_over || time > SCRIPT_START_LIMIT);
        if self.has_script && !progress.script_started && is_late {
            let problem = "this iPXE takes no script: it has one built in, or offers no shell";
            return Err(GuestError::BadInput(problem.to_owned()));
        }
        let reason = match (&progress.stuck, overdue) {
            (Some(reason), _) => reason,
            (_, Some(seconds)) => &format!("iPXE was still probing after {seconds} s"),
            _ if !progress.in_firmware => return Ok(()),
            _ => "the machine is back in its firmware: the boot failed, or it was reset",
        };
        Err(self.failure(reason))
    }

    fn succeed(&self, ending: IpxeEnding, what: &str) -> Result<IpxeEnding> {
        let Some(text) = &self.awaited else { return Ok(ending) };
        Err(self.failure(&format!("{what}, and the console never showed {text:?}")))
    }

    fn failure(&self, reason: &str) -> GuestError {
        self.guest.link.failure(&self.guest.link.current(), reason.to_owned())
    }

    fn wait_for_last_lines(&self) {
        let start = Instant::now();
        while self.serving.as_ref().is_some_and(|thread| !thread.is_finished())
            && start.elapsed() < LAST_LINES_LIMIT
        {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
