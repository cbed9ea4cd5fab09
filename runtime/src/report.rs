//! Diagnoses for people: as they happen, and summed up at the end.

use std::fmt;
use std::io::{self, Write};

use ib_protocol::Severity;
use ib_protocol::diagnosis::Code;
use lab::fault::FaultStatus;
use lab::{CardId, Lab, LoggedDiagnosis};
use rustc_hash::FxHashMap;

/// A lab whose partitions are not as their file says tests something else than was meant.
pub(crate) const WRONG_PARTITIONS: &str = "partition-file";

/// How many diagnoses of one code from one card are printed.
const PRINTED_OF_EACH: u64 = 3;
/// Each of these is another mistake in a file, which its author will want to mend at one go.
const PRINTED_OF_PARTITIONS: u64 = 50;
/// The notes that explain an error that a program gets, so they are always printed.
const EXPLANATIONS: [&str; 2] = ["retries-exceeded", "connection-rejected"];

fn is_shown(code: Code, with_notes: bool) -> bool {
    code.severity != Severity::Note || with_notes || EXPLANATIONS.contains(&code.name)
}

/// Prints the first few diagnoses of each kind as they happen.
pub struct Printer {
    output: Box<dyn Write + Send>,
    with_notes: bool,
    printed: FxHashMap<(Option<CardId>, &'static str), u64>,
}

impl Printer {
    /// Prints driver mistakes and application errors to `output`, and notes too if `with_notes`.
    pub fn new(output: impl Write + Send + 'static, with_notes: bool) -> Self {
        Self { output: Box::new(output), with_notes, printed: FxHashMap::default() }
    }

    /// Prints what `lab` has diagnosed since the last call.
    pub fn catch_up(&mut self, lab: &mut Lab) {
        while let Some(news) = lab.poll_diagnosis() {
            let code = news.diagnosis.code;
            if !is_shown(code, self.with_notes) {
                continue;
            }
            let printed = self.printed.entry((news.card, code.name)).or_default();
            *printed += 1;
            let (count, origin) = (*printed, &news.origin);
            let most =
                if code.name == WRONG_PARTITIONS { PRINTED_OF_PARTITIONS } else { PRINTED_OF_EACH };
            if count <= most {
                self.line(format_args!("{origin}: {}", news.diagnosis));
            } else if count == most + 1 {
                self.line(format_args!("{origin}: from here on, [{}] is only counted", code.name));
            }
        }
    }

    pub(crate) fn line(&mut self, text: fmt::Arguments<'_>) {
        // One write, so that other threads' lines do not cut in. A closed log stops no lab.
        let _ = self.output.write_all(format!("hcasim: {text}\n").as_bytes());
    }
}

impl Default for Printer {
    /// Prints to standard error, without notes.
    fn default() -> Self {
        Self::new(io::stderr(), false)
    }
}

/// What a lab diagnosed over its whole life.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The first of each kind, with its count, in order of appearance.
    pub diagnoses: Vec<LoggedDiagnosis>,
    /// The faults that were injected and changed nothing.
    pub never_fired: Vec<FaultStatus>,
}

impl Summary {
    /// What `lab` has diagnosed so far.
    pub fn of(lab: &Lab) -> Self {
        let never_fired = lab.faults().filter(|fault| fault.fired == 0).cloned().collect();
        Self { diagnoses: lab.diagnoses().to_vec(), never_fired }
    }

    /// The first diagnosis of each code from each card, and how many there were. Notes are left out
    /// as [`Printer`] leaves them out.
    pub fn lines(&self, with_notes: bool) -> Vec<String> {
        let (mut firsts, mut counts) = (Vec::new(), FxHashMap::<_, u64>::default());
        let key = |logged: &LoggedDiagnosis| (logged.card, logged.diagnosis.code.name);
        for logged in self.diagnoses.iter().filter(|it| is_shown(it.diagnosis.code, with_notes)) {
            let count = counts.entry(key(logged)).or_default();
            firsts.extend((*count == 0).then_some(logged));
            *count += logged.count;
        }
        let line = |logged: &LoggedDiagnosis| match counts[&key(logged)] {
            1 => format!("{}: {}", logged.origin, logged.diagnosis),
            count => format!("{}: {} ({count} in all)", logged.origin, logged.diagnosis),
        };
        firsts.into_iter().map(line).collect()
    }
}

impl fmt::Display for Summary {
    /// One line for each card and code, notes apart, and for each fault that never fired;
    /// nothing at all after a clean run.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut totals = std::collections::BTreeMap::new();
        for logged in &self.diagnoses {
            let code = logged.diagnosis.code;
            if code.severity != Severity::Note {
                *totals.entry((logged.card, &logged.origin, code)).or_insert(0) += logged.count;
            }
        }
        for ((_, origin, code), count) in totals {
            writeln!(f, "hcasim: {origin}: {count} in all: {} [{}]", code.severity, code.name)?;
        }
        for fault in &self.never_fired {
            writeln!(f, "hcasim: fault {} never fired: {}", fault.id.0, fault.injection)?;
        }
        Ok(())
    }
}
