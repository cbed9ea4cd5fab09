//! `hcasim bench`: hcasim's speed on this machine, beside baselines from the same run.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use ::bench::{Effort, Measurement, Place, Report, Row};
use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser};
use lab::Profile;
use qemu_glue::guest::{Guest, GuestOptions, Launcher};

use crate::guest_args::GuestArgs;
use crate::lab_args::LabArgs;
use crate::session::Session;
use crate::status::Status;

#[derive(Args)]
#[command(
    after_help = "The status is 0 if every row was measured, whether or not it met its target."
)]
pub struct BenchArgs {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW", value_parser = row_parser())]
    rows: Vec<Row>,
    /// Take one sample of a tenth of the work, in place of five whole ones
    #[arg(long)]
    quick: bool,
    /// The model of the cards
    #[arg(long, value_name = "NAME", default_value = Profile::DEFAULT_NAME)]
    #[arg(value_parser = PossibleValuesParser::new(Profile::names()))]
    profile: String,
    /// Print JSON, with every sample
    #[arg(long)]
    json: bool,
    /// Only do the work that callgrind counts
    #[arg(long, hide = true)]
    counted_work: bool,
    /// Only do the all-to-all work, among this many hosts
    #[arg(long, hide = true)]
    load: Option<u32>,
    /// Only run the permutation, with this many packets from each host
    #[arg(long, hide = true)]
    packets: Option<u32>,
}

/// A lab and its guests as `exec` would make them.
#[derive(Parser)]
struct Setup {
    #[command(flatten)]
    lab: LabArgs,
    #[command(flatten)]
    guest: GuestArgs,
}

fn row_parser() -> impl TypedValueParser<Value = Row> {
    let values = Row::ALL.iter().map(|row| PossibleValue::new(row.name()).help(row.work()));
    PossibleValuesParser::new(values).try_map(|name| {
        Row::ALL.iter().copied().find(|row| row.name() == name).ok_or("no such row")
    })
}

pub fn run(args: &BenchArgs) -> anyhow::Result<Status> {
    let effort = if args.quick { Effort::Quick } else { Effort::Full };
    let chosen =
        Row::ALL.iter().copied().filter(|row| args.rows.is_empty() || args.rows.contains(row));
    let profile = Profile::named(&args.profile).unwrap_or_default();
    if args.counted_work {
        ::bench::run_sends(profile, effort, chosen.clone().any(|row| row == Row::ManyQps))?;
        return Ok(Status::Success);
    }
    if let Some(hosts) = args.load {
        println!("{}", ::bench::run_load(profile, hosts)?);
        return Ok(Status::Success);
    }
    if let Some(packets) = args.packets {
        println!("{}", ::bench::run_permutation(packets)?);
        return Ok(Status::Success);
    }
    if cfg!(debug_assertions) {
        eprintln!("hcasim: this is a debug build, which is several times slower than a release");
    }
    let (mut report, mut status) = (Report::new(effort), Status::Success);
    for place in [
        Place::NoGuest,
        Place::ManyHosts,
        Place::TimedLinks,
        Place::TwoGuests,
        Place::OneGuest,
        Place::RecordedGuests,
        Place::EthernetGuests,
    ] {
        let rows: Vec<_> = chosen.clone().filter(|row| row.place() == place).collect();
        if rows.is_empty() {
            continue;
        }
        let names: Vec<_> = rows.iter().map(|row| row.name()).collect();
        eprintln!("hcasim: measuring {}", names.join(", "));
        match measure(&args.profile, place, &rows, effort) {
            Ok(measurements) => report.add(measurements),
            Err(error) => {
                eprintln!("hcasim: {error:#}");
                report.add_failed(&rows, &format!("{error:#}"));
                status = Status::Failed;
            }
        }
    }
    let text = if args.json { format!("{:#}\n", report.to_json()) } else { report.to_string() };
    print!("{text}");
    Ok(status)
}

fn measure(
    profile: &str,
    place: Place,
    rows: &[Row],
    effort: Effort,
) -> anyhow::Result<Vec<Measurement>> {
    if let Place::OneGuest | Place::TwoGuests = place {
        return in_guests(profile, place, rows, effort);
    } else if place == Place::RecordedGuests {
        return recorded(profile, effort);
    } else if place == Place::EthernetGuests {
        return on_ethernet(profile, rows, effort);
    }
    let program = std::env::current_exe().context("cannot find this program")?;
    let bench = |option: &str| {
        let mut command = Command::new(&program);
        command.args(["bench", "--profile", profile, option]);
        command
    };
    if place == Place::ManyHosts {
        return Ok(::bench::measure_load(|hosts| bench(&format!("--load={hosts}")), rows, effort)?);
    } else if place == Place::TimedLinks {
        let program = |packets| bench(&format!("--packets={packets}"));
        return Ok(::bench::measure_permutation(program, rows, effort)?);
    }
    let mut sends = bench("--counted-work");
    sends.args(rows.iter().map(|row| row.name()));
    sends.args((effort == Effort::Quick).then_some("--quick"));
    Ok(::bench::count_instructions(&sends, rows, effort)?)
}

fn in_guests(
    profile: &str,
    place: Place,
    rows: &[Row],
    effort: Effort,
) -> anyhow::Result<Vec<Measurement>> {
    // Both ends poll, so in one guest each needs a CPU.
    let (hosts, cpus) = if place == Place::OneGuest { (1, "--cpus=2") } else { (2, "--cpus=1") };
    let card = &card_of(profile);
    with_guests(profile, hosts, &[cpus.as_ref()], |guests| {
        Ok(match guests {
            [client, server] => {
                ::bench::measure_in_two_guests([*client, *server], card, rows, effort)?
            }
            guests => ::bench::measure_in_one_guest(guests[0], card, rows, effort)?,
        })
    })
}

/// A lab is recorded from its start or not at all, so the baseline needs a second one.
fn recorded(profile: &str, effort: Effort) -> anyhow::Result<Vec<Measurement>> {
    let folder = runtime::files::private_folder()?;
    let file = folder.path().join("bench.rec");
    // Or else the inner lab would die of a signal before the outer one had cleared up.
    let signal = crate::signals::catch_signals(&Default::default())?;
    let measurement = with_guests(profile, 2, &[], |plain| {
        with_guests(profile, 2, &["--record".as_ref(), file.as_ref()], |recorded| {
            let [recorded, plain] = [[recorded[0], recorded[1]], [plain[0], plain[1]]];
            Ok(::bench::measure_recorded(recorded, plain, &card_of(profile), effort)?)
        })
    });
    drop(folder);
    signal.die_if_any()?;
    Ok(vec![measurement?])
}

fn on_ethernet(profile: &str, rows: &[Row], effort: Effort) -> anyhow::Result<Vec<Measurement>> {
    let signal = crate::signals::catch_signals(&Default::default())?;
    let found = with_guests(profile, 2, &["--link-layer=ethernet".as_ref()], |own| {
        let (own, mut found) = ([own[0], own[1]], Vec::new());
        if rows.contains(&Row::Tcp) {
            let folder = runtime::files::private_folder()?;
            let [one, two] =
                [boot_with_virtio(1, folder.path())?, boot_with_virtio(2, folder.path())?];
            found.push(::bench::measure_tcp([own, [&one, &two]], effort)?);
        }
        if rows.contains(&Row::Roce) {
            found.push(with_guests(profile, 2, &[], |others| {
                Ok(::bench::measure_roce([own, [others[0], others[1]]], &card_of(profile), effort)?)
            })?);
        }
        Ok(found)
    });
    signal.die_if_any()?;
    found
}

/// One of two guests whose only cards are virtio's, joined by a socket in `folder`.
fn boot_with_virtio(node: usize, folder: &Path) -> anyhow::Result<Guest> {
    let path = folder.join("cable").display().to_string().replace(',', ",,");
    let netdev = format!("stream,id=cable,server={},addr.type=unix,addr.path={path}", node == 1);
    let device = format!("virtio-net-pci,netdev=cable,romfile=,mac=02:00:00:00:00:0{node}");
    let mut options = GuestOptions::default();
    options.qemu_arguments = ["-netdev", &netdev, "-device", &device].map(Into::into).into();
    let guest = Launcher::new(crate::kit::open()?, options)?.start(node, 2, &[])?;
    Ok(guest.wait_until_ready().map(|()| guest)?)
}

fn card_of(profile: &str) -> String {
    format!("{}_0", Profile::family_of(profile).unwrap_or_default())
}

/// Lends `work` booted guests whose ports are active.
fn with_guests<T>(
    profile: &str,
    hosts: usize,
    options: &[&OsStr],
    work: impl FnOnce(&[&Guest]) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let words = ["hcasim", "--profile", profile].map(OsStr::new);
    let Setup { lab, guest } = Setup::try_parse_from([&words, options].concat())?;
    let mut outcome = None;
    let status = Session::run(&lab, &guest, &[], hosts, |session| {
        session.boot(hosts)?;
        session.open(true)?;
        outcome = Some(work(&Vec::from_iter(session.guests.iter())));
        Ok(Status::Success)
    })?;
    let found = outcome.transpose()?.filter(|_| status == Status::Success);
    found.context("the guests failed, so their rows are not measured")
}
