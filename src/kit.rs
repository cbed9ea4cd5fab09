//! `hcasim kit`: the Debian tree that guests boot.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use qemu_glue::kit::{Headers, Kit, KitStore, Package, UmlKernel};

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
    /// Fetch the symbols of the kit's kernel, unless they are there already, and print vmlinux's path
    Symbols,
    /// Build the modules in a folder for the kit's kernel, with its headers and its compiler
    Make {
        /// The folder with their Kbuild file or Makefile
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// More for make, such as -j4 or clean
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
        arguments: Vec<OsString>,
    },
    /// Run a command in this folder with those headers and that compiler, as for ./configure
    Run {
        /// The program and its arguments
        #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Remove the kit with its kernels, symbols and headers, and forget added packages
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

/// Fetches the symbols of the kit's kernel if need be. A guest can be debugged without them.
pub fn fetch_symbols() -> anyhow::Result<()> {
    let (kit, progress) = (open()?, Progress::new());
    if let Err(error) = KitStore::locate()?.symbols(&kit, &mut |step| progress.log(step)) {
        progress.say(&format!("gdb will have no symbols, and --no-fetch saves the try: {error}"));
    }
    Ok(())
}

/// Runs a program in `folder` with the kit's headers and compiler, and ends with its status.
fn run_with_headers(
    folder: &Path,
    program: impl FnOnce(&Headers, &Path) -> Vec<OsString>,
) -> anyhow::Result<Status> {
    let folder = folder.canonicalize().with_context(|| folder.display().to_string())?;
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    ensure!(
        !["/usr", "/etc"].iter().any(|hidden| folder.starts_with(hidden)),
        "the kit's own /usr and /etc hide {}; copy it to another place",
        folder.display()
    );
    let (kit, progress) = (open()?, Progress::new());
    let headers = KitStore::locate()?.headers(&kit, &mut |step| progress.log(step))?;
    drop(progress);
    let error = headers.command(&folder).args(program(&headers, &folder)).exec();
    Err(error).context("cannot run unshare, from util-linux")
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
        KitCommand::Symbols => {
            let (kit, progress) = (open()?, Progress::new());
            let symbols = KitStore::locate()?.symbols(&kit, &mut |step| progress.log(step))?;
            drop(progress);
            println!("{}", symbols.vmlinux.display());
        }
        KitCommand::Make { folder, arguments } => {
            let has_rules = ["Kbuild", "Makefile"].iter().any(|name| folder.join(name).is_file());
            ensure!(has_rules, "{} has no Kbuild file and no Makefile", folder.display());
            let path = folder.canonicalize()?.display().to_string();
            ensure!(
                !path.contains(char::is_whitespace),
                "the kernel's Makefile takes no space in a module's path, as in {path}; \
                 copy it to another place"
            );
            return run_with_headers(&folder, |headers, folder| {
                let mut place = OsString::from("M=");
                place.push(folder);
                let make = ["make".into(), "-C".into(), headers.build_folder().into(), place];
                make.into_iter().chain(arguments).collect()
            });
        }
        KitCommand::Run { command } => return run_with_headers(Path::new("."), |_, _| command),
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
