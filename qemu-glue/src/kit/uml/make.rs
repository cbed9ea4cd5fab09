//! Configures and compiles the working copy.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::edits::{COMPILER_FLAGS, CONFIG};
use crate::child::end_with_this_thread;
use crate::kit::bootstrap::LOG_TAIL;
use crate::kit::{KitError, Result, at};

/// Each program, and the Debian package that has it.
const TOOLS: &[(&str, &str)] = &[
    ("gcc", "gcc libc6-dev"),
    ("make", "make"),
    ("flex", "flex"),
    ("bison", "bison"),
    ("bc", "bc"),
    ("xz", "xz-utils"),
    ("addr2line", "binutils"),
];

pub(super) fn check_tools() -> Result<()> {
    let is_missing = |program: &str| Command::new(program).arg("--version").output().is_err();
    let missing = TOOLS.iter().filter(|(program, _)| is_missing(program));
    let packages: Vec<&str> = missing.map(|&(_, package)| package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    Err(KitError::Unsupported(format!(
        "building User-Mode Linux needs more tools. On Debian or Ubuntu, run:\n  \
         sudo apt-get install {}",
        packages.join(" ")
    )))
}

pub(super) fn kernel(copy: &Path, log: &Path) -> Result<()> {
    let log_file = File::create(log).map_err(at(log))?;
    let make = |arguments: &[&str]| {
        let mut command = Command::new("make");
        command.current_dir(copy).args(["--silent", "ARCH=um"]).args(arguments);
        // The user's settings are for their own builds, and the same source gives the same image.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs([
            ("KBUILD_BUILD_TIMESTAMP", "@0"),
            ("KBUILD_BUILD_USER", "hcasim"),
            ("KBUILD_BUILD_HOST", "hcasim"),
            ("KBUILD_BUILD_VERSION", "1"),
        ]);
        let output = || log_file.try_clone().map_err(at(log));
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        end_with_this_thread(&mut command, Signal::TERM);
        if command.status().map_err(at(Path::new("make")))?.success() {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = text.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL)..].join("\n");
        Err(KitError::Build { log: log.to_owned(), tail })
    };

    make(&[&format!("KCONFIG_ALLCONFIG={}", CONFIG.0), "allnoconfig"])?;
    let path = copy.join(".config");
    let config = fs::read_to_string(&path).map_err(at(&path))?;
    let mut wanted = CONFIG.1.lines().filter(|line| line.starts_with("CONFIG_"));
    if let Some(option) = wanted.find(|&option| !config.lines().any(|line| line == option)) {
        return Err(KitError::Unsupported(format!(
            "this Linux source and compiler do not allow {option} in User-Mode Linux"
        )));
    }
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    make(&[&format!("--jobs={jobs}"), COMPILER_FLAGS, "linux"])
}
