//! Says on standard error what hcasim is waiting for.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A spinner on a terminal, which goes away when this is dropped.
pub struct Progress {
    spinner: ProgressBar,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let style = style.expect("the template is valid");
        Self { spinner: ProgressBar::new_spinner().with_style(style) }
    }

    /// A line that stays.
    pub fn say(&self, text: &str) {
        self.show(&format!("hcasim: {text}\n"));
    }

    /// Whole lines, as they are.
    pub fn show(&self, lines: &str) {
        self.spinner.suspend(|| eprint!("{lines}"));
    }

    /// A step of long work. It stays as a line, also when there is no terminal.
    pub fn log(&self, text: &str) {
        self.say(text);
        self.spin();
    }

    /// A short wait, which leaves no trace.
    pub fn step(&self, text: &str) {
        self.spinner.set_message(text.to_owned());
        self.spin();
    }

    fn spin(&self) {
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
