//! The files that a script reads, of which its runner is told first.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use qemu_glue::guest::GuestOptions;

pub(crate) type Hook = fn(&Path) -> Result<(), String>;

thread_local! {
    /// Each run has a thread of its own.
    static HOOK: Cell<Hook> = const { Cell::new(|_| Ok(())) };
}

pub(crate) fn tell(hook: Hook) {
    HOOK.set(hook);
}

pub(crate) fn announce(path: &Path) -> Result<(), String> {
    HOOK.get()(path)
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
