//! Signals end a sweep with its results written, whatever it is waiting for.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::Signal;
use tempfile::TempDir;

use super::folder;
use crate::common::{Background, expect_status, hcasim};

const GOOD: &str = "my tests/good.rhai";

fn start(folder: &TempDir, arguments: &[&str]) -> Background {
    let mut command = hcasim(arguments);
    command.current_dir(folder).stdout(Stdio::piped()).stderr(Stdio::piped());
    Background(command.spawn().unwrap())
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 60);
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn make_fifo(folder: &TempDir) {
    mknodat(CWD, folder.path().join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
}

#[test]
fn two_signals_at_once_leave_results_that_tell_of_the_runs_not_made() {
    let folder = folder();
    let mut sweep =
        start(&folder, &["run", GOOD, "--seeds=1..1000000", "--junit=j.xml", "--report=r"]);
    let mut lines = BufReader::new(sweep.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.nth(1).unwrap().starts_with("ok"));
    sweep.signal(Signal::TERM);
    std::thread::sleep(Duration::from_micros(200));
    sweep.signal(Signal::TERM);
    let totals = lines.last().unwrap();
    assert_eq!(sweep.0.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    let unmade = totals.split(", ").nth(2).unwrap().split(' ').next().unwrap();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let xml = read("j.xml");
    assert!(xml.contains(r#"errors="1""#) && xml.ends_with("</testsuites>\n"), "{xml}");
    assert!(xml.contains(&format!("interrupted: {unmade} of its runs not made")), "{xml}");
    assert!(read("r/index.html").contains(&format!(", {unmade} not run</h1>")));
}

#[test]
fn a_signal_ends_a_sweep_whose_output_nobody_reads() {
    let folder = folder();
    let script = "print(random_text(200000)); expect(seed(), at_least(0));";
    fs::write(folder.path().join("loud.rhai"), script).unwrap();
    let mut sweep =
        start(&folder, &["run", "loud.rhai", "--seeds=1..99", "--show-output", "--junit=j.xml"]);
    wait_until(|| rustix::io::ioctl_fionread(sweep.0.stdout.as_ref().unwrap()).unwrap() > 4096);
    sweep.signal(Signal::TERM);
    wait_until(|| sweep.0.try_wait().unwrap().is_some());
    assert!(fs::read_to_string(folder.path().join("j.xml")).unwrap().contains("runs not made"));
}

#[test]
fn a_fifo_gets_a_whole_result_when_its_reader_comes() {
    let folder = folder();
    make_fifo(&folder);
    for (option, end) in [("--junit=fifo", "</testsuites>\n"), ("--events=fifo", "}\n")] {
        let mut run = start(&folder, &["run", GOOD, option]);
        assert!(fs::read_to_string(folder.path().join("fifo")).unwrap().ends_with(end));
        assert!(run.0.wait().unwrap().success());
    }
}

#[test]
fn a_lab_runs_and_ends_though_nobody_opens_its_capture() {
    let folder = folder();
    make_fifo(&folder);
    let mut serve = hcasim(&["serve", "--socket-dir=lab", "--pcap=fifo"]);
    let mut lab = Background::once_it_prints(serve.current_dir(&folder).stderr(Stdio::piped()));
    expect_status(hcasim(&["ctl", "--join=lab", "status"]).current_dir(&folder), 0);
    let (status, said) = lab.stop(Signal::TERM);
    assert!(said.contains("cannot write the capture fifo: nobody has opened it"), "{said}");
    assert_eq!(status, Some(1));

    let mut run = start(&folder, &["run", GOOD, "--junit=fifo"]);
    let mut lines = BufReader::new(run.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("1 passed")));
    run.signal(Signal::TERM);
    let mut said = String::new();
    run.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.contains("cannot write fifo: nobody has opened it"), "{said}");
}
