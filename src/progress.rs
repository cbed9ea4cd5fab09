//! Says on standard error what hcasim is waiting for.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A spinner on a terminal, which goes away when this is dropped.
pub struct Progress {
    spinner: ProgressBar,
    keep_steps: bool,
}

impl Progress {
    /// For long work: every step stays as a line, also when there is no terminal.
    pub fn logged() -> Self {
        Self::new(true)
    }

    /// For short waits, which leave no trace.
    pub fn transient() -> Self {
        Self::new(false)
    }

    fn new(keep_steps: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let style = style.expect("the template is valid");
        Self { spinner: ProgressBar::new_spinner().with_style(style), keep_steps }
    }

    /// A line that stays.
    pub fn say(&self, text: &str) {
        self.spinner.suspend(|| eprintln!("hcasim: {text}"));
    }

    pub fn step(&self, text: &str) {
        if self.keep_steps {
            self.say(text);
        } else {
            self.spinner.set_message(text.to_owned());
        }
        if std::io::stderr().is_terminal() {
            self.spinner.enable_steady_tick(Duration::from_millis(120));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
