//! The files that a script reads, of which its runner is told first.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use qemu_glue::guest::GuestOptions;
use regex_lite::Regex;

use crate::Script;
use crate::stop::{Result, Stop};
use crate::world::hosts::{Host, Image, Software};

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

/// Announces what the hosts will boot.
pub(crate) fn announce_images(hosts: &[Host]) -> Result<()> {
    let files = hosts.iter().flat_map(|host| match &host.software {
        Software::Linux(options) | Software::UserMode(options) => guest_inputs(options),
        Software::Ipxe { image: Image::File(path), .. } => vec![path.clone()],
        _ => Vec::new(),
    });
    files.into_iter().try_for_each(|path| announce(&path)).map_err(Stop::invalid)
}

/// The files that a guest may boot from: its kernel and its loose modules.
#[doc(hidden)]
pub fn guest_inputs(options: &GuestOptions) -> Vec<PathBuf> {
    let kernels = options.kernel.iter().flat_map(|kernel| {
        let built = ["arch/x86/boot/bzImage", "vmlinux", ".config"].map(|name| kernel.join(name));
        built.into_iter().chain([kernel.clone()])
    });
    let entries = options.modules.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let modules = entries.filter(|entry| entry.file_name().to_string_lossy().contains(".ko"));
    kernels.chain(modules.map(|entry| entry.path())).collect()
}

impl Script {
    /// The files that its text names for loading, whether or not a run gets that far.
    pub fn named_files(&self) -> impl Iterator<Item = PathBuf> {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            let field = r#"\b(?:topology|partitions|profile|kernel|image)"?\s*:\s*["`]([^"`\n]+)"#;
            Regex::new(field).expect("the expression is valid")
        });
        FIELD.captures_iter(self.text()).map(|found| self.folder().join(&found[1]))
    }
}
