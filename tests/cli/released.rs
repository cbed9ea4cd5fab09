//! What users have of a release: the files that they stored, and the Rust names in its manual.
//!
//! The samples in `fixtures/released` and `fixtures/fuzz` never change. A new format version adds one.

use std::path::Path;
use std::time::Duration;

use crate::common::{expect_status, hcasim};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/released");

#[test]
fn a_scenario_of_format_1_passes() {
    let (stdout, _) =
        expect_status(&mut hcasim(&["run", &format!("{SAMPLES}/scenario-1.rhai")]), 0);
    assert!(stdout.contains("1 passed"), "{stdout}");
}

#[test]
fn a_profile_of_format_1_gives_the_card_that_it_gave() {
    let mut bytes = std::fs::read(format!("{SAMPLES}/profile-1.toml")).unwrap();
    // Only timed links read this, which the sample's release lacked.
    bytes.extend(b"[timing]\npcie_mbps = 26_000\n");
    assert_eq!(Some(lab::Profile::from_toml(&bytes).unwrap()), lab::Profile::named("connectx2"));
}

/// A later card may act otherwise than the recorded one, and the replay must then say so.
#[test]
fn a_recording_of_format_1_opens() {
    let sample = format!("{SAMPLES}/recording-1.rec");
    let (stdout, _) = expect_status(&mut hcasim(&["replay", "--info", &sample]), 0);
    assert_eq!(stdout, include_str!("../fixtures/released/recording-1.txt"));
    let replay = hcasim(&["replay", &sample]).output().unwrap();
    let said = String::from_utf8(replay.stderr).unwrap();
    match replay.status.code() {
        Some(0) => assert!(said.contains("as recorded"), "{said}"),
        status => assert!(status == Some(1) && said.contains("the replay diverges"), "{said}"),
    }
}

/// It has only to compile.
#[expect(dead_code)]
fn documented_guests(
    launcher: &qemu_glue::guest::Launcher,
    lab: &qemu_glue::ServedLab,
    server: qemu_glue::guest::Guest,
    path: &Path,
) -> anyhow::Result<()> {
    use qemu_glue::guest::{Command, Ipxe, IpxeEnding, IpxeImage, IpxeScript, Launcher};

    let ipxe = Ipxe::new(IpxeImage::open(path)?).script(IpxeScript::new("#!ipxe\nautoboot")?);
    launcher.put_boot_files(&server, 2, 2)?;
    server.run(Command::new(["serve-boot"]))?;
    let machine = launcher.start_ipxe(2, lab.sockets(1), ipxe)?;
    assert_eq!(machine.wait(None)?, IpxeEnding::LinuxBooted);
    machine.guest().spawn(Command::new(["ibstat"]))?.wait()?;
    let _ = (server.kernel_log(), server.kernel_reports(), Launcher::user_mode);
    let _ = (qemu_glue::guest::Guest::wait_for_ports, qemu_glue::guest::Guest::reboot);
    let _ = qemu_glue::guest::Guest::qmp;
    let _ = |runtime| {
        qemu_glue::ServedLab::start_with(runtime, path, 1, |_| qemu_glue::Transport::VhostUser)
    };
    runtime::control::Client::connect(path)?.execute(&"status".parse()?)?;
    Ok(())
}

#[test]
fn the_documented_names_of_a_lab_work() -> anyhow::Result<()> {
    use lab::driver::{Driver, Host, QpAttributes, QpSettings, Status, Testbed, Work};
    use lab::{CardId, Dma, FabricOptions, Lab, Region};

    let mut bed = Testbed::new(2)?;
    let client = bed.host(0)?.create_endpoint(QpSettings::default(), 4096)?;
    let server = bed.host(1)?.create_endpoint(QpSettings::default(), 4096)?;
    bed.connect(client.qp, server.qp, QpAttributes::default())?;
    bed.host(1)?.post_receive(server.qp, 7, &[server.region.slice(0, 4096)])?;
    bed.host(0)?.post_send(client.qp, &Work::send(&[]).inline(b"hello"))?;
    assert_eq!(bed.wait(server.cq)?.status, Status::Success);
    bed.settle()?;
    let _: Option<(Driver, Host<'_>, Box<dyn Dma>)> = None;
    let _ = (Testbed::run_for, |bed: &mut Testbed| bed.run_until(Duration::ZERO, |_| Ok(Some(()))));

    let lab: &mut Lab = bed.lab();
    lab.inject("link-down node=node1 for=2s".parse()?)?;
    let command: lab::control::Command = "status".parse()?;
    lab.execute(command)?;
    let mut vendor = [0; 2];
    lab.read(CardId(0), Region::Config, 0, &mut vendor);
    lab.write(CardId(0), Region::Config, 0, &vendor);
    lab.run_for(Duration::from_secs(1));
    let _ = lab.poll_interrupt(CardId(0));
    assert_eq!(vendor, [0xb3, 0x15]);

    let FabricOptions { sm, sm_at, routing, partitions, sm_priority, lmc, m_key, .. } =
        FabricOptions::default();
    let _ = (sm, sm_at, routing, partitions, sm_priority, lmc, m_key);
    assert!(FabricOptions::default().suppress_multicast_traps);

    let script = scenarios::Script::new("test.rhai", "start(); expect(true);");
    let run: scenarios::Run = scenarios::run(&script, &scenarios::RunOptions::default());
    assert_eq!(run.verdict, scenarios::Verdict::Passed);
    assert!(run.lab.is_some_and(|lab| !lab.links.is_empty() && !lab.events.is_empty()));
    Ok(())
}
