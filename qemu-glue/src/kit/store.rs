//! The cache folder that holds kits. A kit appears there whole or not at all.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::packages::PackageList;
use super::recipe::Recipe;
use super::{Kit, KitError, Package, Progress, Result, archive, at, bootstrap, qemu};

/// Held, shared, by whoever uses the kit; its time stamp is that of the last use.
const USE_LOCK: &str = "use.lock";
/// Kits of other recipes stay this long, for other versions of hcasim on the same machine.
const KEEP_UNUSED: Duration = Duration::from_secs(24 * 60 * 60);

/// Where kits are kept.
#[derive(Debug)]
pub struct KitStore {
    folder: PathBuf,
}

impl KitStore {
    /// `$HCASIM_KIT`, or else `hcasim` in the user's cache folder.
    pub fn locate() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME")
            .filter(|path| path.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = variable("HCASIM_KIT").or_else(|| Some(cache?.join("hcasim")));
        let folder = folder.ok_or_else(|| {
            KitError::Unsupported("set HOME or HCASIM_KIT, to say where the guest kit goes".into())
        })?;
        Ok(Self { folder: std::path::absolute(&folder).map_err(at(&folder))? })
    }

    /// The cache folder, which may not exist yet.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Fails, saying what to do, unless this user can build a kit on this machine.
    pub fn check_builder() -> Result<()> {
        bootstrap::choose_mode().map(drop)
    }

    /// The kit with the remembered packages, if it has been built.
    pub fn built(&self) -> Result<Option<Kit>> {
        let system_qemu = qemu::of_system()?;
        let recipe = Recipe { with_qemu: system_qemu.is_none(), extra: self.packages().read()? };
        self.open(&recipe, system_qemu)
    }

    /// The kit with the remembered packages, built first if need be.
    pub fn kit(&self, progress: Progress) -> Result<Kit> {
        self.built()?.map_or_else(|| self.build(&[], false, progress), Ok)
    }

    /// The kit with `additions`, which are remembered once they have installed. With `forget`, the
    /// packages of earlier builds are left out.
    pub fn build(&self, additions: &[Package], forget: bool, progress: Progress) -> Result<Kit> {
        let _building = self.lock(progress)?;
        let list = self.packages();
        let remembered = if forget { Vec::new() } else { list.read()? };
        let mut extra = remembered.clone();
        for package in additions {
            list.add(&mut extra, package)?;
        }
        let system_qemu = qemu::of_system()?;
        let recipe = |extra| Recipe { with_qemu: system_qemu.is_none(), extra };
        let (base, last, wanted) = (recipe(Vec::new()), recipe(remembered), recipe(extra));
        // The kit with no packages stays, as the next one may start from it.
        let _base = self.open(&base, None)?;
        if !self.has(&wanted) {
            let only_grows = last.extra.iter().all(|package| wanted.extra.contains(package));
            let parent = if only_grows && self.has(&last) { &last } else { &base };
            self.make(&wanted, parent, progress)?;
        }
        list.write(&wanted.extra)?;
        let kit = self.open(&wanted, system_qemu)?;
        self.remove_old_kits();
        kit.ok_or_else(|| at(&self.folder_of(&wanted))(ErrorKind::NotFound.into()))
    }

    /// Makes the kit `wanted` from `parent`, which either exists or has none of the user's packages.
    fn make(&self, wanted: &Recipe, parent: &Recipe, progress: Progress) -> Result<()> {
        let mut new = wanted.extra.clone();
        new.retain(|package| !parent.extra.contains(package));
        let (tree, log) = (self.folder_of(parent).join("tree"), self.log());
        if !new.is_empty() {
            progress("looking your packages up in Debian's archive");
            archive::check(&new, self.has(parent).then_some(&*tree), &self.staging(), &log)?;
        }
        if !self.has(parent) {
            progress(
                "building the guest kit from Debian 13 packages, once; it takes a few minutes",
            );
            self.publish_kit(parent, |to| bootstrap::build(parent.with_qemu, to, &log, progress))?;
        }
        if !new.is_empty() {
            progress("adding your packages to a copy of the guest kit");
            self.publish_kit(wanted, |to| bootstrap::extend((&tree, &new), to, &log, progress))?;
        }
        Ok(())
    }

    fn publish_kit(&self, recipe: &Recipe, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let folder = self.folder_of(recipe);
        remove_tree(&folder)?;
        publish(&self.staging(), &folder, |staging| {
            fill(staging)?;
            File::create(staging.join(USE_LOCK)).map(drop).map_err(at(staging))
        })
    }

    fn has(&self, recipe: &Recipe) -> bool {
        self.folder_of(recipe).join(USE_LOCK).exists()
    }

    /// Removes every kit, kernel and addition, and forgets the user's packages. Other files stay.
    pub fn clean(&self, progress: Progress) -> Result<()> {
        let _building = self.lock(progress)?;
        for kit in self.kits() {
            self.remove(&kit)?;
        }
        self.remove_stray_additions(&[])?;
        remove_tree(&self.staging())?;
        self.clean_uml()?;
        self.packages().write(&[])
    }

    pub(super) fn log(&self) -> PathBuf {
        self.folder.join("build.log")
    }

    fn packages(&self) -> PackageList {
        PackageList::in_folder(&self.folder)
    }

    fn folder_of(&self, recipe: &Recipe) -> PathBuf {
        self.folder.join(format!("kit-{}", recipe.digest()))
    }

    /// Holds a kit on its way in or out. Whatever an interrupted run left there is rubbish.
    pub(super) fn staging(&self) -> PathBuf {
        self.folder.join("kit.partial")
    }

    fn kits(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("kit-"));
        named.map(|entry| entry.path()).filter(|kit| kit.join(USE_LOCK).exists()).collect()
    }

    pub(super) fn lock(&self, progress: Progress) -> Result<File> {
        fs::create_dir_all(&self.folder).map_err(at(&self.folder))?;
        let path = self.folder.join("build.lock");
        let lock = File::create(&path).map_err(at(&path))?;
        if lock.try_lock().is_err() {
            progress("waiting for another hcasim that is building the guest kit");
            lock.lock().map_err(at(&path))?;
        }
        Ok(lock)
    }

    fn open(&self, recipe: &Recipe, system_qemu: Option<PathBuf>) -> Result<Option<Kit>> {
        let folder = self.folder_of(recipe);
        let path = folder.join(USE_LOCK);
        let in_use = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(at(&path))?,
        };
        in_use.lock_shared().map_err(at(&path))?;
        // This fails on a kit that is another user's, or read-only, and such a kit is still good.
        let _ = in_use.set_modified(SystemTime::now());
        // It may have been removed while we waited for the lock.
        Ok(path.exists().then_some(Kit { folder, system_qemu, _in_use: in_use }))
    }

    fn remove(&self, kit: &Path) -> Result<()> {
        // NFS gives an exclusive lock only to a writer.
        let lock = File::options().write(true).open(kit.join(USE_LOCK)).map_err(at(kit))?;
        lock.try_lock().map_err(|_| KitError::InUse(kit.to_owned()))?;
        remove_tree(&self.staging())?;
        fs::rename(kit, self.staging()).map_err(at(kit))?;
        remove_tree(&self.staging())
    }

    fn remove_old_kits(&self) {
        for kit in self.kits() {
            if is_old(&kit.join(USE_LOCK))
                && let Err(error) = self.remove(&kit)
            {
                tracing::debug!("an old kit stays: {error}");
            }
        }
        if let Err(error) = self.remove_stray_additions(&self.kits()) {
            tracing::debug!("old symbols or headers stay: {error}");
        }
    }
}

pub(super) fn is_old(path: &Path) -> bool {
    let used = fs::metadata(path).and_then(|found| found.modified());
    used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP_UNUSED))
}

/// Has `fill` make `folder` at `staging`, so that it appears whole or not at all.
pub(super) fn publish(
    staging: &Path,
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    remove_tree(staging)?;
    fs::create_dir(staging).map_err(at(staging))?;
    let published = fill(staging).and_then(|()| {
        // Else a power cut could leave the folder with its name but without its content.
        let written = File::open(staging).and_then(|it| Ok(rustix::fs::syncfs(it)?));
        written.and_then(|()| fs::rename(staging, folder)).map_err(at(folder))
    });
    published.and(remove_tree(staging))
}

pub(super) fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.map_err(at(path)),
    }
}
