//! Questions to Debian's archive, which install nothing: see `ask-archive.sh`.

use std::fs;
use std::path::Path;
use std::process::Command;

use ib_protocol::text::{printable, shell_quoted};
use lab::args::ControlError;

use super::bootstrap::{choose_mode, copy_files, mmdebstrap, run_pipeline};
use super::store::remove_tree;
use super::{KitError, Package, Progress, Result, at, packages};

const SCRIPT: &str = include_str!("ask-archive.sh");

/// What apt would not do.
pub(super) struct Refusal {
    /// Its own words.
    pub text: String,
    /// The packages that it knows, one a line.
    names: String,
}

pub(super) struct Question<'a> {
    /// The script's arguments.
    pub words: Vec<String>,
    /// The tree whose packages count as installed.
    pub installed: Option<&'a Path>,
    /// Their files go along.
    pub packages: &'a [Package],
}

impl Question<'_> {
    /// Unpacks the answer into `staging/tree`.
    pub fn ask(&self, staging: &Path, log: &Path, progress: Progress) -> Result<Option<Refusal>> {
        let (inputs, tree) = (staging.join("inputs"), staging.join("tree"));
        let folder = inputs.join("kit");
        copy_files(self.packages, &folder).map_err(at(&folder))?;
        fs::write(folder.join("ask-archive.sh"), SCRIPT).map_err(at(&folder))?;
        if let Some(status) = self.installed.map(|tree| tree.join("var/lib/dpkg/status")) {
            fs::copy(&status, folder.join("status")).map_err(at(&status))?;
        }
        fs::create_dir_all(&tree).map_err(at(&tree))?;

        let words = Vec::from_iter(self.words.iter().map(|word| shell_quoted(word))).join(" ");
        let options = [
            "--variant=extract".into(),
            "--skip=update".into(),
            "--setup-hook=copy-in kit /tmp".into(),
            format!("--setup-hook=sh \"$1/tmp/kit/ask-archive.sh\" \"$1\" {words}"),
        ];
        let mut asking = mmdebstrap(choose_mode()?, &options);
        asking.current_dir(&inputs);
        let mut unpack = Command::new("tar");
        unpack.args(["-x", "--no-same-owner", "--no-same-permissions", "--strip-components=2"]);
        unpack.arg("./answer").current_dir(&tree);
        // The script's steps start with these words. mmdebstrap's own have nothing to do here.
        let is_ours = |step: &str| ["downloading", "unpacking"].iter().any(|w| step.starts_with(w));
        run_pipeline(asking, unpack, log, &mut |step| {
            if is_ours(step) {
                progress(step);
            }
        })?;
        remove_tree(&inputs)?;

        let read = |name| Some(String::from_utf8_lossy(&fs::read(tree.join(name)).ok()?).into());
        Ok(read("refusal").map(|text| Refusal { text, names: read("names").unwrap_or_default() }))
    }
}

/// Fails unless apt could add `packages` to the tree `installed`, or to a new one.
pub(super) fn check(
    packages: &[Package],
    installed: Option<&Path>,
    staging: &Path,
    log: &Path,
) -> Result<()> {
    let word = |package: &Package| match package {
        Package::File(_) => format!("./{}", packages::line(package)),
        Package::Named(name) => name.clone(),
    };
    let words = ["check".to_owned()].into_iter().chain(packages.iter().map(word)).collect();
    remove_tree(staging)?;
    let answer = Question { words, installed, packages }.ask(staging, log, &mut |_| {});
    remove_tree(staging)?;
    answer?.map_or(Ok(()), |refusal| Err(KitError::BadPackage(refusal.in_words())))
}

impl Refusal {
    fn in_words(&self) -> String {
        let mut names = Vec::from_iter(self.names.lines());
        names.sort_unstable();
        let lines = self.text.lines();
        let unknown =
            lines.clone().filter_map(|it| it.strip_prefix("E: Unable to locate package "));
        let told = unknown.map(|name| ControlError::unknown("Debian 13 package", name, &names));
        match Vec::from_iter(told.map(|error| error.to_string())) {
            told if !told.is_empty() => told.join("\n"),
            _ => {
                let words = Vec::from_iter(lines.map(printable)).join("\n");
                format!("apt cannot add these packages to the kit:\n{words}")
            }
        }
    }
}
