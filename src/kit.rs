//! `hcasim kit`: the Debian tree that guests boot.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use qemu_glue::kit::{Kit, KitStore, Package, UmlKernel};

use crate::progress::Progress;
use crate::status::Status;

#[derive(Subcommand)]
pub enum KitCommand {
    /// Build the kit now, unless it is there already
    Build {
        /// Add a Debian package or a .deb file; it is remembered for later builds
        #[arg(long, value_name = "NAME|FILE.deb")]
        package: Vec<String>,
        /// Leave out the packages that earlier builds added
        #[arg(long)]
        forget: bool,
    },
    /// Print the kit's folder, which holds tree/ and versions.txt
    Path,
    /// Build the User-Mode Linux kernel for fuzzing, unless it is there already, and print its path
    Uml {
        /// A Linux source tree, which is left unchanged [default: Debian's linux-source]
        #[arg(long, value_name = "DIR")]
        kernel: Option<PathBuf>,
    },
    /// Remove the kit and its kernels, and forget added packages
    Clean,
    /// Run a QEMU that has the vfio-user-pci device
    Qemu {
        /// QEMU's arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
        arguments: Vec<OsString>,
    },
}

/// The kit, built first if need be.
pub fn open() -> anyhow::Result<Kit> {
    let progress = Progress::new();
    Ok(KitStore::locate()?.kit(&mut |step| progress.log(step))?)
}

/// The User-Mode Linux kernel of a source tree or of Debian's, built first if need be.
pub fn uml_kernel(tree: Option<&Path>) -> anyhow::Result<UmlKernel> {
    let progress = Progress::new();
    Ok(KitStore::locate()?.uml_kernel(tree, &mut |step| progress.log(step))?)
}

pub fn run(command: KitCommand) -> anyhow::Result<Status> {
    match command {
        KitCommand::Build { package, forget } => {
            let packages: Result<Vec<_>, _> = package.iter().map(|p| Package::parse(p)).collect();
            let progress = Progress::new();
            let kit = KitStore::locate()?.build(&packages?, forget, &mut |s| progress.log(s))?;
            drop(progress);
            eprintln!("hcasim: the guest kit is ready in {}", kit.folder().display());
        }
        KitCommand::Path => println!("{}", open()?.folder().display()),
        KitCommand::Uml { kernel } => {
            println!("{}", uml_kernel(kernel.as_deref())?.image().display())
        }
        KitCommand::Clean => {
            let progress = Progress::new();
            KitStore::locate()?.clean(&mut |step| progress.log(step))?;
        }
        KitCommand::Qemu { arguments } => {
            return Err(open()?.qemu().args(arguments).exec()).context("cannot run QEMU");
        }
    }
    Ok(Status::Success)
}
