//! The host's folders that a guest mounts, and how QEMU is told of a path.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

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

    /// QEMU's `mapped` models would leave the user files that only a guest can make sense of.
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
