//! What `/proc` says about a program. Each answer is a convenience, so each may be missing.

use std::fs;

use rustix::process::Pid;

const MAX_ANCESTORS: usize = 64;

/// Such as `saquery (process 1234)`.
pub fn label(pid: Pid) -> String {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or("a program".into());
    format!("{} (process {pid})", name.trim_end().escape_debug())
}

/// The process, its parent, and so on.
pub fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let number = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Pid::from_raw(number.trim().parse().ok()?)
    };
    std::iter::successors(Some(pid), parent).take(MAX_ANCESTORS)
}
