//! The guest kit: a Debian tree with a kernel, the RDMA tools and QEMU, built on first use.
//!
//! The tree holds nothing of hcasim's own. Guests get their init scripts in an initramfs that is
//! made for each boot, so only a change to the recipe costs a rebuild.

mod additions;
mod archive;
mod bootstrap;
mod packages;
mod qemu;
mod recipe;
mod store;
mod uml;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use additions::{Headers, Symbols};
pub use packages::Package;
use sha2::{Digest, Sha256};
pub use store::KitStore;
pub use uml::UmlKernel;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Why there is no kit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KitError {
    /// This machine or user cannot build a kit; the text says what to do.
    #[error("{0}")]
    Unsupported(String),
    /// A package is neither in Debian's archive nor a `.deb` file, or cannot be installed.
    #[error("{0}")]
    BadPackage(String),
    /// mmdebstrap or the kernel's build failed.
    #[error("the guest kit could not be built. The end of {}:\n{tail}", log.display())]
    Build {
        /// The whole log.
        log: PathBuf,
        /// Its last lines.
        tail: String,
    },
    /// The symbols or headers of the kit's kernel cannot be had.
    #[error(
        "Debian's archive has no {what} for the kit's kernel, {kernel}:\n{cause}\n\
         Debian drops a kernel once it has a newer one. After `hcasim kit clean`, the next kit has \
         today's; add your packages again then. To keep this kernel, set HCASIM_MIRROR to a \
         snapshot of the archive. For a kernel of your own, add its packages of {what} to the kit"
    )]
    NotInArchive {
        /// `symbols` or `headers`.
        what: String,
        /// Its release and version.
        kernel: String,
        /// What apt said.
        cause: String,
    },
    /// A kit cannot be removed while a program uses it.
    #[error("{} is in use by another hcasim; stop that first", .0.display())]
    InUse(PathBuf),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

type Result<T, E = KitError> = std::result::Result<T, E>;

/// Is told each step of a build, in words for the user.
type Progress<'a> = &'a mut dyn FnMut(&str);

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> KitError {
    move |cause| KitError::File { path: path.to_owned(), cause }
}

/// A finished kit. It cannot be removed while this value lives.
#[derive(Debug)]
pub struct Kit {
    folder: PathBuf,
    system_qemu: Option<PathBuf>,
    _in_use: File,
}

impl Kit {
    /// The kit's folder, which holds `tree/` and `versions.txt`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The root of the Debian tree.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    /// The image of the tree's newest kernel.
    pub fn kernel(&self) -> PathBuf {
        let link = self.folder.join("vmlinuz");
        link.canonicalize().unwrap_or(link)
    }

    /// A command that runs one of the tree's programs on the host, under this `name`.
    ///
    /// It goes through the tree's own loader and libraries, so it needs neither root nor a chroot.
    pub(crate) fn program_named(&self, path_in_tree: &str, name: &str) -> Command {
        let libraries = self.tree().join(LIBRARIES);
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries).args(["--argv0", name]);
        command.arg(self.tree().join(path_in_tree));
        command
    }
}

/// Twelve hexadecimal digits.
fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
