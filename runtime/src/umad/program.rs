//! Running a program at a seat, under the keeper, so that nothing that it starts outlives the lab.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{self, Path};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Signal;

use super::protocol::{BACKGROUND, END_ALL, FOREGROUND, LEAVE_RUNNING, NODE_VARIABLE};
use super::{ToolSeat, channel};

const KEEPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/keeper"));

/// How a program ended by itself.
#[derive(Clone, Copy, Debug)]
pub struct ToolEnding {
    /// The program's own status.
    pub status: ExitStatus,
    /// Whether something that it started still runs, such as a daemon.
    pub has_left_processes: bool,
}

/// A program on the host that is attached to a lab, with all that it starts. They are killed when
/// this is dropped, when this process dies, and when the lab stops.
#[derive(Debug)]
pub struct ToolProgram {
    /// `None` once it is left running.
    keeper: Option<Child>,
    socket: UnixStream,
}

impl ToolProgram {
    /// Runs `words` with this process's standard streams, folder and terminal.
    ///
    /// `scratch` is a private folder, which is removed when the last process has ended. OpenSM keeps
    /// its files there, unless it is told not to.
    pub fn in_foreground(
        words: &[impl AsRef<OsStr>],
        seat: &ToolSeat,
        scratch: &Path,
    ) -> io::Result<Self> {
        Self::start(FOREGROUND, io::stdin(), words, seat, scratch, |_| {})
    }

    /// Runs `words` in `scratch`, with these `variables`, its outputs piped, a process group of its
    /// own, and no signal ignored.
    pub fn in_background(
        words: &[impl AsRef<OsStr>],
        seat: &ToolSeat,
        scratch: &Path,
        variables: &[(&str, &OsStr)],
    ) -> io::Result<Self> {
        Self::start(BACKGROUND, File::open("/dev/null")?, words, seat, scratch, |command| {
            command.current_dir(scratch).envs(variables.iter().copied());
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        })
    }

    fn start(
        mode: &str,
        input: impl AsFd,
        words: &[impl AsRef<OsStr>],
        seat: &ToolSeat,
        scratch: &Path,
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let mut image = File::from(memfd_create("keeper", MemfdFlags::CLOEXEC)?);
        image.write_all(KEEPER)?;
        let (socket, keepers_end) = UnixStream::pair()?;
        for descriptor in [seat.stream.as_fd(), input.as_fd()] {
            channel::attach(socket.as_fd(), descriptor)?;
        }
        let scratch = path::absolute(scratch)?;
        let mut command = Command::new(format!("/proc/self/fd/{}", image.as_raw_fd()));
        command.arg0("keeper").arg(mode).stdin(OwnedFd::from(keepers_end));
        command.args([&seat.directory, &scratch]).args(words).env(NODE_VARIABLE, &seat.node);
        // Debian keeps the tools where an ordinary user's PATH does not reach.
        let mut path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        path.push(":/usr/sbin:/sbin");
        command.env("PATH", path);
        // A simulated subnet's LIDs and dumps must not mix with those of a real one.
        for variable in ["OSM_CACHE_DIR", "OSM_TMP_DIR"] {
            command.env(variable, env::var_os(variable).unwrap_or(scratch.clone().into()));
        }
        prepare(&mut command);
        let keeper = command.spawn();
        let keeper = keeper.map_err(|error| io::Error::other(format!("its keeper: {error}")))?;
        // It holds the keeper's end of the socket.
        drop(command);
        let program = Self { keeper: Some(keeper), socket };
        match program.read_number() {
            Some(0) => Ok(program),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Err(io::Error::other("its keeper has died")),
        }
    }

    /// The outputs of a program [in the background](Self::in_background).
    pub fn take_outputs(&mut self) -> Option<(ChildStdout, ChildStderr)> {
        let keeper = self.keeper.as_mut()?;
        keeper.stdout.take().zip(keeper.stderr.take())
    }

    /// Signals the program, if it still runs. In the background, its process group gets the signal.
    pub fn signal(&self, signal: Signal) {
        self.order(signal.as_raw().try_into().unwrap_or(END_ALL));
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn has_ended(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        rustix::net::recv(&self.socket, &mut [0], flags) != Err(rustix::io::Errno::AGAIN)
    }

    /// Waits for the program's end, once. `None` means that it was killed as the lab stopped.
    pub fn wait(&self) -> Option<ToolEnding> {
        let status = ExitStatus::from_raw(self.read_number()?);
        Some(ToolEnding { status, has_left_processes: self.read_number()? != 0 })
    }

    /// Lets what an ended program has left run on, until the lab stops.
    pub fn leave_running(mut self) {
        self.order(LEAVE_RUNNING);
        self.keeper = None;
    }

    fn read_number(&self) -> Option<i32> {
        let mut bytes = [0; 4];
        (&self.socket).read_exact(&mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
    }

    fn order(&self, order: u8) {
        let _ = rustix::net::send(&self.socket, &[order], SendFlags::NOSIGNAL);
    }
}

impl Drop for ToolProgram {
    fn drop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            self.order(END_ALL);
            let _ = keeper.wait();
        }
    }
}
