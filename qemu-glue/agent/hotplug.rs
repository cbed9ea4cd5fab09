//! Hands new devices to the `configure-device` script, as udev would.

use std::io::{self, Read};
use std::process::Command;
use std::thread;

use crate::{Host, owners, system};

pub fn watch(host: Host) -> io::Result<()> {
    let mut events = system::kernel_events()?;
    // Drivers that are built in made their devices before anybody listened.
    for subsystem in ["infiniband", "net"] {
        for entry in std::fs::read_dir(format!("/sys/class/{subsystem}")).into_iter().flatten() {
            configure(subsystem, &entry?.file_name().to_string_lossy());
        }
    }
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        loop {
            // An error says only that events were dropped.
            let length = events.read(&mut buffer).unwrap_or(0);
            let event = String::from_utf8_lossy(&buffer[..length]);
            let field = |key| event.split('\0').find_map(|pair| pair.strip_prefix(key));
            if let (Some("add"), Some(subsystem), Some(path)) =
                (field("ACTION="), field("SUBSYSTEM="), field("DEVPATH="))
            {
                if subsystem == "infiniband" {
                    owners::watch(&host);
                }
                configure(subsystem, path.rsplit('/').next().unwrap_or_default());
            }
        }
    });
    Ok(())
}

fn configure(subsystem: &str, name: &str) {
    if (subsystem == "infiniband"
        || (subsystem == "net" && (name.starts_with("ib") || name.starts_with("eth"))))
        && let Err(error) =
            Command::new("/usr/lib/hcasim/configure-device").args([subsystem, name]).status()
    {
        eprintln!("hcasim: cannot configure {name}: {error}");
    }
}
