//! The files that a script reads, of which its runner is told first.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use qemu_glue::guest::GuestOptions;

type Hook = fn(&Path) -> Result<(), String>;

thread_local! {
    /// Each run has a thread of its own.
    pub(crate) static ON_INPUT: Cell<Hook> = const { Cell::new(|_| Ok(())) };
}

pub(crate) fn announce(path: &Path) -> Result<(), String> {
    ON_INPUT.get()(path)
}

/// The files that a guest may boot from: its kernel and its loose modules.
pub fn guest_inputs(options: &GuestOptions) -> Vec<PathBuf> {
    let kernels = options.kernel.iter().flat_map(|kernel| {
        let built = ["arch/x86/boot/bzImage", "vmlinux", ".config"].map(|name| kernel.join(name));
        built.into_iter().chain([kernel.clone()])
    });
    let entries = options.modules.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let modules = entries.filter(|entry| entry.file_name().to_string_lossy().contains(".ko"));
    kernels.chain(modules.map(|entry| entry.path())).collect()
}
