//! Boots Linux guests from the kit under QEMU or as User-Mode Linux, and runs commands in them.
//! Boots iPXE too.
//!
//! ```no_run
//! use qemu_glue::guest::{Command, GuestOptions, Launcher};
//! use qemu_glue::kit::KitStore;
//!
//! let kit = KitStore::locate()?.kit(&mut |step| eprintln!("{step}"))?;
//! // One guest, with no card.
//! let guests = Launcher::new(kit, GuestOptions::default())?.boot(&[&[]])?;
//! let output = guests[0].run(Command::new(["uname", "-r"]))?;
//! print!("{}", output.stdout_text());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accelerator;
mod chassis;
mod command;
mod console;
mod error;
mod export;
mod gdb;
mod handle;
mod initramfs;
mod ipxe;
mod kernel;
mod launcher;
mod link;
mod machine;
mod options;
mod owners;
mod power;
mod probes;
mod process;
mod protocol;
mod qmp;
mod running;
mod tsc;
mod user_mode;
mod virtio;
mod window;

use std::io;
use std::path::{Path, PathBuf};

pub use accelerator::why_emulated;
pub use command::{Command, Output};
pub use console::{ConsoleLine, KernelReport};
pub use error::GuestError;
pub use handle::{Guest, GuestState};
pub use ipxe::{Ipxe, IpxeEnding, IpxeGuest, IpxeImage, IpxeScript};
pub use launcher::{Launcher, MAX_GUESTS};
pub use options::GuestOptions;
pub(crate) use owners::OwnerRelay;
pub use power::PowerSupply;
pub(crate) use probes::link_gate;
pub use process::Process;
pub(crate) use process::Signaller;
pub use protocol::TerminalSize;
pub use running::with_guests_stopped;

type Result<T, E = GuestError> = std::result::Result<T, E>;

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> GuestError {
    move |cause| GuestError::File { path: path.to_owned(), cause }
}

/// The absolute path of a folder that the user named.
fn existing_folder(path: &Path) -> Result<PathBuf> {
    let absolute = path.canonicalize().map_err(at(path))?;
    if absolute.is_dir() {
        Ok(absolute)
    } else {
        Err(at(path)(io::ErrorKind::NotADirectory.into()))
    }
}
