//! The agent inside a guest. It loads the drivers, configures each InfiniBand device and IPoIB
//! interface as it appears, and runs the host's commands.
//!
//! Its argument is the raw serial line to the host. With none, it looks for a virtio port.

mod hotplug;
mod owners;
mod process;
#[path = "../src/guest/protocol.rs"]
mod protocol;
mod system;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::process::Process;
use crate::protocol::{Decoder, Message, PORT_NAME};

const RETRY: Duration = Duration::from_millis(10);

/// The writing side of the port to the host.
#[derive(Clone)]
struct Host(Arc<Mutex<File>>);

impl Host {
    fn send(&self, message: &Message) {
        let frame = message.encode();
        // It fails only once the kernel has shut its devices down, and QPs still change then.
        let _ = self.0.lock().expect("a panic aborts").write_all(&frame);
    }
}

fn main() -> io::Result<()> {
    let serial_line = std::env::args_os().nth(1);
    let mut port = match &serial_line {
        Some(path) => File::options().read(true).write(true).open(path)?,
        None => open_port(),
    };
    let host = Host(Arc::new(Mutex::new(port.try_clone()?)));
    let this_boot = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    host.send(&Message::Booted { boot: this_boot });

    hotplug::watch(host.clone())?;
    Command::new("/usr/lib/hcasim/load-drivers").status()?;
    owners::watch(&host);
    host.send(&Message::Ready);

    let mut processes: HashMap<u32, Process> = HashMap::new();
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; protocol::CHUNK];
    loop {
        let length = port.read(&mut buffer)?;
        if length == 0 {
            thread::sleep(RETRY);
        } else if serial_line.is_some() {
            host.send(&Message::Received { count: length.try_into().unwrap_or(u32::MAX) });
        }
        for message in decoder.feed(&buffer[..length]) {
            match message {
                // A request that was under way during a reboot was not meant for this boot.
                Message::Spawn { boot, id, terminal, arguments } if boot == this_boot => {
                    processes.retain(|_, process| process.is_running());
                    processes
                        .extend(Process::start(id, &arguments, terminal, &host).map(|p| (id, p)));
                }
                Message::Input { id, data } => with(&processes, id, |p| p.feed(data)),
                Message::OutputTaken { id, count } => with(&processes, id, |p| p.note_taken(count)),
                Message::Signal { id, signal } => with(&processes, id, |p| p.signal(signal)),
                Message::Resize { id, size } => with(&processes, id, |p| p.resize(size)),
                _ => {}
            }
        }
    }
}

fn with(processes: &HashMap<u32, Process>, id: u32, action: impl FnOnce(&Process)) {
    if let Some(process) = processes.get(&id).filter(|process| process.is_running()) {
        action(process);
    }
}

/// The port and its name arrive a moment after the driver has probed.
fn open_port() -> File {
    loop {
        for entry in fs::read_dir("/sys/class/virtio-ports").into_iter().flatten().flatten() {
            let name = fs::read_to_string(entry.path().join("name")).unwrap_or_default();
            let device = Path::new("/dev").join(entry.file_name());
            if name.trim() == PORT_NAME
                && let Ok(port) = File::options().read(true).write(true).open(device)
            {
                return port;
            }
        }
        thread::sleep(RETRY);
    }
}
