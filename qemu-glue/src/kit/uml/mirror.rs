//! Brings the working copy into line with a source tree, which is only read.
//!
//! A file is written only if its content differs, so `make` rebuilds exactly what has changed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::edits::{EDITS, NEW_FILES};
use crate::kit::{KitError, Result, at};

/// Lists the files that came from a source, so that those which it has lost can be removed.
const MANIFEST: &str = ".hcasim-files";
/// Linux's folders go 10 deep.
const MAX_DEPTH: usize = 32;
/// Nothing under these is compiled, so they need only their Kconfig files and makefiles.
const UNBUILT: &[&str] = &[
    "Documentation",
    "arch",
    "drivers/gpu",
    "drivers/media",
    "drivers/net/wireless",
    "drivers/staging",
    "sound",
    "tools/perf",
    "tools/testing",
];
const BUILT_ARCHITECTURES: &[&str] = &["arch/um", "arch/x86"];

pub(super) fn check_is_linux(tree: &Path) -> Result<()> {
    let wanted = ["Kbuild", "arch/um", "drivers/infiniband/hw/mlx4"];
    let Some(part) = wanted.iter().find(|part| !tree.join(part).exists()) else { return Ok(()) };
    let problem = format!("{} is not a Linux source tree: it has no {part}", tree.display());
    Err(KitError::Unsupported(problem))
}

pub(super) fn update(source: &Path, copy: &Path) -> Result<()> {
    let files = list(source)?;
    let mut edits = Vec::new();
    for edit in EDITS {
        let found = edit.file.iter().map(Path::new).find(|&name| files.contains(name));
        edits.push((found.ok_or_else(|| unknown_release(source, edit.file[0]))?, edit));
    }
    let manifest = copy.join(MANIFEST);
    for name in fs::read(&manifest).unwrap_or_default().split(|&byte| byte == 0) {
        let name = Path::new(OsStr::from_bytes(name));
        if !files.contains(name) {
            let _ = fs::remove_file(copy.join(name));
        }
    }
    let names: Vec<&[u8]> = files.iter().map(|name| name.as_os_str().as_bytes()).collect();
    put(&manifest, &names.join(&0), false)?;

    for name in &files {
        let path = source.join(name);
        let mut content = fs::read(&path).map_err(at(&path))?;
        for (_, edit) in edits.iter().filter(|(edited, _)| edited == name) {
            let edited = edit.apply(&String::from_utf8_lossy(&content));
            content =
                edited.ok_or_else(|| unknown_release(source, &name.to_string_lossy()))?.into();
        }
        let mode = fs::metadata(&path).map_err(at(&path))?.permissions().mode();
        put(&copy.join(name), &content, mode & 0o100 != 0)?;
    }
    NEW_FILES.iter().try_for_each(|(name, text)| put(&copy.join(name), text.as_bytes(), false))
}

fn unknown_release(source: &Path, file: &str) -> KitError {
    KitError::Unsupported(format!(
        "{} is a release of Linux that hcasim cannot prepare: its {file} is missing or unfamiliar",
        source.display()
    ))
}

fn put(path: &Path, content: &[u8], executable: bool) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let mode = fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 });
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, content))
        .and_then(|()| fs::set_permissions(path, mode))
        .map_err(at(path))
}

/// Finds the source files, leaving out what a build of the user's own has made.
fn list(source: &Path) -> Result<BTreeSet<PathBuf>> {
    let within = |path: &Path| path.strip_prefix(source).unwrap_or(path).to_owned();
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !is_left_out(&within(entry.path()), &name)
            && !entry.path().with_file_name(format!(".{name}.cmd")).exists()
    };
    let mut files = BTreeSet::new();
    for entry in
        WalkDir::new(source).min_depth(1).max_depth(MAX_DEPTH).into_iter().filter_entry(is_source)
    {
        let entry = entry.map_err(|error| at(source)(error.into()))?;
        let (file, name) = (within(entry.path()), entry.file_name().to_string_lossy());
        let is_under = |folders: &[&str]| folders.iter().any(|it| file.starts_with(it));
        let is_built = !is_under(UNBUILT) || is_under(BUILT_ARCHITECTURES);
        let configures = ["Kconfig", "Kbuild", "Makefile"].iter().any(|it| name.contains(it));
        if (is_built || configures) && entry.path().is_file() {
            files.insert(file);
        }
    }
    Ok(files)
}

fn is_left_out(file: &Path, name: &str) -> bool {
    let is_in = |folder: &str| file.parent() == Some(Path::new(folder));
    let is_product = [".o", ".a", ".ko", ".mod", ".mod.c"].iter().any(|end| name.ends_with(end));
    is_product
        || name.starts_with('.')
        || (name == "generated" && file.parent().is_some_and(|it| it.ends_with("include")))
        || (is_in("include") && name == "config")
        || (is_in("") && (name == "linux" || name == "System.map" || name.starts_with("vmlinux")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let tree = tempfile::tempdir().unwrap();
        let edited = EDITS.iter().map(|edit| (edit.file[0], edit.anchor));
        for (name, text) in edited.chain(files.iter().copied()) {
            put(&tree.path().join(name), text.as_bytes(), false).unwrap();
        }
        tree
    }

    #[test]
    fn the_copy_follows_the_source_and_leaves_it_alone() {
        let copy = tempfile::tempdir().unwrap();
        let read = |name: &str| fs::read_to_string(copy.path().join(name)).ok();
        let stamp = |name: &str| fs::metadata(copy.path().join(name)).unwrap().modified().unwrap();
        let first = tree(&[("same.c", "same"), ("changed.c", "old"), ("lost.h", "")]);
        update(first.path(), copy.path()).unwrap();
        let before = stamp("same.c");

        let built = [(".config", ""), ("a.o", ""), ("table.h", ""), (".table.h.cmd", "")];
        let second = tree(&[&[("same.c", "same"), ("changed.c", "new")], &built[..]].concat());
        update(second.path(), copy.path()).unwrap();

        assert_eq!(stamp("same.c"), before);
        assert_eq!(read("changed.c").as_deref(), Some("new"));
        assert_eq!(read("lost.h"), None);
        assert!(built.iter().all(|(name, _)| read(name).is_none()));
        assert_eq!(read("drivers/Makefile").as_deref(), Some("\nobj-y += hcasim/\n"));
        assert_eq!(fs::read_to_string(second.path().join("drivers/Makefile")).unwrap(), "");
        assert!(!second.path().join("drivers/hcasim").exists());
    }

    /// `crypto/Kconfig` reads those of every architecture.
    #[test]
    fn other_architectures_keep_only_their_configuration() {
        let kept = ["arch/Kconfig", "arch/arm/crypto/Kconfig", "arch/x86/a.c", "arch/um/a.c"];
        let source = tree(&[&kept.map(|name| (name, ""))[..], &[("arch/arm/a.c", "")]].concat());
        let copy = tempfile::tempdir().unwrap();
        update(source.path(), copy.path()).unwrap();
        assert!(kept.iter().all(|name| copy.path().join(name).exists()));
        assert!(!copy.path().join("arch/arm/a.c").exists());
    }

    #[test]
    fn an_unfamiliar_release_is_named() {
        let source = tree(&[("arch/um/drivers/virtio_pcidev.c", "rewritten")]);
        let error = update(source.path(), tempfile::tempdir().unwrap().path()).unwrap_err();
        assert!(error.to_string().contains("virtio_pcidev.c is missing or unfamiliar"), "{error}");
    }
}
