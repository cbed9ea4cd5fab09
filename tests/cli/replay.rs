//! `--record` and `hcasim replay`, as a user runs them.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::{Background, expect_status, hcasim};

const SCRIPT: &str = r#"
lab(#{ topology: "site.topo", partitions: "partitions.conf" });
let a = host();
let b = host();
start();
let client = a.qp();
connect(client, b.qp(), #{ retries: 2 });
fault("packet-drop", #{ opcode: "WRITE_MIDDLE", nth: 2 });
client.post_send(#{ op: "WRITE", data: random_text(20000) });
client.wait_completion();
fault("link-down", #{ node: b });
client.post_send(#{ op: "WRITE", data: "lost" });
client.wait_completion();
"#;

struct Folder(TempDir);

impl Folder {
    /// With a recording of a run that failed, and with none of that run's input files.
    fn with_run(profile: &str, options: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let topology = lab::Topology::generate("fat-tree:4,levels=2").unwrap().to_ibnetdiscover();
        let card = format!("extends = '{profile}'\nlimits.mtu = 2048\n");
        let inputs = [
            ("test.rhai", SCRIPT),
            ("site.topo", &topology),
            ("partitions.conf", "Default=0x7fff,ipoib : ALL=full ;\nblue=0x12 : ALL=full ;\n"),
            ("card.toml", &card),
        ];
        inputs.iter().for_each(|(name, text)| fs::write(folder.0.path().join(name), text).unwrap());
        let (said, _) = folder.run(&format!("run test.rhai --profile card.toml {options}"), 1);
        assert!(said.contains("retries-exceeded"), "{said}");
        inputs.iter().for_each(|(name, _)| fs::remove_file(folder.0.path().join(name)).unwrap());
        folder
    }

    fn command(&self, line: &str) -> Command {
        let mut command = hcasim(&Vec::from_iter(line.split(' ')));
        command.current_dir(&self.0);
        command
    }

    #[track_caller]
    fn run(&self, line: &str, status: i32) -> (String, String) {
        expect_status(&mut self.command(line), status)
    }

    #[track_caller]
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

#[test]
fn each_run_of_a_sweep_replays_to_its_capture_and_events_with_no_other_file() {
    for profile in ["connectx3", "connectx5"] {
        let folder =
            Folder::with_run(profile, "--seeds 1..2 --record r.rec --pcap r.pcap --events r.json");
        for seed in [1, 2] {
            let line =
                format!("replay r-test-{seed}.rec --pcap a.pcap --events a.json --report page");
            let (_, said) = folder.run(&line, 0);
            assert_has(&said, "[retries-exceeded]");
            assert_has(&said, "as recorded");
            assert!(folder.read("a.pcap").len() > 20_000);
            assert!(folder.read("a.pcap") == folder.read(&format!("r-test-{seed}.pcap")));
            assert!(folder.read("a.json") == folder.read(&format!("r-test-{seed}.json")));
        }
        let page = String::from_utf8(folder.read("page/index.html")).unwrap();
        assert_has(&page, "hcasim replay r-test-2.rec");
        assert_has(&page, "WRITE_MIDDLE");
        assert_has(&page, "becomes the master SM");
        assert_has(&folder.run("replay -vvv r-test-1.rec", 0).1, "node1 port 1 sends");
        let (info, _) = folder.run("replay --info r-test-2.rec", 0);
        for wanted in ["with seed 2", r#""fault":"link-down""#, "the recording is complete"] {
            assert_has(&info, wanted);
        }
    }
}

#[test]
fn ctl_looks_around_where_a_replay_has_stopped() {
    let folder = Folder::with_run("connectx5", "--record r.rec");
    for (stop, state) in [("WRITE_LAST", "RTS"), ("retries-exceeded", "ERROR")] {
        let mut replay = folder.command(&format!("replay r.rec --stop-at {stop} --control lab"));
        let mut replay = Background::once_it_prints(replay.stderr(Stdio::piped()));
        let status = folder.run("ctl --join lab --json status", 0);
        let qps = folder.run("ctl --join lab qps node1", 0).0;
        assert_has(qps.lines().find(|line| line.contains(" RC ")).unwrap(), state);
        assert_has(&folder.run("ctl --join lab events count=4", 0).0, stop);
        assert_has(&folder.run("ctl --join lab inject sm-down", 2).1, "not changed");
        assert_eq!(folder.run("ctl --join lab --json status", 0), status);
        let (status, said) = replay.stop(Signal::INT);
        assert_eq!(status, Some(0));
        assert_has(&said, "stopped at event");
    }
    assert_has(&folder.run("replay r.rec --stop-at 7", 0).1, "stopped at event 7: ");
    assert_has(&folder.run("replay r.rec --stop-at nothing-like-it", 2).1, "fits none of the");
}

#[test]
fn a_lab_with_programs_on_the_host_is_private_and_replays_up_to_a_kill() {
    let folder = Folder(TempDir::new().unwrap());
    let path = folder.0.path().join("r.rec");
    folder.write("r.rec", b"an earlier file");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let line = "serve --topology star:3 --socket-dir lab --record r.rec --pcap r.pcap";
    let mut serve = Background::once_it_prints(folder.command(line).stderr(Stdio::piped()));
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    assert_has(&folder.run("tool --join lab -- ibnetdiscover", 0).0, "switch1");
    folder.run("ctl --join lab inject link-down node=node3", 0);
    let started = Instant::now();
    while !folder.run("replay --info r.rec", 0).0.contains("link-down") {
        assert!(started.elapsed() < Duration::from_secs(30), "an idle lab keeps its entries back");
    }
    serve.stop(Signal::KILL);
    assert_has(&folder.run("replay r.rec --pcap a.pcap", 0).1, "the recording ends early");
    assert!(folder.read("a.pcap").len() > 2000 && folder.read("a.pcap") == folder.read("r.pcap"));
}

#[test]
fn bad_files_and_clashing_names_are_refused_and_nothing_is_lost() {
    let folder = Folder::with_run("connectx3", "--record r.rec");
    let good = folder.read("r.rec");
    let mut flipped = good.clone();
    flipped[good.len() - 40] ^= 1;
    // The second block's length, after the first line, the frame's header and the first block.
    let first = u32::from_le_bytes(good[26..30].try_into().unwrap()) & !(1 << 31);
    let mut stretched = good.clone();
    stretched[34 + first as usize + 2] = 3;
    for (bytes, cause) in [
        (&stretched[..], "a block runs past its end"),
        (&good.repeat(2), "other data follows its end"),
        (&b""[..], "it is not a recording of hcasim"),
        (b"hcasim recording 2\n", "format 2, and this hcasim reads only format 1"),
        (&good[..100], "it ends within its header"),
        (&flipped, "it cannot be read past input"),
    ] {
        folder.write("bad.rec", bytes);
        assert_has(&folder.run("replay bad.rec", 2).1, cause);
    }
    assert_has(&folder.run("replay r.rec --pcap r.rec", 2).1, "r.rec is an input");
    assert_has(&folder.run("serve --record r.rec --pcap r.rec", 2).1, "overwrite each other");
    assert_has(&folder.run("serve --record r.rec --fault link-down", 2).1, "node");
    assert!(folder.read("r.rec") == good);
    assert_has(&folder.run("serve --record /dev/full", 2).1, "cannot write the recording");
}

#[test]
fn a_replay_that_diverges_says_so_and_fails() {
    use lab::journal::{Header, Packer};

    let (mut options, (sender, entries)) =
        (lab::LabOptions::star(1).unwrap(), std::sync::mpsc::channel());
    let sink = move |entry: Result<&[u8], _>| sender.send(entry.unwrap().to_vec()).unwrap();
    let mut lab = lab::Lab::journaled(&options, sink).unwrap();
    lab.read(lab::CardId(0), lab::Region::Config, 2, &mut [0; 2]);
    options.profile = lab::Profile::named("connectx5").unwrap();
    let mut packer = Packer::new(&Header::new(options, Duration::ZERO)).unwrap();
    let folder = Folder(TempDir::new().unwrap());
    folder.write("r.rec", &packer.pack(&entries.recv().unwrap()).unwrap());
    let (_, said) = folder.run("replay r.rec --report page", 1);
    assert_has(&said, "in input 1 (a read of config at 0x2 of node1): the lab's replies differ");
    assert_has(&String::from_utf8(folder.read("page/index.html")).unwrap(), "diverges");
}

#[test]
fn a_recording_that_is_still_written_is_not_replaced() {
    let folder = Folder::with_run("connectx3", "--record r.rec");
    let _lab =
        Background::once_it_serves(&mut folder.command("serve --socket-dir lab --record r.rec"));
    let refusal = folder.run("serve --socket-dir other --record r.rec", 2).1;
    assert_has(&refusal, "another hcasim is still writing it");
}
