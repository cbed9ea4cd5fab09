//! Declaring a lab and its hosts, starting them, and passing time.

use lab::args::Word;
use lab::{CardId, Topic, driver};
use qemu_glue::guest::{GuestOptions, IpxeScript, MAX_GUESTS};
use serde_json::Value;

use super::{Call, Function, function};
use crate::stop::{Result, Stop};
use crate::value::{Options, Pattern, show};
use crate::world::hosts::{Host, Image, Machine, Software};
use crate::world::plan::{self, Plan};
use crate::world::{PATIENCE, World, seconds};

pub(super) const FUNCTIONS: &[Function] = &[
    function("lab(options)", lab),
    function("host(options?)", host),
    function("linux(options?)", linux),
    function("uml(options?)", uml),
    function("ipxe(options?)", ipxe),
    function("start(options?)", start),
    function("boot(host, options?)", boot),
    function("wait_ports(host, within?)", wait_ports),
    function("sleep(time)", sleep),
    function("now()", |world, _| Ok(seconds(world.now()?).into())),
];

const EVERY_HOST: [&str; 5] = ["at", "profile", "profile_text", "link_layer", "boot"];

fn lab(world: &mut World, call: Call<'_>) -> Result<Value> {
    if world.plan.is_some() || world.is_built() {
        return Err(Stop::invalid("lab() comes once, before anything uses the lab"));
    }
    world.plan = Some(Plan::read(call.at("options"), &world.folder)?);
    Ok(Value::Null)
}

fn host_options<'a>(call: Call<'a>, own: &[&str]) -> Result<Options<'a>> {
    Ok(call.at("options").options(&[&EVERY_HOST, own].concat())?)
}

fn declare(world: &mut World, options: Options<'_>, software: Software) -> Result<Value> {
    if world.is_built() {
        return Err(Stop::invalid(
            "hosts are declared before anything uses the lab; to start one later, give it `boot: false`",
        ));
    }
    let index = u32::try_from(world.hosts.len()).ok().filter(|_| world.hosts.len() < MAX_GUESTS);
    let index =
        index.ok_or_else(|| Stop::invalid(format!("a lab has at most {MAX_GUESTS} hosts")))?;
    let name = format!("node{}", index + 1);
    world.hosts.push(Host {
        name: name.clone(),
        card: CardId(index),
        at: options.at("at").get()?,
        profile: plan::profile(options, &world.folder)?,
        link_layers: options.at("link_layer").get()?,
        boots_at_start: options.at("boot").or(true)?,
        software,
        machine: Machine::Off,
        log: Default::default(),
        lines_copied: 0,
        allowed_reports: Vec::new(),
    });
    Ok(name.into())
}

fn host(world: &mut World, call: Call<'_>) -> Result<Value> {
    let options = host_options(call, &["msix", "command_events"])?;
    let driver = driver::Options::default()
        .msix(options.at("msix").or(true)?)
        .command_events(options.at("command_events").or(true)?);
    declare(world, options, Software::Builtin(driver))
}

fn machine(world: &World, options: Options<'_>) -> Result<GuestOptions> {
    let mut machine = world.options.guest.clone();
    machine.memory_mib =
        options.at("memory_mib").between(128, 1 << 20)?.unwrap_or(machine.memory_mib);
    machine.cpus = options.at("cpus").between(1, 255)?.unwrap_or(machine.cpus);
    Ok(machine)
}

fn linux(world: &mut World, call: Call<'_>) -> Result<Value> {
    let options =
        host_options(call, &["append", "memory_mib", "cpus", "share", "share_ro", "kernel"])?;
    declare(world, options, Software::Linux(linux_machine(world, options)?))
}

fn uml(world: &mut World, call: Call<'_>) -> Result<Value> {
    let options = host_options(call, &["append", "memory_mib", "share", "share_ro", "kernel"])?;
    declare(world, options, Software::UserMode(linux_machine(world, options)?))
}

fn linux_machine(world: &World, options: Options<'_>) -> Result<GuestOptions> {
    let mut machine = machine(world, options)?;
    let path = |name| {
        Ok::<_, Stop>(options.at(name).get::<Option<String>>()?.map(|p| world.folder.join(p)))
    };
    let (writable, read_only) = (path("share")?, path("share_ro")?);
    if writable.is_some() && read_only.is_some() {
        return Err(Stop::invalid("a host has `share` or `share_ro`, not both"));
    } else if let Some(folder) = writable.as_ref().or(read_only.as_ref()) {
        (machine.share, machine.share_is_read_only) = (Some(folder.clone()), read_only.is_some());
    }
    if let Some(kernel) = path("kernel")? {
        (machine.kernel, machine.modules) = (Some(kernel), None);
    }
    machine.append = format!("{} {}", options.at("append").or(String::new())?, machine.append);
    Ok(machine)
}

fn ipxe(world: &mut World, call: Call<'_>) -> Result<Value> {
    let options = host_options(call, &["image", "script", "memory_mib", "cpus"])?;
    let image = match options.at("image").or("bios".to_owned())?.as_str() {
        "bios" => Image::Bios,
        "uefi" => Image::Uefi,
        path => Image::File(world.folder.join(path)),
    };
    let script = options.at("script").get::<Option<String>>()?.map(|text| {
        let lines = text.trim().trim_start_matches("#!ipxe").lines().map(str::trim);
        IpxeScript::new(&format!("#!ipxe\n{}\n", lines.collect::<Vec<_>>().join("\n")))
    });
    let (machine, script) = (machine(world, options)?, script.transpose()?);
    declare(world, options, Software::Ipxe { machine, image, script })
}

fn start(world: &mut World, call: Call<'_>) -> Result<Value> {
    let wait = call.at("options").options(&["wait"])?.at("wait").or(true)?;
    if std::mem::replace(&mut world.is_started, true) {
        return Err(Stop::invalid("start() comes once; boot() starts a host again"));
    }
    let is_due = |host: &Host| host.boots_at_start && matches!(host.machine, Machine::Off);
    let mut due: Vec<_> = (0..world.hosts.len()).filter(|&i| is_due(&world.hosts[i])).collect();
    // A built-in driver that waits for its card moves the clock, which only virtual time allows.
    due.sort_by_key(|&index| !matches!(world.hosts[index].software, Software::Builtin(_)));
    due.iter().try_for_each(|&index| power_on(world, index))?;
    if wait {
        due.iter().try_for_each(|&index| wait_until_up(world, index))?;
        world.settle()?;
        // What went wrong meanwhile stays in view; the rest is no news to the script.
        let is_routine = |topic: &Topic| !matches!(topic, Topic::Diagnosis | Topic::Fault);
        world.forget(Topic::ALL.iter().copied().filter(is_routine))?;
    }
    Ok(Value::Null)
}

/// Fails if the host's built-in driver does not load.
fn power_on(world: &mut World, index: usize) -> Result<()> {
    let Some(error) = world.power_on(index)? else { return Ok(()) };
    Err(Stop::failed(format!("{}'s driver did not load: {error}", world.hosts[index].name)))
}

fn wait_until_up(world: &mut World, index: usize) -> Result<()> {
    match &world.hosts[index].machine {
        Machine::Linux(guest) => guest.wait_until_ready()?,
        Machine::Ipxe(_) => return Ok(()),
        _ => {}
    }
    let card = world.hosts[index].card;
    let comes_up = move |lab: &lab::Lab| {
        lab.fabric().sm_port().is_some() || lab.managed_ports(card) == lab.cabled_ports(card).max(1)
    };
    match world.bench()?.with(move |lab, _| Ok(comes_up(lab)))? {
        true => world.wait_for_ports(index, PATIENCE),
        false => Ok(()),
    }
}

fn boot(world: &mut World, call: Call<'_>) -> Result<Value> {
    let index = world.host(call.at("host"))?;
    let options = call.at("options").options(&["wait", "error"])?;
    let (wait, expected) = (options.at("wait").or(true)?, options.at("error"));
    if expected.given().is_none() {
        power_on(world, index)?;
        if wait {
            wait_until_up(world, index)?;
        }
        return Ok(Value::Null);
    } else if !matches!(world.hosts[index].software, Software::Builtin(_)) {
        return Err(Stop::invalid(
            "`error` is for the built-in driver; for a guest, use wait_log()",
        ));
    }
    let error = world.power_on(index)?.map_or(Value::Null, |error| error.to_string().into());
    world.expectations += 1;
    if !Pattern::for_lines(expected)?.fits(&error) || error.is_null() {
        let (expected, actual) = (show(expected.value), error.as_str().unwrap_or("it loaded"));
        return Err(Stop::mismatch("the driver did not fail as expected", expected, actual));
    }
    Ok(Value::Null)
}

fn wait_ports(world: &mut World, call: Call<'_>) -> Result<Value> {
    world.expectations += 1;
    let index = world.host(call.at("host"))?;
    world.wait_for_ports(index, call.within()?).map(|()| Value::Null)
}

fn sleep(world: &mut World, call: Call<'_>) -> Result<Value> {
    world.sleep(call.at("time").get()?).map(|()| Value::Null)
}
