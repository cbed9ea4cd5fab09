//! The User-Mode Linux process, with its link and its console.
//!
//! Once it has booted it rests, and copies that it forks take its place, one at a time.

use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use qemu_glue::Confinement;
use qemu_glue::vhost::VIRTIO_DEVICE_ID;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, kill_process, pidfd_open, pidfd_send_signal,
    setrlimit,
};

use super::link::{COPY, MAX_NEWS, Original, REST};
use crate::error::{Error, Result};

/// How the agent and the console are attached.
const WIRING: &[&str] =
    &["hcasim.link=0", "con=null", "ssl=null", "con0=null,fd:1", "loglevel=7", "uml_dir=."];
const ARGUMENTS: &[&str] = &[
    "mem=256M",
    "time-travel=inf-cpu",
    // After its first report a kernel's state means little, and its checkers fall silent.
    "panic_on_warn=1",
    "kasan.fault=panic",
    // Or else it would make thousands of keys in the background, through many trials.
    "mlx5_core.prof_sel=0",
];
/// Processor time, so that a busy or stopped host never looks like a hang.
const MAX_SPIN: Duration = Duration::from_secs(10);
/// In which the kernel does not run at all. That is the host's fault, and no finding.
const MAX_SILENCE: Duration = Duration::from_secs(300);
/// The console is read after this long with no stop, and after this many stops.
const PATIENCE: Duration = Duration::from_millis(50);
const STOPS_BETWEEN_READS: u64 = 64;
/// Past this, the middle of the console's text is dropped.
const MAX_CONSOLE: usize = 1 << 20;
/// Of text between two stops.
const MAX_FLOOD: usize = 8 << 20;

/// Fields of `/proc/ID/stat`, counted from the one after the command's name.
const PARENT: usize = 1;
const USER_TIME: usize = 11;
const SYSTEM_TIME: usize = 12;

/// The panic that follows this is no fault of the driver.
const MEMORY_FILE_FULL: &str = "Bus error - the host";

/// The arguments that bear on what the kernel does.
pub(crate) fn command_line() -> String {
    ARGUMENTS.join(" ")
}

pub(super) struct Kernel {
    /// How often it has stopped, which measures its work whatever the host's load.
    pub stops: u64,
    /// Whether the process itself has gone, as when the host has killed it.
    pub has_gone: bool,
    process: Child,
    /// The one that runs, if the process is at rest. It is no child of ours, so its ID could come
    /// to mean another process, and signals go through its descriptor.
    copy: Option<(Pid, OwnedFd)>,
    link: OwnedFd,
    console: PipeReader,
    text: Vec<u8>,
    printed: usize,
}

impl Kernel {
    /// It is confined to `folder`, and ends with this thread.
    pub fn start(image: &Path, folder: &Path, socket: &Path) -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (link, far_end) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&link, Timeout::Recv, Some(PATIENCE))?;
        let (console, console_writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&console, true)?;
        // Relative names, as the kernel's command line cannot quote a space or a colon.
        let socket = socket.strip_prefix(folder).unwrap_or(socket).display();
        let mut command = Confinement::new(folder)?.command(image)?;
        command.args(ARGUMENTS).args(WIRING);
        command.arg(format!("virtio_uml.device={socket}:{VIRTIO_DEVICE_ID}"));
        command.stdin(far_end).stdout(console_writer.try_clone()?).stderr(console_writer);
        qemu_glue::end_with_this_thread(&mut command, Signal::KILL);
        make_repeatable(&mut command);
        Ok(Self {
            stops: 0,
            has_gone: false,
            process: command.spawn()?,
            copy: None,
            link,
            console,
            text: Vec::new(),
            printed: 0,
        })
    }

    /// Between two steps, it puts the process to rest. That leaves the kernel's memory alone.
    pub fn rest(&mut self) -> Result<()> {
        self.send(&REST);
        self.await_original().map(drop)
    }

    /// Once this returns, nothing touches the kernel's memory.
    pub fn end_copy(&mut self) -> Result<()> {
        if let Some((_, copy)) = self.copy.take() {
            let _ = pidfd_send_signal(copy, Signal::KILL);
            self.await_original()?;
        }
        self.take_console().map(drop)
    }

    /// The kernel's memory must be as it was when the process went to rest.
    pub fn start_copy(&mut self) -> Result<()> {
        self.send(&COPY);
        let Original::Copied(id) = self.await_original()? else { return Err(no_copy()) };
        let id = Pid::from_raw(id.max(0)).ok_or_else(no_copy)?;
        let copy = pidfd_open(id, PidfdFlags::empty()).map_err(io::Error::from)?;
        if stat(id, PARENT) != u64::from(self.process.id()) {
            return Err(no_copy());
        }
        self.copy = Some((id, copy));
        Ok(())
    }

    /// It passes over the last news of a copy.
    fn await_original(&mut self) -> Result<Original> {
        let (mut buffer, mut silence) = ([0; MAX_NEWS], Duration::ZERO);
        while silence <= MAX_SILENCE && !self.has_gone {
            match rustix::net::recv(&self.link, &mut buffer, RecvFlags::empty()) {
                Ok((length @ 1.., _)) => match Original::decode(&buffer[..length]) {
                    Some(said) => return Ok(said),
                    None => silence += PATIENCE,
                },
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => silence += PATIENCE,
                _ => self.has_gone = true,
            }
        }
        Err(no_copy())
    }

    /// If the kernel has died, the next [`Self::receive`] says so.
    pub fn send(&self, message: &[u8]) {
        while rustix::net::send(&self.link, message, SendFlags::NOSIGNAL) == Err(Errno::INTR) {}
    }

    /// Waits for the kernel's next stop, and gives its message. `None` means that it has died.
    pub fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>> {
        let (mut silence, mut spin_began, mut printed) = (Duration::ZERO, None, None);
        self.stops += 1;
        if self.stops.is_multiple_of(STOPS_BETWEEN_READS) {
            self.read_console();
        }
        loop {
            match rustix::net::recv(&self.link, &mut *buffer, RecvFlags::empty()) {
                Ok((length, _)) if Original::decode(&buffer[..length]).is_some() => {
                    self.copy = None;
                    return Ok(None);
                }
                Ok((length @ 1.., _)) => return Ok(Some(&buffer[..length])),
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => silence += PATIENCE,
                _ => return Ok(None),
            }
            self.read_console();
            let used = self.processor_time();
            let has_spun = used.saturating_sub(*spin_began.get_or_insert(used)) > MAX_SPIN;
            // One that prints without end is held up by its console, and so uses little time.
            if has_spun || self.printed - *printed.get_or_insert(self.printed) > MAX_FLOOD {
                self.end_spin();
                return Ok(None);
            } else if silence > MAX_SILENCE {
                return Err(Error::System(format!(
                    "User-Mode Linux has been given no processor for {MAX_SILENCE:?}"
                )));
            }
        }
    }

    /// A fault makes the kernel show its stack.
    fn end_spin(&mut self) {
        self.text.extend(b"\nHANG: the kernel spins\n");
        let _ = match &self.copy {
            Some((_, copy)) => pidfd_send_signal(copy, Signal::ILL),
            None => kill_process(Pid::from_child(&self.process), Signal::ILL),
        };
        for _ in 0..100 {
            std::thread::sleep(PATIENCE);
            self.read_console();
            // Its end shows on the link.
            let flags = RecvFlags::DONTWAIT | RecvFlags::PEEK;
            if rustix::net::recv(&self.link, &mut [0], flags).is_ok() {
                break;
            }
        }
    }

    fn processor_time(&self) -> Duration {
        let running = self.copy.as_ref().map_or(Pid::from_child(&self.process), |copy| copy.0);
        let ticks = stat(running, USER_TIME) + stat(running, SYSTEM_TIME);
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    fn read_console(&mut self) {
        let before = self.text.len();
        let _ = (&self.console).take(MAX_CONSOLE as u64).read_to_end(&mut self.text);
        self.printed += self.text.len() - before;
        if self.text.len() > MAX_CONSOLE {
            self.text.drain(MAX_CONSOLE / 4..self.text.len() - MAX_CONSOLE / 2);
        }
    }

    /// What the kernel has said since the last call.
    pub fn take_console(&mut self) -> Result<String> {
        self.read_console();
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.text)).into_owned();
        match text.contains(MEMORY_FILE_FULL) {
            true => Err(Error::System(
                "there is no room for User-Mode Linux's memory, which is a file in /dev/shm; \
                 set TMPDIR to a folder with 512 MB free for each job"
                    .into(),
            )),
            false => Ok(text),
        }
    }
}

fn no_copy() -> Error {
    Error::System("User-Mode Linux cannot fork a copy of itself; is the host out of memory?".into())
}

/// A field of `/proc/ID/stat`, or 0.
fn stat(process: Pid, field: usize) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let mut fields = text.rsplit(") ").next().unwrap_or_default().split(' ');
    fields.nth(field).and_then(|it| it.parse().ok()).unwrap_or(0)
}

/// Fixed addresses make boots alike, and quicker. Each report ends in an abort, with no core file.
#[allow(unsafe_code, reason = "the settings can only be made between fork and exec")]
fn make_repeatable(command: &mut Command) {
    let arrange = || {
        // SAFETY: it takes no pointer. Where a container forbids it, the kernel still runs.
        unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE.cast_unsigned().into()) };
        // Else a Ctrl-C could reach it before it has done so itself.
        rustix::process::setsid()?;
        Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // It would end with the process, but then nobody might reap it.
        let _ = self.end_copy();
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
