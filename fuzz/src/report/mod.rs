//! Finds a kernel's report in its console output, and names it so that like ones get like titles.

mod symbols;

use std::collections::BTreeSet;

use ib_protocol::text::printable;

/// The driver's own messages often say what led up to a report.
const LINES_BEFORE: usize = 30;
const MAX_LINES: usize = 400;
const MAX_LOCKS: usize = 8;
const MAX_TITLE: usize = 120;
/// Functions with these prefixes name a finding, where its stack has one.
const DRIVER_PREFIXES: &[&str] = &["mlx4_", "mlx5_", "mlx5r_", "ib_", "rdma_", "ipoib_"];
/// Starts the line that names the instruction at fault.
const FAULTING: &str = "RIP: ";
const AGENT_PANIC: &str = "not syncing: hcasim: ";
const BLOCKED: &str = "hang: blocked";
/// User-Mode Linux warns of any register outside a BAR. A real bus has no such check.
const IOMEM_WARNING: &str = "WARNING at logic_iomem.c:";
const LOCKDEP_WORDS: &[&str] = &["lock", "RCU", "Invalid wait context"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Kind {
    Kasan,
    Ubsan,
    Lockdep,
    Warning,
    Oops,
    Hang,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub kind: Kind,
    pub title: String,
    pub text: String,
    /// The innermost function of the RDMA drivers.
    pub function: Option<String>,
    /// The locks of a cycle that lockdep has seen.
    pub locks: Vec<String>,
    /// Whether User-Mode Linux has caused it, so that no other machine would report it.
    pub is_artefact: bool,
}

impl Report {
    /// The first report in `console`. A kernel goes on after one of lockdep's, which gives way to
    /// the next if it is an artefact or a mere prediction.
    pub fn find(console: &str) -> Option<Self> {
        // Without the frames that are guesses.
        let lines: Vec<&str> = console.lines().filter(|line| !line.contains("] ? ")).collect();
        let headlines = lines.iter().enumerate().filter_map(|(at, it)| Some((at, headline(it)?)));
        let mut headlines = headlines.peekable();
        let mut predicted: Option<(usize, Vec<String>)> = None;
        loop {
            let (start, (kind, what)) = headlines.next()?;
            let next = headlines.peek().map(|(at, _)| *at).filter(|_| kind == Kind::Lockdep);
            let mut report = Self::at(&lines[..next.unwrap_or(lines.len())], start, kind, &what);
            if next.is_some() && report.is_artefact {
                continue;
            } else if next.is_some() && is_prediction(&what) {
                predicted = Some((start, report.locks));
                continue;
            }
            let mut first = start;
            if let Some(prediction) = predicted.filter(|_| kind == Kind::Hang) {
                (first, report.locks) = prediction;
            }
            let shown = lines[first.saturating_sub(LINES_BEFORE)..].iter().take(MAX_LINES);
            report.text = shown.map(|line| printable(line) + "\n").collect();
            return Some(report);
        }
    }

    /// The one that runs from `start` to the end of `lines`, as yet with no text.
    fn at(lines: &[&str], start: usize, kind: Kind, what: &str) -> Self {
        // An oops gives its registers ahead of its headline.
        let registers =
            lines[..start].iter().rev().take(16).find(|line| line.starts_with(FAULTING));
        let stack = registers.filter(|_| kind == Kind::Oops).into_iter().chain(&lines[start..]);
        let functions: Vec<&str> = stack.filter_map(|line| function_in(line)).collect();
        let drivers = functions.iter().position(|name| {
            DRIVER_PREFIXES.iter().any(|prefix| name.trim_start_matches('_').starts_with(prefix))
        });
        let function = drivers.map(|place| printable(functions[place]));
        let wait = blocked_on(&functions, drivers).filter(|_| what == BLOCKED);
        let wait = wait.map(|name| format!(" on {name}")).unwrap_or_default();
        let place = function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let is_lockdeps = kind == Kind::Lockdep || what.starts_with("WARNING at lockdep.c:");
        Self {
            kind,
            title: printable(&format!("{what}{wait}{place}")).chars().take(MAX_TITLE).collect(),
            text: String::new(),
            function,
            locks: locks_in(&lines[start..]),
            is_artefact: what.starts_with(IOMEM_WARNING)
                || is_lockdeps && is_from_signal_handler(&functions),
        }
    }

    /// What the agent said, if this is its own panic and so no fault of the driver.
    pub fn agents_complaint(&self) -> Option<&str> {
        let complaint = self.text.lines().find_map(|line| line.split_once(AGENT_PANIC));
        complaint.filter(|_| self.title.starts_with("oops: hcasim")).map(|(_, cause)| cause)
    }

    /// A name for its file.
    pub fn slug(&self) -> String {
        let is_kept = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let words = self.title.split(|c| !is_kept(c)).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").to_lowercase()
    }
}

/// Whether a stack shows the handler of a fault turning interrupts on, which only it does.
fn is_from_signal_handler(functions: &[&str]) -> bool {
    functions.windows(2).any(|pair| pair == ["unblock_signals_trace", "sig_handler_common"])
}

/// Whether lockdep says only that a deadlock could happen.
fn is_prediction(what: &str) -> bool {
    ["lockdep: possible circular", "lockdep: possible recursive"]
        .iter()
        .any(|it| what.starts_with(it))
}

/// The classes in lockdep's chain, from lines like `-> #1 (&a->lock#2){+.+.}-{3:3}:`.
fn locks_in(lines: &[&str]) -> Vec<String> {
    let class = |line: &&str| {
        let name = line.strip_prefix("-> #")?.split_once(" (")?.1.rsplit_once("){")?.0;
        Some(printable(name.split('#').next()?))
    };
    BTreeSet::from_iter(lines.iter().filter_map(class)).into_iter().take(MAX_LOCKS).collect()
}

/// What the driver's function has called, or with no such function, what calls the scheduler.
fn blocked_on<'a>(functions: &[&'a str], drivers: Option<usize>) -> Option<&'a str> {
    let is_schedulers = |name: &str| name.contains("sched") || name.contains("switch");
    match drivers {
        Some(place) => functions.get(place.checked_sub(1)?).copied(),
        None => functions.iter().copied().find(|name| !is_schedulers(name)),
    }
}

/// The kind of report that a line starts, and its words without what differs from run to run.
fn headline(line: &str) -> Option<(Kind, String)> {
    let before = |text: &str, ends: &[&str]| {
        let end = ends.iter().filter_map(|end| text.find(end)).min().unwrap_or(text.len());
        text[..end].trim().to_owned()
    };
    // A report's file and line, without the folders or the column.
    let source = |text: &str| {
        let word = text.split(' ').find(|word| word.contains(".c:") || word.contains(".h:"))?;
        let parts = word.rsplit('/').next()?.split(':');
        Some(parts.take(2).collect::<Vec<_>>().join(":"))
    };
    Some(if let Some(rest) = line.strip_prefix("BUG: KASAN: ") {
        (Kind::Kasan, format!("KASAN: {}", before(rest, &[" in ", " on "])))
    } else if let Some(rest) = line.strip_prefix("UBSAN: ") {
        let what = before(rest, &[" in "]);
        // One function may shift by a dozen fields of a mailbox.
        match source(rest).filter(|_| what != "shift-out-of-bounds") {
            Some(source) => (Kind::Ubsan, format!("UBSAN: {what} at {source}")),
            None => (Kind::Ubsan, format!("UBSAN: {what}")),
        }
    } else if let Some(rest) = line.strip_prefix("WARNING: ") {
        match source(rest) {
            Some(source) => (Kind::Warning, format!("WARNING at {source}")),
            None => (Kind::Lockdep, format!("lockdep: {}", before(rest, &["!", ":"]))),
        }
    } else if let Some(rest) = line.strip_prefix("BUG: ") {
        let is_about_locks = LOCKDEP_WORDS.iter().any(|word| rest.contains(word));
        let kind = if is_about_locks { Kind::Lockdep } else { Kind::Oops };
        (kind, format!("BUG: {}", before(rest, &[" at ", " on ", ":", "!", " in "])))
    } else if line.starts_with("INFO: trying to register non-static key") {
        (Kind::Lockdep, "lockdep: a lock is not initialised".to_owned())
    } else if let Some(rest) = line.strip_prefix("HANG: ") {
        (Kind::Hang, format!("hang: {rest}"))
    } else {
        let rest = line.strip_prefix("Kernel panic - not syncing: ")?;
        (Kind::Oops, format!("oops: {}", before(rest, &[" at ", ":", ","])))
    })
}

/// The function that a line names as `function+0x12/0x80`.
fn function_in(line: &str) -> Option<&str> {
    let (before, _) = line.split_once("+0x")?;
    before.rsplit([' ', ':']).next()?.split('.').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STACK: &str = "Call Trace:\n [<600a1>] ? mlx4_stale+0x1/0x9\n [<600b2>] kfree+0x2/0x9\n \
        [<600c3>] __mlx4_free.part.0+0x3/0x9\n [<600d4>] mlx4_outer+0x4/0x9\n";

    #[test]
    fn titles_leave_out_what_differs_between_runs() {
        for (headline, kind, title) in [
            ("BUG: KASAN: double-free in kfree+0x1/0x2", Kind::Kasan, "KASAN: double-free"),
            (
                "UBSAN: shift-out-of-bounds in a/fw.c:12:3",
                Kind::Ubsan,
                "UBSAN: shift-out-of-bounds",
            ),
            ("UBSAN: array-index in a/eq.c:7:31", Kind::Ubsan, "UBSAN: array-index at eq.c:7"),
            ("WARNING: CPU: 0 PID: 9 at mm/a.c:51 f+0x1/0x2", Kind::Warning, "WARNING at a.c:51"),
            ("WARNING: held lock freed!", Kind::Lockdep, "lockdep: held lock freed"),
            (
                "INFO: trying to register non-static key.",
                Kind::Lockdep,
                "lockdep: a lock is not initialised",
            ),
            ("BUG: failure at a/b.c:3/f()!", Kind::Oops, "BUG: failure"),
            ("HANG: the driver loops", Kind::Hang, "hang: the driver loops"),
            ("Kernel panic - not syncing: Fault at 0x8, ip 0x6", Kind::Oops, "oops: Fault"),
        ] {
            let report = Report::find(&format!("mlx4_core: before\n{headline}\n{STACK}")).unwrap();
            assert_eq!((report.kind, report.title), (kind, format!("{title} in __mlx4_free")));
            assert!(report.text.starts_with("mlx4_core: before\n"));
        }
    }

    fn frames(functions: &str) -> String {
        functions.split(' ').map(|name| format!(" [<600a1>] {name}+0x1/0x9\n")).collect()
    }

    #[test]
    fn a_hang_is_titled_by_where_it_waits() {
        let title = |tasks: &[&str]| {
            let stacks = tasks.iter().map(|task| format!("task:a state:D\n{}", frames(task)));
            Report::find(&format!("HANG: blocked\n{}", stacks.collect::<String>())).unwrap().title
        };
        let agent = "__switch_to __schedule schedule rtnl_lock set_interfaces";
        let driver = "__schedule wait_for_completion __flush_workqueue mlx4_inner mlx4_outer";
        assert_eq!(title(&[agent, driver]), "hang: blocked on __flush_workqueue in mlx4_inner");
        assert_eq!(title(&[agent]), "hang: blocked on rtnl_lock");
    }

    #[test]
    fn a_deadlock_that_comes_true_keeps_the_locks_of_its_prediction() {
        let prediction = format!(
            "WARNING: possible circular locking dependency detected\n\
             -> #1 (&b->lock#2){{+.+.}}-{{3:3}}:\n-> #0 ((wq_completion)a){{+.+.}}-{{0:0}}:\n{STACK}"
        );
        let alone = Report::find(&prediction).unwrap();
        assert_eq!(
            (alone.kind, &alone.locks[..]),
            (Kind::Lockdep, &["&b->lock", "(wq_completion)a"].map(String::from)[..])
        );

        let hang = format!("{prediction}HANG: blocked\n{}", frames("mutex_lock mlx5_b"));
        let hang = Report::find(&hang).unwrap();
        assert_eq!(
            (&*hang.title, &hang.locks),
            ("hang: blocked on mutex_lock in mlx5_b", &alone.locks)
        );
        assert!(hang.text.contains("possible circular"));

        let unrelated =
            Report::find(&format!("{prediction}BUG: KASAN: double-free in f\n")).unwrap();
        assert_eq!((unrelated.kind, unrelated.locks.len()), (Kind::Kasan, 0));
    }

    #[test]
    fn artefacts_of_user_mode_linux_are_told_apart_and_hide_nothing() {
        let is_artefact = |console: &str| Report::find(console).unwrap().is_artefact;
        let warning = |file| format!("WARNING: CPU: 0 PID: 1 at {file}:74 f+0x1/0x2\n");
        assert!(is_artefact(&(warning("lib/logic_iomem.c") + STACK)));
        assert!(!is_artefact(&(warning("mm/page_alloc.c") + STACK)));

        let fault = frames("unblock_signals_trace sig_handler_common sig_handler mlx4_a");
        let interrupt = frames("mlx4_a sigio_handler sig_handler_common unblock_signals");
        let splat = "WARNING: inconsistent lock state\n";
        assert!(is_artefact(&(warning("kernel/locking/lockdep.c") + fault.as_str())));
        assert!(is_artefact(&format!("{splat}{fault}")));
        assert!(!is_artefact(&format!("{splat}{interrupt}")));
        let oops = format!("{splat}{fault}Kernel panic - not syncing: Segfault\n{STACK}");
        let oops = Report::find(&oops).unwrap();
        assert_eq!((&*oops.title, oops.is_artefact), ("oops: Segfault in __mlx4_free", false));
    }

    #[test]
    fn the_drivers_own_errors_are_no_report() {
        assert_eq!(Report::find("mlx4_core 0000:00:00.0: command 0x4 timed out\n"), None);
    }

    #[test]
    fn the_agents_own_panic_is_told_from_one_that_follows_a_report() {
        let panic = "Kernel panic - not syncing: hcasim: a QP cannot be destroyed\n";
        let own = Report::find(&format!("{panic}{STACK}")).unwrap();
        assert_eq!(own.agents_complaint(), Some("a QP cannot be destroyed"));
        assert_eq!(Report::find(&format!("HANG: x\n{panic}")).unwrap().agents_complaint(), None);
    }

    #[test]
    fn a_kernels_text_stays_text() {
        let report = Report::find("BUG: ../\u{1b}[2J\"x\rtrial()\n").unwrap();
        assert!(!report.text.trim_end().contains(char::is_control), "{:?}", report.text);
        assert!(!report.slug().contains(['/', '.', '"']), "{}", report.slug());
    }
}
