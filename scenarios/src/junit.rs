//! Results as JUnit XML, which CI systems read.

use std::io::{self, Read, Seek, SeekFrom, Write};

use maud::html;
use tempfile::SpooledTempFile;

use crate::markup::Text;
use crate::{Run, Verdict};

/// Past this, test cases wait in a temporary file, as a sweep may print more than memory holds.
const MAX_IN_MEMORY: usize = 64 << 20;

/// One test case for each run; runs may come in any order. A script that is wrong, or whose guest
/// never booted, is an error.
#[derive(Debug)]
pub struct Junit {
    failures: usize,
    errors: usize,
    seconds: f64,
    text: SpooledTempFile,
    /// Each case's place among the runs, and its start and length in `text`.
    cases: Vec<(usize, u64, u64)>,
}

impl Default for Junit {
    fn default() -> Self {
        let text = SpooledTempFile::new(MAX_IN_MEMORY);
        Self { failures: 0, errors: 0, seconds: 0.0, text, cases: Vec::new() }
    }
}

impl Junit {
    /// Adds a run. `place` orders them.
    pub fn add(&mut self, place: usize, run: &Run) -> io::Result<()> {
        let (name, time) = (Text(&run.name), run.duration.as_secs_f64());
        self.seconds += time;
        match run.verdict {
            Verdict::Passed => {}
            Verdict::Failed => self.failures += 1,
            _ => self.errors += 1,
        }
        let case = html! {
            testcase classname=(name) name={ (name) " (seed " (run.seed) ")" } assertions=(run.checks) time=(format!("{time:.3}")) {
                @if let Some(failure) = &run.failure {
                    @let message = Text(failure.lines().next().unwrap_or_default());
                    @let text = html! { (Text(failure)) "\nto repeat: " (Text(&run.repeat)) };
                    @if run.verdict == Verdict::Failed { failure message=(message) { (text) } }
                    @else { error message=(message) { (text) } }
                }
                @if !run.output.is_empty() { system-out { (Text(&run.output)) } }
                @if !run.diagnoses.is_empty() { system-err { (Text(&run.diagnoses.join("\n"))) } }
            } "\n"
        };
        self.push(place, &case.0)
    }

    /// Adds one error for a script's runs that were planned and not made.
    pub fn add_unmade(&mut self, name: &str, count: usize) -> io::Result<()> {
        self.errors += 1;
        let case = html! {
            testcase classname=(Text(name)) name={ (Text(name)) " (not run)" } time="0.000" {
                error message={ "interrupted: " (count) " of its runs not made" } {}
            } "\n"
        };
        self.push(usize::MAX, &case.0)
    }

    fn push(&mut self, place: usize, case: &str) -> io::Result<()> {
        self.cases.push((place, self.text.stream_position()?, case.len() as u64));
        self.text.write_all(case.as_bytes())
    }

    /// Writes the document.
    pub fn write_to(mut self, file: &mut dyn Write) -> io::Result<()> {
        let Self { failures, errors, seconds: time, .. } = self;
        let tests = self.cases.len();
        let totals =
            format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{time:.3}""#);
        writeln!(file, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(file, "<testsuites {totals}>\n  <testsuite name=\"hcasim\" {totals}>")?;
        self.cases.sort_unstable();
        for (_, start, length) in self.cases {
            self.text.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&mut self.text).take(length), file)?;
        }
        file.write_all(b"  </testsuite>\n</testsuites>\n")
    }
}
