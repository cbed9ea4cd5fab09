//! Guests that are User-Mode Linux: the kernel is a program, and its cards are on vhost-user.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::export::Export;
use super::{GuestError, GuestOptions, Result, at};
use crate::Confinement;
use crate::vhost::{PATIENCE_ARGUMENTS, device_argument};

/// The slots of its PCI bus.
const MAX_CARDS: usize = 8;

const KERNEL_ARGUMENTS: &[&str] = &[
    // The console is standard output, and the agent's port standard input.
    "con=null ssl=null ssl0=fd:1 ssl1=fd:0",
    // The first process gets this as a variable.
    "HCASIM_UML=1",
    "hostfs=/proc/self/cwd uml_dir=.",
    // The console comes up late, and a probe that hangs must not keep it from doing so.
    "driver_async_probe=mlx4_core,mlx5_core",
];

/// The kernel's command, which can reach only what is named here. It runs in `folder`, where links
/// stand in for every path of the user's: its arguments cannot hold a space, a comma or a colon.
pub(super) fn command<'a>(
    image: &Path,
    initramfs: &File,
    options: &GuestOptions,
    exports: impl Iterator<Item = &'a Export>,
    cards: &[PathBuf],
    folder: &Path,
) -> Result<Command> {
    if cards.len() > MAX_CARDS {
        let problem = format!("User-Mode Linux holds at most {MAX_CARDS} cards");
        return Err(GuestError::BadInput(problem));
    }
    let link = |target: io::Result<PathBuf>, name: &str| symlink(target?, folder.join(name));
    let mut confinement = Confinement::new(folder).map_err(at(folder))?;
    for Export { tag, folder, writable, .. } in exports {
        let target = if *writable { confinement.share(folder) } else { confinement.allow(folder) };
        link(target, tag).map_err(at(folder))?;
    }
    let mut devices = Vec::new();
    for (index, socket) in cards.iter().enumerate() {
        let name = format!("card{index}.sock");
        link(confinement.allow(socket), &name).map_err(at(socket))?;
        devices.push(device_argument(Path::new(&name)));
    }
    let initramfs = confinement.inherit(initramfs.as_fd());
    let mut kernel = confinement.command(image).map_err(at(image))?;
    kernel.arg(format!("mem={}M", options.memory_mib));
    kernel.args(KERNEL_ARGUMENTS.iter().flat_map(|words| words.split(' ')));
    kernel.args(PATIENCE_ARGUMENTS).args(devices).arg(format!("initrd={}", initramfs.display()));
    Ok(kernel)
}
