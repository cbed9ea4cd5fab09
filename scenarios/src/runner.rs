//! Running one script.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Instant;

use ib_protocol::text::{NOT_UTF8, printable, shell_quoted};

use crate::language::interpret;
use crate::stop::Stop;
use crate::world::World;
use crate::{Run, RunOptions, Script, Verdict};

/// Room for the deepest calls and values that the limits allow. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
const MAX_SHOWN_LINE: usize = 200;

impl Run {
    /// A run that has failed before anything was known of it.
    pub fn unfinished(script: &Script, options: &RunOptions) -> Self {
        let (name, repeat) = (script.name().to_owned(), repeat_command(script, options));
        Self { name, seed: options.seed, repeat, ..Self::default() }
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
    crate::inputs::ON_INPUT.set(options.on_input);
    let world = Rc::new(RefCell::new(World::new(script, options.clone())));
    let outcome = interpret(script.text(), &world);
    let (outcome, evidence) = world.borrow_mut().conclude(outcome, run);
    let is_garbled = |line: &str| line.contains(char::REPLACEMENT_CHARACTER);
    if let Some(index) = script.text().lines().position(is_garbled) {
        run.diagnoses.insert(0, format!("warning: line {}: {NOT_UTF8}", index + 1));
    }
    let Err(stop) = outcome else {
        run.verdict = Verdict::Passed;
        return;
    };
    (run.verdict, run.line) = (stop.verdict, stop.position.line());
    let mut text = explain(script, &stop);
    for (title, lines) in evidence.iter().filter(|_| run.verdict != Verdict::Invalid) {
        let _ = write!(text, "\n{title}:\n  {}", lines.join("\n  "));
    }
    run.failure = Some(text.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// The stop's first line, the script's line, and the rest.
fn explain(script: &Script, stop: &Stop) -> String {
    let (headline, details) = stop.message.split_once('\n').unwrap_or((&stop.message, ""));
    let mut text = headline.to_owned();
    if let Some(number) = stop.position.line() {
        let line = script.text().lines().nth(number - 1).unwrap_or_default();
        let line: String = line.trim().replace('\t', " ").chars().take(MAX_SHOWN_LINE).collect();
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
    format!("hcasim run {}", Vec::from_iter(words.iter().map(|it| shell_quoted(it))).join(" "))
}
