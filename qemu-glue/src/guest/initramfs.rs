//! Makes a guest's initramfs: busybox, the modules that mount the kit, the agent and its scripts.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::export::Export;
use super::kernel::Kernel;
use super::{Result, at};
use crate::kit::Kit;

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// Whatever is under `files/` is laid over the kit's tree.
const SCRIPTS: &[(&str, &str)] = &[
    ("init", include_str!("files/init")),
    ("files/usr/lib/hcasim/start", include_str!("files/start")),
    ("files/usr/lib/hcasim/load-drivers", include_str!("files/load-drivers")),
    ("files/usr/lib/hcasim/configure-device", include_str!("files/configure-device")),
    ("files/usr/lib/hcasim/wait-for-probes", include_str!("files/wait-for-probes")),
    ("files/usr/local/bin/wait-for-ports", include_str!("files/wait-for-ports")),
    ("files/usr/local/bin/serve-boot", include_str!("files/serve-boot")),
    ("files/usr/local/sbin/reboot", include_str!("files/reboot")),
    ("files/usr/local/sbin/poweroff", include_str!("files/reboot")),
];

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const FILE: u32 = 0o100_644;

/// A cpio archive in the "newc" format (Linux's `early-userspace/buffer-format.rst`).
#[derive(Clone, Default)]
pub(super) struct Initramfs {
    bytes: Vec<u8>,
    folders: BTreeSet<String>,
}

impl Initramfs {
    /// The part that every guest of a lab has.
    pub fn common(kit: &Kit, kernel: &Kernel, exports: &[Export]) -> Result<Self> {
        let mut archive = Self::default();
        for folder in ["dev", "proc", "kit", "layer", "root"] {
            archive.add_folder(folder);
        }
        let path = kit.tree().join("usr/bin/busybox");
        let busybox = std::fs::read(&path).map_err(at(&path))?;
        archive.add("bin/busybox", PROGRAM, &busybox);
        // A copy in memory starts quicker than the kit's, and a user's package cannot replace it.
        archive.add("files/usr/lib/hcasim/busybox", PROGRAM, &busybox);
        archive.add("files/usr/lib/hcasim/agent", PROGRAM, AGENT);
        for (path, text) in SCRIPTS {
            archive.add(path, PROGRAM, text.as_bytes());
        }
        for (order, module) in kernel.modules.early.iter().enumerate() {
            archive.add(&format!("modules/{order:02}.ko"), FILE, module);
        }
        for (name, content) in &kernel.modules.index {
            archive.add(&format!("files/usr/lib/modules/{}/{name}", kernel.release), FILE, content);
        }
        let mounts: String = exports.iter().map(Export::mount_line).collect();
        archive.add("files/etc/hcasim/mounts", FILE, mounts.as_bytes());
        Ok(archive)
    }

    /// The whole archive for guest `node` of `hosts`.
    pub fn for_node(&self, node: usize, hosts: usize) -> Vec<u8> {
        let mut names = String::from("127.0.0.1 localhost\n::1 localhost ip6-localhost\n");
        for n in 1..=hosts {
            let _ = writeln!(names, "10.11.0.{n} node{n}\nfd00:11::{n} node{n}-ip6");
        }
        let environment = format!("export HCASIM_NODE={node} HCASIM_HOSTS={hosts}\n");
        let mut archive = self.clone();
        archive.add("files/etc/hosts", FILE, names.as_bytes());
        archive.add("files/etc/hostname", FILE, format!("node{node}\n").as_bytes());
        archive.add("files/etc/resolv.conf", FILE, b"");
        archive.add("files/etc/hcasim/environment", FILE, environment.as_bytes());
        archive.entry("TRAILER!!!", 0, &[]);
        archive.bytes
    }

    fn add(&mut self, path: &str, mode: u32, content: &[u8]) {
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.add_folder(parent);
        }
        self.entry(path, mode, content);
    }

    fn add_folder(&mut self, path: &str) {
        if self.folders.insert(path.to_owned()) {
            self.add(path, FOLDER, &[]);
        }
    }

    fn entry(&mut self, path: &str, mode: u32, content: &[u8]) {
        let (size, name_size) = (content.len(), path.len() + 1);
        // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        let fields = [0, mode as usize, 0, 0, 1, 0, size, 0, 0, 0, 0, name_size, 0];
        let header: String = fields.iter().map(|field| format!("{field:08x}")).collect();
        for part in [format!("070701{header}{path}\0").as_bytes(), content] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
