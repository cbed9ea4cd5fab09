//! The kernel that guests boot: the kit's, or the user's image or build folder.

mod config;
mod image;
mod modules;
mod unpack;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use self::config::Config;
use self::image::Image;
use self::modules::{Modules, Source};
use super::{GuestError, GuestOptions, Result, at};
use crate::kit::{Kit, Symbols};

const IMAGE_IN_BUILD: &str = "arch/x86/boot/bzImage";
/// Above a vmlinux with debugging information and every sanitizer.
const IMAGE_LIMIT: u64 = 4 << 30;

pub(super) struct Kernel {
    /// What QEMU loads, which may be an unpacked copy of `original`.
    pub image: PathBuf,
    pub original: PathBuf,
    pub release: String,
    pub modules: Modules,
    /// The file for a debugger, if there is one.
    pub symbols: Option<PathBuf>,
    /// What has been fetched for the kit's kernel, if this is that one.
    pub fetched: Option<Symbols>,
    pub warnings: Vec<String>,
}

impl Kernel {
    /// One that the kit has built, with every driver built in.
    pub fn user_mode(image: PathBuf) -> Self {
        let (original, symbols) = (image.clone(), Some(image.clone()));
        let (release, modules, fetched, warnings) = Default::default();
        Self { image, original, release, modules, symbols, fetched, warnings }
    }

    pub fn prepare(kit: &Kit, options: &GuestOptions) -> Result<Self> {
        let given = options.kernel.clone().unwrap_or_else(|| kit.kernel());
        let (path, build) = locate(&given)?;
        let not_a_kernel = || {
            GuestError::BadInput(format!("{} is not an x86 bzImage or vmlinux", given.display()))
        };
        let file = fs::metadata(&path).map_err(at(&path))?;
        if !file.is_file() || file.len() > IMAGE_LIMIT {
            return Err(not_a_kernel());
        }
        let image = Image(fs::read(&path).map_err(at(&path))?);
        let release = image.release().ok_or_else(not_a_kernel)?;

        let chosen = options.modules.as_deref().map(super::existing_folder).transpose()?;
        let (source, updates) = match chosen.as_deref().and_then(|f| whole_set(f, &release)) {
            Some(source) => (Some(source), None),
            None => (usual_modules(kit, &path, build.as_deref(), &release), chosen),
        };
        let modules = Modules::gather(kit, &release, source.as_ref(), updates.as_deref())?;

        let config = config_file(&path, build.as_deref(), source.as_ref(), &release)
            .or_else(|| image.embedded_config(kit));
        let warnings = match config.as_deref().map(Config::parse) {
            Some(config) => {
                let mut missing =
                    config.missing(image.is_elf(), &options.families, &|name| modules.has(name));
                if options.has_ethernet {
                    missing.extend(
                        config.missing_for_ethernet(&options.families, &|name| modules.has(name)),
                    );
                }
                if !missing.is_empty() {
                    return Err(GuestError::KernelOptions { kernel: given, missing });
                }
                config.warnings(&|name| modules.has(name))
            }
            None => vec![format!(
                "cannot check the kernel's options: it has no config-{release} beside it, \
                 and no CONFIG_IKCONFIG=y"
            )],
        };
        let in_build = build.map(|build| build.join("vmlinux")).filter(|file| file.exists());
        let symbols = if image.is_elf() { Some(path.clone()) } else { in_build };
        let fetched = options.kernel.is_none().then(|| kit.symbols()).flatten();
        let symbols = fetched.as_ref().map(|fetched| fetched.vmlinux.clone()).or(symbols);
        let quicker = options.kernel.is_none().then(|| unpacked_kit_kernel(kit, &image)).flatten();
        let image = quicker.unwrap_or_else(|| path.clone());
        Ok(Self { image, original: path, release, modules, symbols, fetched, warnings })
    }
}

/// An emulated CPU takes seconds to unpack a kernel, so the kit's is unpacked here, once, and
/// entered through PVH. `None` if the kit is read-only.
fn unpacked_kit_kernel(kit: &Kit, image: &Image) -> Option<PathBuf> {
    let path = kit.folder().join("vmlinux");
    if !path.exists() {
        let mut partial = tempfile::NamedTempFile::new_in(kit.folder()).ok()?;
        partial.write_all(&image.unpacked(kit)?).ok()?;
        partial.as_file().sync_all().ok()?;
        partial.persist(&path).ok()?;
    }
    Some(path)
}

/// The image, and the build folder that it is in, if any.
fn locate(given: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
    let path = given.canonicalize().map_err(at(given))?;
    if path.is_dir() {
        if !path.join(IMAGE_IN_BUILD).exists() {
            let problem = format!("{} has no {IMAGE_IN_BUILD}; build it first", given.display());
            return Err(GuestError::BadInput(problem));
        }
        return Ok((path.join(IMAGE_IN_BUILD), Some(path)));
    }
    let levels = if path.ends_with(IMAGE_IN_BUILD) { 4 } else { 1 };
    let build = path.ancestors().nth(levels).filter(|folder| is_build(folder)).map(Path::to_owned);
    Ok((path, build))
}

fn is_build(folder: &Path) -> bool {
    folder.join(".config").is_file() && folder.join("modules.builtin").is_file()
}

/// `folder` as all of a kernel's modules: a build folder, an installed set, or a root above one.
fn whole_set(folder: &Path, release: &str) -> Option<Source> {
    if is_build(folder) {
        return Some(Source::Built(folder.to_owned()));
    }
    let below =
        ["", "lib/modules", "usr/lib/modules"].map(|above| folder.join(above).join(release));
    let mut places = std::iter::once(folder.to_owned()).chain(below);
    places.find(|place| place.join("modules.dep").is_file()).map(Source::Installed)
}

fn usual_modules(kit: &Kit, image: &Path, build: Option<&Path>, release: &str) -> Option<Source> {
    if let Some(build) = build {
        return Some(Source::Built(build.to_owned()));
    }
    let beside = image.ancestors().skip(1).take(2).map(Path::to_owned);
    beside.chain([kit.tree(), PathBuf::from("/")]).find_map(|root| whole_set(&root, release))
}

fn config_file(
    image: &Path,
    build: Option<&Path>,
    modules: Option<&Source>,
    release: &str,
) -> Option<String> {
    let name = format!("config-{release}");
    let mut places = Vec::from_iter(build.map(|build| build.join(".config")));
    places.push(image.with_file_name(&name));
    match modules {
        Some(Source::Built(folder)) => places.push(folder.join(".config")),
        Some(Source::Installed(folder)) => {
            places.extend(["config", "build/.config"].map(|file| folder.join(file)));
            places.extend(folder.ancestors().map(|root| root.join("boot").join(&name)));
        }
        None => {}
    }
    let content = places.iter().filter(|place| place.is_file()).find_map(|f| fs::read(f).ok())?;
    Some(String::from_utf8_lossy(&content).into_owned())
}
