//! A campaign's folder. Each file appears whole, so a campaign can be killed at any moment.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use ib_protocol::text::{decode, printable};
use libafl_bolts::generic_hash_std;

use super::summary::FindingSummary;
use crate::error::{Result, at};
use crate::report::Report;
use crate::trial::{Mode, Trial};

const MAX_INPUT: u64 = 1 << 20;
/// The lines at the top of a finding that say what it is.
const KIND: &str = "// Kind: ";
const MODE: &str = "// Needs: ";

pub(super) struct Store {
    corpus: PathBuf,
    findings: PathBuf,
    unconfirmed: PathBuf,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let [corpus, findings, unconfirmed] =
            ["corpus", "findings", "unconfirmed"].map(|name| folder.join(name));
        for part in [&corpus, &findings] {
            fs::create_dir_all(part).map_err(at(part))?;
        }
        Ok(Self { corpus, findings, unconfirmed })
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

    fn path_of(&self, report: &Report) -> PathBuf {
        self.findings.join(report.slug() + ".rhai")
    }

    /// Whether there is one with this title that needs no more than `mode`.
    pub fn has_finding(&self, report: &Report, mode: Mode) -> bool {
        let needs = |text: String| {
            let name = text.lines().find_map(|line| line.strip_prefix(MODE))?;
            serde_json::from_value::<Mode>(name.trim().into()).ok()
        };
        let path = self.path_of(report);
        path.exists() && read_text(&path).ok().and_then(needs).is_none_or(|saved| saved <= mode)
    }

    /// The first of each title is kept.
    pub fn keep_unconfirmed(&self, trial: &Trial, report: &Report) -> Result<()> {
        fs::create_dir_all(&self.unconfirmed).map_err(at(&self.unconfirmed))?;
        let text = format!("{}\n\n{}\n\n{}", report.title, trial.to_json(), report.text);
        create(&self.unconfirmed.join(report.slug() + ".txt"), &text)
    }

    /// It takes the place of one that needs more.
    pub fn keep_finding(&self, trial: &Trial, report: &Report) -> Result<()> {
        if self.has_finding(report, trial.mode()) {
            return Ok(());
        }
        let mode = serde_json::to_value(trial.mode()).unwrap_or_default();
        // A driver that never comes to the deviations has not been shown to survive them.
        let reached = match trial.deviations.is_empty() {
            true => "",
            false => "expect(run.fired, containing(true));\n",
        };
        let quoted = report.text.lines().map(|line| format!("// {line}").trim_end().to_owned());
        let text = format!(
            "// {}\n//\n{KIND}{}\n{MODE}{}\n\n\
             let run = trial({});\n\
             print(run.report);\n\
             expect(run.finding, ());\n{reached}\n{}\n",
            report.title,
            report.kind,
            mode.as_str().unwrap_or_default(),
            trial.to_script(),
            quoted.collect::<Vec<_>>().join("\n"),
        );
        write(&self.path_of(report), &text)
    }

    /// Those of earlier campaigns too.
    pub fn findings(&self) -> Vec<FindingSummary> {
        let describe = |file: PathBuf| {
            let text = read_text(&file).ok()?;
            let after = |start| text.lines().find_map(|it| it.strip_prefix(start)).map(printable);
            let (title, kind, mode) = (after("// ")?, after(KIND)?, after(MODE)?);
            Some(FindingSummary { title, kind, mode, file })
        };
        files(&self.findings, "rhai").unwrap_or_default().into_iter().filter_map(describe).collect()
    }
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
    use crate::trial::{Change, Deviation, Site, Workload};

    #[test]
    fn a_finding_gives_way_only_to_one_that_needs_less() {
        let folder = tempfile::tempdir().unwrap();
        let (store, report) =
            (Store::open(folder.path()).unwrap(), Report::find("BUG: x").unwrap());
        let (hostile, failing) = (Change::Raise { event: 1, subtype: 0 }, Change::Reset);
        for (change, saved) in
            [(hostile, "any-value"), (failing, "plausible"), (hostile, "plausible")]
        {
            let mut trial = Trial::clean("connectx3", Workload::Probe);
            trial.deviations.push(Deviation { at: Site::Step, nth: 1, change });
            store.keep_finding(&trial, &report).unwrap();
            store.keep_unconfirmed(&trial, &report).unwrap();
            let modes: Vec<_> = store.findings().into_iter().map(|it| it.mode).collect();
            assert_eq!(modes, [saved]);
        }
        let unconfirmed = fs::read_to_string(folder.path().join("unconfirmed/bug-x.txt")).unwrap();
        assert!(unconfirmed.contains("\"raise\""), "{unconfirmed}");
    }
}
