//! Steps through a script for an image that can only be typed at.
//!
//! iPXE's shell knows no labels, so the order of commands is decided here. Each command, and each
//! `${setting}` in it, is still iPXE's to carry out.

use super::IpxeScript;

/// When a command runs, given how the last one on its line went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Always,
    AfterSuccess,
    AfterFailure,
}

#[derive(Default)]
struct Line {
    label: Option<String>,
    commands: Vec<(Condition, Vec<String>)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Run this, and tell [`Flow::ran`].
    Run(String),
    /// Have iPXE fill in the settings, and tell [`Flow::expanded`].
    Expand(String),
    End {
        success: bool,
    },
}

pub(super) struct Flow {
    lines: Vec<Line>,
    line: usize,
    /// The next command on the line.
    command: usize,
    success: bool,
}

impl Flow {
    pub fn new(script: &IpxeScript) -> Self {
        let lines = script.0.replace("\\\n", "").lines().map(Line::parse).collect();
        Self { lines, line: 0, command: 0, success: true }
    }

    pub fn step(&mut self) -> Step {
        while let Some(line) = self.lines.get(self.line) {
            let Some((condition, words)) = line.commands.get(self.command) else {
                if !self.success {
                    break;
                }
                (self.line, self.command) = (self.line + 1, 0);
                continue;
            };
            self.command += 1;
            match (condition, self.success, words.first().map(String::as_str)) {
                (Condition::AfterSuccess, false, _) | (Condition::AfterFailure, true, _) => {}
                (_, _, None) => self.success = true,
                (_, _, Some("goto" | "exit")) => return Step::Expand(words.join(" ")),
                _ => return Step::Run(words.join(" ")),
            }
        }
        Step::End { success: self.success }
    }

    pub fn ran(&mut self, success: bool) {
        self.success = success;
    }

    /// Carries out a `goto` or an `exit`.
    pub fn expanded(&mut self, command: &str) {
        match command.split_once(' ').unwrap_or((command, "")) {
            ("goto", label) => {
                let found = self.lines.iter().position(|line| line.label.as_deref() == Some(label));
                self.success = found.is_some();
                if let Some(line) = found {
                    (self.line, self.command) = (line, 0);
                }
            }
            (_, status) => {
                self.success = status.trim_start_matches("0x").bytes().all(|digit| digit == b'0');
                self.line = self.lines.len();
            }
        }
    }
}

impl Line {
    fn parse(text: &str) -> Self {
        let mut words = text.split_ascii_whitespace().peekable();
        let label = words.next_if(|word| word.starts_with(':')).map(|word| word[1..].to_owned());
        let mut commands = Vec::new();
        let mut current = (Condition::Always, Vec::new());
        for word in words.take_while(|word| !word.starts_with('#')) {
            let next = match word {
                ";" => Condition::Always,
                "&&" => Condition::AfterSuccess,
                "||" => Condition::AfterFailure,
                _ => {
                    current.1.push(word.to_owned());
                    continue;
                }
            };
            commands.push(std::mem::replace(&mut current, (next, Vec::new())));
        }
        commands.push(current);
        Self { label, commands }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The commands that run, of which those that start with "no" fail, and the result.
    fn run(body: &str) -> (String, bool) {
        let mut flow = Flow::new(&IpxeScript::new(&format!("#!ipxe\n{body}")).unwrap());
        let mut ran = Vec::new();
        loop {
            match flow.step() {
                Step::Run(command) => {
                    flow.ran(!command.starts_with("no"));
                    ran.push(command);
                }
                Step::Expand(command) => flow.expanded(&command.replace("${x}", "there")),
                Step::End { success } => return (ran.join(","), success),
            }
        }
    }

    #[test]
    fn commands_run_in_the_order_that_ipxe_gives_them() {
        for (body, ran, success) in [
            ("a  1 \\\n 2 # b ; c\n\nd", "a 1 2,d", true),
            ("no\na", "no", false),
            ("no ||\na && no2 && b || c ; d", "no,a,no2,c,d", true),
            ("a || b && c", "a,c", true),
            ("goto ${x} ; a\nb\n :there c\nexit\nd", "c", true),
            ("goto nowhere || a\ngoto nowhere\nb", "a", false),
            ("no || exit 0x0", "no", true),
            ("exit 10 || a\nb", "", false),
        ] {
            assert_eq!(run(body), (ran.to_owned(), success), "{body}");
        }
    }
}
