//! A campaign's folder. Each file appears whole, so a campaign can be killed at any moment.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use ib_protocol::text::{decode, printable};
use libafl_bolts::generic_hash_std;

use super::summary::FindingSummary;
use crate::error::{Result, at};
use crate::report::Report;
use crate::trial::Trial;

const LARGEST_INPUT: u64 = 1 << 20;
/// The lines at the top of a finding that say what it is.
const KIND: &str = "// Kind: ";
const MODE: &str = "// Needs: ";

pub(super) struct Store {
    corpus: PathBuf,
    findings: PathBuf,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let store = Self { corpus: folder.join("corpus"), findings: folder.join("findings") };
        for part in [&store.corpus, &store.findings] {
            fs::create_dir_all(part).map_err(at(part))?;
        }
        Ok(store)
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

    pub fn has_finding(&self, report: &Report) -> bool {
        self.path_of(report).exists()
    }

    pub fn keep_finding(&self, trial: &Trial, report: &Report) -> Result<()> {
        let mode = serde_json::to_value(trial.mode()).unwrap_or_default();
        let quoted = report.text.lines().map(|line| format!("// {line}").trim_end().to_owned());
        let text = format!(
            "// {}\n//\n{KIND}{}\n{MODE}{}\n\n\
             let run = trial({});\n\
             print(run.report);\n\
             expect(run.finding, ());\n\n{}\n",
            report.title,
            report.kind.name(),
            mode.as_str().unwrap_or_default(),
            trial.to_script(),
            quoted.collect::<Vec<_>>().join("\n"),
        );
        create(&self.path_of(report), &text)
    }

    /// Those of earlier campaigns too.
    pub fn findings(&self) -> Vec<FindingSummary> {
        let describe = |file: PathBuf| {
            let text = read_text(&file).ok()?;
            let after = |start| text.lines().find_map(|it| it.strip_prefix(start)).map(printable);
            Some(FindingSummary {
                title: after("// ")?,
                kind: after(KIND)?,
                mode: after(MODE)?,
                file,
            })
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
    let read = File::open(path).and_then(|it| it.take(LARGEST_INPUT + 1).read_to_end(&mut bytes));
    match read.map_err(at(path))? as u64 > LARGEST_INPUT {
        true => Err(at(path)("it is larger than 1 MiB")),
        false => Ok(decode(&bytes)),
    }
}

/// A file that is there already stays as it is.
fn create(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_data()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => Ok(()),
        }
    };
    if path.exists() { Ok(()) } else { write().map_err(at(path)) }
}
