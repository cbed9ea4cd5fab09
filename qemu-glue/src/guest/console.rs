//! A guest's serial console: kept, logged, and scanned for the kernel's reports of its own bugs.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::Write;

const LINE_LIMIT: usize = 1024;
const KEPT_LINES: usize = 50_000;
/// The first half explain how it began. The latest half are news in a lab that stays up.
const KEPT_REPORTS: usize = 32;
const REPORT_LINES: usize = 150;
/// A driver's last words before a report often explain it.
const LEAD_IN: usize = 5;

/// What follows iPXE's name, which a build can change.
pub(super) const IPXE_STARTS: &str = " initialising devices";
const PANIC: &str = "Kernel panic - not syncing";
const PANIC_END: &str = "---[ end Kernel panic";
/// How the kernel's reports begin. KASAN, KCSAN and KFENCE use "BUG:", and lockdep "WARNING:".
const REPORT_STARTS: &[&str] = &[
    PANIC,
    "BUG:",
    "BUG ",
    "WARNING:",
    "Oops",
    "UBSAN:",
    "kernel BUG at",
    "general protection fault",
    "INFO: trying to register non-static key",
];
/// These say only that something has taken too long. If it goes on, the kernel says so again.
const STALL_STARTS: &[&str] = &["watchdog: BUG:", "INFO: task ", "rcu: INFO:"];

/// One line of a guest's console.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsoleLine {
    /// The kernel's log level, from 0 (emergency) over 4 (warning) to 7; `None` for other text.
    pub level: Option<u8>,
    /// The line with its time stamp.
    pub text: String,
}

impl ConsoleLine {
    /// Reads a line of a kernel that runs with `console_msg_format=syslog`.
    fn parse(bytes: &[u8]) -> Self {
        // Control characters would act on the user's terminal when the line is shown.
        let line =
            String::from_utf8_lossy(bytes).replace(|c: char| c.is_control() && c != '\t', "");
        let tagged = line.strip_prefix('<').and_then(|rest| rest.split_once('>'));
        match tagged.and_then(|(priority, text)| Some((priority.parse::<u8>().ok()?, text))) {
            Some((priority, text)) => Self { level: Some(priority & 7), text: text.to_owned() },
            None => Self { level: None, text: line },
        }
    }

    /// The line without its time stamp and caller.
    pub fn message(&self) -> &str {
        let is_stamp = |s: &str| s.chars().all(|c| c.is_ascii_digit() || " .TC".contains(c));
        let mut rest = self.text.as_str();
        while let Some((stamp, after)) = rest.strip_prefix('[').and_then(|r| r.split_once(']'))
            && is_stamp(stamp)
        {
            rest = after;
        }
        rest.trim_start()
    }
}

/// A panic, oops, warning, or report from a sanitizer or lockdep.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelReport {
    /// Its place among the guest's reports, from 1.
    pub number: u64,
    /// The line that gave it away.
    pub title: String,
    /// That part of the console.
    pub lines: Vec<String>,
}

impl fmt::Display for KernelReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.title, indented(&self.lines))
    }
}

#[derive(Default)]
pub(super) struct Console {
    pub log: Option<File>,
    pub lines: VecDeque<ConsoleLine>,
    /// How many earlier lines there were.
    pub dropped: usize,
    pub reports: Vec<KernelReport>,
    /// Whether the kernel has begun to panic, and whether it has said all that it will.
    pub panicked: bool,
    pub halted: bool,
    /// Whether iPXE has started since Linux's agent last did.
    pub is_in_ipxe: bool,
    /// The guest has been waiting for hcasim, so a stall is not its kernel's bug.
    pub excuses_stalls: bool,
    partial: Vec<u8>,
    in_report: bool,
}

impl Console {
    pub fn feed(&mut self, bytes: &[u8]) {
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.write_all(bytes)) {
            tracing::warn!("the console log ends here: {error}");
            self.log = None;
        }
        for &byte in bytes {
            if byte == b'\n' {
                let line = ConsoleLine::parse(&self.partial);
                self.partial.clear();
                self.add(line);
            } else if self.partial.len() < LINE_LIMIT {
                self.partial.push(byte);
            }
        }
    }

    /// The last `count` lines.
    pub fn tail(&self, count: usize) -> Vec<String> {
        let skipped = self.lines.len().saturating_sub(count);
        self.lines.iter().skip(skipped).map(|line| line.text.clone()).collect()
    }

    fn add(&mut self, line: ConsoleLine) {
        tracing::debug!("{}", line.text);
        let message = line.message();
        self.panicked |= message.starts_with(PANIC);
        self.is_in_ipxe |= line.level.is_none() && message.contains(IPXE_STARTS);
        self.halted |= message.starts_with(PANIC_END);
        let is_one_of = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
        let starts = is_one_of(REPORT_STARTS) || (is_one_of(STALL_STARTS) && !self.excuses_stalls);
        if starts && !self.in_report {
            let number = self.reports.last().map_or(1, |last| last.number + 1);
            if self.reports.len() == KEPT_REPORTS {
                self.reports.remove(KEPT_REPORTS / 2);
            }
            self.reports.push(KernelReport {
                number,
                title: message.into(),
                lines: self.tail(LEAD_IN),
            });
            self.in_report = true;
        }
        if self.in_report
            && let Some(report) = self.reports.last_mut()
        {
            report.lines.push(line.text.clone());
            // A sanitizer ends with a rule; lockdep has a shorter one inside its report.
            let rule = message.len() > 60 && message.bytes().all(|byte| byte == b'=');
            let ends = message.starts_with("---[ end") || rule;
            self.in_report = !ends && report.lines.len() < REPORT_LINES;
        }
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
            self.dropped += 1;
        }
        self.lines.push_back(line);
    }
}

pub(super) fn indented(lines: &[String]) -> String {
    lines.iter().map(|line| format!("  | {line}")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn console(text: &str) -> Console {
        let mut console = Console::default();
        text.as_bytes().chunks(7).for_each(|chunk| console.feed(chunk));
        console
    }

    #[test]
    fn each_kind_of_report_is_found() {
        for title in [
            "WARNING: CPU: 0 PID: 7 at drivers/x.c:1 probe+0x1/0x2 [mlx4_core]",
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in probe+0x1/0x2",
            "BUG kmalloc-64 (Not tainted): Poison overwritten",
            "UBSAN: shift-out-of-bounds in x.c:1:2",
            "Oops: general protection fault, maybe for address 0x1: 0000 [#1]",
            "kernel BUG at x.c:1!",
            "INFO: task modprobe:90 blocked for more than 120 seconds.",
        ] {
            let seen = console(&format!("<6>[ 1.0] before\r\n<4>[    1.25][  T7] {title}\r\n"));
            assert_eq!(seen.reports[0].title, title);
            assert_eq!(seen.reports[0].lines[0], "[ 1.0] before");
            assert!(!seen.panicked);
        }
    }

    #[test]
    fn a_pause_excuses_stalls_alone() {
        let text = "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!\nWARNING: CPU: 0\n";
        let mut paused = Console { excuses_stalls: true, ..Console::default() };
        paused.feed(text.as_bytes());
        assert_eq!(paused.reports[0].title, "WARNING: CPU: 0");
        assert!(console(text).reports[0].title.contains("soft lockup"));
    }

    #[test]
    fn ordinary_lines_are_not_reports() {
        let seen = console(
            "<4>[ 0.1] RETBleed: WARNING: Spectre v2 mitigation\n<6>[ 0.2] DEBUG: on\n\x1b[2Jplain\n",
        );
        assert!(seen.reports.is_empty());
        let levels: Vec<_> = seen.lines.iter().map(|line| line.level).collect();
        assert_eq!(levels, [Some(4), Some(6), None]);
        assert_eq!(seen.lines[2].text, "[2Jplain");
    }

    #[test]
    fn a_report_ends_at_its_marker_and_a_panic_halts() {
        let seen = console(
            "WARNING: one\n trace\n---[ end trace 0 ]---\nlater\n\
             Kernel panic - not syncing: two\n---[ end Kernel panic - not syncing: two ]---\n",
        );
        assert_eq!(seen.reports[0].lines, ["WARNING: one", " trace", "---[ end trace 0 ]---"]);
        assert_eq!(seen.reports.len(), 2);
        assert!(seen.panicked && seen.halted);
    }

    #[test]
    fn the_first_and_the_latest_reports_are_kept() {
        let seen = console(&"WARNING: again\n---[ end trace 0 ]---\n".repeat(100));
        assert!(seen.reports.iter().map(|report| report.number).eq((1..=16).chain(85..=100)));
    }

    #[test]
    fn a_flood_takes_bounded_memory() {
        let seen = console(&("BUG: x\n".repeat(KEPT_LINES + 1) + &"y".repeat(5 * LINE_LIMIT)));
        assert_eq!((seen.lines.len(), seen.reports.len()), (KEPT_LINES, KEPT_REPORTS));
        assert_eq!(seen.partial.len(), LINE_LIMIT);
    }
}
