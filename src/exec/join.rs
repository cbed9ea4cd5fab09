//! `hcasim exec --join`: a command or a shell in the guests of a running lab.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::thread;

use anyhow::{anyhow, ensure};
use qemu_glue::guest::TerminalSize;
use runtime::control::{
    self, Argument, Bytes, Cause, Client, ClientError, CommandInput, FromCommand, MAX_INPUT, Run,
    RunningCommand, ToCommand,
};
use serde_json::Value;

use super::diagnoses::Diagnoses;
use super::prefix::Prefixed;
use super::terminal::Terminal;
use super::{ExecArgs, shell};
use crate::output::{Stderr, Stdout};
use crate::status::Status;

/// How a command came to its end.
enum Ending {
    Exited {
        status: i32,
        signal: Option<i32>,
    },
    Lost(Cause, String),
    /// Its output could not be written.
    Unheard,
}

pub fn run(args: &ExecArgs, directory: &Path) -> anyhow::Result<Status> {
    let rows = list(directory, "guests")?;
    let guests = rows.len();
    for node in &args.on {
        ensure!(*node <= guests, "--on node{node}: the lab's last guest is node{guests}");
    }
    let nodes = Vec::from_iter((1..=guests).filter(|&node| args.chooses(node)));
    ensure!(!nodes.is_empty(), "the lab has no Linux guest");
    for node in nodes.iter().filter(|&&node| rows[node - 1]["state"] == "frozen") {
        eprintln!("hcasim: node{node} is frozen; the command waits until it is thawed");
    }
    let known = list(directory, "problems")?;
    let diagnoses = Diagnoses::follow(directory)?;

    let endings = match nodes[..] {
        [node] if args.is_interactive() => vec![open_shell(args, directory, node)],
        [node] => vec![run_alone(args, directory, node)],
        _ => thread::scope(|scope| {
            let start = |&node: &usize| scope.spawn(move || run_prefixed(args, directory, node));
            let threads = Vec::from_iter(nodes.iter().map(start)).into_iter();
            threads.map(|it| it.join().unwrap_or_else(|_| Err(anyhow!("a panic")))).collect()
        }),
    };
    diagnoses.finish()?;
    let (mut status, mut told) = (Status::Success, String::new());
    for (node, ending) in nodes.iter().zip(endings) {
        let complaint = match ending? {
            Ending::Exited { status: 0, .. } => continue,
            Ending::Exited { .. } if args.is_interactive() => None,
            Ending::Exited { signal: Some(signal), .. } => {
                Some(format!("the command failed on node{node} (signal: {signal})"))
            }
            Ending::Exited { status, .. } => {
                Some(format!("the command failed on node{node} (exit status: {status})"))
            }
            Ending::Lost(_, message) => Some(message),
            Ending::Unheard => None,
        };
        complaint.iter().for_each(|text| eprintln!("hcasim: {text}"));
        told.extend(complaint);
        status = Status::Failed;
    }
    // A lab that has ended meanwhile has told of its problems itself.
    let mut problems = list(directory, "problems").unwrap_or_default();
    problems.retain(|problem| !known.iter().any(|old| is_same_problem(old, problem)));
    for text in problems.iter().filter_map(|problem| problem["text"].as_str()) {
        if !text.lines().skip(1).all(|line| told.contains(line)) || !text.contains('\n') {
            eprintln!("hcasim: {text}");
        }
        status = Status::Failed;
    }
    Ok(status)
}

fn list(directory: &Path, command: &str) -> anyhow::Result<Vec<Value>> {
    match Client::connect(directory)?.execute(&command.parse()?) {
        Err(ClientError::Refused(why)) => Err(anyhow!("cannot join the lab: {why}")),
        answer => Ok(serde_json::from_value(answer?)?),
    }
}

/// A report's text can still grow.
fn is_same_problem(one: &Value, other: &Value) -> bool {
    ["node", "number", "title"].iter().all(|key| one[key] == other[key])
}

fn request(args: &ExecArgs, node: usize) -> Run {
    let words = match args.command.is_empty() {
        true => vec!["bash".into()],
        false => args.command.clone(),
    };
    Run {
        node: format!("node{node}"),
        arguments: words.into_iter().map(|word| Argument::new(word.into_vec())).collect(),
        timeout: args.timeout.map(|limit| format!("{}s", limit.as_secs_f64())),
        ..Run::default()
    }
}

/// Starts a command and has `attend` see it to its end.
fn start(
    directory: &Path,
    run: &Run,
    attend: impl FnOnce(RunningCommand, CommandInput) -> Result<Ending, ClientError>,
) -> anyhow::Result<Ending> {
    match Client::connect(directory)?.run(run) {
        Err(ClientError::Refused(why)) => Ok(Ending::Lost(Cause::GuestFailed, why)),
        started => Ok(started.and_then(|(command, input)| attend(command, input))?),
    }
}

fn run_alone(args: &ExecArgs, directory: &Path, node: usize) -> anyhow::Result<Ending> {
    let stdin = !is_in_background();
    start(directory, &Run { stdin, ..request(args, node) }, |command, input| {
        if stdin {
            thread::spawn(move || feed(io::stdin(), &input));
        }
        follow(command, Stdout, Stderr)
    })
}

fn run_prefixed(args: &ExecArgs, directory: &Path, node: usize) -> anyhow::Result<Ending> {
    let (stdout, stderr) = (Prefixed::new(node, Stdout), Prefixed::new(node, Stderr));
    let attend = |command, _| follow(command, stdout.clone(), stderr.clone());
    let ending = start(directory, &request(args, node), attend);
    stdout.finish();
    stderr.finish();
    ending
}

/// Runs a shell until the user leaves it, opening a new one after each reboot.
fn open_shell(args: &ExecArgs, directory: &Path, node: usize) -> anyhow::Result<Ending> {
    eprintln!("hcasim: a root shell on node{node}; exit, or Ctrl-], leaves the lab running");
    let size = |TerminalSize { rows, columns }| control::Terminal { rows, columns };
    let terminal = Terminal::take();
    loop {
        let arguments = shell::words().map(Argument::Text).into();
        let first_size = Some(size(super::terminal::size()));
        let run = Run { arguments, stdin: true, terminal: first_size, ..request(args, node) };
        let ending = start(directory, &run, |command, input| {
            let ((turn, keyboard), keys) = (terminal.lend(), input.clone());
            thread::spawn(move || feed(keyboard, &keys));
            let output = thread::spawn(|| follow(command, Stdout, Stderr));
            let resize = |new| _ = input.send(&ToCommand::Resize(size(new)));
            match turn.wait(|| output.is_finished(), resize) {
                true => output.join().unwrap_or(Ok(Ending::Unheard)),
                false => Ok(Ending::Exited { status: 0, signal: None }),
            }
        })?;
        match ending {
            Ending::Lost(Cause::Rebooted, _) => eprintln!("\nhcasim: node{node} has rebooted"),
            ending => return Ok(ending),
        }
    }
}

fn follow(
    mut command: RunningCommand,
    mut stdout: impl Write,
    mut stderr: impl Write,
) -> Result<Ending, ClientError> {
    loop {
        let written = match command.wait()? {
            FromCommand::Stdout(Bytes(data)) => stdout.write_all(&data),
            FromCommand::Stderr(Bytes(data)) => stderr.write_all(&data),
            FromCommand::Exit { status, signal } => return Ok(Ending::Exited { status, signal }),
            FromCommand::Lost { cause, message } => return Ok(Ending::Lost(cause, message)),
        };
        if written.is_err() {
            return Ok(Ending::Unheard);
        }
    }
}

fn feed(mut source: impl Read, input: &CommandInput) {
    let mut buffer = vec![0; MAX_INPUT];
    loop {
        let length = match source.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => {
                eprintln!("hcasim: the command's input ends here: {error}");
                0
            }
            Ok(length) => length,
        };
        if input.send(&ToCommand::Stdin(Bytes(buffer[..length].to_vec()))).is_err() || length == 0 {
            return;
        }
    }
}

/// A job that was started with `&` would be stopped if it read from its terminal.
fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}
