//! Gives a guest its `/lib/modules/RELEASE` from wherever the modules lie, with no install step.
//!
//! The folders are exported to the guest as they are. Where they have no index, depmod makes one
//! from a tree of links that has the layout that the guest will see.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::unpack::unpack;
use crate::guest::{GuestError, Result, at};
use crate::kit::Kit;

/// These mount the kit and reach the host, so they go into the initramfs.
const EARLY: [&str; 5] = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"];
const MAX_DEPTH: usize = 12;

type Index = Vec<(String, Vec<u8>)>;

/// A folder of modules.
#[derive(Clone, Debug)]
pub(super) enum Source {
    /// As `make modules_install` leaves them, with `modules.dep`.
    Installed(PathBuf),
    /// A kernel's build folder.
    Built(PathBuf),
}

#[derive(Default)]
pub(in crate::guest) struct Modules {
    /// Folders of the host's, and where each goes under the guest's `/lib/modules/RELEASE`.
    pub folders: Vec<(PathBuf, String)>,
    /// `modules.dep` and the like, by name, when no folder brings them.
    pub index: Index,
    /// The unpacked modules for the initramfs, in loading order.
    pub early: Vec<Vec<u8>>,
    /// By module: its file and then those that it needs, as `modules.dep` lists them.
    files: HashMap<String, Vec<PathBuf>>,
}

impl Modules {
    /// `updates` is a folder of loose modules, which win over the kernel's own.
    pub(super) fn gather(
        kit: &Kit,
        release: &str,
        source: Option<&Source>,
        updates: Option<&Path>,
    ) -> Result<Self> {
        let mut modules = Self::default();
        match (source, updates) {
            (None, None) => {}
            (Some(Source::Installed(folder)), None) => {
                if !folder.starts_with(kit.tree()) {
                    modules.folders.push((folder.clone(), String::new()));
                }
                modules.load_early(kit, folder)?;
            }
            _ => {
                let stage = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
                let folder = stage.path().join("lib/modules").join(release);
                modules.link(&folder, source, updates)?;
                let failed =
                    |error| GuestError::BadInput(format!("cannot index the modules: {error}"));
                modules.index = make_index(kit, stage.path(), &folder, release).map_err(failed)?;
                modules.load_early(kit, &folder)?;
            }
        }
        Ok(modules)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    fn link(
        &mut self,
        stage: &Path,
        source: Option<&Source>,
        updates: Option<&Path>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        match source {
            Some(Source::Built(folder)) => parts.push((folder.as_path(), "kernel", built(folder))),
            Some(Source::Installed(folder)) => parts.push((folder, "installed", find(folder))),
            None => {}
        }
        if let Some(folder) = updates {
            let files = find(folder);
            if files.is_empty() {
                let problem = format!("{} holds no modules for this kernel", folder.display());
                return Err(GuestError::BadInput(problem));
            }
            parts.push((folder, "updates", files));
        }
        let link = |original: PathBuf, name: PathBuf| {
            fs::create_dir_all(name.parent().unwrap_or(stage))?;
            std::os::unix::fs::symlink(original, name)
        };
        for (folder, place, files) in parts {
            self.folders.push((folder.to_owned(), place.to_owned()));
            for file in files {
                link(folder.join(&file), stage.join(place).join(&file)).map_err(at(stage))?;
            }
        }
        fs::create_dir_all(stage).map_err(at(stage))?;
        if let Some(Source::Built(folder) | Source::Installed(folder)) = source {
            // With these, modprobe knows that a built-in driver needs no loading.
            for name in ["modules.builtin", "modules.builtin.modinfo"] {
                let content = fs::read(folder.join(name)).unwrap_or_default();
                fs::write(stage.join(name), content).map_err(at(stage))?;
            }
        }
        Ok(())
    }

    fn load_early(&mut self, kit: &Kit, folder: &Path) -> Result<()> {
        let index = folder.join("modules.dep");
        for line in fs::read_to_string(&index).map_err(at(&index))?.lines() {
            let words = line.split([':', ' ']).filter(|word| !word.is_empty());
            let files: Vec<PathBuf> = words.map(|word| folder.join(word)).collect();
            if let Some(name) = files.first().and_then(|file| module_name(file)) {
                self.files.insert(name, files);
            }
        }
        let mut loaded = Vec::new();
        let wanted = EARLY.iter().filter_map(|name| self.files.get(*name));
        for file in wanted.flat_map(|files| files.iter().rev()) {
            if !loaded.contains(&file) {
                loaded.push(file);
                let content = fs::read(file).and_then(|packed| unpack(kit, &packed));
                self.early.push(content.map_err(at(file))?);
            }
        }
        Ok(())
    }
}

/// `mlx4_ib` for `a/mlx4-ib.ko.xz`; `None` for a file that is not a module.
fn module_name(file: &Path) -> Option<String> {
    let (name, ending) = file.file_name()?.to_str()?.rsplit_once(".ko")?;
    ["", ".xz", ".zst", ".gz"].contains(&ending).then(|| name.replace('-', "_"))
}

/// The modules of the last build. Older ones, as after a step of `git bisect`, may still lie there.
fn built(folder: &Path) -> Vec<PathBuf> {
    let order = fs::read_to_string(folder.join("modules.order")).unwrap_or_default();
    // Kernels have listed these with and without "kernel/", and as .ko and as .o.
    let places = |line: &str| {
        let spellings = [line, line.strip_prefix("kernel/").unwrap_or(line)];
        let mut files = spellings.into_iter().map(|name| Path::new(name).with_extension("ko"));
        files.find(|file| file.is_relative() && folder.join(file).is_file())
    };
    let mut files: Vec<_> = order.lines().filter_map(places).collect();
    files.sort();
    files.dedup();
    files
}

/// Every module under `folder`, relative to it.
fn find(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).max_depth(MAX_DEPTH).into_iter().flatten();
    let modules = entries.filter(|it| it.file_type().is_file() && module_name(it.path()).is_some());
    modules.filter_map(|it| Some(it.path().strip_prefix(folder).ok()?.to_owned())).collect()
}

fn make_index(kit: &Kit, stage: &Path, folder: &Path, release: &str) -> io::Result<Index> {
    // depmod looks in /lib or in /usr/lib, as it was built.
    std::os::unix::fs::symlink(".", stage.join("usr"))?;
    let mut depmod = kit.program_named("usr/bin/kmod", "depmod");
    let output =
        depmod.args(["--config=/dev/null", "--basedir"]).arg(stage).arg(release).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    let mut index = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            let name = entry.file_name().to_string_lossy().into_owned();
            index.push((name, fs::read(entry.path())?));
        }
    }
    Ok(index)
}
