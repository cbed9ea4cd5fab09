//! Commands in guests, and programs on this machine that run at a node of the fabric.

use std::time::Duration;

use qemu_glue::guest::GuestError;
use runtime::umad::ToolSeat;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Call, Function, function};
use crate::Happening;
use crate::stop::{Result, Stop};
use crate::value::{Argument, Pattern, Shape, show};
use crate::world::chronicle::excerpt;
use crate::world::hosts::Machine;
use crate::world::job::Job;
use crate::world::{PATIENCE, World};

pub(super) const FUNCTIONS: &[Function] = &[
    function("run(node, command, options?)", run),
    function("launch(node, command)", launch),
    function("wait_output(process, text, within?)", wait_output),
    function("wait_exit(process, options?)", wait_exit),
    function("kill(process, signal?)", kill),
    function("wait_ipxe(host, within?)", wait_ipxe),
    function("allow_report(host, title)", allow_report),
];

const MAX_JOBS: usize = 256;
const SIGNALS: [(&str, Signal); 8] = [
    ("KILL", Signal::KILL),
    ("TERM", Signal::TERM),
    ("INT", Signal::INT),
    ("HUP", Signal::HUP),
    ("STOP", Signal::STOP),
    ("CONT", Signal::CONT),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
];

/// Also returns what events call the node.
fn start_quietly(world: &mut World, call: Call<'_>, command: String) -> Result<(Job, String)> {
    let node: String = call.at("node").get()?;
    let name = node.clone();
    let name = world.bench()?.with(move |lab, _| {
        lab.find_node(&name).map(|node| lab.node_name(node)).map_err(Stop::invalid)
    })?;
    if let Some(host) = world.hosts.iter().find(|host| host.name == name) {
        return Ok((Job::in_guest(name.clone(), command, host.guest()?)?, name));
    }
    let sockets = world.bench()?.open_sockets()?;
    let seat = ToolSeat::take(&sockets, Some(&node)).map_err(Stop::invalid)?;
    Ok((Job::on_host(node, command, seat, &world.folder)?, name))
}

fn start_job(world: &mut World, call: Call<'_>, command: String) -> Result<Job> {
    let (mut job, node) = start_quietly(world, call, command)?;
    world.mark_start(&mut job, node).map(|()| job)
}

fn run(world: &mut World, call: Call<'_>) -> Result<Value> {
    let ending = Ending::read(call.at("options"))?;
    let mut job = start_job(world, call, call.at("command").get()?)?;
    ending.wait(world, &mut job)
}

fn launch(world: &mut World, call: Call<'_>) -> Result<Value> {
    if world.jobs.len() >= MAX_JOBS {
        return Err(Stop::invalid(format!("a script can launch at most {MAX_JOBS} commands")));
    }
    let command: String = call.at("command").get()?;
    // The script may end before the shell has so much as looked for the program.
    if let Some(program) = first_program(&command) {
        let (mut search, _) = start_quietly(world, call, format!("type -- {program}"))?;
        if world.wait(PATIENCE, |_| search.status())?.is_some_and(|status| status != 0) {
            return Err(Stop::invalid(format!("{} has no program `{program}`", search.node)));
        }
    }
    let mut job = start_job(world, call, command)?;
    job.unattended = Some(world.position);
    let process = json!({ "node": job.node, "process": world.jobs.len() });
    world.jobs.push(Some(job));
    Ok(process)
}

/// The word that a command starts with, if the command cannot do without a program of that name.
fn first_program(command: &str) -> Option<&str> {
    let mut words = command.split_whitespace().skip_while(|&word| word == "exec");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_./+-".contains(c);
    let word = words.next().filter(|word| word.chars().all(is_plain) && !word.starts_with('-'))?;
    let is_definition = words.next().is_some_and(|next| next.starts_with('('));
    (!is_definition && !command.contains("||")).then_some(word)
}

/// Lends `work` the job that the call names.
fn with_job(
    world: &mut World,
    call: Call<'_>,
    work: impl FnOnce(&mut World, &mut Job) -> Result<Value>,
) -> Result<Value> {
    let process = call.at("process");
    let index = process.field("process").get::<u16>().map_or(usize::MAX, usize::from);
    let job = world.jobs.get_mut(index).and_then(Option::take);
    let mut job = job.ok_or_else(|| process.must_be("a process, from launch()"))?;
    let result = work(world, &mut job);
    world.jobs[index] = Some(job);
    result
}

/// How a command is expected to end.
struct Ending {
    status: Value,
    within: Duration,
}

impl Ending {
    fn read(options: Argument<'_>) -> Result<Self> {
        let options = options.options(&["status", "within"])?;
        let status = options.at("status").given().map_or(0.into(), |status| status.value.clone());
        Shape::Number.check("`status`", &Pattern::new(&status)?)?;
        Ok(Self { status, within: options.at("within").or(PATIENCE)? })
    }

    fn wait(&self, world: &mut World, job: &mut Job) -> Result<Value> {
        world.expectations += 1;
        job.unattended = None;
        let expected = format!("status {}", show(&self.status));
        let Some(status) = world.wait(self.within, |_| job.status())? else {
            let headline = format!("{} did not end within {:?}", job.title(), self.within);
            let actual = format!("still running, with {}", job.all_output()?);
            return Err(Stop::mismatch(&headline, expected, actual));
        };
        world.mark_end(job)?;
        if !Pattern::new(&self.status)?.fits(&status.into()) {
            let headline = format!("{} ended with another status", job.title());
            let actual = format!("status {status}, with {}", job.all_output()?);
            return Err(Stop::mismatch(&headline, expected, actual));
        }
        let [output, errors] = &job.outputs;
        Ok(json!({ "status": status, "output": output.text()?, "errors": errors.text()? }))
    }
}

fn wait_exit(world: &mut World, call: Call<'_>) -> Result<Value> {
    let ending = Ending::read(call.at("options"))?;
    with_job(world, call, |world, job| ending.wait(world, job))
}

fn wait_output(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (pattern, within) = (Pattern::for_lines(call.at("text"))?, call.within()?);
    world.expectations += 1;
    with_job(world, call, |world, job| {
        let mut scanned = job.cursors;
        let found = world.wait(within, |_| {
            let status = job.status()?;
            for (which, scanned) in scanned.iter_mut().enumerate() {
                let mut end = *scanned;
                while let Some(line) = &job.outputs[which].line_from(end)? {
                    end += line.len();
                    let text = Value::from(String::from_utf8_lossy(line).trim_end());
                    if pattern.fits(&text) {
                        job.cursors[which] = end;
                        return Ok(Some(Ok(text)));
                    } else if !line.ends_with(b"\n") {
                        break;
                    }
                    *scanned = end;
                }
            }
            Ok(status.map(Err))
        })?;
        let headline = match found {
            Some(Ok(text)) => {
                let line = excerpt(text.as_str().unwrap_or_default());
                world.mark_job(job, |program| Happening::Wrote { program, line })?;
                return Ok(text);
            }
            Some(Err(status)) => format!("{} ended first, with status {status}", job.title()),
            None => format!("{} wrote no such line within {within:?}", job.title()),
        };
        Err(Stop::mismatch(&headline, show(call.at("text").value), job.all_output()?))
    })
}

fn kill(world: &mut World, call: Call<'_>) -> Result<Value> {
    let signal = call.at("signal").choice(&SIGNALS)?.unwrap_or(Signal::KILL);
    with_job(world, call, |world, job| {
        if let Some(status) = job.status()? {
            let actual = format!("status {status}, with {}", job.all_output()?);
            let headline = format!("{} had already ended", job.title());
            return Err(Stop::mismatch(&headline, "still running", actual));
        }
        job.unattended = None;
        let name = SIGNALS.iter().find(|known| known.1 == signal).map_or("", |known| known.0);
        world.mark_job(job, |program| Happening::Signalled { program, signal: name })?;
        job.signal(signal);
        Ok(Value::Null)
    })
}

fn wait_ipxe(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (index, within) = (world.host(call.at("host"))?, call.within()?);
    world.expectations += 1;
    let Machine::Ipxe(ipxe) = &world.hosts[index].machine else {
        return Err(call.at("host").must_be("a host from ipxe() that has been booted").into());
    };
    match ipxe.wait(Some(within.min(world.limits.time_left()))) {
        Ok(_) => Ok(Value::Null),
        Err(error @ GuestError::TimedOut { .. }) => world.limits.check().and(Err(error.into())),
        Err(error) => Err(error.into()),
    }
}

fn allow_report(world: &mut World, call: Call<'_>) -> Result<Value> {
    let index = world.host(call.at("host"))?;
    Pattern::for_lines(call.at("title"))?;
    world.hosts[index].allowed_reports.push(call.at("title").value.clone());
    Ok(Value::Null)
}
