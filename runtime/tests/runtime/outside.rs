//! The socket that leads out of the lab.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lab::{Lab, LabOptions, LinkLayer, TimingSettings, Topology};
use runtime::{Gateway, RunningLab, Runtime, RuntimeOptions};
use tempfile::TempDir;

/// A switch with two ports that lead outside, to the sockets `0` and `1`.
fn start(folder: &TempDir) -> RunningLab {
    start_with(folder, None)
}

fn start_with(folder: &TempDir, slowdown: Option<u32>) -> RunningLab {
    let mut options = LabOptions::new(Topology::star(2, 1).unwrap(), 0);
    slowdown.into_iter().for_each(|it| options.time_links(it, &TimingSettings::default()));
    (options.outside, options.fabric.link_layer) = (2, LinkLayer::Ethernet);
    let mut runtime = Runtime::new(Lab::new(&options).unwrap(), RuntimeOptions::default()).unwrap();
    for (number, node) in runtime.lab().outside().to_vec().into_iter().enumerate() {
        runtime
            .add(|watcher, _| {
                Gateway::listen(watcher, node, &folder.path().join(number.to_string()))
            })
            .unwrap();
    }
    runtime.spawn().unwrap()
}

fn connect(folder: &TempDir, name: &str) -> UnixStream {
    let stream = UnixStream::connect(folder.path().join(name)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

fn record(fill: u8, length: u32) -> Vec<u8> {
    [&length.to_be_bytes()[..], &[0xff; 6], &vec![fill & !1; length as usize - 6]].concat()
}

#[track_caller]
fn expect(stream: &mut UnixStream, records: &[u8]) {
    let mut got = vec![0; records.len()];
    stream.read_exact(&mut got).unwrap();
    assert!(got == records);
}

/// Returns once the lab has taken both peers in.
fn join(folder: &TempDir, lab: &RunningLab) -> [UnixStream; 2] {
    let peers = ["0", "1"].map(|name| connect(folder, name));
    // The first call may share a turn with the connections.
    (0..2).for_each(|_| lab.handle().call(|_| ()).unwrap());
    peers
}

#[test]
fn frames_cross_however_the_stream_is_cut_and_a_slow_reader_loses_none() {
    let folder = tempfile::tempdir().unwrap();
    let lab = start(&folder);
    let [mut near, mut far] = join(&folder, &lab);
    let records =
        Vec::from_iter((0..200).flat_map(|number| record(number, 60 + 49 * u32::from(number))));
    records.chunks(977).for_each(|part| near.write_all(part).unwrap());
    expect(&mut far, &records);
}

#[test]
fn a_peer_that_breaks_the_framing_is_cut_off_and_the_next_is_served() {
    let folder = tempfile::tempdir().unwrap();
    let lab = start(&folder);
    let [mut near, mut far] = join(&folder, &lab);
    near.write_all(
        &[&record(2, 60)[..], &[0; 4], &record(4, 20_000), b"GET / HTTP/1.0\r\n"].concat(),
    )
    .unwrap();
    assert_eq!(near.read(&mut [0]).unwrap(), 0);
    connect(&folder, "0").write_all(&record(6, 61)).unwrap();
    expect(&mut far, &[record(2, 60), record(6, 61)].concat());
    let codes = lab.handle().call(|lab| {
        Vec::from_iter(lab.diagnoses().iter().map(|it| (it.diagnosis.code.name, it.count)))
    });
    assert_eq!(codes.unwrap(), [("packet-discarded", 2), ("outside-lost", 1)]);
}

#[test]
fn a_peer_that_never_reads_holds_the_lab_up_only_for_a_while() {
    let folder = tempfile::tempdir().unwrap();
    let lab = start(&folder);
    let [mut near, mut far] = join(&folder, &lab);
    (0..2000).for_each(|_| near.write_all(&record(2, 9000)).unwrap());
    far.write_all(&record(4, 60)).unwrap();
    expect(&mut near, &record(4, 60));
    let told = lab
        .handle()
        .call(|lab| lab.diagnoses().iter().map(|it| it.diagnosis.to_string()).collect::<String>());
    assert!(told.unwrap().contains("its peer does not read"));
}

#[test]
fn a_sender_waits_for_a_slow_reader_and_for_a_slow_line() {
    for slowdown in [None, Some(100)] {
        let folder = tempfile::tempdir().unwrap();
        let lab = start_with(&folder, slowdown);
        let [mut near, mut far] = join(&folder, &lab);
        let (frame, sent) = (record(2, 1500), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..12_000 {
                    near.write_all(&frame).unwrap();
                    sent.fetch_add(1, Ordering::Relaxed);
                }
            });
            let lead = (0..12_000).map(|taken| {
                expect(&mut far, &frame);
                if slowdown.is_none() && taken % 50 == 0 {
                    std::thread::sleep(Duration::from_millis(2));
                }
                sent.load(Ordering::Relaxed).saturating_sub(taken)
            });
            let lead = lead.max().unwrap();
            assert!(lead < 4096, "{lead}");
        });
    }
}
