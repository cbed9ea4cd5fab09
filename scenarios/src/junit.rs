//! Results as JUnit XML, which CI systems read.

use std::fmt::Write as _;
use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use crate::{Run, Verdict};

/// Past this, test cases wait in a temporary file, as a sweep may print more than memory holds.
const MAX_IN_MEMORY: usize = 64 << 20;

/// One test case for each run. A script that is wrong, or whose guest never booted, is an error.
pub fn junit(runs: &[Run]) -> String {
    let mut totals = Totals::default();
    let cases: String = runs.iter().map(|run| totals.case(run)).collect();
    totals.head() + cases.as_str() + TAIL
}

/// The same as [`junit`], from runs that come one at a time and in any order.
#[derive(Debug)]
pub struct Junit {
    totals: Totals,
    text: SpooledTempFile,
    /// Each case's place among the runs, and its start and length in `text`.
    cases: Vec<(usize, u64, u64)>,
}

impl Default for Junit {
    fn default() -> Self {
        let text = SpooledTempFile::new(MAX_IN_MEMORY);
        Self { totals: Totals::default(), text, cases: Vec::new() }
    }
}

impl Junit {
    /// Adds a run. `place` orders them.
    pub fn add(&mut self, place: usize, run: &Run) -> io::Result<()> {
        let case = self.totals.case(run);
        self.push(place, &case)
    }

    /// Adds one error for a script's runs that were planned and not made.
    pub fn add_unmade(&mut self, name: &str, count: usize) -> io::Result<()> {
        (self.totals.tests, self.totals.errors) = (self.totals.tests + 1, self.totals.errors + 1);
        let name = escape(name);
        let case = format!(
            r#"    <testcase classname="{name}" name="{name} (not run)" time="0.000">
      <error message="interrupted: {count} of its runs not made"/>
    </testcase>
"#
        );
        self.push(usize::MAX, &case)
    }

    fn push(&mut self, place: usize, case: &str) -> io::Result<()> {
        self.cases.push((place, self.text.stream_position()?, case.len() as u64));
        self.text.write_all(case.as_bytes())
    }

    /// Writes the document.
    pub fn write_to(mut self, file: &mut dyn Write) -> io::Result<()> {
        file.write_all(self.totals.head().as_bytes())?;
        self.cases.sort_unstable();
        for (_, start, length) in self.cases {
            self.text.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&mut self.text).take(length), file)?;
        }
        file.write_all(TAIL.as_bytes())
    }
}

const TAIL: &str = "  </testsuite>\n</testsuites>\n";

#[derive(Debug, Default)]
struct Totals {
    tests: usize,
    failures: usize,
    errors: usize,
    time: f64,
}

impl Totals {
    fn head(&self) -> String {
        let Self { tests, failures, errors, time } = self;
        let totals =
            format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{time:.3}""#);
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  <testsuite name=\"hcasim\" {totals}>\n"
        )
    }

    /// Counts a run, and returns its test case.
    fn case(&mut self, run: &Run) -> String {
        let (name, seed, time) = (escape(&run.name), run.seed, run.duration.as_secs_f64());
        self.tests += 1;
        self.time += time;
        match run.verdict {
            Verdict::Passed => {}
            Verdict::Failed => self.failures += 1,
            _ => self.errors += 1,
        }
        let mut xml = String::new();
        let _ = writeln!(
            xml,
            r#"    <testcase classname="{name}" name="{name} (seed {seed})" assertions="{}" time="{time:.3}">"#,
            run.checks
        );
        if let Some(failure) = &run.failure {
            let tag = if run.verdict == Verdict::Failed { "failure" } else { "error" };
            let message = escape(failure.lines().next().unwrap_or_default());
            let text = escape(&format!("{failure}\nto repeat: {}", run.repeat));
            let _ = writeln!(xml, r#"      <{tag} message="{message}">{text}</{tag}>"#);
        }
        if !run.output.is_empty() {
            let _ = writeln!(xml, "      <system-out>{}</system-out>", escape(&run.output));
        }
        if !run.diagnoses.is_empty() {
            let diagnoses = escape(&run.diagnoses.join("\n"));
            let _ = writeln!(xml, "      <system-err>{diagnoses}</system-err>");
        }
        xml + "    </testcase>\n"
    }
}

/// XML cannot hold most control characters in any form, so they are written out.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\n' | '\t' => escaped.push(letter),
            ..' ' | '\u{fffe}' | '\u{ffff}' => escaped.extend(letter.escape_unicode()),
            _ => escaped.push(letter),
        }
    }
    escaped
}
