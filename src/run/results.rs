//! The files that sum up all runs: JUnit XML and the report.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use runtime::files::{check_writable, write_whole};
use scenarios::{Batch, Junit, Report};

use super::worker::Outcome;
use crate::files::claims::Output;

/// A file that fails on the way stops no sweep. Its error is kept for the end.
pub struct Results<'a> {
    junit: Option<(&'a Path, io::Result<Junit>)>,
    report: Option<(&'a Path, io::Result<Report>)>,
    made: usize,
}

impl<'a> Results<'a> {
    /// Fails now, so that a long sweep does not end with nowhere to put its results.
    pub fn begin(
        junit: Option<&'a Path>,
        report: Option<&'a Path>,
        batch: &Batch,
    ) -> anyhow::Result<Self> {
        let mut results = Self { junit: None, report: None, made: 0 };
        if let Some(folder) = report {
            Output::folder(folder, Report::has_name).claim()?;
        }
        if let Some(path) = junit {
            Output::file(path).claim()?;
            // A script that stops early has not yet said which files it reads.
            ensure!(
                !holds_other_data(path),
                "{} is not XML, and may be an input: not overwriting it",
                path.display()
            );
        }
        if let Some(folder) = report {
            let report = Report::create(folder, batch.shard);
            results.report = Some((folder, Ok(report.with_context(|| cannot_write(folder))?)));
        }
        if let Some(path) = junit {
            check_writable(path).with_context(|| cannot_write(path))?;
            results.junit = Some((path, Ok(Junit::default())));
        }
        Ok(results)
    }

    /// Whether the next run that fails, and the next that passes, get a page.
    pub fn wants_page(&self) -> [bool; 2] {
        let report = self.report.as_ref().and_then(|(_, report)| report.as_ref().ok());
        [false, true].map(|has_passed| report.is_some_and(|report| report.has_room(has_passed)))
    }

    pub fn add(&mut self, place: usize, Outcome { run, page, .. }: Outcome) {
        self.made += 1;
        attempt(&mut self.junit, |junit| junit.add(place, &run));
        attempt(&mut self.report, |report| report.add(place, &run, page));
    }

    /// Writes each file that can be written, and returns why the others cannot.
    pub fn finish(mut self, batch: &Batch) -> Vec<anyhow::Error> {
        let unmade = batch.left_after(self.made);
        for &(script, count) in &unmade {
            attempt(&mut self.junit, |junit| junit.add_unmade(script.name(), count));
        }
        let junit = self.junit.map(|(path, junit)| {
            // A script may have read it meanwhile.
            Output::file(path).spare_inputs()?;
            let written = junit.and_then(|it| write_whole(path, |file| it.write_to(file)));
            written.with_context(|| cannot_write(path))
        });
        let report = self.report.map(|(folder, report)| {
            let index = report.and_then(|mut report| {
                report.add_unmade(unmade.iter().map(|(_, count)| count).sum());
                report.finish()
            });
            let index = index.with_context(|| cannot_write(folder))?;
            eprintln!("hcasim: the report is {}", index.display());
            anyhow::Ok(())
        });
        junit.into_iter().chain(report).filter_map(Result::err).collect()
    }
}

fn attempt<T>(
    file: &mut Option<(&Path, io::Result<T>)>,
    work: impl FnOnce(&mut T) -> io::Result<()>,
) {
    if let Some((_, state)) = file
        && let Ok(Err(error)) = state.as_mut().map(work)
    {
        *state = Err(error);
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn holds_other_data(path: &Path) -> bool {
    let first = || File::open(path).ok().and_then(|file| BufReader::new(file).bytes().next()?.ok());
    path.is_file() && first().is_some_and(|byte| byte != b'<')
}
