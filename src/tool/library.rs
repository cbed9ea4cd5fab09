//! Finding ibsim's client library.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const VARIABLE: &str = "HCASIM_UMAD2SIM";
const HOW_TO_GET_IT: &str = "programs on the host attach through ibsim's libumad2sim.so. On Debian \
    or Ubuntu, run `sudo apt-get install libumad2sim0`; elsewhere install ibsim, and if need be \
    name the file in HCASIM_UMAD2SIM";

/// `LD_PRELOAD`, with the library added.
///
/// The loader only warns of a library that it cannot load, and the program would then use the
/// machine's real cards. So whatever looks wrong is an error here.
pub fn preload() -> anyhow::Result<OsString> {
    let library = find().and_then(|path| check(&path).with_context(|| path.display().to_string()));
    let library = library.map_err(|error| anyhow::anyhow!("{error:#}; {HOW_TO_GET_IT}"))?;
    let mut list = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(library);
    Ok(list)
}

fn find() -> anyhow::Result<PathBuf> {
    if let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    let debian = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib64", "/usr/local/lib"]
        .into_iter()
        .map(|folder| Path::new(folder).join("umad2sim/libumad2sim.so"))
        .find(|path| path.exists())
        .context("a library is missing")
}

fn check(path: &Path) -> anyhow::Result<PathBuf> {
    let path = path.canonicalize()?;
    let mut magic = Vec::new();
    if path.is_file() {
        File::open(&path)?.take(4).read_to_end(&mut magic)?;
    }
    ensure!(magic == b"\x7fELF", "it is not a library");
    let has_separator = path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
    ensure!(!has_separator, "LD_PRELOAD cannot hold a path with a space or a colon");
    Ok(path)
}
