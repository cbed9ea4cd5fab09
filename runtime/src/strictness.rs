//! Which diagnoses fail a run.

use ib_protocol::Severity;
use ib_protocol::diagnosis::Code;
use lab::LoggedDiagnosis;
use rustc_hash::FxHashSet;

use crate::Summary;
use crate::report::WRONG_PARTITIONS;

/// Which diagnoses fail a run. By default none does.
#[derive(Clone, Debug, Default)]
pub struct Strictness {
    /// Whether every driver mistake does, and a mistake in the partitions file.
    pub strict: bool,
    /// The codes that [`Self::strict`] lets pass.
    pub allowed: Vec<Code>,
    /// The codes that do in any case, whatever their severity.
    pub fatal: Vec<Code>,
}

impl Strictness {
    /// Why a lab with these diagnoses has failed: a line for each code that is not allowed.
    pub fn objections(&self, summary: &Summary) -> Vec<String> {
        let mut seen = FxHashSet::default();
        let firsts = summary.diagnoses.iter().filter(|it| seen.insert(it.diagnosis.code.name));
        firsts.filter_map(|logged| self.objection(logged)).collect()
    }

    /// Why this one fails a lab, if it does.
    pub fn objection(&self, logged: &LoggedDiagnosis) -> Option<String> {
        let code = logged.diagnosis.code;
        let rule = match self.strict && !self.allowed.contains(&code) {
            _ if self.fatal.contains(&code) => format!("--fail-on {}", code.name),
            true if code.severity == Severity::DriverMistake => {
                "--strict allows no driver mistake".to_owned()
            }
            true if code.name == WRONG_PARTITIONS => {
                "--strict allows no mistake in the partitions".to_owned()
            }
            _ => return None,
        };
        Some(format!("{rule}: {}: {}", logged.origin, logged.diagnosis))
    }
}
