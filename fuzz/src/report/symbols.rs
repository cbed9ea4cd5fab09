//! Gives the frames of a report their files and lines.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{FAULTING, Report};

impl Report {
    /// Adds files, lines and inlined functions to the frames.
    pub fn symbolise(&mut self, image: &Path) {
        let lines: Vec<&str> = self.text.lines().collect();
        let mut command = Command::new("addr2line");
        command.args(["--addresses", "--functions", "--inlines", "--pretty-print", "--exe"]);
        command.arg(image).arg("0").args(lines.iter().filter_map(|line| place_in(line)));
        // Out of a Ctrl-C's reach, as a finding is saved only once.
        let Ok(output) = command.process_group(0).output() else {
            return tracing::warn!("a report has no line numbers: install binutils, for addr2line");
        };
        let output = String::from_utf8_lossy(&output.stdout);
        let mut answers = output.split("\n0x").skip(1);

        let mut text = String::new();
        for line in lines {
            let answer = place_in(line).and_then(|_| answers.next()?.split_once(": "));
            let calls = answer.map(|(_, calls)| calls).filter(|calls| !calls.contains("??"));
            if calls.is_none() || line.starts_with(FAULTING) {
                text += &format!("{line}\n");
            }
            text.extend(calls.into_iter().flat_map(str::lines).map(source_line));
        }
        self.text = text;
    }
}

/// Tidies `(inlined by) function at /cache/uml-build/./folder/file.c:12 (discriminator 3)`.
fn source_line(call: &str) -> String {
    let call = call.trim_start().trim_start_matches("(inlined by) ");
    let (function, place) = call.split_once(" at ").unwrap_or((call, ""));
    let place = place.rsplit("uml-build/").next().unwrap_or_default().trim_start_matches("./");
    format!("  {function} {}\n", place.split(" (").next().unwrap_or_default())
}

/// What to ask addr2line about a frame: ` [<6012abcd>] f+0x12/0x80`, or only ` f+0x12/0x80`.
fn place_in(line: &str) -> Option<String> {
    let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
    // A return address is one past its call.
    if let Some((address, _)) =
        line.trim_start().strip_prefix("[<").and_then(|it| it.split_once('>'))
    {
        return Some(format!("0x{:x}", number(address)?.checked_sub(1)?));
    }
    let (frame, back) = match line.strip_prefix(FAULTING) {
        Some(rest) => (rest.rsplit(':').next()?, 0),
        None => (line.trim_start(), 1),
    };
    let (function, offset) = frame.split_once('/')?.0.split_once("+0x")?;
    let is_name = function.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    Some(format!("{function}+{:#x}", number(offset)?.checked_sub(back)?)).filter(|_| is_name)
}
