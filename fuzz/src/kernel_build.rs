//! Which kernel a finding is about.

use std::path::{Path, PathBuf};
use std::process::Command;

use ib_protocol::text::printable;
use qemu_glue::kit::UmlKernel;

use crate::error::{Result, at};

/// A built kernel, with what it takes to build it again.
#[derive(Clone, Debug)]
pub struct KernelBuild {
    pub(crate) image: PathBuf,
    /// Its release, source and compiler. It has no path, as it goes into reports.
    pub(crate) name: String,
    pub(crate) config: String,
}

impl KernelBuild {
    /// `tree` is the source of `kernel`, unless that is Debian's.
    pub fn of(kernel: &UmlKernel, tree: Option<&Path>) -> Result<Self> {
        let path = kernel.config();
        let config = std::fs::read_to_string(&path).map_err(at(&path))?;
        let source = match tree.map(commit_of) {
            None => "Debian's linux-source".to_owned(),
            Some(None) => "a tree of the user's".to_owned(),
            Some(Some(commit)) => format!("a working tree at commit {commit}"),
        };
        Ok(Self { image: kernel.image(), name: name_of(&config, &source), config })
    }
}

fn name_of(config: &str, source: &str) -> String {
    let after = |start| config.lines().find_map(|line| line.strip_prefix(start));
    let release = after("# Linux/um ").and_then(|rest| rest.split(' ').next());
    let compiler = after("CONFIG_CC_VERSION_TEXT=").map(|text| text.trim_matches('"'));
    let [release, compiler] = [release, compiler].map(|it| it.unwrap_or("(unknown)"));
    printable(&format!("User-Mode Linux {release}, from {source}, built by {compiler}"))
}

fn commit_of(tree: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.arg("--git-dir").arg(tree.join(".git")).args(["rev-parse", "--short=12", "HEAD"]);
    let output = git.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
