//! How guests are made.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use lab::Family;

/// How guests are made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuestOptions {
    /// A kernel image or a kernel's build folder, in place of the kit's kernel.
    pub kernel: Option<PathBuf>,
    /// The kernel's modules, or loose modules that replace some of them.
    pub modules: Option<PathBuf>,
    /// The families of the cards, whose drivers the kernel must have.
    pub families: BTreeSet<Family>,
    /// Whether any of their ports runs Ethernet.
    pub has_ethernet: bool,
    /// More for the kernel's command line.
    pub append: String,
    /// Memory, in MiB.
    pub memory_mib: u64,
    /// The number of CPUs.
    pub cpus: u32,
    /// A folder that appears at `/share`. A guest can make only ordinary files there.
    pub share: Option<PathBuf>,
    /// Whether guests can only read that folder.
    pub share_is_read_only: bool,
    /// A folder for the consoles, as `nodeN.log`.
    pub logs: Option<PathBuf>,
    /// Whether to give each guest a socket for gdb.
    pub gdb: bool,
    /// More for QEMU's command line.
    pub qemu_arguments: Vec<OsString>,
    /// How long a guest may take to boot and load its drivers.
    pub boot_timeout: Option<Duration>,
    /// Setting this, say from a signal handler, ends every wait with [`GuestError::Cancelled`](super::GuestError::Cancelled).
    pub cancel: Arc<AtomicBool>,
}

impl Default for GuestOptions {
    fn default() -> Self {
        Self {
            kernel: None,
            modules: None,
            families: [Family::default()].into(),
            has_ethernet: false,
            append: String::new(),
            memory_mib: 1024,
            cpus: 1,
            share: None,
            share_is_read_only: false,
            logs: None,
            gdb: false,
            qemu_arguments: Vec::new(),
            boot_timeout: Some(Duration::from_secs(180)),
            cancel: Arc::default(),
        }
    }
}
