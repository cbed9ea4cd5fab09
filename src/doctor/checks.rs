//! What each part of hcasim needs from the machine. No check builds or changes anything.

use std::path::{Path, PathBuf};
use std::{env, slice};

use qemu_glue::guest::why_emulated;
use qemu_glue::kit::KitStore;
use rustix::fs::{Access, access, statvfs};

/// What the kit takes in the cache, and again in the folder where it is built.
const KIT_MEGABYTES: u64 = 700;
/// The fuzzing kernel's source, and the copy that is built.
const KERNEL_MEGABYTES: u64 = 3000;
const DEBIAN_13_KEYS: &str = "/usr/share/keyrings/debian-archive-trixie-automatic";

pub enum Finding {
    Fine(String),
    Note(String),
    /// With the Debian packages that cure it, if any do.
    Missing(String, &'static [&'static str]),
}

use Finding::{Fine, Missing, Note};

pub fn guests() -> Vec<Finding> {
    let kit = KitStore::locate().and_then(|store| Ok((store.built()?, store)));
    let mut findings = match kit {
        Ok((Some(kit), _)) => vec![Fine(format!("the guest kit, in {}", kit.folder().display()))],
        Ok((None, store)) => kit_build(&store),
        Err(error) => vec![Missing(error.to_string(), &[])],
    };
    findings.push(kvm());
    findings
}

fn kit_build(store: &KitStore) -> Vec<Finding> {
    let mut findings = vec![Note(
        "the guest kit, with QEMU, is built on first use, or by `hcasim kit build`".to_owned(),
    )];
    findings.extend(programs(&[("mmdebstrap", "mmdebstrap"), ("tar", "tar"), ("gpg", "gpg")]));
    if !rustix::process::geteuid().is_root() {
        findings.extend(programs(&[("newuidmap", "uidmap")]));
    }
    if !findings.iter().any(|finding| matches!(finding, Missing(..))) {
        findings.push(match KitStore::check_builder() {
            Ok(()) => Fine("this user can build a Debian tree".to_owned()),
            Err(error) => Missing(error.to_string(), &[]),
        });
    }
    let has_keys =
        ["gpg", "pgp"].iter().any(|end| Path::new(DEBIAN_13_KEYS).with_extension(end).exists());
    findings.push(match has_keys {
        true => Fine("Debian 13's archive keys".to_owned()),
        false => Missing(
            "Debian 13's archive keys, from a recent debian-archive-keyring".to_owned(),
            &["debian-archive-keyring"],
        ),
    });
    let scratch = env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
    findings.push(room(store.folder(), KIT_MEGABYTES, "HCASIM_KIT"));
    findings.push(room(&scratch, KIT_MEGABYTES, "TMPDIR"));
    findings
}

fn room(folder: &Path, needed: u64, variable: &str) -> Finding {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let megabytes = access(existing, Access::WRITE_OK)
        .and_then(|()| statvfs(existing))
        .map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 1_000_000);
    let (name, cure) = (folder.display(), format!("{variable} can name another folder"));
    match megabytes {
        _ if !existing.is_dir() => {
            Missing(format!("{} is no folder; {cure}", existing.display()), &[])
        }
        Ok(free) if free >= needed => Fine(format!("room in {name}")),
        Ok(free) => Missing(format!("{name} has {free} of {needed} MB free; {cure}"), &[]),
        Err(error) => Missing(format!("{name} cannot be written: {error}; {cure}"), &[]),
    }
}

fn kvm() -> Finding {
    match why_emulated() {
        Ok(None) => Fine("KVM, if it passes a trial boot".to_owned()),
        Ok(Some(why)) => Note(format!("guests are emulated, which is slower: {why}")),
        Err(error) => Missing(error.to_string(), &[]),
    }
}

pub fn host_tools() -> Vec<Finding> {
    programs(&[
        ("ibnetdiscover", "infiniband-diags"),
        ("opensm", "opensm"),
        ("ibdiagnet", "ibutils"),
    ])
}

pub fn captures() -> Vec<Finding> {
    match find("wireshark") {
        Some(_) => vec![Fine("wireshark".to_owned())],
        None => programs(&[("tshark", "tshark")]),
    }
}

pub fn kernel_build() -> Vec<Finding> {
    let mut findings = programs(&[
        ("gcc", "gcc"),
        ("make", "make"),
        ("flex", "flex"),
        ("bison", "bison"),
        ("bc", "bc"),
        ("xz", "xz-utils"),
        ("addr2line", "binutils"),
    ]);
    if !Path::new("/usr/include/stdio.h").exists() {
        findings.push(Missing("the C library's headers".to_owned(), &["libc6-dev"]));
    }
    let store = KitStore::locate().ok().filter(|store| !store.has_uml_working_copy());
    findings.extend(store.map(|store| room(store.folder(), KERNEL_MEGABYTES, "HCASIM_KIT")));
    findings
}

/// Each program comes with its Debian package. Those that are there share one finding.
pub fn programs(wanted: &'static [(&str, &str)]) -> Vec<Finding> {
    let (found, absent): (Vec<&(&str, &str)>, _) =
        wanted.iter().partition(|(name, _)| find(name).is_some());
    let names: Vec<_> = found.iter().map(|(name, _)| *name).collect();
    let missing = absent
        .into_iter()
        .map(|(name, package)| Missing((*name).to_owned(), slice::from_ref(package)));
    (!names.is_empty()).then(|| Fine(names.join(", "))).into_iter().chain(missing).collect()
}

/// `hcasim tool` also looks where Debian keeps the fabric tools.
fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let mut files = folders.map(|folder| folder.join(program));
    files.find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}
