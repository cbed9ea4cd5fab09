//! The QEMU process of one guest.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::link::Link;
use crate::child::end_with_this_thread;

const KEPT_MESSAGES: usize = 10;
pub(super) const POWERED_OFF: &str = "the guest powered off";

/// A folder of the host's that a guest mounts.
pub(super) struct Export {
    pub tag: String,
    pub folder: PathBuf,
    pub mount_point: String,
    pub writable: bool,
}

impl Export {
    /// Its line in the guest's `/etc/hcasim/mounts`.
    pub fn mount_line(&self) -> String {
        format!("{} {} {}\n", self.tag, if self.writable { "rw" } else { "ro" }, self.mount_point)
    }

    pub fn qemu_arguments(&self) -> [OsString; 4] {
        let (tag, readonly) = (&self.tag, if self.writable { "off" } else { "on" });
        let settings =
            format!("local,id={tag},security_model=none,multidevs=remap,readonly={readonly}");
        [
            "-fsdev".into(),
            with_path(&format!("{settings},path="), &self.folder),
            "-device".into(),
            format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}").into(),
        ]
    }
}

/// An option that ends in a path. QEMU reads a comma in it as the next option unless it is doubled.
pub(super) fn with_path(start: &str, path: &Path) -> OsString {
    let pieces: Vec<&[u8]> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([start.as_bytes(), &pieces.join(&b",,"[..])].concat())
}

/// Dropping this kills QEMU. So does the end of this program, however it comes.
pub(super) struct Machine(Child);

impl Machine {
    pub fn start(mut qemu: Command, link: Arc<Link>) -> io::Result<Self> {
        // In a group of its own, Ctrl-C reaches hcasim alone, which then stops things in order.
        qemu.stderr(Stdio::piped()).process_group(0);
        end_with_this_thread(&mut qemu, Signal::KILL);
        let (started, start) = mpsc::channel();
        thread::Builder::new().name(format!("node{} qemu", link.node)).spawn(move || {
            let mut spawned = qemu.spawn();
            // It holds QEMU's ends of the sockets.
            drop(qemu);
            let running = spawned.as_mut().map(|c| (Pid::from_child(c), c.stderr.take())).ok();
            let _ = started.send(spawned);
            if let Some((pid, Some(messages))) = running {
                let reason = watch(link.node, pid, messages);
                link.update(|state| state.stopped = Some(reason));
            }
        })?;
        start.recv().map_err(io::Error::other)?.map(Self)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits for QEMU to end, and says how it did.
fn watch(node: usize, pid: Pid, messages: impl Read) -> String {
    let mut last = VecDeque::new();
    for line in BufReader::new(messages).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        tracing::info!("node{node}: {line}");
        last.push_back(format!("\n  {line}"));
        if last.len() > KEPT_MESSAGES {
            last.pop_front();
        }
    }
    // Reaping is left to `drop`, so that the process ID cannot be reused before it is killed.
    let status = waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    // QEMU also ends with status 0 when it is asked to by a signal.
    let was_signalled = last.iter().any(|line| line.contains("terminating on signal"));
    let how = match status.ok().flatten().map(|s| (s.exit_status(), s.terminating_signal())) {
        Some((Some(0), _)) if !was_signalled => POWERED_OFF.to_owned(),
        Some((Some(code), _)) => format!("QEMU ended with status {code}"),
        Some((_, Some(signal))) => format!("QEMU was killed by signal {signal}"),
        _ => "QEMU has ended".to_owned(),
    };
    how + &String::from_iter(last)
}
