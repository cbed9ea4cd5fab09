//! `hcasim ctl`: inspects or disturbs a running lab.

mod follow;
mod table;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use lab::control::{Command, help};
use runtime::control::{Client, ClientError};
use serde_json::Value;

use crate::files::read_at_most;
use crate::lab_directory;
use crate::status::Status;

const MAX_FILE: usize = 1 << 20;
const EXAMPLES: &str = "\
Examples:
  hcasim ctl help                  every command and fault
  hcasim ctl help packet-drop      the fields of one
  hcasim ctl ports node1
  hcasim ctl inject link-down node=node1 for=2s
  hcasim ctl events --follow";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CtlArgs {
    /// The lab: the directory of `serve --socket-dir`, `up` or `exec --control` [default: HCASIM_LAB]
    #[arg(long, value_name = "DIR")]
    join: Option<PathBuf>,

    /// Print each answer as one line of JSON
    #[arg(long)]
    json: bool,

    /// With `events`: go on printing them as they happen
    #[arg(long, conflicts_with = "file")]
    follow: bool,

    /// Take commands from a file, one a line, or with `-` from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "words")]
    file: Option<PathBuf>,

    /// A command, and its fields as NAME=VALUE
    #[arg(value_name = "COMMAND", required_unless_present = "file")]
    words: Vec<String>,
}

pub fn run(args: &CtlArgs) -> anyhow::Result<Status> {
    lab_directory::conclude(converse(args).map(|()| Status::Success))
}

fn converse(args: &CtlArgs) -> anyhow::Result<()> {
    if let Some(path) = &args.file {
        let (commands, mut client) = (read_commands(path)?, connect(args)?);
        return commands.iter().try_for_each(|(place, command)| {
            let answer = execute(args, &mut client, command).with_context(|| place.clone())?;
            print(args, command, &answer);
            Ok(())
        });
    }
    let command = with_file(Command::from_words(&args.words)?)?;
    match &command {
        Command::Events { .. } if args.follow => {
            follow::follow(connect(args)?, command, args.json)?
        }
        _ if args.follow => bail!("--follow goes with `events`"),
        Command::Help { topic, .. } => print(args, &command, &*help(topic.as_deref())?),
        _ => print(args, &command, &execute(args, &mut connect(args)?, &command)?),
    }
    Ok(())
}

fn execute(args: &CtlArgs, client: &mut Client, command: &Command) -> Result<Value, ClientError> {
    let mut command = command.clone();
    let Command::Check { count, job, .. } = &mut command else { return client.execute(&command) };
    // The text counts and groups the lists' entries, so it needs them all.
    if !args.json && job.is_none() {
        count.get_or_insert(u32::MAX);
    }
    crate::check::ask_lab(client, &command)
}

/// Reads the file that a command names, if it does.
fn with_file(mut command: Command) -> anyhow::Result<Command> {
    command.read_file(|name| {
        let read = || read_at_most(std::fs::File::open(name)?, Command::MAX_TEXT);
        read().with_context(|| ib_protocol::text::printable(name))
    })?;
    Ok(command)
}

fn connect(args: &CtlArgs) -> anyhow::Result<Client> {
    Ok(Client::connect(&lab_directory::find("--join", args.join.as_deref())?)?)
}

/// Each command with its place. All are read first, so that a typo leaves the lab as it is.
fn read_commands(path: &Path) -> anyhow::Result<Vec<(String, Command)>> {
    let name = path.display();
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(std::fs::File::open(path).with_context(|| name.to_string())?),
    };
    let bytes = read_at_most(source, MAX_FILE).with_context(|| name.to_string())?;
    let text = ib_protocol::text::decode(&bytes);
    let lines = text.lines().map(str::trim).zip(1..);
    let parse = |(line, number): (&str, u32)| {
        let place = format!("{name}:{number}");
        let read = || with_file(line.parse()?);
        let command = read().with_context(|| place.clone())?;
        Ok((place, command))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(parse).collect()
}

fn print(args: &CtlArgs, command: &Command, answer: &Value) {
    print!("{}", if args.json { format!("{answer}\n") } else { table::show(command, answer) });
}
