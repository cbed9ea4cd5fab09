//! The User-Mode Linux kernel: small, with sanitizers, coverage of mlx4 and mlx5, and the fuzzer's agent.
//!
//! Every source tree is built in one working copy, so a second tree costs only its differences.

mod edits;
mod make;
mod mirror;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::store::{is_old, publish, remove_tree};
use super::{KitError, KitStore, Progress, Result, at, bootstrap, digest};

const PREFIX: &str = "uml-";
const SOURCE: &str = "uml-source";
const WORKING_COPY: &str = "uml-build";
const STAGING: &str = "uml-partial";
const IMAGE: &str = "linux";
const CONFIG: &str = ".config";

/// A built kernel. It is not removed while this value lives.
#[derive(Debug)]
pub struct UmlKernel {
    image: PathBuf,
    _in_use: File,
}

impl UmlKernel {
    /// The program to run. It has line numbers for `addr2line`.
    pub fn image(&self) -> PathBuf {
        self.image.clone()
    }

    /// The file of the options that it was built with.
    pub fn config(&self) -> PathBuf {
        self.image.with_file_name(CONFIG)
    }

    fn open(folder: &Path) -> Option<Self> {
        let image = folder.join(IMAGE);
        let in_use = File::open(folder).ok()?;
        in_use.lock_shared().ok()?;
        // This fails on another user's kernel, which is still good.
        let _ = in_use.set_modified(SystemTime::now());
        image.exists().then_some(Self { image, _in_use: in_use })
    }
}

impl KitStore {
    /// The kernel of a Linux source tree, or else of Debian's, built first if need be. The tree is
    /// only read.
    pub fn uml_kernel(&self, tree: Option<&Path>, progress: Progress) -> Result<UmlKernel> {
        let debians = self.folder().join(format!("{PREFIX}{}", edits::digest()));
        let cached = || tree.is_none().then(|| UmlKernel::open(&debians)).flatten();
        if let Some(kernel) = cached() {
            return Ok(kernel);
        }
        if let Some(tree) = tree {
            mirror::check_is_linux(tree)?;
        }
        make::check_tools()?;
        let _building = self.lock(progress)?;
        if let Some(kernel) = cached() {
            return Ok(kernel);
        }

        let source = tree.map_or_else(|| self.unpack_source(progress), |tree| Ok(tree.into()))?;
        let copy = self.folder().join(WORKING_COPY);
        progress(&format!("building User-Mode Linux from {}", source.display()));
        mirror::update(&source, &copy)?;
        make::kernel(&copy, &self.log())?;

        let built = copy.join(IMAGE);
        let folder = match tree {
            None => debians,
            Some(_) => {
                let image = fs::read(&built).map_err(at(&built))?;
                self.folder().join(format!("{PREFIX}{}", digest(&image)))
            }
        };
        if !folder.exists() {
            publish(&self.folder().join(STAGING), &folder, |staging| {
                [IMAGE, CONFIG].into_iter().try_for_each(|name| {
                    let kept = staging.join(name);
                    fs::copy(copy.join(name), &kept).map(drop).map_err(at(&kept))
                })
            })?;
        }
        let kernel = UmlKernel::open(&folder);
        self.remove_old_kernels();
        kernel.ok_or_else(|| at(&folder)(std::io::ErrorKind::NotFound.into()))
    }

    /// Debian's Linux source tree, fetched first if need be. It is not to be changed.
    pub fn linux_source(&self, progress: Progress) -> Result<PathBuf> {
        let _building = self.lock(progress)?;
        self.unpack_source(progress)
    }

    fn unpack_source(&self, progress: Progress) -> Result<PathBuf> {
        let source = self.folder().join(SOURCE);
        if !source.exists() {
            progress("fetching Debian's Linux source, once; its first build takes some minutes");
            let fetch = |staging: &Path| bootstrap::linux_source(staging, &self.log(), progress);
            publish(&self.folder().join(STAGING), &source, fetch)?;
        }
        Ok(source)
    }

    /// Whether a kernel has been built here, so that the next build is quick.
    pub fn has_uml_working_copy(&self) -> bool {
        self.folder().join(WORKING_COPY).exists()
    }

    fn uml_folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|folder| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            [SOURCE, WORKING_COPY, STAGING].contains(&&*name)
                || (name.starts_with(PREFIX) && folder.join(IMAGE).exists())
        })
    }

    /// Removes the kernels, with their source and working copy.
    pub(super) fn clean_uml(&self) -> Result<()> {
        self.uml_folders().try_for_each(|folder| remove_unused(&folder))
    }

    fn remove_old_kernels(&self) {
        for folder in self.uml_folders() {
            if ![SOURCE, WORKING_COPY].iter().any(|kept| folder.ends_with(kept))
                && is_old(&folder)
                && let Err(error) = remove_unused(&folder)
            {
                tracing::debug!("an old kernel stays: {error}");
            }
        }
    }
}

fn remove_unused(folder: &Path) -> Result<()> {
    let lock = File::open(folder).map_err(at(folder))?;
    lock.try_lock().map_err(|_| KitError::InUse(folder.to_owned()))?;
    remove_tree(folder)
}
