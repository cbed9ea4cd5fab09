//! Diagnoses for people: as they happen, and summed up at the end.

use std::fmt;
use std::io::{self, Write};

use ib_protocol::Severity;
use lab::fault::FaultStatus;
use lab::{Lab, LoggedDiagnosis};
use rustc_hash::FxHashMap;
use serde_json::Value;

/// A lab whose partitions are not as their file says tests something else than was meant.
pub(crate) const WRONG_PARTITIONS: &str = "partition-file";

/// How many diagnoses of one code from one card are printed.
const PRINTED_OF_EACH: u64 = 3;
/// Each of these is another mistake in a file, which its author will want to mend at one go.
const PRINTED_OF_PARTITIONS: u64 = 50;
/// The notes that explain an error or a figure that a program gets, so they are always printed.
const EXPLANATIONS: [&str; 5] =
    ["mtu-mismatch", "no-neighbour", "retries-exceeded", "connection-rejected", "host-too-slow"];

fn is_shown(code: &str, is_note: bool, with_notes: bool) -> bool {
    !is_note || with_notes || EXPLANATIONS.contains(&code)
}

/// Prints the first few diagnoses of each kind as they happen.
pub struct Printer {
    output: Box<dyn Write + Send>,
    with_notes: bool,
    /// By origin and code.
    printed: FxHashMap<(String, String), u64>,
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
            self.print(&news.origin, code.name, code.severity == Severity::Note, &news.diagnosis);
        }
    }

    /// Prints a `diagnosis` event that has come from a lab's control socket.
    pub fn print_event(&mut self, event: &Value) {
        let [node, code, severity, message] = ["node", "code", "severity", "message"]
            .map(|field| event[field].as_str().unwrap_or_default());
        let is_note = severity == Severity::Note.to_string();
        self.print(node, code, is_note, &format_args!("{severity} [{code}] {message}"));
    }

    fn print(&mut self, origin: &str, code: &str, is_note: bool, text: &dyn fmt::Display) {
        if !is_shown(code, is_note, self.with_notes) {
            return;
        }
        let printed = self.printed.entry((origin.to_owned(), code.to_owned())).or_default();
        *printed += 1;
        let count = *printed;
        let most = if code == WRONG_PARTITIONS { PRINTED_OF_PARTITIONS } else { PRINTED_OF_EACH };
        if count <= most {
            self.line(format_args!("{origin}: {text}"));
        } else if count == most + 1 {
            self.line(format_args!("{origin}: from here on, [{code}] is only counted"));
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
        for logged in &self.diagnoses {
            let code = logged.diagnosis.code;
            if !is_shown(code.name, code.severity == Severity::Note, with_notes) {
                continue;
            }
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
