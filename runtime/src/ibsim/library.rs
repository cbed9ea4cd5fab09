//! Finding ibsim's client library, and giving it to programs.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::ToolSeat;

const VARIABLE: &str = "HCASIM_UMAD2SIM";
const HOW_TO_GET_IT: &str = "programs on the host attach through ibsim's libumad2sim.so. On Debian \
    or Ubuntu, run `sudo apt-get install libumad2sim0`; elsewhere install ibsim, and if need be \
    name the file in HCASIM_UMAD2SIM";

/// ibsim's client library, found and checked.
#[derive(Clone, Debug)]
pub struct ToolLibrary {
    /// `LD_PRELOAD`, with the library added.
    preload: OsString,
}

impl ToolLibrary {
    /// Looks for the library. The loader only warns of one that it cannot load, and the program
    /// would then use the machine's real cards. So whatever looks wrong is an error here.
    pub fn find() -> io::Result<Self> {
        let refuse = |cause: String| io::Error::other(format!("{cause}; {HOW_TO_GET_IT}"));
        let path = find().ok_or_else(|| refuse("a library is missing".to_owned()))?;
        let library =
            check(&path).map_err(|error| refuse(format!("{}: {error}", path.display())))?;
        let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
        if !preload.is_empty() {
            preload.push(":");
        }
        preload.push(library);
        Ok(Self { preload })
    }

    /// Makes `command` run at `seat`. OpenSM keeps its files in `scratch`, unless it is told not to.
    pub fn attach(&self, command: &mut Command, seat: &ToolSeat, scratch: &Path) {
        command.env("LD_PRELOAD", &self.preload).envs(seat.environment());
        // With this set, the library would look for a simulator on the network.
        command.env_remove("IBSIM_SERVER_NAME");
        // Debian keeps the tools where an ordinary user's PATH does not reach.
        let mut path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        path.push(":/usr/sbin:/sbin");
        command.env("PATH", path);
        // A simulated subnet's LIDs and dumps must not mix with those of a real one.
        for variable in ["OSM_CACHE_DIR", "OSM_TMP_DIR"] {
            command.env(variable, env::var_os(variable).unwrap_or(scratch.into()));
        }
    }
}

fn find() -> Option<PathBuf> {
    if let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return Some(path.into());
    }
    let debian = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib64", "/usr/local/lib"]
        .into_iter()
        .map(|folder| Path::new(folder).join("umad2sim/libumad2sim.so"))
        .find(|path| path.exists())
}

fn check(path: &Path) -> io::Result<PathBuf> {
    let path = path.canonicalize()?;
    let mut magic = Vec::new();
    if path.is_file() {
        File::open(&path)?.take(4).read_to_end(&mut magic)?;
    }
    if magic != b"\x7fELF" {
        Err(io::Error::other("it is not a library"))
    } else if path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        Err(io::Error::other("LD_PRELOAD cannot hold a path with a space or a colon"))
    } else {
        Ok(path)
    }
}
