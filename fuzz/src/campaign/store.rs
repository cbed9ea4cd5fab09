//! A campaign's folder. Each file appears whole, so a campaign can be killed at any moment.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use ib_protocol::text::{decode, printable};
use libafl_bolts::generic_hash_std;

use super::summary::FindingSummary;
use crate::error::{Result, at};
use crate::finding::{CAUSE, Finding, KIND, MODE};
use crate::kernel_build::KernelBuild;
use crate::report::Report;
use crate::trial::{Mode, Trial};

const MAX_INPUT: u64 = 1 << 20;
const KERNELS: &str = "kernels";

pub(super) struct Store {
    corpus: PathBuf,
    findings: PathBuf,
    unconfirmed: PathBuf,
    kernels: PathBuf,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let [corpus, findings, unconfirmed, kernels] =
            ["corpus", "findings", "unconfirmed", KERNELS].map(|name| folder.join(name));
        for part in [&corpus, &findings] {
            fs::create_dir_all(part).map_err(at(part))?;
        }
        Ok(Self { corpus, findings, unconfirmed, kernels })
    }

    /// The shortest come first, so that longer ones count only for what they add.
    pub fn corpus(&self) -> Result<Vec<Trial>> {
        let read = |path: PathBuf| Trial::from_json(&read_text(&path)?).map_err(at(&path));
        let mut trials: Vec<_> =
            files(&self.corpus, "json")?.into_iter().map(read).collect::<Result<_>>()?;
        trials.sort_by_key(|trial| trial.deviations.len());
        Ok(trials)
    }

    pub fn keep_input(&self, trial: &Trial) -> Result<()> {
        let text = trial.to_json() + "\n";
        create(&self.corpus.join(format!("{:016x}.json", generic_hash_std(&text))), &text)
    }

    /// Whether there is one with this title that needs no more than `mode`.
    pub fn has_finding(&self, report: &Report, mode: Mode) -> bool {
        let path = self.findings.join(name_of(report));
        path.exists() && describe(path).is_none_or(|saved| saved.mode <= mode)
    }

    /// The first of each title is kept, until it is confirmed.
    pub fn keep_unconfirmed(&self, finding: &Finding, kernel: &KernelBuild) -> Result<()> {
        fs::create_dir_all(&self.unconfirmed).map_err(at(&self.unconfirmed))?;
        let script = finding.to_script(kernel, &self.keep_config(kernel)?);
        create(&self.unconfirmed.join(name_of(&finding.report)), &script)
    }

    /// It takes the place of one that needs more.
    pub fn keep_finding(&self, finding: &Finding, kernel: &KernelBuild) -> Result<()> {
        if self.has_finding(&finding.report, finding.case.mode()) {
            return Ok(());
        }
        let (name, config) = (name_of(&finding.report), self.keep_config(kernel)?);
        write(&self.findings.join(&name), &finding.to_script(kernel, &config))?;
        let _ = fs::remove_file(self.unconfirmed.join(name));
        Ok(())
    }

    /// Gives its path from a finding's folder.
    fn keep_config(&self, kernel: &KernelBuild) -> Result<String> {
        fs::create_dir_all(&self.kernels).map_err(at(&self.kernels))?;
        let name = format!("{:016x}.config", generic_hash_std(&kernel.config));
        create(&self.kernels.join(&name), &kernel.config)?;
        Ok(format!("../{KERNELS}/{name}"))
    }

    /// Those of earlier campaigns too. The plausible come first, and then those of a cause together.
    pub fn findings(&self) -> Vec<FindingSummary> {
        let files = files(&self.findings, "rhai").unwrap_or_default();
        let mut findings: Vec<_> = files.into_iter().filter_map(describe).collect();
        let plausible = findings.iter().filter(|it| it.mode != Mode::AnyValue);
        let plausible = Vec::from_iter(plausible.map(|it| it.cause.clone()));
        findings.sort_by_cached_key(|it| {
            (!plausible.contains(&it.cause), it.cause.clone(), it.mode == Mode::AnyValue)
        });
        findings
    }
}

fn name_of(report: &Report) -> String {
    report.slug() + ".rhai"
}

fn describe(file: PathBuf) -> Option<FindingSummary> {
    let text = read_text(&file).ok()?;
    let header = || text.lines().take_while(|line| line.starts_with("//"));
    let after = |start| header().find_map(|it| Some(printable(it.strip_prefix(start)?.trim())));
    let (title, kind, mode) = (after("// ")?, after(KIND)?, after(MODE)?.parse().ok()?);
    // Findings of format 1 name none.
    let cause = after(CAUSE).unwrap_or_else(|| title.clone());
    Some(FindingSummary { title, kind, mode, cause, file })
}

/// Hidden files, such as editors and unfinished writes leave, are skipped.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut paths: Vec<_> = (entries.map_err(at(folder))?.into_iter())
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == extension) && path.is_file())
        .collect();
    paths.sort();
    Ok(paths)
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_INPUT + 1).read_to_end(&mut bytes));
    match read.map_err(at(path))? as u64 > MAX_INPUT {
        true => Err(at(path)("it is larger than 1 MiB")),
        false => Ok(decode(&bytes)),
    }
}

/// A file that is there already stays as it is.
fn create(path: &Path, text: &str) -> Result<()> {
    if path.exists() { Ok(()) } else { write(path, text) }
}

fn write(path: &Path, text: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(at(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::{Case, Change, Deviation, Site, Workload};

    const HOSTILE: Change = Change::Raise { event: 1, subtype: 0 };

    fn finding(console: &str, change: Change) -> Finding {
        let mut trial = Trial::clean("connectx3", Workload::Probe);
        trial.deviations.push(Deviation { at: Site::Step, nth: 1, change });
        Finding { case: Case::from(trial), report: Report::find(console).unwrap() }
    }

    fn kernel() -> KernelBuild {
        KernelBuild { image: PathBuf::new(), name: "Linux 1.0".into(), config: "A=y\n".into() }
    }

    #[test]
    fn a_finding_gives_way_only_to_one_that_needs_less_and_names_its_kernel() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        store.keep_unconfirmed(&finding("BUG: x", HOSTILE), &kernel()).unwrap();
        let unconfirmed = folder.path().join("unconfirmed/bug-x.rhai");
        assert!(fs::read_to_string(&unconfirmed).unwrap().contains("raise: "));
        for (change, saved) in [
            (HOSTILE, Mode::AnyValue),
            (Change::Reset, Mode::Plausible),
            (HOSTILE, Mode::Plausible),
        ] {
            store.keep_finding(&finding("BUG: x", change), &kernel()).unwrap();
            let modes: Vec<_> = store.findings().into_iter().map(|it| it.mode).collect();
            assert_eq!(modes, [saved]);
        }
        assert!(!unconfirmed.exists());

        let text = fs::read_to_string(&store.findings()[0].file).unwrap();
        assert!(text.contains("// Kernel: Linux 1.0\n"), "{text}");
        let config = text.lines().find_map(|line| line.strip_prefix("// Configuration: ")).unwrap();
        assert_eq!(fs::read_to_string(store.findings.join(config)).unwrap(), "A=y\n");
    }

    #[test]
    fn plausible_findings_come_first_and_those_of_one_cause_together() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let other = Change::Raise { event: 2, subtype: 0 };
        for (what, change) in [("a", HOSTILE), ("b", other), ("c", HOSTILE), ("d", Change::Reset)] {
            store.keep_finding(&finding(&format!("BUG: {what}"), change), &kernel()).unwrap();
        }
        let format_1 = "// BUG: e\n//\n// Kind: oops\n// Needs: plausible\n\ntrial();\n";
        fs::write(store.findings.join("bug-e.rhai"), format_1).unwrap();

        let findings = store.findings();
        let groups = findings.chunk_by(|one, other| one.cause == other.cause);
        let mut groups: Vec<String> =
            groups.map(|group| group.iter().map(|it| &it.title[5..]).collect()).collect();
        groups[2..].sort();
        assert_eq!(groups, ["d", "e", "ac", "b"]);
    }
}
