//! Says how far a long check has come.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use crate::progress::Progress;

/// With no terminal, a line is written this often.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Meter {
    progress: Progress,
    last_line: Option<Instant>,
}

impl Meter {
    pub fn new() -> Self {
        let last_line = (!std::io::stderr().is_terminal()).then(Instant::now);
        Self { progress: Progress::new(), last_line }
    }

    pub fn step(&mut self, text: &str) {
        self.progress.step(text);
        if let Some(last) = self.last_line.as_mut().filter(|last| last.elapsed() >= LINE_INTERVAL) {
            *last = Instant::now();
            self.progress.say(text);
        }
    }

    pub fn count(&mut self, what: &str, done: u64, total: u64) {
        self.step(&format!("{what}: {done} of {total}"));
    }
}
