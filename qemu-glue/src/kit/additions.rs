//! What only some users need of the kit's kernel: its symbols, and its headers with their compiler.
//!
//! Each is fetched on first use, for exactly that kernel, into a folder of its own beside the kits.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use ib_protocol::text::{printable, shell_quoted};

use super::archive::Question;
use super::store::{publish, remove_tree};
use super::{Kit, KitError, KitStore, Progress, Result, at};

const SYMBOLS: &str = "symbols";
const HEADERS: &str = "headers";
/// Tells our folders from the user's.
const MARK: &str = "kernel.txt";

/// Debian's package of a kit's newest kernel.
struct KernelPackage {
    /// As `uname -r` prints it.
    release: String,
    version: String,
}

impl KernelPackage {
    fn of(kit: &Path) -> Result<Self> {
        let (link, list) = (kit.join("vmlinuz"), kit.join("versions.txt"));
        let image = fs::read_link(&link).map_err(at(&link))?;
        let name = image.file_name().unwrap_or_default().to_string_lossy();
        let release = name.trim_start_matches("vmlinuz-").to_owned();
        let versions = fs::read_to_string(&list).map_err(at(&list))?;
        let found = versions.lines().filter_map(|line| line.split_once('\t')).find(|(name, _)| {
            name.trim_end_matches("-unsigned").strip_prefix("linux-image-") == Some(&release)
        });
        let unknown = || format!("no package linux-image-{release} brought the kit's kernel");
        let version = found.ok_or_else(|| KitError::Unsupported(unknown()))?.1.to_owned();
        Ok(Self { release, version })
    }

    /// Kits with the same kernel share their symbols. Headers lie among a kit's own programs.
    fn folder(&self, what: &str, kit: &Path) -> PathBuf {
        let Self { release, version } = self;
        let name =
            kit.file_name().filter(|_| what == HEADERS).map(|it| format!("_{}", it.display()));
        kit.with_file_name(format!("{what}-{release}_{version}{}", name.unwrap_or_default()))
    }
}

/// The files with which a debugger makes sense of the kit's kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Symbols {
    /// The kernel, with its debugging information.
    pub vmlinux: PathBuf,
    /// The same for its RDMA modules, somewhere below this folder.
    pub modules: PathBuf,
    /// Their source, if this folder exists.
    pub source: PathBuf,
}

impl Symbols {
    fn below(root: &Path, release: &str) -> Option<Self> {
        let debug = root.join("usr/lib/debug");
        let vmlinux = debug.join(format!("boot/vmlinux-{release}"));
        let (modules, source) = (debug.join("lib/modules").join(release), root.join("source"));
        vmlinux.exists().then_some(Self { vmlinux, modules, source })
    }
}

impl Kit {
    /// Its kernel's symbols, if they have been fetched, or came in one of the user's packages.
    pub fn symbols(&self) -> Option<Symbols> {
        let kernel = KernelPackage::of(&self.folder).ok()?;
        let roots = [self.tree(), kernel.folder(SYMBOLS, &self.folder).join("tree")];
        roots.iter().find_map(|root| Symbols::below(root, &kernel.release))
    }
}

/// The kit's programs, with its kernel's headers, the compiler that built it, and make.
#[derive(Debug)]
pub struct Headers {
    tree: PathBuf,
    release: String,
}

impl Headers {
    /// The kernel's build folder, as [`Self::command`] sees it.
    pub fn build_folder(&self) -> String {
        format!("/lib/modules/{}/build", self.release)
    }

    /// A command that runs the program given as its arguments in `folder`. It sees the user's
    /// files as they are, but the kit's `/usr` and `/etc`.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new("unshare");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command.args(["--mount", "sh", "-c", include_str!("enter-headers.sh"), "hcasim"]);
        // The host's would find programs and libraries that do not suit the kit's.
        command.env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin");
        command.env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD");
        if env::var_os("LANG").is_some() || env::var_os("LC_ALL").is_some() {
            command.env("LC_ALL", "C.UTF-8");
        }
        command.arg(&self.tree).arg(folder);
        command
    }
}

impl KitStore {
    /// The symbols of the kit's kernel, fetched first if need be.
    pub fn symbols(&self, kit: &Kit, progress: Progress) -> Result<Symbols> {
        if let Some(symbols) = kit.symbols() {
            return Ok(symbols);
        }
        let notice = "fetching the symbols of the kit's kernel, once; it is a download of 1 GB";
        let tree = self.fetch(kit, (SYMBOLS, notice), progress, |_, _| Ok(()))?;
        kit.symbols().ok_or_else(|| at(&tree)(io::ErrorKind::NotFound.into()))
    }

    /// What builds modules for the kit's kernel, fetched first if need be.
    pub fn headers(&self, kit: &Kit, progress: Progress) -> Result<Headers> {
        let notice = "fetching the headers of the kit's kernel and its compiler, once";
        let prepare = |tree: &Path, release: &str| share_programs(&kit.tree(), tree, release);
        let tree = self.fetch(kit, (HEADERS, notice), progress, prepare)?;
        Ok(Headers { tree, release: KernelPackage::of(&kit.folder)?.release })
    }

    /// Returns the addition's tree. What is fetched goes on top of what `prepare` puts there.
    fn fetch(
        &self,
        kit: &Kit,
        (what, notice): (&str, &str),
        progress: Progress,
        prepare: impl FnOnce(&Path, &str) -> io::Result<()>,
    ) -> Result<PathBuf> {
        let kernel = KernelPackage::of(&kit.folder)?;
        let folder = kernel.folder(what, &kit.folder);
        if folder.exists() {
            return Ok(folder.join("tree"));
        }
        let _building = self.lock(progress)?;
        if !folder.exists() {
            progress(notice);
            let KernelPackage { release, version } = kernel;
            publish(&self.staging(), &folder, |staging| {
                let tree = staging.join("tree");
                prepare(&tree, &release).map_err(at(&tree))?;
                let words = vec![what.to_owned(), release.clone(), version.clone()];
                let question = Question { words, installed: Some(&kit.tree()), packages: &[] };
                if let Some(refusal) = question.ask(staging, &self.log(), progress)? {
                    let cause = Vec::from_iter(refusal.text.lines().map(printable)).join("\n");
                    let kernel = format!("{release} (version {version})");
                    return Err(KitError::NotInArchive { what: what.to_owned(), kernel, cause });
                }
                fs::write(staging.join(MARK), format!("{release} {version}\n")).map_err(at(staging))
            })?;
        }
        Ok(folder.join("tree"))
    }

    /// Removes the additions that belong to none of `kits`.
    pub(super) fn remove_stray_additions(&self, kits: &[PathBuf]) -> Result<()> {
        let kernels = kits.iter().filter_map(|kit| Some((kit, KernelPackage::of(kit).ok()?)));
        let wanted = kernels.flat_map(|(kit, it)| [SYMBOLS, HEADERS].map(|w| it.folder(w, kit)));
        let wanted = Vec::from_iter(wanted);
        for entry in fs::read_dir(self.folder()).into_iter().flatten().flatten() {
            let (folder, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let is_addition = [SYMBOLS, HEADERS].iter().any(|what| name.starts_with(what));
            if is_addition && folder.join(MARK).exists() && !wanted.contains(&folder) {
                remove_tree(&self.staging())?;
                fs::rename(&folder, self.staging()).map_err(at(&folder))?;
                remove_tree(&self.staging())?;
            }
        }
        Ok(())
    }
}

/// Gives `tree` the kit's programs as hard links. Unpacking replaces such a file, and never writes to it.
fn share_programs(kit: &Path, tree: &Path, release: &str) -> io::Result<()> {
    for entry in ["usr", "etc"].iter().flat_map(|part| walkdir::WalkDir::new(kit.join(part))) {
        let entry = entry?;
        let copy = tree.join(entry.path().strip_prefix(kit).map_err(io::Error::other)?);
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(copy)?,
            false => fs::hard_link(entry.path(), copy)?,
        }
    }
    fs::create_dir(tree.join("mnt"))?;
    // No package's script runs, and gcc's would have made `cc`.
    let own = tree.join("usr/local/bin");
    fs::create_dir_all(&own)?;
    symlink("/usr/bin/gcc", own.join("cc"))?;
    // Makefiles find the kernel with `uname -r`.
    let release = shell_quoted(release);
    let uname =
        format!("#!/bin/sh\n[ \"$*\" = -r ] && exec echo {release}\nexec /bin/uname \"$@\"\n");
    io::Write::write_all(&mut fs::File::create_new(own.join("uname"))?, uname.as_bytes())?;
    fs::set_permissions(own.join("uname"), fs::Permissions::from_mode(0o755))
}
