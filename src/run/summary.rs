//! A line for each run as it ends, then the failures and the totals.

use std::collections::HashSet;
use std::time::Duration;

use ib_protocol::text::printable;
use scenarios::{Batch, Run, Verdict};

use crate::status::Status;

/// In a sweep, later failures get only the command that repeats them.
const MAX_EXPLAINED: usize = 10;
/// How many diagnoses are kept in mind, so that other seeds do not repeat them.
const MAX_REMEMBERED: usize = 10_000;
const MAX_HEADLINE: usize = 1000;

#[derive(Default)]
pub struct Summary {
    planned: usize,
    shows_seeds: bool,
    shows_output: bool,
    passed: usize,
    diagnosed: HashSet<(String, String)>,
    failures: Vec<(Verdict, String)>,
}

fn checks(run: &Run) -> String {
    const MAX_LINES: usize = 10;
    let made = format!("{} check{}", run.checks, if run.checks == 1 { "" } else { "s" });
    let lines: Vec<_> = run.skipped_lines.iter().take(MAX_LINES).map(usize::to_string).collect();
    match run.skipped_lines.len() {
        0 => made,
        1 => format!("{made}, not that on line {}", lines[0]),
        2..=MAX_LINES => format!("{made}, not those on lines {}", lines.join(" ")),
        _ => format!("{made}, not those on lines {} …", lines.join(" ")),
    }
}

impl Summary {
    pub fn begin(batch: &Batch, shows_output: bool) -> Self {
        let planned = batch.runs().count();
        println!("running {planned} scenario{}", if planned == 1 { "" } else { "s" });
        Self { planned, shows_seeds: batch.seeds != (0..=0), shows_output, ..Self::default() }
    }

    pub fn add(&mut self, run: &Run, is_repeatable: bool) {
        let word = match run.verdict {
            Verdict::Passed => "ok",
            Verdict::Invalid => "INVALID",
            Verdict::NeverBooted => "NO BOOT",
            _ => "FAILED",
        };
        let seed = if self.shows_seeds { format!(", seed {}", run.seed) } else { String::new() };
        let title = format!("{}{seed}", printable(&run.name));
        println!("{word:<7} {title} ({}, {:.2} s)", checks(run), run.duration.as_secs_f64());
        for diagnosis in &run.diagnoses {
            if self.diagnosed.len() == MAX_REMEMBERED {
                self.diagnosed.clear();
            }
            if self.diagnosed.insert((run.name.clone(), diagnosis.clone())) {
                eprintln!("hcasim: {title}: {diagnosis}");
            }
        }
        let output: String = run.output.lines().map(|l| format!("\n  {}", printable(l))).collect();
        let repeat = format!("to repeat: {}", printable(&run.repeat));
        let Some(failure) = &run.failure else {
            self.passed += 1;
            if self.shows_output && !output.is_empty() {
                println!("{}", &output[1..]);
            }
            return;
        };
        let text = if self.failures.len() < MAX_EXPLAINED {
            let output = if output.is_empty() { output } else { format!("\nprinted:{output}") };
            let caveat = if is_repeatable { "" } else { "  # on the wall clock, so not exactly" };
            format!("\n---- {title} ----\n{failure}{output}\n{repeat}{caveat}")
        } else {
            let headline = failure.lines().next().unwrap_or_default();
            let shown = &headline[..headline.floor_char_boundary(MAX_HEADLINE)];
            let more = if shown.len() < headline.len() { "…" } else { "" };
            format!("\n---- {title} ----\n{shown}{more}\n{repeat}")
        };
        self.failures.push((run.verdict, text));
    }

    pub fn end(self, took: Duration) -> Status {
        self.failures.iter().for_each(|(_, text)| println!("{text}"));
        let (passed, failed) = (self.passed, self.failures.len());
        let left = match self.planned - passed - failed {
            0 => String::new(),
            count => format!(", {count} not run"),
        };
        let seconds = took.as_secs_f64();
        println!("\n{passed} passed, {failed} failed{left} in {seconds:.2} s");
        let has = |wanted| self.failures.iter().any(|&(verdict, _)| verdict == wanted);
        if has(Verdict::Invalid) {
            Status::BadInput
        } else if has(Verdict::NeverBooted) && !has(Verdict::Failed) {
            Status::NeverBooted
        } else if passed < self.planned {
            Status::Failed
        } else {
            Status::Success
        }
    }
}
