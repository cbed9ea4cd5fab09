//! Running one script.

use std::cell::RefCell;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_protocol::text::printable;
use qemu_glue::guest::GuestOptions;
use runtime::Strictness;

use crate::language::{Located, interpret};
use crate::stop::Stop;
use crate::world::{MAX_PRINTED, World};
use crate::{Run, Script, Trials, Verdict};

/// Room for the deepest calls and values that the limits allow. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
const LONGEST_SHOWN_LINE: usize = 200;

/// How a script is run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// The source of every random choice.
    pub seed: u64,
    /// With `false`, `fault()` injects nothing, and no fault has to fire.
    pub faults: bool,
    /// Which diagnoses fail the run.
    pub strictness: Strictness,
    /// Whether [`Run::diagnoses`] has every note too.
    pub notes: bool,
    /// How long the run may take on the wall clock.
    pub timeout: Duration,
    /// Where to capture packets.
    pub pcap: Option<PathBuf>,
    /// Where to write every event, as a line of JSON.
    pub event_log: Option<PathBuf>,
    /// What guests are like, unless the script says. Its `cancel` ends any run.
    pub guest: GuestOptions,
    /// More arguments for [`Run::repeat`], such as those that gave the guests' options.
    pub repeat_arguments: Vec<String>,
    /// Told of slow steps, such as building the guest kit.
    pub on_progress: fn(&str),
    /// Told of each file that the script is about to read. An error makes the run invalid.
    pub on_input: fn(&Path) -> Result<(), String>,
    #[doc(hidden)]
    pub trials: Option<Arc<dyn Trials>>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            seed: 0,
            faults: true,
            strictness: Strictness::default(),
            notes: false,
            timeout: Duration::from_secs(900),
            pcap: None,
            event_log: None,
            guest: GuestOptions::default(),
            repeat_arguments: Vec::new(),
            on_progress: |_| {},
            on_input: |_| Ok(()),
            trials: None,
        }
    }
}

impl Run {
    /// A run that has failed before anything was known of it.
    pub fn unfinished(script: &Script, options: &RunOptions) -> Self {
        Self {
            name: script.name().to_owned(),
            seed: options.seed,
            verdict: Verdict::Failed,
            failure: None,
            line: None,
            repeat: repeat_command(script, options),
            output: String::new(),
            checks: 0,
            skipped_lines: Vec::new(),
            diagnoses: Vec::new(),
            duration: Duration::ZERO,
            lab: None,
        }
    }
}

/// Runs a script to its end, in this process. Whatever goes wrong is in the result, but a script
/// that exhausts the stack or memory takes the process with it: `hcasim run` uses workers for that.
pub fn run(script: &Script, options: &RunOptions) -> Run {
    let (started, mut run) = (Instant::now(), Run::unfinished(script, options));
    let trouble = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("script".into()).stack_size(STACK_BYTES);
        match thread.spawn_scoped(scope, || fill(&mut run, script, options)).map(|t| t.join()) {
            Ok(Ok(())) => None,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
                Some(format!("the run stopped on a bug in hcasim: {text}"))
            }
            Err(error) => Some(format!("cannot start the script's thread: {error}")),
        }
    });
    run.failure = trouble.or(run.failure);
    run.duration = started.elapsed();
    run
}

fn fill(run: &mut Run, script: &Script, options: &RunOptions) {
    crate::inputs::tell(options.on_input);
    let world = Rc::new(RefCell::new(World::new(script, options.clone())));
    let outcome = interpret(script.text(), &world);
    let mut remains = world.borrow_mut().conclude(outcome);
    if remains.printed.len() > MAX_PRINTED {
        let excess = format!("the script has printed over {} MiB", MAX_PRINTED >> 20);
        match &mut remains.outcome {
            Ok(()) => remains.outcome = Err(Stop::failed(excess).into()),
            Err(first) => first.stop.message += &format!("\n{excess}, and the rest is not kept"),
        }
    }
    (run.output, run.lab, run.diagnoses) = (remains.printed, remains.lab, remains.diagnoses);
    run.checks = world.borrow().expectations;
    run.skipped_lines = world.borrow().skipped_lines.clone();
    let Err(located) = remains.outcome else {
        run.verdict = Verdict::Passed;
        return;
    };
    (run.verdict, run.line) = (located.stop.verdict, located.position.line());
    let mut text = explain(script, &located);
    for (title, lines) in remains.evidence.iter().filter(|_| run.verdict != Verdict::Invalid) {
        let _ = write!(text, "\n{title}:\n  {}", lines.join("\n  "));
    }
    run.failure = Some(text.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// The stop's first line, the script's line, and the rest.
fn explain(script: &Script, Located { stop, position }: &Located) -> String {
    let (headline, details) = stop.message.split_once('\n').unwrap_or((&stop.message, ""));
    let mut text = headline.to_owned();
    if let Some(number) = position.line() {
        let line = script.text().lines().nth(number - 1).unwrap_or_default();
        let line: String =
            line.trim().replace('\t', " ").chars().take(LONGEST_SHOWN_LINE).collect();
        let _ = write!(text, "\n{}:{number}: {line}", script.name());
    }
    if !details.is_empty() {
        let _ = write!(text, "\n{details}");
    }
    text
}

fn repeat_command(script: &Script, options: &RunOptions) -> String {
    let dot = if script.name().starts_with('-') { "./" } else { "" };
    let mut words =
        vec![format!("{dot}{}", script.name()), "--seed".into(), options.seed.to_string()];
    words.extend((!options.faults).then(|| "--no-faults".to_owned()));
    words.extend(options.repeat_arguments.iter().cloned());
    let quote = |word: &String| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,+@%".contains(c);
        match !word.is_empty() && word.chars().all(is_plain) {
            true => word.clone(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    format!("hcasim run {}", words.iter().map(quote).collect::<Vec<_>>().join(" "))
}
