//! Results as JUnit XML, which CI systems read.

use std::fmt::Write;

use crate::{Run, Verdict};

/// One test case for each run. A script that is wrong, or whose guest never booted, is an error.
pub fn junit(runs: &[Run]) -> String {
    let count = |wanted: Verdict| runs.iter().filter(|run| run.verdict == wanted).count();
    let (tests, failures) = (runs.len(), count(Verdict::Failed));
    let errors = tests - failures - count(Verdict::Passed);
    let time: f64 = runs.iter().map(|run| run.duration.as_secs_f64()).sum();
    let totals =
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{time:.3}""#);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  <testsuite name=\"hcasim\" {totals}>\n"
    );
    for run in runs {
        let (name, seed, time) = (escape(&run.name), run.seed, run.duration.as_secs_f64());
        let _ = writeln!(
            xml,
            r#"    <testcase classname="{name}" name="{name} (seed {seed})" time="{time:.3}">"#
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
        xml += "    </testcase>\n";
    }
    xml + "  </testsuite>\n</testsuites>\n"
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
