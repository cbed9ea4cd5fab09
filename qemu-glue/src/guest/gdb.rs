//! The script that gives gdb the symbols of a guest's modules.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::export::Export;
use super::kernel::Kernel;
use super::{Guest, Result, at};

const NAME: &str = "modules.py";

/// Writes it into a guest's `folder`. Modules are looked for wherever the guest can get them from.
pub(super) fn write_script(folder: &Path, kernel: &Kernel, exports: &[Export]) -> Result<()> {
    // JSON's lists of text are also Python's.
    let list = |paths: Vec<&PathBuf>| Value::from_iter(paths.iter().map(|it| it.to_string_lossy()));
    let fetched = kernel.fetched.iter();
    let modules = exports.iter().map(|it| &it.folder).chain(fetched.clone().map(|it| &it.modules));
    let source = fetched.map(|it| &it.source).filter(|source| source.exists());
    let (modules, source) = (list(modules.collect()), list(source.collect()));
    let script = format!("{}\n\nfollow({modules}, {source})\n", include_str!("files/modules.py"));
    std::fs::write(folder.join(NAME), script).map_err(at(folder))
}

impl Guest {
    /// A script for gdb's `-x`, if this is Linux under QEMU with a socket for gdb. It loads the
    /// symbols of each module that the guest loads.
    pub fn gdb_script(&self) -> Option<PathBuf> {
        Some(self.folder.path().join(NAME)).filter(|script| script.exists())
    }
}
