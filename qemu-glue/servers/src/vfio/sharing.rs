//! Finding out early that a guest's RAM is out of the card's reach.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::process::Pid;

use crate::memory::{FileId, GuestMemory};

/// What to tell the user, if the RAM of the virtual machine `client` is not shared.
pub fn complaint(memory: &GuestMemory, client: Option<Pid>) -> Option<&'static str> {
    if memory.has_only_private_ram() {
        Some(
            "the card cannot reach the guest's RAM; give QEMU `-object \
             memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`",
        )
    } else if client.is_some_and(|client| maps_privately(client, memory)) {
        Some("the card cannot see what the guest writes; set `share=on` on QEMU's memory backend")
    } else {
        None
    }
}

/// With `share=off` QEMU still sends a backend's descriptor, though it writes to a private copy.
/// Only its own memory map tells.
fn maps_privately(client: Pid, memory: &GuestMemory) -> bool {
    let Ok(maps) = File::open(format!("/proc/{}/maps", client.as_raw_nonzero())) else {
        return false;
    };
    BufReader::new(maps)
        .split(b'\n')
        .map_while(Result::ok)
        .filter_map(|line| privately_written_file(&String::from_utf8_lossy(&line)))
        .any(|private| memory.files().any(|file| file == private))
}

fn privately_written_file(line: &str) -> Option<FileId> {
    let mut columns = line.split_ascii_whitespace();
    let [_range, permissions, _offset, device, inode] = std::array::from_fn(|_| columns.next());
    let (major, minor) = device.filter(|_| permissions == Some("rw-p"))?.split_once(':')?;
    let (major, minor) = (u32::from_str_radix(major, 16), u32::from_str_radix(minor, 16));
    Some((rustix::fs::makedev(major.ok()?, minor.ok()?), inode?.parse().ok()?))
}
